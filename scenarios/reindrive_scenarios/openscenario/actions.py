"""What all actions share, and those that take no time."""

import math
import random
from collections.abc import Callable

from reindrive_scenarios.openscenario.conditions import read_moment, read_phase
from reindrive_scenarios.openscenario.context import ParseContext
from reindrive_scenarios.openscenario.entities import controller_name
from reindrive_scenarios.openscenario.environment import read_environment
from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.openscenario.paths import ResolvedPosition
from reindrive_scenarios.openscenario.positions import read_position, read_route, route_through, waypoint
from reindrive_scenarios.openscenario.signals import spelling
from reindrive_scenarios.openscenario.world import Control, RunningAction, World
from reindrive_scenarios.road.vehicle_signals import FLASH
from reindrive_scenarios.scenario import Environment
from reindrive_scene.state import Lights
from reindrive_scene.support.errors import InputError

_ARRIVED = 4.0
"""Metres from a destination, which may be in the next lane."""
_LIGHTS = {
    **dict.fromkeys(("daytimerunninglights", "lowbeam", "highbeam"), Lights.HEAD),
    "brakelights": Lights.BRAKE,
    "warninglights": Lights.HAZARD,
    "indicatorleft": Lights.LEFT,
    "indicatorright": Lights.RIGHT,
    "reversinglights": Lights.REVERSE,
}


class Action(RunningAction):
    """Made from its element when the file is read. Each run starts a copy, so only `start` and `step` may set state."""

    moves = False
    """It changes how an entity moves, or whether it exists."""
    propels = False
    """It can set a standing entity in motion."""
    guides = False
    """It says where an entity is to go, which means that the entity is meant to move."""

    def __init__(self, context: ParseContext, node: Node) -> None:
        """Read and check the element."""


class Looks(Action):
    """Animations and the like, which move nothing."""

    is_drawn = False

    def __init__(self, context: ParseContext, node: Node) -> None:
        if not self.is_drawn:
            context.ignored[node.tag] = None
        self._duration = node.number("transitionTime", 0.0) + node.number("animationDuration", 0.0)

    def start(self, world: World) -> None:
        self._end = world.time + self._duration - 1e-6

    def step(self, world: World, dt: float) -> bool:
        return world.time + dt > self._end


class SetLights(Looks):
    """Switches at once. A lamp of the user's own, or one that is not drawn, is ignored."""

    def __init__(self, context: ParseContext, node: Node) -> None:
        light, state = node.find("LightType/VehicleLight"), node.find("LightState")
        self._lights = _LIGHTS.get(light.text("vehicleLightType", "").strip().lower() if light else "", Lights.NONE)
        self.is_drawn = bool(self._lights)
        super().__init__(context, node)
        mode = state.choice("mode", ("on", "off", "flashing")) if state and self.is_drawn else "off"
        # An indicator that is on flashes.
        self._timing = (0.0, 1.0) if mode == "off" else FLASH if self._lights & Lights.HAZARD else (1.0, 0.0)
        if state and mode == "flashing":
            on, off = state.number("flashingOnDuration", 0.0), state.number("flashingOffDuration", 0.0)
            self._timing = (on or FLASH[0], off or FLASH[1])

    def start(self, world: World) -> None:
        super().start(world)
        for light in self._lights:
            self.body.lights[light] = (world.time, *self._timing)


class CustomCommand(Action):
    def __init__(self, context: ParseContext, node: Node) -> None:
        context.notes[f"The custom command {node.element.get('type', '')!r} is not run."] = None


class SetEnvironment(Action):
    """Conditions see its time of day, its fog and rain are drawn, and a test must know what else it asked for."""

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._context, self._node = context, node
        self._clock: tuple[float, float] | None = None
        try:
            self._changes = read_environment(context.catalogs.inline_or_entry(node, "Environment"))
        except InputError as error:  # The motion can be played without it.
            self._changes = {"unreadable": str(error)}

    def read_clock(self) -> None:
        """Called once the whole file is read, if a condition needs it."""
        if time := self._context.catalogs.inline_or_entry(self._node, "Environment").find("TimeOfDay"):
            self._clock = read_moment(time), float(time.flag("animation", False))

    def start(self, world: World) -> None:
        before = world.environments[-1] if world.environments else Environment()
        world.environments.append(before._replace(time=world.time, **self._changes))
        if self._clock:
            moment, rate = self._clock
            world.clock = (moment - rate * world.time, rate)


class Teleport(Action):
    controls = Control.LATERAL
    moves = True

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._position = read_position(context, node.need("Position"))

    def start(self, world: World) -> None:
        self.body.teleport(self._position(world, self.body))
        self.controls = Control.NONE
        world.tow()


class Add(Teleport):
    controls = Control.NONE  # An action that began earlier in the same step goes on.

    def start(self, world: World) -> None:
        if not self.body.present:
            super().start(world)
            self.body.moved = False


class Delete(Action):
    controls = Control.LONGITUDINAL | Control.LATERAL
    moves = True

    def start(self, world: World) -> None:
        self.body.present = False


class SetVisibility(Action):
    def __init__(self, context: ParseContext, node: Node) -> None:
        self._visible = node.flag("graphics", True)

    def start(self, world: World) -> None:
        self.body.visible = self._visible


class AssignController(Action):
    def __init__(self, context: ParseContext, node: Node) -> None:
        self.controller = controller_name(node)

    def start(self, world: World) -> None:
        if self.controller == "vehicle_longitudinal_control":  # ScenarioRunner's way to cross a road.
            self.body.ignores_lanes = True


class OverrideController(Action):
    def __init__(self, context: ParseContext, node: Node) -> None:
        for control in node.all():
            if control.flag("active", False):
                raise control.fault(f"in an {node.tag} is not supported: pedals and wheels need a vehicle model")


class _Routing(Action):
    """Ends at once, except that ScenarioRunner waits for the entity to arrive."""

    moves = guides = True

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._waits = context.for_runner

    def _head_for(self, places: list[ResolvedPosition]) -> None:
        self.body.holds_lane = False
        self._goals = self.body.goals = [place[:2] for place in places]
        self._destination, self.body.route_progress = self._goals[-1], 0

    def step(self, world: World, dt: float) -> bool:
        body = self.body
        replaced = body.goals is not self._goals
        return (
            not self._waits or replaced or body.at_dead_end or math.dist((body.x, body.y), self._destination) < _ARRIVED
        )


class AssignRoute(_Routing):
    def __init__(self, context: ParseContext, node: Node) -> None:
        super().__init__(context, node)
        self._route = read_route(context, node)

    def start(self, world: World) -> None:
        self.body.route, places = self._route(world, self.body)
        self._head_for(places)


class AcquirePosition(_Routing):
    def __init__(self, context: ParseContext, node: Node) -> None:
        super().__init__(context, node)
        self._node, self._position = node, read_position(context, node.need("Position"))

    def start(self, world: World) -> None:
        body = self.body
        goal = self._position(world, body)
        self._head_for([goal])
        if not body.ignores_lanes and body.point is not None:
            body.route = route_through(self._node, [body, waypoint(goal, world.network)], ["shortest"] * 2)


class RandomRoute(Action):
    moves = guides = True

    def start(self, world: World) -> None:
        self.body.route, self.body.dice = None, random.Random(world.dice.random())


class ConnectTrailer(Action):
    moves = True

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._node, self._trailer = node, context.entity(node, "trailerRef")

    def start(self, world: World) -> None:
        tractor, towed = self.body.entity.name, self._trailer
        if world.couplings[tractor].hitch is None or world.couplings[towed].coupler is None:
            raise self._node.fault(f"needs a TrailerHitch on {tractor} and a TrailerCoupler on {towed}")
        world.trailers = {front: back for front, back in world.trailers.items() if back != towed}
        world.trailers[tractor] = towed


class DisconnectTrailer(Action):
    moves = True

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._roadless = not context.names_road

    def start(self, world: World) -> None:
        if trailer := world.trailers.pop(self.body.entity.name, None):
            world.actors[trailer].way_ended = self._roadless


class SetValue(Action):
    """Sets, adds to or multiplies a parameter or a variable."""

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._key = context.value_key(node, node.tag.removesuffix("Action").lower())
        kind, change = context.value_types[self._key], node.one_of(("SetAction", "ModifyAction"))
        self._apply: Callable
        if self._key[0] == "parameter" and (name := self._key[1]) in context.used_in_stories:
            context.notes[f"Conditions see {name} change during the run, but ${name} keeps its first value."] = None
        if change.tag == "SetAction":
            value = change.typed("value", change.value("value"), kind)
            self._apply = lambda _old: value
            return
        rule = change.need("Rule").one_of(("AddValue", "MultiplyByValue"))
        if kind in ("string", "dateTime", "boolean"):
            raise rule.fault(f"needs a number, but {self._key[1]} is a {kind}")
        factor, term = (1.0, rule.number("value")) if rule.tag == "AddValue" else (rule.number("value"), 0.0)
        convert = float if kind == "double" else int
        self._apply = lambda old: convert(min(max(old * factor + term, -1e15), 1e15))

    def start(self, world: World) -> None:
        world.values[self._key] = self._apply(world.values[self._key])


class SetSignal(Action):
    def __init__(self, context: ParseContext, node: Node) -> None:
        self._name, self._state = node.text("name"), spelling(node.text("state"))
        context.signals_set.add(self._name)

    def start(self, world: World) -> None:
        world.signals.states[self._name] = self._state


class SetSignalPhase(Action):
    def __init__(self, context: ParseContext, node: Node) -> None:
        self._name, self._phase = read_phase(context, node)

    def start(self, world: World) -> None:
        world.signals.jump(self._name, self._phase, world.time)

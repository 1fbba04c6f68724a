"""One run of an OpenSCENARIO scenario, a step at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reindrive_scenarios.openscenario.bodies import Body
from reindrive_scenarios.openscenario.context import ParseContext
from reindrive_scenarios.openscenario.signals import Signals
from reindrive_scenarios.openscenario.specs import ActionSpec, ElementSpec
from reindrive_scenarios.openscenario.storyboard import COMPLETE, Element
from reindrive_scenarios.openscenario.world import World
from reindrive_scenarios.road.vehicle_signals import is_flash_on
from reindrive_scenarios.scenario import HIDDEN_DEPTH, Entity, EntityState, Playback, check_step
from reindrive_scene.state import Kind

_LONGEST_STEP = 0.05
"""Longer steps are split, so that how often a caller looks does not change what happens."""


def _between(a: EntityState, b: EntityState, share: float) -> EntityState:
    return EntityState(
        a.x + share * (b.x - a.x),
        a.y + share * (b.y - a.y),
        heading=a.heading + share * math.remainder(b.heading - a.heading, math.tau),
        speed=a.speed + share * (b.speed - a.speed),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ParsedScenario:
    context: ParseContext
    entities: Mapping[str, Entity]
    ego: str
    init: Sequence[tuple[ActionSpec, str | None]]
    storyboard: ElementSpec
    seed: int


class OpenScenarioPlayback(Playback):
    def __init__(self, scenario: ParsedScenario, ego_speed: float | None, *, continuous: bool = False) -> None:
        context = scenario.context
        self._ego, self._ego_speed = scenario.ego, ego_speed
        self._for_runner = context.for_runner
        self._floor = HIDDEN_DEPTH if context.left_handed else -math.inf
        self._watch_off_road = "OffroadCondition" in context.features
        self._world = world = World(scenario.entities, context.couplings, context.network, scenario.seed)
        world.values, world.signals = dict(context.values), Signals(context.signal_controllers)
        world.signals.update(0.0)
        self.log, self.environments = world.log, world.environments
        self._bodies = list(world.bodies.values())
        for body in self._bodies:
            body.ignores_lanes = context.for_runner and body.entity.kind is Kind.PEDESTRIAN
            body.continuous = continuous
        for action_spec, actor in scenario.init:
            action = world.begin(action_spec.action, actor)
            if action.step(world, 0.0):
                world.finish(action, stopped=False)
        if ego_speed is not None:
            world.bodies[self._ego].speed = ego_speed
            world.bodies[self._ego].align_with_lane()
        world.tow()
        for body in self._bodies:
            body.finish_step(0.0, 0.0)
        self._storyboard = Element(scenario.storyboard, world, lenient=context.for_runner)
        self._storyboard.enter()
        self._advance(0.0, None)

    def step(self, dt: float, ego: EntityState | None = None) -> None:
        check_step(dt, ego)
        world = self._world
        if ego is not None and world.bodies[self._ego] is world.actors[self._ego]:
            world.hand_over(self._ego)
            self._bodies.append(world.bodies[self._ego])
        body, began = world.bodies[self._ego], self.time
        before = EntityState(body.x, body.y, heading=body.heading, speed=body.speed)
        count = max(math.ceil(dt / _LONGEST_STEP - 1e-6), 1)
        for i in range(1, count):
            self._advance(began + dt * i / count - self.time, ego and _between(before, ego, i / count))
        self._advance(dt if count == 1 else began + dt - self.time, ego)

    def _advance(self, dt: float, ego: EntityState | None) -> None:
        """Test triggers on the present state, let actions act, and move whatever they did not."""
        world = self._world
        if not self.done:
            recent = world.change_count
            self._storyboard.test_triggers()
            world.recent = recent
        for action in world.running[:]:
            if action.step(world, dt):
                world.finish(action, stopped=False)
        if self._ego_speed is not None and not world.actors[self._ego].at_dead_end:
            world.actors[self._ego].speed = self._ego_speed
        if ego is not None:
            self._drive(world.bodies[self._ego], world.actors[self._ego], ego)
        towed = world.trailers.values()
        for body in self._bodies if dt else ():
            if self.done and body.continuous and body.entity.kind.is_vehicle:
                body.way_ended = False
            if body.speed and body.present and not body.moved and body.entity.name not in towed:
                if self._for_runner and not body.travelled and not body.ignores_lanes:
                    body.align_with_lane()  # As ScenarioRunner's controllers steer.
                body.cruise(body.speed * dt)
        if towed:
            world.tow()
        self.time = world.time = time = round(world.time + dt, 12)
        world.last_step = dt
        for body in self._bodies:
            body.finish_step(time, dt)
            if self._watch_off_road:
                off_road = body.present and body.is_off_road()
                body.off_road_since = (
                    None if not off_road else time if body.off_road_since is None else body.off_road_since
                )
        if world.signals.controllers:
            world.signals.update(time)
        self.done = self.done or self._ends()

    def _drive(self, body: Body, stand_in: Body, ego: EntityState) -> None:
        body.set_in_world(ego.x, ego.y, ego.heading)
        body.speed, body.visible, body.present = ego.speed, stand_in.visible, True
        body.along, body.route, body.moved = None, stand_in.route, True

    def _ends(self) -> bool:
        storyboard = self._storyboard
        if storyboard.trigger is not None:
            return storyboard.trigger.fires(self._world)
        # ScenarioRunner's stop trigger holds only criteria, and it ends with its stories.
        stories = storyboard.children
        return self._for_runner and bool(stories) and all(story.state == COMPLETE for story in stories)

    def never_started(self) -> list[str]:
        return [
            event.names[-1]
            for event in self._storyboard.plan.walk()
            if event.kind == "event" and (event.index, "startTransition") not in self._world.changes
            if any(action_spec.action.moves for action in event.children for action_spec in action.action_specs)
        ]

    def switches(self) -> dict[str, tuple[int, int]]:
        def lit(body: Body) -> int:
            return sum(
                light for light, (since, *timing) in body.lights.items() if is_flash_on(self.time - since, *timing)
            )

        return {name: (sum(body.lights), lit(body)) for name, body in self._world.bodies.items() if body.lights}

    def states(self) -> dict[str, EntityState]:
        floor = self._floor
        return {
            name: EntityState(
                b.x, b.y, b.z, math.remainder(b.heading, math.tau), b.pitch, b.roll, b.speed, b.visible and b.z > floor
            )
            for name, b in self._world.bodies.items()
            if b.present
        }

"""The state of one run, which actions change and conditions read."""

import copy
import math
import random
from bisect import insort
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntFlag
from typing import Protocol

from reindrive_scenarios.opendrive import RoadNetwork
from reindrive_scenarios.openscenario.bodies import Body
from reindrive_scenarios.openscenario.signals import Signals
from reindrive_scenarios.scenario import Entity, Environment, ParameterValue, StoryboardEvent


@dataclass(frozen=True)
class Couplings:
    """Where a vehicle's hitch and coupler are, ahead of its reference point, and what it tows at the start."""

    hitch: float | None = None
    coupler: float | None = None
    trailer: str | None = None


class Owner(Protocol):
    def action_over(self, action: "RunningAction", *, stopped: bool) -> None: ...


class Control(IntFlag):
    """What an action takes charge of. An entity has one action at a time in charge of each."""

    NONE = 0
    LONGITUDINAL = 1
    LATERAL = 2


class RunningAction:
    """What a run needs of an action."""

    controls = Control.NONE
    body: Body
    owner: Owner | None = None
    order = (False, -1)

    @property
    def steers(self) -> bool:
        return Control.LATERAL in self.controls

    def start(self, world: "World") -> None:
        """Take effect."""

    def step(self, world: "World", dt: float) -> bool:
        """Act from `world.time` for `dt`, which may be zero. True once the action has ended."""
        return True

    def interrupt(self) -> None:
        """Leave the entity in a state in which it can carry on."""


class World:
    def __init__(
        self, entities: Mapping[str, Entity], couplings: Mapping[str, Couplings], network: RoadNetwork | None, seed: int
    ) -> None:
        self.network, self.couplings = network, couplings
        self.time = self.last_step = 0.0
        self.bodies = {name: Body(entity, network) for name, entity in entities.items()}
        self.actors = dict(self.bodies)
        """What actions move. These are the bodies, but for the stand-in of an ego that is driven from outside."""
        self.trailers = {name: coupling.trailer for name, coupling in couplings.items() if coupling.trailer}
        self.values: dict[tuple[str, str], ParameterValue] = {}
        """By kind ("parameter" or "variable") and name."""
        self.signals = Signals({})
        self.dice = random.Random(seed)
        self.clock: tuple[float, float] | None = None
        """The time of day at time 0 as a timestamp, and how fast it runs."""
        self.environments: list[Environment] = []
        self.running: list[RunningAction] = []
        self._in_control: dict[Body, list[RunningAction]] = {}
        """The actions that last took charge of each body, which may since have ended."""
        self.log: list[StoryboardEvent] = []
        self.triggering: list[str] = []
        """The entities that made the condition just tested true."""
        self.states: dict[int, str] = {}
        self.changes: dict[tuple[int, str], int] = {}
        """When each storyboard element last entered each state or made each transition, as a count of changes."""
        self.change_count = 0
        self.recent = 0
        """The count of changes when triggers were last tested."""

    def begin(self, template: RunningAction, actor: str | None, order: int = -1) -> RunningAction:
        """Start an action, stopping those that control the same entity in the same way."""
        action = copy.copy(template)
        # Speeds are all decided before anything moves, so that no entity sees another a step ahead.
        action.order = (action.steers, order)
        if actor is not None:
            action.body = self.actors[actor]
        if action.controls:
            others = [other for other in self._in_control.get(action.body, ()) if other in self.running]
            for other in others:
                if other.controls & action.controls:
                    self.finish(other, stopped=True)
            self._in_control[action.body] = [*others, action]
        action.start(self)
        insort(self.running, action, key=lambda running: running.order)
        return action

    def finish(self, action: RunningAction, *, stopped: bool) -> None:
        if action in self.running:
            self.running.remove(action)
            if stopped:
                action.interrupt()
            if action.owner is not None:
                action.owner.action_over(action, stopped=stopped)

    def hand_over(self, name: str) -> None:
        """Let a body be driven from outside. Its actions go on moving a stand-in, so they still end on time."""
        if self.bodies[name] is self.actors[name]:
            self.bodies[name] = copy.copy(self.actors[name])

    def tow(self) -> None:
        """Pull each trailer after its hitch, from the front of each train to its back."""
        for name in [name for name in self.trailers if name not in self.trailers.values()]:
            while name in self.trailers:
                tractor, trailer = self.bodies[name], self.bodies[self.trailers[name]]
                hitch, coupler = self.couplings[name].hitch or 0.0, self.couplings[self.trailers[name]].coupler or 0.0
                x, y = tractor.x + hitch * math.cos(tractor.heading), tractor.y + hitch * math.sin(tractor.heading)
                in_line = tractor.jumped or not trailer.present or coupler <= 0
                heading = tractor.heading if in_line else math.atan2(y - trailer.y, x - trailer.x)
                trailer.set_in_world(x - coupler * math.cos(heading), y - coupler * math.sin(heading), heading)
                trailer.speed, trailer.jumped = tractor.speed, tractor.jumped
                trailer.present, trailer.visible = tractor.present, tractor.visible
                name = self.trailers[name]

"""What every scenario file offers, whether OpenSCENARIO or a CARLA recording: entities, and a run to step through."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from reindrive_scenarios.opendrive import RoadNetwork
from reindrive_scene.geometry import Size
from reindrive_scene.state import Kind, Weather
from reindrive_scene.support.errors import InputError, suggestion

TIME_LIMIT = 600.0
"""Seconds after which a scenario that has not ended is stopped, unless the caller gives another limit."""
MAX_STEP = 60.0
HIDDEN_DEPTH = -10.0
"""CARLA scenarios park waiting actors out of sight, below this height."""
HEAVIEST_RAIN = 25.0
"""The mm/h of which OpenSCENARIO 1.0's `intensity` is a share."""

ParameterValue = bool | int | float | str


@dataclass(frozen=True, kw_only=True)
class Entity:
    name: str
    kind: Kind
    size: Size
    centre: tuple[float, float, float]
    """From the reference point (a vehicle's rear axle, on the ground) to the box centre, in the entity's axes."""
    max_speed: float = math.inf
    max_acceleration: float = math.inf
    max_deceleration: float = math.inf
    max_acceleration_rate: float = math.inf
    max_deceleration_rate: float = math.inf
    flat: bool = False
    """It lies on the road and is driven over, as a marking or a patch of dirt is."""
    model: str = ""
    """The file's name for its looks, such as a CARLA blueprint."""
    model_file: str | None = None
    """The glTF or OBJ file that it is drawn with."""
    class_name: str | None = None
    controller: str | None = None
    """The controller that the file gives it. Controllers are not run: an outside ego takes their place."""


class EntityState(NamedTuple):
    """An entity's reference point in the scenario's right-handed world. Angles are as in `geometry.pose`."""

    x: float
    y: float
    z: float = 0.0
    heading: float = 0.0
    pitch: float = 0.0
    roll: float = 0.0
    speed: float = 0.0
    """Along the heading, so negative when reversing."""
    visible: bool = True

    def box_centre(self, entity: Entity) -> tuple[float, float]:
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        ahead, left, _ = entity.centre
        return self.x + ahead * cos - left * sin, self.y + ahead * sin + left * cos


class StoryboardEvent(NamedTuple):
    """An event or an action of the storyboard started, ended by itself, or was stopped. Init is not listed."""

    time: float
    change: Literal["start", "end", "stop"]
    element: Literal["event", "action"]
    name: str
    """The element's name in the file."""
    action: str
    """An action's type, such as `LaneChangeAction`. Empty for an event."""
    actors: tuple[str, ...]
    """The entities acted on. Empty for an action on the world, such as setting a variable."""
    moves: bool
    """Whether it changes how an entity moves, or adds or deletes one."""


class Environment(NamedTuple):
    """From `time` on, what the file asks for that a camera would notice."""

    time: float = 0.0
    visibility: float | None = None
    rain: float = 0.0
    night: bool = False
    snow: bool = False
    unreadable: str = ""
    """Why the file's environment could not be read."""

    @property
    def weather(self) -> Weather:
        return Weather(visibility=self.visibility, rain=self.rain)

    @property
    def undrawn(self) -> list[str]:
        unknown = [f"an environment that cannot be read ({self.unreadable})"] if self.unreadable else []
        return ["night"] * self.night + ["snow"] * self.snow + unknown


def check_step(dt: float, ego: EntityState | None) -> None:
    if not 0 <= dt <= MAX_STEP:
        raise InputError(f"a step must be from 0 to {MAX_STEP:g} seconds, not {dt}")
    if ego is not None and not math.isfinite(ego.x + ego.y + ego.heading + ego.speed):
        raise InputError(f"the ego's pose and speed must be finite, not {ego}")


class Playback(ABC):
    """One run of a scenario. It starts at time 0, in the state after Init."""

    time: float = 0.0
    done: bool = False
    """The scenario's own end has come. Stepping on starts nothing new, and lets running actions finish."""
    log: list[StoryboardEvent]
    environments: Sequence[Environment] = ()

    def never_started(self) -> list[str]:
        """The events that would move someone, and have not started so far."""
        return []

    def switches(self) -> dict[str, tuple[int, int]]:
        """For each entity whose lamps the file has set: the `Lights` that it governs, and those that are lit now."""
        return {}

    @abstractmethod
    def step(self, dt: float, ego: EntityState | None = None) -> None:
        """Advance by `dt` seconds.

        `ego` is where an outside driver has taken the ego by the end of this step. From the first step that gives
        it, the file's actions no longer move the ego, while triggers and relative actions react to it.
        """

    @abstractmethod
    def states(self) -> dict[str, EntityState]:
        """The entities that exist now, by name."""

    def run(self, *, step: float = 0.05, until: float = TIME_LIMIT) -> Iterator[tuple[float, dict[str, EntityState]]]:
        """Yield the time and the states, now and after every step, until the end or `until`; `done` tells which."""
        if not 1e-4 <= step <= MAX_STEP:
            raise InputError(f"the step must be between 0.0001 and {MAX_STEP:g} seconds, not {step}")
        if not 0 <= until < math.inf:
            raise InputError(f"the time limit must be a number of seconds, 0 or more, not {until}")
        yield self.time, self.states()
        while not self.done and self.time + step <= until + 1e-6:
            self.step(step)
            yield self.time, self.states()


class Scenario(ABC):
    """A loaded file. It is never changed by playing, so one serves any number of runs."""

    path: Path
    description: str
    entities: Mapping[str, Entity]
    ego: str
    """The entity that was named, or else the one that the file marks or calls the ego, or else its first vehicle."""
    road: RoadNetwork | None
    """None if the file names no road, or names one that is not found and that it can do without."""
    missing_road: str = ""
    """The name of such a road."""
    parameters: Mapping[str, ParameterValue]
    """The global parameters, as this scenario was loaded."""
    variation: Mapping[str, ParameterValue]
    """Those of them that a distribution or the caller has set."""
    features: Sequence[str]
    """The actions, conditions, positions and shapes that it uses, by their OpenSCENARIO names, sorted."""
    notes: Sequence[str]
    """What is ignored because it only changes looks, and what was assumed. One sentence each."""
    ego_needs_driver: bool
    """The file leaves the ego to a controller or an outside driver, and gives it no speed of its own."""
    takes_ego_speed: bool
    """It needs a driver, or at least nothing says that it must stand, so a speed that is asked for is used."""

    @abstractmethod
    def start(self, *, ego_speed: float | None = None, continuous: bool = False) -> Playback:
        """Begin a fresh run. An ego that takes `ego_speed` follows its lane or route at that speed.

        If `continuous`, nobody stops dead, slides or jumps only because a road, a lane, a trajectory or the file ends.
        """


def choose_ego(path: Path, entities: Mapping[str, Entity], asked: str | None, marked: Sequence[str] = ()) -> str:
    """The entity asked for, else the first that the file marks, else one with an ego's name, else the first vehicle."""
    if asked is not None:
        if asked not in entities:
            raise InputError(f"{path}: has no entity {asked!r} to be the ego. {suggestion(asked, entities)}")
        return asked
    if not entities:
        raise InputError(f"{path}: has no entities")
    usual = ("ego", "hero", "vut", "sut", "host")
    exact = [name for name in entities if name.lower() in usual]
    close = [name for name in entities if name.lower().startswith(usual)]
    vehicles = [name for name, entity in entities.items() if entity.kind.is_vehicle]
    return next(iter([*marked, *exact, *close, *vehicles, *entities]))


class ConstraintError(InputError):
    """Parameter values break the scenario's own constraints. The standard has a batch skip such a permutation."""

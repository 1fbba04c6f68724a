"""Where the ego and every actor are at one instant."""

import math
import re
from dataclasses import dataclass
from enum import IntFlag, StrEnum

from reindrive_scene.geometry import Pose, Size
from reindrive_scene.support.errors import InputError

Rgb = tuple[int, int, int]
MIN_VISIBILITY, MAX_VISIBILITY, MAX_RAIN = 1.0, 100_000.0, 300.0


class Kind(StrEnum):
    CAR = "car"
    VAN = "van"
    TRUCK = "truck"
    BUS = "bus"
    MOTORCYCLE = "motorcycle"
    CYCLIST = "cyclist"
    PEDESTRIAN = "pedestrian"
    OBSTACLE = "obstacle"

    @property
    def is_vehicle(self) -> bool:
        return self in (Kind.CAR, Kind.VAN, Kind.TRUCK, Kind.BUS)

    @property
    def has_lights(self) -> bool:
        return self.is_vehicle or self is Kind.MOTORCYCLE

    @property
    def is_deformable(self) -> bool:
        return self in (Kind.CYCLIST, Kind.PEDESTRIAN)


class Lights(IntFlag):
    """The lamps of a vehicle or a motorcycle."""

    NONE = 0
    BRAKE = 1
    LEFT = 2
    RIGHT = 4
    HAZARD = LEFT | RIGHT
    HEAD = 8
    REVERSE = 16


USUAL_SIZE: dict[Kind, Size] = {
    Kind.CAR: (4.5, 1.85, 1.5),
    Kind.VAN: (5.2, 2.0, 2.1),
    Kind.TRUCK: (8.0, 2.5, 3.3),
    Kind.BUS: (12.0, 2.55, 3.2),
    Kind.MOTORCYCLE: (2.1, 0.8, 1.55),
    Kind.CYCLIST: (1.8, 0.6, 1.75),
    Kind.PEDESTRIAN: (0.6, 0.6, 1.75),
    Kind.OBSTACLE: (0.6, 0.6, 0.9),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class ActorState:
    """One actor. Its origin is the centre of its box's bottom face.

    An id that the scene recorded means that actor, with its recorded looks. Any other id is an inserted actor.
    """

    id: str
    kind: Kind
    world_from_actor: Pose
    size: Size
    speed: float = 0.0
    """Along its x axis, in m/s."""
    travelled: float = 0.0
    """Metres moved so far, which sets the phase of legs, pedals and wheels."""
    steering: float = 0.0
    """The angle of the front wheels, positive to the left."""
    lights: Lights = Lights.NONE
    """Those that are lit at this instant. An indicator is in it for half of the time."""
    looks_like: str | None = None
    """A recorded actor to copy, a built-in model, or a glTF or OBJ file. Without it, a good match is chosen."""
    colour: Rgb | None = None
    """Of a vehicle's paint, a person's top or an obstacle, from 0 to 255."""
    seed: int | None = None
    """Chooses whatever of an inserted actor's looks is left open. Without one, its id does."""
    class_name: str | None = None
    """What labels call it, in place of its kind."""


def checked_class_name(name: str) -> str:
    """For a validator. A kind may be spelt in any case."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,59}", name):
        raise ValueError(f"{name[:40]!r} goes into label files, so start with a letter, and use only A-Z, 0-9 and _.-")
    return name.lower() if name.lower() in list(Kind) else name


@dataclass(frozen=True, kw_only=True)
class Weather:
    """Fog and rain, on top of the weather that the scene was recorded in."""

    visibility: float | None = None
    """The metres of fog that leave 5% of a contrast, as weather services measure it."""
    rain: float = 0.0
    """In mm/h."""

    def __post_init__(self) -> None:
        if self.visibility is not None and not MIN_VISIBILITY <= self.visibility <= MAX_VISIBILITY:
            limits = f"{MIN_VISIBILITY:g} to {MAX_VISIBILITY:g} m"
            raise InputError(f"the visibility must be {limits}, not {self.visibility:g}")
        if not 0 <= self.rain <= MAX_RAIN:
            raise InputError(f"the rain must be 0 to {MAX_RAIN:g} mm/h, not {self.rain:g}")

    @property
    def is_clear(self) -> bool:
        return self.visibility is None and not self.rain

    @property
    def extinction(self) -> float:
        """Per metre. That of rain follows an empirical power law."""
        return (math.log(20) / self.visibility if self.visibility else 0.0) + 0.312e-3 * math.pow(self.rain, 0.67)

    def __str__(self) -> str:
        fog = [f"fog ({self.visibility:g} m)"] if self.visibility else []
        return " and ".join(fog + [f"rain ({self.rain:g} mm/h)"] * bool(self.rain))


CLEAR = Weather()


@dataclass(frozen=True, eq=False, kw_only=True)
class WorldState:
    """Everything that a sensor can see besides the street. A recorded actor that is left out is removed."""

    time: float
    """Seconds on the scene's clock, which starts at its first frame and may run past its last."""
    world_from_ego: Pose
    """The ego's origin is the centre of its box's bottom face, like any actor's."""
    actors: tuple[ActorState, ...] = ()
    ego_speed: float = 0.0
    weather: Weather = CLEAR

"""How a scenario was fitted, as plain data that is ready for JSON."""

from typing import Literal, TypedDict

from reindrive_scenarios.scenario import ParameterValue

CriticalKind = Literal["contact", "near miss", "closest pass", "manoeuvre", "none"]

CriticalMoment = TypedDict("CriticalMoment", {"kind": CriticalKind, "time": float | None, "with": str | None})
FitCollision = TypedDict("FitCollision", {"with": str, "ego_side": str, "other_side": str})


class FitPlacement(TypedDict):
    along: float
    left: float
    rigid: bool
    """The scenario keeps its own shape, and is not bent along the street."""


class Compared(TypedDict):
    """One figure in the scenario's own world and in the scene."""

    scenario: float
    scene: float


class EncounterErrors(TypedDict, total=False):
    collision: FitCollision | None
    min_gap: Compared | None
    time_to_collision: Compared | None
    gap_error: float
    time_to_collision_error: float


class MotionErrors(TypedDict, total=False):
    path_error: float
    speed_error: float
    added_lateral_acceleration: float
    share_off_road: float


class _SearchResults(EncounterErrors, MotionErrors, total=False):
    """A scenario file has all of these, a corner case has `parameters` and `cost`, and edits their `parameters`."""

    onset: float | None
    placement: FitPlacement
    driven_at: float | None
    left_out: list[str]
    passed_over_or_under: list[str]
    parameters: dict[str, ParameterValue]
    cost: float
    notes: list[str]
    weather: str
    """The fog and rain that are drawn, if any are."""


class PlanReport(_SearchResults):
    """Times are on the scenario's own clock."""

    window: list[float]
    critical: CriticalMoment


class FitReport(PlanReport):
    scenario: str
    scene: str
    scene_time: list[float]
    shift: float
    actors: list[str]
    removed: list[str]

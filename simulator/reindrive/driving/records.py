"""What closed loop stores, and what a policy is told, as plain dicts. docs/driving.md defines each key.

An episode of release 0.1.0 lacks `parameters`, `test_speed`, `speed_reduction`, `finding`, `criteria`, `twin`,
`vehicle`, `warm_up` and `allowed_unseen`.
"""

from typing import Any, NotRequired, TypedDict

import numpy as np

from reindrive.status import Status
from reindrive_scenarios.report import FitReport
from reindrive_scenarios.scenario import ParameterValue
from reindrive_scene.geometry import Array

FORMAT_VERSION = 1
EPISODE_FILE, ACTIONS_FILE, RESULTS_FILE = "episode.json", "actions.json", "results.json"

Action = dict[str, Any]
"""`{acceleration, steering}` or `{trajectory, dt}`, in plain numbers."""


class CameraSetup(TypedDict):
    width: int
    height: int
    matrix: list[list[float]]
    distortion: list[float]
    ego_from_camera: list[list[float]]
    imperfections: NotRequired[dict[str, Any]]
    """The fields of an `ImperfectCamera`: `model`, `terms`, `image_circle`, `readout_seconds` and `noise`."""


def is_fisheye(camera: CameraSetup) -> bool:
    return bool(camera.get("imperfections", {}).get("terms"))


class LidarSetup(TypedDict):
    ego_from_lidar: list[list[float]]
    elevations: list[float]
    columns: int
    max_range: float
    range_noise: NotRequired[float]
    drop_rate: NotRequired[float]
    sweep_seconds: NotRequired[float]
    learned_drops: NotRequired[bool]


class SensorSetup(TypedDict):
    cameras: dict[str, CameraSetup]
    lidar: LidarSetup | None


class EgoSetup(TypedDict):
    size: list[float]
    wheelbase: float
    max_acceleration: float
    max_braking: float
    max_steering: float
    brake_build_up: float
    latency: float


class Setup(SensorSetup):
    """What a policy is told before it drives. It holds nothing about the scenario."""

    seed: int
    dt: float
    cruising_speed: float
    ego: EgoSetup


class TrueState(TypedDict):
    """The true state, on the straightened route: x runs along it from the ego, and y to its left."""

    offset: Array
    heading: Array
    """The ego's, from the route's."""
    room: Array
    """For each point of `route`, the metres to its left and right in which the ego's centre may be."""
    poses: Array
    """One row for each actor, as in the rest."""
    velocities: Array
    accelerations: Array
    half_extents: Array
    is_scenario: Array


class Observation(TypedDict):
    """Scalars are arrays of no dimension, as Gymnasium's spaces need."""

    rgb: dict[str, Array]
    time: Array
    speed: Array
    acceleration: Array
    steering: Array
    yaw_rate: Array
    route_left: Array
    pose: Array
    route: Array
    command: np.int64
    history: Array
    world_from_ego: Array
    warming_up: np.int64
    depth: NotRequired[dict[str, Array]]
    lidar: NotRequired[Array]
    lidar_intensity: NotRequired[Array]
    truth: NotRequired[TrueState]


class CollisionPartner(TypedDict):
    actor: str | None
    kind: str
    ego_side: str


class Measures(TypedDict):
    """One that cannot be taken is None."""

    end: str
    duration: float
    test_speed: float
    collision: bool
    at_fault: bool | None
    collision_with: CollisionPartner | None
    impact_speed: float | None
    reference_impact_speed: float | None
    speed_reduction: float | None
    min_time_to_collision: float | None
    min_gap: float | None
    final_gap: float | None
    final_speed: float
    off_road: bool
    distance: float
    progress: float | None
    comfort: float | None
    motion: dict[str, list[float]] | None
    neuroncap: float | None
    hd_score: float | None


class Finding(TypedDict):
    """When and where an episode failed or became invalid."""

    time: float
    station: float
    remedy: str


class CriterionResult(TypedDict):
    rule: str
    value: float | None
    met: bool | None


class TwinResult(TypedDict):
    least_speed: float
    met_target: bool


class Scores(Measures):
    status: Status
    reason: str
    finding: Finding | None
    criteria: list[CriterionResult]
    twin: TwinResult | None


class EpisodeTask(TypedDict):
    """Who drove what."""

    policy: str
    scene: str
    scenario: str
    seed: int
    variant: str
    parameters: dict[str, ParameterValue]
    recipe: dict[str, Any]
    """`RunSpec.stored()`."""


class _Driven(EpisodeTask, Scores):
    vehicle: dict[str, float | None]
    steps: int
    warm_up: float
    min_observed: float
    allowed_unseen: dict[str, float]
    road_source: str
    pairing: str
    checksum: str
    videos: dict[str, str]
    generator: str
    terms: str
    notes: list[str]
    policy_options: dict[str, Any]
    scene_folder: str


class RecordedSensors(SensorSetup):
    depth: bool
    fps: float


class EpisodeRecord(_Driven):
    """episode.json"""

    format_version: int
    fit: FitReport
    sensors: RecordedSensors


class ActionLog(TypedDict):
    """actions.json"""

    format_version: int
    actions: list[Action]
    twin_actions: NotRequired[list[Action]]
    checksums: list[str]
    failure: str | None


class EpisodeRow(_Driven):
    folder: str


class NotRunRow(EpisodeTask):
    status: Status
    reason: str


class Mean(TypedDict):
    mean: float | None
    episodes: int


class PolicySummary(TypedDict):
    passed: int
    failed: int
    invalid: int
    refused: int
    error: int
    scores: dict[str, Mean]


class Difference(TypedDict):
    pairs: int
    first: float | None
    second: float | None
    difference: float | None
    interval: list[float] | None


class Comparison(TypedDict):
    first: str
    second: str
    pairs: int
    repeats: int
    unpaired: int
    scores: dict[str, Difference]


class Results(TypedDict):
    """results.json"""

    format_version: int
    summary: dict[str, PolicySummary]
    comparisons: list[Comparison]
    episodes: list[EpisodeRow]
    not_run: list[NotRunRow]

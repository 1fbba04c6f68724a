"""Running one episode into a folder."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from reindrive.driving.episode import Episode
from reindrive.driving.parameters import parameters_of
from reindrive.driving.policy import OpenPolicy
from reindrive.driving.records import ACTIONS_FILE, EPISODE_FILE, FORMAT_VERSION, ActionLog, EpisodeRecord
from reindrive.driving.sensing import describe_sensors
from reindrive.driving.simulation import End
from reindrive.driving.traces import write_traces
from reindrive.driving.trial import Trial, open_episode
from reindrive.driving.view import write_view
from reindrive.outputs.video import VideoWriter
from reindrive.rig import Sensors
from reindrive.simulator import Simulator, sensors_on
from reindrive.spec import RunSpec
from reindrive_scenarios.editing.named import NAMED_SCENARIOS
from reindrive_scenarios.staging import Staging
from reindrive_scene.support.threads import start

_TASK_KEYS = ("scenario", "parameters", "index", "seed", "shift", "window", "placement", "ego", "ego_speed")
_FIT_KEYS = frozenset(
    {
        *("scenario", "scene", "window", "onset", "critical", "placement", "driven_at", "collision", "min_gap"),
        *("time_to_collision", "gap_error", "time_to_collision_error", "path_error", "speed_error", "cost"),
        *("added_lateral_acceleration", "share_off_road", "left_out", "passed_over_or_under", "notes"),
        *("scene_time", "shift", "actors", "removed", "weather"),
    }
)
"""What `pairing` is a digest of. Stored episodes pair with new ones only while these stay as they are."""

_Plain = TypeVar("_Plain")


def run_episode(
    folder: Path,
    simulator: Simulator,
    spec: RunSpec,
    policy: OpenPolicy,
    *,
    staging: Staging | None = None,
    sensors: Sensors | None = None,
    video: bool = True,
    progress: Callable[[str], object] = lambda text: None,
) -> EpisodeRecord:
    """Drive one episode, write its files into `folder`, and return what episode.json holds.

    `staging` and `sensors` are by default the spec's, and what that leaves open is the policy's `defaults`. The
    policy also gets depth or LiDAR if its `needs` says so.
    A policy that raises has failed its episode; any other error is raised.
    """
    spec = policy.defaults.applied_to(spec)
    staging = staging or simulator.stage(spec, closed_loop=True)
    sensors = sensors or sensors_on(simulator.scene, spec, main_only=True)
    videos = {camera.name: f"{camera.name}.mp4" for camera in sensors.cameras if video}
    checksums: list[str] = []
    with contextlib.ExitStack() as stack:
        episode = stack.enter_context(contextlib.closing(open_episode(simulator, spec, staging, sensors, policy)))
        run = episode.simulation
        writers = {name: stack.enter_context(VideoWriter(folder / file, run.fps)) for name, file in videos.items()}
        trial = Trial(episode, policy, progress)
        scores = trial.run(partial(_recording, writers, checksums))

    parameters, variant = parameters_of(
        spec, staging.report.get("parameters") if spec.source in NAMED_SCENARIOS else None
    )
    record: EpisodeRecord = {
        "format_version": FORMAT_VERSION,
        "policy": policy.name,
        "scene": staging.scene.name,
        "scenario": staging.name,
        "seed": spec.seed,
        "variant": variant,
        "parameters": parameters,
        **_rounded(scores),
        "vehicle": _rounded(spec.vehicle.model_dump() | {"wheelbase": run.vehicle.wheelbase}),
        "steps": len(trial.actions),
        "warm_up": _rounded(run.takeover),
        "min_observed": _rounded(min(episode.observed)),
        "allowed_unseen": _rounded(episode.watch.unseen),
        "road_source": staging.drivable_area.source,
        "pairing": _pairing(staging, spec),
        "checksum": _digest(checksums),
        "videos": videos,
        "generator": simulator.generator.name,
        "terms": " ".join(simulator.terms),
        "notes": [*staging.report.get("notes", []), *episode.watch.notes],
        "fit": staging.report,
        "policy_options": policy.shareable_options,
        "scene_folder": str(staging.scene.folder.absolute()),
        "recipe": spec.stored(),
        "sensors": {**describe_sensors(episode.sensors), "depth": episode.spec.depth, "fps": float(run.fps)},
    }
    log: ActionLog = {
        "format_version": FORMAT_VERSION,
        "actions": trial.actions,
        "twin_actions": trial.twin_actions,
        "checksums": checksums,
        "failure": run.reason if run.end is End.POLICY_ERROR else None,
    }
    (folder / ACTIONS_FILE).write_text(json.dumps(log) + "\n")
    write_traces(folder, run)
    write_view(folder / "view.js", run)
    text = json.dumps(record, indent=1, allow_nan=False)
    (folder / EPISODE_FILE).write_text(text + "\n")
    return cast(EpisodeRecord, json.loads(text))


@contextlib.contextmanager
def _recording(writers: dict[str, VideoWriter], checksums: list[str], episode: Episode) -> Iterator[None]:
    # Both are taken before the policy sees the observation, as it may draw on it.
    checksums.append(episode.checksums)
    pictures = {writer: episode.observation["rgb"][name].copy() for name, writer in writers.items()}
    # Encoding fills the other cores while the policy and the scenario take their turns.
    with contextlib.ExitStack() as waits:
        for writer, rgb in pictures.items():
            waits.callback(start(partial(writer.write, rgb)))
        yield


def _pairing(staging: Staging, spec: RunSpec) -> str:
    """The same for episodes that set the same task, wherever their files were kept."""
    task = spec.model_dump(mode="json", include=set(_TASK_KEYS))
    if isinstance(spec.scenario, str):
        task["scenario"] = spec.name
    keys = _FIT_KEYS | {"parameters"} if spec.source in NAMED_SCENARIOS else _FIT_KEYS
    fit = {key: value for key, value in staging.report.items() if key in keys}
    return _digest([task, fit, staging.scene.frame_numbers[[0, -1]].tolist()])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _rounded(value: _Plain) -> _Plain:
    """With every float to four places."""
    return cast(_Plain, json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 4) + 0.0))

"""Running one episode into a folder."""

import contextlib
import csv
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from reindrive.driving.actions import Action, read_action
from reindrive.driving.drivers import Driver, open_policy
from reindrive.driving.episode import Episode
from reindrive.driving.recipe import PICTURE_KEYS, Recipe
from reindrive.driving.scores import score
from reindrive.driving.sensing import describe_sensors
from reindrive.driving.simulation import DEFAULT_FPS, End, Simulation
from reindrive.driving.view import write_view
from reindrive.outputs.video import VideoWriter
from reindrive.rig import Rig, Sensors
from reindrive_bridge.policy import PolicyFailure
from reindrive_generator.generator import Generator
from reindrive_scenarios.staging import Staging
from reindrive_scene.geometry import Array
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.threads import start

FORMAT_VERSION = 1
EPISODE_FILE, ACTIONS_FILE = "episode.json", "actions.json"


def run_episode(
    folder: Path,
    *,
    renderer: Renderer,
    generator: Generator,
    staging: Staging,
    recipe: Recipe,
    policy: Any,
    rig: Rig | Sensors | None = None,
    fps: float = DEFAULT_FPS,
    depth: bool = False,
    video: bool = True,
    progress: Callable[[str], object] = lambda text: None,
) -> dict[str, Any]:
    """Drive one episode, write its files into `folder`, and return what episode.json holds.

    `policy` is a `Driver`, or anything that `open_policy` takes. It gets depth or LiDAR if its `needs` says so, as well
    as when `depth` or the rig does. A policy that raises has failed its episode; any other error is raised.
    """
    with contextlib.ExitStack() as stack:
        driver = policy if isinstance(policy, Driver) else stack.enter_context(contextlib.closing(open_policy(policy)))
        sensors = rig if isinstance(rig, Sensors) else (rig or Rig()).on(staging.scene, main_only=True)
        if "lidar" in driver.policy.needs and sensors.lidar is None:
            sensors = replace(sensors, lidar=Lidar())
        depth = depth or "depth" in driver.policy.needs
        episode = Episode(renderer, generator, staging, sensors, depth=depth, fps=fps, seed=recipe.seed)
        stack.callback(episode.close)
        videos = {camera.name: f"{camera.name}.mp4" for camera in sensors.cameras if video}
        writers = {name: stack.enter_context(VideoWriter(folder / file, fps)) for name, file in videos.items()}
        actions, checksums = _drive(episode, driver, writers, progress)

    run = episode.simulation
    measured = {**score(episode.outcome), "steps": len(actions), "min_observed": min(episode.observed)}
    record = {
        "format_version": FORMAT_VERSION,
        "policy": driver.name,
        "scene": staging.scene.name,
        "scenario": staging.name,
        "seed": recipe.seed,
        **_rounded(measured),
        "road_source": "map" if staging.street.has_map else "traffic",
        "pairing": _pairing(staging, recipe),
        "checksum": _digest(checksums),
        "videos": videos,
        "generator": generator.name,
        "terms": staging.scene.terms,
        "notes": staging.report.get("notes", []),
        "fit": staging.report,
        "policy_options": _as_json(driver.options),
        "scene_folder": str(staging.scene.folder.absolute()),
        "recipe": recipe.model_dump(mode="json"),
        "sensors": {**describe_sensors(sensors), "depth": depth, "fps": float(fps)},
    }
    failure = run.reason if run.end is End.POLICY_ERROR else None
    log = {"format_version": FORMAT_VERSION, "actions": actions, "checksums": checksums, "failure": failure}
    (folder / ACTIONS_FILE).write_text(json.dumps(log) + "\n")
    _write_trace(folder / "trace.csv", run)
    write_view(folder / "view.js", run)
    text = json.dumps(record, indent=1, allow_nan=False)
    (folder / EPISODE_FILE).write_text(text + "\n")
    return dict(json.loads(text))


def read_stored(path: Path, *keys: str) -> dict[str, Any]:
    """One of our JSON files, which must have these keys."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is damaged ({error})") from error
    if not isinstance(content, dict) or not {"format_version", *keys} <= content.keys():
        raise InputError(f"{path}: was not written by `reindrive drive` or a batch job")
    if (found := content["format_version"]) != FORMAT_VERSION:
        raise InputError(f"{path}: has format version {found}, and this release reads version {FORMAT_VERSION}")
    return content


def _drive(
    episode: Episode, driver: Driver, writers: dict[str, VideoWriter], progress: Callable[[str], object]
) -> tuple[list[Action], list[str]]:
    actions: list[Action] = []
    checksums = []
    while True:
        # Both are taken before the policy sees the observation, as it may draw on it.
        checksums.append(episode.checksums)
        pictures = {writer: episode.observation["rgb"][name].copy() for name, writer in writers.items()}
        # Encoding fills the other core while the policy and the scenario take their turns.
        wait = start(partial(_write_pictures, pictures))
        try:
            if episode.simulation.end is not None:
                return actions, checksums
            if not actions:
                driver.policy.reset(episode.setup)
            actions.append(_checked(driver.policy.act(episode.observation)))
            episode.step(actions[-1])
        except PolicyFailure as failure:
            episode.simulation.stop(End.POLICY_ERROR, str(failure))
            return actions, checksums
        finally:
            wait()
        progress(f"{driver.name}, seed {episode.seed}: {episode.simulation.moments[-1].time:.1f} s driven")


def _write_pictures(pictures: dict[VideoWriter, Array]) -> None:
    for writer, rgb in pictures.items():
        writer.write(rgb)


def _pairing(staging: Staging, recipe: Recipe) -> str:
    """The same for episodes that set the same task, wherever their files were kept."""
    task = recipe.model_dump(mode="json", exclude={"road", "catalogs", *PICTURE_KEYS})
    if isinstance(recipe.scenario, str):
        task["scenario"] = recipe.name
    return _digest([task, staging.report, staging.scene.frame_numbers[[0, -1]].tolist()])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _as_json(options: Mapping[str, Any]) -> Any:
    """An option may be any object, or infinite, and JSON has neither."""
    text = json.dumps(dict(options), skipkeys=True, default=lambda value: f"<{type(value).__name__}>")
    return json.loads(text, parse_constant=str)


def _checked(action: Any) -> Action:
    try:
        return read_action(action)
    except InputError as error:
        raise PolicyFailure(str(error)) from None


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_rounded(each) for each in value]
    return round(value, 4) + 0.0 if isinstance(value, float) else value


def _write_trace(path: Path, run: Simulation) -> None:
    own = ("x", "y", "yaw", "speed", "acceleration", "steering")
    measured = ("station", "offset", "time_to_collision", "gap", "on_road")
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["time", *own, *measured])
        for moment in run.moments:
            values = [moment.time, *(getattr(moment.vehicle, name) for name in own)]
            values += [getattr(moment, name) for name in measured]
            writer.writerow("" if each is None or math.isinf(each) else _rounded(each + 0) for each in values)

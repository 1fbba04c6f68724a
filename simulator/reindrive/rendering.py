"""The main job: a drive and a scenario in, camera frames out."""

import json
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reindrive.outputs.frame_files import describe_actor, describe_ego, write_frame, write_scan
from reindrive.outputs.video import VideoWriter
from reindrive.rig import Rig, choose_sensors
from reindrive_generator.frames import Frame, render_frames
from reindrive_generator.generator import Generator
from reindrive_generator.registry import open_generator
from reindrive_scenarios.edits import Edits
from reindrive_scenarios.scenario import Scenario
from reindrive_scenarios.staging import load, stage
from reindrive_scene.conditions import Channel
from reindrive_scene.logs import Log, open_log
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.storage import is_scene
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.support.files import new_folder

RUN_FILE = "run.json"
FORMAT_VERSION = 1
PathLike = str | os.PathLike[str]


def render(
    source: Scene | Log | PathLike,
    output: PathLike,
    *,
    scenario: PathLike | Edits | None = None,
    cameras: str | Sequence[str] | None = None,
    size: str | tuple[int, int] | None = None,
    rig: Rig | PathLike | None = None,
    lidar: bool = False,
    channels: Collection[str] = (),
    fps: float | None = None,
    frames: range | None = None,
    generator: Generator | str = "reproject",
    generator_options: Mapping[str, Any] | None = None,
    donors: Sequence[Scene | PathLike] = (),
    seed: int = 0,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda step: None,
    **staging_options: Any,
) -> dict[str, Any]:
    """Render a scenario, or the drive as it was, into a new folder. Returns what it wrote to run.json.

    `source` is a scene, a log, or the path of either; `frames` picks from a log. `channels` names further images.
    The other options are those of `choose_sensors` and `stage`.
    """
    wanted = _channels(channels)
    if fps is not None and not 0.1 <= fps <= 1000:
        raise InputError(f"fps must be 0.1 to 1000 frames a second, not {fps}")
    opened = _open(source)
    if isinstance(opened, Scene) and frames is not None:
        raise InputError("--frames picks frames of a log. For part of a scene, give --window START:END in seconds")
    sensor_options: dict[str, Any] = {"cameras": cameras, "size": size, "rig": rig, "lidar": lidar}
    staged: PathLike | Edits | Scenario | None = scenario
    if isinstance(opened, Log):  # A build may take minutes, so mistakes are looked for first.
        choose_sensors(opened, **sensor_options)
        loaded = load(scenario, seed=seed, **staging_options) if isinstance(scenario, str | os.PathLike) else None
        if isinstance(loaded, Scenario):  # It holds these three already.
            staged, staging_options = loaded, staging_options | dict.fromkeys(("parameters", "index", "ego"))
    donor_scenes = [donor if isinstance(donor, Scene) else Scene.open(donor) for donor in donors]
    with new_folder(Path(output), marker=RUN_FILE, overwrite=overwrite) as folder, ExitStack() as scratch:
        painter = open_generator(generator, **generator_options or {})
        if isinstance(opened, Log):
            from reindrive_scene.build import build_scene

            built = scratch.enter_context(TemporaryDirectory(dir=folder))
            opened = build_scene(opened, built, frames=frames, progress=progress)
        scene, sensors = opened, choose_sensors(opened, **sensor_options)
        staging = stage(scene, staged, seed=seed, **staging_options)
        step = staging.step if fps is None else 1 / fps
        states = list(staging.states(None if fps is None else step))
        renderer = Renderer(scene, donors=donor_scenes)
        observed = {}
        for camera in sensors.cameras:
            shown = render_frames(renderer, painter, camera, states, channels=wanted, seed=seed)
            counted = _counted(shown, f"Rendering {camera.name}", len(states), progress)
            observed[camera.name] = _write_camera(folder, camera.name, counted, wanted, 1 / step)
        if sensors.lidar:
            for index, state in enumerate(_counted(states, "Scanning", len(states), progress)):
                write_scan(folder, index, renderer.lidar(sensors.lidar, state))
        run = {
            "format_version": FORMAT_VERSION,
            "reindrive": version("reindrivegen"),
            "scene": scene.name,
            "terms": list(dict.fromkeys(each.terms for each in (scene, *donor_scenes) if each.terms)),
            "generator": painter.name,
            "seed": seed,
            "fps": round(1 / step, 6),
            "scenario": staging.report,
            "cameras": [asdict(camera) for camera in sensors.cameras],
            "lidar": sensors.lidar and asdict(sensors.lidar),
            "frames": [
                {
                    **describe_ego(state),
                    "actors": [describe_actor(*each) for each in enumerate(state.actors, 1)],
                    "observed": {name: shares[index] for name, shares in observed.items()},
                }
                for index, state in enumerate(states)
            ],
        }
        text = json.dumps(run, default=lambda array: array.tolist())
        (folder / RUN_FILE).write_text(text)
    return dict(json.loads(text))


def _channels(names: Collection[str]) -> list[Channel]:
    known = list(map(str, Channel))
    for name in names:
        if name not in known:
            raise InputError(f"there is no channel called {name!r}. {suggestion(name, known)}")
    return [channel for channel in Channel if channel in names]


def _open(source: Scene | Log | PathLike) -> Scene | Log:
    if isinstance(source, Scene | Log):
        return source
    return Scene.open(source) if is_scene(Path(source)) else open_log(source)


def _counted(items: Iterable[Any], doing: str, count: int, progress: Callable[[str], object]) -> Iterator[Any]:
    for index, item in enumerate(items, 1):
        progress(f"{doing}, frame {index} of {count}")
        yield item


def _write_camera(folder: Path, name: str, frames: Iterable[Frame], channels: list[Channel], fps: float) -> list[float]:
    """Encode on a thread of its own while the next frame renders. Returns each frame's observed share."""

    def write(index: int, frame: Frame) -> None:
        video.write(frame.rgb)
        write_frame(folder, index, frame, channels)

    observed = []
    writing: deque[Future[None]] = deque()
    with VideoWriter(folder / f"{name}.mp4", fps) as video, ThreadPoolExecutor(1) as writer:
        for index, frame in enumerate(frames):
            observed.append(round(frame.observed, 4))
            writing.append(writer.submit(write, index, frame))
            if len(writing) > 3:
                writing.popleft().result()
        for written in writing:
            written.result()
    return observed

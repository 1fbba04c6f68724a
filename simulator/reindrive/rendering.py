"""The main job: a drive and a scenario in, camera frames out."""

import json
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from reindrive.images import depth_as_uint16, write_png
from reindrive.rig import Rig, choose_sensors, load_rig
from reindrive.video import VideoWriter
from reindrive_generator.frames import Frame, render_frames
from reindrive_generator.generator import Generator
from reindrive_generator.registry import open_generator
from reindrive_scenarios.edits import Edits
from reindrive_scenarios.staging import load, stage
from reindrive_scene.conditions import Channel
from reindrive_scene.errors import InputError, suggestion
from reindrive_scene.files import new_folder
from reindrive_scene.logs import Log
from reindrive_scene.render import Lidar, Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.storage import is_scene

RUN_FILE = "run.json"
FORMAT_VERSION = 1
LIDAR = "lidar"
LIDAR_POINT = np.dtype([("xyz", "<f4", 3), ("beam", "<u2"), ("instance", "<u2"), ("class", "u1")])
_LOADING = ("parameters", "index", "road", "catalogs", "ego")
PathLike = str | os.PathLike[str]


def render(
    source: Scene | Log | PathLike,
    output: PathLike,
    *,
    scenario: PathLike | Edits | None = None,
    cameras: str | Sequence[str] | None = None,
    size: str | tuple[int, int] | None = None,
    rig: Rig | PathLike | None = None,
    channels: Collection[str] = (),
    lidar: bool = False,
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

    `source` is a scene, a log, or the path of either; `frames` picks from a log. `channels` names further images,
    and `lidar` adds scans. The other options are those of `choose_sensors` and `stage`.
    """
    wanted = _channels(channels)
    if fps is not None and not 0.1 <= fps <= 1000:
        raise InputError(f"the frame rate must be 0.1 to 1000 a second, got {fps}")
    if isinstance(scenario, str | os.PathLike) and _is_log(source):
        # A fault in the file is then found before a build that may take minutes.
        load(scenario, seed=seed, **{key: value for key, value in staging_options.items() if key in _LOADING})
    rig = rig if rig is None or isinstance(rig, Rig) else load_rig(rig)
    lenders = [donor if isinstance(donor, Scene) else Scene.open(donor) for donor in donors]
    painter = open_generator(generator, **generator_options or {}) if isinstance(generator, str) else generator
    with (
        new_folder(Path(output), marker=RUN_FILE, overwrite=overwrite) as folder,
        _scene_of(source, folder, frames, progress) as scene,
    ):
        sensors = choose_sensors(scene, cameras=cameras, size=size, rig=rig)
        scanner = sensors.lidar or (Lidar() if lidar else None)
        staging = stage(scene, scenario, seed=seed, **staging_options)
        step = staging.step if fps is None else 1 / fps
        states = list(staging.states(None if fps is None else step))
        renderer = Renderer(scene, donors=lenders)
        observed = {}
        for camera in sensors.cameras:
            shown = render_frames(renderer, painter, camera, states, channels=wanted, seed=seed)
            counted = _counted(shown, f"Rendering {camera.name}", len(states), progress)
            observed[camera.name] = _write_camera(folder, camera.name, counted, wanted, 1 / step)
        if scanner:
            _write_scans(folder / LIDAR, renderer, scanner, _counted(states, "Scanning", len(states), progress))
        run = {
            "format_version": FORMAT_VERSION,
            "reindrive": version("reindrivegen"),
            "scene": scene.name,
            "terms": list(dict.fromkeys(each.terms for each in (scene, *lenders) if each.terms)),
            "generator": painter.name,
            "seed": seed,
            "fps": round(1 / step, 6),
            "scenario": staging.report,
            "cameras": [asdict(camera) for camera in sensors.cameras],
            "lidar": scanner and asdict(scanner),
            "frames": [
                _describe(state) | {"observed": {name: shares[index] for name, shares in observed.items()}}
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


def _is_log(source: Scene | Log | PathLike) -> bool:
    return isinstance(source, Log) or not (isinstance(source, Scene) or is_scene(Path(source)))


@contextmanager
def _scene_of(
    source: Scene | Log | PathLike, scratch: Path, frames: range | None, progress: Callable[[str], object]
) -> Iterator[Scene]:
    if not isinstance(source, Scene) and (isinstance(source, Log) or _is_log(source)):
        from reindrive_scene.build import build_scene

        with TemporaryDirectory(dir=scratch) as folder:
            yield build_scene(source, folder, frames=frames, progress=progress)
    elif frames is not None:
        raise InputError("--frames picks frames of a log. For part of a scene, give --window START:END in seconds")
    else:
        yield source if isinstance(source, Scene) else Scene.open(source)


def _counted(items: Iterable[Any], doing: str, count: int, progress: Callable[[str], object]) -> Iterator[Any]:
    for index, item in enumerate(items, 1):
        progress(f"{doing}, frame {index} of {count}")
        yield item


def _write_camera(folder: Path, name: str, frames: Iterable[Frame], channels: list[Channel], fps: float) -> list[float]:
    """Encode on a thread of its own while the next frame renders. Returns each frame's observed share."""
    for output in ("rgb", *channels):
        (folder / name / output).mkdir(parents=True)

    def write(index: int, frame: Frame) -> None:
        video.write(frame.rgb)
        write_png(folder / name / "rgb" / f"{index:06d}.png", frame.rgb)
        for channel in channels:
            image = getattr(frame.conditions, channel)
            write_png(
                folder / name / channel / f"{index:06d}.png",
                depth_as_uint16(image) if channel is Channel.DEPTH else image,
            )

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


def _write_scans(folder: Path, renderer: Renderer, lidar: Lidar, states: Iterable[WorldState]) -> None:
    folder.mkdir(exist_ok=True)
    for index, state in enumerate(states):
        scan = renderer.lidar(lidar, state)
        points = np.empty(len(scan.points), LIDAR_POINT)
        points["xyz"], points["beam"], points["instance"], points["class"] = (
            scan.points,
            scan.beams,
            scan.instances,
            scan.classes,
        )
        np.save(folder / f"{index:06d}.npy", points)


def _describe(state: WorldState) -> dict[str, Any]:
    return {
        "time": round(float(state.time), 6),
        "world_from_ego": state.world_from_ego.round(6),
        "ego_speed": round(float(state.ego_speed), 3),
        "actors": [
            {
                "id": actor.id,
                "kind": actor.kind,
                "size": np.round(actor.size, 3),
                "world_from_actor": actor.world_from_actor.round(6),
            }
            for actor in state.actors
        ],
    }

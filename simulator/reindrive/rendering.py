"""The main job: a drive and a scenario in, camera frames out."""

import json
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict, Unpack, cast

from reindrive.outputs.frame_files import describe_actor, describe_ego, write_frame, write_scan
from reindrive.outputs.video import VideoWriter
from reindrive.simulator import Simulator, sensors_on
from reindrive.spec import RunKeywords, RunSpec, ScenarioSource
from reindrive_generator.frames import Frame
from reindrive_scenarios.report import FitReport
from reindrive_scenarios.spec import FilePath
from reindrive_scenarios.staging import load
from reindrive_scene.conditions import Channel
from reindrive_scene.logs import Log, open_log
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.storage import is_scene
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.support.files import new_folder

RUN_FILE = "run.json"
FORMAT_VERSION = 1


class RenderedFrame(TypedDict):
    time: float
    world_from_ego: list[list[float]]
    ego_speed: float
    actors: list[dict[str, Any]]
    observed: dict[str, float]


class RenderRecord(TypedDict):
    """A render's run.json."""

    format_version: int
    reindrive: str
    scene: str
    terms: list[str]
    generator: str
    seed: int
    fps: float
    scenario: FitReport
    cameras: list[dict[str, Any]]
    lidar: dict[str, Any] | None
    frames: list[RenderedFrame]


def render(
    source: Scene | Log | FilePath,
    output: FilePath,
    *,
    scenario: RunSpec | ScenarioSource = None,
    channels: Collection[str] = (),
    frames: range | None = None,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda step: None,
    **options: Unpack[RunKeywords],
) -> RenderRecord:
    """Render a scenario, or the drive as it was, into a new folder. Returns what it wrote to run.json.

    `source` is a scene, a log, or the path of either; `frames` picks from a log. `channels` names further images.
    `scenario` and the `options` make a `RunSpec`, or `scenario` is one.
    """
    spec = RunSpec.of("render", scenario, options, RunKeywords)
    wanted = _channels(channels)
    if spec.fps is not None and not 0.1 <= spec.fps <= 1000:
        raise InputError(f"fps must be 0.1 to 1000 frames a second, not {spec.fps}")
    opened = _open(source)
    if isinstance(opened, Scene) and frames is not None:
        raise InputError("--frames picks frames of a log. For part of a scene, give --window START:END in seconds")
    # A build may take minutes and a generator may be a large download, so mistakes are looked for first.
    sensors_on(opened, spec)
    if isinstance(opened, Log):
        load(spec)
    with new_folder(Path(output), marker=RUN_FILE, overwrite=overwrite) as folder, ExitStack() as scratch:
        if isinstance(opened, Log):
            from reindrive_scene.build import build_scene

            spec = Simulator.preloaded(spec)
            built = scratch.enter_context(TemporaryDirectory(dir=folder))
            opened = build_scene(opened, built, frames=frames, progress=progress)
        record = _render(Simulator(opened, spec), folder, wanted, progress)
        text = json.dumps(record, default=lambda array: array.tolist())
        (folder / RUN_FILE).write_text(text)
    return cast(RenderRecord, json.loads(text))


def _render(
    simulator: Simulator, folder: Path, channels: list[Channel], progress: Callable[[str], object]
) -> RenderRecord:
    spec = simulator.spec
    sensors = simulator.sensors()
    staging = simulator.stage()
    step = staging.step if spec.fps is None else 1 / spec.fps
    states = list(staging.states(None if spec.fps is None else step))
    observed = {}
    for camera in sensors.cameras:
        shown = simulator.frames(camera, states, channels=channels, seed=spec.seed)
        counted = _counted(shown, f"Rendering {camera.name}", len(states), progress)
        observed[camera.name] = _write_camera(folder, camera.name, counted, channels, 1 / step)
    if sensors.lidar:
        for index, state in enumerate(_counted(states, "Scanning", len(states), progress)):
            write_scan(folder, index, simulator.renderer.lidar(sensors.lidar, state))
    return {
        "format_version": FORMAT_VERSION,
        "reindrive": version("reindrivegen"),
        "scene": simulator.scene.name,
        "terms": simulator.terms,
        "generator": simulator.generator.name,
        "seed": spec.seed,
        "fps": round(1 / step, 6),
        "scenario": staging.report,
        "cameras": [asdict(camera) for camera in sensors.cameras],
        "lidar": asdict(sensors.lidar) if sensors.lidar else None,
        "frames": [
            _describe(state, {name: shares[index] for name, shares in observed.items()})
            for index, state in enumerate(states)
        ],
    }


def _describe(state: WorldState, observed: dict[str, float]) -> RenderedFrame:
    actors = [describe_actor(instance, actor) for instance, actor in enumerate(state.actors, 1)]
    return cast(RenderedFrame, {**describe_ego(state), "actors": actors, "observed": observed})


def _channels(names: Collection[str]) -> list[Channel]:
    known = list(map(str, Channel))
    for name in names:
        if name not in known:
            raise InputError(f"there is no channel called {name!r}. {suggestion(name, known)}")
    return [channel for channel in Channel if channel in names]


def _open(source: Scene | Log | FilePath) -> Scene | Log:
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

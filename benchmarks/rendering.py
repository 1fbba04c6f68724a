"""Speed of opening scenes and rendering from them at 832x480, beside Open3D where it is installed.

Usage: python benchmarks/rendering.py SCENE... [--large FOLDER]

`--large` adds a synthetic street of over ten million points, which is built into that folder the first time.
"""

import argparse
import importlib.util
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reindrive import (
    ActorState,
    Camera,
    Channel,
    Kind,
    Lidar,
    LiveCamera,
    Renderer,
    Scene,
    WorldState,
    build_scene,
    open_generator,
    pose,
    stage,
)
from reindrive_scene.geometry import invert
from reindrive_scene.state import USUAL_SIZE
from reindrive_scene.synthetic import Street

TICK = 0.05
TICKS = 80


def milliseconds(step: Callable[[WorldState], object], states: Sequence[WorldState]) -> str:
    """After one frame of warm-up. Decoding each newly needed image is part of the time."""
    step(states[0])
    times = []
    for state in states[1:]:
        begun = time.perf_counter()
        step(state)
        times.append(1000 * (time.perf_counter() - begun))
    return f"{statistics.mean(times):6.1f} ms ({1000 / statistics.mean(times):.1f} fps; slowest {max(times):.0f} ms)"


def open3d_step(scene: Scene, camera: Camera) -> Callable[[WorldState], object]:
    import open3d

    cloud = open3d.t.geometry.PointCloud(np.array(scene.cloud.points["xyz"]))
    cloud.point.colors = open3d.core.Tensor(scene.cloud.points["rgb"] / np.float32(255))

    def step(state: WorldState) -> object:
        camera_from_world = invert(state.world_from_ego @ camera.ego_from_camera)
        matrices = open3d.core.Tensor(camera.matrix), open3d.core.Tensor(camera_from_world)
        return cloud.project_to_rgbd_image(camera.width, camera.height, *matrices, depth_scale=1.0, depth_max=200.0)

    return step


def with_ten_edited(replay: Sequence[WorldState]) -> list[WorldState]:
    """Five cars, a cyclist and a walker keep ahead of the ego, and the three nearest recorded actors are moved."""
    kinds, edited = (*[Kind.CAR] * 5, Kind.CYCLIST, Kind.PEDESTRIAN), []
    for state in replay:
        ego = state.world_from_ego
        recorded = sorted(state.actors, key=lambda actor: math.dist(actor.world_from_actor[:, 3], ego @ (15, 0, 0, 1)))
        moved = [replace(actor, world_from_actor=actor.world_from_actor @ pose(0.5)) for actor in recorded[:3]]
        places = (ego @ pose(12 + 3 * n + state.time % 4, (n % 3 - 1) * 2.6) for n in range(len(kinds)))
        walked = 3 * state.time
        inserted = [
            ActorState(
                id=f"new {n}", kind=kind, world_from_actor=place, size=USUAL_SIZE[kind], speed=3, travelled=walked
            )
            for n, (kind, place) in enumerate(zip(kinds, places, strict=True))
        ]
        edited.append(replace(state, actors=(*inserted, *moved, *recorded[3:])))
    return edited


def with_a_crowd(replay: Sequence[WorldState]) -> list[WorldState]:
    """200 cars, cyclists and walkers, in ten lanes and twenty rows, keep from 12 to 126 m ahead of the ego."""
    kinds = (Kind.CAR, Kind.CAR, Kind.CAR, Kind.CYCLIST, Kind.PEDESTRIAN, Kind.CAR, Kind.PEDESTRIAN)

    def inserted(n: int, state: WorldState) -> ActorState:
        kind, (row, lane) = kinds[n % len(kinds)], divmod(n, 10)
        place = state.world_from_ego @ pose(12 + 6 * row, 3 * (lane - 4.5))
        size, walked = USUAL_SIZE[kind], 3 * state.time
        return ActorState(id=f"new {n}", kind=kind, world_from_actor=place, size=size, speed=3, travelled=walked)

    return [replace(state, actors=tuple(inserted(n, state) for n in range(200))) for state in replay]


def measure(folder: Path) -> None:
    begun = time.perf_counter()
    scene = Scene.open(folder)
    Renderer(scene)
    seconds = time.perf_counter() - begun
    print(f"{folder.name}: {len(scene.cloud.points):,} points, {scene.length:.0f} m, opened in {seconds:.2f} s")
    camera = scene.cameras[0].resized(832, 480)

    def states(scenario: str | None = None, shift: float = 0.0) -> Sequence[WorldState]:
        every = stage(scene, scenario, shift=shift).states(TICK)
        first = max(len(every) - TICKS, 0) // 2
        return list(every[first : first + TICKS])

    def frames(*channels: Channel) -> Callable[[WorldState], object]:
        return LiveCamera(Renderer(scene), open_generator(), camera, channels=channels).step

    def conditions(*channels: Channel) -> Callable[[WorldState], object]:
        renderer = Renderer(scene)
        return lambda state: renderer.conditions(camera, state, channels)

    def aside(state: WorldState) -> WorldState:
        return replace(state, world_from_ego=state.world_from_ego @ pose(0, 2))

    replay, scanner = states(), Renderer(scene)
    rows = {
        "frames, replay": (frames(), replay),
        "frames, 2 m to the left": (frames(), states(shift=2.0)),
        "frames, lead-collision": (frames(), states("lead-collision")),
        "frames, both": (frames(), [aside(state) for state in states("lead-collision")]),
        "frames, ten edited actors": (frames(), with_ten_edited(replay)),
        "frames, 200 inserted actors": (frames(), with_a_crowd(replay[:20])),
        "frames with depth and masks": (frames(Channel.DEPTH, Channel.INSTANCES), replay),
        "pseudo-image": (conditions(Channel.PSEUDO), replay),
        "pseudo-image and depth": (conditions(Channel.PSEUDO, Channel.DEPTH), replay),
        "LiDAR, 64 x 1800": (lambda state: scanner.lidar(Lidar(), state), replay[::4]),
    }
    if importlib.util.find_spec("open3d"):
        rows["Open3D project_to_rgbd_image"] = open3d_step(scene, camera), replay[::8]
    for name, (step, shown) in rows.items():
        print(f"  {name:30}{milliseconds(step, shown)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", type=Path)
    parser.add_argument("--large", type=Path)
    arguments = parser.parse_args()
    if arguments.large and not arguments.large.exists():
        build_scene(Street(frames=200, rate=5.0, speed=20.0, image_size=(480, 320), lidar=(96, 1400)), arguments.large)
    for folder in [*arguments.scenes, *filter(None, [arguments.large])]:
        measure(folder)


if __name__ == "__main__":
    main()

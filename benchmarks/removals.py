"""What is left where a recorded actor was removed: LiDAR returns, depth and shadow.

    python benchmarks/removals.py SCENE... [--pictures DIR]

Each actor is removed alone, in the recorded view that shows most of it, if that is at least 1,500 pixels at a width of
832. A return or a pixel is left if it lies in the actor's box, over 0.3 m above the ground, and in no other box.
They are counted as shares of those with the actor there. A shadow is left if the ground in the box's footprint has less
than 60% of the brightness of the darker quarter of the ground within 2 m of it.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from reindrive import ActorState, Channel, Lidar, LiveCamera, Renderer, Scene, WorldState, open_generator
from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import Array, invert, transform_points
from reindrive_scene.views import NUMBER, View

WIDTH, LEAST_PIXELS = 832, 1500
NOTICEABLE = 0.05


def best_views(scene: Scene) -> dict[int, View]:
    """By actor number."""
    best: dict[int, tuple[float, View]] = {}
    for view in scene.views:
        numbers, counts = np.unique(view.owners & NUMBER, return_counts=True)
        for number, pixels in zip(numbers.tolist(), counts * (WIDTH / view.owners.shape[1]) ** 2, strict=True):
            if pixels > best.get(number, (LEAST_PIXELS,))[0]:
                best[number] = pixels, view
    return {number: view for number, (_, view) in best.items()}


def beyond(actor: ActorState, points: Array) -> tuple[Array, Array]:
    """Metres outside its footprint, and above its base."""
    local = transform_points(invert(actor.world_from_actor), points)
    return (np.abs(local[:, :2]) - np.divide(actor.size[:2], 2)).max(axis=1), local[:, 2]


def count_inside(scene: Scene, actor: ActorState, others: list[ActorState], points: Array) -> int:
    outside, height = beyond(actor, points)
    points = points[(outside < 0) & (height < actor.size[2])]
    for other in others:
        points = points[beyond(other, points)[0] > 0.1]
    return int(np.sum(points[:, 2] > scene.ground.height(points[:, :2]) + 0.3))


def measure(scene: Scene, pictures: Path | None) -> None:
    renderer, views, rows = Renderer(scene), best_views(scene), []
    for recorded in (each for each in scene.actors.values() if each.number in views):
        view = views[recorded.number]
        camera = view.camera.resized(WIDTH, WIDTH * view.camera.height // view.camera.width)
        before, actor = scene.state_at(view.time), recorded.state_at(view.time)
        others = [each for each in before.actors if each.id != actor.id]
        counts, images = [], []
        for state in (before, replace(before, actors=tuple(others))):
            frame = LiveCamera(renderer, open_generator(), camera, channels=[Channel.DEPTH]).step(state)
            depth, classes = frame.conditions.depth, frame.conditions.classes
            assert depth is not None
            rays = np.dstack([*camera.rays, np.ones_like(depth)]) * np.minimum(depth, 1e3)[..., None]
            pixels = transform_points(state.world_from_ego @ camera.ego_from_camera, rays.reshape(-1, 3))
            counts.append([count_inside(scene, actor, others, each) for each in (returns(renderer, state), pixels)])
            images.append(frame.rgb)
        outside, brightness = beyond(actor, pixels)[0], frame.rgb.mean(axis=2).ravel()
        is_ground = np.ravel(classes == PixelClass.GROUND)
        under, around = brightness[is_ground & (outside < 0)], brightness[is_ground & (outside > 0.5) & (outside < 2)]
        shadow = min(len(under), len(around)) > 30 and under.mean() < 0.6 * np.percentile(around, 25)
        rows.append([*np.divide(counts[1], np.maximum(counts[0], 20)), shadow])
        if pictures and max(rows[-1]) > NOTICEABLE:
            name = "{}-{}-{:.2f}-{:.2f}-{:d}.png".format(scene.name, recorded.number, *rows[-1][:2], int(shadow))
            cv2.imwrite(str(pictures / name), np.hstack(images)[..., ::-1])
    left = np.reshape(rows, (-1, 3))
    over, means = (left > NOTICEABLE).sum(axis=0), left.mean(axis=0)
    print(
        f"{scene.name}: {len(left)} removals. Over {NOTICEABLE:.0%} is left of the returns in {over[0]} (mean"
        f" {means[0]:.1%}), and of the depth in {over[1]} (mean {means[1]:.1%}). A shadow is left in {over[2]}"
    )


def returns(renderer: Renderer, state: WorldState) -> Array:
    lidar = Lidar()
    return transform_points(state.world_from_ego @ lidar.ego_from_lidar, renderer.lidar(lidar, state).points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--pictures", type=Path, help="a folder for the removals that leave something")
    arguments = parser.parse_args()
    if arguments.pictures:
        arguments.pictures.mkdir(parents=True, exist_ok=True)
    for folder in arguments.scenes:
        measure(Scene.open(folder), arguments.pictures)


if __name__ == "__main__":
    main()

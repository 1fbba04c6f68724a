"""How much a video from beside the recorded path flickers.

Usage: python benchmarks/flicker.py SCENE...

Each frame of the main camera, at 832x480 and 20 Hz, is compared with the one before, warped to it by its depth and the
known motion. The figure is the mean absolute difference, out of 255, over the street's pixels that the earlier frame
had in view. A perfect video would score too, where a pole moves off what it hid, so the second figure leaves out the
pixels within two of any whose depth differs by a tenth between the frames.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from reindrive import Channel, Frame, LiveCamera, PixelClass, Renderer, Scene, open_generator, pose

TICK, TICKS = 0.05, 40


def difference(earlier: Frame, later: Frame, actor: str | None = None) -> tuple[float, float]:
    """Over the street, or over one rigid `actor`."""
    camera = later.camera
    poses, masks = [], []
    for frame in (earlier, later):
        poses.append(frame.state.world_from_ego @ camera.ego_from_camera)
        masks.append(frame.conditions.classes <= PixelClass.STRUCTURE)
        if actor is not None:
            index = frame.conditions.actor_ids.index(actor)
            poses[-1] = np.linalg.solve(frame.state.actors[index].world_from_actor, poses[-1])
            masks[-1] = frame.conditions.instances == index + 1
    earlier_from_later = np.linalg.solve(*poses)
    points = np.dstack([*camera.rays, np.ones(camera.rays.shape[1:]), 1 / later.conditions.depth])
    moved = points @ earlier_from_later[:3].T
    where = np.nan_to_num(camera.project(moved), nan=-9).astype(np.float32)
    expected = points[..., 3] / moved[..., 2]
    found = cv2.remap(1 / earlier.conditions.depth, where, None, cv2.INTER_NEAREST)
    uncovered = cv2.dilate((np.abs(found - expected) > 0.1 * expected + 1e-3).view(np.uint8), np.ones((5, 5), np.uint8))
    before, now = (mask.view(np.uint8) for mask in masks)
    counted = cv2.erode(cv2.remap(before, where, None, cv2.INTER_NEAREST) & now, np.ones((7, 7), np.uint8)) > 0
    change = cv2.remap(earlier.rgb, where, None, cv2.INTER_CUBIC).astype(np.float32) - later.rgb
    return np.abs(change)[counted].mean(), np.abs(change)[counted & (uncovered == 0)].mean()


def frames_aside(scene: Scene, left: float, channels=(Channel.DEPTH, Channel.CLASSES)) -> list[Frame]:
    camera = scene.cameras[0].resized(832, 480)
    live = LiveCamera(Renderer(scene), open_generator(), camera, channels=channels)
    first = max(scene.duration - TICK * TICKS, 0) / 2
    states = (scene.state_at(first + TICK * tick) for tick in range(TICKS))
    return [live.step(replace(state, world_from_ego=state.world_from_ego @ pose(0, left))) for state in states]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", type=Path)
    for folder in parser.parse_args().scenes:
        for left in (2.0, 3.5):
            frames = frames_aside(Scene.open(folder), left)
            plain, unoccluded = np.mean(list(map(difference, frames, frames[1:])), axis=0)
            print(f"{folder.name}, {left} m to the left: {plain:.2f}; without occlusions {unoccluded:.2f}", flush=True)


if __name__ == "__main__":
    main()

"""How close rendered frames and scans come to real ones that the build never saw.

Usage: REINDRIVE_TEST_DATA=FOLDER python benchmarks/fidelity.py [ROW...] [--pandaset PY123D_ROOT]

The rows are kitti-4, kitti-5, lyft-4, lyft-5, unlabelled, stereo and observed. All of them are the default.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import spearmanr

from reindrive import LiveCamera, Renderer, Scene, build_scene, open_generator
from reindrive_scene.geometry import invert, pose, pose_at
from reindrive_scene.logs import Image, Log, LogFrame, open_log
from reindrive_scene.registration import prepared, registered
from reindrive_scene.render.lidar import MAX_ELEVATION, cast_rays

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.lyft import LyftLog
from support.truth import changed_frames

PROTOCOLS: dict[str, Callable[[int], bool]] = {"4": lambda number: number % 4 == 2, "5": lambda number: number % 10 < 5}
"""Which frames are held out: every fourth, or five in ten."""


def decoded(image: Image) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(image.data, np.uint8), cv2.IMREAD_COLOR_RGB)


def without(log: Log, held_out: set[int]) -> Log:
    return changed_frames(log, lambda frame: replace(frame, scans=(), images={}) if frame.number in held_out else frame)


def sweep_instant(scene: Scene, log: Log, frame: LogFrame, index: int) -> tuple[float, np.ndarray]:
    """The time of a frame's scan on the scene's clock, and the pose of the log's ego axes in the scene's."""
    main = scene.cameras[0]
    exposure = frame.images[main.name].time
    time = scene.times[index] + (0 if exposure is None else frame.time - exposure)
    return time, main.ego_from_camera @ invert(log.cameras[0].ego_from_camera)


def range_errors(scene: Scene, renderer: Renderer, log: Log, frame: LogFrame, index: int) -> np.ndarray:
    """Along each real return, from the scene's pose and from the scan's own, found by ICP. A miss is infinite."""
    time, ego_from_log_ego = sweep_instant(scene, log, frame, index)
    scan = frame.scans[0]
    world_from_sensor = pose_at(scene.times, scene.world_from_ego, time) @ ego_from_log_ego @ pose(*scan.origin)
    offsets = scan.points - np.array(scan.origin)
    ranges = np.linalg.norm(offsets, axis=1)
    # Nearer returns are the ego's own body.
    keep = (ranges > 3.5) & (np.abs(offsets[:, 2]) < ranges * np.sin(MAX_ELEVATION))
    directions = offsets[keep] / ranges[keep, None]
    around = np.linalg.norm(scene.cloud.points["xyz"] - world_from_sensor[:3, 3], axis=1) < 60
    street, swept = prepared(scene.cloud.points["xyz"][around], 0.25), prepared(offsets[keep], 0.25)
    poses = world_from_sensor, registered(street, swept, world_from_sensor, 0.5).T_target_source
    found = [cast_rays(scene, renderer.actor_renderer, scene.state_at(time), each, directions)[0] for each in poses]
    return np.abs(np.array(found) - ranges[keep])


def measure(log: Log, rule: Callable[[int], bool]) -> str:
    numbers = [frame.number for frame in log.frames(None, [])]
    held_out = set(filter(rule, numbers[1:-1]))
    with tempfile.TemporaryDirectory() as folder:
        scene = build_scene(without(log, held_out), folder)
        renderer, main = Renderer(scene), scene.cameras[0]
        camera = LiveCamera(renderer, open_generator(), main)
        scores, errors = [], []
        for index, frame in enumerate(log.frames(None, [main.name])):
            if frame.number in held_out:
                real = decoded(frame.images[main.name])
                scores.append(cv2.PSNR(camera.step(scene.state_at(scene.times[index])).rgb, real))
                errors.append(range_errors(scene, renderer, log, frame, index))
    at_scene_pose, at_own_pose = 100 * np.median(np.concatenate(errors, axis=1), axis=1)
    return (
        f"{np.mean(scores):.2f} dB on {len(scores)} frames; median range error {at_scene_pose:.1f} cm from the "
        f"scene's pose, {at_own_pose:.1f} cm from the scan's own"
    )


def right_camera(log: Log) -> str:
    """A scene from the left camera alone, seen from the right one's mount."""
    with tempfile.TemporaryDirectory() as folder:
        left, right = log.cameras
        scene = build_scene(log, folder, cameras=[left.name])
        mount = scene.cameras[0].ego_from_camera @ invert(left.ego_from_camera) @ right.ego_from_camera
        camera = LiveCamera(Renderer(scene), open_generator(), replace(right, ego_from_camera=mount))
        scores = [
            cv2.PSNR(camera.step(scene.state_at(time)).rgb, decoded(frame.images[right.name]))
            for time, frame in zip(scene.times, log.frames(None, [right.name]), strict=True)
            if frame.images
        ]
    return f"{np.mean(scores):.2f} dB on {len(scores)} frames"


def every_second_frame(log: Log) -> str:
    """All cameras, each at the time of its own image."""
    numbers = [frame.number for frame in log.frames(None, [])]
    held_out, scores = set(numbers[1:-1:2]), {}
    with tempfile.TemporaryDirectory() as folder:
        scene = build_scene(without(log, held_out), folder)
        renderer = Renderer(scene)
        for time, frame in zip(scene.times, log.frames(), strict=True):
            for camera in scene.cameras if frame.number in held_out else ():
                image, main = frame.images[camera.name], frame.images[scene.cameras[0].name]
                state = scene.state_at(time + image.time - main.time)
                found = LiveCamera(renderer, open_generator(), camera).step(state).rgb
                scores.setdefault(camera.name, []).append(cv2.PSNR(found, decoded(image)))
    each = ", ".join(f"{name} {np.mean(values):.2f}" for name, values in scores.items())
    return f"{np.mean(list(scores.values())):.2f} dB; {each}"


def past_the_last_image(log: Log) -> str:
    """Only the first ten frames keep their images. The later ones are scored against theirs."""
    kept = [frame.number for frame in log.frames(None, [])][:10]
    blinded = changed_frames(log, lambda frame: frame if frame.number in kept else replace(frame, images={}))
    with tempfile.TemporaryDirectory() as folder:
        scene, rows = build_scene(blinded, folder, quality=0.3), []
        main = scene.cameras[0]
        camera = LiveCamera(Renderer(scene), open_generator(), main)
        for time, frame in list(zip(scene.times, log.frames(None, [main.name]), strict=True))[10:]:
            found = camera.step(scene.state_at(time))
            metres = np.linalg.norm(found.state.world_from_ego[:3, 3] - scene.world_from_ego[9, :3, 3])
            rows.append((metres, found.observed, cv2.PSNR(found.rgb, decoded(frame.images[main.name]))))
    table = "; ".join(f"{metres:.0f} m: {share:.0%}, {psnr:.1f} dB" for metres, share, psnr in rows[::4])
    return f"rank correlation {spearmanr(np.array(rows)[:, 1:]).statistic:.2f} on {len(rows)} frames; {table}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--pandaset", type=Path, help="adds the row pandaset, for the log 002")
    arguments, data = parser.parse_args(), Path(os.environ["REINDRIVE_TEST_DATA"])
    logs = {"kitti": open_log(data / "kitti" / "2011_09_26"), "lyft": LyftLog(data / "lyft")}
    rows = {
        f"{name}-{key}": partial(measure, log, rule) for name, log in logs.items() for key, rule in PROTOCOLS.items()
    }
    unlabelled = changed_frames(logs["kitti"], lambda frame: replace(frame, boxes=()))
    rows["unlabelled"] = partial(measure, unlabelled, PROTOCOLS["4"])
    rows["stereo"] = partial(right_camera, open_log(data / "kitti_odometry"))
    rows["observed"] = lambda: "\n".join(f"{name}: {past_the_last_image(log)}" for name, log in logs.items())
    if arguments.pandaset:
        rows["pandaset"] = partial(every_second_frame, open_log(arguments.pandaset, "002"))
    for name in arguments.rows or rows:
        print(f"{name}: {rows[name]()}", flush=True)


if __name__ == "__main__":
    main()

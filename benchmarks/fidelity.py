"""How close rendered frames and scans come to real ones that the build never saw.

Usage: REINDRIVE_TEST_DATA=FOLDER python benchmarks/fidelity.py
"""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from reindrive import LiveCamera, Renderer, Scene, build_scene, open_generator
from reindrive_scene.geometry import invert, pose, pose_at
from reindrive_scene.logs import Log, LogFrame, open_log
from reindrive_scene.registration import prepared, registered
from reindrive_scene.render.lidar import MAX_ELEVATION, cast_rays

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.lyft import LyftLog
from support.truth import changed_frames

PROTOCOLS: dict[str, Callable[[int], bool]] = {
    "every fourth frame": lambda number: number % 4 == 2,
    "five frames in ten": lambda number: number % 10 < 5,
}


def range_errors(scene: Scene, renderer: Renderer, log: Log, frame: LogFrame, index: int) -> np.ndarray:
    """Along each real return, from the scene's pose and from the scan's own, found by ICP. A miss is infinite."""
    main = scene.cameras[0]
    exposure = frame.images[main.name].time
    time = scene.times[index] + (0 if exposure is None else frame.time - exposure)
    ego_from_log_ego = main.ego_from_camera @ invert(log.cameras[0].ego_from_camera)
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
    thinned = changed_frames(
        log, lambda frame: replace(frame, scans=(), images={}) if frame.number in held_out else frame
    )
    with tempfile.TemporaryDirectory() as folder:
        scene = build_scene(thinned, folder)
        renderer, main = Renderer(scene), scene.cameras[0]
        camera = LiveCamera(renderer, open_generator(), main)
        scores, errors = [], []
        for index, frame in enumerate(log.frames(None, [main.name])):
            if frame.number in held_out:
                real = cv2.imdecode(np.frombuffer(frame.images[main.name].data, np.uint8), cv2.IMREAD_COLOR_RGB)
                scores.append(cv2.PSNR(camera.step(scene.state_at(scene.times[index])).rgb, real))
                errors.append(range_errors(scene, renderer, log, frame, index))
    at_scene_pose, at_own_pose = 100 * np.median(np.concatenate(errors, axis=1), axis=1)
    return (
        f"{np.mean(scores):.2f} dB on {len(scores)} frames; median range error {at_scene_pose:.1f} cm from the "
        f"scene's pose, {at_own_pose:.1f} cm from the scan's own"
    )


def main() -> None:
    data = Path(os.environ["REINDRIVE_TEST_DATA"])
    logs = {"KITTI": open_log(data / "kitti" / "2011_09_26"), "Lyft": LyftLog(data / "lyft")}
    for name, log in logs.items():
        for protocol, rule in PROTOCOLS.items():
            print(f"{name}, {protocol} held out: {measure(log, rule)}", flush=True)


if __name__ == "__main__":
    main()

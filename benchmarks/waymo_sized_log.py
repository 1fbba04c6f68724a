"""Write a log of the size of a Waymo segment, and time reading it.

python benchmarks/waymo_sized_log.py LOG.tfrecord [--frames 199]
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import pose
from reindrive_scene.logs import Image, checked_frames, open_log
from reindrive_scene.synthetic import Street, write_waymo_tfrecord
from reindrive_scene.synthetic.rig import CAMERA_YAWS
from reindrive_scene.synthetic.street import TracedSweep

UPSCALE = 4


class WaymoSizedStreet(Street):
    """Waymo's sensors at their full size. Images are traced small, enlarged, and given grain so as to weigh as much."""

    def __init__(self, frames: int) -> None:
        super().__init__(
            frames=frames,
            curvature=1 / 300,
            slope=0.01,
            image_size=(1920, 1280),
            cameras=tuple(CAMERA_YAWS),
            lidar=(64, 2650),
            lidar_fov=(-0.307, 0.042),
            near_lidars=(200, 600),
            second_returns=True,
            rolling_shutter=True,
            distortion=True,
            origin=pose(-25211.3, 42391.7, -161.2, yaw=2.1),
        )
        # The side cameras lack the top of the picture.
        self.cameras = tuple(
            replace(camera, height=886, cy=camera.cy - 394) if camera.name.startswith("side") else camera
            for camera in self.cameras
        )
        self._small = {c.name: c.stretched(c.width // UPSCALE, c.height // UPSCALE) for c in self.cameras}
        self._grain = np.random.default_rng(0).integers(0, 9, (1280, 1920, 1), np.uint8).repeat(3, axis=2)

    def image(self, number: int, camera: Camera) -> Image:
        small = super().image(number, self._small[camera.name])
        pixels = cv2.imdecode(np.frombuffer(small.data, np.uint8), cv2.IMREAD_COLOR)
        pixels = cv2.add(cv2.resize(pixels, (camera.width, camera.height)), self._grain[: camera.height])
        return replace(small, data=cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())

    def sweeps(self, number: int) -> list[TracedSweep]:
        """Real sensors lose some returns, and the four small ones fill only a few cells of their range images."""
        sweeps = super().sweeps(number)
        rng = np.random.default_rng(number)
        for sweep, share in zip(sweeps, (0.93, 0.045, 0.045, 0.045, 0.045), strict=True):
            for ranges in sweep.returns:
                ranges[rng.random(ranges.shape, dtype=np.float32) > share] = np.inf
        return sweeps


def write_waymo_sized_log(path: Path, *, frames: int = 199) -> None:
    """Five full-size cameras and five LiDARs; 199 frames hold about 34 million points."""
    write_waymo_tfrecord(WaymoSizedStreet(frames), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="written first if it does not exist")
    parser.add_argument("--frames", type=int, default=199)
    arguments = parser.parse_args()
    if not arguments.log.exists():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # So that the peak memory below is the reader's.
            pool.submit(write_waymo_sized_log, arguments.log, frames=arguments.frames).result()
    log = open_log(arguments.log)
    next(log.frames(range(1)))  # Loads the compiled code.
    start = time.process_time()
    points = [sum(len(scan.points) for scan in frame.scans) for frame in checked_frames(log, range(arguments.frames))]
    print(
        f"{len(points)} frames, {sum(points) / 1e6:.1f} million points: "
        f"{(time.process_time() - start) / len(points) * 1e3:.0f} ms of CPU a frame, "
        f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )


if __name__ == "__main__":
    main()

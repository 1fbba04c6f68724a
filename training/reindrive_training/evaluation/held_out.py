"""PSNR and SSIM against recorded frames that the scene was built without."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from reindrive_generator.frames import render_frames
from reindrive_generator.generator import Generator
from reindrive_generator.registry import open_generator
from reindrive_scene.build import build_scene
from reindrive_scene.geometry import Array
from reindrive_scene.logs import Log, LogFrame, MapFeature, checked_frames, open_log
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError, require_extra
from reindrive_training.evaluation.results import OnFrame, summary

_PSNR_OF_EQUALS = 100.0


class HeldOutLog(Log):
    """A log in which every `every`th frame has only its pose: no image of any camera, no scan and no box."""

    def __init__(self, log: Log, every: int) -> None:
        self._log, self._every = log, every
        self.name = log.name
        self.cameras = log.cameras
        self.terms = log.terms
        self.ego_size, self.ego_center = log.ego_size, log.ego_center
        self.sees_own_body = log.sees_own_body
        self.withheld: dict[int, bytes] = {}
        """The main camera's image files, by frame number, of the frames read so far."""

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        for frame in checked_frames(self._log, numbers, cameras):
            # By number, so that the same frames are withheld whichever part is asked for.
            if frame.number % self._every != self._every // 2:
                yield frame
                continue
            if image := frame.images.get(self.cameras[0].name):
                self.withheld[frame.number] = image.data
            yield replace(frame, scans=(), images={}, boxes=())

    def map_features(self) -> Sequence[MapFeature]:
        return self._log.map_features()


def image_scores(truth: Array, image: Array) -> dict[str, float]:
    """Over every pixel. SSIM has the Gaussian window of Wang et al."""
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return {
        "psnr": _PSNR_OF_EQUALS if np.array_equal(truth, image) else float(peak_signal_noise_ratio(truth, image)),
        "ssim": float(
            structural_similarity(np.float32(truth), np.float32(image), data_range=255, channel_axis=2, **window)
        ),
    }


def evaluate_held_out(
    logs: Sequence[Log | str | os.PathLike[str]],
    *,
    generator: Generator | str = "reproject",
    generator_options: Mapping[str, Any] | None = None,
    every: int = 4,
    frames: range | None = None,
    seed: int = 0,
    scratch: Path | None = None,
    on_frame: OnFrame = lambda clip, number, image: None,
    progress: Callable[[str], object] = lambda step: None,
) -> dict[str, Any]:
    """Build each log without every `every`th frame, under `scratch`, then replay it and score those frames."""
    require_extra("evaluate", "skimage")
    if every < 2:
        raise InputError(f"--every must be at least 2, or nothing is left to build from, got {every}")
    if not logs or isinstance(logs, str):
        raise InputError(f"expected a list of one or more logs, got {logs!r}")
    thinned = [HeldOutLog(log if isinstance(log, Log) else open_log(log), every) for log in logs]
    generator = open_generator(generator, **generator_options or {})
    clips = []
    for place, log in enumerate(thinned):
        with TemporaryDirectory(dir=scratch) as folder:
            scene = build_scene(log, folder, frames=frames, progress=progress)
            if not log.withheld or scene.cameras[0].name != log.cameras[0].name:
                raise InputError(f"{log.name}: its main camera needs an image to hold out and one to keep")
            clips.append(_scored(scene, log, generator, seed, place, on_frame) | {"every": every})
            log.withheld.clear()
    return summary("held-out", generator, seed, clips)


def _scored(
    scene: Scene, log: HeldOutLog, generator: Generator, seed: int, place: int, on_frame: OnFrame
) -> dict[str, Any]:
    camera = scene.cameras[0]
    kept = [view for view in scene.views if view.camera.name == camera.name]
    # Every frame is generated, since a video model's pictures depend on their neighbours.
    frames = render_frames(Renderer(scene), generator, camera, map(scene.state_at, scene.times.tolist()), seed=seed)
    generated, copied = [], []
    for number, frame in zip(scene.frame_numbers.tolist(), frames, strict=True):
        if number in log.withheld:
            on_frame(place, number, frame.rgb)
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
            if (truth := cv2.imdecode(np.frombuffer(log.withheld[number], np.uint8), flags)) is None:
                raise InputError(f"{log.name}, frame {number}: the image of {camera.name} is corrupt")
            nearest = kept[int(np.argmin([abs(view.time - frame.state.time) for view in kept]))]
            generated.append(image_scores(truth[..., ::-1], frame.rgb))
            copied.append(image_scores(truth[..., ::-1], nearest.image()))
    metrics = {
        name: {
            "model": f"scikit-image {version('scikit-image')}",
            "value": fmean(scores[name] for scores in generated),
            "nearest_frame": fmean(scores[name] for scores in copied),
        }
        for name in generated[0]
    }
    facts = {"scene": scene.name, "terms": scene.terms, "camera": camera.name, "frames": list(log.withheld)}
    return facts | {"metrics": metrics}

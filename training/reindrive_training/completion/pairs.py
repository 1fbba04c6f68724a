"""Pairs of a partial and a whole cloud (paper, appendix A)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from reindrive_scene.geometry import Array, pose, transform_points
from reindrive_training.completion.completer import network_from_actor, resampled
from reindrive_training.completion.meshes import VIEWPOINTS
from reindrive_training.completion.network import Architecture

_LEAST_POINTS = 40


def labelled(
    shape: Mapping[str, Array], views: Sequence[int], noise: float, random: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Noisy points seen from `views`, the surface, and the size, of a box as loose and off-centre as a log's are."""
    size = shape["size"] * random.uniform(1, 1.06, 3)
    box_from_mesh = pose(*(size - shape["size"]) * random.uniform(-0.5, 0.5, 3), yaw=random.normal(0, 0.01))
    seen = shape["scans"][list(views)].reshape(-1, 3)
    seen = seen + random.normal(0, noise, seen.shape)
    return transform_points(box_from_mesh, seen), transform_points(box_from_mesh, shape["surface"]), size


@dataclass(frozen=True)
class TrainingPairs:
    """Draws samples for the loader from the files of scanned meshes."""

    paths: Sequence[Path]
    architecture: Architecture
    noise: float

    def __call__(self, random: np.random.Generator, number: int) -> dict[str, Array]:
        shape = load_file(self.paths[random.integers(len(self.paths))])
        shape["surface"] = resampled(shape["surface"], self.architecture.output_points, random)
        # A log gathers a vehicle over the directions it was passed in, and other things hide parts of it.
        views = (random.integers(VIEWPOINTS) + np.arange(random.choice([1, 1, 2, 4, 6]))) % VIEWPOINTS
        shape["scans"] = shape["scans"][:, : -(-shape["scans"].shape[1] // len(views))]
        seen, whole, size = labelled(shape, views.tolist(), self.noise, random)
        if random.random() < 0.3:
            reach = seen @ random.normal(size=3)
            seen = seen[reach <= np.quantile(reach, random.uniform(0.5, 1))]
        if random.random() < 0.2:
            seen = resampled(seen, int(_LEAST_POINTS * (len(seen) / _LEAST_POINTS) ** random.random()), random)
        seen = resampled(seen, self.architecture.input_points, random)
        mirror = np.append(random.choice([-1, 1], 2), 1)
        jitter = random.normal(0, 0.01, (self.architecture.denoising_queries, 3)).clip(-0.05, 0.05)
        return {
            "points": network_from_actor(seen * mirror, size),
            "whole": network_from_actor(whole * mirror, size),
            "jitter": jitter.astype(np.float32),
        }

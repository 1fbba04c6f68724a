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
_SLICES = 12


def labelled(
    shape: Mapping[str, Array], views: Sequence[int], noise: float, random: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Noisy points seen from `views`, the surface, and the size, of a box as loose and off-centre as a log's are."""
    size = shape["size"] * random.uniform(1, 1.06, 3)
    box_from_mesh = pose(*(size - shape["size"]) * random.uniform(-0.5, 0.5, 3), yaw=random.normal(0, 0.01))
    seen = shape["scans"][list(views)].reshape(-1, 3)
    seen = seen + random.normal(0, noise, seen.shape)
    return transform_points(box_from_mesh, seen), transform_points(box_from_mesh, shape["surface"]), size


def reshaped(shape: Mapping[str, Array], random: np.random.Generator) -> dict[str, Array]:
    """Another vehicle in the same box: its roof line, ground clearance, taper and overhangs are changed."""
    count = len(shape["surface"])
    x, y, z = (np.vstack([shape["surface"], shape["scans"].reshape(-1, 3)]) / shape["size"] + (0.5, 0, 0)).T
    roof = np.full(_SLICES, 0.3)
    np.maximum.at(roof, (x[:count] * _SLICES).astype(int).clip(0, _SLICES - 1), z[:count])
    # At -1 the roof line is level, as a van's is. Only what is above the wheels follows it.
    lift = roof ** random.uniform(-1.4, 0.4) * np.exp(np.cumsum(random.normal(0, 0.03, _SLICES)))
    lift = np.minimum(lift, lift[roof.argmax()] / roof)
    z = z * np.interp(x, (np.arange(_SLICES) + 0.5) / _SLICES, lift) ** np.clip(z / 0.4, 0, 1)
    y = y * np.interp(z, [0, 0.5, 1], np.exp(random.normal(0, [0.04, 0.04, 0.12])))
    x = _stretched(x, np.linspace(0, 1, 5), 0.25, random)
    z = _stretched(z / z[:count].max(), np.array([0, 0.2, 0.4, 0.7, 1]), np.array([0.5, 0.3, 0.3, 0.3]), random)
    points = np.stack([x - 0.5, y / (2 * np.abs(y[:count]).max()), z], axis=1) * shape["size"]
    return {"size": shape["size"], "surface": points[:count], "scans": points[count:].reshape(shape["scans"].shape)}


def _stretched(shares: Array, knots: Array, deviation: float | Array, random: np.random.Generator) -> Array:
    moved = np.cumsum([0, *np.diff(knots) * np.exp(deviation * random.normal(size=len(knots) - 1))])
    return np.interp(shares, knots, moved / moved[-1])


@dataclass(frozen=True)
class TrainingPairs:
    """Draws samples for the loader from the files of scanned meshes."""

    paths: Sequence[Path]
    architecture: Architecture
    noise: float
    reshape: float

    def __call__(self, random: np.random.Generator, number: int) -> dict[str, Array]:
        shape = load_file(self.paths[int(random.integers(len(self.paths)))])
        shape["surface"] = resampled(shape["surface"], self.architecture.output_points, random)
        # A log gathers a vehicle over the directions it was passed in, and other things hide parts of it.
        views = (random.integers(VIEWPOINTS) + np.arange(random.choice([1, 1, 2, 4, 6]))) % VIEWPOINTS
        shape["scans"] = shape["scans"][views, : -(-shape["scans"].shape[1] // len(views))]
        if random.random() < self.reshape:
            shape = reshaped(shape, random)
        seen, whole, size = labelled(shape, range(len(views)), self.noise, random)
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

"""A trained network as the `Completer` that `build_scene` takes."""

import os
from pathlib import Path

import numpy as np
import torch

from reindrive_scene.geometry import Array, Size
from reindrive_training.completion.network import BOX
from reindrive_training.completion.weights import load_network

_SWAP = [0, 2, 1]
"""The published weights have y up."""


def network_from_actor(points: Array, size: Size | Array) -> Array:
    return ((points / size - (0, 0, 0.5))[..., _SWAP] * BOX).astype(np.float32, order="C")


def actor_from_network(points: Array, size: Size | Array) -> Array:
    return (((points / BOX)[..., _SWAP] + (0, 0, 0.5)) * size).astype(np.float32, order="C")


def resampled(points: Array, count: int, random: np.random.Generator) -> Array:
    """Exactly `count` of the points. None is repeated unless there are too few."""
    return points[np.resize(random.choice(len(points), min(count, len(points)), replace=False), count)]


class LearnedCompleter:
    """Opens the folder that `reindrive train completion` wrote."""

    def __init__(self, folder: str | os.PathLike[str], *, device: str | None = None) -> None:
        self._device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self._network = load_network(Path(folder)).to(self._device).eval()

    @torch.inference_mode()
    def __call__(self, points: Array, size: Size) -> Array:
        """(M, 3) points on the whole surface, from (N, 3) seen ones. Both are in metres in the actor's own frame."""
        seen = resampled(points, self._network.size.input_points, np.random.default_rng(0))
        whole = self._network.complete(torch.from_numpy(network_from_actor(seen, size))[None].to(self._device))
        return actor_from_network(whole[0].cpu().numpy(), size)

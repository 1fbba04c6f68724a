"""Running weights that were trained on small crops over a larger picture, one overlapping tile at a time."""

import math

import numpy as np
import torch
from torch import Tensor

_LEAST_OVERLAP = 1 / 3


def _spans(whole: int, side: int) -> list[slice]:
    side = min(side, whole)
    count = 1 + math.ceil(round((whole - side) / (side * (1 - _LEAST_OVERLAP)), 6))
    return [slice(start, start + side) for start in np.linspace(0, whole - side, count).round().astype(int).tolist()]


def _tent(side: int, device: torch.device) -> Tensor:
    steps = torch.arange(1.0, side + 1, device=device)
    return torch.minimum(steps, steps.flip(0))


class Tiles:
    """Of (batch, ..., height, width) latents. `size` is a tile's width and height, in latents."""

    def __init__(self, latents: Tensor, size: tuple[int, int]) -> None:
        self._shape = latents.shape
        width, height = size
        rows = _spans(latents.shape[-2], height)
        columns = _spans(latents.shape[-1], width)
        self._places = [(..., row, column) for row in rows for column in columns]

    def __len__(self) -> int:
        return len(self._places)

    def split(self, whole: Tensor) -> Tensor:
        """One batch of every tile of every sample. A `whole` with a batch of one is shared by the samples."""
        return torch.cat([whole[place].expand(self._shape[0], *whole[place].shape[1:]) for place in self._places])

    def repeat(self, timesteps: Tensor) -> Tensor:
        """For the batch that `split` gives, unless all the samples share them."""
        return torch.cat([timesteps] * len(self)) if timesteps.ndim and len(timesteps) > 1 else timesteps

    def join(self, tiles: Tensor) -> Tensor:
        """Each tile counts most at its middle, so that no seam shows."""
        weight = torch.outer(*(_tent(side, tiles.device) for side in tiles.shape[-2:]))
        total = tiles.new_zeros(self._shape)
        weights = tiles.new_zeros(self._shape[-2:])
        for place, tile in zip(self._places, tiles.chunk(len(self)), strict=True):
            total[place] += weight * tile
            weights[place] += weight
        return total / weights

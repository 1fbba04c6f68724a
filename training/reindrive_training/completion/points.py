"""Sampling, neighbours and Chamfer distance on (batch, points, 3) tensors, with no compiled extension."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

_PAIRS_AT_ONCE = 2**26
_TREE_FROM_PAIRS = 2**17
_PADDING = 1e-3
"""Points whose squared length is no more than this are padding to the published weights."""


def take(values: Tensor, indices: Tensor) -> Tensor:
    """The (B, ..., C) rows of (B, N, C) `values` that (B, ...) `indices` name."""
    starts = torch.arange(len(values), device=values.device)[:, None] * values.shape[1]
    return values.flatten(0, 1).index_select(0, (indices.flatten(1) + starts).flatten()).view(*indices.shape, -1)


@torch.no_grad()
def farthest_points(points: Tensor, count: int) -> Tensor:
    """(B, count) indices from 0, each the farthest from those before. A shorter sample is a longer one's start."""
    chosen = torch.zeros(len(points), count, dtype=torch.long, device=points.device)
    gaps = torch.where(points.square().sum(-1) > _PADDING, torch.inf, -1.0)
    axes = points.mT.contiguous()
    for number in range(1, count):
        last = axes.gather(2, chosen[:, number - 1, None, None].expand(-1, 3, 1))
        gaps = torch.minimum(gaps, (axes - last).square().sum(1))
        chosen[:, number] = gaps.argmax(1)
    return chosen


@torch.no_grad()
def nearest(points: Tensor, among: Tensor, count: int) -> Tensor:
    """(B, N, count) indices into `among`, in no particular order."""
    large = points.shape[1] * among.shape[1] >= _TREE_FROM_PAIRS
    # A tree refuses what is not finite, and that must reach the loss, where training stops for it.
    if points.device.type == "cpu" and large and (points.sum() + among.sum()).isfinite():
        return nearest_by_tree(points, among, count)
    return nearest_by_distances(points, among, count)


def nearest_by_tree(points: Tensor, among: Tensor, count: int) -> Tensor:
    pairs = zip(points.detach().numpy(), among.detach().numpy(), strict=True)
    found = [KDTree(cloud, 24, balanced_tree=False).query(asked, count)[1] for asked, cloud in pairs]
    return torch.from_numpy(np.stack(found)).view(*points.shape[:2], count)


def nearest_by_distances(points: Tensor, among: Tensor, count: int) -> Tensor:
    rows = max(_PAIRS_AT_ONCE // (len(among) * among.shape[1]), 1)
    lengths = among.square().sum(-1)[:, None]
    with torch.autocast(points.device.type, enabled=False):
        gaps = (torch.baddbmm(lengths, part, among.mT, alpha=-2) for part in points.split(rows, 1))
        return torch.cat([part.topk(count, largest=False, sorted=False).indices for part in gaps], 1)


def chamfer(first: Tensor, second: Tensor) -> Tensor:
    """(B,): the average of the two mean distances, unsquared, from each cloud to its nearest points in the other."""

    def one_way(points: Tensor, among: Tensor) -> Tensor:
        return (points - take(among, nearest(points, among, 1)[..., 0])).norm(dim=-1).mean(1)

    return (one_way(first, second) + one_way(second, first)) / 2

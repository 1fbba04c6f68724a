"""Points seen from above: their clusters, and the rectangles round them."""

import math

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from reindrive_scene.geometry import Array


def cell_keys(points: Array, cell: float) -> Array:
    """A number for the square that each point stands in. Neighbours differ by 1 along y, and by 2**32 along x."""
    x, y = np.floor(points[:, :2].T / cell).astype(np.int64)
    return (x << 32) + y


def clusters_of(points: Array, cell: float) -> Array:
    """A cluster number for each point. Points in squares that touch are in one cluster."""
    if not len(points):
        return np.zeros(0, np.int32)
    keys, key_of = np.unique(cell_keys(points, cell), return_inverse=True)
    wanted = keys + np.array([1, (1 << 32) - 1, 1 << 32, (1 << 32) + 1])[:, None]
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    touching = keys[places] == wanted
    links = coo_array((np.ones(touching.sum(), bool), (np.nonzero(touching)[1], places[touching])), (len(keys),) * 2)
    return connected_components(links, directed=False)[1][key_of]


def members_of(clusters: Array, least: int) -> list[Array]:
    """The indices of each cluster's points, for the clusters that have at least so many."""
    order = np.argsort(clusters, kind="stable")
    sizes = np.bincount(clusters)
    ends = np.cumsum(sizes)
    return [order[ends[each] - sizes[each] : ends[each]] for each in np.flatnonzero(sizes >= least)]


def turned(xy: Array, yaw: float) -> Array:
    """(..., 2) offsets in the axes of something that heads along `yaw`: ahead and to the left."""
    cosine, sine = math.cos(yaw), math.sin(yaw)
    return xy[..., :2] @ np.array([[cosine, -sine], [sine, cosine]])


def best_yaw(points: Array, yaws: Array) -> float:
    """The one at which the points crowd most onto lines along and across, as a vehicle's sides and ends do."""
    xy = points[:: max(len(points) // 400, 1), :2]
    xy = xy - xy.mean(axis=0)
    angles = np.concatenate([yaws, yaws + math.pi / 2])
    along = np.column_stack([np.cos(angles), np.sin(angles)]) @ xy.T / 0.08
    along -= along.min()
    below, width = along.astype(int), int(along.max()) + 2
    bins, share = (below + width * np.arange(len(angles))[:, None]).ravel(), (along - below).ravel()
    counts = np.bincount(bins, 1 - share, width * len(angles)) + np.bincount(bins + 1, share, width * len(angles))
    return float(yaws[np.argmax(np.square(counts).reshape(2, len(yaws), width).sum(axis=(0, 2)))])

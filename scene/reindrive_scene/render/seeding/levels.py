"""Levels of detail: from far away, one Gaussian stands for those around it, and is fitted to the far images."""

import numpy as np
from scipy.spatial.transform import Rotation

from reindrive_scene.gaussians import (
    COLOUR,
    OPACITY,
    ROTATION,
    SCALE,
    SPACING,
    GaussianList,
    Role,
    new_gaussians,
)
from reindrive_scene.geometry import Array

REACH = 4.0
"""A Gaussian is drawn up to at least this many times the distance that it was made for."""
NEAREST_LEVEL, HORIZON = 16.0, 1024.0
FINEST, FINEST_ON_GROUND = 0.044, 0.088
_HASH = np.random.default_rng(0).integers(1 << 62, size=6)
MERGED_PIXELS = 4.0
"""The spacing of a coarser level, where it takes over."""


def farthest(distance: Array) -> Array:
    """Powers of two, so that neighbours give way together."""
    return np.clip(2 ** np.ceil(np.log2(REACH * distance)), NEAREST_LEVEL, HORIZON)


def thinned(listed: GaussianList) -> GaussianList:
    """One for each place, and none finer than is worth fitting: the photographs have the rest."""
    flat = (listed.role == Role.GROUND) | (listed.role == Role.SHADOW)
    spacings = np.maximum(listed.rows[:, SPACING], np.where(flat, FINEST_ON_GROUND, FINEST))
    level = np.rint(2 * np.log2(spacings))
    cells = np.floor(listed.positions / 2 ** (level[:, None] / 2)).astype(np.int64)
    cells[flat, 2] = 0
    keys = np.column_stack([cells, level.astype(np.int64), listed.body, listed.role]) @ _HASH
    kept = np.unique(keys, return_index=True)[1]
    listed, spacings = listed[kept], spacings[kept].astype(np.float32)
    coarsened = spacings > listed.rows[:, SPACING]
    listed.rows[coarsened, SCALE : SCALE + 2] = np.maximum(
        listed.rows[coarsened, SCALE : SCALE + 2], 0.8 * spacings[coarsened, None]
    )
    listed.rows[:, SCALE + 2] *= spacings / listed.rows[:, SPACING]
    listed.rows[:, SPACING] = spacings
    return listed


def with_coarser_levels(listed: GaussianList, focal: float) -> GaussianList:
    switch = NEAREST_LEVEL
    while switch < HORIZON:
        finer = listed[listed.far == switch]
        if len(finer):
            listed = GaussianList.joined([listed, _merged(finer, switch, MERGED_PIXELS * switch / focal)])
        switch *= 2
    return listed


def _merged(finer: GaussianList, switch: float, spacing: float) -> GaussianList:
    """One Gaussian for each cell, with the mean and the spread of those in it."""
    flat = (finer.role == Role.GROUND) | (finer.role == Role.SHADOW)
    # The ground is seen edge on from afar, so its cells are wider.
    spacings = np.where(flat, 2 * spacing, spacing)
    cells = np.floor(finer.positions / spacings[:, None]).astype(np.int64)
    cells[flat, 2] = 0
    keys = (cells[:, 0] << 40) + (cells[:, 1] << 20) + cells[:, 2]
    kinds = finer.body.astype(np.int64) * len(Role) + finer.role
    order = np.lexsort((keys, kinds))
    firsts = np.flatnonzero(np.diff(keys[order], prepend=0) | np.diff(kinds[order], prepend=-1))
    rows, counts = finer.rows[order].astype(np.float64), np.diff(firsts, append=len(order))[:, None]

    means = np.add.reduceat(rows, firsts) / counts
    offsets = rows[:, :3] - np.repeat(means[:, :3], counts.ravel(), axis=0)
    axes = Rotation.from_quat(rows[:, ROTATION : ROTATION + 4], scalar_first=True).as_matrix()
    axes *= rows[:, None, SCALE : SCALE + 3]
    spreads = axes @ axes.transpose(0, 2, 1) + 4 * offsets[:, :, None] * offsets[:, None, :]
    scales, rotations = principal_axes(np.add.reduceat(spreads, firsts) / counts[..., None])

    first = order[firsts]
    colours, body = means[:, COLOUR : COLOUR + 3], finer.body[first]
    merged = new_gaussians(
        means[:, :3], spacings[first], colours, body=body, role=Role.SOLID, opacity=1, far=2 * switch
    )
    merged.role[:], merged.near[:] = finer.role[first], switch
    merged.rows[:, SCALE : SCALE + 3] = np.maximum(scales, 0.02 * merged.rows[:, SPACING, None])
    merged.rows[:, ROTATION : ROTATION + 4], merged.rows[:, OPACITY] = rotations, means[:, OPACITY]
    return merged


def principal_axes(covariances: Array) -> tuple[Array, Array]:
    """Scales and quaternions. The thinnest axis comes last, as a disc's normal does."""
    variances, directions = np.linalg.eigh(covariances)
    directions = directions[:, :, ::-1].copy()
    directions[:, :, 2] = np.cross(directions[:, :, 0], directions[:, :, 1])
    rotations = Rotation.from_matrix(directions, assume_valid=True).as_quat(scalar_first=True)
    return np.sqrt(np.maximum(variances[:, ::-1], 0)), rotations

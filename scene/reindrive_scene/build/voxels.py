"""Thin points to one a voxel, and order them into the chunks and levels of a cloud.

Points are held as Morton codes of a grid four times finer than a voxel. Sorted, these put every voxel, coarser voxel
and chunk into one run, so each is a shift and a comparison.
"""

import numpy as np

from reindrive_scene.cloud import CHUNK, CHUNK_SIDE, CLOUD_POINT, LEVELS, VOXEL, Cloud
from reindrive_scene.geometry import Array

STEP = VOXEL / 4
HALF_RANGE = 1 << 20
VOXEL_BITS, CHUNK_BITS = 6, 24
_MASKS = (0x1FFFFF, 0x1F00000000FFFF, 0x1F0000FF0000FF, 0x100F00F00F00F00F, 0x10C30C30C30C30C3, 0x1249249249249249)
_SHIFTS = (32, 16, 8, 4, 2)
MAX_REACH = HALF_RANGE * STEP


def voxel_codes(points: Array) -> Array:
    """Sorted codes of (N, 3) points, one for each voxel that holds any."""
    spread = (np.floor(points.T / STEP).astype(np.int64) + HALF_RANGE) & _MASKS[0]
    for shift, mask in zip(_SHIFTS, _MASKS[1:], strict=True):
        spread = (spread | spread << shift) & mask
    return merged([spread[0] | spread[1] << 1 | spread[2] << 2])


def merged(parts: list[Array]) -> Array:
    codes = np.concatenate([np.zeros(0, np.int64), *parts])
    codes.sort()
    return codes[_middles(codes >> VOXEL_BITS)]


def positions(codes: Array) -> Array:
    packed = np.stack([codes, codes >> 1, codes >> 2], axis=1) & _MASKS[-1]
    for shift, mask in zip(_SHIFTS[::-1], _MASKS[-2::-1], strict=True):
        packed = (packed | packed >> shift) & mask
    return ((packed - HALF_RANGE + 0.5) * STEP).astype(np.float32)


def make_cloud(structure: Array, ground: Array) -> Cloud:
    """A cloud without colours from the merged codes of what stands on the ground, and of the ground."""
    points = np.zeros(len(structure) + len(ground), CLOUD_POINT)
    tables, done = [np.zeros(0, CHUNK)], 0
    for is_ground, codes in enumerate((structure, ground)):
        # A few hundred chunks at a time keeps the working arrays small.
        for part in np.split(codes, _starts(codes >> CHUNK_BITS)[256::256]) if len(codes) else ():
            ordered, chunks = _ordered(part)
            points["xyz"][done : done + len(part)] = positions(ordered)
            chunks["start"] += done
            chunks["is_ground"] = is_ground
            tables.append(chunks)
            done += len(part)
    chunks = np.concatenate(tables)
    return Cloud(points, chunks[np.argsort(chunks["centre"][:, 0], kind="stable")])


def _starts(keys: Array) -> Array:
    return np.flatnonzero(np.concatenate([np.ones(min(len(keys), 1), bool), keys[1:] != keys[:-1]]))


def _middles(keys: Array) -> Array:
    starts = _starts(keys)
    return (starts + np.append(starts[1:], len(keys))[: len(starts)]) // 2


def _ordered(codes: Array) -> tuple[Array, Array]:
    starts = _starts(codes >> CHUNK_BITS)
    chunk_of = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(codes)))
    chunks = np.zeros(len(starts), CHUNK)
    chunks["centre"] = positions(codes[starts] >> CHUNK_BITS << CHUNK_BITS) + (CHUNK_SIDE - STEP) / 2
    chunks["start"] = starts
    levels, chosen = np.zeros(len(codes), np.int64), np.arange(len(codes))
    for level in range(LEVELS):
        chosen = chosen[_middles(codes[chosen] >> (VOXEL_BITS + 3 * level))]
        levels[chosen] = level
        chunks["counts"][:, level] = np.bincount(chunk_of[chosen], minlength=len(starts))
    return codes[np.argsort((chunk_of * LEVELS + LEVELS - 1 - levels).astype(np.uint16), kind="stable")], chunks

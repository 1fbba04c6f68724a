"""Making recorded pseudo-images look like those of an edited scene (paper, 3.1.4)."""

import numpy as np

from reindrive_scene.geometry import Array

FARTHEST_SHIFT = 1.0
"""Metres."""
MOST_BLOCKS = 4


def beside_depth_edges(inverse_depth: Array, shift: float) -> Array:
    """The pixels that a camera `shift` metres to the left would not see: bands as wide as each edge is deep."""
    if shift < 0:
        return beside_depth_edges(inverse_depth[..., ::-1], -shift)[..., ::-1]
    moved = np.arange(inverse_depth.shape[-1], dtype=np.float32) + shift * inverse_depth.astype(np.float32)
    return np.maximum.accumulate(moved, axis=-1) > moved + 0.5


def random_blocks(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """A (frames, height, width) mask of rectangles that drift, as an unseen part of a moving thing would."""
    frames = shape[0]
    size = np.array(shape[1:])
    mask = np.zeros(shape, bool)
    for _ in range(random.integers(1, MOST_BLOCKS + 1)):
        half = random.uniform(0.05, 0.2, 2) * size
        start = random.random(2) * size
        for frame, centre in enumerate(np.linspace(start, start + random.normal(0, 0.1, 2) * size, frames)):
            (top, left), (bottom, right) = np.maximum([centre - half, centre + half], 0).astype(int)
            mask[frame, top:bottom, left:right] = True
    return mask


def masked(pseudo: Array, inverse_depth: Array, random: np.random.Generator, *, edges: float, blocks: float) -> Array:
    """`edges` and `blocks` are the chances of each kind of mask."""
    hidden = np.zeros(inverse_depth.shape, bool)
    if random.random() < edges:
        hidden |= beside_depth_edges(inverse_depth, random.uniform(-FARTHEST_SHIFT, FARTHEST_SHIFT))
    if random.random() < blocks:
        hidden |= random_blocks(hidden.shape, random)
    return pseudo * ~hidden[..., None]

"""Arrange meshes in bounding-box trees, and cast rays at them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from reindrive_scene.geometry import Array, unit
from reindrive_scene.synthetic import kernels
from reindrive_scene.synthetic.meshes import Part, TracedMesh, face_normals, join

_VISIBLE_STEP = 16
_SUBPIXELS = np.array([[-0.375, -0.125, 0], [0.125, -0.375, 0], [0.375, 0.125, 0], [-0.125, 0.375, 0]], np.float32)


class Atlas:
    """Textures with power-of-two sides, each stored at every halving of its width and of its height."""

    def __init__(self, textures: Mapping[str, Array]) -> None:
        self.numbers = {name: number for number, name in enumerate(textures)}
        starts = np.cumsum([0] + [4 * len(texture) * texture.shape[1] for texture in textures.values()])
        self.layout = np.array([(at, *t.shape[1::-1]) for at, t in zip(starts, textures.values(), strict=False)])
        self.texels = np.concatenate([_halvings(_halvings(t, 1), 0).reshape(-1, 5) for t in textures.values()])


def _halvings(texture: Array, axis: int) -> Array:
    levels = [texture]
    while (size := levels[-1].shape[axis]) > 1:
        even, odd = (levels[-1].take(range(first, size, 2), axis) for first in (0, 1))
        levels.append((even >> 1) + (odd >> 1) + (even & 1))
    return np.concatenate([*levels, levels[-1]], axis)


def _tree(low: Array, high: Array, depth: int) -> tuple[Array, Array, Array]:
    """Split boxes at the median, `depth` times. Gives their new order, and each node's box and links.

    A node's links are its first child, 0 and the axis of the split; a leaf's are its first item and their count.
    """
    count = len(low)
    order = np.arange(count)
    boxes, links = [], []
    for level in range(depth + 1):
        nodes = 1 << level
        node_of = np.arange(count) * nodes // count
        starts = np.searchsorted(node_of, np.arange(nodes))
        boxes.append(np.hstack([np.minimum.reduceat(low[order], starts), np.maximum.reduceat(high[order], starts)]))
        centres = (low + high)[order]
        axes = (np.maximum.reduceat(centres, starts) - np.minimum.reduceat(centres, starts)).argmax(axis=1)
        if level == depth:
            links.append(np.column_stack([starts, np.bincount(node_of), axes]))
        else:
            links.append(np.column_stack([2 * (nodes + np.arange(nodes)) - 1, np.zeros(nodes), axes]))
            order = order[np.lexsort((centres[np.arange(count), axes[node_of]], node_of))]
    padding = np.repeat([-1e-3, 1e-3], 3)
    return order, (np.vstack(boxes) + padding).astype(np.float32), np.vstack(links).astype(np.int32)


class MeshLibrary:
    """Meshes in the form that the kernels read."""

    def __init__(self, meshes: Sequence[TracedMesh], atlas: Atlas) -> None:
        self.atlas = atlas
        self.roots: dict[TracedMesh, int] = {}
        orders, boxes, links = [], [], []
        nodes = triangles = 0
        for mesh in dict.fromkeys(meshes):
            depth = max(int(math.log2(len(mesh.corners))) - 1, 0)
            order, mesh_boxes, mesh_links = _tree(mesh.corners.min(axis=1), mesh.corners.max(axis=1), depth)
            mesh_links[:, 0] += np.where(mesh_links[:, 1], triangles, nodes)
            self.roots[mesh] = nodes
            orders.append(order + triangles)
            boxes.append(mesh_boxes)
            links.append(mesh_links)
            nodes, triangles = nodes + len(mesh_boxes), triangles + len(order)
        self.boxes, self.links = np.vstack(boxes), np.vstack(links)
        planes, looks = _triangle_tables(join(list(self.roots)), atlas)
        self.planes, self.looks = (table[np.concatenate(orders)].astype(np.float32) for table in (planes, looks))


def _triangle_tables(mesh: TracedMesh, atlas: Atlas) -> tuple[Array, Array]:
    """Each triangle's plane and two barycentric coordinates as linear functions, and what shading needs."""
    first = mesh.corners[:, 0]
    axes = np.stack([unit(face_normals(mesh.corners)), mesh.corners[:, 1] - first, mesh.corners[:, 2] - first], axis=2)
    gradients = np.linalg.inv(axes)
    planes = np.concatenate([gradients, -gradients @ first[..., None]], axis=2).reshape(-1, 12)
    blended = np.concatenate([mesh.normals, mesh.uv], axis=2).transpose(0, 2, 1).copy()
    blended[..., 1:] -= blended[..., :1]
    uv_gradients = blended[:, 3:, 1:] @ gradients[:, 1:]
    texture = np.column_stack([[atlas.numbers[name] for name in mesh.textures], (uv_gradients**2).sum(axis=2)])
    return planes, np.concatenate([blended, uv_gradients, texture[:, None], mesh.colours[:, None]], axis=1)


@dataclass(frozen=True, eq=False)
class Hits:
    """What a grid of rays met."""

    distance: Array
    """In lengths of the ray's direction; infinite for the sky."""
    part: Array
    """Index into the stage's parts; -1 for the sky."""
    rgb: Array


class Stage:
    """The street at one instant."""

    def __init__(self, library: MeshLibrary, parts: Sequence[Part]) -> None:
        self.parts = parts
        self._library = library
        transforms = np.array([part.street_from_mesh for part in parts])
        roots = np.array([library.roots[part.mesh] for part in parts])
        table = np.linalg.inv(transforms)
        table[:, 3] = np.column_stack([[part.paint for part in parts], roots])
        self._table = table.astype(np.float32)

        low, high = library.boxes[roots, :3, None], library.boxes[roots, 3:, None]
        centres = (transforms[:, :3, :3] @ (low + high))[..., 0] / 2 + transforms[:, :3, 3]
        reaches = (np.abs(transforms[:, :3, :3]) @ (high - low))[..., 0] / 2
        # A leaf holds one part, so specks inside some of them make up a power of two.
        depth = (len(parts) - 1).bit_length()
        items = np.concatenate([np.arange(len(parts)), np.linspace(0, len(parts) - 1, 2**depth - len(parts))])
        items = items.astype(int)
        reaches = reaches[items] * (np.arange(len(items)) < len(parts))[:, None]
        order, boxes, links = _tree(centres[items] - reaches, centres[items] + reaches, depth)
        self._root = len(library.boxes)
        links[:, 0] += self._root
        links[-len(items) :, 0] = items[order]
        self._boxes, self._links = np.vstack([library.boxes, boxes]), np.vstack([library.links, links])

    def cast(self, directions: Array, poses: Array, *, spread: float = 0.0) -> Hits:
        """Trace (H, W, 3) directions from one street_from_sensor pose, or from one for each column.

        With `spread`, a camera's radians per pixel, the hits are coloured and edges get four more samples.
        """
        shape = directions.shape[:2]
        directions = np.ascontiguousarray(directions, dtype=np.float32).reshape(-1, 3)
        poses = np.ascontiguousarray(np.broadcast_to(poses, (shape[1], 4, 4)), dtype=np.float32)
        order, columns = _packets(*shape)
        distance, part, rgb, keys = self._cast(order, directions, columns, poses, spread)
        if spread:
            edges = order[_edges(keys.reshape(shape), rgb.reshape(*shape, 3)).ravel()[order]]
            if len(edges):
                fine = (directions[edges, None] + _SUBPIXELS * np.float32(spread)).reshape(-1, 3)
                in_turn = np.minimum(np.arange(len(fine) + -len(fine) % kernels.PACKET, dtype=np.int32), len(fine) - 1)
                samples = self._cast(in_turn, fine, columns[edges].repeat(4), poses, spread)[2].astype(np.uint16)
                rgb[edges] = (samples[::4] + samples[1::4] + samples[2::4] + samples[3::4] + 2) >> 2
        distance[part < 0] = np.inf
        return Hits(distance.reshape(shape), part.reshape(shape), rgb.reshape(*shape, 3))

    def _cast(self, order: Array, directions: Array, columns: Array, poses: Array, spread: float) -> tuple[Array, ...]:
        count, library = len(directions), self._library
        results = (
            np.empty(count, np.float32),
            np.empty(count, np.int32),
            np.zeros((count, 3), np.uint8),
            np.empty(count, np.int32),
        )
        geometry = (self._boxes, self._links, self._root, self._table, library.planes)
        looks = (library.looks, library.atlas.texels, library.atlas.layout)
        scratch = (np.zeros(kernels.WORKSPACE, np.float32), np.zeros(128, np.int32))
        kernels.cast(order, directions, columns, poses, float(spread), *geometry, *looks, *scratch, *results)
        return results


@lru_cache(maxsize=8)
def _packets(height: int, width: int) -> tuple[Array, Array]:
    """A grid's cells in square tiles of a packet each, and each cell's column."""
    side = math.isqrt(kernels.PACKET)
    cells = np.arange(height * width, dtype=np.int32).reshape(height, width)
    padded = np.pad(cells, [(0, -height % side), (0, -width % side)], mode="edge")
    return padded.reshape(-1, side, padded.shape[1] // side, side).swapaxes(1, 2).ravel(), cells.ravel() % width


def _edges(keys: Array, rgb: Array) -> Array:
    """The pixels on either side of a visible change of key."""
    edges = np.zeros(keys.shape, bool)
    for before, after in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        change = keys[before] != keys[after]
        if change.size:
            change &= cv2.cvtColor(cv2.absdiff(rgb[before], rgb[after]), cv2.COLOR_RGB2GRAY) > _VISIBLE_STEP
        edges[before] |= change
        edges[after] |= change
    return edges

"""Textured meshes, and the lofting that all of them are made by."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from reindrive_scene.geometry import Array, Size, unit

MIPS = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Mesh:
    """Triangles that are anticlockwise from outside."""

    vertices: Array
    """(poses, V, 3) float32. A rigid mesh has one pose; a moving one has its cycle, and last its pose at rest."""
    triangles: Array
    """(T, 3) int32."""
    uv: Array
    """(T, 3, 2) float32: each corner's place in its triangle's image, from 0 to 1 across and down."""
    charts: Array
    """(T,) int32: each triangle's image."""

    @cached_property
    def face_normals(self) -> Array:
        """(poses, T, 3), each as long as twice its triangle's area."""
        a, b, c = (self.vertices[:, corner] for corner in self.triangles.T)
        return np.cross(b - a, c - a)

    @cached_property
    def normals(self) -> Array:
        poses, count = self.vertices.shape[:2]
        slots = (np.arange(poses)[:, None, None] * count + self.triangles).ravel()
        around = np.repeat(self.face_normals.reshape(-1, 3), 3, axis=0)
        summed = np.stack([np.bincount(slots, axis, poses * count) for axis in around.T], axis=-1)
        return unit(summed).reshape(poses, count, 3).astype(np.float32)

    def moved(self, *, scale: Array | float = 1.0, offset: Array | float = 0.0) -> "Mesh":
        return replace(self, vertices=(self.vertices * scale + offset).astype(np.float32))


@dataclass(frozen=True, eq=False, kw_only=True)
class ActorModel:
    """What an actor is drawn with, in metres in its own frame."""

    levels: Sequence[Mesh]
    """From fine to coarse."""
    images: Sequence[Array]
    """uint8 red, green, blue and gloss."""
    size: Size
    """The box that it fills."""
    photographed: bool = False
    """The images hold the light that fell on it, standing upright. Otherwise they hold bare colours."""
    cycle: float = 0.0
    """Metres travelled in one cycle of its poses."""

    @cached_property
    def texture(self) -> tuple[Array, Array]:
        """Every image at every size in one run of words, and the start, width and height of each."""
        table, runs, start = np.empty((len(self.images), MIPS, 3), np.int32), [], 0
        for chart, image in enumerate(self.images):
            for mip in range(MIPS):
                height, width = image.shape[:2]
                table[chart, mip] = start, width, height
                runs.append(np.ascontiguousarray(image).view(np.uint32).ravel())
                start += width * height
                image = cv2.resize(image, (-(-width // 2), -(-height // 2)), interpolation=cv2.INTER_AREA)
        return np.concatenate(runs), table

    def colours_at(self, faces: Array, weights: Array) -> Array:
        """(N, 3) uint8 colours of points on the finest mesh, each given by its triangle and its corners' weights."""
        mesh, (texels, table) = self.levels[0], self.texture
        start, width, height = table[mesh.charts[faces], 1].T
        u, v = np.clip(np.einsum("nc,nck->kn", weights, mesh.uv[faces]), 0, 0.9999)
        words = texels[start + (v * height).astype(int) * width + (u * width).astype(int)]
        return words.view(np.uint8).reshape(-1, 4)[:, :3]

    @cached_property
    def samples(self) -> tuple[Array, Array]:
        """The triangles and (N, 3) corner weights of points that cover it, in an order that any prefix of is even."""
        mesh = self.levels[0]
        areas = np.cumsum(np.linalg.norm(mesh.face_normals[-1], axis=1)) / 2
        count = int(np.clip(areas[-1] * 800, 6000, 100_000))
        spread = np.arange(1, count + 1)[:, None] * [0.6180339887, 0.7548776662, 0.5698402910] % 1
        b, c = np.where(spread[:, 1:].sum(axis=1, keepdims=True) > 1, 1 - spread[:, 1:], spread[:, 1:]).T
        return np.searchsorted(areas, spread[:, 0] * areas[-1]), np.stack([1 - b - c, b, c], axis=1, dtype=np.float32)

    def on_surface(self, vertices: Array, count: int) -> Array:
        """The first of its `samples`, for one pose of its vertices."""
        faces, weights = self.samples
        return (weights[:count, None] @ vertices[self.levels[0].triangles[faces[:count]]])[:, 0]


def loft(rings: Array, chart: int = 0) -> Mesh:
    """Skin (poses, R, N, 3) closed rings, each anticlockwise as seen from the next. Its image wraps round them."""
    poses, count, around = rings.shape[:3]
    ring, spoke = (index.reshape(-1, 1) for index in np.indices((count - 1, around)))
    ring, spoke = (ring + np.array([0, 0, 1, 0, 1, 1])).ravel(), (spoke + np.array([0, 1, 1, 0, 1, 0])).ravel()
    return Mesh(
        vertices=rings.reshape(poses, -1, 3).astype(np.float32),
        triangles=(ring * around + spoke % around).reshape(-1, 3).astype(np.int32),
        uv=np.stack([spoke / around, ring / (count - 1)], axis=-1, dtype=np.float32).reshape(-1, 3, 2),
        charts=np.full(len(ring) // 3, chart, np.int32),
    )


def tube(path: Array, radii: Array, chart: int, around: int, *, squareness: float = 1.0) -> Mesh:
    """A limb or pipe through (R, 3) or (poses, R, 3) points, with (R, 2) radii: in the plane of x and z, and across."""
    path = np.asarray(path, np.float64).reshape(-1, *np.shape(path)[-2:])
    radii = np.broadcast_to(radii, (path.shape[1], 2))
    along = unit(np.gradient(path, axis=1))
    sideways = np.abs(along[..., 1]).mean() > 0.8
    deep = unit(np.cross([0.0, 0.0, 1.0] if sideways else [0.0, 1.0, 0.0], along))
    across = np.cross(along, deep)
    angles = np.linspace(-np.pi, np.pi, around, endpoint=False)
    cos, sin = (np.sign(wave) * np.abs(wave) ** (1 / squareness) for wave in (np.cos(angles), np.sin(angles)))
    first, second = deep * radii[:, :1], across * radii[:, 1:]
    return loft(path[:, :, None] + first[:, :, None] * cos[:, None] + second[:, :, None] * sin[:, None], chart)


def lathe(centre: Array, outline: Array, chart: int, around: int) -> Mesh:
    """A wheel: an outline of (radius, y) points, with y rising over its tread, turned about the y axis."""
    angles = np.linspace(0, 2 * np.pi, around, endpoint=False)
    radius, y = np.asarray(outline, np.float64).T[:, :, None]
    rings = np.stack(np.broadcast_arrays(radius * np.sin(angles), y, radius * np.cos(angles)), axis=-1)
    return loft((rings + centre)[None], chart)


def joined(parts: Sequence[Mesh]) -> Mesh:
    poses = max(len(part.vertices) for part in parts)
    starts = np.cumsum([0] + [part.vertices.shape[1] for part in parts], dtype=np.int32)
    return Mesh(
        vertices=np.concatenate(
            [np.broadcast_to(p.vertices, (poses, *p.vertices.shape[1:])) for p in parts], axis=1
        ).copy(),
        triangles=np.concatenate([part.triangles + start for part, start in zip(parts, starts, strict=False)]),
        uv=np.concatenate([part.uv for part in parts]),
        charts=np.concatenate([part.charts for part in parts]),
    )


def boxed(levels: Sequence[Mesh]) -> tuple[list[Mesh], Size]:
    """The meshes centred on the bottom face of the box that the first one's last pose fills, and its size."""
    low, high = levels[0].vertices[-1].min(axis=0), levels[0].vertices[-1].max(axis=0)
    offset = -np.array([(low[0] + high[0]) / 2, (low[1] + high[1]) / 2, low[2]])
    return [level.moved(offset=offset) for level in levels], tuple((high - low).tolist())

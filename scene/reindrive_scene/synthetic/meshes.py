"""Textured triangle meshes, and the few shapes that the street is made from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import Array, transform_points, unit

Colour: TypeAlias = tuple[float, float, float]
WHITE: Colour = (1.0, 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class TracedMesh:
    corners: Array
    """(T, 3, 3), anticlockwise seen from outside."""
    normals: Array
    """(T, 3, 3), one for each corner."""
    uv: Array
    """(T, 3, 2), in repeats of the texture; v runs down it."""
    textures: Array
    """(T,) names."""
    colours: Array
    """(T, 3), which multiply the texture."""

    def moved(self, transform: Array) -> "TracedMesh":
        """Under any affine transform."""
        normals = self.normals @ np.linalg.inv(transform[:3, :3])
        return replace(self, corners=transform_points(transform, self.corners), normals=unit(normals))


@dataclass(frozen=True, eq=False)
class Part:
    """A mesh placed in the street."""

    mesh: TracedMesh
    street_from_mesh: Array
    """Affine, so it may stretch."""
    paint: Colour = WHITE
    """Multiplies the texture where that is marked as painted."""
    pixel_class: PixelClass = PixelClass.STRUCTURE
    instance: int = 0


def scaling(x: float, y: float, z: float) -> Array:
    return np.diag([x, y, z, 1.0])


def face_normals(corners: Array) -> Array:
    """Twice as long as each triangle's area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def join(meshes: Sequence[TracedMesh]) -> TracedMesh:
    return TracedMesh(*(np.concatenate(field) for field in zip(*(vars(mesh).values() for mesh in meshes), strict=True)))


def sheet(points: Array, uv: Array, texture: str, colour: Colour = WHITE, *, smooth: bool = False) -> TracedMesh:
    """A surface through an (M, N, 3) grid. It faces along the cross product of the grid's two directions."""
    index = np.arange(points.shape[0] * points.shape[1]).reshape(points.shape[:2])
    a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
    triangles = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    points = points.reshape(-1, 3)
    faces = face_normals(points[triangles])
    solid = np.linalg.norm(faces, axis=1) > 1e-9
    triangles, faces = triangles[solid], faces[solid]
    normals = np.repeat(faces[:, None], 3, axis=1)
    if smooth:
        shared = np.unique(points.round(5) + 0.0, axis=0, return_inverse=True)[1].ravel()[triangles]
        sums = np.zeros_like(points)
        np.add.at(sums, shared, unit(normals))
        normals = sums[shared]
    count = len(triangles)
    textures, colours = np.full(count, texture, dtype=object), np.tile(colour, (count, 1))
    return TracedMesh(points[triangles], unit(normals), uv.reshape(-1, 2)[triangles], textures, colours)


def grid_uv(us: ArrayLike, vs: ArrayLike) -> Array:
    return np.stack(np.meshgrid(us, vs, indexing="ij"), axis=-1)


def wall(
    start: tuple[float, float],
    end: tuple[float, float],
    heights: tuple[float, float],
    texture: str,
    repeats: tuple[float, float] = (1.0, 1.0),
    colour: Colour = WHITE,
) -> TracedMesh:
    """An upright rectangle, which runs from left to right for someone who faces it."""
    points = np.array([[(*xy, z) for z in heights] for xy in (start, end)])
    return sheet(points, grid_uv([0, repeats[0]], [repeats[1], 0]), texture, colour)


def block(low: Sequence[float], high: Sequence[float], texture: str = "plain", colour: Colour = WHITE) -> TracedMesh:
    ring = [(low[0], low[1]), (high[0], low[1]), (high[0], high[1]), (low[0], high[1])]
    sides = [wall(ring[i - 1], ring[i], (low[2], high[2]), texture, colour=colour) for i in range(4)]
    for z, order in ((high[2], [0, 3, 1, 2]), (low[2], [0, 1, 3, 2])):
        lid = np.array([(*ring[i], z) for i in order]).reshape(2, 2, 3)
        sides.append(sheet(lid, grid_uv([0, 1], [0, 1]), texture, colour))
    return join(sides)


def lathe(profile: ArrayLike, texture: str = "plain", colour: Colour = WHITE, *, sides: int = 10) -> TracedMesh:
    """Spin (radius, z) pairs, listed from the bottom up, about the z axis."""
    radius, z = np.array(profile, dtype=np.float64).T
    angles = np.linspace(0, math.tau, sides + 1)[:, None]
    points = np.stack(np.broadcast_arrays(radius * np.cos(angles), radius * np.sin(angles), z), axis=-1)
    return sheet(points, grid_uv(np.linspace(0, 2, sides + 1), np.linspace(1, 0, len(z))), texture, colour, smooth=True)


def ball(texture: str = "plain", colour: Colour = WHITE, *, rings: int = 6) -> TracedMesh:
    angles = np.linspace(0, math.pi, rings + 1)
    return lathe(np.column_stack([np.sin(angles), -np.cos(angles)]), texture, colour, sides=2 * rings - 2)


def span(start: ArrayLike, end: ArrayLike, depth: float, width: float | None = None) -> Array:
    """The transform that takes a shape of radius 1 from z = 0 to 1, and stretches it between two points."""
    origin = np.array(start, dtype=np.float64)
    along = np.array(end) - origin
    x, y, z = along / math.hypot(*along)
    flat = math.hypot(x, z)
    forward, side = ((z / flat, 0, -x / flat), (-x * y / flat, flat, -y * z / flat)) if flat > 1e-6 else np.eye(3)[::2]
    transform = np.eye(4)
    transform[:3] = np.array([np.multiply(forward, depth), np.multiply(side, width or depth), along, origin]).T
    return transform

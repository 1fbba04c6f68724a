"""Three-dimensional vectors whose components are `Lanes`, and the camera model for them."""

from typing import NamedTuple

import numpy as np

from reindrive_scene.camera import GLOBAL_SHUTTER, Camera
from reindrive_scene.geometry import Array
from reindrive_scene.support.lanes import Lanes, every, least, load, most
from reindrive_scene.support.threads import f32, inline_kernel

Vector = tuple[Lanes, Lanes, Lanes]


class Optics(NamedTuple):
    """A camera's lens and shutter, as kernels take them."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...]
    fold: float
    extent: tuple[float, ...]
    """The least and greatest x, and then y, of its rays."""
    delay: tuple[float, ...]
    velocity: tuple[float, ...]
    spin: tuple[float, ...]


def optics_of(camera: Camera, shutter: Array = GLOBAL_SHUTTER) -> Optics:
    fx, fy, cx, cy, fold = np.array([camera.fx, camera.fy, camera.cx, camera.cy, camera.fold_limit], np.float32)
    distortion, extent = (tuple(map(f32, np.ravel(each))) for each in (camera.distortion, camera.extent))
    motion = tuple(shutter.astype(np.float32))
    return Optics(
        camera.width, camera.height, fx, fy, cx, cy, distortion, fold, extent, motion[:2], motion[2:5], motion[5:]
    )


@inline_kernel
def dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline_kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline_kernel
def plus(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline_kernel
def scaled(a: Vector, factor: Lanes) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline_kernel
def clamped(value: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """NaN becomes `low`."""
    return least(most(value, low), high)


@inline_kernel
def load_vector(groups: Array, group: int, first: int) -> Vector:
    return load(groups, (group, first)), load(groups, (group, first + 1)), load(groups, (group, first + 2))


@inline_kernel
def column(poses: Array, index: int, number: int) -> Vector:
    return every(poses[index, 0, number]), every(poses[index, 1, number]), every(poses[index, 2, number])


@inline_kernel
def rotated(poses: Array, index: int, a: Vector) -> Vector:
    x, y, z = column(poses, index, 0), column(poses, index, 1), column(poses, index, 2)
    return plus(plus(scaled(x, a[0]), scaled(y, a[1])), scaled(z, a[2]))


@inline_kernel
def rotated_back(poses: Array, index: int, a: Vector) -> Vector:
    return dot(column(poses, index, 0), a), dot(column(poses, index, 1), a), dot(column(poses, index, 2), a)


@inline_kernel
def as_exposed(optics: Optics, point: Vector, weight: Lanes) -> Vector:
    """A homogeneous point, from where a rolling shutter's camera has moved to when it exposes that point."""
    across, down = optics.delay
    if across == 0 and down == 0:
        return point
    inverse_z, half = 1 / most(point[2], 1e-6), every(0.5)
    delay = across * clamped((optics.fx * point[0] * inverse_z + optics.cx) / optics.width - half, -half, half)
    delay += down * clamped((optics.fy * point[1] * inverse_z + optics.cy) / optics.height - half, -half, half)
    velocity = optics.velocity[0] * weight, optics.velocity[1] * weight, optics.velocity[2] * weight
    spin = every(optics.spin[0]), every(optics.spin[1]), every(optics.spin[2])
    return plus(point, scaled(plus(velocity, cross(spin, point)), -delay))


@inline_kernel
def through_lens(optics: Optics, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The column and row of the ray (a, b, 1)."""
    k1, k2, p1, p2, k3 = optics.distortion
    s = least(a * a + b * b, optics.fold)
    radial = 1 + s * (k1 + s * (k2 + s * k3)) + 2 * (p1 * b + p2 * a)
    return optics.fx * (a * radial + p2 * s) + optics.cx, optics.fy * (b * radial + p1 * s) + optics.cy


@inline_kernel
def lens_slopes(optics: Optics, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The derivatives of `through_lens`: the column's by a and by b, and then the row's."""
    k1, k2, p1, p2, k3 = optics.distortion
    s = least(a * a + b * b, optics.fold)
    radial = 1 + s * (k1 + s * (k2 + s * k3))
    growth = 2 * (k1 + s * (2 * k2 + 3 * k3 * s))
    mixed = growth * a * b + 2 * (p1 * a + p2 * b)
    along_a = radial + growth * a * a + 2 * b * p1 + 6 * a * p2
    along_b = radial + growth * b * b + 6 * b * p1 + 2 * a * p2
    return optics.fx * along_a, optics.fx * mixed, optics.fy * mixed, optics.fy * along_b

"""Project Gaussians into a camera, where each becomes a splat: an ellipse with a colour and a plane of depth."""

from typing import NamedTuple

import numpy as np

from reindrive_scene.gaussians import COLOUR, OPACITY, POSITION, ROTATION, SCALE, SUPPORT, Role
from reindrive_scene.geometry import Array
from reindrive_scene.render.splatting.vectors import (
    Optics,
    Vector,
    as_exposed,
    clamped,
    column,
    dot,
    lens_slopes,
    load_vector,
    plus,
    rotated,
    scaled,
    through_lens,
)
from reindrive_scene.support.lanes import (
    LANES,
    Lanes,
    any_lane,
    every,
    floor,
    least,
    load,
    most,
    sqrt,
    store,
    transpose,
    where,
)
from reindrive_scene.support.threads import inline_kernel, kernel, lean_kernel

U, V, CONIC, ALPHA, RGB, INVERSE_DEPTH, SLOPE, LABEL, REACH = 0, 1, 2, 5, 6, 9, 10, 12, 13
"""The first places of a splat's sixteen numbers. Its conic is 1 on its edge, and its reach is half its bounding box."""
ROLES = 8
"""A label is the body's slot times this, plus the role. Slot 0 is for no body."""
TILE = 32
NEAREST = 0.3
FADE = 0.1
"""One level of detail gives way to the next within this share of the distance between them, on either side."""
FAINTEST = 0.004
OVERHANG = 0.5
"""How far outside the view, as a tangent, a centre may lie. Past that its projection would stretch without bound."""
DEEPEST = 0.6
"""The most that one may reach towards the camera, as the square of a share of its depth. It would cover the picture."""


class Viewpoint(NamedTuple):
    optics: Optics
    blur: float
    """A variance in pixels that every splat gains, so that none falls between them."""
    slots: Array
    """By body: its index into `camera_from_bodies`, or 0 if it is not shown."""
    camera_from_bodies: Array


class Footprint(NamedTuple):
    """Sixteen Gaussians as a camera sees them. Vectors named for an image quantity hold its change along each axis."""

    centre: Vector
    axes: tuple[Vector, Vector, Vector]
    a: Lanes
    b: Lanes
    inverse_depth: Lanes
    lens: tuple[Lanes, Lanes, Lanes, Lanes]
    across: Vector
    down: Vector
    deep: Vector
    conic: Vector
    """The inverse of the covariance in the image: xx, xy and yy."""
    slope: tuple[Lanes, Lanes]
    """Of inverse depth across and down the image."""


@kernel
def visible_groups(pages: Array, viewpoint: Viewpoint) -> tuple[Array, Array]:
    """The groups of the pages that may show, and the page of each."""
    left, right, top, bottom = viewpoint.optics.extent
    shown, count = np.empty(len(pages), np.int32), 0
    groups = 0
    for index in range(len(pages)):
        page = pages[index]
        slot = viewpoint.slots[page.body]
        if slot == 0:
            continue
        pose, (px, py, pz), radius = viewpoint.camera_from_bodies[slot], page.centre, page.radius
        x = pose[0, 0] * px + pose[0, 1] * py + pose[0, 2] * pz + pose[0, 3]
        y = pose[1, 0] * px + pose[1, 1] * py + pose[1, 2] * pz + pose[1, 3]
        z = pose[2, 0] * px + pose[2, 1] * py + pose[2, 2] * pz + pose[2, 3]
        distance = np.sqrt(x * x + y * y + z * z)
        if (
            z < -radius
            or distance - radius > page.far * (1 + 2 * FADE)
            or distance + radius < page.near * (1 - 2 * FADE)
        ):
            continue
        outside = max(
            (left * z - x) / np.sqrt(1 + left * left),
            (x - right * z) / np.sqrt(1 + right * right),
            (top * z - y) / np.sqrt(1 + top * top),
            (y - bottom * z) / np.sqrt(1 + bottom * bottom),
        )
        if outside < radius:
            shown[count] = index
            count += 1
            groups += page.stop - page.start
    numbers, owners, count_of_groups = np.empty(groups, np.int32), np.empty(groups, np.int32), 0
    for index in shown[:count]:
        for group in range(pages[index].start, pages[index].stop):
            numbers[count_of_groups], owners[count_of_groups] = group, index
            count_of_groups += 1
    return numbers, owners


@inline_kernel
def centre_of(groups: Array, group: int, viewpoint: Viewpoint, slot: int) -> Vector:
    poses = viewpoint.camera_from_bodies
    centre = plus(rotated(poses, slot, load_vector(groups, group, POSITION)), column(poses, slot, 3))
    return as_exposed(viewpoint.optics, centre, every(1))


@inline_kernel
def level_weight(distance: Lanes, near: float, far: float) -> Lanes:
    """Each level is whole until the other is, as two half-clear surfaces would let what is behind them through."""
    zero, one = every(0), every(1)
    arriving = clamped((distance / max(near, 1e-3) - (1 - 2 * FADE)) / (2 * FADE), zero, one)
    return arriving * clamped(((1 + 2 * FADE) - distance / far) / (2 * FADE), zero, one)


@inline_kernel
def fading(share_of_limit: Lanes) -> Lanes:
    """From 1 at half of a limit to 0 at the limit, so that no large splat pops out of a video."""
    return clamped(2 - 2 * share_of_limit, every(0), every(1))


@inline_kernel
def footprint_of(groups: Array, group: int, viewpoint: Viewpoint, slot: int, centre: Vector) -> Footprint:
    poses = viewpoint.camera_from_bodies
    w, (x, y, z) = load(groups, (group, ROTATION)), load_vector(groups, group, ROTATION + 1)
    sizes = load_vector(groups, group, SCALE)
    first = 1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)
    second = 2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)
    third = 2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)
    first = scaled(rotated(poses, slot, first), sizes[0])
    second = scaled(rotated(poses, slot, second), sizes[1])
    third = scaled(rotated(poses, slot, third), sizes[2])

    inverse_depth = 1 / most(centre[2], NEAREST)
    a, b = centre[0] * inverse_depth, centre[1] * inverse_depth
    xs = scaled((first[0], second[0], third[0]), inverse_depth)
    ys = scaled((first[1], second[1], third[1]), inverse_depth)
    zs = scaled((first[2], second[2], third[2]), inverse_depth)
    along_a, along_b = plus(xs, scaled(zs, -a)), plus(ys, scaled(zs, -b))
    lens = lens_slopes(viewpoint.optics, a, b)
    across = plus(scaled(along_a, lens[0]), scaled(along_b, lens[1]))
    down = plus(scaled(along_a, lens[2]), scaled(along_b, lens[3]))
    deep = scaled(zs, -inverse_depth)

    xx, xy, yy = dot(across, across) + viewpoint.blur, dot(across, down), dot(down, down) + viewpoint.blur
    conic = scaled((yy, -xy, xx), 1 / (xx * yy - xy * xy))
    with_across, with_down = dot(across, deep), dot(down, deep)
    slope = with_across * conic[0] + with_down * conic[1], with_across * conic[1] + with_down * conic[2]
    return Footprint(centre, (first, second, third), a, b, inverse_depth, lens, across, down, deep, conic, slope)


@lean_kernel
def project_groups(
    groups: Array,
    pages: Array,
    viewpoint: Viewpoint,
    numbers: Array,
    owners: Array,
    start: int,
    stop: int,
    splats: Array,
    distances: Array,
    tiles: Array,
) -> None:
    """Fill sixteen rows of `splats` for each listed group from `start` to `stop`.

    `distances` order them, and are 0 for those that do not show. `tiles` are the first and last that each touches,
    as column + 256 x row.
    """
    optics = viewpoint.optics
    left, right, top, bottom = optics.extent
    zero, last_column, last_row = every(0), every(optics.width - 1), every(optics.height - 1)
    for index in range(start, stop):
        group, page, first = numbers[index], pages[owners[index]], index * LANES
        slot = viewpoint.slots[page.body]
        centre = x, y, z = centre_of(groups, group, viewpoint, slot)
        distance = sqrt(dot(centre, centre))
        alpha = load(groups, (group, OPACITY)) * level_weight(distance, page.near, page.far)
        outside = most(most(left * z - x, x - right * z), most(top * z - y, y - bottom * z)) / most(z, NEAREST)
        alpha = alpha * fading(outside / OVERHANG)
        shows = (z > NEAREST) & (alpha > FAINTEST) & (x * x + y * y < optics.fold * z * z)
        if not any_lane(shows):
            store(distances, first, zero)
            continue

        seen = footprint_of(groups, group, viewpoint, slot, centre)
        u, v = through_lens(optics, seen.a, seen.b)
        wide = sqrt(SUPPORT * (dot(seen.across, seen.across) + viewpoint.blur))
        tall = sqrt(SUPPORT * (dot(seen.down, seen.down) + viewpoint.blur))
        shows = shows & (u + wide > 0) & (u - wide < last_column) & (v + tall > 0) & (v - tall < last_row)
        alpha = alpha * fading(SUPPORT / DEEPEST * dot(seen.deep, seen.deep) * z * z)
        shows = shows & (alpha > FAINTEST)
        # What stands or falls on the ground goes before it, whichever centre is the nearer.
        if page.role == Role.GROUND:
            distance = distance * 1.15 + 0.5
        elif page.role == Role.SHADOW:
            distance = distance * 1.04 + 0.1
        store(distances, first, where(shows, distance, zero))
        for corner, sign in enumerate((-1, 1)):
            tile_column = floor(clamped(u + sign * wide, zero, last_column) / TILE)
            tile_row = floor(clamped(v + sign * tall, zero, last_row) / TILE)
            store(tiles, (corner, first), tile_column + 256 * tile_row)

        colour = load_vector(groups, group, COLOUR)
        for axis in range(3):
            store(splats, first + CONIC + axis, seen.conic[axis] / SUPPORT)
            store(splats, first + RGB + axis, colour[axis])
        store(splats, first + U, u)
        store(splats, first + V, v)
        store(splats, first + ALPHA, least(alpha, 0.99))
        store(splats, first + INVERSE_DEPTH, seen.inverse_depth)
        store(splats, first + SLOPE, seen.slope[0])
        store(splats, first + SLOPE + 1, seen.slope[1])
        store(splats, first + LABEL, slot * ROLES + page.role)
        store(splats, first + REACH, wide)
        store(splats, first + REACH + 1, tall)
        transpose(splats, first)

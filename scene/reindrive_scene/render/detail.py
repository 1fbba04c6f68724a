"""Lay the photographs over the model's picture, wherever the model looks the same from both places.

Each photograph is warped by the model's depth, and corrected by how the model differs between the two viewpoints. So
a wrong warp at an edge is first mended and then faded out, and leaves the model's soft picture in place of a tear.
"""

from typing import NamedTuple

from reindrive_scene.geometry import Array
from reindrive_scene.render.sources import MODEL_WHITE, SLOT_OWNER, SLOT_PENALTY, Exposure, Source
from reindrive_scene.render.splatting.footprints import ROLES
from reindrive_scene.render.splatting.tiles import CLEAR, LABELS, MEDIAN_DEPTH
from reindrive_scene.render.splatting.vectors import (
    Vector,
    as_exposed,
    clamped,
    cross,
    dot,
    plus,
    scaled,
    through_lens,
)
from reindrive_scene.support.lanes import (
    LANES,
    Lanes,
    any_lane,
    byte,
    every,
    floor,
    gather,
    gather_pair,
    least,
    load,
    most,
    sqrt,
    store,
    total,
    where,
)
from reindrive_scene.support.threads import inline_kernel, lean_kernel

BLUR_PENALTY = 0.05
"""In radians of parallax, for a source that is twice as far from a surface as the camera is."""
MODEL_PENALTY = 0.15
"""Weights are penalties to the power of -2. The model's own picture counts as a source with this one."""
SLIP, UNLIKE = 5.0, 0.1
"""A source loses half its weight where its depth would shift the picture by this many of the model's pixels, and
three quarters where the model's colour from there differs by this much."""
MENDING = 0.4
"""The share of that difference which is added to the photograph."""
FEATHER = 0.04
"""The share of its width over which a source fades out towards its border."""
MOST_MAGNIFIED, WIDEST_ANGLE = 2.0, 0.6
"""A pixel counts as observed if a source saw it from within this ratio of distance, and this many radians."""
UNKNOWN, MODELLED, DEGRADED, OBSERVED = 0, 1, 2, 3
"""A pixel's support: nothing has its colour; only the model has; a source saw it poorly; or one saw it well."""


class Composition(NamedTuple):
    """What `compose` reads and writes, all padded to whole tiles."""

    rays: Array
    planes: Array
    exposure: Exposure
    rgb: Array
    """(3, H, W), or empty if only the support is wanted."""
    support: Array


@inline_kernel
def _shading(exposure: Exposure, a: Lanes, b: Lanes) -> Vector:
    radius = least((a * a + b * b) / exposure.corner, 1)
    gain, first, second = exposure.gain, exposure.first, exposure.second
    return (
        gain[0] * (1 + radius * (first[0] + radius * second[0])),
        gain[1] * (1 + radius * (first[1] + radius * second[1])),
        gain[2] * (1 + radius * (first[2] + radius * second[2])),
    )


@inline_kernel
def _between(above: tuple[Lanes, Lanes], below: tuple[Lanes, Lanes], channel: int, across: Lanes, down: Lanes) -> Lanes:
    upper, lower = byte(above[0], channel), byte(below[0], channel)
    upper, lower = (
        upper + across * (byte(above[1], channel) - upper),
        lower + across * (byte(below[1], channel) - lower),
    )
    return upper + down * (lower - upper)


@inline_kernel
def _sample(image: Array, u: Lanes, v: Lanes) -> Vector:
    zero = every(0)
    u, v = clamped(u, zero, every(image.shape[1] - 2)), clamped(v, zero, every(image.shape[0] - 2))
    column, row = floor(u), floor(v)
    above, below, across, down = (
        gather_pair(image, row, column),
        gather_pair(image, row + 1, column),
        u - column,
        v - row,
    )
    return (
        _between(above, below, 0, across, down),
        _between(above, below, 1, across, down),
        _between(above, below, 2, across, down),
    )


@inline_kernel
def _entry(table: Array, slots: Lanes, shared: int, column: int) -> Lanes:
    """`shared` is the slot of every lane, or negative if they differ."""
    return every(table[shared, column]) if shared >= 0 else gather(table, slots, every(column))


@inline_kernel
def _entries(table: Array, slots: Lanes, shared: int, column: int) -> Vector:
    return (
        _entry(table, slots, shared, column),
        _entry(table, slots, shared, column + 4),
        _entry(table, slots, shared, column + 8),
    )


@lean_kernel
def compose(frame: Composition, sources: tuple[Source, ...], count: int, start: int, stop: int) -> None:
    """Fill some rows, from the first `count` sources."""
    zero, one, planes = every(0), every(1), frame.planes
    for row in range(start, stop):
        for column in range(0, planes.shape[2], LANES):
            at = row, column
            a, b = load(frame.rays, (0, *at)), load(frame.rays, (1, *at))
            covered = 1 - load(planes, (CLEAR, *at))
            scale = 1 / most(covered, 0.02)
            model = scaled((load(planes, (0, *at)), load(planes, (1, *at)), load(planes, (2, *at))), scale)
            w, slots = load(planes, (MEDIAN_DEPTH, *at)), floor(load(planes, (LABELS, *at)) / ROLES)
            shared = int(total(slots)) // LANES
            shared = -1 if any_lane(abs(slots - shared) > 0) else shared
            trusted = clamped(4 * covered - 1, zero, one)
            weights = trusted / MODEL_PENALTY**2 + 1e-6
            colour, support = scaled(model, weights), where(covered > 0.4, MODELLED, UNKNOWN)
            for index in range(count):
                source = sources[index]
                optics, table = source.optics, source.slots
                eye = scaled(_entries(table, slots, shared, 3), w)
                ray = plus(scaled(_entries(table, slots, shared, 0), a), scaled(_entries(table, slots, shared, 1), b))
                ray = plus(ray, _entries(table, slots, shared, 2))
                point = plus(ray, eye)
                x, y, z = as_exposed(optics, point, w)
                inverse_z = 1 / most(z, 1e-6)
                x, y = x * inverse_z, y * inverse_z
                u, v = through_lens(optics, x, y)
                border = least(least(u + 0.5, optics.width - 0.5 - u), least(v + 0.5, optics.height - 0.5 - v))
                inside = (border > 0) & (z > 1e-3) & (x * x + y * y < optics.fold)
                if not any_lane(inside):
                    continue

                own, theirs, between = dot(ray, ray), dot(point, point), cross(ray, eye)
                angle = where(dot(ray, point) > 0, sqrt(dot(between, between) / (own * theirs)), 2)
                magnified = sqrt(theirs / own)
                penalty = angle + BLUR_PENALTY * most(magnified - 1, 0) + _entry(table, slots, shared, SLOT_PENALTY)
                # From the view's own place the model has nothing to add.
                apart = least(100 * penalty, 1)
                rows, columns = source.modelled.shape[0] - 1, source.modelled.shape[1] - 1
                map_u, map_v = (u + 0.5) * (columns / optics.width), (v + 0.5) * (rows / optics.height)
                cell = clamped(floor(map_v), zero, every(rows - 1)), 2 * clamped(floor(map_u), zero, every(columns - 1))
                found, owner = gather_pair(source.surfaces, *cell)
                owner, worth = gather_pair(source.owners, owner, zero)
                wanted = _entry(table, slots, shared, SLOT_OWNER)
                worth = where(wanted > 0, where(owner == wanted, 1, worth * (1 - apart)), worth)
                # The pixels by which the picture would shift if the source's depth were the true one.
                expected = w * inverse_z
                excess = most(abs(found - expected) - 0.03 * expected - 5e-4, 0)
                slip = excess / most(expected, 1e-4) * angle * (optics.fx * columns / optics.width) / SLIP
                # In a gap of the model nothing else would outweigh a source in which the place is hidden.
                slip = where(found > expected, slip * (5 - 4 * trusted), slip)
                worth = where(inside, worth / (1 + slip * slip), 0)
                is_good = (magnified < MOST_MAGNIFIED) & (angle < WIDEST_ANGLE)
                support = most(support, where(worth > 0.05, where(is_good, OBSERVED, DEGRADED), UNKNOWN))
                fade = least(border / (FEATHER * optics.width) + 0.03, 1)
                weight = worth * fade * fade / (penalty * penalty)
                if len(frame.rgb) == 0 or not any_lane(weight > 0.02 * weights):
                    continue

                modelled = scaled(_sample(source.modelled, map_u - 0.5, map_v - 0.5), every(1 / MODEL_WHITE))
                change = scaled(plus(model, scaled(modelled, -one)), trusted * apart)
                unlike = dot(change, change) / (3 * UNLIKE**2)
                weight = weight / ((1 + unlike) * (1 + unlike))
                change = scaled(change, every(MENDING))
                seen, shading = (
                    scaled(_sample(source.photograph, u, v), every(1 / 255)),
                    _shading(source.exposure, x, y),
                )
                lent = (
                    _unshaded(seen[0], shading[0], modelled[0]),
                    _unshaded(seen[1], shading[1], modelled[1]),
                    _unshaded(seen[2], shading[2], modelled[2]),
                )
                colour, weights = plus(colour, scaled(plus(lent, change), weight)), weights + weight
            store(frame.support, at, support)
            shading = _shading(frame.exposure, a, b)
            for channel in range(len(frame.rgb)):
                value = clamped(colour[channel] * shading[channel] * 255 / weights + 0.5, zero, every(255))
                store(frame.rgb, (channel, *at), value)


@inline_kernel
def _unshaded(seen: Lanes, shading: Lanes, modelled: Lanes) -> Lanes:
    """What was burnt out is as bright as the model has found it to be."""
    return where(seen >= 1, most(seen / shading, modelled), seen / shading)

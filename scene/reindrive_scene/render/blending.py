"""Colour the camera's surfaces from the sources that see them."""

from collections.abc import Callable, Sequence

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, invert
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.projection import FOCAL, HEIGHT, WIDTH, project
from reindrive_scene.render.sampling import DROPPED, STILL, carry
from reindrive_scene.render.selection import SHARPNESS, penalty
from reindrive_scene.render.sources import Source
from reindrive_scene.render.surfaces import SAME_SURFACE, SLACK, coarse_indices
from reindrive_scene.support.threads import in_bands, kernel, lean_kernel, threaded

FEATHER = 24.0
"""Map pixels over which a source fades out towards its border."""
MAX_BLEED = 6.0
"""Map pixels by which a foreground's fringe may be displaced before it would show as a ghost."""
BURNT_OUT = 235
NEGLIGIBLE = 0.06
ROWS_AT_ONCE, SPAN = 32, 64
_penalty: Callable[..., Array] = lean_kernel(penalty)


def blend_weights(coarse: Canvas, sources: Sequence[Source]) -> Array:
    """(sources, H, W) shares that sum to one, or to zero where none sees the surface. Instances are owners."""
    weights = np.empty((len(sources), *coarse.inverse_depth.shape), np.float32)

    def weigh(index: int) -> None:
        source = sources[index]
        view, geometry = source.view, source.geometry
        motions = source.motions_in(coarse.world_from_camera, backwards=True)
        # What a slot's pixels are worth for another's surface: nothing if they show an actor that has since moved on.
        strangers = np.where(np.abs(motions - np.eye(4)).max(axis=(1, 2)) < 0.03, np.float32(0.03), np.float32(0))
        strangers[DROPPED] = 0
        _weigh(
            view.projector(view.map_camera, coarse.world_from_camera),
            (coarse.camera.rays, coarse.inverse_depth, coarse.instances),
            (geometry.inverse_depth, geometry.nearest, geometry.owners),
            source.slots,
            motions,
            strangers,
            (invert(coarse.world_from_camera) @ view.world_from_camera)[:3, 3].astype(np.float32),
            np.float32(source.handicap),
            weights[index],
        )

    list(threaded(weigh, range(len(sources))))
    _share_out(weights)
    return weights


def paint(
    canvas: Canvas,
    sources: Sequence[Source],
    images: Sequence[tuple[Camera, Array]],
    weights: Array,
    gain: Array,
) -> None:
    """Fill `canvas.rgb`. Its instances are owners, and `weights` are on a coarser grid."""
    rgb, (height, width) = canvas.rgb, canvas.inverse_depth.shape
    assert rgb is not None
    target = canvas.camera.rays, canvas.inverse_depth, canvas.instances
    rows, columns = coarse_indices(height, weights.shape[1]), coarse_indices(width, weights.shape[2])
    inputs = [
        (
            source.view.projector(camera, canvas.world_from_camera),
            pixels,
            source.slots,
            source.motions_in(canvas.world_from_camera, backwards=True),
            (gain / source.view.gain).astype(np.float32),
            weight,
        )
        for source, (camera, pixels), weight in zip(sources, images, weights, strict=True)
    ]

    def paint_band(start: int, stop: int) -> None:
        for first in range(start, stop, ROWS_AT_ONCE):
            total = np.zeros((min(ROWS_AT_ONCE, stop - first), 3, width), np.float32)
            for each in inputs:
                _add_colours(*each, target, rows, columns, first, total)
            _store(total, rgb[first:])

    in_bands(paint_band, height)


@lean_kernel
def _project_span(
    packed: Array,
    target: tuple[Array, Array, Array],
    slots: Array,
    motions: Array,
    row: int,
    start: int | np.int64,
    count: int,
    scratch: tuple[Array, Array, Array],
) -> None:
    rays, inverse_depth, owners = target
    points, span_slots, out = scratch
    xs, ys, ws, own = rays[0, row, start:], rays[1, row, start:], inverse_depth[row, start:], owners[row, start:]
    any_owner = 0
    for i in range(count):
        points[0, i], points[1, i], points[2, i], points[3, i] = xs[i], ys[i], 1, ws[i]
    for i in range(count):
        span_slots[i] = STILL
        any_owner |= own[i]
    if any_owner:
        for i in range(count):
            span_slots[i] = slots[own[i]]
        carry(points, span_slots, motions, count)
    project(packed, points, out, count)


@kernel
def _scratch(width: int) -> tuple[Array, Array, Array]:
    return np.empty((4, width), np.float32), np.empty(width, np.uint16), np.empty((3, width), np.float32)


# The two kernels below look things up in one short loop, and do their arithmetic in others that can vectorise.


@kernel
def _weigh(
    packed: Array,
    target: tuple[Array, Array, Array],
    maps: tuple[Array, Array, Array],
    slots: Array,
    motions: Array,
    strangers: Array,
    offset: Array,
    handicap: np.float32,
    weights: Array,
) -> None:
    surface, nearest, owners = maps[0].ravel(), maps[1].ravel(), maps[2].ravel()
    height, width = weights.shape
    scratch = points, row_slots, out = _scratch(width)
    zero, one, half = np.float32(0), np.float32(1), np.float32(0.5)
    ox, oy, oz, focal, stride = offset[0], offset[1], offset[2], packed[FOCAL], np.int32(packed[WIDTH])
    right, bottom, baseline = packed[WIDTH] - half, packed[HEIGHT] - half, ox * ox + oy * oy + oz * oz
    work, places = np.empty((5, width), np.float32), np.empty(width, np.uint32)
    for row in range(height):
        _project_span(packed, target, slots, motions, row, np.int64(0), width, scratch)
        for i in range(width):
            u, v = out[0, i], out[1, i]
            border = min(min(u + half, right - u), min(v + half, bottom - v))
            border = border if (out[2, i] > 0) & (border > np.float32(0.01)) else zero
            places[i] = np.int32(v + half) * stride + np.int32(u + half) if border else 0
            work[0, i] = min(border / np.float32(FEATHER) + np.float32(0.05), one) ** 2 if border else zero
        for i in range(width):
            x, y, w = points[0, i], points[1, i], points[3, i]
            squared_length = x * x + y * y + points[2, i] * points[2, i]
            along = (ox * x + oy * y + oz * points[2, i]) / squared_length
            work[0, i] /= _penalty(along * w, baseline * w * w / squared_length, handicap) ** SHARPNESS
            # Pixels by which the source's picture shifts for each unit of inverse depth.
            work[1, i] = focal * np.sqrt(max(baseline - along * along * squared_length, zero))
        for i in range(width):
            slot = slots[owners[places[i]]]
            work[2, i], work[3, i] = surface[places[i]], nearest[places[i]]
            work[4, i] = zero if row_slots[i] == DROPPED else one if slot == row_slots[i] else strangers[slot]
        for i in range(width):
            nearness, parallax = out[2, i], work[1, i]
            gap, limit = work[2, i] - nearness, np.float32(SAME_SURFACE) * nearness + np.float32(SLACK)
            error = max(abs(gap) - half * limit, zero) * parallax
            bleed = max(work[3, i] - nearness - limit, zero) * parallax
            doubt = (one + min(error * error, np.float32(300))) * (one + min(bleed, np.float32(8)))
            hidden = (gap > limit + limit) & (error > np.float32(2))
            ghost = (bleed > np.float32(MAX_BLEED)) | (error > np.float32(2 * MAX_BLEED))
            weights[row, i] = zero if hidden | ghost else work[0, i] * work[4, i] / doubt


@kernel
def _add_colours(
    packed: Array,
    pixels: Array,
    slots: Array,
    motions: Array,
    gain: Array,
    weights: Array,
    target: tuple[Array, Array, Array],
    rows: Array,
    columns: Array,
    first: int,
    total: Array,
) -> None:
    height, _, width = total.shape
    scratch = _, _, out = _scratch(SPAN)
    places, corners, shares = np.empty(SPAN, np.uint32), np.empty((4, SPAN), np.int32), np.empty(SPAN, np.float32)
    right, bottom, zero = packed[WIDTH] - np.float32(1.002), packed[HEIGHT] - np.float32(1.002), np.float32(0)
    flat, stride, one = pixels.ravel(), np.uint64(pixels.shape[1]), np.uint64(1)
    for row in range(height):
        coarse_row = rows[first + row]
        for start in range(0, width, SPAN):
            count, heaviest = min(SPAN, width - start), zero
            for column in range(np.uint64(columns[start]), np.uint64(columns[start + count - 1]) + one):
                heaviest += weights[coarse_row, column]
            if heaviest == 0:
                continue
            _project_span(packed, target, slots, motions, first + row, start, count, scratch)
            for i in range(count):
                u, v = min(max(out[0, i], zero), right), min(max(out[1, i], zero), bottom)
                places[i] = np.int32(v) * np.int32(stride) + np.int32(u)
                out[0, i], out[1, i] = u - np.float32(np.int32(u)), v - np.float32(np.int32(v))
            for i in range(count):
                place, shares[i] = np.uint64(places[i]), weights[coarse_row, columns[np.uint64(start + i)]]
                corners[0, i], corners[1, i] = flat[place], flat[place + one]
                corners[2, i], corners[3, i] = flat[place + stride], flat[place + stride + one]
            for channel in range(3):
                shift, scale = np.int32(8 * channel), gain[channel]
                # What was burnt out is brighter than it shows, so it stays white at a shorter exposure.
                lift = max(np.float32(1) - scale, zero) * np.float32(255 / (255 - BURNT_OUT))
                for i in range(count):
                    a, b = _byte(corners[0, i], shift), _byte(corners[1, i], shift)
                    c, d = _byte(corners[2, i], shift), _byte(corners[3, i], shift)
                    upper, lower = a + out[0, i] * (b - a), c + out[0, i] * (d - c)
                    value = upper + out[1, i] * (lower - upper)
                    value = value * scale + lift * max(value - np.float32(BURNT_OUT), zero)
                    total[row, channel, np.uint64(start + i)] += shares[i] * value


@lean_kernel
def _byte(word: int, shift: np.int32) -> np.float32:
    return np.float32(np.int32(np.int32(word >> (shift & 31)) & np.int32(255)))


@lean_kernel
def _store(total: Array, rgb: Array) -> None:
    for row in range(total.shape[0]):
        for column in range(total.shape[2]):
            for channel in range(3):
                rgb[row, column, channel] = np.int32(
                    min(total[row, channel, column] + np.float32(0.5), np.float32(255))
                )


@kernel
def _share_out(weights: Array) -> None:
    """Make each pixel's weights sum to one, without the negligible ones."""
    count, height, width = weights.shape
    zero, heaviest, total = np.float32(0), np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(height):
        heaviest[:], total[:] = 0, 1e-20
        for source in range(count):
            for i in range(width):
                heaviest[i] = max(heaviest[i], weights[source, row, i])
        for source in range(count):
            for i in range(width):
                weights[source, row, i] = max(weights[source, row, i] - np.float32(NEGLIGIBLE) * heaviest[i], zero)
                total[i] += weights[source, row, i]
        for source in range(count):
            for i in range(width):
                weights[source, row, i] /= total[i]

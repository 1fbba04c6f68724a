"""Colour the camera's surfaces from the sources that see them."""

from collections.abc import Sequence

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.canvas import Canvas
from reindrive_scene.geometry import Array, invert
from reindrive_scene.projection import FOCAL, HEIGHT, WIDTH, project
from reindrive_scene.render.selection import SHARPNESS, penalty
from reindrive_scene.render.sources import Source
from reindrive_scene.render.surfaces import SAME_SURFACE, SLACK
from reindrive_scene.sampling import DROPPED, bilinear, carry
from reindrive_scene.threads import in_bands, kernel, threaded

FEATHER = 6.0
"""Map pixels over which a source fades out towards its border."""
NEGLIGIBLE = 0.03
ROWS_AT_ONCE = 32
_penalty = kernel(penalty)


def blend_weights(coarse: Canvas, sources: Sequence[Source]) -> Array:
    """(sources, H, W) shares that sum to one, or to zero where none sees the surface. Instances are owners."""
    weights = np.empty((len(sources), *coarse.inverse_depth.shape), np.float32)

    def weigh(index: int) -> None:
        source = sources[index]
        view, geometry = source.view, source.geometry
        _weigh(
            view.projector(view.map_camera, coarse.world_from_camera),
            (coarse.camera.rays, coarse.inverse_depth, coarse.instances),
            (geometry.inverse_depth, geometry.nearest, geometry.owners),
            source.slots,
            source.motions_in(coarse.world_from_camera, backwards=True),
            (invert(coarse.world_from_camera) @ view.world_from_camera)[:3, 3].astype(np.float32),
            np.float32(source.handicap),
            weights[index],
        )

    list(threaded(weigh, range(len(sources))))
    weights -= NEGLIGIBLE * weights.max(axis=0)
    np.maximum(weights, 0, out=weights)
    weights *= 1 / np.maximum(weights.sum(axis=0), np.float32(1e-20))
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
            total = np.zeros((min(ROWS_AT_ONCE, stop - first), width, 3), np.float32)
            for each in inputs:
                _add_colours(*each, target, rows, columns, first, total)
            rgb[first : first + len(total)] = np.minimum(total, 255, out=total) + np.float32(0.5)

    in_bands(paint_band, height)


def coarse_indices(fine: int, coarse: int) -> Array:
    """The coarse pixel that holds each fine one's centre."""
    return ((np.arange(fine) + 0.5) * (coarse / fine)).astype(np.uint32)


@kernel
def _project_row(
    packed: Array,
    target: tuple[Array, Array, Array],
    slots: Array,
    motions: Array,
    row: int,
    start: int,
    stop: int,
    scratch: tuple[Array, Array, Array],
) -> None:
    rays, inverse_depth, owners = target
    points, row_slots, out = scratch
    xs, ys, ws, own = rays[0, row, start:], rays[1, row, start:], inverse_depth[row, start:], owners[row, start:]
    for i in range(stop - start):
        points[0, i], points[1, i], points[2, i], points[3, i] = xs[i], ys[i], 1, ws[i]
    for i in range(stop - start):
        row_slots[i] = slots[own[i]]
    carry(points, row_slots, motions, stop - start)
    project(packed, points, out, stop - start)


@kernel
def _scratch(width: int) -> tuple[Array, Array, Array]:
    return np.empty((4, width), np.float32), np.empty(width, np.uint16), np.empty((3, width), np.float32)


@kernel
def _weigh(
    packed: Array,
    target: tuple[Array, Array, Array],
    maps: tuple[Array, Array, Array],
    slots: Array,
    motions: Array,
    offset: Array,
    handicap: float,
    weights: Array,
) -> None:
    surface, nearest, owners = maps
    height, width = weights.shape
    scratch = points, row_slots, out = _scratch(width)
    one, half = np.float32(1), np.float32(0.5)
    ox, oy, oz = offset[0], offset[1], offset[2]
    right, bottom, baseline = packed[WIDTH] - half, packed[HEIGHT] - half, ox * ox + oy * oy + oz * oz
    parallax = np.empty(width, np.float32)
    for row in range(height):
        _project_row(packed, target, slots, motions, row, np.int64(0), width, scratch)
        line = weights[row]
        for i in range(width):
            x, y, z, w = points[0, i], points[1, i], points[2, i], points[3, i]
            squared_length = x * x + y * y + z * z
            along = (ox * x + oy * y + oz * z) / squared_length
            line[i] = _penalty(along * w, baseline * w * w / squared_length, handicap)
            # Pixels by which the source's picture shifts for each unit of inverse depth.
            parallax[i] = packed[FOCAL] * np.sqrt(max(baseline - along * along * squared_length, np.float32(0)))
        for i in range(width):
            u, v, nearness = out[0, i], out[1, i], out[2, i]
            border = min(min(u + half, right - u), min(v + half, bottom - v))
            if not (nearness > 0 and border > 0) or row_slots[i] == DROPPED:
                line[i] = 0
                continue
            at = np.uint32(v + half), np.uint32(u + half)
            gap, limit = surface[at] - nearness, np.float32(SAME_SURFACE) * nearness + np.float32(SLACK)
            error = max(abs(gap) - half * limit, np.float32(0)) * parallax[i]
            if slots[owners[at]] == DROPPED or (gap > 2 * limit and error > 2):
                line[i] = 0
                continue
            bleed = max(nearest[at] - nearness - limit, np.float32(0)) * parallax[i]
            doubt = (one + min(error * error, np.float32(300))) * (one + min(bleed, np.float32(8)))
            if slots[owners[at]] != row_slots[i]:
                doubt *= np.float32(30)
            line[i] = min(border / np.float32(FEATHER), one) / (doubt * line[i] ** SHARPNESS)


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
    height, width, _ = total.shape
    scratch = _, _, out = _scratch(width)
    right, bottom = packed[WIDTH] - np.float32(1.002), packed[HEIGHT] - np.float32(1.002)
    red, green, blue, byte, zero = gain[0], gain[1], gain[2], np.uint64(255), np.float32(0)
    for row in range(height):
        shares, sums = weights[rows[first + row]], total[row]
        start, stop = 0, width
        while start < stop and shares[columns[start]] == 0:
            start += 1
        while start < stop and shares[columns[stop - 1]] == 0:
            stop -= 1
        _project_row(packed, target, slots, motions, first + row, start, stop, scratch)
        for i in range(stop - start):
            column = np.uint64(start + i)
            share = shares[columns[column]]
            if share > 0:
                lanes = bilinear(pixels, min(max(out[0, i], zero), right), min(max(out[1, i], zero), bottom))
                sums[column, 0] += share * red * np.float32(np.int32(lanes & byte))
                sums[column, 1] += share * green * np.float32(np.int32(lanes >> np.uint64(32) & byte))
                sums[column, 2] += share * blue * np.float32(np.int32(lanes >> np.uint64(16) & byte))

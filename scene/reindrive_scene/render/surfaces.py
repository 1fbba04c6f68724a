"""The depth that a camera sees: each source's own, warped to it, with disagreements settled by what all of them saw."""

from collections.abc import Sequence

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.projection import FAR, project
from reindrive_scene.render.sampling import DROPPED, STILL, carry
from reindrive_scene.render.sources import Source
from reindrive_scene.support.threads import THREADS, in_bands, kernel, lean_kernel, threaded
from reindrive_scene.views import HALO

SAME_SURFACE = 0.06
"""Relative difference in depth."""
SLACK = 1.5e-3
"""In inverse depth, for far things, whose depth is loose and hardly matters."""
MAX_SPLAT = 12
MINOR = 0.2


def blank_layers(rough: Canvas, count: int) -> Array:
    """A layer for each source, and a last one from `rough`, whose instances are recorded actors' numbers.

    A layer's pixel is one word, inverse depth above owner, so that the larger word is the nearer surface.
    """
    layers = np.zeros((count + 1, *rough.instances.shape), np.uint64)
    layers[-1].view(np.float32)[:, 1::2] = rough.inverse_depth
    layers[-1].view(np.uint32)[:, ::2] = rough.instances
    return layers


def warp_layer(source: Source, target: Canvas, layer: Array) -> None:
    """Draw the source's depth and owners as the target sees them."""
    geometry, view = source.geometry, source.view
    # A source that counts for little only fills gaps, which a quarter of its pixels does as well.
    step = max(int(view.map_camera.fx / target.camera.fx + 0.2), 1) * (1 if source.weight > MINOR else 2)
    scale = np.float32(step * target.camera.fx / view.map_camera.fx)
    packed, motions = target.projector(view.world_from_camera), source.motions_in(view.world_from_camera)
    _warp(packed, geometry.points, geometry.owners, step, source.slots, motions, scale, layer)


def settle_depth(rough: Canvas, sources: Sequence[Source], drawn: Array) -> tuple[Array, Array]:
    """One inverse depth and one owner for each pixel of the layers."""
    layers = drawn.reshape(len(drawn), -1)
    weights = np.array([*(source.weight for source in sources), 1e-4], np.float32)
    inverse_depth, owners = np.zeros(layers.shape[1], np.float32), np.zeros(layers.shape[1], np.uint16)
    rays = rough.camera.rays.reshape(2, -1)
    judges = [
        (
            each,
            each.view.projector(each.view.map_camera, rough.world_from_camera),
            each.motions_in(rough.world_from_camera, backwards=True),
        )
        for each in sources
    ]

    def settle(pixels: Array) -> None:
        # The nearest surface wins unless the sources saw through it; then it is struck out and the next is tried.
        while len(pixels := _nearest(layers, weights, pixels, inverse_depth, owners)):
            points = np.vstack([rays.take(pixels, axis=1), np.ones(len(pixels), np.float32), inverse_depth[pixels]])
            votes, holders = np.zeros(len(pixels), np.float32), owners[pixels]
            for source, packed, motions in judges:
                _vote(
                    packed, points, holders, source.slots, motions, source.geometry.inverse_depth, source.weight, votes
                )
            pixels = pixels[votes < 0]
            _strike_out(layers, pixels, inverse_depth)

    # Disputes gather around the horizon, so each thread takes stripes from all over the picture.
    stripes = np.arange(layers.shape[1], dtype=np.uint32)
    list(threaded(settle, (stripes[(stripes >> 10) % THREADS == share] for share in range(THREADS))))
    return inverse_depth.reshape(rough.inverse_depth.shape), owners.reshape(rough.inverse_depth.shape)


@kernel
def _warp(
    packed: Array,
    points: Array,
    owners: Array,
    step: int,
    slots: Array,
    motions: Array,
    scale: np.float32,
    layer: Array,
) -> None:
    rows, columns = (owners.shape[0] + step - 1) // step, (owners.shape[1] + step - 1) // step
    # Three projected rows at a time, each with a copy of its ends on either side, and its own inverse depth last.
    lines, line_slots = np.empty((3, 4, columns + 2), np.float32), np.empty((3, columns + 2), np.uint16)
    line, labels = np.empty((4, columns + 2), np.float32), np.empty((3, columns + 2), np.uint16)
    splats = np.empty((6, columns), np.float32)
    for ahead in range(rows + 1):
        if ahead < rows:
            turn, moves = ahead % 3, False
            for place in range(columns + 2):
                at = np.uint64(ahead * step), np.uint64(min(max(place - 1, 0), columns - 1) * step)
                owner = owners[at]
                line_slots[turn, place], labels[turn, place] = (
                    slots[owner],
                    owner if owner < HALO else 0,
                )
                moves |= slots[owner] > STILL
                for axis in range(4):
                    line[axis, place] = points[axis, at[0], at[1]]
                lines[turn, 3, place] = line[3, place]
            if moves:
                carry(line, line_slots[turn], motions, columns + 2)
            project(packed, line, lines[turn], columns + 2)
        if ahead:
            row = ahead - 1
            _shape_splats(lines[max(row - 1, 0) % 3], lines[row % 3], lines[min(ahead, rows - 1) % 3], scale, splats)
            _fill_splats(splats, line_slots[row % 3], labels[row % 3], layer)


@lean_kernel
def _shape_splats(above: Array, here: Array, below: Array, scale: np.float32, splats: Array) -> None:
    """Give each pixel a rectangle that reaches halfway to whichever neighbours continue its surface.

    The rows of `splats` become left, right, top, bottom, inverse depth at row zero, and its change with each row.
    """
    zero, half, reach, largest = np.float32(0), np.float32(0.5), np.float32(0.55), np.float32(MAX_SPLAT)
    for i in range(splats.shape[1]):
        u, v, w, own = here[0, i + 1], here[1, i + 1], here[2, i + 1], here[3, i + 1]
        limit, size = np.float32(SAME_SURFACE) * own + np.float32(SLACK), scale * w / own
        to_left = (abs(here[3, i] - own) < limit) & (here[2, i] > 0)
        to_right = (abs(here[3, i + 2] - own) < limit) & (here[2, i + 2] > 0)
        upwards = (abs(above[3, i + 1] - own) < limit) & (above[2, i + 1] > 0)
        downwards = (abs(below[3, i + 1] - own) < limit) & (below[2, i + 1] > 0)
        left, right = abs(here[0, i] - u), abs(here[0, i + 2] - u)
        wide = max(left if to_left else zero, right if to_right else zero)
        du, dv, dw = below[0, i + 1] - u, below[1, i + 1] - v, below[2, i + 1] - w
        up_u, up_v, up_w = u - above[0, i + 1], v - above[1, i + 1], w - above[2, i + 1]
        use_upper = upwards & ((not downwards) | (abs(up_v) > abs(dv)))
        du = up_u if use_upper else du if downwards else zero
        dv = up_v if use_upper else dv if downwards else size
        dw = up_w if use_upper else dw if downwards else zero
        wide = min(max(reach * ((wide if wide > 0 else size) + abs(du)), half), largest)
        tall = min(max(reach * abs(dv), half), largest)
        slope = dw / dv if abs(dv) > np.float32(0.3) else zero
        splats[0, i], splats[1, i] = u - wide + np.float32(1), u + wide if w > 0 else -largest
        splats[2, i], splats[3, i], splats[4, i], splats[5, i] = (
            v - tall + np.float32(1),
            v + tall,
            w - slope * v,
            slope,
        )


@lean_kernel
def _fill_splats(splats: Array, slots: Array, labels: Array, layer: Array) -> None:
    zero, last_row, last_column = np.float32(0), np.float32(layer.shape[0] - 1), np.float32(layer.shape[1] - 1)
    for i in range(splats.shape[1]):
        left, right = max(splats[0, i], zero), min(splats[1, i], last_column)
        top, bottom = max(splats[2, i], zero), min(splats[3, i], last_row)
        if (slots[i + 1] == DROPPED) | (right < 0) | (bottom < 0) | (left >= last_column + 1) | (top >= last_row + 1):
            continue
        x0, x1, y0, y1 = np.uint32(left), np.uint32(right), np.uint32(top), np.uint32(bottom)
        # Nearly all are at most two pixels a side. Their corners cover those, with no loop to mispredict.
        for y in (y0, y1):
            word = _word(splats[4, i] + splats[5, i] * np.float32(y), labels[i + 1])
            layer[y, x0] = max(layer[y, x0], word)
            layer[y, x1] = max(layer[y, x1], word)
        if (x1 > x0 + 1) | (y1 > y0 + 1):
            for row in range(y0, y1 + 1):
                word = _word(splats[4, i] + splats[5, i] * np.float32(row), labels[i + 1])
                column = np.uint64(x0)
                while column <= x1:
                    layer[np.uint64(row), column] = max(layer[np.uint64(row), column], word)
                    column += np.uint64(1)


@lean_kernel
def _word(nearness: float, owner: int) -> np.uint64:
    return np.uint64(np.float32(np.maximum(nearness, FAR)).view(np.uint32)) << np.uint64(32) | np.uint64(owner)


@lean_kernel
def _nearness(word: np.uint64) -> np.float32:
    return np.uint32(word >> np.uint64(32)).view(np.float32)


@kernel
def _nearest(layers: Array, weights: Array, pixels: Array, inverse_depth: Array, owners: Array) -> Array:
    """Write each pixel's nearest surface, averaged over the layers that hold it. Return the pixels in dispute."""
    disputed, count, zero = np.empty_like(pixels), 0, np.float32(0)
    for pixel in pixels:
        nearest = np.uint64(0)
        for layer in range(len(layers)):
            nearest = max(nearest, layers[layer, pixel])
        if nearest == 0:
            continue
        floor = max(_nearness(nearest) * np.float32(1 - SAME_SURFACE) - np.float32(SLACK), FAR)
        total = agreed = present = heaviest = zero
        chosen = nearest
        for layer in range(len(layers)):
            word = layers[layer, pixel]
            weight = weights[layer] if _nearness(word) >= floor else zero
            present += weights[layer] if word else zero
            total, agreed = total + weight * _nearness(word), agreed + weight
            chosen, heaviest = word if weight > heaviest else chosen, max(weight, heaviest)
        # Where only the rough layer has it, its exact value tells `close_gaps` so.
        alone = agreed <= weights[-1]
        inverse_depth[pixel], owners[pixel] = _nearness(nearest) if alone else total / agreed, np.uint16(chosen)
        disputed[count] = pixel
        count += int(present > np.float32(1.5) * agreed)
    return disputed[:count]


@kernel
def _vote(
    packed: Array,
    points: Array,
    owners: Array,
    slots: Array,
    motions: Array,
    surface: Array,
    weight: float,
    votes: Array,
) -> None:
    height, width = surface.shape
    moved, point_slots, out = points.copy(), np.empty_like(owners), np.empty((3, len(votes)), np.float32)
    for i in range(len(votes)):
        point_slots[i] = slots[owners[i]]
    carry(moved, point_slots, motions, len(votes))
    project(packed, moved, out, len(votes))
    for i in range(len(votes)):
        u, v, nearness = out[0, i] + 0.5, out[1, i] + 0.5, out[2, i]
        if point_slots[i] >= STILL and nearness > 0 and 0 <= u < width and 0 <= v < height:
            gap, limit = nearness - surface[int(v), int(u)], SAME_SURFACE * nearness + SLACK
            votes[i] += -weight if gap > limit else weight if gap > -limit else 0


@lean_kernel
def _strike_out(layers: Array, pixels: Array, inverse_depth: Array) -> None:
    for pixel in pixels:
        for layer in range(len(layers)):
            if _nearness(layers[layer, pixel]) >= inverse_depth[pixel] * np.float32(0.999):
                layers[layer, pixel] = 0


@lean_kernel
def close_gaps(inverse_depth: Array, floor: Array, floor_seen: Array) -> None:
    """Carry walls down to the ground where something hid their feet, and surfaces up into what nothing saw."""
    height, width = inverse_depth.shape
    for row in range(1, height):
        for column in range(width):
            if not floor_seen[row, column] and 0 < inverse_depth[row, column] <= floor[row, column]:
                inverse_depth[row, column] = max(inverse_depth[row, column], inverse_depth[row - 1, column])
    for row in range(height - 1, -1, -1):
        for column in range(width):
            if inverse_depth[row, column] == 0:
                # The middle one of three, so that a pole does not grow to the top of the picture.
                below = inverse_depth[min(row + 1, height - 1)]
                left, own, right = below[max(column - 5, 0)], below[column], below[min(column + 5, width - 1)]
                inverse_depth[row, column] = max(min(left, right), min(max(left, right), own), FAR)


def enlarged(inverse_depth: Array, labels: Array, width: int, height: int) -> tuple[Array, Array]:
    """Inverse depth interpolated along surfaces but never between them, and each pixel's nearest label."""
    depth, fine_labels = np.empty((height, width), np.float32), np.empty((height, width), labels.dtype)
    across = _between(width, labels.shape[1])
    down = _between(height, labels.shape[0])
    in_bands(lambda start, stop: _enlarge(inverse_depth, labels, down, across, start, stop, depth, fine_labels), height)
    return depth, fine_labels


def coarse_indices(fine: int, coarse: int) -> Array:
    """The coarse pixel that holds each fine one's centre."""
    return ((np.arange(fine) + 0.5) * (coarse / fine)).astype(np.uint32)


def _between(fine: int, coarse: int) -> tuple[Array, Array, Array]:
    """For each fine pixel: the nearest coarse one, the next nearest, and the latter's share."""
    nearest = coarse_indices(fine, coarse)
    offset = (np.arange(fine) + 0.5) * (coarse / fine) - 0.5 - nearest
    return (
        nearest,
        np.clip(nearest + np.sign(offset), 0, coarse - 1).astype(np.uint32),
        np.abs(offset).astype(np.float32),
    )


@lean_kernel
def _towards(own: float, other: float, share: float) -> float:
    return own + share * (other - own) if abs(other - own) < np.float32(2 * SAME_SURFACE) * own else own


@kernel
def _enlarge(
    coarse: Array,
    labels: Array,
    down: tuple[Array, Array, Array],
    across: tuple[Array, Array, Array],
    start: int,
    stop: int,
    depth: Array,
    fine_labels: Array,
) -> None:
    line = np.empty(coarse.shape[1], np.float32)
    nearest, second, shares = across
    for row in range(start, stop):
        own, other, share = down[0][row], down[1][row], down[2][row]
        for column in range(len(line)):
            line[column] = _towards(coarse[own, column], coarse[other, column], share)
        for column in range(len(nearest)):
            depth[row, column] = _towards(line[nearest[column]], line[second[column]], shares[column])
            fine_labels[row, column] = labels[own, nearest[column]]

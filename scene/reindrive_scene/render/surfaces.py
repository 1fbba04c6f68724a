"""The depth that a camera sees: each source's own, warped to it, with disagreements settled by what all of them saw."""

from collections.abc import Sequence

import numpy as np

from reindrive_scene.canvas import Canvas
from reindrive_scene.geometry import Array
from reindrive_scene.projection import FAR, project, project_homogeneous
from reindrive_scene.render.sources import Source
from reindrive_scene.sampling import DROPPED, STILL, carry
from reindrive_scene.threads import kernel, threaded
from reindrive_scene.views import HALO, STRAY

SAME_SURFACE = 0.06
"""Relative difference in depth."""
SLACK = 1.5e-3
"""In inverse depth, for far things, whose depth is loose and hardly matters."""
MAX_SPLAT = 12


def warp_layer(source: Source, target: Canvas) -> tuple[Array, Array]:
    """The source's inverse depth and owners as the target sees them; zero where it has nothing to show."""
    geometry, view = source.geometry, source.view
    step = max(int(view.map_camera.fx / target.camera.fx), 1)
    points, owners = (np.ascontiguousarray(each[..., ::step, ::step]) for each in (geometry.points, geometry.owners))
    layer, labels = np.zeros_like(target.inverse_depth), np.zeros_like(target.instances)
    scale = step * target.camera.fx / view.map_camera.fx
    motions = source.motions_in(view.world_from_camera)
    _warp(target.projector(view.world_from_camera), points, owners, source.slots, motions, scale, layer, labels)
    return layer, labels


def settle_depth(
    rough: Canvas, sources: Sequence[Source], warped: Sequence[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Inverse depth and owners. `rough`, drawn from the points, has recorded actors' numbers for instances."""
    layers = np.stack([*(layer for layer, _ in warped), rough.inverse_depth]).reshape(len(warped) + 1, -1)
    labels = np.stack([*(label for _, label in warped), rough.instances]).reshape(layers.shape)
    weights = np.array([*(source.weight for source in sources), 1e-4], np.float32)
    inverse_depth, owners = np.full(layers.shape[1], FAR), np.zeros(layers.shape[1], np.uint16)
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
        while len(pixels := _nearest(layers, labels, weights, pixels, inverse_depth, owners)):
            points = np.vstack([rays[:, pixels], np.ones(len(pixels), np.float32), inverse_depth[pixels]])
            votes = np.zeros(len(pixels), np.float32)
            for source, packed, motions in judges:
                moved, slots = points.copy(), source.slots[owners[pixels]]
                carry(moved, slots, motions, len(pixels))
                _vote(project_homogeneous(packed, moved), slots, source.geometry.inverse_depth, source.weight, votes)
            pixels = pixels[votes < 0]
            _strike_out(layers, pixels, inverse_depth)

    list(threaded(settle, np.array_split(np.arange(layers.shape[1]), 2)))
    return inverse_depth.reshape(rough.inverse_depth.shape), owners.reshape(rough.inverse_depth.shape)


@kernel
def _warp(
    packed: Array, points: Array, owners: Array, slots: Array, motions: Array, scale: float, layer: Array, labels: Array
) -> None:
    rows, columns = owners.shape
    height, width = layer.shape
    line, line_slots = np.empty((4, columns), np.float32), np.empty((3, columns), np.uint16)
    lines = np.empty((3, 3, columns), np.float32)
    half, reach = np.float32(0.5), np.float32(0.62)
    for ahead in range(rows + 1):
        if ahead < rows:
            for column in range(columns):
                line_slots[ahead % 3, column] = slots[owners[ahead, column]]
            for axis in range(4):
                for column in range(columns):
                    line[axis, column] = points[axis, ahead, column]
            carry(line, line_slots[ahead % 3], motions, columns)
            project(packed, line, lines[ahead % 3], columns)
        row = ahead - 1
        if row < 0:
            continue
        up, down = max(row - 1, 0), min(row + 1, rows - 1)
        here, above, below, depths, kinds = (
            lines[row % 3],
            lines[up % 3],
            lines[down % 3],
            points[3],
            line_slots[row % 3],
        )
        for column in range(columns):
            u, v, w = here[0, column], here[1, column], here[2, column]
            if kinds[column] == DROPPED or not (
                w > 0 and -MAX_SPLAT < u < width + MAX_SPLAT and -MAX_SPLAT < v < height + MAX_SPLAT
            ):
                continue
            # Each pixel is a parallelogram spanned towards whichever neighbours continue its surface.
            own = depths[row, column]
            limit, size = np.float32(SAME_SURFACE) * own + np.float32(SLACK), np.float32(scale) * w / own
            au, av, aw, bu, bv, bw = size, np.float32(0), np.float32(0), np.float32(0), size, np.float32(0)
            left, right = max(column - 1, 0), min(column + 1, columns - 1)
            other = (
                right
                if column == 0 or (right > column and abs(depths[row, right] - own) <= abs(depths[row, left] - own))
                else left
            )
            if abs(depths[row, other] - own) < limit and kinds[other] == kinds[column] and here[2, other] > 0:
                au, av, aw = here[0, other] - u, here[1, other] - v, here[2, other] - w
            lower = row == 0 or (down > row and abs(depths[down, column] - own) <= abs(depths[up, column] - own))
            beside, other = (below, down) if lower else (above, up)
            if (
                abs(depths[other, column] - own) < limit
                and line_slots[other % 3, column] == kinds[column]
                and beside[2, column] > 0
            ):
                bu, bv, bw = beside[0, column] - u, beside[1, column] - v, beside[2, column] - w
            wide = min(max(reach * (abs(au) + abs(bu)), half), np.float32(MAX_SPLAT))
            tall = min(max(reach * (abs(av) + abs(bv)), half), np.float32(MAX_SPLAT))
            area = au * bv - av * bu
            slope_u = slope_v = np.float32(0)
            if abs(area) > np.float32(0.05):
                slope_u, slope_v = (aw * bv - av * bw) / area, (au * bw - aw * bu) / area
            owner = owners[row, column]
            label = 0 if owner & HALO or owner == STRAY else owner
            first, last = max(int(u - wide + 33) - 32, 0), min(int(u + wide + 33) - 32, width)
            for y in range(max(int(v - tall + 33) - 32, 0), min(int(v + tall + 33) - 32, height)):
                x = first
                while x < last:
                    at = np.uint64(y), np.uint64(x)
                    nearness = w + min(
                        max(slope_u * (np.float32(x) - u) + slope_v * (np.float32(y) - v), -half * w), limit
                    )
                    if nearness > layer[at]:
                        layer[at], labels[at] = nearness, label
                    x += 1


@kernel
def _nearest(layers: Array, labels: Array, weights: Array, pixels: Array, inverse_depth: Array, owners: Array) -> Array:
    """Write each pixel's nearest surface, averaged over the layers that hold it. Return the pixels in dispute."""
    disputed, count = np.empty_like(pixels), 0
    for pixel in pixels:
        nearest = np.float32(0)
        for layer in range(len(layers)):
            nearest = max(nearest, layers[layer, pixel])
        if nearest == 0:
            continue
        floor = nearest * np.float32(1 - SAME_SURFACE) - np.float32(SLACK)
        total = agreed = against = heaviest = np.float32(0)
        for layer in range(len(layers)):
            value, weight = layers[layer, pixel], weights[layer]
            if value > 0 and value >= floor:
                total, agreed = total + weight * value, agreed + weight
                if weight > heaviest:
                    heaviest, owners[pixel] = weight, labels[layer, pixel]
            elif value > 0:
                against += weight
        inverse_depth[pixel] = total / agreed
        disputed[count] = pixel
        count += against > np.float32(0.5) * agreed
    return disputed[:count]


@kernel
def _vote(projected: Array, slots: Array, surface: Array, weight: float, votes: Array) -> None:
    height, width = surface.shape
    for i in range(len(votes)):
        u, v, nearness = projected[0, i] + 0.5, projected[1, i] + 0.5, projected[2, i]
        if slots[i] >= STILL and nearness > 0 and 0 <= u < width and 0 <= v < height:
            gap, limit = nearness - surface[int(v), int(u)], SAME_SURFACE * nearness + SLACK
            if gap > limit:
                votes[i] -= weight
            elif gap > -limit:
                votes[i] += weight


@kernel
def _strike_out(layers: Array, pixels: Array, inverse_depth: Array) -> None:
    for pixel in pixels:
        for layer in range(len(layers)):
            if layers[layer, pixel] >= inverse_depth[pixel] * np.float32(0.999):
                layers[layer, pixel] = 0

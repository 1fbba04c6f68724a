"""The rasteriser run backwards: from a loss's gradient at each pixel to its gradient for each Gaussian and pose."""

import numpy as np

from reindrive_scene.gaussians import (
    COLOUR,
    EVIDENCE,
    OPACITY,
    POSITION,
    ROTATION,
    SCALE,
    SKY,
    SUPPORT,
    Gaussians,
    Role,
    aligned,
)
from reindrive_scene.geometry import Array
from reindrive_scene.render.splatting.footprints import (
    ALPHA,
    INVERSE_DEPTH,
    LABEL,
    RGB,
    ROLES,
    SLOPE,
    TILE,
    Footprint,
    U,
    V,
    Viewpoint,
    centre_of,
    footprint_of,
)
from reindrive_scene.render.splatting.rasteriser import Drawing, Scratch
from reindrive_scene.render.splatting.tiles import (
    AHEAD,
    CLEAR,
    MEAN_DEPTH,
    SIDE,
    TileLists,
    block_offsets,
    blocks_under,
    falloff,
)
from reindrive_scene.render.splatting.vectors import Vector, cross, dot, plus, rotated_back, scaled
from reindrive_scene.support.lanes import (
    BLOCK,
    LANES,
    Lanes,
    any_lane,
    every,
    load,
    load_block,
    most,
    prefetch,
    store,
    totals,
    transpose,
    where,
)
from reindrive_scene.support.threads import inline_kernel, lean_kernel

_FIRST_MOMENTS, _SECOND_MOMENTS, _LOG_ALPHA, _RGB, _DEPTH, _WEIGHT = 0, 2, 5, 6, 9, 12
"""A splat's sums over its pixels: of the gradient by its quadratic form, times dx and dy and then their products; of
that by its colour; of that by its depth, times 1, dx and dy; and of its weight."""
STREET_SHARE = CLEAR + 1
"""The plane after the gradients: how much of each pixel's reaches what is not an actor's own surface. Within the
outline of a person or rider none does, and it holds their mark, which is negative."""
_LEFT, _BEHIND = CLEAR, STREET_SHARE + 1
_FIRST_ACTOR = (SKY + 2) * ROLES
MASK_PULL, FIGURE_PULL = 0.15, 0.05
"""On the opacity of an actor outside its mask, and on that of a person or rider inside theirs."""
BEYOND_FIGURE = 0.3
"""The share of the gradient from outside their outline that reaches them. With it all, they paint the street."""
UNTOUCHED = 1e-3


def backpropagate(
    model: Gaussians, viewpoint: Viewpoint, drawing: Drawing, by_planes: Array, figure_marks: Array, scratch: Scratch
) -> tuple[Array, Array]:
    """From the gradient by a drawing's first five planes, with `STREET_SHARE`, those by its groups and its slots.

    `figure_marks` are by body, and 0 for what is no person or rider.
    A group's has the layout of the group itself, but is by the logarithms of the scales and of the opacity, and by a
    small turn about the body's axes in place of the quaternion. Its `EVIDENCE` is the pixels that it coloured.
    A pose's is by a small twist of the body in the camera's frame.
    """
    sums = scratch("sums", len(drawing.splats), LANES)
    sums[:] = 0
    blocks = aligned(SIDE * SIDE, _BEHIND + 1, LANES)
    marks = np.zeros(len(viewpoint.camera_from_bodies), np.float32)
    marks[viewpoint.slots] = figure_marks
    _sum_over_pixels(drawing.splats, drawing.lists, drawing.planes, by_planes, marks, blocks, sums)
    by_poses = np.zeros((len(viewpoint.camera_from_bodies), LANES), np.float32)
    _chain(model.groups, model.pages, viewpoint, drawing.groups, drawing.pages, sums, by_poses)
    return sums[:-1].reshape(-1, LANES, LANES), by_poses[:, :6]


@lean_kernel
def _sum_over_pixels(
    splats: Array, lists: TileLists, planes: Array, by_planes: Array, marks: Array, blocks: Array, sums: Array
) -> None:
    across, down = block_offsets()
    zero = every(0)
    for tile in range(len(lists.starts)):
        left, top = tile % lists.columns * TILE, tile // lists.columns * TILE
        # What lies behind a splat is the finished pixel less all up to it, so this too can go from near to far.
        for block in range(SIDE * SIDE):
            row, column, behind = top + block // SIDE * BLOCK, left + block % SIDE * BLOCK, zero
            for plane in range(CLEAR + 1):
                gradient = load_block(by_planes, (plane, row, column))
                behind += gradient * load_block(planes, (plane, row, column))
                store(blocks, (block, plane), gradient if plane < CLEAR else every(1))
            store(blocks, (block, _BEHIND), behind)
            store(blocks, (block, STREET_SHARE), load_block(by_planes, (STREET_SHARE, row, column)))
        for entry in range(lists.starts[tile], lists.stops[tile]):
            splat, later = lists.splats[np.uint64(entry)], lists.splats[np.uint64(entry + AHEAD)]
            prefetch(splats, later)
            prefetch(sums, later)
            first_column, last_column, row, last_row = blocks_under(splats, splat, left, top)
            from_left, from_top = across + left - splats[splat, U], down + top - splats[splat, V]
            colour = every(splats[splat, RGB]), every(splats[splat, RGB + 1]), every(splats[splat, RGB + 2])
            label = int(splats[splat, LABEL])
            is_actor = (label >= _FIRST_ACTOR) & ((label % ROLES == Role.SOLID) | (label % ROLES == Role.COMPLETED))
            own_share = every(is_actor * 1)
            mark = marks[label // ROLES]
            is_figure = is_actor & (mark < 0)
            x = y = xx = xy = yy = log_alpha = weights = zero
            by_colour = by_depth = (zero, zero, zero)
            column = first_column
            while row <= last_row:
                block, dx, dy = row * SIDE + column, from_left + BLOCK * column, from_top + BLOCK * row
                clear, share = load(blocks, (block, _LEFT)), falloff(splats, splat, dx, dy)
                slope = share * splats[splat, ALPHA]
                alpha = share * slope
                weight = clear * alpha
                depth = splats[splat, INVERSE_DEPTH] + splats[splat, SLOPE] * dx + splats[splat, SLOPE + 1] * dy
                of_colour = load(blocks, (block, 0)), load(blocks, (block, 1)), load(blocks, (block, 2))
                of_depth = load(blocks, (block, MEAN_DEPTH))
                own = dot(colour, of_colour) + depth * of_depth
                behind = load(blocks, (block, _BEHIND)) - weight * own
                store(blocks, (block, _BEHIND), behind)
                store(blocks, (block, _LEFT), clear - weight)

                of_street = load(blocks, (block, STREET_SHARE))
                by_alpha = clear * own - behind / (1 - alpha)
                if is_figure:
                    # Its outline is sure, so it fills that and draws back from all else, even where colours are alike.
                    inside = abs(of_street - mark) < 0.5
                    log_alpha -= where(inside, FIGURE_PULL * weight, 0)
                    by_alpha = where(inside, by_alpha, BEYOND_FIGURE * by_alpha + MASK_PULL * clear)
                    weight = where(inside, weight, BEYOND_FIGURE * weight)
                else:
                    counted = most(of_street, own_share)
                    by_alpha, weight = counted * by_alpha, counted * weight
                    # An actor fades outside its mask, unless the colours there need it.
                    log_alpha += MASK_PULL * own_share * most(of_street, 0) * weight
                by_form = -2 * by_alpha * slope
                along_x, along_y = by_form * dx, by_form * dy
                x, y, xx, xy, yy = x + along_x, y + along_y, xx + along_x * dx, xy + along_x * dy, yy + along_y * dy
                log_alpha += by_alpha * alpha
                weights += weight
                by_colour = plus(by_colour, scaled(of_colour, weight))
                by_depth = plus(by_depth, scaled((every(1), dx, dy), weight * of_depth))
                row, column = (row + 1, first_column) if column == last_column else (row, column + 1)
            found = totals((x, y, xx, xy, yy, log_alpha) + by_colour + by_depth + (weights,))  # noqa: RUF005
            store(sums, splat, load(sums, splat) + found)


@lean_kernel
def _chain(
    groups: Array, pages: Array, viewpoint: Viewpoint, numbers: Array, owners: Array, sums: Array, by_poses: Array
) -> None:
    """Turn each group's sixteen rows of `sums` into its gradient, in place."""
    poses = viewpoint.camera_from_bodies
    for index in range(len(numbers)):
        first = index * LANES
        transpose(sums, first)
        weight = load(sums, first + _WEIGHT)
        touched = weight > UNTOUCHED
        store(sums, first + EVIDENCE, where(touched, weight, 0))
        if not any_lane(touched):
            continue
        group, slot = numbers[index], viewpoint.slots[pages[owners[index]].body]
        seen = footprint_of(groups, group, viewpoint, slot, centre_of(groups, group, viewpoint, slot))
        force, by_axes = _by_geometry(seen, sums, first)
        torque = plus(
            plus(cross(seen.axes[0], by_axes[0]), cross(seen.axes[1], by_axes[1])), cross(seen.axes[2], by_axes[2])
        )
        force, torque = _only(touched, force), _only(touched, torque)
        store(by_poses, slot, load(by_poses, slot) + totals(plus(torque, cross(seen.centre, force)) + force))

        log_alpha, by_colour = load(sums, first + _LOG_ALPHA), _sums(sums, first + _RGB)
        by_position, by_turn = rotated_back(poses, slot, force), rotated_back(poses, slot, torque)
        store(sums, first + OPACITY, log_alpha)
        for axis in range(3):
            store(sums, first + POSITION + axis, by_position[axis])
            store(sums, first + SCALE + axis, where(touched, dot(seen.axes[axis], by_axes[axis]), 0))
            store(sums, first + ROTATION + axis, by_turn[axis])
            store(sums, first + COLOUR + axis, by_colour[axis])


@inline_kernel
def _only(touched: Lanes, vector: Vector) -> Vector:
    return where(touched, vector[0], 0), where(touched, vector[1], 0), where(touched, vector[2], 0)


@inline_kernel
def _sums(sums: Array, first: int) -> Vector:
    return load(sums, first), load(sums, first + 1), load(sums, first + 2)


@inline_kernel
def _by_geometry(seen: Footprint, sums: Array, first: int) -> tuple[Vector, tuple[Vector, Vector, Vector]]:
    """`footprint_of` backwards: the gradient by the centre and by the three axes, in the camera's frame.

    The lens's slopes count as constant over a step, as does the instant at which a rolling shutter exposes it.
    """
    kxx, kxy, kyy = seen.conic
    x, y = load(sums, first + _FIRST_MOMENTS) / SUPPORT, load(sums, first + _FIRST_MOMENTS + 1) / SUPPORT
    xx, xy, yy = scaled(_sums(sums, first + _SECOND_MOMENTS), every(1 / SUPPORT))
    by_depth, by_slope_x, by_slope_y = _sums(sums, first + _DEPTH)
    by_u = -2 * (kxx * x + kxy * y) - seen.slope[0] * by_depth
    by_v = -2 * (kxy * x + kyy * y) - seen.slope[1] * by_depth

    # Through the inverse, by which both the conic and the slope depend on the covariance.
    by_with_across, by_with_down = kxx * by_slope_x + kxy * by_slope_y, kxy * by_slope_x + kyy * by_slope_y
    upper, lower = (kxx * xx + kxy * xy, kxx * xy + kxy * yy), (kxy * xx + kyy * xy, kxy * xy + kyy * yy)
    by_xx = -2 * (upper[0] * kxx + upper[1] * kxy + by_with_across * seen.slope[0])
    by_yy = -2 * (lower[0] * kxy + lower[1] * kyy + by_with_down * seen.slope[1])
    by_xy = -2 * (upper[0] * kxy + upper[1] * kyy) - by_with_across * seen.slope[1] - by_with_down * seen.slope[0]
    by_across = plus(plus(scaled(seen.across, by_xx), scaled(seen.down, by_xy)), scaled(seen.deep, by_with_across))
    by_down = plus(plus(scaled(seen.across, by_xy), scaled(seen.down, by_yy)), scaled(seen.deep, by_with_down))
    by_deep = plus(scaled(seen.across, by_with_across), scaled(seen.down, by_with_down))

    w, lens = seen.inverse_depth, seen.lens
    by_xs = scaled(plus(scaled(by_across, lens[0]), scaled(by_down, lens[2])), w)
    by_ys = scaled(plus(scaled(by_across, lens[1]), scaled(by_down, lens[3])), w)
    by_zs = plus(plus(scaled(by_xs, -seen.a), scaled(by_ys, -seen.b)), scaled(by_deep, -w * w))
    zs = seen.axes[0][2], seen.axes[1][2], seen.axes[2][2]
    by_a = lens[0] * by_u + lens[2] * by_v - dot(by_xs, zs)
    by_b = lens[1] * by_u + lens[3] * by_v - dot(by_ys, zs)
    by_log_w = dot(by_across, seen.across) + dot(by_down, seen.down) + 2 * dot(by_deep, seen.deep) + by_depth * w
    force = by_a * w, by_b * w, -w * (by_a * seen.a + by_b * seen.b + by_log_w)
    return force, ((by_xs[0], by_ys[0], by_zs[0]), (by_xs[1], by_ys[1], by_zs[1]), (by_xs[2], by_ys[2], by_zs[2]))

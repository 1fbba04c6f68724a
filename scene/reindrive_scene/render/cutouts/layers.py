"""Sum the warped cut-outs of one actor, and lay them over a canvas."""

from typing import NamedTuple

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.support.threads import f32, inline_kernel, lean_kernel

OPACITY, TAKEN, SUMS = 3, 4, 5
"""After a pixel's colours times their opacity: that opacity, and the share of the pixel that cut-outs account for."""


class Planes(NamedTuple):
    """A window of a canvas."""

    inverse_depth: Array
    instances: Array
    rgb: Array


@inline_kernel
def _between(nodes: Array, row: int, column: int, down: float, across: float, channel: int) -> float:
    a, b = nodes[row, column, channel], nodes[row, column + 1, channel]
    c, d = nodes[row + 1, column, channel], nodes[row + 1, column + 1, channel]
    upper, lower = a + across * (b - a), c + across * (d - c)
    return upper + down * (lower - upper)


@inline_kernel
def _cubic(t: float) -> tuple[float, float, float, float]:
    """Weights that keep a photograph as sharp as it was."""
    a, rest = f32(-0.6), f32(1) - t
    return (
        a * t * rest * rest,
        f32(1) + t * t * ((a + f32(2)) * t - a - f32(3)),
        f32(1) + rest * rest * ((a + f32(2)) * rest - a - f32(3)),
        a * rest * t * t,
    )


@inline_kernel
def _exposed(value: float, gain: float, offset: float) -> float:
    """What was burnt out was brighter than white, so it stays white in a little less light."""
    burnt = min(max(value - f32(240), f32(0)), f32(15)) * min(max(f32(15) - f32(15) * gain, f32(0)), f32(3))
    return min((value + burnt) * gain + offset, f32(255))


@lean_kernel
def add_layer(sums: Array, words: Array, nodes: Array, step: int, tone: Array, start: int, stop: int) -> None:
    """`words` are a cut-out's pixels. `nodes` hold the column and row in it, and its share."""
    height, width = words.shape
    per_step = f32(1 / step)
    for row in range(start, stop):
        i, down = row // step, f32(row % step) * per_step
        for j in range(nodes.shape[1] - 1):
            if max(nodes[i, j, 2], nodes[i, j + 1, 2], nodes[i + 1, j, 2], nodes[i + 1, j + 1, 2]) < 0.004:
                continue
            for column in range(j * step, min(j * step + step, sums.shape[1])):
                across = f32(column - j * step) * per_step
                u, v = _between(nodes, i, j, down, across, 0), _between(nodes, i, j, down, across, 1)
                share = _between(nodes, i, j, down, across, 2)
                sums[row, column, TAKEN] += share
                if not (1 <= u < width - 2 and 1 <= v < height - 2):
                    continue
                x, y = int(u), int(v)
                if (words[y, x] | words[y, x + 1] | words[y + 1, x] | words[y + 1, x + 1]) >> 24 == 0:
                    continue
                sideways, downwards = _cubic(u - f32(x)), _cubic(v - f32(y))
                red = green = blue = opacity = f32(0)
                for dy in range(4):
                    for dx in range(4):
                        word, weight = words[np.uint64(y + dy - 1), np.uint64(x + dx - 1)], sideways[dx] * downwards[dy]
                        red += weight * f32(word & 255)
                        green += weight * f32(word >> 8 & 255)
                        blue += weight * f32(word >> 16 & 255)
                        opacity += weight * f32(word >> 24)
                share *= min(max(opacity * f32(1 / 255), f32(0)), f32(1))
                for channel, value in enumerate((red, green, blue)):
                    sums[row, column, channel] += share * _exposed(value, tone[0, channel], tone[1, channel])
                sums[row, column, OPACITY] += share


@lean_kernel
def lay_over(
    now: Planes, before: Planes, sums: Array, nodes: Array, step: int, instance: int, start: int, stop: int
) -> None:
    """`now` may hold the actor's mesh, which stays where cut-outs leave a share of a pixel, and `before` does not.

    `nodes` hold the actor's inverse depth, the metres behind another surface at which it still shows, and from 0
    to 1 how surely it is only the road under it, which may darken the canvas but not brighten it.
    """
    per_step = f32(1 / step)
    for row in range(start, stop):
        i, down = row // step, f32(row % step) * per_step
        for column in range(sums.shape[1]):
            taken, opacity = min(sums[row, column, TAKEN], f32(1)), sums[row, column, OPACITY]
            behind = before.inverse_depth[row, column]
            meshed = now.inverse_depth[row, column] > behind
            if taken <= 0 or (opacity <= 0 and not meshed and len(now.rgb) == 0):
                continue
            j, across = column // step, f32(column % step) * per_step
            inverse_depth = _between(nodes, i, j, down, across, 0)
            if not meshed and behind * (1 - _between(nodes, i, j, down, across, 1) * inverse_depth) > inverse_depth:
                continue
            road = _between(nodes, i, j, down, across, 2)
            if opacity + (1 - taken) * meshed > 0.5 and (meshed or road < 0.4):
                now.instances[row, column] = instance
                if not meshed:
                    now.inverse_depth[row, column] = max(inverse_depth, behind * f32(1.001))
            else:
                now.instances[row, column], now.inverse_depth[row, column] = before.instances[row, column], behind
            for channel in range(3 if len(now.rgb) else 0):
                rest = (1 - taken) * now.rgb[row, column, channel] + (taken - opacity) * before.rgb[
                    row, column, channel
                ]
                value = sums[row, column, channel] + rest
                value -= road * max(value - before.rgb[row, column, channel], 0)
                now.rgb[row, column, channel] = int(min(max(value + 0.5, 0), 255))

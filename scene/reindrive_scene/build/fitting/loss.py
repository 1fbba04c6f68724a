"""How far a drawing is from a recorded image and its depth, and the gradient of that."""

from typing import NamedTuple

import numpy as np

from reindrive_scene.build.fitting.gradients import STREET_SHARE
from reindrive_scene.geometry import Array
from reindrive_scene.render.splatting.rasteriser import Scratch
from reindrive_scene.render.splatting.tiles import CLEAR, MEAN_DEPTH
from reindrive_scene.render.splatting.vectors import clamped
from reindrive_scene.support.lanes import LANES, Lanes, every, load, most, store, total, where
from reindrive_scene.support.threads import inline_kernel, lean_kernel

USED, ANCHOR, SUBJECT = 3, 4, 5
"""The planes of a target's `pixels`, after red, green and blue: 1 where a pixel counts, its depth's weight, and what it
shows. What an actor always hid would otherwise take on its colours, and become its ghost."""
OF_ACTOR, OF_STREET = 254, 255
"""Subjects. Each person and rider has a lower one of their own, as far as those go round."""
BURNT_OUT = 250 / 255
THINNEST = 0.2
"""Less opacity than this is not divided out of a pixel."""
FAR_SLACK = 0.02
"""Errors of depth count in proportion, until inverse depth is as small as this."""


class Weights(NamedTuple):
    """Each error counts by its square up to a tolerance, and in proportion beyond it."""

    colour_tolerance: float = 0.04
    edges: float = 0.5
    """Of the errors in the differences between neighbouring pixels, which place texture better than colours do."""
    edge_tolerance: float = 0.02
    depth: float = 0.5
    depth_tolerance: float = 0.03
    gaps: float = 0.15


class Target(NamedTuple):
    """A recorded image on its map's grid, padded to whole tiles."""

    pixels: Array
    inverse_depth: Array
    radii: Array
    """Each pixel's squared distance from the optical axis, which is 1 at the farthest corner."""


def loss_gradient(
    planes: Array, target: Target, gain: Array, vignette: Array, weights: Weights, scratch: Scratch
) -> tuple[Array, Array]:
    """By the drawing's planes, as `backpropagate` takes it, and by each colour's log gain and two vignetting terms."""
    height, width = target.radii.shape
    errors, by_planes = (
        scratch("errors", 3, height + 2, width + 2),
        scratch("by planes", STREET_SHARE + 1, height, width),
    )
    errors[:, [0, -1]] = errors[:, :, [0, -1]] = np.nan
    by_exposure = np.zeros((3, 3), np.float32)
    exposure = np.column_stack([gain, vignette]).astype(np.float32)
    _errors(planes, target, exposure, errors)
    _gradient(planes, target, exposure, weights, errors, by_planes, by_exposure)
    return by_planes, by_exposure


@inline_kernel
def _shading(exposure: Array, channel: int, radius: Lanes) -> Lanes:
    return exposure[channel, 0] * (1 + radius * (exposure[channel, 1] + radius * exposure[channel, 2]))


@inline_kernel
def _pull(error: Lanes, tolerance: float) -> Lanes:
    """An error that is NaN, of a pixel that does not count, pulls neither way."""
    return where(abs(error) >= 0, clamped(error / tolerance, every(-1), every(1)), 0)


@lean_kernel
def _errors(planes: Array, target: Target, exposure: Array, errors: Array) -> None:
    height, width = target.radii.shape
    for row in range(height):
        for column in range(0, width, LANES):
            scale = 1 / most(1 - load(planes, (CLEAR, row, column)), THINNEST)
            radius, used = load(target.radii, (row, column)), load(target.pixels, (USED, row, column)) > 0
            for channel in range(3):
                wanted = load(target.pixels, (channel, row, column)) / 255
                error = load(planes, (channel, row, column)) * scale * _shading(exposure, channel, radius) - wanted
                # What was burnt out may be any brighter.
                error = where((wanted > BURNT_OUT) & (error > 0), 0, error)
                store(errors, (channel, row + 1, column + 1), where(used, error, np.nan))


@lean_kernel
def _gradient(
    planes: Array,
    target: Target,
    exposure: Array,
    weights: Weights,
    errors: Array,
    by_planes: Array,
    by_exposure: Array,
) -> None:
    height, width = target.radii.shape
    for row in range(height):
        for column in range(0, width, LANES):
            clear, used = load(planes, (CLEAR, row, column)), load(target.pixels, (USED, row, column))
            scale = 1 / most(1 - clear, THINNEST)
            depth = load(planes, (MEAN_DEPTH, row, column)) * scale
            wanted = load(target.inverse_depth, (row, column))
            anchor = load(target.pixels, (ANCHOR, row, column)) * (weights.depth / 255)
            by_depth = (
                anchor * _pull((depth - wanted) / (wanted + FAR_SLACK), weights.depth_tolerance) / (wanted + FAR_SLACK)
            )
            store(by_planes, (MEAN_DEPTH, row, column), by_depth * scale)
            store(by_planes, (STREET_SHARE, row, column), load(target.pixels, (SUBJECT, row, column)) - OF_ACTOR)
            store(
                by_planes,
                (CLEAR, row, column),
                weights.gaps * used + where(1 - clear > THINNEST, by_depth * depth * scale, 0),
            )
    for channel in range(3):
        by_gain = by_first = by_second = every(0)
        for row in range(height):
            for column in range(0, width, LANES):
                error, edges = load(errors, (channel, row + 1, column + 1)), every(0)
                for down, across in ((0, 1), (2, 1), (1, 0), (1, 2)):
                    edges += _pull(error - load(errors, (channel, row + down, column + across)), weights.edge_tolerance)
                by_shown = _pull(error, weights.colour_tolerance) + weights.edges * edges
                clear, radius = load(planes, (CLEAR, row, column)), load(target.radii, (row, column))
                scale = 1 / most(1 - clear, THINNEST)
                colour, by_colour = (
                    load(planes, (channel, row, column)) * scale,
                    by_shown * _shading(exposure, channel, radius),
                )
                store(by_planes, (channel, row, column), by_colour * scale)
                by_clear = where(1 - clear > THINNEST, by_colour * colour * scale, 0)
                store(by_planes, (CLEAR, row, column), load(by_planes, (CLEAR, row, column)) + by_clear)
                by_gain += by_colour * colour
                by_first += by_shown * colour * radius
                by_second += by_shown * colour * radius * radius
        gain = exposure[channel, 0]
        by_exposure[channel, 0] = total(by_gain)
        by_exposure[channel, 1], by_exposure[channel, 2] = gain * total(by_first), gain * total(by_second)

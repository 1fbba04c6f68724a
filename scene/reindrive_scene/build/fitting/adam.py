"""Adam, for parameters of which each step sees only a few."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scene.gaussians import COLOUR, EVIDENCE, FIELDS, OPACITY, POSITION, ROTATION, SCALE, SPACING, Role
from reindrive_scene.geometry import Array
from reindrive_scene.render.splatting.vectors import clamped, cross, dot, load_vector, plus, scaled
from reindrive_scene.support.lanes import Lanes, any_lane, every, load, sqrt, store, where
from reindrive_scene.support.threads import inline_kernel, lean_kernel

MOMENTUM, MEMORY = 0.8, 0.99
DAMPING, COLOUR_DAMPING = 0.01, 0.2
"""A gradient this small, where one pixel's is about 1, gives half a step. So what hardly shows hardly moves."""
_WARMTH = SPACING
"""Where each moment keeps its own correction for having started from zero."""
BRIGHTEST = 2.0
SMALLEST, LARGEST, LONGEST_ON_GROUND = 0.02, 2.5, 24.0
"""Scales, in spacings."""


class Moments(NamedTuple):
    first: Array
    second: Array


def learning_rates() -> Array:
    """By role and field. Positions move in spacings."""
    rates = np.zeros((len(Role), FIELDS), np.float32)
    for roles, position, scale, turn, opacity, colour in (
        ([Role.COMPLETED], 0, 0, 0, 0.15, 0.01),
        ([Role.SOLID], 0.08, 0.03, 0.04, 0.2, 0.015),
        ([Role.GROUND], (0.08, 0.08, 0.01), (0.03, 0.03, 0), (0, 0, 0.01), 0, 0.01),
        ([Role.SHADOW], (0.08, 0.08, 0), (0.03, 0.03, 0), (0, 0, 0.01), 0.15, 0),
        ([Role.SKY], 0, 0, 0, 0, 0.015),
    ):
        for first, rate in ((POSITION, position), (SCALE, scale), (ROTATION, turn), (COLOUR, colour)):
            rates[roles, first : first + 3] = rate
        rates[roles, OPACITY] = opacity
    return rates


class SmallAdam:
    """For poses and exposures, which are few enough for NumPy. A row is stepped when it has a gradient."""

    def __init__(self, count: int, rates: ArrayLike) -> None:
        self._rates = np.asarray(rates)
        self.values, self._first, self._second = np.zeros((3, count, *self._rates.shape))
        self._steps = np.zeros((count,) + (1,) * self._rates.ndim)

    def step(self, rows: int | Array, gradient: Array, pace: float) -> None:
        self._steps[rows] += 1
        self._first[rows] += (1 - MOMENTUM) * (gradient - self._first[rows])
        self._second[rows] += (1 - MEMORY) * (gradient**2 - self._second[rows])
        mean = self._first[rows] / (1 - MOMENTUM ** self._steps[rows])
        spread = np.sqrt(self._second[rows] / (1 - MEMORY ** self._steps[rows]))
        self.values[rows] -= pace * self._rates * mean / (spread + 1)


@inline_kernel
def _exp(x: Lanes) -> Lanes:
    """For a step, which is small."""
    return 1 + x * (1 + 0.5 * x)


@lean_kernel
def step_groups(
    groups: Array,
    moments: Moments,
    pages: Array,
    numbers: Array,
    owners: Array,
    gradients: Array,
    rates: Array,
    share: int,
    shares: int,
) -> None:
    """Step the listed groups by their `backpropagate`d gradients, which this uses up.

    Only one of some `shares` of all groups is stepped, so that as many threads can work at once.
    """
    for index in range(len(numbers)):
        if numbers[index] // 256 % shares != share:
            continue
        evidence = load(gradients, (index, EVIDENCE))
        touched = evidence > 0
        if not any_lane(touched):
            continue
        group, role = numbers[index], pages[owners[index]].role
        spacing, opacity = load(groups, (group, SPACING)), load(groups, (group, OPACITY))
        store(groups, (group, EVIDENCE), load(groups, (group, EVIDENCE)) + evidence)
        store(gradients, (index, OPACITY), load(gradients, (index, OPACITY)) * (1 - opacity))
        for axis in range(3):
            store(gradients, (index, POSITION + axis), load(gradients, (index, POSITION + axis)) * spacing)

        quick, slow = where(touched, 1 - MOMENTUM, 0), where(touched, 1 - MEMORY, 0)
        first_warmth, second_warmth = load(moments.first, (group, _WARMTH)), load(moments.second, (group, _WARMTH))
        first_warmth, second_warmth = (
            first_warmth + quick * (1 - first_warmth),
            second_warmth + slow * (1 - second_warmth),
        )
        store(moments.first, (group, _WARMTH), first_warmth)
        store(moments.second, (group, _WARMTH), second_warmth)
        of_first, of_second = where(touched, -1 / first_warmth, 0), where(touched, 1 / second_warmth, 0)
        for field in range(SPACING):
            gradient, damping = load(gradients, (index, field)), COLOUR_DAMPING if field >= COLOUR else DAMPING
            first, second = load(moments.first, (group, field)), load(moments.second, (group, field))
            first, second = first + quick * (gradient - first), second + slow * (gradient * gradient - second)
            store(moments.first, (group, field), first)
            store(moments.second, (group, field), second)
            store(
                gradients, (index, field), rates[role, field] * first * of_first / (sqrt(second * of_second) + damping)
            )

        largest = spacing * (LONGEST_ON_GROUND if role == Role.GROUND or role == Role.SHADOW else LARGEST)
        for axis in range(3):
            position = load(groups, (group, POSITION + axis)) + spacing * load(gradients, (index, POSITION + axis))
            scale = load(groups, (group, SCALE + axis)) * _exp(load(gradients, (index, SCALE + axis)))
            colour = load(groups, (group, COLOUR + axis)) + load(gradients, (index, COLOUR + axis))
            store(groups, (group, POSITION + axis), position)
            store(groups, (group, SCALE + axis), clamped(scale, SMALLEST * spacing, largest))
            store(groups, (group, COLOUR + axis), clamped(colour, every(0), every(BRIGHTEST)))
        raised = opacity * _exp(load(gradients, (index, OPACITY)))
        store(groups, (group, OPACITY), clamped(raised / (1 - opacity + raised), every(0), every(0.99)))

        half_turn = scaled(load_vector(gradients, index, ROTATION), every(0.5))
        w, vector = load(groups, (group, ROTATION)), load_vector(groups, group, ROTATION + 1)
        w, vector = w - dot(half_turn, vector), plus(plus(vector, scaled(half_turn, w)), cross(half_turn, vector))
        norm = 1 / sqrt(w * w + dot(vector, vector) + 1e-12)
        store(groups, (group, ROTATION), w * norm)
        for axis in range(3):
            store(groups, (group, ROTATION + 1 + axis), vector[axis] * norm)

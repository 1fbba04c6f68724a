"""The plane curves that reference lines are made of, and the piecewise cubics that profiles are."""

import cmath
import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

Coefficients = tuple[float, float, float, float]


class Cubics:
    """A function of s, made of cubics that each begin at their own s. Without any it is zero."""

    def __init__(self, pieces: Iterable[tuple[float, Coefficients]] = ()) -> None:
        ordered = sorted(pieces, key=lambda piece: piece[0]) or [(0.0, (0.0, 0.0, 0.0, 0.0))]
        self._starts = [start for start, _ in ordered]
        self._coefficients = [coefficients for _, coefficients in ordered]
        first = self._coefficients[0][0]
        self.constant = first if all(c == (first, 0, 0, 0) for c in self._coefficients) else None

    def at(self, s: float) -> tuple[float, float]:
        """The value and its slope."""
        if self.constant is not None:
            return self.constant, 0.0
        index = max(bisect_right(self._starts, s) - 1, 0)
        a, b, c, d = self._coefficients[index]
        p = s - self._starts[index]
        return a + p * (b + p * (c + p * d)), b + p * (2 * c + 3 * p * d)


class PlaneCurve(Protocol):
    def at(self, distance: float, /) -> tuple[float, float, float, float]:
        """x, y, heading and curvature at a distance from the curve's start."""


class Line:
    def __init__(self, x: float, y: float, heading: float) -> None:
        self._x, self._y, self._heading = x, y, heading
        self._cos, self._sin = math.cos(heading), math.sin(heading)

    def at(self, distance: float) -> tuple[float, float, float, float]:
        return self._x + distance * self._cos, self._y + distance * self._sin, self._heading, 0.0


@dataclass
class Arc:
    x: float
    y: float
    heading: float
    curvature: float

    def at(self, distance: float) -> tuple[float, float, float, float]:
        # By the chord, which stays exact for the slightest curvature.
        half = distance * self.curvature / 2
        chord = distance * math.sin(half) / half if half else distance
        aim = self.heading + half
        return self.x + chord * math.cos(aim), self.y + chord * math.sin(aim), aim + half, self.curvature


class Spiral:
    """Fresnel's integrals, by the Faddeeva function. Unlike their plain form it stays exact where nearly an arc."""

    def __init__(self, x: float, y: float, heading: float, curvature: float, rate: float) -> None:
        from scipy.special import wofz  # Slow to import, and many roads have no spiral.

        self._faddeeva = wofz
        self._start = complex(x, y)
        self._heading, self._curvature, self._rate = heading, curvature, rate
        self._root = cmath.sqrt(-0.5j * rate)

    def at(self, distance: float) -> tuple[float, float, float, float]:
        heading = self._heading + distance * (self._curvature + distance * self._rate / 2)
        curvature = self._curvature + distance * self._rate
        # The function is bounded on one side of the point of no curvature, so that side is used.
        root = self._root * math.copysign(1, (self._curvature + curvature) * self._rate)
        first = cmath.rect(1, self._heading) * complex(self._faddeeva(1j * root * self._curvature / self._rate))
        last = cmath.rect(1, heading) * complex(self._faddeeva(1j * root * curvature / self._rate))
        point = self._start + (first - last) * math.sqrt(math.pi) / (2 * root)
        return point.real, point.imag, heading, curvature


def clothoid(x: float, y: float, heading: float, start: float, end: float, length: float) -> PlaneCurve:
    """The simplest curve whose curvature goes evenly from `start` to `end`."""
    if length > 1e-9 and abs(end - start) > 1e-12:
        return Spiral(x, y, heading, start, (end - start) / length)
    return Arc(x, y, heading, start) if start else Line(x, y, heading)


@dataclass
class ParametricCubic:
    """Cubics u(p) and v(p) in the axes of the start pose, walked by arc length."""

    x: float
    y: float
    heading: float
    length: float
    u: Coefficients
    v: Coefficients
    p_end: float | None
    """Where p ends, or None if it ends wherever the arc length reaches `length`, as for `poly3`."""

    @cached_property
    def _table(self) -> tuple[list[float], list[float]]:
        p = np.linspace(0, self.length if self.p_end is None else self.p_end, min(int(self.length * 2), 2000) + 17)
        u, v = np.polyval(self.u[::-1], p), np.polyval(self.v[::-1], p)
        distances = np.concatenate([[0.0], np.cumsum(np.hypot(np.diff(u), np.diff(v)))])
        if self.p_end is not None and distances[-1] > 1e-9:
            distances *= self.length / distances[-1]
        return distances.tolist(), p.tolist()

    def at(self, distance: float) -> tuple[float, float, float, float]:
        distances, parameters = self._table
        i = min(max(bisect_right(distances, distance), 1), len(distances) - 1)
        span = distances[i] - distances[i - 1]
        share = (distance - distances[i - 1]) / span if span > 1e-12 else 0.0
        p = parameters[i - 1] + share * (parameters[i] - parameters[i - 1])
        (au, bu, cu, du), (av, bv, cv, dv) = self.u, self.v
        u, v = au + p * (bu + p * (cu + p * du)), av + p * (bv + p * (cv + p * dv))
        u1, v1 = bu + p * (2 * cu + 3 * p * du), bv + p * (2 * cv + 3 * p * dv)
        pace = math.hypot(u1, v1)
        bend = u1 * (2 * cv + 6 * p * dv) - v1 * (2 * cu + 6 * p * du)
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return (
            self.x + u * cos - v * sin,
            self.y + u * sin + v * cos,
            self.heading + math.atan2(v1, u1),
            bend / pace / pace / pace if pace > 1e-9 else 0.0,
        )

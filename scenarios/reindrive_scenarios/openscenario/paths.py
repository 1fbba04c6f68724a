"""A trajectory laid out in the world: a polyline, with a time and a heading for each vertex."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reindrive_scenarios.opendrive.road import RoadPoint
from reindrive_scene.geometry import Array

_CORNER = 2.0
"""Metres either side of a corner over which the heading turns."""


_NOISE = 0.15
"""Metres by which a recorded position may wander while its entity stands."""


class ResolvedPosition(NamedTuple):
    """A position in the world. A height, pitch or roll of None is that of the ground."""

    x: float
    y: float
    z: float | None = None
    heading: float = 0.0
    pitch: float | None = None
    roll: float | None = None
    aimed: bool = False
    """The file gave the heading, so a trajectory keeps it."""
    point: RoadPoint | None = None
    """Set if it was given in road coordinates, which settles the road where several overlap."""
    along: "tuple[Path, float] | None" = None
    """Set if it was given as a distance along a trajectory."""


def _blend(a: float, b: float, share: float) -> float:
    return a + share * math.remainder(b - a, math.tau)


def _directions(places: Sequence[ResolvedPosition], least: float) -> list[float | None]:
    """Of each segment. Short ones are taken together until they have led `least` metres away, and have none before."""
    directions: list[float | None] = []
    anchor = places[0]
    for start, end in itertools.pairwise(places):
        if math.dist(start[:2], end[:2]) > 2 * least:
            anchor = start
        if math.dist(anchor[:2], end[:2]) > least:
            directions.append(math.atan2(end.y - anchor.y, end.x - anchor.x))
            anchor = end
        else:
            directions.append(None)
    return directions


class Path:
    def __init__(
        self,
        places: Sequence[ResolvedPosition],
        times: Sequence[float] | None,
        *,
        closed: bool = False,
        curved: bool = False,
    ) -> None:
        """The places of a `curved` path are samples of a smooth curve, and all have their heading."""
        self.places, self.times, self.closed, self.curved = places, times, closed, curved
        steps = [(b.x - a.x, b.y - a.y) for a, b in itertools.pairwise(places)]
        self.distances = list(itertools.accumulate((math.hypot(*step) for step in steps), initial=0.0))
        self.length = self.distances[-1]
        directions = _directions(places, 1e-6 if curved else _NOISE)
        direction = next((known for known in directions if known is not None), places[0].heading)
        self.tangents = [direction := direction if known is None else known for known in [*directions, None]]
        self.headings = [
            place.heading if place.aimed or curved else tangent
            for place, tangent in zip(places, self.tangents, strict=True)
        ]

    def looped(self) -> "Path":
        """Closed by a straight line back to its start, which a timed path covers at its mean speed."""
        gap = math.dist(self.places[0][:2], self.places[-1][:2])
        if gap < 1e-6:
            return Path(self.places, self.times, closed=True, curved=self.curved)
        times = self.times and [*self.times, self.times[-1] + gap / self.length * (self.times[-1] - self.times[0])]
        return Path([*self.places, self.places[0]], times, closed=True, curved=self.curved)

    def same_as(self, other: "Path") -> bool:
        """Whether both were laid out from one trajectory, as two references to a catalog entry are."""
        return self.length == other.length and self.places[0][:2] == other.places[0][:2]

    def segment_at(self, distance: float) -> tuple[int, float]:
        """The index of a segment and the share of it that lies before a distance along the path."""
        return _bracket(self.distances, distance)

    def distance_of(self, index: int, share: float) -> float:
        return self.distances[index] + share * (self.distances[index + 1] - self.distances[index])

    def place(self, index: int, share: float, *, gradual: bool = False, backwards: bool = False) -> ResolvedPosition:
        """The pose on a segment. The heading turns all along it if `gradual`, and otherwise near its corners.

        Where the file gives no heading, it is the path's own, or its opposite if `backwards`.
        """
        a, b = self.places[index], self.places[index + 1]
        length = self.distances[index + 1] - self.distances[index]
        here, there = self.headings[index], self.headings[index + 1]
        radius, covered = min(_CORNER, length / 2), share * length
        if gradual or self.curved or length < 1e-6:
            heading = _blend(here, there, share)
        elif covered < radius and index:
            heading = _blend(self.headings[index - 1], here, (radius + covered) / (2 * radius))
        elif covered > length - radius:
            last = index == len(self.places) - 2
            heading = _blend(here, there, (covered - length + radius) / (radius if last else 2 * radius))
        else:
            heading = here
        return ResolvedPosition(
            a.x + share * (b.x - a.x),
            a.y + share * (b.y - a.y),
            None if a.z is None or b.z is None else a.z + share * (b.z - a.z),
            heading + math.pi if backwards and not a.aimed else heading,
            None if a.pitch is None or b.pitch is None else _blend(a.pitch, b.pitch, share),
            None if a.roll is None or b.roll is None else _blend(a.roll, b.roll, share),
            a.aimed,
            None,
            (self, self.distances[index] + covered),
        )

    def segment_at_time(self, time: float) -> tuple[int, float]:
        assert self.times is not None
        if time >= self.times[-1]:
            return len(self.times) - 2, 1.0
        return _bracket(self.times, time)

    @cached_property
    def _points(self) -> Array:
        return np.array([complex(place.x, place.y) for place in self.places])

    def project(self, x: float, y: float) -> tuple[float, float]:
        """The distance along the path of the point nearest to (x, y), and how far to its left (x, y) lies."""
        steps, offsets = np.diff(self._points), complex(x, y) - self._points[:-1]
        shares = np.clip((offsets * steps.conj()).real / np.maximum(np.abs(steps) ** 2, 1e-18), 0, 1)
        misses = offsets - shares * steps
        i = int(np.abs(misses).argmin())
        side = (misses[i] * steps[i].conjugate()).imag
        return self.distance_of(i, float(shares[i])), math.copysign(abs(misses[i]), side)


def _bracket(values: Sequence[float], value: float) -> tuple[int, float]:
    index = min(bisect_right(values, value, 1), max(bisect_left(values, values[-1]), 1)) - 1
    span = values[index + 1] - values[index]
    return index, min(max((value - values[index]) / span, 0.0), 1.0) if span > 0 else 0.0

"""One road: its reference line, its surface and its lanes. s runs along the line, and t to its left."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from reindrive_scenarios.opendrive.curves import Cubics, PlaneCurve

DRIVABLE = frozenset(
    {"driving", "entry", "exit", "onramp", "offramp", "connectingramp", "bidirectional", "mwyentry", "mwyexit"}
    | {"sliplane", "bus", "taxi", "hov", "parking"}
)


@dataclass(eq=False)
class Lane:
    id: int
    type: str
    """In lower case."""
    width: Cubics
    border: Cubics | None
    """The t of its outer edge, where the file gives that in place of a width."""
    predecessors: tuple[int, ...]
    successors: tuple[int, ...]
    """Several, where the lane splits."""
    reversed: bool = False
    """Its traffic runs against the way that its side of the road implies."""


class Section:
    """A stretch over which the number of lanes stays the same."""

    def __init__(self, start: float, end: float, lanes: list[Lane]) -> None:
        self.start, self.end = start, end
        self.lanes = {lane.id: lane for lane in sorted(lanes, key=lambda lane: abs(lane.id))}
        self._sides = [[lane for lane in self.lanes.values() if lane.id * side > 0] for side in (-1, 1)]
        self._fixed: dict[int, tuple[float, float, float]] = {0: (0.0, 0.0, 0.0)}
        for side in self._sides:
            for lane in side:
                if lane.border is not None or lane.width.constant is None:
                    break
                self._fixed[lane.id] = self.span(lane.id, start)

    def span(self, lane_id: int, s: float) -> tuple[float, float, float]:
        """A lane's centre, measured from the centre lane, with its slope, and the lane's width."""
        if fixed := self._fixed.get(lane_id):
            return fixed
        sign = 1 if lane_id > 0 else -1
        inner = inner_slope = outer = outer_slope = 0.0
        for lane in self._sides[lane_id > 0]:
            inner, inner_slope = outer, outer_slope
            if lane.border is None:
                width, slope = lane.width.at(s - self.start)
                if width > 0:
                    outer, outer_slope = inner + sign * width, inner_slope + sign * slope
            else:
                outer, outer_slope = lane.border.at(s - self.start)
            if lane.id == lane_id:
                break
        return (inner + outer) / 2, (inner_slope + outer_slope) / 2, abs(outer - inner)


class Link(NamedTuple):
    is_junction: bool
    id: str
    at_start: bool | None
    """Which end of the other road this one touches, if the file says."""


class RoadPoint(NamedTuple):
    road: "Road"
    s: float
    t: float
    lane: int
    offset: float
    """From the lane's centre, along t."""


@dataclass(eq=False, repr=False, kw_only=True)
class Road:
    id: str
    length: float
    junction: str | None
    left_hand: bool
    starts: list[float]
    curves: list[PlaneCurve]
    elevation: Cubics
    superelevation: Cubics
    lane_offset: Cubics
    sections: list[Section]
    predecessor: Link | None
    successor: Link | None
    speed_limits: list[tuple[float, float]]
    """From which s each limit holds, and the limit in m/s."""
    flat: bool = field(init=False)

    def __post_init__(self) -> None:
        self.flat = self.elevation.constant is not None and self.superelevation.constant == 0
        self._section_starts = [section.start for section in self.sections]
        lanes = [lane for section in self.sections for lane in section.lanes.values()]
        self._reversed = {lane.id for lane in lanes} - {lane.id for lane in lanes if not lane.reversed}

    def __repr__(self) -> str:
        return f"Road({self.id!r})"

    def reference(self, s: float) -> tuple[float, float, float, float]:
        """x, y, heading and curvature of the reference line."""
        index = bisect_right(self.starts, s, 1) - 1
        return self.curves[index].at(s - self.starts[index])

    def world(self, s: float, t: float) -> tuple[float, float, float, float]:
        """x, y and z of a point on the surface, and the reference line's heading there."""
        x, y, heading, _ = self.reference(s)
        z = self.elevation.at(s)[0]
        if not self.flat:
            bank = self.superelevation.at(s)[0]
            z, t = z + t * math.sin(bank), t * math.cos(bank)
        return x - t * math.sin(heading), y + t * math.cos(heading), z, heading

    def tilt(self, s: float, turn: float) -> tuple[float, float]:
        """Pitch and roll of something standing on the surface, turned by `turn` from the reference line."""
        if self.flat:
            return 0.0, 0.0
        grade, cross = self.elevation.at(s)[1], math.tan(self.superelevation.at(s)[0])
        cos, sin = math.cos(turn), math.sin(turn)
        return -math.atan(grade * cos + cross * sin), math.atan(cross * cos - grade * sin)

    def project(self, x: float, y: float, near: float) -> tuple[float, float, float]:
        """The s and t of a world point, searched from s = `near`, and how far it lies beyond the road's ends."""
        s = near
        for _ in range(12):
            rx, ry, heading, curvature = self.reference(s)
            cos, sin = math.cos(heading), math.sin(heading)
            ahead, t = (x - rx) * cos + (y - ry) * sin, (y - ry) * cos - (x - rx) * sin
            moved = min(max(s + ahead / max(1 - curvature * t, 0.2), 0.0), self.length)
            if abs(moved - s) < 1e-7:
                break
            s = moved
        if not self.flat:
            t /= max(math.cos(self.superelevation.at(s)[0]), 0.05)
        return s, t, abs(ahead)

    def section_index(self, s: float) -> int:
        return bisect_right(self._section_starts, s, 1) - 1

    def section_at(self, s: float) -> Section:
        return self.sections[bisect_right(self._section_starts, s, 1) - 1]

    def lane_centre(self, lane: int, s: float) -> float:
        """The t of a lane's centre."""
        return self.lane_offset.at(s)[0] + self.section_at(s).span(lane, s)[0]

    def lane_width(self, lane: int, s: float) -> float:
        section = self.section_at(s)
        return section.span(lane, s)[2] if lane in section.lanes else 0.0

    def lane_turn(self, lane: int, s: float) -> float:
        """The angle between a lane's centre line and the reference line, as where lanes widen, shift or bank."""
        (shift, shift_slope), (centre, slope, _) = self.lane_offset.at(s), self.section_at(s).span(lane, s)
        slope += shift_slope
        if not self.flat:
            bank, twist = self.superelevation.at(s)
            slope = slope * math.cos(bank) - (shift + centre) * math.sin(bank) * twist
        return math.atan(slope) if slope else 0.0

    def runs_forward(self, lane: int) -> bool:
        """Whether a lane's traffic moves towards greater s."""
        return lane == 0 or ((lane > 0) == self.left_hand) != (lane in self._reversed)

    def nearest_lane(self, s: float, t: float, *, drivable: bool = False, side: int = 0) -> tuple[int, float]:
        """The lane nearest to a point, and how far outside it the point is.

        `drivable`, and `side` by its sign, narrow the choice as long as some lane is left.
        """
        section = self.section_at(s)
        t -= self.lane_offset.at(s)[0]
        best, best_rank = 0, (True, True, math.inf)
        for lane in section.lanes.values():
            centre, _, width = section.span(lane.id, s)
            if width > 1e-6:
                rank = (lane.id * side < 0, drivable and lane.type not in DRIVABLE, abs(t - centre) - width / 2)
                if rank < best_rank:
                    best, best_rank = lane.id, rank
        return best, max(best_rank[2], 0.0) if best else abs(t)

    def lane_at(self, s: float, t: float) -> int | None:
        """The lane that holds a point, or None beside the road."""
        lane, outside = self.nearest_lane(s, t)
        return lane if outside < 1e-6 else None

    def point(self, s: float, t: float, *, drivable: bool = False) -> RoadPoint:
        lane = self.nearest_lane(s, t, drivable=drivable)[0]
        return RoadPoint(self, s, t, lane, t - self.lane_centre(lane, s))

    def lane_point(self, lane: int, s: float, offset: float = 0.0) -> RoadPoint:
        return RoadPoint(self, s, self.lane_centre(lane, s) + offset, lane, offset)


def lane_beside(lane: int, count: int) -> int:
    """The id `count` lanes towards greater t. The centre lane, which has no width, is not counted."""
    target = lane + count
    if lane and target * lane <= 0:
        target += 1 if count > 0 else -1
    return target

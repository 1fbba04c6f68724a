"""Distances between bodies, in each of the standard's coordinate systems, between reference points or boxes."""

import math
from dataclasses import dataclass

from reindrive_scenarios.opendrive.routes import separation
from reindrive_scenarios.openscenario.bodies import Body
from reindrive_scenarios.openscenario.nodes import Node

SYSTEMS = ("entity", "road", "lane", "trajectory", "world")
_DIMENSIONS = ("longitudinal", "lateral", "cartesianDistance", "euclidianDistance", "euclideanDistance")


def extent(body: Body, direction: float) -> tuple[float, float]:
    """Where a box begins and ends along a direction, from the body's reference point."""
    cos, sin = math.cos(body.heading - direction), math.sin(body.heading - direction)
    (length, width, _), (ahead, left, _) = body.entity.size, body.entity.centre
    middle, half = ahead * cos - left * sin, (abs(length * cos) + abs(width * sin)) / 2
    return middle - half, middle + half


def _gap(between: float, first: tuple[float, float], second: tuple[float, float]) -> float:
    """The signed room between two extents whose reference points are `between` apart. Zero if they overlap."""
    return max(between + second[0] - first[1], 0.0) + min(between + second[1] - first[0], 0.0)


def boxes_overlap(a: Body, b: Body) -> bool:
    dx, dy = b.x - a.x, b.y - a.y
    for direction in (a.heading, a.heading + math.pi / 2, b.heading, b.heading + math.pi / 2):
        between = dx * math.cos(direction) + dy * math.sin(direction)
        if abs(_gap(between, extent(a, direction), extent(b, direction))) > 1e-6:
            return False
    return True


def collide(a: Body, b: Body) -> bool:
    return boxes_overlap(a, b) and abs(a.z - b.z) <= max(a.entity.size[2], b.entity.size[2], 2.0)


def _corner_clearance(a: Body, b: Body) -> float:
    """From the box of `a` to the nearest corner of `b`."""
    x, y = a.in_own_axes(b.x - a.x, b.y - a.y)
    x, y = x - a.entity.centre[0], y - a.entity.centre[1]
    cos, sin = math.cos(b.heading - a.heading), math.sin(b.heading - a.heading)
    (length, width, _), (ahead, left, _) = b.entity.size, b.entity.centre
    return min(
        math.hypot(
            max(abs(x + u * cos - v * sin) - a.entity.size[0] / 2, 0.0),
            max(abs(y + u * sin + v * cos) - a.entity.size[1] / 2, 0.0),
        )
        for u in (ahead - length / 2, ahead + length / 2)
        for v in (left - width / 2, left + width / 2)
    )


@dataclass(frozen=True)
class DistanceMetric:
    """One way to measure from a body to another. Distances are positive ahead of the first, and to its left."""

    dimension: str
    system: str = "entity"
    freespace: bool = False

    @classmethod
    def read(cls, node: Node, dimension: str | None = None) -> "DistanceMetric":
        along_route = node.flag("alongRoute", False) and not node.has("coordinateSystem")
        usual = "longitudinal" if along_route else "euclidianDistance"
        return cls(
            dimension or node.choice("relativeDistanceType", _DIMENSIONS, usual),
            node.choice("coordinateSystem", SYSTEMS, "road" if along_route else "entity"),
            node.flag("freespace", False),
        )

    def axes(self, a: Body, b: Body) -> tuple[float, float, float] | None:
        """The distance between the reference points, and the direction in which it runs at each.

        None if no road joins them. With no road or trajectory to measure along, the first body's axes are used.
        """
        dx, dy = b.x - a.x, b.y - a.y
        lateral = self.dimension == "lateral"
        if not lateral and self.dimension != "longitudinal":
            direction = math.atan2(dy, dx)
            if math.cos(direction - a.heading) < 1e-9:
                return -math.hypot(dx, dy), direction + math.pi, direction + math.pi
            return math.hypot(dx, dy), direction, direction
        quarter = math.pi / 2 if lateral else 0.0
        if self.system in ("road", "lane") and a.network and (here := a.point) and (there := b.point):
            found = a.route and a.route.separation(here, there, a.route_progress)
            found = found or separation(a.network, here, there)
            if found is None:
                return None
            ds, dt, flipped = found
            at_a, at_b = a.heading - a.turn, b.heading - b.turn + (math.pi if flipped else 0.0)
            if self.system == "lane":
                ds -= (here.t - here.offset) * math.remainder(at_b - at_a, math.tau)
            about = quarter if a.facing > 0 else quarter + math.pi
            return (dt if lateral else ds) * a.facing, at_a + about, at_b + about
        if self.system == "trajectory" and a.along:
            path, start = a.along
            end, left = (b.along[1], 0.0) if b.along and b.along[0].same_as(path) else path.project(b.x, b.y)
            at_a, at_b = (path.tangents[path.segment_at(s)[0]] + quarter for s in (start, end))
            return left if lateral else end - start, at_a, at_b
        direction = quarter + (0.0 if self.system == "world" else a.heading)
        return dx * math.cos(direction) + dy * math.sin(direction), direction, direction

    def distance(self, a: Body, b: Body) -> float | None:
        found = self.axes(a, b)
        if found is None:
            return None
        between, at_a, at_b = found
        if not self.freespace:
            return between
        if self.dimension in ("longitudinal", "lateral"):
            return _gap(between, extent(a, at_a), extent(b, at_b))
        if boxes_overlap(a, b):
            return 0.0
        return math.copysign(min(_corner_clearance(a, b), _corner_clearance(b, a)), between)

    def closing_speed(self, a: Body, b: Body) -> float:
        """How fast the signed distance falls."""
        _, at_a, at_b = self.axes(a, b) or (0.0, 0.0, 0.0)
        return a.vx * math.cos(at_a) + a.vy * math.sin(at_a) - b.vx * math.cos(at_b) - b.vy * math.sin(at_b)

    def excess(self, a: Body, b: Body, side: int, wanted: float) -> float | None:
        """How far `a` must move along the axis for `b` to be `wanted` away, on the positive or negative `side`."""
        found = self.axes(a, b)
        if found is None:
            return None
        between, at_a, at_b = found
        if self.freespace:
            between += extent(b, at_b)[side < 0] - extent(a, at_a)[side > 0]
        return between - side * wanted

"""The shapes of trajectories, read into paths: polylines, clothoids, clothoid splines and NURBS."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from reindrive_scenarios.opendrive.curves import clothoid
from reindrive_scenarios.opendrive.reader import MAX_TURN
from reindrive_scenarios.openscenario.bodies import Body
from reindrive_scenarios.openscenario.context import Late, ParseContext
from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.openscenario.paths import Path, ResolvedPosition
from reindrive_scenarios.openscenario.world import World
from reindrive_scene.geometry import Array

PositionReader = Callable[[ParseContext, Node], Late[ResolvedPosition]]

_SPACING = 0.2
_MAX_SAMPLES = 20_000
_MAX_ORDER = 16


def find_trajectory(context: ParseContext, parent: Node) -> Node:
    """The trajectory that an element holds or refers to."""
    return context.catalogs.inline_or_entry(parent.find("TrajectoryRef") or parent, "Trajectory")


def has_times(trajectory: Node) -> bool:
    stamped = itertools.chain(trajectory.all("Shape/*"), trajectory.all("Shape/*/*"))
    return any(node.number(name, 0.0) for node in stamped for name in ("time", "stopTime", "timeEnd"))


def read_trajectory(context: ParseContext, node: Node, position: PositionReader, *, timed: bool = False) -> Late[Path]:
    """If the trajectory is `timed`, it must give all of its times."""
    shapes = {"Polyline": _polyline, "Clothoid": _clothoid, "ClothoidSpline": _spline, "Nurbs": _nurbs}
    shape = node.need("Shape").one_of(shapes)
    context.features.add(shape.tag)
    closed = node.flag("closed", False)

    def read() -> Late[Path]:
        lay_out = shapes[shape.tag](context, shape, position, timed)
        return (lambda world, body: lay_out(world, body).looped()) if closed else lay_out

    return context.settled(read)


def _times(stamps: Sequence[tuple[Node, str]], timed: bool) -> list[float] | None:
    if not timed:
        return None
    first, attribute = stamps[0]
    times = [first.number(attribute, 0.0), *(node.number(attribute) for node, attribute in stamps[1:])]
    for (node, attribute), earlier, later in zip(stamps[1:], times, times[1:], strict=False):
        if later < earlier:
            raise node.fault(f"has {attribute}={later:g}, which is before the {earlier:g} that precedes it")
    return times


def _polyline(context: ParseContext, shape: Node, position: PositionReader, timed: bool) -> Late[Path]:
    vertices = list(shape.all("Vertex"))
    if not vertices:
        raise shape.fault("has no vertices")
    if len(vertices) == 1:
        vertices.append(vertices[0])
    places = [position(context, vertex.need("Position")) for vertex in vertices]
    times = _times([(vertex, "time") for vertex in vertices], timed)
    return lambda world, body: Path([place(world, body) for place in places], times)


def _curve_sampler(
    node: Node, start: float, end: float, length: float
) -> Callable[[ResolvedPosition, float], list[ResolvedPosition]]:
    turn = max(abs(start), abs(end)) * length
    if turn > MAX_TURN:
        raise node.fault(f"turns through more than {MAX_TURN:g} radians")
    count = min(math.ceil(max(length / _SPACING, turn / 0.05)), _MAX_SAMPLES) if turn else 1

    def sample(origin: ResolvedPosition, heading: float) -> list[ResolvedPosition]:
        curve = clothoid(origin.x, origin.y, heading, start, end, length)
        poses = (curve.at(length * i / count) for i in range(count + 1))
        return [ResolvedPosition(x, y, origin.z, direction) for x, y, direction, _ in poses]

    return sample


def _spread(first: float, last: float, count: int) -> list[float]:
    return np.linspace(first, last, count).tolist()


def _clothoid(context: ParseContext, shape: Node, position: PositionReader, timed: bool) -> Late[Path]:
    origin = position(context, shape.need("Position"))
    curvature, length = shape.number("curvature"), shape.amount("length")
    rate = shape.number("curvaturePrime", shape.number("curvatureDot", 0.0))
    sample = _curve_sampler(shape, curvature, curvature + rate * length, length)
    times = _times([(shape, "startTime"), (shape, "stopTime")], timed)

    def lay_out(world: World, body: Body | None) -> Path:
        start = origin(world, body)
        places = sample(start, start.heading)
        return Path(places, times and _spread(times[0], times[1], len(places)), curved=True)

    return lay_out


def _spline(context: ParseContext, shape: Node, position: PositionReader, timed: bool) -> Late[Path]:
    nodes = list(shape.all("ClothoidSplineSegment"))
    if not nodes:
        raise shape.fault("has no segments")
    segments = [
        (
            position(context, start) if (start := node.find("PositionStart")) else None,
            node.number("hOffset", 0.0),
            _curve_sampler(node, node.number("curvatureStart"), node.number("curvatureEnd"), node.amount("length")),
        )
        for node in nodes
    ]
    if segments[0][0] is None:
        context.mentions.append("")  # It starts from whichever entity follows it.
    stamps = _times([*((node, "timeStart") for node in nodes), (shape, "timeEnd")], timed)

    def lay_out(world: World, body: Body | None) -> Path:
        places: list[ResolvedPosition] = []
        times: list[float] = []
        for i, (origin, turn, sample) in enumerate(segments):
            if origin is not None:
                start = origin(world, body)
                if places and not start.aimed:
                    start = start._replace(heading=places[-1].heading)
            elif places:
                start = places[-1]
            elif body is not None:
                start = ResolvedPosition(body.x, body.y, None, body.heading)
            else:
                raise nodes[0].fault("needs a PositionStart here, where no entity follows the trajectory")
            piece = sample(start, start.heading + turn)
            places += piece
            if stamps:
                times += _spread(stamps[i], stamps[i + 1], len(piece))
        return Path(places, times or None, curved=True)

    return lay_out


def _basis(knots: Array, order: int, parameters: Array) -> tuple[Array, Array]:
    """For each parameter, the control points that shape the curve there and their B-spline weights (Cox-de Boor)."""
    first = np.searchsorted(knots, knots[order - 1], side="right") - 1
    last = np.searchsorted(knots, knots[-order], side="left") - 1
    spans = np.clip(np.searchsorted(knots, parameters, side="right") - 1, first, last)
    weights = np.ones((len(parameters), 1))
    for degree in range(1, order):
        low = spans[:, None] + np.arange(1 - degree, 1)
        share = (parameters[:, None] - knots[low]) / (knots[low + degree] - knots[low])
        weights = np.pad(weights * (1 - share), ((0, 0), (0, 1))) + np.pad(weights * share, ((0, 0), (1, 0)))
    return spans[:, None] + np.arange(1 - order, 1), weights


def _nurbs(context: ParseContext, shape: Node, position: PositionReader, timed: bool) -> Late[Path]:
    order, nodes = shape.integer("order"), list(shape.all("ControlPoint"))
    knots = np.array([knot.number("value") for knot in shape.all("Knot")])
    if not 2 <= order <= min(len(nodes), _MAX_ORDER):
        raise shape.fault(
            f"has order {order}, which must be from 2 to its {len(nodes)} control points ({_MAX_ORDER} at most)"
        )
    if len(knots) != len(nodes) + order or (np.diff(knots) < 0).any() or knots[-order] - knots[order - 1] < 1e-9:
        raise shape.fault(f"needs {len(nodes) + order} rising knots (control points plus order), and has {len(knots)}")
    controls = [position(context, node.need("Position")) for node in nodes]
    weights = np.array([node.amount("weight", 1.0) for node in nodes]).clip(1e-9)
    stamps = _times([(node, "time") for node in nodes], timed)

    def lay_out(world: World, body: Body | None) -> Path:
        points = [control(world, body) for control in controls]
        reach = sum(math.dist(a[:2], b[:2]) for a, b in itertools.pairwise(points))
        parameters = np.linspace(knots[order - 1], knots[-order], min(int(reach / _SPACING), _MAX_SAMPLES) + 32)
        used, basis = _basis(knots, order, parameters)
        shares = basis * weights[used]
        shares /= shares.sum(axis=1, keepdims=True)

        def blend(values: Sequence[float] | Array) -> Array:
            return (np.asarray(values)[used] * shares).sum(axis=1)

        x, y = blend([point.x for point in points]), blend([point.y for point in points])
        heights = [point.z for point in points if point.z is not None]
        z = blend(heights).tolist() if len(heights) == len(points) else [None] * len(x)
        aimed = all(point.aimed for point in points)
        if aimed:
            headings = blend(np.unwrap([point.heading for point in points]))
        else:
            headings = np.arctan2(np.gradient(y), np.gradient(x))
        places = [
            ResolvedPosition(*pose, aimed=aimed)
            for pose in zip(x.tolist(), y.tolist(), z, headings.tolist(), strict=True)
        ]
        times = None
        if stamps:
            # A control point's time is when its pull on the curve is strongest.
            pulls, peaks = np.zeros(len(points)), np.zeros(len(points))
            np.maximum.at(pulls, used, basis)
            rows, columns = np.nonzero(basis == pulls[used])
            peaks[used[rows, columns]] = parameters[rows]
            times = np.interp(parameters, np.maximum.accumulate(peaks), stamps).tolist()
        return Path(places, times, curved=True)

    return lay_out

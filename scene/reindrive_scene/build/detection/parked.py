"""Vehicles that never move, told from hedges, walls and bins by their shape in all the scans together."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from reindrive_scene.build.detection import placing
from reindrive_scene.build.detection.found import Found
from reindrive_scene.build.detection.outlines import cell_keys, clusters_of, members_of, turned
from reindrive_scene.build.detection.placing import Rectangle, Surroundings
from reindrive_scene.build.detection.returns import Returns, thinned
from reindrive_scene.build.movers import FreeSpace, free_space, free_space_votes
from reindrive_scene.build.recording import Recording
from reindrive_scene.geometry import Array, angles_of
from reindrive_scene.ground import Ground
from reindrive_scene.logs.kinds import vehicle_kind

REACH = 40.0
NEAR = 33.0
"""Metres from the drive. Farther off, too few beams strike a thing to tell its shape."""
SLICE = 0.15


@dataclass(frozen=True)
class _ParkedShape:
    """A family of vehicles."""

    heights: tuple[float, float]
    sizes: Sequence[tuple[float, float, float]]
    """Each a length, a width, and a cost for being unusual."""
    cuts: Sequence[tuple[float, float]]
    """Ways to cut out what may be one of them: the width of a gap, and the height under which to ignore points."""
    side_cover: float
    """The least share of one side that must have been seen."""


CARS = _ParkedShape(
    heights=(1.12, 2.2),
    sizes=[
        (length, width, 40 * (length - 4.5) ** 2 + 200 * (width - 1.85) ** 2)
        for length in (2.8, 3.6, 3.9, 4.2, 4.5, 4.8, 5.1, 5.5, 5.9)
        for width in (1.7, 1.9, 2.1)
    ],
    cuts=((0.3, 0.3), (0.15, 0.5), (0.2, 1.1)),
    side_cover=0.5,
)
VANS = _ParkedShape(
    heights=(2.0, 3.8),
    sizes=[(length, width, 10 * (length - 5.5) ** 2) for length in np.arange(4.8, 9, 0.4) for width in (2.0, 2.2, 2.5)],
    cuts=((0.3, 0.3), (0.15, 0.5)),
    side_cover=0.75,
)


def parked_vehicles(recording: Recording, scans: list[Returns], ground: Ground) -> Iterator[Found]:
    points = _standing_still(scans)
    is_free = _free_space_test(recording, scans, ground)
    egos = np.array([sweep.world_from_ego for sweep in recording.sweeps])
    candidates = [each for shape in (CARS, VANS) for each in _candidates(points, shape, is_free, egos)]
    sensors = np.array([scan.sensor for scan in scans])
    kept: list[Rectangle] = []
    for rectangle, height in sorted(candidates, key=lambda each: -each[0].score):
        if any(rectangle.overlaps(other) for other in kept):
            continue
        kept.append(rectangle)
        size = (rectangle.length, rectangle.width, height)
        place = Found.at(vehicle_kind(size), size, rectangle.centre, rectangle.yaw)
        near = (scans[index] for index in np.flatnonzero(np.hypot(*(sensors - rectangle.centre).T) < 1.5 * REACH))
        if seen := [scan for scan in near if np.count_nonzero(~scan.taken[place.members_in(scan)]) > 2]:
            yield place.standing_in(seen)


def _standing_still(scans: list[Returns]) -> Array:
    parts = [np.zeros((0, 3), np.float32)]
    for scan in scans:
        near = np.hypot(*(scan.points[:, :2] - scan.sensor).T) < REACH
        parts.append(scan.points[near & ~scan.taken & ~scan.gone])
    points = np.concatenate(parts)
    return points[thinned(points)]


def _free_space_test(recording: Recording, scans: list[Returns], ground: Ground) -> Callable[[Array], Array]:
    """A test of which (N, 2) places, all close together, were seen to be empty at the height of a car's body."""
    sensors = np.array([scan.sensor for scan in scans])

    @functools.lru_cache(160)
    def reference_scan(index: int) -> FreeSpace:
        return free_space(recording.sweeps[scans[index].frame])

    def is_free(places: Array) -> Array:
        distances = np.hypot(*(sensors - places.mean(axis=0)).T)
        near = np.flatnonzero(distances < max(20, distances.min() + 10))
        chosen = np.unique(near[np.linspace(0, len(near) - 1, 10).astype(int)]).tolist()
        points = np.column_stack([places, ground.height(places) + 0.6])
        passed, struck = free_space_votes(points, [reference_scan(index) for index in chosen])
        return passed > struck

    return is_free


def _candidates(
    points: Array, shape: _ParkedShape, is_free: Callable[[Array], Array], egos: Array
) -> Iterator[tuple[Rectangle, float]]:
    """Rectangles that hold something of this shape, with its height."""
    points, tall = _under_the_trees(points, shape.heights[1])
    tree, path = KDTree(points[:, :2]), KDTree(egos[:, :2, 3])
    for seed in _seeds(points[~tall], shape):
        if path.query(middle := seed[:, :2].mean(axis=0))[0] > NEAR:
            continue
        near = np.array(tree.query_ball_point(middle, placing.REACH, return_sorted=True))
        around, foreign = points[near], tall[near]
        surroundings = Surroundings(seed, is_free)
        rectangle = surroundings.placed(around, foreign, shape.sizes)
        if rectangle and (beyond := _past_its_ends(rectangle, around, foreign, seed)).any():
            foreign = foreign | beyond
            rectangle = surroundings.placed(around, foreign, shape.sizes)
        if rectangle is None or surroundings.free_share(rectangle) > 0.1:
            continue
        if judged := _judged(rectangle, around, foreign, tall[near], shape, _is_queuing(rectangle, egos)):
            yield judged


def _is_queuing(rectangle: Rectangle, egos: Array) -> bool:
    """Whether it lies along the ego's lane or the next, past either end of the drive."""
    for world_from_ego, direction in ((egos[0], -1), (egos[-1], 1)):
        yaw = angles_of(world_from_ego)[0]
        ahead, left = turned(rectangle.centre - world_from_ego[:2, 3], yaw)
        if direction * ahead > 0 and abs(left) < 5 and abs(math.sin(rectangle.yaw - yaw)) < 0.2:
            return True
    return False


def _under_the_trees(points: Array, roof: float) -> tuple[Array, Array]:
    """The points under a roof's height, less the branches that hang into it, and which are of poles and walls."""
    keys, heights = cell_keys(points, 0.2), points[:, 2]

    def reached(low: float, high: float) -> Array:
        return np.isin(keys, keys[(heights > low) & (heights < high)])

    through = reached(roof - 0.4, roof) & reached(roof, roof + 0.4)
    tall = through & reached(0.3, 0.9) & reached(0.9, 1.4) & reached(1.4, 1.8)
    kept = (heights < roof) & (tall | ~through | (heights < roof - 0.8))
    return points[kept], tall[kept]


def _seeds(points: Array, shape: _ParkedShape) -> Iterator[Array]:
    known = set()
    longest = max(length for length, _, _ in shape.sizes)
    for gap, least_height in shape.cuts:
        above = points[points[:, 2] > least_height]
        for members in members_of(clusters_of(above, gap), 20):
            seed = above[members]
            bounds = np.array([seed[:, :2].min(axis=0), seed[:, :2].max(axis=0)])
            key, least = np.rint(bounds / 0.4).tobytes(), shape.heights[0]
            if least < math.dist(*bounds) < 1.4 * longest and seed[:, 2].max() > 0.85 * least and key not in known:
                known.add(key)
                yield seed


def _profile(local: Array, length: float) -> Array:
    """The greatest height in each slice from its rear to its front."""
    profile = np.zeros(math.ceil(length / SLICE))
    np.maximum.at(profile, np.clip((local[:, 0] + length / 2) / SLICE, 0, len(profile) - 1).astype(int), local[:, 2])
    return profile


def _past_its_ends(rectangle: Rectangle, points: Array, foreign: Array, seed: Array) -> Array:
    """The points of its neighbours. From the roof, a vehicle only gets lower towards its ends."""
    local, length = rectangle.local(points), rectangle.length + 1.2
    in_line = np.abs(local[:, 1]) < rectangle.width / 2 + 0.2
    profile = _profile(local[in_line & ~foreign & (np.abs(local[:, 0]) < length / 2)], length)
    upper = rectangle.local(seed[seed[:, 2] >= np.median(seed[:, 2])])
    start = int(np.clip((np.median(upper[:, 0]) + length / 2) / SLICE, 0, len(profile) - 1))
    beyond = np.zeros(len(points), bool)
    for direction in (-1, 1):
        outwards = profile[start::direction]
        outwards = np.maximum(outwards, np.append(outwards[1:], 0) * (outwards == 0))
        lowest = np.minimum.accumulate(outwards)
        rises = np.flatnonzero((lowest < 0.85) & (outwards > lowest + 0.2))
        if len(rises):
            end = (start + 0.5 + direction * np.argmin(outwards[: rises[0]])) * SLICE - length / 2
            beyond |= in_line & (direction * (local[:, 0] - end) > 0)
    return beyond


def _judged(
    rectangle: Rectangle, points: Array, foreign: Array, tall: Array, shape: _ParkedShape, queuing: bool
) -> tuple[Rectangle, float] | None:
    """The rectangle, facing the way that its vehicle does, and the height; or nothing if it holds something else."""
    local = rectangle.local(points)
    depth = rectangle.depth(local)
    body = local[(depth > -0.1) & ~foreign]
    if len(body) < 50:
        return None
    profile = _profile(body, rectangle.length)
    top = float(np.quantile(profile[profile > 0], 0.9))
    lower, upper = body[body[:, 2] < 0.7], body[body[:, 2] > 0.8 * top]
    rear, front = profile[:3].max(), profile[-3:].max()
    beside = (depth < -0.15) & (depth > -0.5) & (local[:, 2] < top) & (tall | ~foreign)

    stands_alone = beside.sum() < 0.15 * len(body) and (tall & (depth > 0)).sum() < 0.1 * len(body)
    # Beams get into a bush, but stop at a vehicle's skin. They reach under a high one, and onto a low one's bonnet.
    doors = body[(body[:, 2] > 0.25 * top) & (body[:, 2] < 0.5 * top)]
    is_hollow = any((rectangle.depth(band) > 0.5).sum() < 0.25 * len(band) for band in (lower, doors))
    is_shell = is_hollow and len(lower) > 0.1 * len(body)
    is_deep = _spread(body[:, 1]) > 0.8 and _spread(upper[:, 1]) > 0.6
    has_bonnet = min(rear, front) < 0.9 * top
    has_side = _side_cover(rectangle, body, top - 0.7) > shape.side_cover
    # Of a vehicle that waits ahead or behind, the ego sees only one end, which is narrower at the roof.
    if queuing and not has_side:
        has_side = 1.45 < _spread(lower[:, 1]) < 2.6 and _spread(upper[:, 1]) < _spread(lower[:, 1]) + 0.1
    fits = shape.heights[0] < top < shape.heights[1]
    if not (fits and stands_alone and is_shell and is_deep and has_bonnet and has_side):
        return None
    # The roof is towards the rear, except on a pickup, whose load bed is higher than its nose.
    backwards = front > rear if min(rear, front) > 0 and abs(front - rear) > 0.15 else np.median(upper[:, 0]) > 0
    return rectangle._replace(yaw=rectangle.yaw + math.pi * bool(backwards)), top + 0.05


def _spread(values: Array) -> float:
    return float(np.ptp(np.quantile(values, (0.02, 0.98)))) if len(values) else 0.0


def _side_cover(rectangle: Rectangle, body: Array, waist: float) -> float:
    """The share of its better seen side that is filled, from the sills up to the windows."""
    bins = round(rectangle.length / 0.3), max(round((waist - 0.3) / 0.5), 1)
    extent = (-rectangle.length / 2, rectangle.length / 2), (0.3, max(waist, 1.0))
    sides = (body[sign * body[:, 1] > rectangle.width / 2 - 0.35] for sign in (-1, 1))
    return max(float(np.mean(np.histogram2d(side[:, 0], side[:, 2], bins, extent)[0] > 0)) for side in sides)

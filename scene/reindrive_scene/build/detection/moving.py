"""Road users that move: follow each moving cluster both ways in time."""

import math
from collections.abc import Iterator

import numpy as np

from reindrive_scene.build.boxes import smoothed
from reindrive_scene.build.detection.following import ScanSighting, follow
from reindrive_scene.build.detection.found import Found
from reindrive_scene.build.detection.outlines import clusters_of, members_of
from reindrive_scene.build.detection.returns import Returns
from reindrive_scene.build.detection.tracks import LONGEST, RUNNING, track_of
from reindrive_scene.geometry import Array, distances_along

SEED_POINTS = 8
PERSON_RADIUS = 0.55
LEAST_TRAVEL = 0.8


def moving_road_users(scans: list[Returns]) -> Iterator[Found]:
    """Each takes its points from the scans. The clearest views are followed first."""
    seeds = [
        (index, members)
        for index, scan in enumerate(scans)
        for members in members_of(scan.clusters, SEED_POINTS)
        if scan.clusters[members[0]] and _could_be_road_user(scan.points[members])
    ]
    tried = [np.zeros(len(scan.points), bool) for scan in scans]
    for index, members in sorted(seeds, key=lambda seed: -scans[seed[0]].gone[seed[1]].sum()):
        if (tried[index] | scans[index].taken)[members].mean() > 0.3:
            continue
        for sightings in _tracks_from(scans, index, members[~scans[index].taken[members]]):
            for each in sightings:
                tried[each.scan.index][each.members] = True
            if moves(sightings) and _is_upright(sightings) and (found := track_of(sightings)):
                for each in sightings:
                    each.scan.taken[each.members] = True
                yield found.taking_points(scans[sightings[0].scan.index : sightings[-1].scan.index + 1])


def _tracks_from(scans: list[Returns], index: int, members: Array) -> Iterator[list[ScanSighting]]:
    """People who walk together are followed one by one, each after the last has taken their points."""
    people = sorted(_people(scans[index], members), key=len, reverse=True)
    first = _both_ways(scans, index, people[0], 2.0, PERSON_RADIUS) if people else []
    if len(first) < 3 or np.quantile(_speeds(first), 0.8) > RUNNING:
        yield _both_ways(scans, index, members, 15.0, LONGEST)
        return
    yield first
    for person in people[1:]:
        if len(free := person[~scans[index].taken[person]]) >= SEED_POINTS // 2:
            yield _both_ways(scans, index, free, 2.0, PERSON_RADIUS)


def _people(scan: Returns, members: Array) -> list[Array]:
    """The cluster split round its heads, if that accounts for all of it."""
    points = scan.points[members]
    top = points[:, 2].max()
    high = points[points[:, 2] > top - 0.4]
    heads = np.array([high[each, :2].mean(axis=0) for each in members_of(clusters_of(high, 0.15), 1)])
    heads = heads[[not any(math.dist(head, other) < 0.45 for other in heads[:at]) for at, head in enumerate(heads)]]
    distances = np.linalg.norm(points[:, None, :2] - heads, axis=2)
    if top > 2.1 or (distances.min(axis=1) < PERSON_RADIUS).mean() < 0.9:
        return []
    return [members[each] for each in members_of(distances.argmin(axis=1), SEED_POINTS // 2)]


def _could_be_road_user(points: Array) -> bool:
    heights = points[:, 2]
    return bool(heights.max() > 0.8 and heights.min() < 1.3 and np.hypot(*np.ptp(points[:, :2], axis=0)) < LONGEST)


def _both_ways(scans: list[Returns], index: int, members: Array, doubt: float, radius: float) -> list[ScanSighting]:
    first = ScanSighting(scans[index], members, np.zeros(2))
    later = follow(first, scans[index + 1 :], np.zeros(2), doubt, radius)
    velocity = np.zeros(2)
    if later:
        soon = later[min(2, len(later) - 1)]
        velocity, doubt = soon.shift / (soon.scan.time - first.scan.time), 1.5
    return [*follow(first, scans[:index][::-1], velocity, doubt, radius)[::-1], first, *later]


def _speeds(sightings: list[ScanSighting]) -> Array:
    times, shifts = np.array([each.scan.time for each in sightings]), np.array([each.shift for each in sightings])
    return np.hypot(*np.gradient(smoothed(times, shifts, seconds=0.35), times, axis=0).T)


def _is_upright(sightings: list[ScanSighting]) -> bool:
    """Spray, and the false returns that some LiDARs make beside the ego, hang at one height."""
    return bool(np.quantile([np.ptp(each.points[:, 2]) for each in sightings], 0.8) > 0.6)


def moves(sightings: list[ScanSighting]) -> bool:
    """Leaves and fences let beams through too, but get nowhere."""
    if len(sightings) < 3:
        return False
    times, shifts = np.array([each.scan.time for each in sightings]), np.array([each.shift for each in sightings])
    path, speeds = smoothed(times, shifts, seconds=0.4), _speeds(sightings) + 1e-6
    gone = np.average([each.scan.gone[each.members].mean() for each in sightings], weights=speeds)
    stays = np.average([each.scan.stays[each.members].mean() for each in sightings], weights=speeds)
    travel = np.hypot(*np.ptp(path, axis=0))
    straight = travel > 0.7 * distances_along(shifts)[-1]
    steady = np.sqrt(np.square(shifts - path).sum(axis=1).mean()) < 0.16
    seen_often = len(sightings) > 0.6 * (sightings[-1].scan.index - sightings[0].scan.index + 1)
    plain = gone > 0.6 and stays < 0.1 and np.median([len(each.members) for each in sightings]) >= 20
    likely = gone > max(0.25, 0.9 * stays) and straight and steady and seen_often and times[-1] - times[0] > 0.8
    return bool(travel > LEAST_TRAVEL and (plain or likely))

"""Labels often stop while the LiDAR still sees the actor, as when it leaves the camera's view."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np

from reindrive_scene.build.detection.following import LEAST_POINTS, PATIENCE, ScanSighting, follow
from reindrive_scene.build.detection.found import Found
from reindrive_scene.build.detection.moving import moves
from reindrive_scene.build.detection.returns import MOVING_SHARE, REACH, Returns
from reindrive_scene.build.detection.tracks import track_of
from reindrive_scene.geometry import angles_of
from reindrive_scene.state import Kind
from reindrive_scene.tracks import RecordedActor

STANDING_SPEED = 0.5


def past_their_labels(actors: list[RecordedActor], scans: list[Returns]) -> Iterator[tuple[RecordedActor, Found]]:
    """Where each was before its first label and after its last. Each takes its points from those scans."""
    frames = np.array([scan.frame for scan in scans])
    for actor in actors:
        first, stop = np.searchsorted(frames, (actor.frames[0], actor.frames[-1] + 1))
        if first == stop:
            continue
        for end, onwards in ((scans[first], scans[:first][::-1]), (scans[stop - 1], scans[stop:])):
            if onwards and (found := _continued(actor, end, onwards)) and len(found.frames):
                yield actor, found


def _continued(actor: RecordedActor, end: Returns, onwards: list[Returns]) -> Found | None:
    labelled = actor.pose_at(end.time)
    place = Found.at(actor.kind, actor.size, labelled[:2, 3], angles_of(labelled)[0])
    members = place.members_in(end)
    velocity = actor.state_at(end.time).speed * labelled[:2, 0]
    stands = np.hypot(*velocity) < STANDING_SPEED
    near = takewhile(lambda scan: math.dist(scan.sensor, place.centres[0]) < REACH, onwards if stands else ())
    seen = [(scan, place.members_in(scan)) for scan in near]
    seen = [(scan, inside) for scan, inside in seen if len(inside) >= LEAST_POINTS]
    # Another label's points in its place are another actor's, or its own under a new id.
    seen = list(takewhile(lambda each: each[0].taken[each[1]].mean() < 0.5, seen))
    staying = list(takewhile(lambda each: each[0].gone[each[1]].mean() < MOVING_SHARE, seen))

    leaves = not stands or len(staying) < len(seen) or (len(members) and end.gone[members].mean() > MOVING_SHARE)
    if leaves and actor.kind is not Kind.OBSTACLE and len(members) >= LEAST_POINTS:
        start = ScanSighting(end, members, np.zeros(2))
        doubt, radius = 1.5 if len(actor.times) > 1 else 15.0, np.hypot(*actor.size[:2])
        sightings = sorted([start, *follow(start, onwards, velocity, doubt, radius)], key=lambda each: each.scan.time)
        if moves(sightings) and (found := track_of(sightings, (actor.kind, actor.size))):
            found = _joined(found, place, end.time)
            return found.taking_points([each.scan for each in sightings])
    if not stands:
        return None
    held = [scan for scan, _ in (seen if actor.parked else staying)]
    place.taking_points(held)
    if actor.parked:
        return None
    # Someone who was hidden for long may have walked on.
    gaps = np.abs(np.diff([end.time, *(scan.time for scan in held)]))
    unbroken = np.logical_and.accumulate((gaps < PATIENCE) | (not actor.kind.is_deformable))
    return place.standing_in(sorted(held[: unbroken.sum()], key=lambda scan: scan.time))


def _joined(found: Found, label: Found, time: float) -> Found:
    """The part of a track that lies beyond the label at `time`, bent so that it starts from that label."""
    centre, yaw = found.pose2d_at(time)
    turn = label.yaws[0] - yaw
    # A vehicle that reverses faces against its motion.
    flip = np.pi * round(turn / np.pi)
    fading, new = np.exp(-np.abs(found.times - time)), found.times != time
    centres = found.centres + fading[:, None] * (label.centres[0] - centre)
    yaws = found.yaws + flip + fading * (turn - flip)
    return replace(found, frames=found.frames[new], times=found.times[new], centres=centres[new], yaws=yaws[new])

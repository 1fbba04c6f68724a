"""From the boxes of single frames to smooth tracks that stand on the ground."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from scipy.linalg import solveh_banded
from scipy.spatial import KDTree

from reindrive_scene.build.box_assignment import box_pose
from reindrive_scene.build.recording import Recording
from reindrive_scene.geometry import Array, Pose, Size, angles_of, distances_along, invert, pose, transform_points
from reindrive_scene.ground import Ground
from reindrive_scene.logs import Box
from reindrive_scene.support.errors import InputError
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import UNLABELLED_MOVER

SMOOTHING_SECONDS = 0.2
PARKED_SPREAD = 0.45
PARKED_SPEED = 0.4
BRIEF = 1.1
"""Seconds. Labels that last no longer jitter too much to say whether their vehicle moves."""
STEEPEST = 0.33
"""Radians: the slope of the steepest streets."""


def gather_tracks(recording: Recording) -> list[RecordedActor]:
    sightings: dict[str, list[tuple[int, Box]]] = defaultdict(list)
    for index, sweep in enumerate(recording.sweeps):
        for box in sweep.boxes:
            sightings[box.id].append((index, box))
    if len(sightings) >= UNLABELLED_MOVER:
        raise InputError(
            f"the log has {len(sightings)} tracks, and a scene holds {UNLABELLED_MOVER - 1}. Use --frames A:B"
        )
    times = np.array([sweep.time for sweep in recording.sweeps])
    frame_gap = float(np.median(np.diff(times))) if len(times) > 1 else 0.1

    def tracks() -> list[RecordedActor]:
        made = [_track(recording, number, seen, frame_gap) for number, seen in enumerate(sightings.values(), 1)]
        return _with_longer_stays(recording, made, frame_gap)

    first = tracks()
    renamed = _renamed(first)
    for old, new in renamed:
        sightings[old] += sightings.pop(new)
    return tracks() if renamed else first


def _renamed(tracks: list[RecordedActor]) -> list[tuple[str, str]]:
    """Pairs of ids, the latest first, under which one parked vehicle was labelled one after the other."""
    parked = sorted((each for each in tracks if each.parked and each.kind.is_vehicle), key=lambda each: -each.times[0])
    places = np.reshape([each.world_from_actor[0, :3, 3] for each in parked], (-1, 3))
    pairs = []
    for new, near in zip(parked, KDTree(places).query_ball_point(places, 1.0, return_sorted=True), strict=True):
        # Their stays meet unless something drove through that place in between.
        earlier = (parked[index] for index in near if parked[index].times[-1] < new.times[0])
        old = next((each for each in earlier if each.present[1] > new.present[0] - 1e-6), None)
        if old and np.abs(np.subtract(old.size, new.size)).max() < 1.0:
            pairs.append((old.id, new.id))
    return pairs


def _with_longer_stays(recording: Recording, tracks: list[RecordedActor], frame_gap: float) -> list[RecordedActor]:
    """Labels stop once the ego has passed, but what is parked stays unless the ego or a vehicle takes its place."""
    ego_times = np.array([sweep.time for sweep in recording.sweeps])
    ego_path = np.array([sweep.world_from_ego[:3, 3] for sweep in recording.sweeps])
    vehicles = [track for track in tracks if track.kind.is_vehicle]
    places = np.concatenate([ego_path, *(each.world_from_actor[:, :3, 3] for each in vehicles)])
    times = np.concatenate([ego_times, *(each.times for each in vehicles)])
    standing = np.repeat(
        [False, *(each.parked for each in vehicles)], [len(ego_times), *(len(each.times) for each in vehicles)]
    )
    margins = np.where(np.arange(len(times))[:, None] < len(ego_times), (1.0, 0.6), 0.0)
    tree = KDTree(places)

    def stay(actor: RecordedActor) -> RecordedActor:
        world_from_actor, half = actor.world_from_actor[0], np.array(actor.size[:2]) / 2
        near = np.array(tree.query_ball_point(world_from_actor[:3, 3], np.hypot(*half) + 1.2), int)
        offsets = np.abs(transform_points(invert(world_from_actor), places[near])[:, :2])
        taken = near[(offsets < half + margins[near]).all(axis=1)]
        # Two tracks that stand in one place are most often one car whose id changed, so they meet halfway.
        ends = []
        for sign, end in ((-1, actor.times[0]), (1, actor.times[-1])):
            gaps = sign * (times[taken] - end)
            room = np.where(standing[taken], gaps / 2, frame_gap / 2)[gaps > 0].min(initial=np.inf)
            ends.append(end + sign * room + recording.delay)
        start, stop = np.clip(ends, -frame_gap, ego_times[-1] + recording.delay + frame_gap).tolist()
        return replace(actor, present=(start, stop))

    return [stay(track) if track.parked else track for track in tracks]


def _track(recording: Recording, number: int, sightings: list[tuple[int, Box]], frame_gap: float) -> RecordedActor:
    sweeps = recording.sweeps
    frames = np.array([index for index, _ in sightings])
    times = np.array([sweeps[index].time for index in frames])
    kind = Counter(box.kind for _, box in sightings).most_common(1)[0][0]
    length, width, height = map(float, np.median([box.size for _, box in sightings], axis=0))
    poses = np.array([sweeps[index].world_from_ego @ box_pose(box) for index, box in sightings])
    yaws = np.arctan2(poses[:, 1, 0], poses[:, 0, 0])
    # A label that flips end for end between frames must not spin the actor.
    steady = np.unwrap(yaws, period=2 * np.pi if kind.is_deformable else np.pi)
    steady += np.pi * (np.cos(steady - yaws).sum() < 0)
    track = smoothed(times, np.column_stack([poses[:, :3, 3], steady]))

    present = (times[0] + recording.delay - frame_gap / 2, times[-1] + recording.delay + frame_gap / 2)
    spread = np.linalg.norm(track[:, :2] - np.median(track[:, :2], axis=0), axis=1)
    drift = float(np.linalg.norm(track[-1, :2] - track[0, :2]))
    # Labels wander as the ego's view of them changes. Before a standing ego, one that drifts is pulling away.
    driven = distances_along(np.array([sweeps[index].world_from_ego[:3, 3] for index in frames]))[-1]
    parked = bool(
        not kind.is_deformable
        and (len(times) > 1 or len(sweeps) == 1)
        and np.quantile(spread, 0.9) < PARKED_SPREAD
        and drift <= min(PARKED_SPEED * (times[-1] - times[0]), 3 * PARKED_SPREAD, 0.3 + 0.1 * driven)
    )
    if not (parked or kind.is_deformable) and times[-1] - times[0] <= BRIEF and spread.max() < PARKED_SPREAD:
        parked = _outlasts_its_labels(recording, frames, poses[0], (length, width, height))
    if parked:
        # Labels are best where the ego was near.
        weights = np.array([1 / (5 + np.hypot(*box.center[:2])) ** 2 for _, box in sightings])
        track[:] = np.average(track, axis=0, weights=weights)
    return RecordedActor(
        id=sightings[0][1].id,
        number=number,
        kind=kind,
        size=(length, width, height),
        parked=parked,
        found=all(box.found for _, box in sightings),
        present=(float(present[0]), float(present[1])),
        frames=frames,
        times=times,
        world_from_actor=np.array([pose(x, y, z, yaw=yaw) for x, y, z, yaw in track]),
    )


def _outlasts_its_labels(recording: Recording, frames: Array, world_from_box: Pose, size: Size) -> bool:
    """Whether the scans before and after its labels hold the same surfaces in the same place."""
    sweeps, half = recording.sweeps, np.array(size) / 2
    times = np.array([sweep.time for sweep in sweeps])

    def points_in(frame: int) -> Array:
        points = transform_points(invert(world_from_box) @ sweeps[frame].world_from_ego, sweeps[frame].points())
        return np.asarray(points[(np.abs(points - (0, 0, half[2] + 0.3)) < half + np.array([0.3, 0.3, 0])).all(axis=1)])

    wanted = [times[frames[0]] - 1, times[frames[0]] - 0.5, times[frames[-1]] + 0.5, times[frames[-1]] + 1]
    others = {int(np.argmin(np.abs(times - time))) for time in wanted if times[0] <= time <= times[-1]} - set(frames)
    own = points_in(frames[0])
    if len(own) < 10 or not others:
        return False
    shares = [np.mean(KDTree(points_in(frame)).query(own)[0] < 0.3) for frame in others]
    return bool(np.median(shares) > 0.6)


def smoothed(times: Array, values: Array, weights: Array | None = None, seconds: float = SMOOTHING_SECONDS) -> Array:
    """Each column with its acceleration penalised, which keeps steady motion as it is."""
    if len(times) < 3:
        return values.copy()
    gaps = np.diff(times)
    spans = (gaps[:-1] + gaps[1:]) / 2
    before, after = seconds**2 / (gaps[:-1] * spans), seconds**2 / (gaps[1:] * spans)
    middle = -before - after
    weights = np.ones(len(times)) if weights is None else weights
    bands = np.zeros((3, len(times)))
    bands[0] = weights
    bands[0, :-2] += before**2
    bands[0, 1:-1] += middle**2
    bands[0, 2:] += after**2
    bands[1, :-2] += before * middle
    bands[1, 1:-1] += middle * after
    bands[2, :-2] = before * after
    return solveh_banded(bands, values * weights[:, None], lower=True)


def settle(actor: RecordedActor, ground: Ground) -> RecordedActor:
    """Stand a track on the ground, keeping its top where it was. One that is clearly not on the ground is left."""
    poses = actor.world_from_actor[:1] if actor.parked else actor.world_from_actor
    standing = np.array([ground.pose_on(each[0, 3], each[1, 3], angles_of(each)[0], actor.size) for each in poses])
    lift = float(np.median(poses[:, 2, 3] - standing[:, 2, 3]))
    if abs(lift) > 0.4 or np.abs(poses[:, 2, 3] - standing[:, 2, 3]).max() > 1.0:
        return actor
    level = np.array([(each[2, 3], *np.clip(angles_of(each)[1:], -STEEPEST, STEEPEST)) for each in standing])
    level = smoothed(actor.times[: len(poses)], level, seconds=0.5)
    settled = [
        pose(each[0, 3], each[1, 3], z, yaw=angles_of(each)[0], pitch=pitch, roll=roll)
        for each, (z, pitch, roll) in zip(poses, level, strict=True)
    ]
    size = (actor.size[0], actor.size[1], max(actor.size[2] + lift, actor.size[2] * 0.7))
    return replace(actor, size=size, world_from_actor=np.broadcast_to(settled, actor.world_from_actor.shape))

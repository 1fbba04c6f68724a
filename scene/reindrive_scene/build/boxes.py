"""From the boxes of single frames to smooth tracks that stand on the ground."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solveh_banded

from reindrive_scene.build.recording import Recording
from reindrive_scene.errors import InputError
from reindrive_scene.geometry import Array, Pose, Size, angles_of, invert, pose, transform_points
from reindrive_scene.ground import Ground
from reindrive_scene.logs import Box
from reindrive_scene.threads import kernel
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import STRAY

SMOOTHING_SECONDS = 0.2
PARKED_SPREAD = 0.45
PARKED_SPEED = 0.4


def box_pose(box: Box) -> Pose:
    return pose(box.center[0], box.center[1], box.center[2] - box.size[2] / 2, yaw=box.heading)


def claim_points(points: Array, frame_from_actors: Sequence[Pose], sizes: Sequence[Size], margin: float) -> Array:
    """For each point, 1 + the index of the box that it lies deepest in, or 0 if over `margin` outside them all."""
    claims = np.zeros(len(points), np.uint16)
    if sizes:
        poses = np.array(frame_from_actors)
        _claim(points, poses[:, :3, 3].copy(), invert(poses), np.array(sizes, np.float64), margin, claims)
    return claims


@kernel
def _claim(points: Array, origins: Array, actor_from_frames: Array, sizes: Array, margin: float, claims: Array) -> None:
    outside = np.full(len(points), margin)
    for box in range(len(sizes)):
        length, width, height = sizes[box, 0], sizes[box, 1], sizes[box, 2]
        reach, matrix = (length + width) / 2 + margin, actor_from_frames[box]
        for i in range(len(points)):
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            if abs(x - origins[box, 0]) < reach and abs(y - origins[box, 1]) < reach:
                along = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3]
                across = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3]
                up = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]
                distance = max(abs(along) - length / 2, abs(across) - width / 2, up - height, -0.3 - up)
                if distance < outside[i]:
                    outside[i], claims[i] = distance, box + 1


def gather_tracks(recording: Recording) -> list[RecordedActor]:
    sightings: dict[str, list[tuple[int, Box]]] = defaultdict(list)
    for index, sweep in enumerate(recording.sweeps):
        for box in sweep.boxes:
            sightings[box.id].append((index, box))
    if len(sightings) >= STRAY:
        raise InputError(f"the log has {len(sightings)} tracks, and a scene holds {STRAY - 1}. Use --frames A:B")
    return [_track(recording, number, seen) for number, seen in enumerate(sightings.values(), 1)]


def _track(recording: Recording, number: int, sightings: list[tuple[int, Box]]) -> RecordedActor:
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

    frame_gap = float(np.median(np.diff([sweep.time for sweep in sweeps]))) if len(sweeps) > 1 else 0.1
    present = (times[0] + recording.delay - frame_gap / 2, times[-1] + recording.delay + frame_gap / 2)
    spread = np.linalg.norm(track[:, :2] - np.median(track[:, :2], axis=0), axis=1)
    drift = float(np.linalg.norm(track[-1, :2] - track[0, :2]))
    parked = bool(
        not kind.is_deformable
        and (len(times) > 1 or len(sweeps) == 1)
        and np.quantile(spread, 0.9) < PARKED_SPREAD
        and drift <= min(PARKED_SPEED * (times[-1] - times[0]), 3 * PARKED_SPREAD)
    )
    if parked:
        # Labels are best where the ego was near.
        nearness = np.array([1 / (5 + np.hypot(*box.center[:2])) ** 2 for _, box in sightings])
        track[:] = np.average(track, axis=0, weights=nearness)
        # Labels often stop once the ego has passed. It is still there, unless the ego drove over its place.
        ego_path = np.array([sweep.world_from_ego[:3, 3] for sweep in sweeps])
        passing = np.abs(transform_points(invert(pose(*track[0, :3], yaw=track[0, 3])), ego_path))
        if not np.any((passing[:, 0] < length / 2 + 1) & (passing[:, 1] < width / 2 + 0.6)):
            present = (-frame_gap, sweeps[-1].time + recording.delay + frame_gap)
    return RecordedActor(
        id=sightings[0][1].id,
        number=number,
        kind=kind,
        size=(length, width, height),
        parked=parked,
        present=(float(present[0]), float(present[1])),
        frames=frames,
        times=times,
        world_from_actor=np.array([pose(x, y, z, yaw=yaw) for x, y, z, yaw in track]),
    )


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
    level = np.array([(each[2, 3], *np.clip(angles_of(each)[1:], -0.2, 0.2)) for each in standing])
    level = smoothed(actor.times[: len(poses)], level, seconds=0.5)
    settled = [
        pose(each[0, 3], each[1, 3], z, yaw=angles_of(each)[0], pitch=pitch, roll=roll)
        for each, (z, pitch, roll) in zip(poses, level, strict=True)
    ]
    size = (actor.size[0], actor.size[1], max(actor.size[2] + lift, actor.size[2] * 0.7))
    return replace(actor, size=size, world_from_actor=np.broadcast_to(settled, actor.world_from_actor.shape))


def owners_of(world_points: Array, actors: Sequence[RecordedActor], frame_time: float, time: float) -> Array:
    """The number of the actor that each point of a frame's sweep, taken at `time`, belongs to, or 0."""
    present = [actor for actor in actors if actor.present[0] <= frame_time <= actor.present[1]]
    claims = claim_points(world_points, [each.pose_at(time) for each in present], [each.size for each in present], 0.25)
    return np.array([0, *(actor.number for actor in present)], np.uint16)[claims]

"""Share each scan's points out among the street, the actors, and what belongs to neither."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from reindrive_scene.build.box_assignment import owners_of
from reindrive_scene.build.boxes import settle
from reindrive_scene.build.movers import FreeSpace, free_space, passing, reference_scans_of
from reindrive_scene.build.recording import Recording, Sweep
from reindrive_scene.build.terrain import driven_over, estimate_ground, mark_obstacles
from reindrive_scene.build.voxels import MAX_REACH, make_cloud, merged, positions, voxel_codes
from reindrive_scene.cloud import CLOUD_POINT, Cloud
from reindrive_scene.geometry import Array, invert, transform_points
from reindrive_scene.ground import Ground
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.threads import threaded
from reindrive_scene.tracks import ACTOR_POINT, RecordedActor

GROUND_BAND = 0.12
MAX_RANGE = 150.0


@dataclass(frozen=True, eq=False)
class StreetPoints:
    """What the LiDAR found."""

    ground: Ground
    cloud: Cloud
    actors: list[RecordedActor]
    strays: dict[int, Array]
    """By frame, the `CLOUD_POINT`s of things that move and have no box."""


def sort_points(recording: Recording, tracks: list[RecordedActor]) -> StreetPoints:
    frames = [index for index, sweep in enumerate(recording.sweeps) if sweep.count]
    sweeps = [recording.sweeps[index] for index in frames]
    ego_path = np.array([sweep.world_from_ego[:3, 3] for sweep in recording.sweeps])
    if np.abs(ego_path).max() > MAX_REACH - 2 * MAX_RANGE:
        raise InputError(f"the drive goes over {MAX_REACH // 1000:.0f} km from its start. Use --frames A:B")

    def unlabelled(sweep: Sweep) -> tuple[Array, Array]:
        points = recording.world_points(sweep, MAX_RANGE)
        owners = owners_of(points, tracks, sweep.time + recording.delay, sweep.time)
        return points[owners == 0], sweep.world_from_ego[:3, 3]

    ground = estimate_ground(ego_path, lambda: threaded(unlabelled, sweeps))
    actors = [settle(track, ground) for track in tracks]
    times = np.array([sweep.time for sweep in sweeps])
    in_corridor = driven_over(
        ground, np.array([sweep.world_from_ego for sweep in recording.sweeps]), recording.ego_size
    )

    @functools.lru_cache(160)
    def reference_scan(index: int) -> FreeSpace:
        return free_space(sweeps[index])

    def share_out(index: int) -> tuple[Array, Array, Array, dict[int, Array]]:
        sweep = sweeps[index]
        points = recording.world_points(sweep, MAX_RANGE)
        above = points[:, 2] - ground.height(points[:, :2])
        on_ground = np.abs(above) <= GROUND_BAND
        # Under seen ground there are only reflections; elsewhere the land may really fall away.
        standing = (above > GROUND_BAND) | ((above < -GROUND_BAND) & ~ground.seen(points[:, :2]))
        road, points, above = points[on_ground], points[standing], above[standing]
        owners = owners_of(points, actors, sweep.time + recording.delay, sweep.time)
        owned = {
            number: voxel_codes(
                transform_points(invert(actors[number - 1].pose_at(sweep.time)), points[owners == number])
            )
            for number in np.unique(owners[owners > 0]).tolist()
        }
        points, above = points[owners == 0], above[owners == 0]
        reference_scans = [reference_scan(other) for other in reference_scans_of(times, index)]
        stray, specks = passing(points, above, sweep.world_from_ego[:3, 3], reference_scans)
        # What the ego drove through was dust, spray or something that has since moved on.
        static = ~stray & ~specks & ~(in_corridor(points) & (above < recording.ego_size[2] + 0.5))
        return voxel_codes(points[static]), voxel_codes(road), voxel_codes(points[stray]), owned

    structure, road, strays = _Pile(), _Pile(), {}
    sightings: list[list[tuple[int, Array]]] = [[] for _ in actors]
    for frame, (static, flat, stray, owned) in zip(frames, threaded(share_out, range(len(sweeps))), strict=True):
        structure.add(static)
        road.add(flat)
        strays[frame] = np.zeros(len(stray), CLOUD_POINT)
        strays[frame]["xyz"] = positions(stray)
        for number, codes in owned.items():
            sightings[number - 1].append((frame, codes))
    standing = structure.codes()
    for part in _slices(standing):
        mark_obstacles(ground, positions(part))
    actors = [replace(actor, points=_actor_points(actor, seen)) for actor, seen in zip(actors, sightings, strict=True)]
    return StreetPoints(ground, make_cloud(standing, road.codes()), actors, strays)


class _Pile:
    """Voxel codes, merged whenever the new ones outnumber the old, so that memory follows the result."""

    def __init__(self) -> None:
        self._parts = [np.zeros(0, np.int64)]
        self._new = 0

    def add(self, codes: Array) -> None:
        self._parts.append(codes)
        self._new += len(codes)
        if self._new > max(len(self._parts[0]), 4_000_000):
            self.codes()

    def codes(self) -> Array:
        self._parts, self._new = [merged(self._parts)], 0
        return self._parts[0]


def _slices(codes: Array) -> Iterator[Array]:
    return (codes[start : start + 1_000_000] for start in range(0, len(codes), 1_000_000))


def _actor_points(actor: RecordedActor, sightings: list[tuple[int, Array]]) -> Array:
    if not actor.kind.is_deformable:
        sightings = [(-1, merged([codes for _, codes in sightings]))]
    counts = [len(codes) for _, codes in sightings]
    points = np.zeros(sum(counts), ACTOR_POINT)
    if len(points):
        points["xyz"] = positions(np.concatenate([codes for _, codes in sightings]))
        points["frame"] = np.repeat([frame for frame, _ in sightings], counts)
    return points

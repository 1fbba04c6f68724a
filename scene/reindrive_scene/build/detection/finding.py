"""The steps from a recording's scans to more boxes in its sweeps."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from reindrive_scene.build.box_assignment import assign_points, box_pose
from reindrive_scene.build.boxes import gather_tracks
from reindrive_scene.build.detection.found import Found
from reindrive_scene.build.detection.labelled import past_their_labels
from reindrive_scene.build.detection.moving import moving_road_users
from reindrive_scene.build.detection.parked import parked_vehicles
from reindrive_scene.build.detection.returns import REACH, standing_returns
from reindrive_scene.build.recording import Recording, Sweep
from reindrive_scene.build.terrain import estimate_ground
from reindrive_scene.geometry import Array, pose
from reindrive_scene.ground import Ground
from reindrive_scene.logs import Box
from reindrive_scene.logs.frames import box_at
from reindrive_scene.support.threads import threaded


def find_road_users(recording: Recording) -> None:
    """Add boxes, marked as found, for whoever has none, and for labelled actors before and after their labels."""
    sweeps = recording.sweeps

    def some_points(sweep: Sweep) -> tuple[Array, Array]:
        return recording.world_points(sweep, REACH)[::3], sweep.world_from_ego[:3, 3]

    ego_path = np.array([sweep.world_from_ego[:3, 3] for sweep in sweeps])
    ground = estimate_ground(ego_path, lambda: threaded(some_points, (sweep for sweep in sweeps if sweep.count)))
    scans = standing_returns(recording, ground)
    for actor, found in list(past_their_labels(gather_tracks(recording), scans)):
        _add(sweeps, actor.id, found, ground)
    names = {box.id for sweep in sweeps for box in sweep.boxes}
    counts: Counter[str] = Counter()
    for found in (*moving_road_users(scans), *parked_vehicles(recording, scans, ground)):
        if _has_a_box(sweeps, found, ground):
            continue
        while (name := f"found_{found.kind}_{counts[found.kind]}") in names:
            counts[found.kind] += 1
        names.add(name)
        _add(sweeps, name, found, ground)


def _add(sweeps: list[Sweep], name: str, found: Found, ground: Ground) -> None:
    for index, frame in enumerate(found.frames):
        sweeps[frame].boxes = [*sweeps[frame].boxes, _box(name, found, index, sweeps[frame], ground)]


def _box(name: str, found: Found, index: int, sweep: Sweep, ground: Ground) -> Box:
    x, y = centre = found.centres[index]
    world_from_center = pose(x, y, float(ground.height(centre)) + found.size[2] / 2, yaw=found.yaws[index])
    return replace(box_at(name, found.kind, found.size, world_from_center, sweep.world_from_ego), found=True)


def _has_a_box(sweeps: list[Sweep], found: Found, ground: Ground) -> bool:
    """Whether it mostly stands in another's box, and so is the part of that one which the box left out."""
    indices = range(0, len(found.frames), math.ceil(len(found.frames) / 10))
    inside = 0
    for index in indices:
        sweep = sweeps[found.frames[index]]
        box = _box("", found, index, sweep, ground)
        along = np.outer((-0.25, 0, 0.25), (math.cos(box.heading), math.sin(box.heading), 0)) * box.size[0]
        poses, sizes = [box_pose(each) for each in sweep.boxes], [each.size for each in sweep.boxes]
        inside += bool(assign_points((box.center + along).astype(np.float32), poses, sizes, 0.1).any())
    return inside > 0.4 * len(indices)

"""How well the build finds road users when a drive's labels are withheld.

Usage: REINDRIVE_TEST_DATA=FOLDER python benchmarks/detection.py [LOG ...]

Boxes within 30 m are counted frame by frame. A label counts if its box holds 5 returns, and moves if it gets 1.5 m.
A found box is right if it overlaps a label by an IoU of 0.25 from above, or is within 0.7 m of it. KITTI is labelled
only in the camera's view, so only there can a found box be wrong.
"""

import math
import os
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from reindrive_scene.build.box_assignment import assign_points, box_pose
from reindrive_scene.build.boxes import gather_tracks
from reindrive_scene.build.detection import find_road_users
from reindrive_scene.build.odometry import register_sweeps
from reindrive_scene.build.recording import spool_log
from reindrive_scene.geometry import footprint, invert, transform_points
from reindrive_scene.logs import Log, open_log

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.lyft import LyftLog

RANGE = 30.0


def matches(labels: dict, found: dict) -> dict:
    """By label, the id and the IoU of its found box. Both hold outlines."""
    pairs = [
        (a.intersection(b).area / a.union(b).area, label, name)
        for label, a in labels.items()
        for name, b in found.items()
        if a.distance(b) < 0.7
    ]
    matched: dict = {}
    for iou, label, name in sorted(pairs, reverse=True):
        close = iou > 0.25 or labels[label].centroid.distance(found[name].centroid) < 0.7
        if close and label not in matched and all(name != taken for taken, _ in matched.values()):
            matched[label] = name, iou
    return matched


def measure(log: Log, folder: Path) -> str:
    recording = spool_log(log, folder, None, [log.cameras[0].name])
    withheld = [replace(sweep) for sweep in recording.sweeps]
    for sweep in recording.sweeps:
        sweep.boxes = []
    register_sweeps(recording)
    find_road_users(recording)
    actors = gather_tracks(recording)

    places = defaultdict(list)
    for sweep, labelled in zip(recording.sweeps, withheld, strict=True):
        for box in labelled.boxes:
            places[box.id].append((sweep.world_from_ego @ box_pose(box), box.size))
    moves = {name: np.hypot(*np.ptp([each[:2, 3] for each, _ in seen], axis=0)) > 1.5 for name, seen in places.items()}
    standing = {name: footprint(*seen[len(seen) // 2]) for name, seen in places.items() if not moves[name]}

    ious: dict[str, list[float]] = {"moving": [], "parked": []}
    right = []
    camera = recording.cameras[0]
    for sweep, labelled in zip(recording.sweeps, withheld, strict=True):
        if not sweep.count:
            continue
        boxes, time = labelled.boxes, sweep.time + recording.delay
        # What stands still is there in the frames that leave its label out, too.
        labels = standing | {box.id: footprint(sweep.world_from_ego @ box_pose(box), box.size) for box in boxes}
        present = [actor for actor in actors if actor.present[0] <= time <= actor.present[1]]
        found = {actor.id: shapely.Polygon(footprint(actor.pose_at(sweep.time), actor.size)) for actor in present}
        matched = matches({name: shapely.Polygon(corners) for name, corners in labels.items()}, found)
        points = sweep.points()
        owners = assign_points(points, [box_pose(box) for box in boxes], [box.size for box in boxes], 0.1)
        for number, box in enumerate(boxes, 1):
            counts = math.hypot(*box.center[:2]) < RANGE and box.kind != "obstacle"
            visible = counts and np.sum(points[owners == number, 2] > box.center[2] - box.size[2] / 2 + 0.25) >= 5
            if visible and (moves[box.id] or box.kind.is_vehicle):
                ious["moving" if moves[box.id] else "parked"].append(matched.get(box.id, ("", np.nan))[1])
        for actor in present:
            centre = transform_points(invert(sweep.world_from_ego), actor.pose_at(sweep.time)[:3, 3])
            column = camera.project(transform_points(invert(camera.ego_from_camera), centre))[0]
            if math.hypot(*centre[:2]) < RANGE and ("KITTI" not in log.terms or 0 <= column < camera.width):
                right.append(any(actor.id == name for name, _ in matched.values()))
    shares = (f"{np.isfinite(each).mean():.0%} of {len(each)} {name}" for name, each in ious.items())
    overall = np.nanmedian(np.concatenate(list(ious.values())))
    return f"found {' and '.join(shares)}; {np.mean(right):.0%} of {len(right)} are right; median IoU {overall:.2f}"


def main() -> None:
    data = Path(os.environ["REINDRIVE_TEST_DATA"])
    logs = [open_log(data / "kitti"), LyftLog(data / "lyft"), open_log(data / "nuscenes"), *map(open_log, sys.argv[1:])]
    for log in logs:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{log.name}: {measure(log, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()

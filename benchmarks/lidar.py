"""Simulated scans against real ones that the build never saw: intensity, and the number of returns on vehicles.

Usage: REINDRIVE_TEST_DATA=FOLDER python benchmarks/lidar.py [kitti] [nuscenes] [lyft] [odometry]

Every fourth frame is held out. The scan is that of `lidar: true`, from the scene's pose at the held-out frame's time.
Each real return is paired with the simulated one that is nearest in direction, if one is within half a degree.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from fidelity import PROTOCOLS, sweep_instant, without
from scipy.spatial import KDTree

from reindrive import Lidar, Renderer, Scene, build_scene
from reindrive_scene.build.box_assignment import assign_points
from reindrive_scene.geometry import invert, transform_points, unit
from reindrive_scene.logs import Log, open_log
from reindrive_scene.state import WorldState

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.lyft import LyftLog

LEAST_RETURNS = 200
"""On a vehicle in all held-out scans, real or simulated without drops, for it to be counted by itself."""


def is_around(points: np.ndarray) -> np.ndarray:
    """Nearer returns may be the ego's own body."""
    return np.linalg.norm(points, axis=1) > 3


def on_vehicles(scene: Scene, state: WorldState, points: np.ndarray) -> Counter[str]:
    """The world's points in each vehicle's box, above the road."""
    points = points[points[:, 2] > scene.ground.height(points[:, :2]) + 0.2]
    vehicles = [actor for actor in state.actors if actor.kind.is_vehicle]
    owners = assign_points(points, [each.world_from_actor for each in vehicles], [each.size for each in vehicles], 0.25)
    return Counter(vehicles[owner - 1].id for owner in owners[owners > 0])


def measure(log: Log, scene: Scene, held_out: set[int]) -> str:
    renderer, lidar = Renderer(scene), Lidar.of(scene)
    counts = {name: Counter() for name in ("real", "learned drops", "no drops")}
    totals, pairs = Counter(), []
    for index, frame in enumerate(log.frames(None, [scene.cameras[0].name])):
        if frame.number not in held_out:
            continue
        time, ego_from_log_ego = sweep_instant(scene, log, frame, index)
        state, real = scene.state_at(time), frame.scans[0]
        points = transform_points(invert(lidar.ego_from_lidar) @ ego_from_log_ego, real.points)
        scan = renderer.lidar(lidar, state)
        ideal = renderer.lidar(replace(lidar, learned_drops=False), state)
        world_from_lidar = state.world_from_ego @ lidar.ego_from_lidar
        for name, each in zip(counts, (points, scan.points, ideal.points), strict=True):
            counted = transform_points(world_from_lidar, each[is_around(each)])
            counts[name] += on_vehicles(scene, state, counted)
            totals[name] += len(counted)
        if scan.intensity is not None:
            around = is_around(points)
            distances, nearest = KDTree(unit(scan.points)).query(unit(points[around]))
            paired = distances < np.radians(0.5)
            pairs.append(np.stack([real.intensity[around][paired], scan.intensity[nearest[paired]]]))

    lines = [f"{len(lidar.elevations)} beams x {lidar.columns} to {lidar.max_range:.0f} m, {len(held_out)} scans"]
    if pairs:
        real, simulated = np.concatenate(pairs, axis=1)
        for name, power in (("mean absolute", 1), ("root mean square", 2)):
            ours, mean = (np.mean(np.abs(real - guess) ** power) ** (1 / power) for guess in (simulated, real.mean()))
            lines.append(f"intensity, {name} error: {ours:.3f}; the mean's is {mean:.3f}; {1 - ours / mean:.0%} less")
        lines.append(f"{len(real) / totals['real']:.0%} of real returns were paired")
    real = counts.pop("real")
    chosen = [name for name, count in (real | counts["no drops"]).items() if count >= LEAST_RETURNS]
    for name, found in counts.items():
        ratios = np.array([found[each] / max(real[each], 1) for each in chosen])
        lines.append(
            f"{name}: {totals[name] / totals['real']:.2f} of all real returns, {found.total() / real.total():.2f} "
            f"on vehicles; {np.sum(np.abs(ratios - 1) <= 0.25)} of {len(ratios)} vehicles within 25%, "
            f"from {ratios.min():.2f} to {ratios.max():.2f}"
        )
    return "\n  ".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("drives", nargs="*", default=["kitti", "nuscenes", "lyft", "odometry"])
    data = Path(os.environ["REINDRIVE_TEST_DATA"])
    paths = {"kitti": data / "kitti" / "2011_09_26", "nuscenes": data / "nuscenes", "odometry": data / "kitti_odometry"}
    for name in parser.parse_args().drives:
        log = LyftLog(data / "lyft") if name == "lyft" else open_log(paths[name])
        held_out = set(filter(PROTOCOLS["4"], [frame.number for frame in log.frames(None, [])][1:-1]))
        with tempfile.TemporaryDirectory() as folder:
            # Scans do not use the Gaussians, so they are not fitted.
            scene = build_scene(without(log, held_out), folder, cameras=[log.cameras[0].name], quality=0)
            print(f"{name}: {measure(log, scene, held_out)}", flush=True)


if __name__ == "__main__":
    main()

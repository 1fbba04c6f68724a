"""How fast closed loop runs, and what the built-in policies do with a rear-end case on real scenes.

    python benchmarks/closed_loop.py SCENARIO SCENE... [--size 832x480] [--detector] [--speed-only]

SCENARIO is a rear-end file such as NCAP_AEB_C2C_CCRs_50kph_2023.xosc. Rates are of whole episodes by the clock on the
wall: the scenario, the picture, the policy, the video, the scores and the files. Steps of a twin run count too.
Staging and a first, warming episode are not counted. Gaps are measured here with Shapely, from trace.csv and the
scenario's own states.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path
from typing import Any

from gymnasium.utils.env_checker import check_env
from shapely import Polygon

from reindrive import RunSpec, Simulator
from reindrive.driving import DrivingEnv, open_policy, replay, run_episode
from reindrive.driving.stored import read_actions
from reindrive_scenarios.staging import Staging
from reindrive_scene.geometry import footprint, pose
from reindrive_scene.scene import Scene


def describe(folder: Path, record: dict[str, Any], staging: Staging) -> str:
    with (folder / "trace.csv").open() as file:
        rows = list(csv.DictReader(file))
    braking = max(0.0, *(-float(row["acceleration"]) for row in rows))
    text = f"{record['status']}, {record['end']}; hardest braking {braking:.1f} m/s2"
    if record["collision"]:
        return f"{text}; impact at {record['impact_speed']:.1f} m/s"
    x, y, yaw, speed, elapsed = (float(rows[-1][key]) for key in ("x", "y", "yaw", "speed", "time"))
    ego = Polygon(footprint(pose(x, y, yaw=yaw), staging.ego_size))
    for actor in staging.planned_actors(min(staging.start_time + elapsed, staging.end_time)):
        text += f"; {ego.distance(Polygon(footprint(actor.world_from_actor, actor.size))):.1f} m from {actor.id}"
    return f"{text}; ends at {speed:.1f} m/s"


def measure(scene: Scene, options: argparse.Namespace, scratch: Path) -> None:
    spec = RunSpec(scenario=options.scenario, size=options.size, lead_time=options.lead_time)
    simulator = Simulator(scene, spec)
    staging = simulator.stage(closed_loop=True)

    def episode(label: str, policy: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        opened = open_policy(policy)
        wall, cpu = time.perf_counter(), time.process_time()
        record = run_episode(folder, simulator, spec, opened, staging=staging)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        steps = record["steps"] + len(read_actions(folder)["twin_actions"])
        rate = f"{steps / wall:5.1f} Hz, {1000 * cpu / steps:4.0f} ms of CPU a step"
        print(f"  {label:22}{rate}: {describe(folder, record, staging)}", flush=True)
        return folder

    print(f"{scene.name}, {options.size}, starting at {staging.ego_speed:.1f} m/s")
    episode("(warming up)", "cruise")
    episode("cruise", "cruise")
    first = episode("brake", "brake")
    if options.speed_only:
        return
    second = episode("brake, again", "brake")
    same = all(path.read_bytes() == (second / path.name).read_bytes() for path in first.iterdir())
    print(f"  the repeat's files are {'identical' if same else 'DIFFERENT'}")
    print(f"  replay: {replay(first).difference or 'exact'}")
    check_env(DrivingEnv(scene, spec, depth=True), skip_render_check=True)
    print("  check_env passes")
    if options.detector:
        episode("detector", "detector")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario")
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--size", default="832x480")
    parser.add_argument("--lead-time", type=float, default=2.65, help="seconds; the default fits 29 m of street")
    parser.add_argument("--detector", action="store_true", help="also the RGB example: minutes on a CPU")
    parser.add_argument("--speed-only", action="store_true", help="skip the repeat, the replay and check_env")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in options.scenes:
            measure(Scene.open(folder), options, Path(scratch))


if __name__ == "__main__":
    main()

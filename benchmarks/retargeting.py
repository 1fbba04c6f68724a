"""Which corpus scenarios fit the given scenes, how closely, and how fast.

    python benchmarks/retargeting.py DATA SCENE... [--exports]

DATA holds the `openscenario/` corpus with its manifest, and `carla/`. The gap, the contact time and the outcome are
measured here with Shapely, from the states that would be rendered, against a fresh run of the file in its own world.
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from shapely import Polygon

from reindrive_scenarios.editing.corner_cases import CORNER_CASES
from reindrive_scenarios.export.openscenario import export_scenario
from reindrive_scenarios.playback import load_scenario
from reindrive_scenarios.scenario import Scenario
from reindrive_scenarios.staging import FitError, Staging, stage
from reindrive_scene.geometry import footprint, pose
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError

STEP = 0.05


def corpus(data: Path) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    folder = data / "openscenario"
    for entry in json.loads((folder / "manifest.json").read_text()):
        if entry.get("permutations", 1) == 1:
            road = folder / entry["road"] if "road_override" in entry.get("flags", ()) else None
            catalogs = [folder / each for each in entry.get("extra_catalog_dirs", ())]
            road = data / "carla/maps" if entry["suite"] == "srunner" else road
            yield entry["suite"], folder / entry["scenario"], {"road": road, "catalogs": catalogs}
    for path in sorted((data / "carla/recordings").glob("*.log")):
        yield "recorder", path, {}


def in_own_world(scenario: Scenario, report: dict[str, Any], end: float) -> Iterator[tuple[float, dict[str, float]]]:
    """The time, and each actor's gap to the ego."""
    for now, states in scenario.start(ego_speed=report["driven_at"], continuous=True).run(step=STEP, until=end):
        if now > report["window"][0] - 1e-6:
            boxes = {
                name: Polygon(footprint(pose(*state.box_centre(entity), yaw=state.heading), entity.size))
                for name, entity in scenario.entities.items()
                if (state := states.get(name)) and state.visible
            }
            ego = boxes.pop(scenario.ego)
            yield now, {name: ego.distance(box) for name, box in boxes.items()}


def in_scene(staging: Staging, now: float) -> dict[str, float]:
    state = staging.state_at(staging.start_time + now - staging.report["window"][0])
    ego = Polygon(footprint(state.world_from_ego, staging.ego_size))
    own = (actor for actor in state.actors if actor.id in staging.actor_ids)
    return {actor.id: ego.distance(Polygon(footprint(actor.world_from_actor, actor.size))) for actor in own}


def measured(scenario: Scenario, staging: Staging) -> tuple[float, float, set[str]]:
    """The errors of the minimum gap and the time to collision, and the actors that are hit in only one world."""
    report = staging.report
    rows = list(in_own_world(scenario, report, report["window"][1] + 0.15 * bool(report["collision"])))
    partner, smallest, hits = report["critical"]["with"], [], []
    for run in (rows, [(now, in_scene(staging, now)) for now, _ in rows]):
        smallest.append(min(gaps.get(partner, math.inf) for _, gaps in run))
        hits.append({name: now for now, gaps in run[::-1] for name in gaps if gaps[name] == 0 < run[0][1].get(name, 1)})
    # Contact times are only known to a step here. The fit's own figure is finer, and covers near misses.
    late = max((abs(hits[1][name] - now) - STEP for name, now in hits[0].items() if name in hits[1]), default=0.0)
    gap_error = abs(smallest[0] - smallest[1]) if partner else 0.0
    return gap_error, max(late, report["time_to_collision_error"]), hits[0].keys() ^ hits[1].keys()


def replay_error(staging: Staging) -> float:
    """The furthest that anyone in the export strays from the staging, in metres."""
    with tempfile.TemporaryDirectory() as folder:
        exported = load_scenario(export_scenario(staging, Path(folder) / "export"))
    worst = 0.0
    for now, states in exported.start().run(step=STEP, until=staging.end_time - staging.start_time):
        state = staging.state_at(staging.start_time + now)
        poses = {actor.id: actor.world_from_actor for actor in state.actors} | {exported.ego: state.world_from_ego}
        for name in {exported.ego, *staging.actor_ids, *states} & poses.keys():
            worst = max(worst, math.dist(states[name][:2], poses[name][:2, 3]))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--exports", action="store_true", help="also export every fit and replay it")
    arguments = parser.parse_args()
    scenes = [Scene.open(folder) for folder in arguments.scenes]
    results: dict[Scene, list[tuple[float, ...]]] = {scene: [] for scene in scenes}
    seconds, total = [], 0
    print("| suite | scenario |", " | ".join(scene.name for scene in scenes), "|\n" + "|---" * (len(scenes) + 2) + "|")
    for suite, path, options in corpus(arguments.data):
        total += 1
        cells = []
        for scene in scenes:
            began = time.process_time()
            try:
                scenario = load_scenario(path, **options)
                staging = stage(scene, scenario)
            except InputError as error:
                cells.append(f"no: {error.reason}" if isinstance(error, FitError) else "not played")
                continue
            finally:
                seconds.append(time.process_time() - began)
            gap, late, differing = measured(scenario, staging)
            strays = replay_error(staging) if arguments.exports else math.nan
            report = staging.report
            results[scene].append((gap, late, bool(differing), report["added_lateral_acceleration"], strays))
            (start, end), kind = report["window"], report["critical"]["kind"]
            cell = f"{start:.1f} to {end:.1f} s, {kind}; gap {gap:.2f} m, time {late:.2f} s"
            models = ", ".join(sorted({scenario.entities[name].model for name in differing}))
            cells.append(
                cell
                + f", OTHER OUTCOME with {models}" * bool(differing)
                + f", export {strays:.2f} m" * arguments.exports
            )
        print(f"| {suite} | {path.stem} |", " | ".join(cells), "|", flush=True)

    print(f"\nLoading and staging a file: median {statistics.median(seconds):.2f} CPU s, longest {max(seconds):.2f}")
    for scene, rows in results.items():
        gap, late, _, added, strays = np.reshape(rows, (-1, 5)).max(axis=0, initial=0)
        print(
            f"{scene.name}: {len(rows)} of {total} fit. Worst gap error {gap:.3f} m, time to collision error "
            f"{late:.3f} s, added lateral acceleration {added:.2f} m/s²; {sum(row[2] for row in rows)} other outcomes"
            + f"; exports replay within {strays:.3f} m"
            * arguments.exports
        )
        report_corner_cases(scene)


def report_corner_cases(scene: Scene) -> None:
    seconds = []
    for name in CORNER_CASES:
        began = time.process_time()
        try:
            staging = stage(scene, name)
        except FitError as error:
            print(f"    {error}")
            continue
        seconds.append(time.process_time() - began)
    if seconds:
        stepper, steps, began = staging.start(), 0, time.process_time()
        while not stepper.done:
            stepper.step(0.1)
            steps += 1
        print(
            f"    {len(seconds)} of {len(CORNER_CASES)} corner cases fit, each within {max(seconds):.2f} CPU s. "
            f"A closed-loop step takes {1000 * (time.process_time() - began) / steps:.1f} ms"
        )


if __name__ == "__main__":
    main()

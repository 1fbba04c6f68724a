"""Are the verdicts neither lax nor impossible? Blind policies and the reference policy, on many scenario files.

    python benchmarks/verdicts.py SCENE... --scenarios FOLDER... [--samples 1] [--rows ROWS.jsonl] [--only TEXT]

Every OpenSCENARIO file in the folders is staged on every scene; a distribution gives `--samples` permutations, drawn
at random but the same each time. No picture is made, so the rule on what the cameras see plays no part.
"""

import argparse
import contextlib
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reindrive import InputError, RunSpec, Simulator
from reindrive.driving import open_policy
from reindrive.driving.trial import Trial, open_episode
from reindrive.rig import Sensors
from reindrive.status import reason_of, status_of
from reindrive_scenarios.playback import load_permutations

Row = dict[str, Any]


class Blind:
    """Follows the route with a trajectory. It brakes hard to `speed`, and by default keeps the speed that it has."""

    def __init__(self, speed: float | None = None) -> None:
        self.speed = speed

    def reset(self, setup: dict[str, Any]) -> None:
        self.wanted = self.speed

    def act(self, observation: dict[str, Any]) -> dict[str, Any]:
        now, route = float(observation["speed"]), observation["route"]
        self.wanted = now if self.wanted is None else self.wanted
        ahead = np.cumsum(np.maximum(now - 2.0 * np.arange(0.5, 10), self.wanted)) * 0.25
        points = [np.interp(ahead, np.arange(len(route)), column) for column in route.T]
        return {"trajectory": np.column_stack(points), "dt": 0.25}


BLIND = {"hold": Blind(), "crawl": Blind(2.0), "stop": Blind(0.0)}


def sweep(simulator: Simulator, spec: RunSpec, policies: dict[str, Any]) -> Row:
    """What the fit says, and how each policy fares."""
    try:
        staging = simulator.stage(spec, closed_loop=True)
        row: Row = {"fit": (staging.report.get("collision") or {}).get("with"), "speed": round(staging.ego_speed, 1)}
        for name, source in policies.items():
            policy = open_policy(source)
            with contextlib.closing(open_episode(simulator, spec, staging, Sensors(()), policy)) as episode:
                scores = Trial(episode, policy).run()
            hit = scores["collision_with"]
            row["target"] = episode.baseline.target
            row[name] = {"status": scores["status"], "hit": hit and hit["actor"], "reason": scores["reason"]}
    except InputError as error:
        return {"status": status_of(error), "reason": reason_of(error)}
    return row | {"status": "run"}


def specs_in(folder: Path, samples: int, only: str) -> Iterator[RunSpec]:
    for path in sorted(folder.rglob("*.xosc")):
        if "catalog" not in str(path.relative_to(folder)).lower() and only in str(path):
            count = len(load_permutations(path))
            indices = random.Random(path.name).sample(range(count), min(samples, count))
            yield from (RunSpec(scenario=path, index=index if count > 1 else None) for index in indices)


def report(rows: list[Row], policies: list[str]) -> None:
    fitting: dict[str, dict[str, bool]] = defaultdict(dict)
    for row in rows:
        if not row.get("reason", "").endswith("constraints"):
            case = f"{row['file']} {row['index']}"
            fitting[row["folder"]][case] = fitting[row["folder"]].get(case, False) or row["status"] == "run"
    for folder, cases in fitting.items():
        print(f"{folder}: {sum(cases.values())} of {len(cases)} sampled runs fit some scene")
    print("On all scenes:", dict(Counter(str(row["status"]) for row in rows)))
    run = [row for row in rows if row["status"] == "run"]
    for title, own in (("Collision tests", True), ("Other tests", False)):
        chosen = [row for row in run if bool(row["target"]) == own]
        print(f"{title}: {len(chosen)}")
        for name in policies:
            print(f"  {name:10}", dict(Counter(str(row[name]["status"]) for row in chosen)))
    if "hold" in policies:
        same = sum(row["hold"]["hit"] == row["fit"] for row in run)
        print(f"Holding speed reproduces the fit's outcome in {same} of {len(run)} runs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--scenarios", nargs="+", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--samples", type=int, default=1, help="of each distribution")
    parser.add_argument("--only", default="", metavar="TEXT", help="files whose paths hold this")
    parser.add_argument("--policies", default="hold,crawl,stop,reference", metavar="NAME,...")
    parser.add_argument("--rows", type=Path, default=Path("/dev/null"), help="where to write each run's result")
    options = parser.parse_args()
    policies = {name: BLIND.get(name, name) for name in options.policies.split(",")}
    simulators = {folder.name: Simulator(folder) for folder in options.scenes}
    rows = []
    with options.rows.open("w") as log:
        for folder in options.scenarios:
            for spec in specs_in(folder, options.samples, options.only):
                for scene, simulator in simulators.items():
                    case = {"folder": folder.name, "file": spec.source, "index": spec.index, "scene": scene}
                    rows.append(case | sweep(simulator, spec, policies))
                    print(json.dumps(rows[-1]), file=log, flush=True)
    report(rows, list(policies))


if __name__ == "__main__":
    main()

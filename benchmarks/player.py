"""Speed of the scenario player: stepping, loading, the whole command, and how they grow with the file.

Usage: REINDRIVE_TEST_DATA=FOLDER python benchmarks/player.py
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reindrive_scenarios.playback import load_permutations, load_scenario
from reindrive_scenarios.scenario import Scenario

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import xosc

STEP = 0.05
TYPICAL = ("cut-in.xosc", "alks_scenario_4_4_1_cut_in_no_collision_template.xosc", "NCAP_AEB_VRU_CPNCO_2023.xosc")


def stepping_rate(scenario: Scenario, until: float = 60.0) -> float:
    """Simulated seconds per CPU second, reading every state at every step. The median of five runs."""
    rates = []
    for _ in range(5):
        begun = time.process_time()
        playback = scenario.start()
        for _ in playback.run(step=STEP, until=until):
            pass
        rates.append(playback.time / (time.process_time() - begun))
    return statistics.median(rates)


def command_seconds(path: Path, folder: Path) -> tuple[float, float]:
    """Wall and CPU seconds of a whole `scenario play`. The medians of three runs."""
    command = [Path(sys.executable).with_name("reindrive"), "scenario", "play", path, "-o", folder / "trace.csv"]
    walls, cpus = [], []
    for _ in range(3):
        begun, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*command, "--overwrite"], check=True, capture_output=True)
        walls.append(time.perf_counter() - begun)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return statistics.median(walls), statistics.median(cpus)


def corpus_figures(corpus: Path, folder: Path) -> None:
    entries = json.loads((corpus / "manifest.json").read_text())
    rates = []
    for entry in (entry for entry in entries if entry.get("motion_reference")):
        path = corpus / entry["scenario"]
        scenario = load_scenario(path, catalogs=[corpus / extra for extra in entry.get("extra_catalog_dirs", [])])
        rates.append((stepping_rate(scenario), path.name))
        if path.name in TYPICAL:
            wall, cpu = command_seconds(path, folder)
            print(f"{path.name}: {rates[-1][0]:.0f}x real time; whole command {wall:.2f} s ({cpu:.2f} s of CPU)")
    median, (slowest, name) = statistics.median(rate for rate, _ in rates), min(rates)
    print(f"{len(rates)} scenarios: median {median:.0f}x real time, slowest {slowest:.0f}x ({name})")
    largest = max(entries, key=lambda entry: entry.get("permutations") or 0)
    begun = time.process_time()
    permutations = load_permutations(corpus / largest["scenario"])
    for index in range(100_000):
        permutations[index % len(permutations)]
    print(f"100,000 permutations of {len(permutations):,}: {time.process_time() - begun:.2f} s")


def growth_figures(folder: Path) -> None:
    """Files as logs are exported: every vehicle follows a timed polyline."""
    for vehicles, vertices in ((10, 200), (100, 200), (10, 2000)):
        init = {
            f"car{i}": xosc.follow(xosc.polyline([(k / 10, 5.0 * i + k / 4, -1.75) for k in range(vertices)]))
            for i in range(vehicles)
        }
        path = xosc.write(folder, init)
        begun = time.process_time()
        scenario = load_scenario(path)
        loading, rate = time.process_time() - begun, stepping_rate(scenario, until=19.0)
        print(f"{vehicles} vehicles of {vertices} vertices: loads in {loading:.2f} s, steps at {rate:.0f}x real time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        corpus_figures(Path(os.environ["REINDRIVE_TEST_DATA"]) / "openscenario", Path(scratch))
        growth_figures(Path(scratch))

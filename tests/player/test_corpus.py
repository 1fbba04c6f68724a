"""Published scenarios, against the traces that esmini gave for them."""

import csv
import gzip
import json
import math

import numpy as np
import pytest

from reindrive_scenarios.playback import load_permutations, load_scenario
from reindrive_scenarios.scenario import ConstraintError
from reindrive_scene.support.errors import InputError
from support.xosc import Played

# docs/openscenario.md gives the reason for each.
DIFFER_ON_PURPOSE = {"velodrome.xosc", "pedestrian_traj_synch.xosc", "NCAP_AEB_VRU_CPTAfo-50_10kph_2023.xosc"}
TOLERANCES = {"xy_max": 0.25, "heading_p95": 0.02, "speed_p95": 0.2}


@pytest.fixture(scope="module")
def corpus(real_data):
    folder = real_data / "openscenario"
    return folder, json.loads((folder / "manifest.json").read_text())


def options(folder, entry):
    road = folder / entry["road"] if "road_override" in entry.get("flags", []) else None
    return {"road": road, "catalogs": [folder / extra for extra in entry.get("extra_catalog_dirs", [])]}


def matches(folder, entry):
    run = Played(folder / entry["scenario"], until=60, step=0.1, **options(folder, entry))
    rows = list(csv.DictReader(gzip.decompress((folder / entry["trace"]).read_bytes()).decode().splitlines()))
    metres, radians, speeds = np.transpose(
        [
            (
                math.dist(state[:2], (float(row["x"]), float(row["y"]))),
                abs(math.remainder(state.heading - float(row["heading"]), math.tau)),
                abs(state.speed - float(row["speed"])),
            )
            for row in rows
            if (state := run.frames.get(float(row["time"]), {}).get(row["entity"]))
        ]
    )
    whole = len(metres) > 0.95 * len(rows) and abs(run.playback.time - entry["duration"]) < 0.55
    # Where a heading or a speed jumps, being one step apart makes any error, so the worst twentieth is left out.
    errors = {"xy_max": metres.max(), "heading_p95": np.percentile(radians, 95), "speed_p95": np.percentile(speeds, 95)}
    return whole and all(errors[name] <= TOLERANCES[name] + 1.5 * entry["self_difference"][name] for name in errors)


def test_traces_match_the_reference(corpus):
    folder, entries = corpus
    differing = {
        e["scenario"].rpartition("/")[2] for e in entries if e.get("motion_reference") and not matches(folder, e)
    }
    assert differing == DIFFER_ON_PURPOSE


def test_every_file_starts_or_names_its_missing_road_and_permutation_counts_match(corpus):
    folder, entries = corpus
    refused = []
    for entry in entries:
        count = len(load_permutations(folder / entry["scenario"]))
        assert count == entry.get("permutations", 1)
        try:
            assert (
                load_scenario(folder / entry["scenario"], index=count // 2, **options(folder, entry)).start().states()
            )
        except ConstraintError:
            assert count > 1
        except InputError as error:
            refused.append((entry["scenario"].split("/")[1], "needs a road" in str(error)))
    assert refused == [("tadsim", True)]


def test_scenario_runner_s_cyclist_rides_into_the_path_of_a_driven_ego(real_data):
    run = Played(real_data / "carla" / "xosc" / "CyclistCrossing.xosc", ego_speed=6)
    assert run.scenario.ego_needs_driver
    assert min(math.dist(states["hero"][:2], states["adversary"][:2]) for states in run.frames.values()) < 2


def test_scenario_runner_s_junction_scenario_lasts_until_the_cyclist_has_crossed(real_data):
    run = Played(real_data / "carla" / "xosc" / "IntersectionCollisionAvoidance.xosc", ego_speed=6, until=30)
    cyclist = run.track("adversary")
    assert run.playback.done
    assert cyclist[-1][:2] == pytest.approx((92, -13.5), abs=4)
    assert max(state.speed for state in cyclist) < 10

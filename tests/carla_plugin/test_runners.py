"""Unmodified ScenarioRunner and Leaderboard checkouts, against the stand-in. docs/carla.md has the set-up."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from lxml import etree

from reindrive_scenarios.export.openscenario import export_scenario
from reindrive_scenarios.staging import stage
from support.carla_worlds import TESTS, write_towns

FILES = Path(__file__).with_name("user_files")
ROUTE = """<routes><route id="0" town="{}"><weathers><weather route_percentage="0"/></weathers><waypoints>
<position x="{}" y="{}" z="0"/><position x="{}" y="{}" z="0"/></waypoints><scenarios/></route></routes>"""
ISOLATE = ("unshare", "--net", "--pid", "--kill-child")
REAR_END = "openscenario/scenarios/ncap/OpenSCENARIO/NCAP/AEB_C2C_2023/NCAP_AEB_C2C_CCR_2023.xosc"
REAR = {"type": "sensor.camera.rgb", "id": "mirror", "width": 32, "height": 32, "fov": 60, "yaw": 180}
RADAR = {"type": "sensor.other.radar", "id": "radar", "horizontal_fov": 30, "vertical_fov": 30}

pytestmark = pytest.mark.skipif(
    not (os.environ.get("SCENARIO_RUNNER_ROOT") and os.environ.get("SCENARIO_RUNNER_PYTHON")),
    reason="SCENARIO_RUNNER_ROOT and SCENARIO_RUNNER_PYTHON are not set",
)
needs_leaderboard = pytest.mark.skipif(not os.environ.get("LEADERBOARD_ROOT"), reason="LEADERBOARD_ROOT is not set")


@pytest.fixture
def run(tmp_path):
    """Run the Python that has ScenarioRunner's requirements, beside a fresh stand-in and server."""

    def run(scene, *arguments, maps=None):
        towns = (maps, "Town01") if maps else (write_towns(tmp_path), "Hairpin")
        isolated = [*ISOLATE, sys.executable, "-m", "support.isolated_carla", *towns, scene.folder]
        path = os.pathsep.join([str(TESTS), str(TESTS.parent / "carla_bridge"), os.environ.get("PYTHONPATH", "")])
        done = subprocess.run(
            list(map(str, [*isolated, os.environ["SCENARIO_RUNNER_PYTHON"], *arguments])),
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=360,
        )
        output = "\n".join(line for line in (done.stdout + done.stderr).splitlines() if "[Agent]" not in line)
        print(output)
        return SimpleNamespace(code=done.returncode, output=output)

    return run


@pytest.fixture
def launch(run, tmp_path):
    def launch(scene, *arguments, maps=None, **options):
        (tmp_path / "agent.json").write_text(json.dumps(options))
        if arguments[0] == "leaderboard":
            agent = ["--agent", FILES / "board_agent.py", "--agent-config", "agent.json", "--host", "127.0.0.1"]
        else:
            agent = ["--agent", FILES / "runner_agent.py", "--agentConfig", "agent.json", "--output"]
        waits = ["--timeout", "60", "--server-timeout", "5"]
        result = run(scene, "-m", "reindrive_bridge.launcher", *arguments, *agent, *waits, maps=maps)
        if (tmp_path / "seen.json").exists():
            result.seen = SimpleNamespace(**json.loads((tmp_path / "seen.json").read_text()))
        return result

    return launch


@pytest.fixture
def route(tmp_path):
    def route(*values):
        (tmp_path / "route.xml").write_text(ROUTE.format(*values))
        return tmp_path / "route.xml"

    return route


@pytest.fixture
def maps(real_data):
    return real_data / "carla" / "maps"


def assert_ran_on_our_frames(result):
    """The stand-in's own frames are one flat colour."""
    assert "Traceback" not in result.output
    assert set(result.seen.lags) == {0} and min(result.seen.contrast) > 10
    assert np.median(result.seen.strays) < 1.5  # The Leaderboard's GNSS noise is 0.55 m on each axis.
    assert not re.search(r"│ Running(RedLight|Stop)Test", result.output)


def records(tmp_path):
    return json.loads((tmp_path / "simulation_results.json").read_text())["_checkpoint"]["records"]


@pytest.mark.parametrize("brakes", [True, False])
def test_an_exported_scenario_runs_to_its_end_on_kitti(launch, kitti_scene, real_data, tmp_path, brakes):
    staging = stage(kitti_scene, real_data / REAR_END, closed_loop=True)
    file = export_scenario(staging, tmp_path / "my export")
    result = launch(kitti_scene, "--openscenario", file, brakes=brakes, speed=staging.ego_speed)
    assert result.code == (0 if brakes else 1)
    assert re.search(f"CollisionTest.*{'SUCCESS' if brakes else 'FAILURE'}", result.output)
    assert len(result.seen.others) == len(etree.parse(file).findall("Entities/*/Vehicle"))
    assert result.seen.speeds[1] == pytest.approx(staging.ego_speed, abs=0.5)
    assert_ran_on_our_frames(result)


def test_the_example_agent_stops_in_the_manuals_scenario(run, scene, tmp_path):
    file = export_scenario(stage(scene, "lead-collision", closed_loop=True), tmp_path / "export")
    agent = TESTS.parent / "docker/example_agent.py"
    result = run(scene, "-m", "reindrive_bridge.launcher", "--agent", agent, "--openscenario", file, "--output")
    assert result.code == 0 and re.search("CollisionTest.*SUCCESS", result.output)


@pytest.fixture
def stock(run, tmp_path, monkeypatch):
    """Play a file with the stock command, and return everyone's pose at each tick."""
    for folder in (os.environ["SCENARIO_RUNNER_ROOT"], Path(os.environ.get("CARLA_ROOT", ""), "PythonAPI/carla")):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    def stock(scene, file):
        assert run(scene, FILES / "traced_runner.py", "--openscenario", file, "--sync").code == 0
        return json.loads((tmp_path / "trace.json").read_text())

    return stock


def test_the_stock_command_spawns_everyone_in_a_kitti_export(stock, kitti_scene, real_data, tmp_path):
    staging = stage(kitti_scene, real_data / REAR_END, closed_loop=True)
    file = export_scenario(staging, tmp_path / "export")
    played = stock(kitti_scene, file)[2]
    assert played.keys() == set(etree.parse(file).xpath("Entities/*/@name"))
    parked = [actor for actor in kitti_scene.actors.values() if actor.parked and actor.id in played]
    assert len(parked) > 5
    for actor in parked:
        assert np.array(played[actor.id])[:3, 3] == pytest.approx(actor.pose_at(0)[:3, 3], abs=0.1), actor.id


def test_the_stock_command_follows_trajectories_exactly_with_our_controller(stock, scene, tmp_path):
    staging = stage(scene, "rollover")
    trace = stock(scene, export_scenario(staging, tmp_path / "export"))
    errors = []
    for state in staging.states(0.05)[2:]:
        played = trace[round((state.time - staging.start_time) / 0.05)]
        for actor in state.actors:
            if actor.id in played and (actor.speed or actor.id in staging.actor_ids):
                errors.append(np.abs(np.array(played[actor.id]) - actor.world_from_actor).max())
    assert len(errors) > 50 and max(errors) < 0.03
    braking = json.loads((tmp_path / "braking.json").read_text())
    assert not any(braking[:10]) and set(staging.actor_ids) & set(braking[-1])


def test_a_stock_openscenario_file_runs_to_its_end(launch, long_scene, maps, real_data):
    result = launch(long_scene, "--openscenario", real_data / "carla/xosc/CatalogExample.xosc", maps=maps, brakes=True)
    assert result.code == 0
    assert_ran_on_our_frames(result)


def test_a_stock_python_scenario_runs_to_its_end(launch, long_scene, maps):
    result = launch(long_scene, "--scenario", "FollowLeadingVehicle_1", maps=maps, brakes=True)
    assert result.code == 0 and "SUCCESS" in result.output
    assert max(result.seen.speeds) > 8 and result.seen.speeds[-1] < 0.1
    assert_ran_on_our_frames(result)


def test_a_route_on_the_scenes_own_road_has_its_parked_cars(launch, scene, route):
    result = launch(scene, "--route", route("OpenDriveMap", 1, 0, 36, 0))
    assert result.code == 0 and re.search(r"RouteCompletionTest.*SUCCESS", result.output)
    assert {actor.id for actor in scene.actors.values() if actor.parked} <= set(result.seen.others)
    assert_ran_on_our_frames(result)


@needs_leaderboard
def test_a_leaderboard_route_runs_to_its_end(launch, long_scene, maps, route, tmp_path):
    speedometer = {"type": "sensor.speedometer", "id": "speed"}
    routes = route("Town01", 120, 133.5, 220, 133.5)
    result = launch(long_scene, "leaderboard", "--routes", routes, maps=maps, brakes=True, sensors=[speedometer])
    assert result.code == 0 and records(tmp_path)[0]["scores"]["score_route"] == 100
    assert min(result.seen.points) > 3000
    assert_ran_on_our_frames(result)


def askew_route(tmp_path, scenario):
    """15 m of the town that heads 40 degrees."""
    x, y = (
        (300 + np.array([100, 106, 115]) * np.cos(0.7) + 1.75 * np.sin(0.7)),
        200 + 1.75 * np.cos(0.7) - np.array([100, 106, 115]) * np.sin(0.7),
    )
    trigger = f'<trigger_point x="{x[1]}" y="{y[1]}" z="12" yaw="-40"/>'
    event = f'<scenarios><scenario name="Event" type="{scenario}">{trigger}</scenario></scenarios>'
    text = ROUTE.format("Unlit", x[0], y[0], x[2], y[2]).replace("<scenarios/>", event).replace('z="0"', 'z="12"')
    (tmp_path / "route.xml").write_text(text)
    return tmp_path / "route.xml"


@needs_leaderboard
def test_a_leaderboard_route_with_a_scenario_has_gnss_radar_and_an_allowed_camera(launch, scene, tmp_path):
    arguments = ("--routes", askew_route(tmp_path, "HardBreakRoute"), "--allow-unseen", "mirror")
    result = launch(scene, "leaderboard", *arguments, sensors=[REAR, RADAR], speed=6)
    (record,) = records(tmp_path)
    assert result.code == 0 and record["scores"]["score_route"] == 100
    assert record["meta"]["unseen_cameras"]["mirror"] < 0.25 and "skipped_scenarios" not in record["meta"]
    assert np.median(np.abs(result.seen.radar)) < 0.5  # The street comes at it at its own speed.
    assert_ran_on_our_frames(result)


@needs_leaderboard
def test_a_route_whose_scenario_could_not_be_set_up_does_not_pass(launch, scene, tmp_path):
    result = launch(scene, "leaderboard", "--routes", askew_route(tmp_path, "NoSuchScenario"))
    assert result.code == 2 and records(tmp_path)[0]["meta"]["skipped_scenarios"] == ["Event"]


def test_scenario_runners_table_names_an_allowed_camera(launch, scene, tmp_path):
    arguments = ("--route", askew_route(tmp_path, "HardBreakRoute"), "--allow-unseen", "mirror")
    result = launch(scene, *arguments, sensors=[REAR], speed=6)
    assert result.code == 0 and "UnseenCamera mirror" in result.output
    assert_ran_on_our_frames(result)


@pytest.fixture
def stunts(tmp_path):
    (tmp_path / "stunts.xml").write_text(
        '<scenarios><scenario name="Stunts_1" type="Stunts" town="OpenDriveMap">'
        '<ego_vehicle x="0" y="0" z="0" yaw="0" model="vehicle.lincoln.mkz_2017"/></scenario></scenarios>'
    )
    return "--scenario", "Stunts_1", "--configFile", "stunts.xml", "--additionalScenario", FILES / "stunt_scenario.py"


def test_the_stunts_end_where_they_should(launch, scene, stunts, tmp_path):
    assert launch(scene, *stunts).code == 0
    expected = [(35, 0, 0, 90, 0), (59.8, -1.73, 0, -20, 0), (75, 3.38, 1.39, 0, 180)]
    np.testing.assert_allclose(json.loads((tmp_path / "ends.json").read_text()), expected, atol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensors": [REAR]}, "To use them all the same: --allow-unseen mirror\n"),
        ({"fault": "kill the server"}, "error: nothing answered at tcp://127.0.0.1:5555"),
        ({"fault": "crash"}, "ZeroDivisionError"),
    ],
)
@pytest.mark.parametrize("runner", ["ScenarioRunner", pytest.param("Leaderboard", marks=needs_leaderboard)])
def test_a_run_that_measured_nothing_exits_with_2(launch, scene, stunts, route, runner, options, message, tmp_path):
    arguments = (
        stunts if runner == "ScenarioRunner" else ("leaderboard", "--routes", route("OpenDriveMap", 1, 0, 36, 0))
    )
    result = launch(scene, *arguments, **options)
    assert result.code == 2 and message in result.output
    assert ("Traceback" in result.output) == (options.get("fault") == "crash")
    if runner == "Leaderboard":
        assert records(tmp_path)[0]["status"].endswith("crashed")


def test_ctrl_c_ends_the_run_at_once_with_no_result(launch, scene, stunts):
    result = launch(scene, *stunts, fault="interrupt")
    assert result.code == 2 and "Interrupted." in result.output and len(result.seen.speeds) == 5
    assert "Traceback" not in result.output and "CollisionTest" not in result.output


def test_a_route_longer_than_the_scene_is_refused(launch, scene, maps, route):
    result = launch(scene, "--route", route("Town01", 120, 133.5, 220, 133.5), maps=maps)
    assert result.code == 2 and re.search(r"only the first \d+ m of this \d+ m route fit small street", result.output)


def test_leaving_the_scene_ends_the_run_with_a_table_and_3(launch, scene, maps):
    result = launch(scene, "--scenario", "FollowLeadingVehicle_1", maps=maps, brakes=True)
    assert result.code == 3 and "The run ends here" in result.output and "StayedInRecordedScene" in result.output
    assert_ran_on_our_frames(result)

"""The commands, the files that they write, replay, and policies of the user's own."""

import csv
import json
import os
import re
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

import av
import msgpack
import numpy as np
import pytest
import zmq
from typer.testing import CliRunner

import reindrive_bridge
from reindrive.cli import app
from reindrive.driving import compare_runs, drive, open_policy, replay
from reindrive.rig import Rig
from reindrive_generator.reproject import Reproject
from reindrive_scenarios.staging import FitError
from reindrive_scene.support.errors import InputError
from support.bridge import ANY_PORT
from support.driving import car_ahead
from support.processes import started

EXAMPLE = f"{Path(__file__).parents[2] / 'examples/own_policy.py'}:KeepDistance"
QUICK = {"scenario": car_ahead(24), "size": "64x48", "fps": 1}


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_cruise_collides_and_brake_stops(compared):
    folder, results = compared
    assert json.loads((folder / "results.json").read_text()) == results
    outcomes = [(each["policy"], each["seed"], each["collision"]) for each in results["episodes"]]
    assert outcomes == [("cruise", 0, True), ("brake", 0, False), ("cruise", 1, True), ("brake", 1, False)]
    for episode in results["episodes"][1::2]:
        assert episode["final_speed"] == 0 and 1 < episode["final_gap"] < 5
        with av.open(str(folder / episode["folder"] / "front.mp4")) as video:
            assert video.streams.video[0].frames == episode["steps"] + 1
    (comparison,) = results["comparisons"]
    assert (comparison["pairs"], comparison["scores"]["collision"]["difference"]) == (2, -1)


def test_every_actor_is_in_the_trace(compared, scene):
    folder = compared[0] / "episodes/0000"
    ego, actors = (
        list(csv.DictReader((folder / name).read_text().splitlines())) for name in ("trace.csv", "actors.csv")
    )
    own = [row for row in actors if row["source"] == "scenario"]
    assert [row["time"] for row in own] == [row["time"] for row in ego] and own[0]["id"] == "</script><b>car"
    assert float(own[-1]["x"]) - float(ego[-1]["x"]) == pytest.approx(
        float(own[0]["length"]) / 2 + scene.ego_size[0] / 2, abs=0.05
    )
    assert {row["id"] for row in actors if row["source"] == "recorded"} > {"lane1_0"}


def test_a_vehicle_and_criteria_reach_the_verdict_and_the_replay(scene, marked_up_scenario, tmp_path):
    (tmp_path / "van.yaml").write_text("wheelbase: 3.6\nfriction: 0.9\n")
    vehicle = ["--vehicle", tmp_path / "van.yaml", "--vehicle", "friction=0.15"]
    options = ["--scenario", marked_up_scenario, "--size", "32x24", "--fps", 2, "--criterion", "impact-speed<6"]
    ran = command("drive", scene.folder, "--policy", "reference", *vehicle, *options, "-o", tmp_path / "out")
    (episode,) = json.loads((tmp_path / "out/results.json").read_text())["episodes"]
    assert (episode["vehicle"]["wheelbase"], episode["vehicle"]["friction"]) == (3.6, 0.15)
    assert episode["criteria"][0]["rule"] == "impact_speed < 6" and episode["status"] in ran.output
    assert episode["motion"]["acceleration"][0] == pytest.approx(-0.15 * 9.81, abs=0.05)
    assert replay(tmp_path / "out/episodes/0000").difference is None


def test_compare_prints_its_result(compared, tmp_path):
    printed = command("compare", compared[0], "-o", tmp_path / "both").output
    assert "cruise: 0 passed, 2 failed" in printed and "It takes 6 to call one better" in printed
    assert re.search(r"collision +2 +100\.0% +0\.0% +-100\.0% \(", printed)


def test_junit_keeps_names_as_text(compared, marked_up_scenario):
    root = ElementTree.parse(compared[0] / "junit.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "2", "0", "0"]
    assert all(case.get("name").startswith(marked_up_scenario.stem) for case in root.iter("testcase"))
    assert "</script><b>car" in root.find("testsuite[@name='cruise']/testcase/failure").get("message")


def test_the_command_repeats_byte_for_byte(scene, marked_up_scenario, compared, tmp_path):
    options = ["--scenario", marked_up_scenario, "--jitter", 0.3, "--size", "128x80", "--fps", 4, "--strict"]
    ran = command("drive", scene.folder, "--policy", "cruise", "-o", tmp_path / "out", *options)
    assert ran.exit_code == 3 and "cruise, seed 0: failed: collision" in ran.output
    assert files_in(tmp_path / "out/episodes/0000") == files_in(compared[0] / "episodes/0000")
    again = command("drive", scene.folder, "--policy", "cruise", "-o", tmp_path / "out")
    assert "already exists" in str(again.exception)


def test_replay_is_exact_and_notices_a_change(compared, tmp_path):
    episode = compared[0] / "episodes/0001"
    ran = command("replay", episode, "-o", tmp_path / "again")
    assert ran.exit_code == 0 and "exact" in ran.output
    assert files_in(tmp_path / "again") == files_in(episode)

    changed = shutil.copytree(compared[0] / "episodes/0000", tmp_path / "changed")
    log = json.loads((changed / "actions.json").read_text())
    log["actions"][3]["steering"] += 1e-9
    (changed / "actions.json").write_text(json.dumps(log))
    ran = command("replay", changed)
    assert ran.exit_code == 1 and "at step 4, the ego" in ran.output
    (changed / "actions.json").write_text("{")
    with pytest.raises(InputError, match=r"actions\.json: is damaged"):
        replay(changed)


def test_replay_notices_other_pixels(compared, monkeypatch):
    monkeypatch.setattr(Reproject, "step", lambda self, conditions: conditions.reprojected ^ 1)
    assert replay(compared[0] / "episodes/0000").difference.startswith(
        "every pose and the verdict are the same, but from step 0 the sensors"
    )


class Broken:
    def __init__(self, how):
        self.how = how

    def act(self, observation):
        observation["rgb"]["front"][:] = 0
        return [0, 0] if observation["time"] == 0 else self.how()


@pytest.mark.parametrize(
    "how, cause",
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: None, "returned a NoneType"),
        (lambda: [np.nan, 0], "not finite"),
        (lambda: sys.exit(1), "called exit(1)"),
    ],
)
def test_a_broken_policy_fails_its_episode_and_replays(scene, tmp_path, how, cause):
    results = drive(scene, tmp_path, policy=Broken(how), **QUICK)
    (episode,) = results["episodes"]
    assert (episode["status"], episode["end"], episode["neuroncap"]) == ("failed", "policy_error", 0)
    assert cause in episode["reason"]
    assert results["summary"]["Broken"]["scores"]["collision"]["mean"] is None
    assert replay(tmp_path / episode["folder"]).difference is None


class HangsLater:
    def reset(self, setup):
        self.seed = setup["seed"]

    def act(self, observation):
        if self.seed == 1:
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            time.sleep(60)
        return [0, 0]


def test_interrupting_a_policy_that_hangs_fails_its_episode_and_keeps_the_rest(scene, tmp_path, request):
    # A shell's background jobs inherit an ignored Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with pytest.raises(KeyboardInterrupt):
        drive(scene, tmp_path / "out", policy=HangsLater, episodes=3, **QUICK)
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert [each["end"] for each in results["episodes"]] == ["collision", "policy_error"]
    assert "had not answered" in results["episodes"][1]["reason"]
    assert [(each["seed"], each["status"]) for each in results["not_run"]] == [(2, "error")]


CRASHING = """
import ctypes, os

class Crashing:
    def reset(self, setup):
        self.seed = setup["seed"]

    def act(self, observation):
        if self.seed == 1:
            ctypes.string_at(0)
        if self.seed == 2:
            os._exit(7)
        return [0, -1 if self.seed == 3 else 0]
"""


def test_a_policy_that_crashes_its_process_fails_only_that_episode(scene, marked_up_scenario, tmp_path):
    (tmp_path / "crashing.py").write_text(CRASHING)
    options = ["--scenario", marked_up_scenario, "--size", "32x24", "--fps", 1, "--no-video", "--episodes", 4]
    result = command(
        "drive", scene.folder, "--policy", f"{tmp_path}/crashing.py:Crashing", *options, "-o", tmp_path / "out"
    )
    assert result.exit_code == 0, result.output
    first, crashed, exited, last = json.loads((tmp_path / "out/results.json").read_text())["episodes"]
    assert first["collision"] and "crashed with SIGSEGV" in crashed["reason"] and "exit code 7" in exited["reason"]
    assert "without the scenario's actors too" in last["reason"]


class Cloud:
    def __init__(self, token, url, pin, margin, more):
        self.token = token

    def act(self, observation):
        raise PermissionError(f"401 for {self.token}")


def test_no_file_holds_a_policys_secrets(scene, tmp_path):
    secrets = {"token": "hf_abcdef", "url": "https://me:hunter22@host", "pin": "80417263", "more": {"a": ["s3cr3t!"]}}
    (episode,) = drive(scene, tmp_path, policy=Cloud, policy_options=secrets | {"margin": "5"}, **QUICK)["episodes"]
    assert episode["policy_options"]["margin"] == "5" and "401 for <hidden>" in episode["reason"]
    for path, content in files_in(tmp_path).items():
        assert not any(secret in content for secret in (b"hf_abc", b"hunter22", b"80417263", b"s3cr3t")), path


def test_a_simulator_fault_is_apart_and_does_not_stop_the_rest(scene, tmp_path, monkeypatch):
    stream = Reproject.stream
    monkeypatch.setattr(Reproject, "stream", lambda self, seed: stream(self) if seed else [][0])
    results = drive(scene, tmp_path, policy="cruise", episodes=2, **QUICK)
    assert [(each["seed"], each["status"]) for each in results["not_run"]] == [(0, "error")]
    assert {key: results["summary"]["cruise"][key] for key in ("failed", "error")} == {"failed": 1, "error": 1}
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "1"


def test_a_refused_episode_writes_nothing(scene, tmp_path):
    with pytest.raises(FitError, match="reacting and stopping"):
        drive(scene, tmp_path / "out", policy="brake", scenario=car_ahead(10))
    assert not list(tmp_path.iterdir())


def test_an_option_that_json_lacks_costs_no_episode(scene, tmp_path):
    results = drive(scene, tmp_path, policy=Broken, policy_options={"how": [np.inf, print]}, **QUICK)
    assert results["episodes"][0]["policy_options"] == {"how": ["inf", "<builtin_function_or_method>"]}


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"^the policy 'detector': \w+ is not installed. Add the detect extra"):
        open_policy("detector")


def test_two_runs_of_one_policy_are_compared(scene, tmp_path):
    # A copy of a recorded car looks the same under every seed, so the second episode only repeats the first.
    options = QUICK | {"scenario": car_ahead(24, looks_like="lane1_0")}
    for name, speed in (("old", "10"), ("new", "9")):
        drive(scene, tmp_path / name, policy="cruise", policy_options={"speed": speed}, episodes=2, **options)
    results = compare_runs([tmp_path / "old", tmp_path / "new"], tmp_path / "both")
    (comparison,) = results["comparisons"]
    assert [comparison[key] for key in ("first", "second", "pairs", "repeats")] == [
        "cruise (old)",
        "cruise (new)",
        1,
        1,
    ]
    assert comparison["scores"]["neuroncap"]["difference"] > 0.2
    assert all((tmp_path / "both" / each["folder"] / "view.js").is_file() for each in results["episodes"])
    with pytest.raises(InputError, match="holds"):
        compare_runs([tmp_path / "old"], tmp_path / "new", overwrite=True)


@pytest.fixture
def bare_python(tmp_path):
    """A Python that can import the bridge and its three dependencies, and nothing else."""
    folder = tmp_path / "site"
    folder.mkdir()
    for module in (np, zmq, msgpack, reindrive_bridge):
        package = Path(module.__file__).parent
        for path in [package, *package.parent.glob(f"*{package.name}.libs")]:
            (folder / path.name).symlink_to(path)
    return [sys.executable, "-S", "-m", "reindrive_bridge.policy"], os.environ | {"PYTHONPATH": str(folder)}


def test_a_policy_in_its_own_environment_drives_as_it_does_in_process(scene, tmp_path, bare_python):
    python, environment = bare_python
    options = QUICK | {"fps": 2, "rig": Rig(lidar={"beams": 32, "columns": 360, "lower_deg": -12})}
    with started(*python, EXAMPLE, "--bind", ANY_PORT, "-p", "margin=5", env=environment) as (server, address):
        (remote,) = drive(scene, tmp_path / "remote", policy=address, **options)["episodes"]
        driver = open_policy(address, {"timeout": 0.5})
        server.kill()
        with pytest.raises(InputError, match=address):  # It is not scored as the policy's failure.
            drive(scene, tmp_path / "dead", policy=driver, **options)
    (local,) = drive(scene, tmp_path / "local", policy=EXAMPLE, policy_options={"margin": "5"}, **options)["episodes"]
    assert (remote["policy"], remote["status"], remote["checksum"]) == ("KeepDistance", "passed", local["checksum"])
    assert 2 < remote["final_gap"] < 8


def test_a_module_in_the_working_directory_is_found(tmp_path, monkeypatch):
    (tmp_path / "my_own_driver.py").write_text("class Mine:\n    needs = 'depth'\n    def act(self, seen): ...\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert open_policy("my_own_driver:Mine").policy.needs == ["depth"]
    with pytest.raises(InputError, match="Its policies: Mine"):
        open_policy("my_own_driver:Mien")


@pytest.mark.parametrize(
    "spec, options, cause",
    [
        ("break", {}, "Did you mean 'brake'"),
        ("mine.py", {}, "mine.py:CLASS"),
        ("missing.py:Policy", {}, "no such file"),
        ("no_such_module:Policy", {}, "cannot be imported"),
        ("collections:Counter", {}, "no act"),
        ("brake", {"margn": "2"}, "Did you mean 'margin'"),
        ("cruise", {"speed": "fast"}, "^the policy 'cruise': speed must be .* 'fast'"),
        ("tcp://127.0.0.1:1", {"margin": "2"}, "go to its server"),
    ],
)
def test_a_policy_that_cannot_be_opened_says_why(spec, options, cause):
    with pytest.raises(InputError, match=cause):
        open_policy(spec, options)

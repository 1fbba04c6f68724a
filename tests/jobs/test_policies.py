import contextlib
import json
import time

import psutil
import pytest

from reindrive.jobs import dry_run, plan_job, run_job
from reindrive_scene.support.errors import InputError
from support.jobs import PATIENCE, write_job

POLICIES = """
import os, pathlib, signal, time

class Careful:
    def __init__(self, braking=1.0, trouble="none"):
        self.braking, self.trouble = braking, trouble
        with open("opened.txt", "a") as log:
            print(trouble, file=log)

    def reset(self, setup):
        if self.trouble == "hang":
            time.sleep(600)
        if self.trouble == "crash" or (self.trouble == "once" and not os.path.exists("crashed")):
            pathlib.Path("crashed").touch()
            if child := os.fork():  # As a data loader does. It inherits the worker's connection.
                pathlib.Path("child").write_text(str(child))
            else:
                time.sleep(600)
            os.kill(os.getpid(), signal.SIGKILL)

    def act(self, observation):
        return {"acceleration": -self.braking, "steering": 0.0}
"""


def policy_job(folder, scene, *policies, **keys):
    (folder / "mine.py").write_text(POLICIES)
    (folder / "car.yaml").write_text("actors: {car: {insert: car, place: {along: 32}}}")
    keys = {"scenarios": [{"scenario": "car.yaml", "name": "a car"}], "formats": [], "fps": 4, "video": False} | keys
    return write_job(folder, scene, policies=list(policies), **keys)


def test_policies_are_compared_on_the_same_perturbations(scene, tmp_path):
    (tmp_path / "too near.yaml").write_text("actors: {car: {insert: car, place: {along: 7}}}")
    careful = {"policy": "mine:Careful", "options": {"braking": 6}}
    keys = {"scenarios": ["car.yaml", "too near.yaml"], "seeds": [0, 1], "shift": {"uniform": [-0.2, 0.2]}}
    job = policy_job(tmp_path, scene, "cruise", careful, **keys)
    summary = run_job(job, tmp_path / "out", workers=1)
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert (len(summary.refused), summary.errors) == (4, [])
    assert [(each["policy"], each["collision"]) for each in results["episodes"]] == [
        ("cruise", True),
        ("Careful", False),
    ] * 2
    shifts = [each["recipe"]["shift"] for each in results["episodes"]]
    assert shifts[0] == shifts[1] != shifts[2] == shifts[3] and results["comparisons"]
    assert [each["status"] for each in results["not_run"]] == ["refused"] * 4
    assert (tmp_path / "opened.txt").read_text() == "none\n"
    assert (tmp_path / "out" / "report.html").exists() and (tmp_path / "out" / "junit.xml").exists()
    assert "too near does not fit small street in closed loop" in dry_run(job).text

    (tmp_path / "mine.py").write_text(POLICIES.replace("-self.braking", "self.braking"))
    with pytest.raises(InputError, match="the policy 'Careful' has changed"):
        run_job(job, tmp_path / "out")


def test_a_policy_that_crashes_or_hangs_fails_only_its_own_episode(scene, tmp_path, monkeypatch):
    monkeypatch.setattr("reindrive.jobs.dispatch.ATTEMPTS", 2)
    crash, once, hang = (
        {"policy": "mine.py:Careful", "name": name, "options": {"trouble": name}} for name in ("crash", "once", "hang")
    )
    summary = run_job(policy_job(tmp_path, scene, once, crash), tmp_path / "out", workers=1)
    assert (summary.new, summary.errors) == (2, [])
    episodes = json.loads((tmp_path / "out" / "results.json").read_text())["episodes"]
    assert [each["end"] == "policy_error" for each in episodes] == [False, True] and "killed" in episodes[1]["reason"]
    assert (tmp_path / "opened.txt").read_text().split() == ["once", "once", "crash", "crash"]
    with contextlib.suppress(psutil.NoSuchProcess):
        child, deadline = psutil.Process(int((tmp_path / "child").read_text())), time.monotonic() + PATIENCE
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    summary = run_job(policy_job(tmp_path, scene, once, hang, timeout=5), tmp_path / "out", workers=1, prune=True)
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert summary.errors == results["not_run"] == []
    assert [each["scenario"] for each in results["episodes"]] == ["a car"] * 2
    assert results["episodes"][1]["status"] == "failed" and "timeout of 5 s" in results["episodes"][1]["reason"]


def test_a_timeout_outside_the_policy_is_an_error(scene, tmp_path):
    summary = run_job(policy_job(tmp_path, scene, "cruise", timeout=0.01, fps=100), tmp_path / "out", workers=1)
    assert [reason for _, reason in summary.errors] == ["it was stopped after the job's timeout of 0.01 s"]
    assert [each["status"] for each in json.loads((tmp_path / "out/results.json").read_text())["not_run"]] == ["error"]


def test_a_job_has_a_vehicle_and_criteria(scene, tmp_path):
    job = policy_job(tmp_path, scene, "cruise", vehicle={"latency": 0.3}, criteria="impact_speed <= 11", fps=1)
    run_job(job, tmp_path / "out", workers=1)
    (episode,) = json.loads((tmp_path / "out/results.json").read_text())["episodes"]
    assert (episode["vehicle"]["latency"], episode["collision"], episode["status"]) == (0.3, True, "passed")
    with pytest.raises(InputError, match="`criteria` was"):
        run_job(
            policy_job(tmp_path, scene, "cruise", vehicle={"latency": 0.3}, criteria="min_gap > 1", fps=1),
            tmp_path / "out",
        )


def test_policies_are_checked_before_any_run(scene, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'cruise'"):
        plan_job(policy_job(tmp_path, scene, "cruse"))
    with pytest.raises(InputError, match="fps must be 1 to 100"):
        plan_job(policy_job(tmp_path, scene, "cruise", fps=0.5))
    with pytest.raises(InputError, match="two policies are called 'brake'"):
        plan_job(policy_job(tmp_path, scene, "brake", {"policy": "brake", "options": {"margin": 1}}))

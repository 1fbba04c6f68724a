"""Renders, episodes, jobs and keys of format 1. They are reached through the commands, as users reach them."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from reindrive.cli import app
from reindrive_bridge.connection import Connection
from support.bridge import serving
from support.jobs import contents, finished_runs

pytestmark = pytest.mark.usefixtures("stored")


def command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def read(path):
    return json.loads(Path(path).read_bytes())


def test_a_render_can_be_overwritten_and_keeps_its_keys():
    before = read("render/run.json")
    assert command("render scene --scenario car.yaml --window 0:0.4 -o render --overwrite").exit_code == 0
    after = read("render/run.json")
    assert before.keys() <= after.keys() and before["frames"][0].keys() <= after["frames"][0].keys()
    (car,), (same_car,) = before["frames"][0]["actors"], after["frames"][0]["actors"]
    assert same_car["world_from_actor"][0] == pytest.approx(car["world_from_actor"][0], abs=0.01)


def test_an_episode_replays_to_the_same_collision():
    ran = command("replay drive/episodes/0000 -o again")
    again = read("again/episode.json")
    assert (again["status"], again["collision_with"]["actor"]) == ("failed", "car")
    assert again["impact_speed"] == pytest.approx(9.98, abs=0.01)
    assert again["duration"] == pytest.approx(2.405, abs=0.02)
    assert "collision with 'car'" in ran.output


def test_runs_and_jobs_are_compared_with_the_verdicts_that_they_had():
    assert command("compare drive policies -o both").exit_code == 0
    results = read("both/results.json")
    assert {each["policy"]: each["status"] for each in results["episodes"]} == {
        "cruise (drive)": "failed",
        "brake": "passed",
        "cruise (policies)": "failed",
        "Stop": "passed",
    }
    assert [each["status"] for each in results["not_run"]] == ["error", "error"]
    assert all(Path("both", each["folder"], "episode.json").is_file() for each in results["episodes"])


def test_an_old_episode_pairs_with_a_new_one_of_the_same_task():
    assert command("drive scene --scenario car.yaml --policy cruise --fps 4 --no-video -o new").exit_code == 0
    assert command("compare drive new -o both").exit_code == 0
    pairs = {(each["first"], each["second"]): each["pairs"] for each in read("both/results.json")["comparisons"]}
    assert pairs["cruise (drive)", "cruise (new)"] == 1


def test_a_dataset_job_keeps_its_runs_and_exports_them_with_new_ones():
    runs = contents(Path("dataset/runs"))
    with open("dataset.yaml", "a") as job:
        job.write("shift: [0, 0.5]\n")
    assert command("batch dataset.yaml -o dataset --workers 1").exit_code == 0
    assert len(finished_runs(Path("dataset"))) == 4
    assert runs.items() <= contents(Path("dataset/runs")).items()
    images = read("dataset/coco/annotations.json")["images"]
    assert sum(image["run"] in runs for image in images) == 7 < len(images)


def test_a_log_keeps_the_split_that_an_old_job_gave_it():
    path = Path("dataset/kitti/samples.jsonl")
    path.write_text(path.read_text().replace('"split":"train"', '"split":"val"'))
    for _ in range(2):
        assert command("batch dataset.yaml -o dataset --workers 1").exit_code == 0
        assert {image["split"] for image in read("dataset/coco/annotations.json")["images"]} == {"val"}
        Path("dataset/summary.json").unlink()


def test_a_job_of_policies_keeps_its_episodes_and_tries_its_failed_runs_again():
    runs = contents(Path("policies/runs"))
    Path("policies/report.html").unlink()
    assert "distance must be" in command("batch policies.yaml -o policies --workers 1").output
    assert contents(Path("policies/runs")) == runs
    statuses = {each["policy"]: each["status"] for each in read("policies/results.json")["episodes"]}
    assert statuses == {"cruise": "failed", "Stop": "passed"} and Path("policies/report.html").is_file()


def test_keys_let_their_client_in():
    with serving(keys=Path("keys/server.key")) as address, Connection(address, keys="keys/client.key") as connection:
        assert connection.call("info")["generator"]["name"] == "reproject"


def test_what_the_user_added_to_an_old_job_outlives_an_overwrite():
    (run, _) = finished_runs(Path("dataset"))
    for name in ("kitti/ImageSets/mine.txt", f"runs/{run}/mine.txt"):
        Path("dataset", name).write_text("mine")
    assert command("batch dataset.yaml -o dataset --workers 1 --overwrite").exit_code == 0
    assert len(list(Path("dataset").rglob("mine.txt"))) == 2

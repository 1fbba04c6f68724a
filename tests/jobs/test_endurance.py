"""A job of 200 runs, ill-treated. These take minutes, so they run only with REINDRIVE_SLOW_TESTS=1."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from reindrive.jobs import run_job
from support.jobs import PATIENCE, SMALL_RIG, batch, contents, finished_runs, output_of, wait_for_runs, write_job

pytestmark = [
    pytest.mark.skipif(not os.environ.get("REINDRIVE_SLOW_TESTS"), reason="REINDRIVE_SLOW_TESTS is not set"),
    pytest.mark.timeout(1800),
]


@pytest.fixture(scope="module")
def alone(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    (folder / "car.yaml").write_text("end: 0.2\nactors: {new: {insert: car, place: {along: 20}}}")
    keys = {"scenarios": [{"scenario": "replay", "window": [0.4, 0.6]}, "car.yaml"], "seeds": {"range": [0, 99]}}
    keys |= {"shift": {"uniform": [-1, 1]}, "formats": ["coco", "kitti", "nuscenes"], "rig": SMALL_RIG}
    job = write_job(folder, scene, **keys)
    assert run_job(job, folder / "out", workers=1).collected["done"] == 200
    return SimpleNamespace(job=job, output=folder / "out", files=contents(folder / "out"))


def isolated(fault, *arguments):
    """Run one of `support.fault_injection` with mounts and processes of its own, and no network but loopback."""
    unshare = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    trial = ["env", *unshare, "ip", "link", "set", "lo", "up"]
    if subprocess.run(trial, capture_output=True, timeout=PATIENCE).returncode:
        pytest.skip("namespaces cannot be made here")
    command = [*unshare, sys.executable, "-m", "support.fault_injection", fault, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1], timeout=1500)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_killed_twice(alone, tmp_path):
    for count in (50, 130):
        with batch(alone.job, tmp_path, "--workers", "2") as process:
            wait_for_runs(process, tmp_path, count)
        assert len(finished_runs(tmp_path)) < 200
    assert run_job(alone.job, tmp_path, workers=2).new <= 70
    assert contents(tmp_path) == alone.files


def test_three_shards_at_once(alone, tmp_path):
    with ExitStack() as stack:
        shards = [
            stack.enter_context(batch(alone.job, tmp_path, "--workers", "1", "--shard", f"{index}/3"))
            for index in range(3)
        ]
        outputs = list(map(output_of, shards))
    assert [shard.returncode for shard in shards] == [0, 0, 0], outputs
    assert contents(tmp_path) == alone.files


def test_a_ray_cluster_that_loses_a_node(alone, tmp_path):
    pytest.importorskip("ray")
    seen = isolated("lose_a_node", alone.job, tmp_path / "out")
    assert seen["workers_killed"] == 1 and seen["finished_at_loss"] < 150
    assert contents(tmp_path / "out") == alone.files


def test_a_full_disk(alone, tmp_path):
    seen = isolated("fill_the_disk", alone.job, tmp_path, alone.output)
    while_running, while_exporting = seen["stops"]
    assert 0 < while_running["finished"] < 200 == while_exporting["finished"]
    for stop in seen["stops"]:
        assert f"the disk is full. The {stop['finished']} finished runs are kept" in stop["output"]
        assert "Traceback" not in stop["output"] and stop["names"] == [".splits.json", "batch.json", "runs"]
        assert stop["files"] == {name: each for name, each in alone.files.items() if name in stop["files"]}
    assert seen["files"] == alone.files

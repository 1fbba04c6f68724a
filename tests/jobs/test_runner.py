import json
import shutil
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from reindrive.cli import app
from reindrive.jobs import dry_run, run_job
from reindrive.jobs.folder import JobFolder
from reindrive_scene.support.errors import InputError
from support.jobs import batch, contents, finished_runs, output_of, wait_for_runs, write_job

KEYS = {"seeds": {"range": [0, 15]}, "shift": {"uniform": [-1, 1]}}


@pytest.fixture(scope="module")
def alone(scene, tmp_path_factory):
    """A job that was left alone."""
    folder = tmp_path_factory.mktemp("alone")
    job = write_job(folder, scene, **KEYS)
    summary = run_job(job, folder / "out", workers=1)
    assert (summary.runs, summary.new, summary.errors) == (16, 16, [])
    return SimpleNamespace(job=job, output=folder / "out", files=contents(folder / "out"))


@pytest.fixture
def output(alone, tmp_path):
    return shutil.copytree(alone.output, tmp_path / "out")


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_rerun_writes_nothing(alone, output):
    before = stamps(output)
    assert run_job(alone.job, output).new == 0
    assert stamps(output) == before


def test_a_killed_job_leaves_no_worker_and_resumes_to_the_same_files(alone, tmp_path):
    with batch(alone.job, tmp_path / "out", "--workers", "1") as process:
        wait_for_runs(process, tmp_path / "out", 2)
        process.kill()
        output_of(process)  # It ends only once the worker, which shares the pipe, has gone too.
    kept = stamps(tmp_path / "out" / "runs")
    missing = 16 - len(finished_runs(tmp_path / "out"))
    assert run_job(alone.job, tmp_path / "out", workers=1).new == missing
    assert contents(tmp_path / "out") == alone.files
    assert kept.items() <= stamps(tmp_path / "out" / "runs").items()


def test_the_last_shard_collects(alone, output):
    for name in finished_runs(output)[:2]:
        shutil.rmtree(output / "runs" / name)
    shutil.rmtree(output / "coco")
    assert run_job(alone.job, output, shard=(1, 2)).collected is None
    assert not (output / "coco").exists()
    assert run_job(alone.job, output, shard=(0, 2)).collected["done"] == 16
    assert contents(output) == alone.files


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"fps": 5}, "16 of its runs differ: `fps` was null and is 5"), ({"seeds": [0]}, "15 of its runs differ")],
)
def test_a_changed_job_is_refused_and_nothing_is_lost(alone, output, scene, tmp_path, change, cause):
    with pytest.raises(InputError, match=f"another job.*{cause}"):
        run_job(write_job(tmp_path, scene, **KEYS | change), output)
    assert contents(output) == alone.files


def test_pruning_keeps_only_what_the_job_would_make(output, scene, tmp_path):
    summary = run_job(write_job(tmp_path, scene, **KEYS | {"seeds": [3, 5]}), output, prune=True)
    images = json.loads((output / "coco" / "annotations.json").read_text())["images"]
    assert (summary.new, len(finished_runs(output)), {image["seed"] for image in images}) == (0, 2, {3, 5})
    assert len(list((output / "coco" / "images").rglob("*.jpg"))) == len(images) == 4


def test_errors_and_refusals_do_not_stop_the_rest(scene, tmp_path, output):
    (tmp_path / "edit.yaml").write_text("actors: {nobody: {remove: true}}")
    quick = {"scenario": "replay", "window": [0.4, 0.6]}
    same_title = quick | {"shift": 60, "window": [0.2, 0.6]}
    job = write_job(tmp_path, scene, scenarios=["edit.yaml", quick | {"shift": [60, 0]}, same_title])
    result = CliRunner().invoke(app, ["batch", str(job), "-o", str(output), "--overwrite", "--workers", "1"])
    assert result.exit_code == 1 and "4 runs: 1 done, 2 refused, 1 error" in result.stdout
    assert "nobody" in result.stdout
    assert [run["status"] for run in JobFolder(output).summary()["runs"]] == ["error", "refused", "done", "refused"]
    assert len(json.loads((output / "coco" / "annotations.json").read_text())["images"]) == 2

    (tmp_path / "edit.yaml").write_text("end: 0.2")
    assert run_job(job, output).new == 1
    assert not (output / "failed").exists()


def test_other_folders_are_left_alone(alone, output, tmp_path):
    (tmp_path / "mine" / "runs").mkdir(parents=True)
    with pytest.raises(InputError, match="already holds other files"):
        run_job(alone.job, tmp_path / "mine", overwrite=True)
    with JobFolder(output).locked(shared=True), pytest.raises(InputError, match="another batch"):
        run_job(alone.job, output, overwrite=True)
    with pytest.raises(InputError, match="a shard cannot"):
        run_job(alone.job, output, shard=(0, 2), overwrite=True)
    assert (tmp_path / "mine" / "runs").exists() and contents(output) == alone.files


@pytest.mark.parametrize(("address", "variable"), [("local", ""), ("auto", "local"), ("local://", ""), ("head", "")])
def test_ray_is_never_told_to_start_a_cluster(alone, tmp_path, monkeypatch, address, variable):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv("RAY_ADDRESS", variable)
    with pytest.raises(InputError, match="running cluster"):
        run_job(alone.job, tmp_path, ray=address)


@pytest.mark.parametrize("option", ["prune", "overwrite"])
def test_a_users_file_beside_a_dataset_is_kept(output, scene, tmp_path, option):
    (output / "coco" / "index.pkl").touch()
    before = contents(output)
    with pytest.raises(InputError, match=r"index\.pkl"):
        run_job(write_job(tmp_path, scene), output, **{option: True})
    assert contents(output) == before


def test_a_dry_run_foresees_the_space(alone):
    files = {path.stat().st_ino: path.stat().st_size for path in alone.output.rglob("*") if path.is_file()}
    assert dry_run(alone.job).bytes == pytest.approx(sum(files.values()), rel=0.35)
    assert dry_run(alone.job, alone.output).finished == 16

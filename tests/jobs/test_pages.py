"""The examples in the pages on Python, rendering, rigs, driving, jobs and datasets."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import reindrive
from reindrive.cli import app
from reindrive.jobs import plan_job
from reindrive.rig import choose_sensors
from support.manual import blocks

ROOT = Path(__file__).parents[2]
CHEAPLY = {"render": ["--size", "48x32", "--fps", "0.5"], "drive": ["--size", "48x32", "--fps", "1", "--episodes", "1"]}


@pytest.fixture
def checkout(scene, tmp_path, monkeypatch):
    """As `make demo` leaves it, with a test scene."""
    shutil.copytree(ROOT / "simulator/reindrive/demo", tmp_path / "demo")
    (tmp_path / "demo/scene").symlink_to(scene.folder)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_python_page_lists_the_public_names():
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/python.md").read_text(), re.M)
    assert sorted(re.findall(r"\w+", " ".join(first_cells))) == reindrive.__all__


def test_the_python_page_runs(checkout):
    exec("\n".join(blocks("python", "python")), {})
    assert (checkout / "spin/front.mp4").exists()


@pytest.mark.parametrize("page", ["rendering", "driving"])
def test_the_first_commands_run(page, checkout):
    for line in blocks(page, "sh")[0].splitlines():
        _, command, *arguments = shlex.split(line, comments=True)
        ran = CliRunner().invoke(app, [command, *arguments, *CHEAPLY.get(command, [])], catch_exceptions=False)
        assert ran.exit_code == 0, ran.output


def test_the_policy_and_the_environment_run(checkout):
    names = {}
    exec("\n".join(blocks("driving", "python")).replace('size="416x240"', 'size="48x32", fps=1'), names)
    results = reindrive.drive("demo/scene", "out", scenario="cut-in", policy=names["Mine"](), size="48x32", fps=1)
    assert names["info"]["scores"]["distance"] > 10 and results["episodes"][0]["distance"] > 10


def test_the_jobs_plan_and_the_rig_fits(checkout, scene):
    counts = []
    for text in (*blocks("batch", "yaml"), *blocks("datasets", "yaml")):
        (checkout / "job.yaml").write_text(text)
        counts.append(len(plan_job("job.yaml").runs))
    assert counts == [6, 180, 9]
    (checkout / "rig.yaml").write_text(*blocks("rigs", "yaml"))
    assert [camera.width for camera in choose_sensors(scene, rig="rig.yaml").cameras] == [832, 640]

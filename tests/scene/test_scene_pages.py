"""The examples in the pages on scenes and actors."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from reindrive.cli import app
from reindrive.demo import LOG
from reindrive_scene.synthetic import write_waymo_tfrecord
from support.streets import tiny_street


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.S)[1]


@pytest.fixture(autouse=True)
def checkout(scene, tmp_path, monkeypatch):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/scene").symlink_to(scene.folder)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["build", "info", "view"])
def test_the_scene_commands_run(command):
    if command == "build":
        write_waymo_tfrecord(tiny_street(frames=2, traffic=False), Path("demo", LOG))
    if command == "view":
        pytest.importorskip("rerun")
    (line,) = re.findall(rf"^reindrive (scene {command} .*)", first_block("scenes.md", "sh"), re.M)
    ran = CliRunner().invoke(app, shlex.split(line, comments=True), catch_exceptions=False)
    assert ran.exit_code == 0, ran.output


def test_the_actors_page_inserts_a_car():
    names = {}
    exec(first_block("actors.md", "python"), names)
    assert (names["seen"].instances == len(names["state"].actors)).sum() > 100

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import reindrive.demo
from reindrive.cli import main
from reindrive_scenarios.editing.named import NAMED_SCENARIOS
from reindrive_scene.build import build_scene
from support import encounters
from support.streets import tiny_street


@pytest.fixture(scope="module")
def scenes(tmp_path_factory, scene):
    return [build_scene(tiny_street(), tmp_path_factory.mktemp("scenes") / "short street").folder, scene.folder]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run `reindrive scenario ...` in a scratch folder, and return the exit code or message, and the output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments, program=("reindrive", "scenario")):
        monkeypatch.setattr(sys, "argv", [*program, *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, capsys.readouterr().out

    return run


def test_list(run):
    assert [line.split()[0] for line in run("list")[1].splitlines()] == list(NAMED_SCENARIOS)


def test_check_ranks_scenes_and_draws_without_overwriting(run, scenes, tmp_path):
    path = encounters.standing_target(tmp_path / "file", velocity=13, gap=30)
    code, text = run("check", path, *scenes)
    assert code == 0
    assert "SpeedAction" in text
    assert text.index(f"1. {scenes[1]}: fits") < text.index(f"{scenes[0]}: does not fit")
    picture = cv2.imread("scenario-top.png")
    assert np.count_nonzero((picture[:-30] == (40, 50, 220)).all(axis=-1)) > 200

    report = json.loads(run("check", path, *scenes, "--json")[1])
    assert report["top_view"] == "scenario-top-2.png"
    assert report["fits"][0]["collision"]["with"] == "Target"
    assert "m of street" in report["refusals"][0]["reason"]
    assert "already exists" in run("check", path, *scenes, "-o", "scenario-top.png")[0]
    assert run("check", path, scenes[0])[0] == 1
    assert run("check", path)[0] == 0
    assert "swapped" in run("check", scenes[0], path)[0]
    assert "START:END" in run("check", path, "--window", "2-4")[0]


def test_export_then_play(run, scenes, tmp_path):
    assert run("export", "cut-in", "--scene", scenes[1], "-o", "my export")[0] == 0
    assert run("play", "my export/scenario.xosc", "-o", "trace.csv")[0] == 0
    assert "cutting_in" in (tmp_path / "trace.csv").read_text()
    assert "already exists" in run("export", "cut-in", "--scene", scenes[1], "-o", "my export")[0]


def test_sheet_shows_each_case_in_a_row(run, scenes):
    assert run("sheet", scenes[1], "-o", "sheet.png", "--case", "cut-in", "--case", "spin", "--width", 160)[0] == 0
    picture = cv2.imread("sheet.png").astype(int)
    assert picture.shape == (2 * (26 + 90) + 26, 4 * 164, 3)
    assert np.abs(picture[26:116] - picture[142:232]).mean() > 1
    assert "Did you mean 'spin'" in run("sheet", scenes[1], "-o", "other.png", "--case", "spinn")[0]
    assert ".png or .jpg" in run("sheet", scenes[1], "-o", "sheet.pdf")[0]


@pytest.mark.parametrize("page", ["openscenario", "scenarios", "edits"])
def test_the_manual_s_examples_run(run, scene, page):
    """On a smaller street than the demo's, and with tiny pictures."""
    shutil.copytree(Path(reindrive.demo.__file__).parent, "demo")
    Path("demo/scene").symlink_to(scene.folder)
    cheaper = {"render": ("--size", "48x32", "--cameras", "front"), "sheet": ("--case", "spin", "--width", 160)}
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    examples = re.findall(r"(?:as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", text, re.DOTALL)
    assert examples
    for name, language, example in examples:
        if name:
            Path(name).write_text(example)
        elif language == "yaml":
            Path("edits.yaml").write_text(example)
            assert run("check", "edits.yaml", "demo/scene")[0] == 0
        elif language == "python":
            exec(example, {})
        else:
            for words in (shlex.split(line, comments=True) for line in example.splitlines()):
                options = [option for word in words[:3] for option in cheaper.get(word, ())]
                assert run(*words, *options, program=())[0] == 0

"""Mistakes that mypy must catch at the edges of the API."""

import os
import re
import subprocess
import sys
from pathlib import Path

import reindrive
from reindrive.spec import ClosedLoopKeywords

PROGRAM = """
import numpy as np
import reindrive
from reindrive_scene.render.holes import _carry_along

scene = reindrive.Scene.open("scene")
image = np.zeros((4, 4))
reindrive.render(scene, "out", shift=2.0)["frames"][0]["observed"]
reindrive.render(scene, "out", shfit=2.0)  # wrong
reindrive.render(scene, "out", depth=True)  # wrong
reindrive.render(scene, "out")["frmes"]  # wrong
reindrive.drive(scene, "out", policy="brake", generator=reindrive.open_generator())["episodes"][0]["status"]
reindrive.drive(scene, "out", policy=3)  # wrong
reindrive.drive(scene, "out", policy="brake")["episodes"][0]["staus"]  # wrong
reindrive.DrivingEnv(scene, paramters={})  # wrong
reindrive.stage(scene).report["window"]
reindrive.stage(scene).report["windw"]  # wrong
_carry_along(image, image, image, image, 1, image)
_carry_along("a", 1)  # wrong
"""


def test_mypy_finds_each_mistake_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # In the checkout, for its settings and its cache.
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    checked = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    flagged = {int(number) for number in re.findall(r"program\.py:(\d+): error", checked.stdout)}
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, checked.stdout + checked.stderr


def test_every_option_of_a_spec_is_a_typed_keyword():
    assert {"scenario", *ClosedLoopKeywords.__annotations__} == set(reindrive.RunSpec.model_fields)

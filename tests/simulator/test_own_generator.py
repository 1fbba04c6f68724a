"""A generator is a name, an object, MODULE:CLASS or an address, wherever one goes."""

import json
import sys

import cv2
import pytest

import reindrive
from reindrive_bridge.client import Client
from support.bridge import serving

SOURCE = """
import numpy as np
from reindrive import Generator, Stream

class Flat(Generator, Stream):
    name, channels = "flat", frozenset()

    def __init__(self, grey=7, token="", dtype="uint8"):
        self.grey, self.dtype = grey, dtype

    def stream(self, *, seed=0):
        return self

    def step(self, conditions):
        return np.full((conditions.camera.height, conditions.camera.width, 3), self.grey, self.dtype)
"""
QUICK = {"size": "32x24", "fps": 1, "window": (0, 1)}


@pytest.fixture(autouse=True)
def flat_module(tmp_path, monkeypatch):
    (tmp_path / "flat_colour.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("flat_colour", None)


@pytest.fixture(params=["module", "file", "object", "address"])
def chosen(request):
    """The keywords for a generator whose every pixel is 9."""
    if request.param == "address":
        with serving(generator="flat_colour:Flat", generator_options={"grey": "9"}) as address, Client(address):
            yield {"generator": address}
    elif request.param == "object":
        yield {"generator": reindrive.open_generator("flat_colour:Flat", grey=9)}
    else:
        name = "flat_colour:Flat" if request.param == "module" else "flat_colour.py:Flat"
        yield {"generator": name, "generator_options": {"grey": "9"}}


def test_render_drive_and_gymnasium_take_each_form(scene, chosen):
    assert reindrive.render(scene, "frames", **QUICK, **chosen)["generator"] == "flat"
    assert cv2.imread("frames/front/rgb/000000.png").mean() == 9
    assert reindrive.drive(scene, "driven", policy="cruise", **QUICK, **chosen)["episodes"][0]["generator"] == "flat"
    assert reindrive.DrivingEnv(scene, **QUICK, **chosen).reset(seed=0)[0]["rgb"]["front"].mean() == 9


@pytest.mark.parametrize("chosen", ["file", "object"], indirect=True)
def test_a_job_takes_ones_own_and_notices_a_change(scene, chosen, tmp_path):
    job = reindrive.Job(scenes=[scene.folder], formats=["coco"], images="png", fps=0.2, rig={"size": "32x24"}, **chosen)
    assert reindrive.run_job(job, "out", workers=1).new == 1
    assert cv2.imread(str(next(tmp_path.glob("out/runs/*/front/rgb/000000.png")))).mean() == 9
    (tmp_path / "flat_colour.py").write_text(SOURCE + "\n# Retrained.")
    with pytest.raises(reindrive.InputError, match="`generator` was"):
        reindrive.run_job(job, "out")


def test_a_replay_runs_no_code_that_a_file_names_and_no_file_holds_its_secret(scene, tmp_path):
    own = {"generator": "flat_colour:Flat", "generator_options": {"token": "hunter22"}}
    results = reindrive.drive(scene, "out", policy="cruise", **QUICK, **own)
    assert "hunter22" not in json.dumps(results)
    with pytest.raises(reindrive.InputError, match="Give that with --generator"):
        reindrive.replay("out/episodes/0000")
    assert reindrive.replay("out/episodes/0000", **own).difference is None


@pytest.mark.parametrize(
    ("generator", "options", "cause"),
    [
        ("flat_colour:Falt", {}, "Its generators: Flat"),
        ("flat_colour.py", {}, "flat_colour.py:CLASS"),
        ("collections:Counter", {}, "subclass of reindrive.Generator"),
        ("flat_colour:Flat", {"gray": 1}, "Its options: grey"),
        ("flat_colour:Flat", {"dtype": "float32"}, r"uint8 array of shape \(24, 32, 3\), not float32"),
    ],
)
def test_a_mistake_is_named(scene, generator, options, cause):
    with pytest.raises(reindrive.InputError, match=cause):
        reindrive.render(scene, "out", generator=generator, generator_options=options, **QUICK)

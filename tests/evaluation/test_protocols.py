import json
import shlex
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from reindrive.cli import app
from reindrive_generator.generator import Generator
from reindrive_scene.conditions import Channel
from reindrive_scene.geometry import invert
from reindrive_scene.logs import Log
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.support.errors import InputError
from reindrive_scene.synthetic import write_waymo_tfrecord
from reindrive_training.evaluation import clips, judges, layout, realism
from reindrive_training.evaluation.held_out import HeldOutLog, evaluate_held_out
from reindrive_training.evaluation.protocols import evaluate_lane_change, evaluate_vehicle_shift
from support.manual import blocks
from support.streets import tiny_street


@pytest.fixture(scope="module")
def tiny(built):
    return built("tiny street for evaluation", tiny_street())


def test_the_lane_change_is_a_tenth_of_a_metre_a_frame(tiny):
    states = [tiny.state_at(time) for time in np.linspace(0, tiny.duration, 40)]
    for number, (state, moved) in enumerate(zip(states, clips.lane_change(states, 4), strict=True)):
        change = invert(states[0].world_from_ego) @ (moved.world_from_ego - state.world_from_ego)
        np.testing.assert_allclose(change[:3], [[0, 0, 0, 0], [0, 0, 0, number / 10], [0, 0, 0, 0]], atol=1e-9)


def test_the_vehicle_shift_moves_one_vehicle_and_keeps_it_in_view(tiny):
    states, renderer = clips.recorded_states(tiny, 0, 4), Renderer(tiny)
    target, side = clips.choose_vehicle(renderer, states, 5, None)
    moved = clips.vehicle_shift(tiny, states, target, side)[0]
    for before, after in zip(states[0].actors, moved.actors, strict=True):
        offset = (invert(before.world_from_actor) @ after.world_from_actor)[:3, 3]
        np.testing.assert_allclose(offset, [0, side * (before.id == target), 0], atol=0.25)
    shown = renderer.conditions(tiny.cameras[0], moved, [Channel.INSTANCES])
    assert abs(side) == 5 and np.sum(shown.instances == shown.actor_ids.index(target) + 1) > 50


class Unmoved(Generator):
    """Ignores the lane change, and shows what was recorded."""

    name, channels = "unmoved", frozenset({Channel.REFERENCE})

    def stream(self, *, seed=0):
        raise NotImplementedError

    def clip(self, conditions, *, seed=0):
        return (each.reference for each in conditions)


def bright_paint(image):
    return (image.min(axis=2) > 150) & (np.arange(360) > 200)[:, None]


def test_lane_iou_tells_a_generator_that_follows_the_shift_from_one_that_does_not(scene, monkeypatch):
    monkeypatch.setattr(layout, "open_lane_finder", lambda model: bright_paint)
    options = {"length": 4, "shift": 2.4, "metrics": ["NTL-IoU"], "judges": {"ntl_iou": "threshold"}}
    follows, ignores = (
        evaluate_lane_change([scene], generator=generator, **options)["metrics"]["ntl_iou"]
        for generator in ("reproject", Unmoved())
    )
    assert follows["model"] == "threshold" and follows["recorded"] == ignores["recorded"]
    assert follows["value"] > ignores["value"] + 2


def test_a_mean_is_not_given_for_only_some_of_the_scenes(tiny, monkeypatch):
    monkeypatch.setitem(judges.METRICS, "ntl_iou", ("threshold", judges._ntl_iou))
    monkeypatch.setattr(layout, "open_lane_finder", lambda model: bright_paint)
    scenes = [tiny, replace(tiny, name="unmapped", map_features=[])]
    results = evaluate_lane_change(scenes, generator=Unmoved(), length=3, metrics=["ntl_iou"])
    assert results["clips"][0]["metrics"]["ntl_iou"]["value"] > 0
    assert results["metrics"]["ntl_iou"]["value"] is None
    assert "unmapped: the log's map has no road line" in results["metrics"]["ntl_iou"]["unavailable"]


def test_a_model_that_runs_out_of_memory_costs_only_its_own_metric(tiny, monkeypatch):
    monkeypatch.setattr(layout, "open_lane_finder", lambda model: bright_paint)
    monkeypatch.setattr(realism, "open_interpolator", lambda model: lambda *_: torch.empty(2**60, dtype=torch.uint8))
    metrics = evaluate_lane_change([tiny], length=3, metrics=["motion_smoothness", "ntl_iou"])["metrics"]
    assert "allocate memory" in metrics["motion_smoothness"]["unavailable"] and metrics["ntl_iou"]["value"] > 0


def test_the_manuals_examples_run(tiny, tmp_path, monkeypatch):
    """On a shorter drive, with the mean colour in place of every model."""
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/scene").symlink_to(tiny.folder)
    write_waymo_tfrecord(tiny_street(frames=3), tmp_path / "demo/demo-drive.tfrecord")
    monkeypatch.chdir(tmp_path)
    brightness = judges._both(lambda clip: float(np.mean(clip.images)))
    monkeypatch.setattr(judges.Judge, "open", lambda metric, model: judges.Judge("mean colour", brightness))
    for line in "".join(blocks("evaluation", "sh")).replace("--length 30", "--length 3").splitlines():
        if line.startswith("reindrive "):
            result = CliRunner().invoke(app, shlex.split(line)[1:])
            assert result.exit_code == 0, (line, result.exception)
    assert len(list(tmp_path.glob("out/*/evaluation.json"))) == 4
    exec(blocks("evaluation", "python")[0].replace("length=30", "length=3"), {})


@pytest.mark.parametrize("protocol", ["lane-change", "vehicle-shift"])
def test_a_missing_or_broken_model_is_reported_as_unavailable(tiny, tmp_path, protocol):
    (tmp_path / "broken.pth").write_text("not weights")
    models = dict.fromkeys(judges.METRICS, tmp_path / "absent") | dict.fromkeys(
        ["fid", "ntl_iou"], tmp_path / "broken.pth"
    )
    command = ["evaluate", protocol, str(tiny.folder), "-o", str(tmp_path / "out"), "--length", "3"]
    result = CliRunner().invoke(app, command + [f"--judge={metric}={model}" for metric, model in models.items()])
    assert result.exit_code == 0, result.exception
    assert result.output.count("unavailable") == 6
    stored = json.loads((tmp_path / "out" / "evaluation.json").read_text())
    for metric, model in models.items():
        assert stored["metrics"][metric]["value"] is None and stored["metrics"][metric]["model"] == str(model)
    assert len(list((tmp_path / "out" / "clip-0").glob("*.png"))) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 40}, "has 6 frames"),
        ({"length": 2}, "3 to 200"),
        ({"shift": float("nan")}, "at most 50"),
        ({"metrics": ["fdi"]}, "Did you mean 'fid'"),
        ({"actors": ["lane10"]}, "Did you mean 'lane1_0'"),
        ({"actors": ["a", "b"]}, "once for each scene"),
    ],
)
def test_bad_options_are_refused_before_any_model_is_opened(tiny, options, message, monkeypatch):
    monkeypatch.delattr(judges.Judge, "open")
    with pytest.raises(InputError, match=message):
        evaluate_vehicle_shift([tiny], generator="never opened", **{"length": 3} | options)


class Spoilt(Log):
    """Its frame 2 has a magenta image and no scan."""

    def __init__(self, street):
        self.street, self.name, self.cameras = street, "spoilt", street.cameras

    def frames(self, numbers=None, cameras=None):
        magenta = cv2.imencode(".png", np.full((96, 160, 3), (255, 0, 255), np.uint8))[1].tobytes()
        for frame in self.street.frames(numbers, cameras):
            images = {name: replace(image, data=magenta) for name, image in frame.images.items()}
            yield replace(frame, images=images, scans=()) if frame.number == 2 else frame


def test_held_out_frames_have_no_effect_on_what_is_generated():
    street, shown = tiny_street(frames=4), []
    results = evaluate_held_out([street, Spoilt(street)], on_frame=lambda *a: shown.append(a))
    assert [each[:2] for each in shown] == [(0, 2), (1, 2)]
    np.testing.assert_array_equal(shown[0][2], shown[1][2])
    true, spoilt = (clip["metrics"]["psnr"] for clip in results["clips"])
    assert true["value"] > true["nearest_frame"] + 2 and spoilt["value"] < 10
    assert results["metrics"]["psnr"]["value"] == pytest.approx((true["value"] + spoilt["value"]) / 2)


def test_a_withheld_frame_keeps_only_its_pose():
    first, withheld = HeldOutLog(tiny_street(frames=2), 2).frames()
    assert first.images and first.scans and first.boxes
    assert not (withheld.images or withheld.scans or withheld.boxes)


def test_a_scene_cannot_be_held_out(tiny, tmp_path):
    result = CliRunner().invoke(app, ["evaluate", "held-out", str(tiny.folder), "-o", str(tmp_path / "out")])
    assert "built from all its frames" in str(result.exception)

import re
import runpy
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import invert, pose
from reindrive_scene.logs import Box, Image, Log, LogFrame, MapFeature, Scan, checked_frames, checked_map
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError
from support.lyft import LyftLog

ROOT = Path(__file__).parents[2]
JPEG = cv2.imencode(".jpg", np.zeros((24, 32, 3), np.uint8))[1].tobytes()
BOX = Box(id="a", kind="car", center=(9, 0, 1), size=(4, 2, 1.5), heading=0)
SCAN = Scan(points=[[5, 0, 0], [np.nan, 0, 0], [0, 0, 2], [np.inf, 1, 1], [6, 1, 0]], origin=(0, 0, 2))


class CarelessLog(Log):
    """Ignores the hints, and gives lists and strings where the contract has arrays and enums."""

    name = "mine"
    cameras = tuple(Camera.pinhole(name, 32, 24, fov=1) for name in ("front", "left"))

    def __init__(self, **changes):
        self.changes = changes

    def frames(self, numbers=None, cameras=None):
        for number in np.arange(4):
            images = {"left": Image(data=JPEG), "front": Image(data=bytearray(JPEG))}
            matrix = pose(number)[:3].tolist()
            frame = LogFrame(number=number, time=number / 10, world_from_ego=matrix, images=images)
            yield replace(frame, **{"scans": [SCAN], "boxes": [BOX]} | (self.changes if number == 2 else {}))


def test_frames_are_filtered_and_put_in_the_contracts_types():
    first, second = checked_frames(CarelessLog(), range(1, 3), ["front"])
    assert (first.number, second.number, list(first.images)) == (1, 2, ["front"])
    assert first.world_from_ego.shape == (4, 4)
    assert first.scans[0].points.dtype == np.float32
    assert first.scans[0].points.tolist() == [[5, 0, 0], [6, 1, 0]]
    assert first.boxes[0].kind.is_vehicle


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"time": 0.1}, "times must increase"),
        ({"time": 200}, "Times are in seconds"),
        ({"time": float("nan")}, "time: expected 1 finite number"),
        ({"world_from_ego": pose(2).T}, "transposed"),
        ({"world_from_ego": pose(2000)}, "moves 1999 m in 0.1 s"),
        ({"world_from_ego": np.eye(3)}, r"got shape \(3, 3\)"),
        ({"world_from_ego": [[1, 0], [0]]}, "matrix of numbers"),
        ({"number": 2_000_000_000_000}, "put stamps in `time`"),
        ({"scans": SCAN}, "scans: expected Iterable, got Scan"),
        ({"scans": [np.zeros((9, 3))]}, "expected Scan, got ndarray"),
        ({"scans": [replace(SCAN, points=np.ones((9, 4)))]}, r"\(N, 3\), got \(9, 4\)"),
        ({"scans": [replace(SCAN, points=np.full((9, 3), 5e4))]}, "in metres, in ego axes"),
        ({"images": {"frnot": Image(data=JPEG)}}, "Did you mean 'front'"),
        ({"images": {"front": Image(data=np.zeros((24, 32, 3)))}}, "file's bytes, got ndarray"),
        ({"images": {"front": Image(data=b"BM")}}, "not a JPEG or PNG"),
        ({"images": {"front": Image(data=JPEG[:-20])}}, "truncated"),
        ({"images": {"front": Image(data=cv2.imencode(".png", np.zeros((9, 8), "u1"))[1].tobytes())}}, "8x9.*32x24"),
        ({"images": {"front": Image(data=JPEG, time=2e8)}}, "one clock"),
        ({"images": {"front": Image(data=JPEG, world_from_camera=pose(3, 0, 1.6))}}, "z forward"),
        ({"boxes": [BOX, BOX]}, "two boxes have the id 'a'"),
        ({"boxes": [replace(BOX, kind="Pedestrain")]}, "Did you mean 'pedestrian'"),
        ({"boxes": [replace(BOX, size=(4, 0, 1))]}, "positive length"),
        ({"boxes": [replace(BOX, heading=90)]}, "radians"),
        ({"boxes": [replace(BOX, center=(1, 2))]}, "3 finite numbers"),
    ],
)
def test_mistakes_are_named(changes, cause):
    with pytest.raises(InputError, match=rf"^mine, frames? (1 and )?2.*{cause}"):
        list(checked_frames(CarelessLog(**changes)))


def test_mistakes_outside_frames():
    log = CarelessLog()
    with pytest.raises(InputError, match=r"no camera 'lft'\. Did you mean 'left'"):
        next(checked_frames(log, None, ["lft"]))
    with pytest.raises(InputError, match="frame numbers must increase"):
        list(checked_frames(CarelessLog(number=1)))
    log.map_features = lambda: [MapFeature(id="1", kind="lanes", points=np.zeros((2, 3)))]
    with pytest.raises(InputError, match="Did you mean 'lane'"):
        checked_map(log)
    log.cameras = log.cameras[:1] * 2
    with pytest.raises(InputError, match="two cameras are named 'front'"):
        next(checked_frames(log))


def test_a_camera_takes_numbers_as_json_gives_them_and_refuses_text():
    camera = CarelessLog.cameras[0]
    assert repr(replace(camera, width=32.0).width) == "32"
    for wrong in ({"width": 32.5}, {"height": "24"}, {"fx": "50"}, {"cx": None}):
        with pytest.raises(InputError, match="numbers"):
            replace(camera, **wrong)


def test_the_example_builds_a_scene(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["own_log.py", str(tmp_path / "drive"), str(tmp_path / "scene")])
    runpy.run_path(str(ROOT / "examples" / "own_log.py"), run_name="__main__")
    scene = Scene.open(tmp_path / "scene")
    assert scene.duration == pytest.approx(1.4)
    assert np.linalg.norm(scene.world_from_ego[-1, :3, 3] - scene.world_from_ego[0, :3, 3]) == pytest.approx(
        14, abs=0.2
    )
    assert scene.actors["parked_right_0"].parked
    assert not scene.actors["lane1_0"].parked


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "logs.md").read_text(), re.DOTALL)
    assert len(examples) == 2
    for number, example in enumerate(examples):
        (tmp_path / f"{number}.py").write_text(example)
        runpy.run_path(f"{number}.py")


def test_the_lyft_drive_comes_in_through_the_public_api(real_data):
    log = LyftLog(real_data / "lyft")
    frames = list(checked_frames(log))
    assert [frame.number for frame in frames] == list(range(40, 89))
    assert all(list(frame.images) == ["front", "front_left", "front_right"] for frame in frames)
    steps = [(invert(a.world_from_ego) @ b.world_from_ego)[:3, 3] for a, b in pairwise(frames)]
    assert np.sum(steps, axis=0) == pytest.approx((89, 0, 0), abs=1)
    assert log.cameras[0].ego_from_camera[0, 2] > 0.99

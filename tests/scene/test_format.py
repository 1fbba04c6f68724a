"""Scenes that users have built must keep opening.

`format-1.tar.xz` is three frames of the synthetic street, cut down to be small. Never write it again: a new format
gets a new archive beside it.
"""

import json
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from reindrive import Channel, InputError, Kind, PixelClass, Renderer, Scene, pose
from reindrive_scene.storage import FORMAT_VERSION


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "scene"


def test_format_1_opens(folder):
    scene = Scene.open(folder)
    assert scene.times == pytest.approx([0, 0.2, 0.4])
    assert scene.world_from_ego[:, 0, 3] == pytest.approx([0, 1, 2], abs=0.1)
    assert (scene.cameras[0].name, scene.cameras[0].width, scene.cameras[0].distortion[0]) == ("front", 48, 0.04)
    car, walker = scene.state_at(0.2).actors
    assert (car.id, car.kind, walker.id, walker.kind) == ("car", Kind.CAR, "walker", Kind.PEDESTRIAN)
    assert car.world_from_actor[:3, 3] == pytest.approx([10, 2, 0], abs=0.1)
    assert walker.speed == pytest.approx(1.2, abs=0.1)
    assert scene.ground.seen(np.array([6.0, 0])) and abs(scene.ground.height(np.array([6.0, 0]))) < 0.05
    assert [(each.kind, each.points.shape) for each in scene.map_features] == [("lane", (5, 3))]


def test_format_1_renders(folder):
    scene = Scene.open(folder)
    renderer, camera, state = Renderer(scene), scene.cameras[0], scene.state_at(0.2)
    replay = renderer.conditions(camera, state)
    assert cv2.PSNR(replay.reprojected, scene.views[1].image()) > 25
    assert replay.pseudo[replay.classes == PixelClass.GROUND].any()
    assert (replay.instances == 1).sum() > 20 and not replay.edited[replay.instances == 1].all()
    moved = replace(state, actors=(replace(state.actors[0], world_from_actor=pose(11)),))
    found = renderer.conditions(camera, moved, [Channel.DEPTH, Channel.INSTANCES])
    assert renderer.actor_renderer.copied(moved.actors[0]) == "car"
    assert found.depth[found.instances == 1].min() == pytest.approx(11 - 2.25 - 1.45, abs=0.2)


def layout(folder):
    """The names and types of what a scene stores."""
    arrays = {path.name: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}
    manifest, models = (json.loads((folder / name).read_bytes()) for name in ("scene.json", "models/models.json"))
    model, *_ = models["models"].values()
    manifest.pop("checksums", None)  # Optional, and release 0.1.0 passes over it.
    manifest["actors"][0].pop("found", None)  # Likewise.
    sections = manifest, model, *(manifest[key][0] for key in ("cameras", "actors", "map"))
    return {name: (array.dtype, array.ndim) for name, array in arrays.items()}, list(map(set, sections))


def test_what_is_written_changes_only_with_the_version(folder, scene):
    assert FORMAT_VERSION > 1 or layout(scene.folder) == layout(folder)


@pytest.mark.parametrize(
    ("name", "change"),
    [("points", lambda rows: rows[:-1]), ("owners-0", lambda rows: rows[:, 1:]), ("views", lambda rows: rows[1:])],
)
def test_files_that_do_not_belong_together_are_refused(folder, name, change):
    np.save(folder / f"{name}.npy", change(np.load(folder / f"{name}.npy")))
    with pytest.raises(InputError, match="damaged"):
        Scene.open(folder)


def test_opening_loads_no_heavy_library(folder):
    script = (
        "import sys; from reindrive_scene.scene import Scene; Scene.open(sys.argv[1]).state_at(0);"
        "print(*{'numba', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder], timeout=120).split() == []

"""Scenes that users have built must keep opening.

`format-1.tar.xz` is three frames of the synthetic street, cut down to be small, and `format-2.tar.xz` is the same
after `scene fit`. `format-3.tar.xz` adds a LiDAR that was taught made-up returns. Never write any again: a new format
gets a new archive beside them.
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

from reindrive import Channel, InputError, Kind, Lidar, PixelClass, Renderer, Scene, fit_scene, pose
from reindrive_scene.storage import FORMAT_VERSION


def unpacked(version, folder):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder / "scene"


@pytest.fixture(params=[1, 2, 3])
def folder(request, tmp_path):
    return unpacked(request.param, tmp_path)


def test_every_format_opens(folder):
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


def test_every_format_renders(folder):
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


def test_a_stored_lidar_responds_as_it_was_taught(tmp_path):
    """The keys of its tables are part of the format. It was taught that the car is bright and loses half its rays."""
    scene = Scene.open(unpacked(3, tmp_path))
    lidars = Lidar.of(scene), replace(Lidar.of(scene), learned_drops=False)
    scan, ideal = (Renderer(scene).lidar(lidar, scene.state_at(0.2)) for lidar in lidars)
    assert np.mean(scan.intensity[scan.instances == 1]) == pytest.approx(0.6, abs=0.05)
    near, far = np.linalg.norm(scan.points, axis=1) < 8, scan.points[:, 0] < -15
    assert [np.median(scan.intensity[each]) for each in (near, far)] == pytest.approx([0.3, 0.1], abs=0.03)
    assert np.sum(scan.instances == 1) / np.sum(ideal.instances == 1) == pytest.approx(0.5, abs=0.15)


def layout(folder):
    """The names and types of what a scene stores."""
    arrays = {path.name: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}
    manifest, models = (json.loads((folder / name).read_bytes()) for name in ("scene.json", "models/models.json"))
    model, *_ = models["models"].values()
    manifest["actors"][0].pop("found", None)  # It is optional.
    sections = manifest, model, *(manifest[key][0] for key in ("cameras", "actors", "map"))
    return {name: (array.dtype, array.ndim) for name, array in arrays.items()}, list(map(set, sections))


def test_what_is_written_changes_only_with_the_version(tmp_path, scene):
    assert layout(scene.folder) == layout(unpacked(FORMAT_VERSION, tmp_path))


def test_format_1_is_fitted_without_its_log_and_left_as_it_was(tmp_path):
    old = unpacked(1, tmp_path)
    (old / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}
    scene = fit_scene(old, tmp_path / "fitted", quality=0.1)
    assert layout(scene.folder) == layout(unpacked(2, tmp_path / "unlearned"))
    assert (
        cv2.PSNR(Renderer(scene).conditions(scene.cameras[0], scene.state_at(0.2)).reprojected, scene.views[1].image())
        > 40
    )
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(("field", "value"), [("stop", 1 << 20), ("start", -1), ("body", 99), ("role", 7)])
def test_gaussians_that_point_outside_their_files_are_refused_whatever_the_checksums_say(tmp_path, field, value):
    folder = unpacked(2, tmp_path)
    manifest, pages = json.loads((folder / "scene.json").read_bytes()), np.load(folder / "gaussian-pages.npy")
    pages[field][3] = value
    np.save(folder / "gaussian-pages.npy", pages)
    (folder / "scene.json").write_text(json.dumps(manifest | {"checksums": {}}))
    with pytest.raises(InputError, match="Gaussians do not agree"):
        Scene.open(folder)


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
        "print(*{'numba', 'scipy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder], timeout=120).split() == []

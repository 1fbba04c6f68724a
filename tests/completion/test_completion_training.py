import json
import shutil

import numpy as np
import pytest
import torch
import trimesh
from typer.testing import CliRunner

from reindrive.cli import app
from reindrive_scene.support.errors import InputError
from reindrive_scene.synthetic import write_waymo_tfrecord
from reindrive_training.completion import training
from reindrive_training.completion.completer import LearnedCompleter
from reindrive_training.completion.meshes import find_meshes, read_mesh, scan_mesh
from reindrive_training.completion.training import train_completion
from reindrive_training.completion.weights import WEIGHTS_FILE
from reindrive_training.core.settings import settle
from support.manual import blocks
from support.streets import tiny_street

QUICK = {"batch_size": 2, "learning_rate": 5e-3, "held_out": "estate.stl", "architecture": {"patch": 2}}


def block(size, centre):
    return trimesh.creation.box(size).apply_translation(centre)


def car(cabin=2.0):
    """A body, a cabin, and a seat that cannot be seen."""
    seat = block((1, 1, 0.3), (0, 0, 0.4))
    return block((4, 1.8, 0.8), (0, 0, 0.4)) + block((cabin, 1.4, 0.6), (-0.4, 0, 1.1)) + seat


@pytest.fixture(scope="module")
def meshes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my meshes")
    car().export(folder / "saloon.obj")
    car(cabin=2.6).export(folder / "estate.stl")
    return folder


@pytest.fixture(scope="module")
def trained(meshes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("completer")
    (folder / "quick.yaml").write_text(json.dumps(QUICK))
    command = ["train", "completion", meshes, "-o", folder / "run", "--model", "small", "--steps", 40]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_SCORED_POINTS", 512)
        result = CliRunner().invoke(app, [*map(str, command), "--config", str(folder / "quick.yaml")])
    assert result.exit_code == 0, result.exception
    return folder / "run"


@pytest.mark.parametrize(("suffix", "axes"), [("ply", [1, 0, 2]), ("glb", [1, 2, 0]), ("dae", [0, 2, 1])])
def test_a_mesh_is_turned_upright_whatever_its_axes_and_units(tmp_path, suffix, axes):
    stored = trimesh.Trimesh(car().vertices[:, axes] * 100 + 7, car().faces)
    stored.export(tmp_path / f"car.{suffix}")
    vertices, _ = read_mesh(tmp_path / f"car.{suffix}")
    np.testing.assert_allclose([vertices.min(0), vertices.max(0)], [[-0.5, -0.225, 0], [0.5, 0.225, 0.35]], atol=1e-5)


def test_scans_show_one_side_and_the_surface_leaves_out_the_inside(meshes):
    shape = scan_mesh(meshes / "saloon.obj")
    assert shape["scans"].shape == (16, 2048, 3)
    x, y, z = np.abs(shape["surface"].T * 4)
    assert not ((x < 1.9) & (y < 0.8) & (z > 0.1) & (z < 0.7)).any()
    assert (z < 0.01).mean() > 0.15
    for view, side in ((4, -1), (12, 1)):
        _, y, z = shape["scans"][view].T * 4
        np.testing.assert_allclose(y[z < 0.75], side * 0.9, atol=0.01)


def test_copies_of_a_mesh_count_once(meshes, tmp_path):
    for name in ("a.obj", "b.OBJ", "._a.obj"):
        shutil.copy(meshes / "saloon.obj", tmp_path / name)
    car().export(tmp_path / "a.stl")
    with pytest.raises(InputError, match="holds 1 different meshes"):
        find_meshes(tmp_path)


def test_an_obj_file_reads_the_same_however_it_was_saved(meshes, tmp_path):
    lines = [line for line in (meshes / "saloon.obj").read_text().splitlines() if line[:1] in ("v", "f")]
    tabbed = [line.replace(" ", "\t") for line in lines]
    for encoding, text in (("utf-8-sig", lines), ("latin-1", ["# coupé", *lines]), ("utf-16", tabbed)):
        (tmp_path / "car.obj").write_bytes("\r\n".join(text).encode(encoding))
        for read, clean in zip(read_mesh(tmp_path / "car.obj"), read_mesh(meshes / "saloon.obj"), strict=True):
            np.testing.assert_array_equal(read, clean)


@pytest.mark.parametrize("text", ["", "not a mesh", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3", "v 0 0 0\nf 1 2 9"])
def test_a_bad_mesh_is_named(tmp_path, text):
    (tmp_path / "bad.obj").write_text(text)
    with pytest.raises(InputError, match=r"bad\.obj"):
        read_mesh(tmp_path / "bad.obj")


def test_training_improves_a_mesh_that_it_never_saw(trained):
    assert json.loads((trained / "training.json").read_text())["inputs"]["held_out_meshes"] == ["estate.stl"]
    before, after = json.loads((trained / "results.json").read_text())["evaluations"]
    assert after["chamfer_completed"] < 0.8 * before["chamfer_completed"]
    assert after["chamfer_completed"] < after["chamfer_partial"]
    assert after["chamfer_mirrored"] < after["chamfer_partial"]


def test_a_finished_run_is_left_as_it_is(meshes, trained):
    before = (trained / WEIGHTS_FILE).read_bytes()
    train_completion(meshes, trained, model="small", config=QUICK, steps=40)
    with pytest.raises(InputError, match="holds the model to start from"):
        train_completion(meshes, trained, model=trained, overwrite=True)
    assert (trained / WEIGHTS_FILE).read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "smal"}, "Did you mean 'small'"),
        ({"config": {"held_out": "estat.stl"}}, "Did you mean 'estate.stl'"),
        ({"config": {"held_out": ["estate.stl", "saloon.obj"]}}, "no mesh"),
        ({"config": {"architecture": {"width": 65}}}, "multiple of heads"),
    ],
)
def test_bad_settings_write_nothing(meshes, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train_completion(meshes, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_manuals_examples_complete_a_scenes_vehicles(meshes, trained, tmp_path, monkeypatch):
    """They find their training done already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "settle", lambda kind, *_, preset, **__: settle(kind, QUICK, preset=preset, steps=40))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    shutil.copytree(meshes, "meshes")
    shutil.copytree(trained, "out/completer")
    (tmp_path / "demo").mkdir()
    sizes, complete = [], LearnedCompleter.__call__
    monkeypatch.setattr(LearnedCompleter, "__call__", lambda *given: sizes.append(given[2]) or complete(*given))
    write_waymo_tfrecord(tiny_street(frames=3), tmp_path / "demo/demo-drive.tfrecord")
    for line in blocks("completion", "sh")[0].splitlines()[1:]:
        result = CliRunner().invoke(app, line.split()[1:])
        assert result.exit_code == 0, result.exception
    assert sizes and all(length > 3 for length, _, _ in sizes)
    exec(blocks("completion", "python")[0], {})

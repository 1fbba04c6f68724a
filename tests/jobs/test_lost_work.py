"""Running a job again costs the user no file, and never reports a run whose inputs have changed."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from reindrive.jobs import run_job
from reindrive_scene.support.errors import InputError
from support.jobs import SMALL_RIG, contents, finished_runs, write_job

KEYS = {"formats": ["kitti"], "rig": SMALL_RIG}
LABEL, IMAGE = "kitti/training/label_2/000000.txt", "kitti/training/image_2/000000.png"


@pytest.fixture(scope="module")
def finished(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    job = write_job(folder, scene, **KEYS)
    run_job(job, folder / "out", workers=1)
    return SimpleNamespace(job=job, output=folder / "out")


@pytest.fixture
def output(finished, tmp_path):
    return shutil.copytree(finished.output, tmp_path / "out")


@pytest.mark.parametrize("option", [{}, {"prune": True}, {"overwrite": True}])
@pytest.mark.parametrize("name", ["kitti/ImageSets/mine.txt", LABEL, "report.html"])
def test_an_added_file_or_a_corrected_label_is_kept(output, scene, tmp_path, name, option):
    (output / name).write_text("mine")
    before = contents(output)
    with pytest.raises(InputError, match=name.removeprefix("kitti/")):
        run_job(write_job(tmp_path, scene, **KEYS, shift=[0, 1]), output, **option)
    assert contents(output) == before


def test_files_among_the_runs_are_kept(finished, output):
    (run,) = finished_runs(output)
    (output / "failed").mkdir()
    mine = [output / name for name in ("runs/notes.txt", "failed/notes.json", f"runs/{run}/front/notes.txt")]
    for path in mine:
        path.write_text("mine")
    assert run_job(finished.job, output).new == 0
    with pytest.raises(InputError, match=r"would delete front/notes\.txt"):
        run_job(finished.job, output, overwrite=True)
    mine.pop().unlink()
    assert run_job(finished.job, output, overwrite=True, workers=1).new == 1
    assert all(path.exists() for path in mine)


def test_a_damaged_export_is_noticed_and_restored(finished, output):
    (output / LABEL).write_text("")
    with pytest.raises(InputError, match=r"000000\.txt: is damaged or edited"):
        run_job(finished.job, output)
    (output / LABEL).unlink()
    run_job(finished.job, output)
    assert contents(output) == contents(finished.output)


def test_damage_that_reached_a_run_is_not_exported_again(finished, output):
    (output / IMAGE).unlink()
    next(output.glob("runs/*/front/rgb/000000.png")).write_bytes(bytes(100))
    with pytest.raises(InputError, match=r"000000\.png: missing or damaged\. Delete"):
        run_job(finished.job, output)


POLICIES = """
import importlib, sys
import numpy as np
sys.path.append("lib")
from tuning import BRAKING

class First:
    def __init__(self, files):
        self.gain = np.load("gain.npy")
        with open("log.txt", "a") as log:
            log.write("opened")

    def act(self, observation):
        return {"acceleration": -BRAKING * importlib.import_module("late").SHARE, "steering": 0.0}
"""
SECOND = "import tuning\nclass Second:\n    def act(self, observation):\n        return [0, -tuning.BRAKING / 9]"


@pytest.fixture(scope="module")
def driven(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("driven")
    (folder / "lib").mkdir()
    (folder / "model").mkdir()
    texts = {"first.py": POLICIES, "second.py": SECOND, "lib/tuning.py": "BRAKING = 6", "late.py": "SHARE = 1"}
    for name, text in (texts | {"car.yaml": "actors: {car: {insert: car, place: {along: 32}}}"}).items():
        (folder / name).write_text(text)
    np.save(folder / "gain.npy", np.ones(3))
    for name in ("big.pt", "model/big.safetensors"):
        (folder / name).write_bytes(bytes(10**6))
    policies = [{"policy": "first.py:First", "options": {"files": ["big.pt", "model"]}}, "second.py:Second", "cruise"]
    job = write_job(folder, scene, scenarios=["car.yaml"], formats=[], fps=2, video=False, policies=policies)
    assert run_job(job, folder / "out", workers=1).new == 3
    return job


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lib/tuning.py", "2 of its runs differ: lib/tuning.py, which the policy 'First' uses"),
        ("late.py", "1 of its runs differ: late.py"),
        ("gain.npy", "1 of its runs differ: gain.npy"),
        ("big.pt", "1 of its runs differ: a file that the policy's options name"),
        ("model/big.safetensors", "1 of its runs differ: a file that the policy's options name"),
    ],
)
def test_one_changed_byte_in_what_a_policy_uses_is_noticed(driven, tmp_path, name, cause):
    moved = shutil.copytree(driven.parent, tmp_path / "moved")
    (moved / "log.txt").write_text("more")
    assert run_job(moved / driven.name, moved / "out").new == 0
    content = bytearray((moved / name).read_bytes())
    content[5000 if len(content) > 5000 else -1] ^= 1
    (moved / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        run_job(moved / driven.name, moved / "out")


def test_pruning_drives_the_changed_policies_again(driven, tmp_path):
    moved = shutil.copytree(driven.parent, tmp_path / "moved")
    (moved / "lib/tuning.py").write_text("BRAKING = 0.0")
    assert run_job(moved / driven.name, moved / "out", prune=True, workers=1).new == 2
    before, after = (
        json.loads((each / "out/results.json").read_bytes())["episodes"] for each in (driven.parent, moved)
    )
    assert [each["collision"] for each in before] == [False, False, True]
    assert [each["collision"] for each in after] == [True, True, True]


def test_a_new_version_of_an_imported_package_is_noticed(driven, monkeypatch):
    monkeypatch.setattr("reindrive.jobs.provenance.installed_version", lambda name: "99")
    with pytest.raises(InputError, match=f"numpy, which the policy 'First' imports, was {np.__version__} and is 99"):
        run_job(driven, driven.parent / "out")

from pathlib import Path

import pytest

from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import WRITTEN, new_folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path()


def test_output_to_the_current_folder_shows_to_whoever_is_in_it(here):
    with new_folder(here, marker="run.json") as partial:
        (partial / "front").mkdir()
        (partial / "run.json").touch()
    assert sorted(entry.name for entry in here.iterdir()) == [WRITTEN, "front", "run.json"]


def test_an_interrupted_output_leaves_the_current_folder_empty(here):
    with pytest.raises(KeyboardInterrupt), new_folder(here, marker="run.json") as partial:
        (partial / "run.json").touch()
        raise KeyboardInterrupt
    assert not list(here.iterdir())


def test_the_current_folder_is_never_overwritten(here):
    for name in ("results.json", "policy.py"):
        (here / name).touch()
    with pytest.raises(InputError, match="you are in it"), new_folder(here, marker="results.json", overwrite=True):
        pass
    assert (here / "policy.py").exists()


def test_an_overwrite_never_deletes_what_the_user_put_there(tmp_path):
    def write(text):
        with new_folder(tmp_path / "out", marker="run.json", overwrite=True) as partial:
            (partial / "run.json").write_text(text)

    write("first")
    write("second")
    (tmp_path / "out" / "my scene").mkdir()
    with pytest.raises(InputError, match="would delete my scene"):
        write("third")
    assert (tmp_path / "out" / "run.json").read_text() == "second"


def test_another_program_s_file_of_the_same_name_is_not_taken_for_ours(tmp_path):
    (tmp_path / "scene.json").write_text("nuScenes")
    with pytest.raises(InputError, match="not our output"), new_folder(tmp_path, marker="scene.json", overwrite=True):
        pass

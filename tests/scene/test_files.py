from pathlib import Path

import pytest

from reindrive_scene.errors import InputError
from reindrive_scene.files import new_folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path()


def test_output_to_the_current_folder_shows_to_whoever_is_in_it(here):
    with new_folder(here, marker="run.json") as partial:
        (partial / "front").mkdir()
        (partial / "run.json").touch()
    assert sorted(entry.name for entry in here.iterdir()) == ["front", "run.json"]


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

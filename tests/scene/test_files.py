import os
import shutil
import time
from pathlib import Path

import pytest
from typing_extensions import TypedDict

from reindrive_scene.support import checksums
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import new_folder
from reindrive_scene.support.inventory import INVENTORY
from reindrive_scene.support.stored import read_stored, write_stored


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path()


def test_output_to_the_current_folder_shows_to_whoever_is_in_it(here):
    with new_folder(here, marker="run.json") as partial:
        (partial / "front").mkdir()
        (partial / "run.json").touch()
    assert sorted(entry.name for entry in here.iterdir()) == [INVENTORY, "front", "run.json"]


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


def write_frames(folder, text="first"):
    with new_folder(folder, marker="run.json", overwrite=True) as partial:
        (partial / "front" / "rgb").mkdir(parents=True)
        (partial / "front" / "rgb" / "0.png").write_text(text)
        (partial / "run.json").write_text(text)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("front/notes.txt", "not our output"), ("front/rgb/.hidden", "not our output"), ("front/rgb/0.png", "changed")],
)
def test_a_file_added_or_edited_at_any_depth_is_kept(tmp_path, name, cause):
    write_frames(tmp_path / "out")
    (tmp_path / "out" / name).write_text("fixed")  # As long as what it replaces, and older.
    os.utime(tmp_path / "out" / name, (0, 0))
    with pytest.raises(InputError, match=f"would delete {name}, which .*{cause}"):
        write_frames(tmp_path / "out", "second")
    assert (tmp_path / "out" / name).read_text() == "fixed" and os.listdir(tmp_path) == ["out"]


def test_deleted_files_and_a_file_managers_litter_do_not_stop_an_overwrite(tmp_path):
    write_frames(tmp_path / "out")
    (tmp_path / "out/front/rgb/0.png").unlink()
    (tmp_path / "out/front/.DS_Store").touch()
    write_frames(tmp_path / "out", "second")
    assert (tmp_path / "out/front/rgb/0.png").read_text() == "second" and os.listdir(tmp_path) == ["out"]


def test_a_folder_that_does_not_list_every_file_is_kept_aside(tmp_path, caplog):
    write_frames(tmp_path / "out")
    (tmp_path / "out" / INVENTORY).write_text('["front", "run.json"]')
    (tmp_path / "out/front/notes.txt").write_text("mine")
    write_frames(tmp_path / "out", "second")
    assert (tmp_path / ".previous-1-out/front/notes.txt").read_text() == "mine" and ".previous-1-out" in caplog.text


def test_a_live_writer_is_left_alone_and_a_dead_ones_scratch_is_cleared(tmp_path):
    out = tmp_path / "out"
    with new_folder(out, marker="run.json") as partial:
        (partial / "run.json").touch()
        with pytest.raises(InputError, match="another process is writing"):
            write_frames(out)
        shutil.copytree(partial.parent, tmp_path / ".partial-0123abcd-out")  # As a kill would leave it.
    for name in (".partial-89abcdef-out", ".partial-89abcdef-another-out", ".partial-notes"):
        (tmp_path / name).mkdir()
    write_frames(out)
    assert sorted(os.listdir(tmp_path)) == [".partial-89abcdef-another-out", ".partial-notes", "out"]


def test_a_remembered_checksum_ends_with_any_write(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(checksums, "_REMEMBERED_FROM_BYTES", 1)
    path, seen = tmp_path / "weights", []
    for content in (b"one", b"two"):
        path.write_bytes(content)
        os.utime(path, (0, 0))
        time.sleep(0.06)
        seen += [checksums.checksum(path), checksums.checksum(path)]
    assert seen[0] == seen[1] != seen[2] == seen[3]
    assert len(list(checksums.cache_folder("checksums-1").iterdir())) == 2


class Record(TypedDict):
    count: int


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "is damaged"),
        ("[1]", "not written by ReinDriveGen"),
        ('{"format_version": 3}', "has format 3, and this release reads up to 2"),
        ('{"format_version": 1, "count": "many"}', "count: .*integer"),
    ],
)
def test_a_stored_file_is_checked(tmp_path, text, cause):
    write_stored(tmp_path / "a.json", content := {"format_version": 1, "count": 2, "more": None})
    assert read_stored(tmp_path / "a.json", Record, newest=2) == content
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=rf"a\.json: .*{cause}"):
        read_stored(tmp_path / "a.json", Record, newest=2)

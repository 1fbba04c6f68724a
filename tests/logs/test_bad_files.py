import gzip
import shutil

import numpy as np
import pytest

from reindrive_scene.logs import checked_frames, open_log
from reindrive_scene.logs.waymo.records import framed
from reindrive_scene.support.errors import InputError
from reindrive_scene.synthetic.waymo_writer import packed_matrix
from support.waymo import write_frames, write_parquet


def complaint(path, numbers=None):
    with pytest.raises(InputError) as caught:
        list(checked_frames(open_log(path), numbers))
    return str(caught.value)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:5], "not a TFRecord"),
        (lambda data: data[:500], "truncated: it ends inside frame 0"),
        (lambda data: data[:-1], "truncated: it ends inside frame 3. Frames 0:3"),
        (lambda data: data + data[:7], "truncated: it ends inside frame 4"),
        (lambda data: data + bytes(100), "header of frame 4 fails its checksum"),
        (lambda data: flipped(data, len(data) - 99), "frame 3 fails its checksum"),
        (gzip.compress, "gzip"),
        (lambda data: b"<html>Sign in to download</html>", "not a TFRecord"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (lambda data: framed(b"\n\x0e\n\x0c\n\x01x\x12\x07\n\x05\n\x03abc"), "not a Frame of Waymo's Perception"),
        (lambda data: framed(b"\xff" * 40), "not a Frame of Waymo's Perception"),
    ],
)
def test_damaged_tfrecord(messages, tmp_path, damage, cause):
    path = write_frames(messages, tmp_path / "drive.tfrecord")
    path.write_bytes(damage(path.read_bytes()))
    assert str(path) in complaint(path)
    assert cause in complaint(path)


def test_truncation_is_found_at_once_and_the_whole_frames_stay_usable(messages, tmp_path):
    path = write_frames(messages, tmp_path / "drive.tfrecord")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="truncated"):
        next(open_log(path).frames())
    assert len(list(checked_frames(open_log(path), range(3)))) == 3


def set_range_image(frames, data):
    frames[1].lasers[0].ri_return1.range_image_compressed = data


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda f: f[0].context.ClearField("camera_calibrations"), "no camera calibration"),
        (lambda f: f[0].context.camera_calibrations.pop(), "'side_right' has an image but no calibration"),
        (lambda f: f[0].context.camera_calibrations[0].ClearField("extrinsic"), "'front', extrinsic: is missing"),
        (lambda f: f[0].context.camera_calibrations[0].intrinsic.pop(), "8 intrinsics"),
        (lambda f: f[0].context.laser_calibrations.pop(), "LiDAR 5 has a range image but no calibration"),
        (lambda f: f[0].context.laser_calibrations[0].beam_inclinations.pop(), "32 rows, but 31"),
        (lambda f: f[2].ClearField("pose"), "frame 2, pose: is missing"),
        (lambda f: setattr(f[2].context, "name", b"other"), "another segment"),
        (lambda f: setattr(f[1].images[0], "image", f[1].images[0].image[:900]), "image is truncated"),
        (lambda f: set_range_image(f, b"nonsense"), "range image is corrupt"),
        (lambda f: set_range_image(f, packed_matrix(np.ones((32, 360, 4)))[:-9]), "cut short"),
        (lambda f: set_range_image(f, packed_matrix(np.ones((32, 9, 4)))), "shapes"),
    ],
)
def test_frames_that_make_no_sense(messages, tmp_path, edit, cause):
    edit(messages)
    path = write_frames(messages, tmp_path / "drive.tfrecord")
    assert str(path) in complaint(path)
    assert cause in complaint(path)


@pytest.mark.parametrize("component", ["vehicle_pose", "camera_calibration", "camera_image", "lidar", "lidar_box"])
def test_damaged_parquet(messages, tmp_path, component):
    path = write_parquet(messages, tmp_path)
    damaged = tmp_path / component / path.name
    data = damaged.read_bytes()
    for content in (data[: len(data) // 2], b"", data[:4] + bytes(len(data) // 2) + data[4 + len(data) // 2 :]):
        damaged.write_bytes(content)
        assert f"{damaged}: is truncated, corrupt" in complaint(path)
    shutil.copy(tmp_path / "lidar_pose" / path.name, damaged)
    assert f"{damaged}: has no column" in complaint(path)
    damaged.unlink()
    assert f"lacks these files:\n  {damaged}" in complaint(tmp_path / "lidar_pose" / path.name)


def test_wrong_paths(messages, tmp_path):
    assert f"{tmp_path}: holds no driving log" in complaint(tmp_path)
    write_frames(messages, tmp_path / "drive.tfrecord")
    assert open_log(str(tmp_path)).name == "synthetic-street-0"
    assert "no such file or folder. Did you mean 'drive.tfrecord'?" in complaint(tmp_path / "drive.tfrecords")
    assert "has no frames numbered 50:60. Its first is 0" in complaint(tmp_path, range(50, 60))
    for name, cause in (("drive.zip", "Unpack it"), ("notes.txt", "not a driving log"), ("b.tfrecord", "is empty")):
        (tmp_path / name).touch()
        assert f"{tmp_path / name}: " in complaint(tmp_path / name)
        assert cause in complaint(tmp_path / name)
    assert "holds 2 logs" in complaint(tmp_path)

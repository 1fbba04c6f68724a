import math
import re
import shutil
from dataclasses import asdict
from itertools import pairwise

import cv2
import numpy as np
import pytest

from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.logs import checked_frames, list_logs, open_log
from reindrive_scene.support.errors import InputError

SPEED, TURN_RATE, WALL = 10.0, 0.3, 20.0
ENDINGS = ("", "_start", "_end")
TRACKLETS = """<?xml version="1.0" encoding="UTF-8" standalone="yes" ?>
<!DOCTYPE boost_serialization>
<boost_serialization><tracklets><count>1</count><item>
<objectType>Van</objectType><h>2</h><w>1.8</w><l>4.4</l><first_frame>2</first_frame>
<poses><count>1</count><item><tx>9</tx><ty>0</ty><tz>-1.7</tz><rz>0.5</rz></item></poses>
</item></tracklets></boost_serialization>"""


def place(time):
    """East, north and yaw of a car that drives round a circle."""
    yaw = TURN_RATE * time
    return SPEED / TURN_RATE * np.sin(yaw), SPEED / TURN_RATE * (1 - np.cos(yaw)), yaw


@pytest.fixture
def drive(tmp_path):
    """Frames 1 to 3 of a drive inside a round wall, as a spinning LiDAR 1 m ahead of the IMU records it."""
    date = tmp_path / "my data" / "2011_09_26"
    drive = date / "2011_09_26_drive_0001_sync"
    for stream in ("oxts", "velodyne_points", "image_02"):
        (drive / stream / "data").mkdir(parents=True)
    (date / "calib_imu_to_velo.txt").write_text("calib_time: 25-May 16:47:16\nR: 1 0 0 0 1 0 0 0 1\nT: -1 0 -0.8\n")
    (date / "calib_velo_to_cam.txt").write_text("R: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 -0.3\n")
    (date / "calib_cam_to_cam.txt").write_text(
        "R_rect_00: 1 0 0 0 1 0 0 0 1\nS_rect_02: 6.4e+01 32\nP_rect_02: 50 0 30 3 0 50 16 0 0 0 1 0\n"
    )
    (drive / "tracklet_labels.xml").write_text(TRACKLETS)
    stamps = {"oxts/timestamps": 0.0, "velodyne_points/timestamps": -0.02}
    stamps |= {"velodyne_points/timestamps_start": -0.07, "velodyne_points/timestamps_end": 0.03}
    for name, delay in stamps.items():
        (drive / f"{name}.txt").write_text(
            "".join(f"2011-09-26 13:04:{10 + n / 10 + delay:012.9f}\n" for n in range(5))
        )
    for number in (1, 2, 3):
        time = (number - 1) / 10
        east, north, yaw = place(time)
        record = np.zeros(30)
        record[:2] = np.degrees([north / 6378137, east / 6378137])
        record[[5, 6, 7, 19]] = yaw, SPEED * math.sin(yaw), SPEED * math.cos(yaw), TURN_RATE
        np.savetxt(drive / f"oxts/data/{number:010d}.txt", record[None])
        azimuth = np.linspace(3.14, -3.14, 200)
        east, north, yaw = place(time - 0.02 - azimuth / math.tau * 0.1)
        sensor = east + 1j * north + np.exp(1j * yaw)
        along = sensor / np.exp(1j * (yaw + azimuth))
        hits = (np.sqrt(WALL**2 - along.imag**2) - along.real) * np.exp(1j * azimuth)
        scan = np.column_stack([hits.real, hits.imag, np.zeros((200, 2))])
        scan.astype("<f4").tofile(drive / f"velodyne_points/data/{number:010d}.bin")
        cv2.imwrite(str(drive / f"image_02/data/{number:010d}.png"), np.zeros((32, 64, 3), np.uint8))
    return drive


def read(path):
    return list(checked_frames(open_log(path)))


def test_scans_are_deskewed_and_posed_at_the_trigger(drive):
    for frame in read(drive):
        points = transform_points(frame.world_from_ego, frame.scans[0].points)
        assert np.abs(np.hypot(points[:, 0], points[:, 1]) - WALL).max() < 0.01


def test_calibration_and_boxes(drive):
    (camera,) = open_log(drive.parent).cameras
    assert (camera.name, camera.width, camera.height) == ("image_02", 64, 32)
    assert camera.ego_from_camera[:3, 3] == pytest.approx((1.3, 0.06, 0.8))
    frames = read(drive.parent.parent)
    assert [(frame.number, len(frame.boxes)) for frame in frames] == [(1, 0), (2, 1), (3, 0)]
    (box,) = frames[1].boxes
    assert (box.id, box.kind, box.size) == ("van_0", "van", (4.4, 1.8, 2))
    assert (*box.center, box.heading) == pytest.approx((10, 0, 0.1, 0.5))


def test_a_frame_keeps_its_pose_and_boxes_without_image_or_scan(drive):
    whole = read(drive)[1]
    (drive / "image_02/data/0000000002.png").unlink()
    (drive / "velodyne_points/data/0000000002.bin").unlink()
    assert_same([read(drive)[1]], [whole], scans=[], images={})


def test_a_dropped_sweep_leaves_a_blank_timestamp(drive):
    clean = read(drive)
    (drive / "velodyne_points/data/0000000002.bin").unlink()
    for path in drive.glob("velodyne_points/timestamps*.txt"):
        lines = path.read_text().split("\n")
        path.write_text("\n".join([*lines[:2], "", *lines[3:]]))
    assert [frame.time for frame in read(drive)] == pytest.approx([frame.time for frame in clean], abs=1e-5, rel=0)


@pytest.mark.parametrize("name", ["oxts/timestamps", *(f"velodyne_points/timestamps{end}" for end in ENDINGS)])
@pytest.mark.parametrize("line", [0, 2])
@pytest.mark.parametrize("replacement", [[], ["{}", "{}"], ["", "{}"], [""]], ids=["lost", "doubled", "added", "blank"])
def test_a_damaged_timestamp_file_never_shifts_the_frames(drive, name, line, replacement):
    clean, path = read(drive), drive / f"{name}.txt"
    lines = path.read_text().split("\n")
    lines[line : line + 1] = [each.format(lines[line]) for each in replacement]
    path.write_text("\n".join(lines))
    if line == 0 and replacement == [""]:  # The drive has no frame 0.
        assert_same(read(drive), clean)
    else:
        with pytest.raises(InputError, match=re.escape(str(path))):
            read(drive)


def assert_same(frames, expected, **changes):
    np.testing.assert_equal(list(map(asdict, frames)), [asdict(frame) | changes for frame in expected])


def test_files_as_windows_and_macos_leave_them(drive, monkeypatch):
    clean = read(drive)
    for path in [*drive.parent.rglob("*.txt"), drive / "tracklet_labels.xml"]:
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    (drive / "oxts/data/._0000000001.txt").write_bytes(b"\0\5\26\7")
    monkeypatch.chdir(drive)
    assert_same(read("."), clean)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("../calib_velo_to_cam.txt", None, "calibration file is missing"),
        ("../calib_cam_to_cam.txt", lambda data: data.replace(b"P_rect_02", b"P_rect_03"), "no P_rect_02"),
        ("../calib_cam_to_cam.txt", lambda data: data.replace(b"50", b"0"), "cannot be used"),
        ("../calib_imu_to_velo.txt", lambda data: data[:-6], "expected 3 numbers, found 2"),
        ("../calib_imu_to_velo.txt", lambda data: data.replace(b"0.8", b"0,8"), "-0,8"),
        ("../calib_imu_to_velo.txt", lambda data: data + b"T: 0 0 0", "T lines that disagree"),
        ("tracklet_labels.xml", lambda data: data.replace(b"Van", b"Vann"), "Did you mean 'van'"),
        ("oxts/data/0000000002.txt", lambda data: b"", "expected 30 numbers"),
        ("oxts/timestamps.txt", None, "No such file"),
        ("oxts/timestamps.txt", lambda data: data[:60], "no line for frame 2"),
        ("oxts/timestamps.txt", lambda data: b"noon", "line 1: expected a time"),
        ("velodyne_points/data/0000000002.bin", lambda data: data[:-3], "truncated"),
        ("image_02/data/0000000002.png", lambda data: data[:-30], "truncated"),
        ("tracklet_labels.xml", lambda data: data[:-30], "not valid XML"),
        ("tracklet_labels.xml", lambda data: data.replace(b"<tx>9</tx>", b""), "expected 4 numbers"),
    ],
)
def test_damaged_drive(drive, name, damage, cause):
    path = (drive / name).resolve()
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(InputError, match=cause) as caught:
        read(drive)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(("stream", "cause"), [("oxts", "no poses"), ("image_02", "no colour image")])
def test_missing_stream(drive, stream, cause):
    shutil.rmtree(drive / stream)
    with pytest.raises(InputError, match=cause):
        open_log(drive)


def rows(matrix):
    return " ".join(map(str, np.ravel(matrix[:3])))


@pytest.fixture
def tracking(drive, tmp_path):
    """The same drive as sequence 0007 of the tracking benchmark, numbered from 0."""
    split = tmp_path / "tracking" / "training"
    for stream in ("image_02/0007", "velodyne/0007", "oxts", "calib", "label_02"):
        (split / stream).mkdir(parents=True)
    for number in range(3):
        shutil.copy(drive / f"image_02/data/{number + 1:010d}.png", split / f"image_02/0007/{number:06d}.png")
        shutil.copy(drive / f"velodyne_points/data/{number + 1:010d}.bin", split / f"velodyne/0007/{number:06d}.bin")
    (split / "oxts/0007.txt").write_text("".join(path.read_text() for path in sorted(drive.glob("oxts/data/*"))))
    (split / "calib/0007.txt").write_text(
        "P2: 50 0 30 3 0 50 16 0 0 0 1 0\nR_rect 1 0 0 0 1 0 0 0 1\n"
        "Tr_velo_cam 0 -1 0 0 0 0 -1 0 1 0 0 -0.3\nTr_imu_velo 1 0 0 -1 0 1 0 0 0 0 1 -0.8\n"
    )
    (split / "label_02/0007.txt").write_text(
        "1 -1 DontCare -1 -1 -10 1 2 3 4 -1000 -1000 -1000 -10 -1 -1 -1\n"
        f"1 0 Van 0 0 0 1 2 3 4 2 1.8 4.4 0 1.7 8.7 {-0.5 - math.pi / 2}\n"
    )
    return split.parent


def test_the_tracking_layout_gives_what_the_raw_one_does(drive, tracking):
    assert list_logs(tracking) == ["training/0007"]
    assert open_log(tracking).cameras[0].ego_from_camera == pytest.approx(open_log(drive).cameras[0].ego_from_camera)
    for frame, raw in zip(read(tracking / "training"), read(drive), strict=True):
        assert frame.scans[0].points == pytest.approx(raw.scans[0].points, abs=0.05)
        assert [(box.id, box.size) for box in frame.boxes] == [(box.id, box.size) for box in raw.boxes]
        for box, label in zip(frame.boxes, raw.boxes, strict=True):
            assert (*box.center, box.heading) == pytest.approx((*label.center, label.heading))


@pytest.fixture
def odometry(drive, tmp_path):
    """Sequences 00 and 01, in which camera 0 goes 1 m a frame along its own z axis and turns to the right."""
    root = tmp_path / "dataset"
    (root / "poses").mkdir(parents=True)
    for name in ("00", "01"):
        sequence = root / "sequences" / name
        shutil.copytree(drive / "image_02/data", sequence / "image_2")
        shutil.copytree(drive / "velodyne_points/data", sequence / "velodyne")
        (sequence / "times.txt").write_text("0.0\n1.0e-01\n2.0e-01\n3.0e-01\n")
        (sequence / "calib.txt").write_text("P2: 50 0 30 3 0 50 16 0 0 0 1 0\nTr: 0 -1 0 0 0 0 -1 0 1 0 0 -0.3\n")
        (root / f"poses/{name}.txt").write_text("\n".join(rows(pose(z=n, pitch=n / 10)) for n in range(4)))
    return root


def test_the_odometry_layout(odometry):
    with pytest.raises(InputError, match="holds 2 logs:\n  00\n  01\nChoose one with --log NAME"):
        open_log(odometry)
    with pytest.raises(InputError, match="Did you mean '01'"):
        open_log(odometry, "1")
    log = open_log(odometry, "01")
    assert log.cameras[0].ego_from_camera[:3, 3] == pytest.approx((0.3, 0.06, 0))
    last = list(checked_frames(log))[-1]
    assert (last.number, last.time, list(last.images)) == (3, 0.3, ["image_2"])
    assert last.world_from_ego == pytest.approx(pose(3.3) @ pose(yaw=-0.3) @ pose(-0.3))


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [("poses/00.txt", 3, "has 3 lines"), ("sequences/00/times.txt", 3, "frame 3"), ("sequences/00/calib.txt", 1, "Tr")],
)
def test_odometry_files_that_lost_a_line(odometry, name, lines, cause):
    path = odometry / name
    path.write_text("\n".join(path.read_text().split("\n")[:lines]))
    with pytest.raises(InputError, match=f"{re.escape(str(path))}: .*{cause}"):
        open_log(odometry / "sequences/00")


def test_real_drive(real_data):
    log = open_log(real_data / "kitti")
    frames = list(checked_frames(log))
    assert [frame.number for frame in frames] == list(range(105, 154))
    steps = [(invert(a.world_from_ego) @ b.world_from_ego)[:3, 3] for a, b in pairwise(frames)]
    assert np.sum(steps, axis=0) == pytest.approx((29, 0, 0), abs=0.6)
    van = next(box for box in frames[0].boxes if box.id == "van_0")
    assert np.count_nonzero(np.linalg.norm(frames[0].scans[0].points - van.center, axis=1) < van.size[0] / 2) > 50

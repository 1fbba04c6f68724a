import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reindrive_scene.camera import MOUNT_FROM_OPTICAL
from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.logs import checked_frames, list_logs, open_log
from reindrive_scene.logs.image_files import decoded
from reindrive_scene.support.errors import InputError
from support.bags import EPOCH, Recorder
from support.streets import REMOTE_ORIGIN, tiny_street


@pytest.fixture(scope="module")
def source():
    """A bend at 20 m/s, where a sweep is 2 m long. Each camera fires at its own time."""
    options = {"curvature": 1 / 60, "origin": REMOTE_ORIGIN, "cameras": ("front", "side_left"), "distortion": True}
    street = tiny_street(frames=5, rate=10.0, speed=20.0, traffic=False, rolling_shutter=True, **options)
    return street.cameras, list(street.frames())


@pytest.fixture
def recorder(source):
    return Recorder("mcap").drive(*source)


def read(path, settings=None):
    if settings is not None:
        (path.parent / "my drive.yaml").write_text(f"bags: {path.name}\n{settings}")
        path = path.parent / "my drive.yaml"
    log = open_log(path)
    return log, list(checked_frames(log))


def assert_same(frames, source, metres=0.02):
    """From the first frame's pose, so that the worlds may differ."""
    truth_from_world = source[1][0].world_from_ego @ invert(frames[0].world_from_ego)
    for frame, truth in zip(frames, source[1], strict=True):
        assert frame.time - EPOCH == pytest.approx(truth.time, abs=1e-3)
        found = transform_points(truth_from_world @ frame.world_from_ego, frame.scans[0].points)
        errors = np.linalg.norm(found - transform_points(truth.world_from_ego, truth.scans[0].points), axis=1)
        assert np.quantile(errors, 0.9) < metres
        for name, image in truth.images.items():
            placed = truth_from_world @ frame.images[name].world_from_camera
            assert placed == pytest.approx(image.world_from_camera, abs=metres)


@pytest.mark.parametrize("container", ["mcap", "db3", "bag"])
def test_a_bag_gives_the_drive_that_was_recorded(source, tmp_path, container):
    log, frames = read(Recorder(container).drive(*source).write(tmp_path))
    assert list_logs(tmp_path) == ["drive"]
    assert [(each.name, each.lens) for each in log.cameras] == [(each.name, each.lens) for each in source[0]]
    assert_same(frames, source)
    assert frames[2].world_from_ego == pytest.approx(source[1][2].world_from_ego, abs=0.01)
    assert frames[2].scans[0].origin == pytest.approx(source[1][2].scans[0].origin)
    assert frames[2].scans[0].intensity == pytest.approx(0.2)
    assert cv2.PSNR(*(decoded(each[2].images["front"].data, "") for each in (frames, source[1]))) > 40
    part = list(checked_frames(log, range(2, 4), ["side_left"]))
    assert [(each.time, list(each.images)) for each in part] == [(each.time, ["side_left"]) for each in frames[2:4]]


def test_poses_come_from_odometry_or_else_from_the_scans(source, recorder, tmp_path):
    recorder.drop("/tf")
    path = recorder.write(tmp_path)
    assert_same(read(path)[1], source)
    assert_same(read(path, "poses: lidar")[1], source, metres=0.25)


def shift_stamps(messages, seconds):
    for message in messages:
        message.header.stamp.sec += seconds


def test_a_yaml_file_settles_what_is_ambiguous_or_missing(source, recorder, tmp_path):
    recorder.cloud("/points_filtered", 0.0, "lidar", x=np.ones(1, "f4"), y=np.ones(1, "f4"), z=np.ones(1, "f4"))
    recorder.entries = [
        each for each in recorder.entries if "side_left" not in repr(getattr(each.message, "transforms", ""))
    ]
    shift_stamps(recorder.on("/front/image_raw/compressed"), 37)
    body = source[0][1].ego_from_camera @ invert(MOUNT_FROM_OPTICAL)
    turn = Rotation.from_matrix(body[:3, :3]).as_quat().tolist()
    settings = f"""
lidars: /points
time_offsets: {{/front/image_raw/compressed: -37}}
transforms:
  - {{parent: base_link, child: side_left, translation: {body[:3, 3].tolist()}, rotation: {turn}}}
"""
    assert_same(read(recorder.write(tmp_path), settings)[1], source)


def test_the_manual_s_file_reads_a_recording_in_two_parts(source, tmp_path):
    text = re.search(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/bags.md").read_text(), re.S)[1]
    recorder = Recorder("bag").drive(*source)
    entries = recorder.entries
    for part in (0, 1):
        recorder.entries = [each for each in entries if (each.arrival > 0.25) == part]
        recorder.write(tmp_path).rename(tmp_path / f"drive_{part}.bag")
    (tmp_path / "drive.yaml").write_text(text)
    log, frames = read(tmp_path / "drive.yaml")
    assert (log.ego_size, [list(frame.images) for frame in frames]) == ((4.6, 1.8, 1.5), [["front"]] * 5)


def test_fisheye_and_rectified_cameras(recorder, tmp_path):
    for info in recorder.on("/side_left/camera_info"):
        info.distortion_model, info.d = "equidistant", np.zeros(4)
    for info in recorder.on("/front/camera_info"):
        info.p[0], info.r = 99.0, pose(pitch=0.1)[:3, :3].ravel()
    recorder.entries = [
        replace(each, topic=each.topic.replace("front/image_raw", "front/image_rect")) for each in recorder.entries
    ]
    log, frames = read(recorder.write(tmp_path))
    front, side = log.cameras
    assert (front.fx, any(front.distortion), any(side.distortion)) == (99, False, False)
    assert front.ego_from_camera[1, 2] == pytest.approx(np.sin(0.1), abs=0.03)
    assert decoded(frames[0].images["side_left"].data, "").shape[:2] == (side.height, side.width) != (96, 160)


def without_poses_for_a_while(recorder):
    recorder.entries = [each for each in recorder.entries if each.topic != "/tf" or each.arrival < 0.15]
    recorder.transform("/tf", 3.0, "odom", "base_link", REMOTE_ORIGIN)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda bag: bag.drop("/points"), "no LiDAR topic"),
        (lambda bag: bag.drop("/front/camera_info"), "no /front/camera_info to go with /front/image_raw/compressed"),
        (lambda bag: bag.drop("/tf_static"), "no transform between 'lidar' and 'base_link'"),
        (lambda bag: bag.add("/points_raw", 0, bag.on("/points")[0]), "on /points, /points_raw. Choose .* `lidars`"),
        (lambda bag: (bag.drop("/tf"), bag.add("/gnss", 0, bag.on("/odom")[0])), "poses on /gnss, /odom"),
        (
            lambda bag: shift_stamps(bag.on("/front/image_raw/compressed"), 37),
            "/front/image_raw/compressed are 37.08 s ahead",
        ),
        (lambda bag: shift_stamps([each.transforms[0] for each in bag.on("/tf")], -5), "/tf are 4.88 s behind"),
        (lambda bag: setattr(bag.on("/points")[2], "width", 10**6), "/points, message 2: .* too few"),
        (lambda bag: setattr(bag.on("/points")[0].header, "frame_id", "base_link"), "`lidar_frame`"),
        (lambda bag: bag.on("/front/camera_info")[0].k.fill(0), "/front/camera_info: holds no calibration"),
        (without_poses_for_a_while, "no pose for 2.9 s, from frame 2"),
    ],
)
def test_what_is_missing_or_wrong_is_named(recorder, tmp_path, damage, cause):
    damage(recorder)
    path = recorder.write(tmp_path)
    with pytest.raises(InputError, match=f"{re.escape(str(path))}.*{cause}"):
        read(path)


@pytest.mark.parametrize("container", ["mcap", "bag"])
def test_a_bag_that_was_cut_short_or_a_wrong_topic(source, tmp_path, container):
    path = Recorder(container).drive(*source).write(tmp_path)
    with pytest.raises(InputError, match="Did you mean '/points'"):
        read(path, "lidars: /pionts")
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(InputError, match=f"{re.escape(str(path))}: cannot be read as a bag"):
        read(path)

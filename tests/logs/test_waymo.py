import filecmp
import math
import shutil
from dataclasses import asdict

import numpy as np
import pytest

from reindrive_scene.build import build_scene
from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.logs import checked_frames, checked_map, open_log
from reindrive_scene.logs.kinds import vehicle_kind
from reindrive_scene.logs.waymo.lidar import WaymoLidar
from reindrive_scene.logs.waymo.records import framed
from reindrive_scene.state import Kind
from reindrive_scene.synthetic.waymo_writer import packed_matrix
from support.streets import FIVE_CAMERAS
from support.waymo import unpacked_matrix, write_frames, write_parquet


def read(messages, tmp_path, *wanted):
    return list(checked_frames(open_log(write_frames(messages, tmp_path / "my drive.tfrecord")), *wanted))


def in_world(frame, points):
    return transform_points(frame.world_from_ego, np.array(points, dtype=np.float64))


def test_a_tfrecord_gives_back_the_drive(street, messages, tmp_path):
    log = open_log(write_frames(messages, tmp_path / "drive.tfrecord"))
    assert [camera.lens for camera in log.cameras] == [camera.lens for camera in street.cameras]
    assert "Waymo" not in log.terms
    frames = list(checked_frames(log))
    for got, true in zip(frames, street.frames(), strict=True):
        assert got.time - frames[0].time == pytest.approx(true.time, abs=1e-5)
        assert in_world(got, (*log.ego_center, 0)) == pytest.approx(true.world_from_ego[:3, 3], abs=1e-6)
        assert len(got.scans) == 5
        for scan, true_scan in zip(got.scans, true.scans, strict=True):
            # The format keeps per-pixel poses in float32, whose steps are 4 mm this far from the origin.
            assert np.abs(in_world(got, scan.points) - in_world(true, true_scan.points)).max() < 0.003
        for box, true_box in zip(got.boxes, sorted(true.boxes, key=lambda box: box.id), strict=True):
            assert (box.id, box.kind, box.size, box.heading) == (
                true_box.id,
                true_box.kind,
                true_box.size,
                true_box.heading,
            )
            assert in_world(got, box.center) == pytest.approx(in_world(true, true_box.center), abs=1e-6)
        for name in FIVE_CAMERAS:
            image, true_image = got.images[name], true.images[name]
            assert image.data == true_image.data
            assert image.world_from_camera == pytest.approx(true_image.world_from_camera, abs=1e-4)
            assert image.time - got.time == pytest.approx(true_image.time - true.time, abs=1e-5)
            assert image.shutter.delay == pytest.approx(true_image.shutter.delay, abs=1e-5)
            assert image.shutter.velocity[0] == pytest.approx(true_image.shutter.velocity[0], abs=0.05)
    for feature, true_feature in zip(checked_map(log), street.map_features(), strict=True):
        assert feature.kind == true_feature.kind
        assert np.abs(feature.points - true_feature.points).max() < 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_range_images_follow_the_published_formulas(seed):
    rng = np.random.default_rng(seed)
    mount, frame_pose = (pose(*rng.normal(size=3), yaw=rng.uniform(-3, 3), pitch=0.1, roll=-0.2) for _ in range(2))
    beams = np.sort(rng.uniform(-0.5, 0.3, 4))
    ranges = rng.uniform(-20, 70, (2, 4, 9, 4)).astype(np.float32)
    pixel_poses = rng.uniform(-2, 2, (4, 9, 6)).astype(np.float32)
    expected = []
    for which, row, column in np.argwhere(ranges[..., 0] > 0):
        azimuth = math.pi * (1 - (2 * column + 1) / 9) - math.atan2(mount[1, 0], mount[0, 0])
        ray = pose(yaw=azimuth, pitch=-beams[3 - row])[:3, 0] * ranges[which, row, column, 0]
        roll, pitch, yaw, *position = map(float, pixel_poses[row, column])
        chain = invert(frame_pose) @ pose(*position, yaw=yaw, pitch=pitch, roll=roll) @ mount
        expected.append(transform_points(chain, ray))
    scan = WaymoLidar(mount, beams, (0, 0)).scan(list(ranges), pixel_poses, frame_pose, "here")
    assert np.abs(scan.points - expected).max() < 1e-4


def test_pixels_without_a_pose_fall_back_on_the_frames(messages, tmp_path):
    whole = read(messages, tmp_path)[0].scans[0].points
    first_return = messages[0].lasers[0].ri_return1
    poses = unpacked_matrix(first_return.range_image_pose_compressed)
    poses[:, :100] = 0
    first_return.range_image_pose_compressed = packed_matrix(poses)
    moved = np.linalg.norm(read(messages, tmp_path)[0].scans[0].points - whole, axis=1)
    assert 0.2 < np.mean(moved > 0) < 0.35
    assert moved.max() < 1.5


def test_an_images_pose_is_carried_to_its_exposure(messages, tmp_path):
    before = read(messages, tmp_path)[0].images["front"]
    messages[0].images[0].pose_timestamp -= 0.02
    messages[0].context.camera_calibrations[0].rolling_shutter_direction = 4
    after = read(messages, tmp_path)[0].images["front"]
    assert (invert(before.world_from_camera) @ after.world_from_camera)[2, 3] == pytest.approx(0.2, abs=0.01)
    assert after.shutter.delay == pytest.approx((-0.044, 0), abs=1e-5)


def test_frames_may_lack_images_and_scans(messages, tmp_path):
    del messages[1].images[:], messages[2].lasers[:]
    frames = read(messages, tmp_path, range(1, 3), ["side_left"])
    assert [(f.number, list(f.images), len(f.scans)) for f in frames] == [(1, [], 5), (2, ["side_left"], 0)]


def test_signs_are_left_out_and_a_track_keeps_its_kind(messages, tmp_path):
    messages[0].laser_labels.add(id=b"sign", type=3, box={"length": 0.1, "width": 0.6, "height": 0.6})
    for frame, height in zip(messages, (1.95, 2.05, 1.95, 2.05), strict=True):
        frame.laser_labels.add(id=b"suv", type=1, box={"length": 5, "width": 2.1, "height": height})
    boxes = [box for frame in read(messages, tmp_path) for box in frame.boxes]
    assert [(box.id, box.kind) for box in boxes if box.id in ("sign", "suv")] == [("suv", Kind.CAR)] * 4


def test_vehicles_are_told_apart_by_size():
    sizes = [(2.2, 0.9, 1.6), (4.7, 2.1, 1.6), (5.6, 2.4, 2.5), (8, 2.8, 3.4), (12.5, 3, 3.3), (18, 3, 4.1)]
    assert list(map(vehicle_kind, sizes)) == ["motorcycle", "car", "van", "truck", "bus", "truck"]


@pytest.mark.parametrize("shuffle", [None, np.random.default_rng(0)], ids=["in order", "shuffled"])
@pytest.mark.parametrize("numbers", [None, range(2, 4)])
def test_v2_gives_the_same_frames_as_v1(messages, tmp_path, shuffle, numbers):
    del messages[2].images[1], messages[1].lasers[:], messages[3].laser_labels[:]
    write_parquet(messages, tmp_path / "training", shuffle=shuffle)
    v2 = checked_frames(open_log(tmp_path / "training"), numbers)
    np.testing.assert_equal(list(map(asdict, v2)), list(map(asdict, read(messages, tmp_path, numbers))))


def test_v2_gives_the_same_scene_as_v1(messages, tmp_path):
    del messages[0].map_features[:]  # v2 has none.
    build_scene(write_frames(messages, tmp_path / "drive.tfrecord"), tmp_path / "v1")
    build_scene(write_parquet(messages, tmp_path / "training"), tmp_path / "v2")
    one, two = (sorted(p for p in (tmp_path / name).rglob("*") if p.is_file()) for name in ("v1", "v2"))
    assert len(one) > 3
    assert [a.name for a, b in zip(one, two, strict=True) if not filecmp.cmp(a, b, shallow=False)] == []


def test_the_testing_split_needs_no_boxes(messages, tmp_path):
    path = write_parquet(messages, tmp_path / "testing")
    shutil.rmtree(tmp_path / "testing" / "lidar_box")
    assert [len(frame.boxes) for frame in checked_frames(open_log(path))] == [0] * 4


def test_real_frame(real_data):
    path = real_data / "waymo" / "pvps_data_one_frame.tfrecord"
    log = open_log(path)
    (frame,) = checked_frames(log)
    assert framed(path.read_bytes()[12:-4]) == path.read_bytes()
    assert "Non-commercial" in log.terms
    assert tuple(frame.images) == tuple(camera.name for camera in log.cameras) == FIVE_CAMERAS
    assert len(frame.boxes) == 50  # The other 25 labels are signs.
    yaws = [math.degrees(math.atan2(*camera.ego_from_camera[1::-1, 2])) for camera in log.cameras]
    assert yaws == pytest.approx([0, 45, -45, 90, -90], abs=2)
    # Each camera fires as the LiDAR sweeps past it, and the front one in the middle of the sweep.
    delays = [image.time - frame.time for image in frame.images.values()]
    assert delays == pytest.approx(np.array(yaws) / -3600, abs=0.002)
    # The nearest pedestrian stands in the left half of the front image.
    nearest = min((box for box in frame.boxes if box.kind == Kind.PEDESTRIAN), key=lambda box: math.hypot(*box.center))
    seen = transform_points(invert(frame.images["front"].world_from_camera), in_world(frame, nearest.center))
    assert log.cameras[0].project(seen) == pytest.approx((380, 940), abs=80)


@pytest.mark.parametrize(("name", "frames"), [("val", 1), ("waymo_dummy_small", 2)])
def test_real_frames_without_sensor_data(real_data, name, frames):
    log = open_log(real_data / "waymo" / f"{name}.tfrecord")
    assert len(log.cameras) == 5
    assert [bool(frame.boxes) for frame in checked_frames(log)] == [True] * frames


def test_real_v2_poses(real_data, messages, tmp_path):
    (poses,) = (real_data / "waymo" / "dataset" / "vehicle_pose").iterdir()
    messages[0].context.name = poses.stem.encode()
    shutil.copyfile(poses, write_parquet(messages, tmp_path))
    frames = list(checked_frames(open_log(tmp_path)))
    assert len(frames) == 199
    assert frames[-1].time - frames[0].time == pytest.approx(19.8, abs=0.05)
    step = (invert(frames[0].world_from_ego) @ frames[1].world_from_ego)[:3, 3]
    assert step == pytest.approx((0.19, 0, 0), abs=0.02)


def test_bike_lanes_are_not_lanes(street, messages, tmp_path):
    messages[0].map_features[0].lane.type = 3
    features = checked_map(open_log(write_frames(messages, tmp_path / "drive.tfrecord")))
    assert [each.id for each in features] == [each.id for each in street.map_features()[1:]]

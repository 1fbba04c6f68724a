from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest

from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.logs import checked_frames
from reindrive_scene.state import USUAL_SIZE, ActorState, Kind
from reindrive_scene.support.errors import InputError
from reindrive_scene.synthetic import write_waymo_tfrecord
from reindrive_scene.synthetic.road import SyntheticRoad
from support.streets import REMOTE_ORIGIN, awkward_street, long_street, small_street, tiny_street


def decoded(image):
    return cv2.imdecode(np.frombuffer(image.data, np.uint8), cv2.IMREAD_COLOR_RGB)


def world_points(camera, state, depth):
    in_camera = np.dstack([*camera.rays, np.ones_like(depth)]) * np.minimum(depth, 1e4)[..., None]
    return transform_points(state.world_from_ego @ camera.ego_from_camera, in_camera)


def test_a_seed_gives_the_same_drive_every_time():
    one, again, other = (list(map(asdict, tiny_street(frames=3, seed=seed).frames())) for seed in (1, 1, 2))
    np.testing.assert_equal(one, again)
    assert one[0]["images"] != other[0]["images"]


def test_depth_lies_on_the_sloping_road_far_from_the_origin():
    street = small_street(slope=0.06, distortion=True, origin=REMOTE_ORIGIN)
    camera, state = street.cameras[0], street.state_at(1.0)
    truth = street.truth(camera, state)
    x, y, z = transform_points(invert(REMOTE_ORIGIN), world_points(camera, state, truth.depth)).transpose(2, 0, 1)
    road = (truth.classes == PixelClass.GROUND) & (np.abs(y) < 5)
    assert road.mean() > 0.2
    assert np.abs(z - 0.06 * x)[road].max() < 0.004  # A crossing's paint is 3 mm thick.
    assert np.array_equal(np.isinf(truth.depth), truth.classes == PixelClass.SKY)


@pytest.mark.parametrize("kind", list(Kind))
def test_an_inserted_actor_fills_its_box(kind):
    street = small_street(traffic=False)
    size, place = USUAL_SIZE[kind], street.pose_on_road(6 + 2 * USUAL_SIZE[kind][0]) @ pose(yaw=1.2)
    state = replace(street.state_at(0), actors=(ActorState(id="new", kind=kind, world_from_actor=place, size=size),))
    truth = street.truth(street.cameras[0], state)
    assert np.array_equal(truth.instances == 1, truth.classes == PixelClass[kind.name])
    points = transform_points(invert(place), world_points(street.cameras[0], state, truth.depth)[truth.instances == 1])
    assert np.all(np.abs(points - (0, 0, size[2] / 2)) < np.array(size) / 2 + 0.03)
    assert np.ptp(points[:, 2]) > 0.85 * size[2]


def test_a_removed_car_takes_its_shadow_with_it():
    street = small_street()
    state = street.state_at(0)
    without = replace(state, actors=tuple(actor for actor in state.actors if actor.id != "lane1_0"))
    before, after = (street.truth(street.cameras[0], each) for each in (state, without))
    brighter = (after.rgb.astype(int) - before.rgb)[before.classes == PixelClass.GROUND, 1]
    assert np.count_nonzero(brighter > 20) > 30
    assert np.count_nonzero(after.depth > before.depth) > 500


def test_logged_images_show_the_truth():
    street = small_street()
    (frame,) = street.frames(range(3, 4))
    truth = street.truth(street.cameras[0], street.state_at(frame.time))
    assert cv2.PSNR(decoded(frame.images["front"]), truth.rgb) > 30


def test_a_rolling_shutter_exposes_each_column_when_it_says():
    street = awkward_street(traffic=False, speed=25.0, image_size=(320, 192), cameras=["side_right"])
    image = next(street.frames()).images["side_right"]
    for columns, share in ((np.s_[:, :24], -0.46), (np.s_[:, -24:], 0.46)):
        times = image.time + np.array([share, 0, -share]) * image.shutter.delay[0]
        views = [street.truth(street.cameras[0], street.state_at(time)).rgb for time in times]
        right, middle, wrong = (cv2.PSNR(view[columns], decoded(image)[columns]) for view in views)
        assert right > max(middle, wrong) + 5


def test_scans_lie_on_the_surfaces_although_the_ego_moves():
    street = tiny_street(speed=20.0, curvature=1 / 40, lidar=(32, 720))
    (frame,) = checked_frames(street, range(2, 3))
    offsets = frame.scans[0].points - frame.scans[0].origin
    ranges = np.linalg.norm(offsets, axis=1)
    true = street.ranges(offsets / ranges[:, None], pose(*frame.scans[0].origin), street.state_at(frame.time))
    assert np.mean(np.abs(true - ranges) < 0.005) > 0.9  # The rest are hidden from the middle of the sweep.


def test_the_egos_lane_stays_free_on_a_long_winding_street():
    street = long_street(curvature=1 / 60)
    assert street.length == 400
    for number in range(0, 101, 5):
        boxes = street.boxes(number)
        assert len(boxes) > 5
        assert all(abs(box.center[1]) > 1.6 for box in boxes if abs(box.center[0]) < 5)


@pytest.mark.parametrize("curvature", [-0.04, 0.0, 1e-4, 0.02])
def test_stations_are_metres_along_the_heading(curvature):
    road, stations = SyntheticRoad(400, 2, curvature, 0), np.arange(-100, 500, 0.1)
    steps = np.diff(road.points(stations), axis=0) @ (1, 1j, 0)
    assert np.abs(steps - 0.1 * np.exp(1j * road.heading(stations[:-1] + 0.05))).max() < 2e-4


def test_the_faults_of_real_logs():
    street = tiny_street(unlabelled=True, bonnet=True, drift=2.0)
    (frame,) = checked_frames(street, range(5, 6))
    state, points = street.state_at(frame.time), frame.scans[0].points
    assert {actor.id for actor in state.actors} - {box.id for box in frame.boxes} >= {"unlabelled"}
    assert np.count_nonzero(np.all(np.abs(points - (-13, 0, 1)) < (2.4, 1, 0.7), axis=1)) > 10
    assert np.count_nonzero(np.all(np.abs(points[:, :2]) < (2.4, 1), axis=1)) > 10
    red, green, _ = decoded(frame.images["front"])[-8:, 60:100].mean(axis=(0, 1))
    assert red > 2 * green
    assert np.linalg.norm((frame.world_from_ego - state.world_from_ego)[:3, 3]) == pytest.approx(0.2)


def test_writing_never_overwrites_unasked(tmp_path):
    (tmp_path / "drive.tfrecord").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_waymo_tfrecord(tiny_street(), tmp_path / "drive.tfrecord")
    assert (tmp_path / "drive.tfrecord").read_text() == "mine"

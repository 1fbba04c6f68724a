"""Axes, encodings and scripted motion, which need no server."""

import itertools

import numpy as np
import pytest

from reindrive_bridge import motions
from reindrive_bridge.axes import pose_of, poses_of, transform_of
from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import angles_of, box_corners, pose
from reindrive_scene.state import Kind

carla = pytest.importorskip("carla")

from reindrive_bridge.plugin import encodings  # noqa: E402
from reindrive_bridge.plugin.actors import ActorBody, kind_of  # noqa: E402

MIRROR = np.diag([1.0, -1.0, 1.0, 1.0])
CAR = (4.5, 1.8, 1.5)


def test_poses_are_carlas_own_matrices_mirrored_and_convert_back():
    rows = np.random.default_rng(0).uniform(-180, 180, (200, 6))
    rows[:4, 3] = 90, -90, 90, -90
    for x, y, z, pitch, yaw, roll in rows.tolist():
        transform = carla.Transform(carla.Location(x, y, z), carla.Rotation(pitch, yaw, roll))
        np.testing.assert_allclose(pose_of(transform), MIRROR @ transform.get_matrix() @ MIRROR, atol=1e-5)
        np.testing.assert_allclose(poses_of([transform]), [pose_of(transform)], atol=1e-5)
        np.testing.assert_allclose(transform_of(pose_of(transform)).get_matrix(), transform.get_matrix(), atol=1e-4)


def test_depth_decodes_by_carlas_formula():
    depth = np.append(np.random.default_rng(0).uniform(0, 1000, 997), [0, 1000, np.inf]).astype(np.float32)[None]
    blue, green, red, alpha = encodings.depth_pixels(depth)[0].T.astype(float)
    decoded = (red + 256 * green + 65536 * blue) / (2**24 - 1) * 1000
    np.testing.assert_allclose(decoded, np.minimum(depth[0], 1000), atol=4e-5)
    assert (alpha == 255).all()


def test_every_class_has_carlas_tag_and_instances_have_its_ids():
    label = carla.CityObjectLabel
    named = {"SKY": label.Sky, "GROUND": label.Roads, "STRUCTURE": label.Buildings, "PEDESTRIAN": label.Pedestrians}
    named |= {"CAR": label.Car, "TRUCK": label.Truck, "BUS": label.Bus, "MOTORCYCLE": label.Motorcycle}
    named |= {"CYCLIST": label.Bicycle, "OBSTACLE": label.Dynamic}
    tags = encodings.semantic_pixels(np.array([list(PixelClass)], np.uint8))[0, :, 2]
    assert {name: tags[PixelClass[name]] for name in named} == {name: int(tag) for name, tag in named.items()}
    pixels = encodings.instance_pixels(np.array([[0, 3]], np.uint8), np.array([[0, 2]], np.uint16), [7, 0x1234])
    assert pixels.tolist() == [[[0, 0, 11, 255], [0x12, 0x34, 14, 255]]]


@pytest.mark.parametrize(
    ("type_id", "attributes", "kind"),
    [
        ("vehicle.mitsubishi.fusorosa", {"base_type": "Bus"}, Kind.BUS),
        ("vehicle.bh.crossbike", {"base_type": "bicycle"}, Kind.CYCLIST),
        ("vehicle.custom", {"base_type": "", "number_of_wheels": "2"}, Kind.MOTORCYCLE),
        ("static.prop.mesh", {"mesh_path": "/Game/Carla/Static/Car/4Wheeled/ParkedVehicles/Charger"}, Kind.CAR),
        ("static.trigger.friction", {}, None),
        ("controller.ai.walker", {}, None),
    ],
)
def test_what_is_drawn_for_an_actor(type_id, attributes, kind):
    assert kind_of(type_id, attributes) == kind


def test_a_vehicle_stands_on_its_origin_and_a_walker_on_its_boxs_bottom():
    box = carla.BoundingBox(carla.Location(0.1, 0.0, 0.65), carla.Vector3D(2.5, 1.0, 0.85))
    for on_wheels, bottom in ((True, 0.0), (False, -0.2)):
        body = ActorBody.of_box(box, on_wheels=on_wheels)
        assert body.size == pytest.approx((5, 2, 1.5 - bottom))
        np.testing.assert_allclose(body.origin_from_base, pose(0.1, 0, bottom), atol=1e-6)


def test_a_trajectory_meets_its_vertices_turns_the_short_way_and_holds_its_ends():
    path = motions.Trajectory([(0, 0, 0, 0, 170, 0), (-4, 2, 1, 0, -170, 0)], [1.0, 3.0])
    np.testing.assert_allclose(path.pose(2), pose(-2, -1, 0.5, yaw=np.pi), atol=1e-9)
    np.testing.assert_allclose(path.pose(0), pose(yaw=np.radians(-170)), atol=1e-9)
    np.testing.assert_allclose(path.pose(9), pose(-4, -2, 1, yaw=np.radians(170)), atol=1e-9)


def test_a_trajectory_with_no_times_or_yaw_goes_by_distance_and_faces_its_way():
    path = motions.Trajectory([(0, 0, 0, 0, 0, 0), (0, 0, 0, 0, 0, 0), (0, 10, 0, 0, 0, 0)], [0, 0, 0])
    assert (path.timed, path.end) == (False, 10)
    np.testing.assert_allclose(path.pose(4), pose(0, -4, yaw=-np.pi / 2), atol=1e-9)


@pytest.mark.parametrize(
    ("stunt", "options", "final_speed"),
    [(motions.spin, {}, 0), (motions.drift, {"slip": 30}, 10), (motions.rollover, {"size": CAR}, 0)],
)
@pytest.mark.parametrize("degrees", [-270, 45, 180])
def test_stunts_start_smoothly_and_stay_on_the_ground(stunt, options, final_speed, degrees):
    poses = [stunt(share, speed=10, duration=2, degrees=degrees, **options) for share in np.linspace(0, 1, 401)]
    speeds = [np.linalg.norm((b - a)[:3, 3]) / 0.005 for a, b in itertools.pairwise(poses)]
    np.testing.assert_allclose(poses[0], np.eye(4), atol=1e-12)
    assert (speeds[0], speeds[-1]) == pytest.approx((10, final_speed), abs=0.1)
    np.testing.assert_allclose([box_corners(each, CAR)[:, 2].min() for each in poses], 0, atol=1e-9)
    yaw, _, roll = angles_of(poses[-1])
    assert np.exp(1j * (roll - yaw)) == pytest.approx(np.exp(1j * np.radians(degrees)))

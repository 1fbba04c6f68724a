"""The LiDARs, the radar and the GNSS receiver, through the real `carla` client."""

import math

import numpy as np
import pytest

carla = pytest.importorskip("carla")

from reindrive_bridge.errors import Refused  # noqa: E402
from reindrive_bridge.plugin.gnss import GeoReference  # noqa: E402
from support.carla_scripts import ahead, listening, spawn, spawn_ego  # noqa: E402

SEMANTIC_ROW = np.dtype([("xyz", "f4", 3), ("cosine", "f4"), ("id", "u4"), ("tag", "u4")])


def rows(measurement):
    return np.frombuffer(measurement.raw_data, np.float32).reshape(-1, 4)


def test_the_lidar_sweeps_as_carlas_does(world, tmp_path):
    ego = spawn_ego(world)
    spawn(world, "static.prop.container", ahead(world, 1, 3.5, z=0.5))
    options = {"range": 40, "channels": 8, "upper_fov": 0, "lower_fov": -21, "points_per_second": 28800}
    _, whole = listening(world, "lidar.ray_cast", ego, **options, dropoff_general_rate=0)
    _, lossy = listening(world, "lidar.ray_cast", ego, **options)
    frames = [world.tick(), world.tick()]
    left, right = (np.frombuffer(scan.raw_data, np.float32).reshape(-1, 4) for scan in whole)
    assert isinstance(whole[0], carla.LidarMeasurement) and [scan.frame for scan in whole] == frames
    assert (left[:, 1] < 0).all() and (right[:, 1] > 0).all() and whole[0].horizontal_angle == pytest.approx(np.pi)
    assert whole[0].channels == 8 and whole[0].get_point_count(7) == 180
    np.testing.assert_allclose(left[-180:, 2], -1.7, atol=0.05)
    np.testing.assert_allclose(left[:, 3], np.exp(-0.004 * np.linalg.norm(left[:, :3], axis=1)), rtol=1e-5)
    beside = right[(np.abs(right[:, 0]) < 0.5) & (right[:, 2] > -1)]
    assert len(beside) > 20 and np.abs(beside[:, 1] - 3.0).max() < 0.1
    assert len(lossy[0]) / len(left) == pytest.approx(0.55, abs=0.05)
    assert [[at.point.x, at.point.y, at.point.z, at.intensity] for at in whole[0]] == left.tolist()
    np.testing.assert_allclose(np.loadtxt(whole[0].save_to_disk(tmp_path / "scan"), skiprows=8), left, atol=1e-4)


def test_a_lidar_that_skips_ticks_sweeps_one_ticks_share(world):
    _, scans = listening(world, "lidar.ray_cast", spawn_ego(world), rotation_frequency=2, sensor_tick=0.1, channels=2)
    for _ in range(3):
        world.tick()
    assert [scan.horizontal_angle for scan in scans] == pytest.approx([0.2 * np.pi, 0.4 * np.pi])


@pytest.mark.parametrize("kind", ["ray_cast", "ray_cast_semantic"])
@pytest.mark.parametrize(("turns_a_second", "fov"), [(7, 360), (20, 360), (50, 360), (130, 360), (45, 100)])
def test_a_lidar_fires_its_points_per_second_however_fast_it_turns(world, kind, turns_a_second, fov):
    options = {"channels": 4, "upper_fov": -40, "lower_fov": -55, "points_per_second": 8000, "horizontal_fov": fov}
    lossless = {"dropoff_general_rate": 0} if kind == "ray_cast" else {}
    ego = spawn(world, "vehicle.audi.tt", ahead(world, 15))
    _, scans = listening(world, f"lidar.{kind}", ego, rotation_frequency=turns_a_second, **options, **lossless)
    for _ in range(2):
        world.tick()
    assert [len(scan) for scan in scans] == [400, 400] and scans[1].get_point_count(3) == 100
    bearings = np.degrees([math.atan2(hit.point.y, hit.point.x) for hit in scans[0]])[:100]
    assert np.abs(bearings).max() <= fov / 2 + 0.01
    assert (np.diff(bearings) % fov).sum() == pytest.approx(turns_a_second * 0.05 * fov, rel=0.04)


def test_the_semantic_lidar_has_ids_tags_and_angles_of_incidence(world, tmp_path):
    ego = spawn(world, "vehicle.audi.tt", ahead(world, 10))
    box = spawn(world, "static.prop.container", ahead(world, 16.95))
    walker = spawn(world, "walker.pedestrian.0001", ahead(world, 13, -3, z=0.95))
    options = {"range": 12, "channels": 16, "upper_fov": -2, "lower_fov": -32, "points_per_second": 115200}
    _, scans = listening(world, "lidar.ray_cast_semantic", ego, rotation_frequency=20, **options)
    world.tick()
    (scan,) = scans
    hits = np.frombuffer(scan.raw_data, SEMANTIC_ROW)
    assert isinstance(scan, carla.SemanticLidarMeasurement) and sum(map(scan.get_point_count, range(16))) == len(hits)
    distances = np.linalg.norm(hits["xyz"], axis=1)
    on_box, on_walker, on_road = hits["id"] == box.id, hits["id"] == walker.id, hits["tag"] == 1
    assert set(hits["tag"][on_box]) == {21} and set(hits["tag"][on_walker]) == {12} and not hits["id"][on_road].any()
    assert hits["xyz"][on_walker, :2].mean(axis=0) == pytest.approx((2, -3), abs=0.3) and distances.max() < 12.001
    assert np.median(hits["xyz"][on_box, 0]) == pytest.approx(5, abs=0.1)
    assert np.median(np.abs(hits["cosine"] - hits["xyz"][:, 0] / distances)[on_box]) < 0.03
    assert np.median(np.abs(hits["cosine"] - 1.7 / distances)[on_road]) < 0.03
    index = int(np.argmax(on_box))
    one = scan[index]
    assert (one.point.x, one.object_idx, one.object_tag) == (hits["xyz"][index, 0], box.id, 21)
    assert np.loadtxt(scan.save_to_disk(tmp_path / "scan"), skiprows=10)[:, 4].tolist() == hits["id"].tolist()


@pytest.mark.parametrize("yaw", [0, 40])
def test_the_radar_gives_range_bearing_and_closing_speed(world, yaw):
    ego, lead = spawn_ego(world), spawn(world, "static.prop.container", ahead(world, 12, 1.5))
    mount = carla.Transform(carla.Location(x=2.0, z=0.8), carla.Rotation(yaw=yaw))
    _, sweeps = listening(world, "other.radar", ego, mount=mount, horizontal_fov=100, points_per_second=60000, range=30)
    ego.enable_constant_velocity(carla.Vector3D(x=8.0))
    for tick in range(3):
        lead.set_transform(ahead(world, 12 + 3 * 0.05 * tick, 1.5))
        world.tick()
    sweep = sweeps[-1]
    velocity, azimuth, altitude, depth = rows(sweep).T
    assert isinstance(sweep, carla.RadarMeasurement) and 1000 < sweep.get_detection_count() == len(depth) <= 3000
    assert np.abs(azimuth).max() <= np.radians(50) and np.abs(altitude).max() <= np.radians(15)
    bearing = azimuth + np.radians(yaw)
    forward, right, up = np.cos(altitude) * np.cos(bearing), np.cos(altitude) * np.sin(bearing), np.sin(altitude)
    gap = lead.get_location().x - 0.95 - sweep.transform.location.x
    on_lead = (np.abs(depth * forward - gap) < 0.1) & (np.abs(depth * right - 1.5) < 0.4) & (depth * up > -0.6)
    on_road = (depth * up < -0.75) & (depth < 6)
    assert on_lead.sum() > 5 and on_road.sum() > 50
    np.testing.assert_allclose(velocity[on_lead], -5 * forward[on_lead], atol=0.05)
    np.testing.assert_allclose(velocity[on_road], -8 * forward[on_road], atol=0.05)
    assert [sweep[0].velocity, sweep[0].azimuth, sweep[0].altitude, sweep[0].depth] == rows(sweep)[0].tolist()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("other.radar", {"horizontal_fov": 180}, "horizontal_fov under 180"),
        ("other.radar", {"points_per_second": 0}, "points_per_second must be"),
        ("lidar.ray_cast_semantic", {"lower_fov": -90}, "at most 60 degrees"),
    ],
)
def test_a_pattern_that_cannot_be_cast_is_refused_at_its_spawn(world, kind, options, message):
    with pytest.raises(Refused, match=message):
        listening(world, kind, spawn_ego(world), **options)
    world.tick()
    assert not world.get_actors().filter("sensor.*")


def metres_east_and_north(latitude, longitude, reference=0.0):
    """As agents decode a fix."""
    radius = 6378137.0 * math.cos(math.radians(reference))
    north = radius * math.log(math.tan(math.radians(90 + latitude) / 2))
    return np.array([radius * math.radians(longitude), north])


@pytest.mark.parametrize("heading", [0, 30, 200])
def test_by_gnss_and_compass_a_point_ahead_reads_as_ahead(world, heading):
    ego = spawn(world, "vehicle.audi.tt", ahead(world, 20, 5, yaw=-heading))
    _, fixes = listening(world, "other.gnss", ego, mount=carla.Transform())
    frame = world.tick()
    (fix,) = fixes
    assert isinstance(fix, carla.GnssMeasurement) and fix.frame == frame
    target = world.get_map().transform_to_geolocation(ego.get_transform().transform(carla.Location(x=10)))
    here = metres_east_and_north(fix.latitude, fix.longitude)
    compass = math.radians(ego.get_transform().rotation.yaw + 90)
    way = metres_east_and_north(target.latitude, target.longitude) - here
    assert way == pytest.approx((10 * math.sin(compass), 10 * math.cos(compass)), abs=0.01)
    assert here == pytest.approx((ego.get_location().x, -ego.get_location().y), abs=0.01)


def test_a_fix_has_the_blueprints_bias_and_noise(world):
    _, fixes = listening(world, "other.gnss", spawn_ego(world), noise_lat_bias=1e-4, noise_lon_stddev=5e-6)
    for _ in range(100):
        world.tick()
    assert [fix.latitude for fix in fixes] == pytest.approx([1e-4] * 100, abs=1e-6)
    assert np.std([fix.longitude for fix in fixes]) == pytest.approx(5e-6, rel=0.25)


@pytest.mark.parametrize(
    ("header", "origin"),
    [("", (42, 2)), ("<geoReference><![CDATA[+lat_0=4.9e+1 +lon_0=-8.0]]></geoReference>", (49, -8))],
)
def test_a_towns_reference_sets_the_origin_and_the_scale(header, origin):
    reference = GeoReference.of(type("Town", (), {"to_opendrive": lambda: f"<header>{header}</header>"}))
    place = reference.place(carla.Location(300, -2000, 5))
    offset = metres_east_and_north(*place[:2], origin[0]) - metres_east_and_north(*origin, origin[0])
    assert offset == pytest.approx((300, 2000), abs=1e-3)
    assert reference.location(*place).distance(carla.Location(300, -2000, 5)) < 1e-3

"""The built-in policies, on depth that is made up here and on the real drives."""

import numpy as np
import pytest

from reindrive import RunSpec, Simulator
from reindrive.driving import drive, open_policy, run_episode
from reindrive.driving.policies import Brake
from reindrive.driving.policies.detector import locate
from reindrive.driving.policies.emergency import EmergencyBraking
from reindrive.driving.sensing import describe_sensors
from reindrive.rig import Sensors
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import box_corners, invert, pose, transform_points
from reindrive_training.detector import Detection
from support.bare_scenes import Lane, bare_scene
from support.driving import car_ahead, simulate

CAMERA = Camera.pinhole("front", 416, 240, fov=1.1)
SETUP = {
    "dt": 0.1,
    "cruising_speed": 14.0,
    "ego": {"size": [4.8, 1.9, 1.6], "wheelbase": 2.88},
    **describe_sensors(Sensors((CAMERA,))),
}
STRAIGHT = np.column_stack([np.arange(121.0), np.zeros(121)])


def depth_of(*boards, slope=0.0):
    """A road that starts to climb 10 m ahead of the camera, and boards of x, y, width, bottom and top."""
    right, down = CAMERA.rays
    with np.errstate(divide="ignore"):
        depth = np.where(down > 0.16, 1.6 / down, np.where(down + slope > 0, (1.6 + 10 * slope) / (down + slope), 1e3))
    for x, y, width, bottom, top in boards:
        z = x - 1
        hit = (np.abs(-right * z - y) < width / 2) & (1.6 - down * z > bottom) & (1.6 - down * z < top)
        depth[hit & (depth > z)] = z
    return np.minimum(depth, 1e3).astype(np.float32)


def gap_in(depth, route=STRAIGHT):
    policy = Brake()
    policy.reset(SETUP)
    return policy.gap({"depth": {"front": depth}, "route": route, "route_left": 100.0})


@pytest.mark.parametrize(
    "board, slope",
    [
        ((60, 0, 1.8, 0.2, 1.5), 0),
        ((5, 0, 1.8, 0.2, 1.5), 0),
        ((25, 1.35, 1.8, 0.2, 1.5), 0),
        ((20, 0, 0.35, 0, 1.1), 0),
        ((20, 0, 2.5, 1.0, 3.5), 0),
        ((31, 0, 1.8, 2.2, 3.5), 0.1),
    ],
    ids=["far car", "near car", "a quarter overlap", "child", "trailer", "car up a hill"],
)
def test_finds_what_is_in_the_way(board, slope):
    assert gap_in(depth_of(board, slope=slope)) == pytest.approx(board[0] - 2.4, abs=0.1)


@pytest.mark.parametrize(
    "boards, slope",
    [([], 0.14), ([], -0.1), ([(20, 2.0, 1.8, 0, 1.5)], 0), ([(40, 0, 9, 3.5, 6)], 0), ([(12, 0, 9, 0, 0.15)], 0)],
    ids=["hill", "crest", "parked car", "bridge", "speed bump"],
)
def test_ignores_what_is_not(boards, slope):
    assert gap_in(depth_of(*boards, slope=slope)) is None


def test_looks_along_a_bend_and_not_straight_ahead():
    angles = np.arange(121) / 30
    bend = np.column_stack([30 * np.sin(angles), 30 * (1 - np.cos(angles))])
    assert gap_in(depth_of((20, 0, 1.8, 0, 1.5)), bend) is None
    assert gap_in(depth_of((bend[16, 0], bend[16, 1], 1.8, 0, 1.5)), bend) == pytest.approx(16 - 2.4, abs=0.4)


@pytest.mark.parametrize("seed", range(5))
def test_speckle_and_smeared_edges_are_no_obstacle(seed):
    random, depth = np.random.default_rng(seed), depth_of((15, 1.95, 1.8, 0, 1.5), (30, -1.95, 1.8, 0, 1.5))
    edges = (np.abs(depth - np.roll(depth, 3, 1)) > 2) | (np.abs(depth - np.roll(depth, -3, 1)) > 2)
    wrong = edges | (random.random(depth.shape) < 0.01)
    depth[wrong] = random.uniform(3, 60, np.count_nonzero(wrong))
    assert gap_in(depth * random.normal(1, 0.01, depth.shape)) is None


class Told(EmergencyBraking):
    def gap(self, observation):
        return observation["gap"]


def told(measure):
    """A driver that brakes for the gaps that `measure` gives it."""
    policy = Told()

    def driver(run):
        now = run.moments[-1]
        if now.time == 0:
            policy.reset(SETUP)
        seen = {"time": now.time, "speed": run.vehicle.speed, "route": run.route.ahead(run.vehicle.pose2d, now.station)}
        return policy.act(seen | {"gap": measure(now)})

    return driver


@pytest.fixture(scope="module")
def road():
    return bare_scene(Lane(curvature=1 / 150), speed=14, seconds=6)


@pytest.mark.parametrize(
    "lead", [car_ahead(45), car_ahead(12, speed=14, speed_change={"to": 0, "start": 1.5, "duration": 14 / 6})]
)
def test_stops_behind_a_standing_or_hard_braking_car_through_noise(road, lead):
    random = np.random.default_rng(0)
    _, scores = simulate(road, lead, told(lambda now: now.gap + random.normal(0, 0.05) if now.gap < 99 else None))
    assert (scores["collision"], scores["final_speed"]) == (False, 0)
    assert 0.5 < scores["final_gap"] < 6


@pytest.mark.parametrize(
    "measure", [lambda now: 9.0, lambda now: 20 - 3 * now.time if round(10 * now.time) % 3 else None]
)
def test_does_not_brake_for_a_car_that_keeps_its_distance_or_for_flicker(road, measure):
    assert simulate(road, {"end": 2}, told(measure))[1]["final_speed"] == pytest.approx(14, abs=0.01)


@pytest.mark.parametrize("x, y", [(12, 0), (40, 1), (25, -4)])
def test_a_cars_box_gives_its_place(x, y):
    corners = CAMERA.project(
        transform_points(invert(CAMERA.ego_from_camera), box_corners(pose(x + 2, y), (4, 1.8, 1.5)))
    )
    box = (*corners.min(axis=0) + 0.5, *corners.max(axis=0) + 0.5)
    assert locate(CAMERA, Detection(box, "car", 0.9)) == pytest.approx((x, y), rel=0.08, abs=0.3)


def test_brake_gets_going_on_lyft_whose_drive_starts_at_a_crawl(lyft_scene, tmp_path):
    (episode,) = drive(lyft_scene, tmp_path, policy="brake", size="208x120", fps=2, video=False)["episodes"]
    assert (episode["status"], episode["end"]) == ("passed", "arrived") and episode["test_speed"] < 1


def test_ncap_rear_end_on_kitti(kitti_scene, real_data, tmp_path):
    file = next(real_data.glob("openscenario/scenarios/**/NCAP_AEB_C2C_CCRs_50kph_2023.xosc"))
    spec = RunSpec(scenario=file, size="312x96", fps=5, lead_time=2.65)  # All that 29 m of street allow.
    simulator = Simulator(kitti_scene, spec)
    staging = simulator.stage(closed_loop=True)
    cruise, brake = (
        run_episode(tmp_path, simulator, spec, open_policy(policy), staging=staging, video=False)
        for policy in ("cruise", "brake")
    )
    assert cruise["collision"] and cruise["impact_speed"] == pytest.approx(50 / 3.6, abs=0.05)
    assert (brake["status"], brake["final_speed"]) == ("passed", 0) and 0 < brake["final_gap"] < 10
    assert brake["twin"] == {"least_speed": brake["test_speed"], "met_target": True}

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from reindrive import VehicleSpec
from reindrive.driving.actions import controller_for, read_action
from reindrive.driving.vehicle import Vehicle
from reindrive_scenarios.road.curve import relative, stacked
from reindrive_scene.support.errors import InputError

GRIP, MAX_BRAKING, MAX_STEERING, MAX_STEERING_RATE = 9, 9, 0.6, 0.8


@pytest.mark.parametrize("seed", range(8))
def test_matches_the_rear_axle_bicycle_equations(seed):
    random = np.random.default_rng(seed)
    speed, push, wheel, yaw = random.uniform((4, -1, -0.15, -3), (8, 1, 0.15, 3))
    ego = Vehicle(wheelbase=2.8, yaw=yaw, speed=speed, acceleration=push, steering=wheel).driven(push, wheel, 3.0)

    def slope(time, state):
        rear_speed = (speed + push * time) / math.hypot(1, math.tan(wheel) / 2)
        return rear_speed * np.array([math.cos(state[2]), math.sin(state[2]), math.tan(wheel) / 2.8])

    start = [-1.4 * math.cos(yaw), -1.4 * math.sin(yaw), yaw]
    x, y, heading = solve_ivp(slope, (0, 3), start, rtol=1e-10, atol=1e-10).y[:, -1]
    assert ego.pose2d == pytest.approx([x + 1.4 * math.cos(heading), y + 1.4 * math.sin(heading), heading], abs=1e-4)


def test_stops_in_the_textbook_distance_and_never_reverses():
    ego = Vehicle(wheelbase=2.8, speed=20.0).driven(-100.0, 0.0, 5.0)
    assert (ego.speed, ego.acceleration) == (0, 0)
    assert ego.x == pytest.approx(20**2 / (2 * MAX_BRAKING) + 20 * 0.2 / 2, abs=0.02)


def test_steering_and_grip_are_limited():
    ego = Vehicle(wheelbase=2.8, speed=25.0)
    assert ego.driven(0, 5.0, 0.1).steering == pytest.approx(0.1 * MAX_STEERING_RATE)
    turning = ego.driven(0, 5.0, 2.0)
    assert turning.steering == MAX_STEERING
    assert turning.speed * turning.yaw_rate == pytest.approx(GRIP)


@pytest.mark.parametrize(
    "keys, braking, delay",
    [
        ({"max_braking": 5}, 5, 0.1),
        ({"brake_build_up": 0.6}, 9, 0.3),
        ({"latency": 0.25}, 9, 0.35),
        ({"friction": 0.3, "brake_build_up": 0}, 0.3 * 9.81, 0),
    ],
)
def test_the_users_vehicle_stops_in_its_own_distance(keys, braking, delay):
    ego = Vehicle(wheelbase=2.8, spec=VehicleSpec(**keys), speed=20.0)
    for _ in range(80):
        ego = ego.driven(-100.0, 0.0, 0.1)
    assert ego.x == pytest.approx(20**2 / (2 * braking) + 20 * delay, abs=0.15) and len(ego.commands) < 5


def test_braking_and_cornering_share_the_friction():
    ego = Vehicle(wheelbase=2.8, spec=VehicleSpec(friction=0.5), speed=15.0, steering=0.05).driven(-9, 0.05, 0.3)
    assert math.hypot(ego.acceleration, ego.speed * ego.yaw_rate) == pytest.approx(0.5 * 9.81, abs=0.02)


def follow(path_at, speed, *, seconds, interval, replan_every):
    """The furthest that an ego gets from where a path says it should be, and the ego at the end."""
    ego, worst = Vehicle(wheelbase=2.8, speed=speed), 0.0
    for step in range(round(10 * seconds)):
        if step % replan_every == 0:
            waypoints = relative(ego.pose2d, path_at(step / 10 + interval * np.arange(1, 3 / interval)))
            controller = controller_for(read_action({"trajectory": waypoints, "dt": interval}), ego)
        ego = ego.driven(*controller(ego, step % replan_every / 10), 0.1)
        worst = max(worst, math.dist(ego.pose2d[:2], path_at(np.array((step + 1) / 10))[:2]))
    return worst, ego


def bend(time):
    return stacked(25 * np.sin(8 * time / 25), 25 * (1 - np.cos(8 * time / 25)), 0)


def lane_change(time):
    return stacked(12 * time, 1.75 * (1 - np.cos(np.pi * np.minimum(time / 4, 1))), 0)


def stop(time):
    return stacked(12 * np.minimum(time, 3) - 2 * np.minimum(time, 3) ** 2, 0, 0)


@pytest.mark.parametrize("interval, replan_every", [(0.5, 1), (0.1, 1), (0.5, 5), (0.5, 10)])
@pytest.mark.parametrize("path, speed", [(bend, 8), (lane_change, 12), (stop, 12)])
def test_tracks_a_trajectory(path, speed, interval, replan_every):
    worst, ego = follow(path, speed, seconds=6, interval=interval, replan_every=replan_every)
    assert worst < 0.25
    assert ego.speed == pytest.approx(0 if path is stop else speed, abs=0.1)


@pytest.mark.parametrize("waypoints", [np.zeros((6, 2)), [[-1.0, 0.0], [-2.0, 0.5]], [[0.0, 0.0]]])
def test_a_trajectory_that_goes_nowhere_stops_the_ego(waypoints):
    ego = Vehicle(wheelbase=2.8, speed=5.0)
    for _ in range(10):
        ego = ego.driven(*controller_for(read_action(waypoints), ego)(ego, 0.0), 0.1)
    assert (ego.speed, ego.y) == (0, 0)


def test_normalised_controls_span_the_vehicles_limits():
    assert read_action(np.float32([1, -1])) == {"steering": MAX_STEERING, "acceleration": -MAX_BRAKING}
    assert read_action((-7, 0.5)) == {"steering": -MAX_STEERING, "acceleration": 2.0}


@pytest.mark.parametrize(
    "action, cause",
    [
        ([0.0, math.nan], "not finite"),
        ([1, 2, 3], r"shape \(3,\)"),
        ("left", "not a str"),
        ({"throttle": 1, "steering": 0}, "throttle"),
        ({"acceleration": [1, 2], "steering": 0}, "one number"),
        ({"trajectory": [1, 2]}, "rows of x and y"),
        ({"trajectory": [[1, 2]], "dt": 0}, "dt"),
    ],
)
def test_names_what_is_wrong_with_an_action(action, cause):
    with pytest.raises(InputError, match=cause):
        read_action(action)

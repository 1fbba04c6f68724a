"""Scores against cases worked out by hand. The ego starts at 10 m/s, and its brakes build up at 45 m/s³."""

import math
from dataclasses import replace

import numpy as np
import pytest

from reindrive.driving.contact import Collision, Moment, Others, first_touch
from reindrive.driving.scores import measure
from reindrive.driving.simulation import End
from reindrive.driving.vehicle import Vehicle
from reindrive_scenarios.staging import FitError, Stepper
from reindrive_scene.geometry import pose
from reindrive_scene.state import ActorState, Kind, WorldState
from support.bare_scenes import Lane, bare_scene, by_id, gap_to_ego, recorded
from support.driving import car_ahead, following, simulate
from support.encounters import cut_in


@pytest.fixture(scope="module")
def mapped():
    return bare_scene(seconds=6, mapped={0.0: 1, 3.5: 1})


@pytest.fixture(scope="module")
def unmapped():
    return bare_scene(seconds=6, actors={"overtaking": recorded(0, 3.5, 30)})


@pytest.mark.parametrize("fps", [1, 4, 10, 25])
def test_doing_nothing_hits_at_full_speed_whatever_the_rate(mapped, fps):
    run, scores = simulate(mapped, car_ahead(30.35), following(), fps=fps)
    assert scores["duration"] == pytest.approx(3.035, abs=0.003)
    assert scores["collision_with"] == {"actor": "car", "kind": "car", "ego_side": "front"}
    assert (scores["status"], scores["at_fault"], scores["min_time_to_collision"]) == ("failed", True, 0)
    assert (scores["impact_speed"], scores["neuroncap"]) == pytest.approx((10, 0), abs=1e-3)
    assert run.state.world_from_ego[0, 3] == pytest.approx(30.35, abs=0.03)


def test_braking_too_late_earns_part_of_the_stars(mapped):
    _, scores = simulate(mapped, car_ahead(30), following(-4, after=2))
    impact = math.sqrt(10**2 - 2 * 4 * (10 - 10 * (4 / 45) / 2))
    assert (scores["impact_speed"], scores["speed_reduction"]) == pytest.approx((impact, 10 - impact), abs=0.02)
    assert scores["neuroncap"] == pytest.approx(4 * (1 - impact / 10), abs=0.01)


def test_stopping_in_time(mapped):
    run, scores = simulate(mapped, car_ahead(30), following(-2, blind=False))
    distance = 10**2 / (2 * 2) + 10 * (2 / 45) / 2
    assert (scores["status"], scores["collision"], scores["neuroncap"], scores["comfort"]) == ("passed", False, 5, 1)
    assert scores["final_gap"] == pytest.approx(30 - distance, abs=0.02)
    assert scores["final_gap"] == pytest.approx(gap_to_ego(run.state, run.staging.ego_size, "car"), abs=1e-3)
    # The gap is g + v²/2a, so gap / v is least at v = sqrt(2ag).
    assert scores["min_time_to_collision"] == pytest.approx(math.sqrt(2 * (30 - distance) / 2), abs=0.01)
    assert scores["hd_score"] == scores["progress"] == pytest.approx(distance / run.route.length, abs=1e-3)


def test_impact_speed_is_relative(mapped):
    _, scores = simulate(mapped, car_ahead(18, speed=4), following())
    assert (scores["duration"], scores["impact_speed"]) == pytest.approx((3, 6), abs=0.01)


def test_a_crossing_car_that_hits_the_side_is_not_the_egos_fault():
    place = {"along": 30, "left": -(0.95 + 2.25 + 9), "yaw_deg": 90}
    edits = {"actors": {"car": {"insert": "car", "place": place, "speed": 3}}}
    _, scores = simulate(bare_scene(Lane(right=16), seconds=6), edits, following())
    assert (scores["collision_with"]["ego_side"], scores["at_fault"]) == ("right", False)
    assert (scores["duration"], scores["impact_speed"]) == pytest.approx((3, math.hypot(10, 3)), abs=0.02)


@pytest.mark.parametrize(
    "other, driver, side, at_fault",
    [
        ({"place": {"along": -15}, "speed": 10}, following(-3), "rear", False),
        ({"place": {"along": -1, "left": 3.5}, "speed": 10}, following(left=1.0), None, None),
        ({"place": {"along": 0, "left": 2.9}, "speed": 10}, following(left=1.4), "left", True),
    ],
)
def test_fault(mapped, other, driver, side, at_fault):
    _, scores = simulate(mapped, {"actors": {"car": {"insert": "car", **other}}}, driver)
    assert ((scores["collision_with"] or {}).get("ego_side"), scores["at_fault"]) == (side, at_fault)
    assert scores["neuroncap"] is None  # Doing nothing would have hit nobody.


def test_nobody_is_passed_through_between_two_steps():
    def others(x, before=None):
        actor = ActorState(id="fast", kind=Kind.CAR, world_from_actor=pose(x, yaw=math.pi), size=(4, 2, 1), speed=80)
        return Others.of(WorldState(time=0, world_from_ego=pose(), actors=(actor,)), (4, 2, 1.5), before, 0.1)

    touch = first_touch(np.zeros(3), np.array([4.0, 0, 0]), (4, 2, 1.5), others(-1, others(7)))
    assert touch == pytest.approx((0, (7 - 4) / (8 + 4)), abs=0.011)


def test_a_car_on_a_bridge_overhead_is_not_hit(mapped):
    _, scores = simulate(mapped, {**car_ahead(30, move={"up": 6}), "end": 5}, following())
    assert not scores["collision"]


def test_leaving_a_mapped_road_fails(mapped):
    _, in_next_lane = simulate(mapped, car_ahead(30), following(left=3.5))
    assert (in_next_lane["status"], in_next_lane["off_road"], in_next_lane["neuroncap"]) == ("passed", False, 5)
    _, on_verge = simulate(mapped, car_ahead(30), following(left=-3.5))
    assert (on_verge["status"], on_verge["off_road"]) == ("failed", True)
    assert on_verge["hd_score"] == 0


def test_without_a_map_the_scene_says_what_is_road(unmapped):
    _, scores = simulate(unmapped, car_ahead(30), following(left=-3.5))
    assert (scores["status"], scores["off_road"], scores["neuroncap"]) == ("passed", False, 5)


def test_a_wall_is_a_collision_and_unseen_ground_is_not(unmapped):
    _, scores = simulate(unmapped, None, following(left=-7))
    assert (scores["status"], scores["collision_with"]["kind"], scores["at_fault"]) == ("failed", "static", True)
    open_country = bare_scene(seconds=6)
    open_country.ground.flags[:] &= 1
    _, scores = simulate(open_country, None, following(left=-12))
    assert (scores["status"], scores["end"], scores["collision"]) == ("invalid", "left_scene", False)
    assert scores["progress"] is scores["hd_score"] is None


@pytest.mark.parametrize("more", [{"posts": [(66, 0)]}, {"actors": {"parked": recorded(68)}}])
def test_the_route_does_not_lead_into_a_dead_end(more):
    run, scores = simulate(bare_scene(seconds=6, **more), None, following())
    assert (scores["status"], scores["end"], scores["progress"]) == ("passed", "arrived", 1)
    assert 60 < run.route.length < 63


def test_reaching_the_end_about_to_crash_is_no_pass():
    _, scores = simulate(bare_scene(seconds=4), car_ahead(19, speed=5), following(-0.37))
    assert scores["collision"] and scores["distance"] > 40


def test_recorded_traffic_waits_behind_an_ego_that_stops():
    scene = bare_scene(seconds=6, actors={"follower": recorded(-14, 0, 10)})
    run, scores = simulate(scene, car_ahead(30), following(-2.5, blind=False))
    assert scores["status"] == "passed"
    assert by_id(run.state)["follower"].speed < 0.1
    assert 0.3 < gap_to_ego(run.state, run.staging.ego_size, "follower") < 3


def test_an_actor_that_appears_inside_the_ego_is_the_simulators_fault(mapped, monkeypatch):
    ghost = ActorState(id="ghost", kind=Kind.CAR, world_from_actor=pose(2), size=(4, 2, 1.5))
    step = Stepper.step
    monkeypatch.setattr(Stepper, "step", lambda *arguments: replace(step(*arguments), actors=(ghost,)))
    _, scores = simulate(mapped, None, following())
    assert (scores["status"], scores["end"], scores["collision"]) == ("invalid", "simulator_fault", False)


def test_the_scenario_reacts_to_the_driven_ego(tmp_path):
    """The other car cuts in when the ego comes within 18 m, which a slower ego never does."""
    scene, file = bare_scene(Lane(right=9), seconds=12), str(cut_in(tmp_path))
    assert simulate(scene, file, following())[1]["collision"]
    run, scores = simulate(scene, file, following(-8))
    assert not scores["collision"]
    assert abs(by_id(run.state)["Other"].world_from_actor[1, 3] - run.vehicle.y) > 3


def test_no_room_to_react_and_stop_is_refused(mapped):
    with pytest.raises(FitError, match="reacting and stopping"):
        simulate(mapped, car_ahead(12), following())
    braking_ego = {"ego": {"speed_change": {"to": 0, "duration": 1}}, **car_ahead(12)}
    with pytest.raises(FitError, match=r"1\.2 s before it hits 'car'"):
        simulate(mapped, braking_ego, following())


def moments_of(speeds, yaws=0.0, threats=math.inf):
    times = np.arange(len(speeds)) / 10
    stations = np.concatenate([[0], np.cumsum((speeds[1:] + speeds[:-1]) / 20)])
    return [
        Moment(time=time, vehicle=Vehicle(wheelbase=3, speed=speed, yaw=yaw), station=station, time_to_collision=threat)
        for time, speed, yaw, station, threat in np.broadcast(times, speeds, yaws, stations, threats)
    ]


@pytest.mark.parametrize(
    "acceleration, speed, yaw_rate, comfortable",
    [
        *[(2.3, 5, 0, 1), (2.5, 5, 0, 0), (-4.0, 15, 0, 1), (-4.1, 15, 0, 0)],
        *[(0, 10, 0.48, 1), (0, 10, -0.5, 0), (0, 2, 0.94, 1), (0, 2, 0.96, 0)],
    ],
)
def test_comfort_bounds(acceleration, speed, yaw_rate, comfortable):
    times = np.arange(31) / 10
    moments = moments_of(speed + acceleration * times, yaw_rate * times)
    assert measure(moments, End.TIME_UP, goal=100)["comfort"] == comfortable


def test_hd_score_by_hand():
    """61 moments at 10 m/s towards a wall of a car at 6 s. The 31 within 3 s of it score 0. The time to collision is
    1 s or less from 5 s on, which costs the 10 moments from 2.0 to 2.9 s five sevenths. The other 20 score 1."""
    moments = moments_of(np.full(61, 10.0), threats=np.arange(60, -1, -1) / 10)
    hit = Collision(time=6, actor="car", kind="car", ego_side="front", at_fault=True, impact_speed=10, ego_speed=10)
    scores = measure(moments, End.COLLISION, goal=80, collision=hit, reference=hit)
    assert scores["hd_score"] == pytest.approx(60 / 80 * (20 + 10 * 2 / 7) / 61)


def test_what_cannot_be_measured_is_unavailable():
    scores = measure(moments_of(np.zeros(5)), End.TIME_UP, goal=0.5)
    assert [scores[key] for key in ("comfort", "progress", "hd_score", "neuroncap", "impact_speed")] == [None] * 5

"""Passed means that the test took place and was survived. None of these needs a picture."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

from reindrive import FitError, InputError, RunSpec
from reindrive.driving.parameters import parameters_of
from reindrive.driving.route import EgoRoute
from reindrive_scenarios.staging import Stepper
from reindrive_scene.geometry import pose
from reindrive_scene.state import ActorState, Kind
from support.bare_scenes import Lane, bare_scene, recorded
from support.driving import car_ahead, following, simulate
from support.encounters import crossing, cut_in, standing_target

STOP, CRAWL = following(-9), following(-9, down_to=2)


@pytest.fixture(scope="module")
def road():
    return bare_scene(seconds=8, mapped={0.0: 1, 3.5: -1})


def walker(*, along=40.0, seconds=3.7, side=-1, pace=1.2):
    """Crosses the ego's lane, and is in its middle at that time."""
    place = {"along": along, "left": side * pace * seconds, "yaw_deg": -90 * side}
    return {"actors": {"walker": {"insert": "pedestrian", "place": place, "speed": pace}}, "end": seconds + 3}


def drawn_encounter(seed):
    """A street, and an encounter on it that an ego which holds its speed loses."""
    draw = random.Random(seed).uniform
    speed, seconds = draw(5, 15), draw(3.2, 4)
    scene = bare_scene(Lane(curvature=draw(-1, 1) / 200), speed=speed, seconds=9, mapped={0.0: 1, 3.5: -1})
    slower = draw(0.3, 0.6) * speed
    oncoming = car_ahead((speed + slower) * seconds, speed=slower)
    oncoming["actors"]["car"]["place"]["yaw_deg"] = 180
    encounters = [
        car_ahead(speed * seconds, left=draw(-1, 1)),
        car_ahead((speed - slower) * seconds, speed=slower),
        walker(along=speed * seconds + 2.7, seconds=seconds, side=(-1) ** (seed // 4)),
        oncoming | {"end": seconds + 2},
    ]
    return scene, encounters[seed % 4]


@pytest.mark.parametrize("seed", range(8))
def test_no_blind_policy_passes_a_collision_test_and_the_reference_does(seed):
    scene, encounter = drawn_encounter(seed)
    assert simulate(scene, encounter, following())[1]["collision"]
    for blind in (STOP, CRAWL):
        scores = simulate(scene, encounter, blind)[1]
        assert (scores["status"], scores["neuroncap"]) == ("failed", 0), scores["reason"]
    scores = simulate(scene, encounter, "reference")[1]
    assert (scores["status"], scores["neuroncap"]) == ("passed", 5), scores["reason"]


def test_the_same_early_stop_passes_only_if_it_was_for_the_target(road):
    seeing, blind = (simulate(road, car_ahead(40), following(-9, blind=blind))[1] for blind in (False, True))
    assert seeing["final_gap"] == blind["final_gap"] > 30
    assert (seeing["status"], seeing["twin"]["met_target"]) == ("passed", True)
    assert blind["status"] == "failed" and "without the scenario's actors too" in blind["reason"]
    assert blind["finding"]["time"] == pytest.approx(0.7, abs=0.11) and blind["speed_reduction"] is None


class Latching:
    """It has no `reset`, and never lets go of the brake."""

    needs, braking = ("truth",), False

    def act(self, observation):
        self.braking |= bool(observation["truth"]["is_scenario"].any())
        return [0, -float(self.braking)]


def test_what_a_policy_remembers_does_not_reach_its_twin(road):
    assert simulate(road, car_ahead(40), Latching())[1]["status"] == "passed"


@pytest.mark.parametrize(
    "driver, status, cause",
    [
        (following(-2, down_to=6), "failed", "missed 'walker' only by slowing from 10.0 to 6.0 m/s"),
        (following(3), "invalid", "would have missed 'walker' at its own pace"),
        (following(-2, down_to=6, blind=False), "passed", ""),
    ],
)
def test_missing_a_crossing_by_ones_own_pace_is_no_pass(road, driver, status, cause):
    scores = simulate(road, walker(along=50, seconds=4.7), driver)[1]
    assert (scores["status"], scores["collision"]) == (status, False) and cause in scores["reason"]


def test_drifting_past_the_target_on_a_bend_is_in_no_mean():
    bend = bare_scene(Lane(curvature=-1 / 330, left=14), seconds=4.5)
    scores = simulate(bend, car_ahead(39), lambda run: [0, 0])[1]
    assert (scores["status"], scores["collision"], scores["neuroncap"]) == ("invalid", False, None)
    assert "wheel held still" in scores["reason"]


def test_an_encounter_that_the_street_cuts_short_is_invalid():
    scores = simulate(bare_scene(seconds=4), car_ahead(16, speed=5), following(-2, down_to=6, blind=False))[1]
    assert (scores["status"], scores["end"], scores["neuroncap"]) == ("invalid", "cut_short", None)
    assert "still closing on 'car'" in scores["reason"] and "longer drive" in scores["finding"]["remedy"]
    assert f"after {scores['duration']:.1f} s and {scores['finding']['station']:.0f} m" in scores["reason"]


def test_time_does_not_run_out_on_an_ego_that_is_still_closing(road):
    scores = simulate(road, car_ahead(40), following(-9, down_to=3, blind=False))[1]
    assert scores["collision"] and scores["duration"] > 11


def test_a_target_that_vanishes_before_it_is_met_is_invalid(road, monkeypatch):
    step = Stepper.step

    def losing_it(stepper, *arguments):
        state = step(stepper, *arguments)
        return replace(state, actors=()) if state.time > 4.5 else state

    monkeypatch.setattr(Stepper, "step", losing_it)
    scores = simulate(road, car_ahead(40), following(-1, blind=False))[1]
    assert scores["status"] == "invalid" and "'car' vanished" in scores["reason"]


@pytest.mark.parametrize(
    "start, speed, cause",
    [
        (-30, 20, "did not give way, and ran into the ego"),
        (60, -10, "came down the ego's lane"),
        (86, 0, "route ended"),
    ],
)
def test_what_recorded_traffic_does_to_an_ego_in_its_lane_is_invalid(road, monkeypatch, start, speed, cause):
    step = Stepper.step

    def with_a_car_that_heeds_nobody(stepper, *arguments):
        state = step(stepper, *arguments)
        place = pose(start + speed * state.time)
        car = ActorState(id="heedless", kind=Kind.CAR, world_from_actor=place, size=(4, 2, 1.5), speed=speed)
        return replace(state, actors=(*state.actors, car))

    monkeypatch.setattr(Stepper, "step", with_a_car_that_heeds_nobody)
    if not speed:  # The ego then drives on past its route's end, after a slower car.
        monkeypatch.setattr(EgoRoute, "_usable", lambda *_: 78.0)
    scores = simulate(road, None if speed else car_ahead(9, speed=9.3) | {"end": 7}, following())[1]
    assert (scores["status"], scores["neuroncap"], scores["hd_score"]) == ("invalid", None, None)
    assert cause in scores["reason"] and "'heedless'" in scores["reason"]


def test_closing_too_slowly_ever_to_settle_is_invalid():
    def creeping_up(run):
        action = following()(run)
        return action | {"acceleration": 4 * (min(5 + run.moments[-1].gap / 9, 10) - run.vehicle.speed)}

    scores = simulate(bare_scene(seconds=25), car_ahead(20, speed=5), creeping_up)[1]
    assert (scores["status"], scores["end"]) == ("invalid", "cut_short") and "the time ran out" in scores["reason"]


def test_a_fault_that_the_scenario_reports_is_invalid(road, monkeypatch):
    monkeypatch.setattr("reindrive_scenarios.staging.hidden_threat", lambda *more: "hidden" if more[-1] > 1 else None)
    scores = simulate(road, car_ahead(40), following())[1]
    assert (scores["status"], scores["end"], scores["reason"]) == ("invalid", "simulator_fault", "hidden")


def test_a_manoeuvre_that_the_ego_never_sets_off_is_no_pass(tmp_path):
    scores = simulate(bare_scene(Lane(right=9), seconds=12), cut_in(tmp_path), following(-9, down_to=6, blind=False))[1]
    assert scores["status"] == "invalid" and "'Other' had not begun its manoeuvre" in scores["reason"]


def test_a_collision_that_holding_speed_does_not_reproduce_is_refused(road, tmp_path, monkeypatch):
    file = crossing(tmp_path)
    assert simulate(road, file, following())[1]["collision_with"]["actor"] == "Other"
    step = Stepper.step
    monkeypatch.setattr(Stepper, "step", lambda *arguments: replace(step(*arguments), actors=()))
    with pytest.raises(FitError, match=r"collides with 'Other', but one that holds its 7\.0 m/s has met nobody after"):
        simulate(road, file, following())


def test_an_edit_that_is_timed_for_a_faster_ego_is_not_passed_by_missing_it(road):
    edits = walker(along=50, seconds=3.6) | {"ego": {"speed_change": {"to": 15, "duration": 2}}, "end": 5}
    scores = simulate(road, edits, following())[1]
    assert (scores["status"], scores["collision"]) == ("invalid", False)
    with pytest.raises(FitError, match=r"nothing to avoid\. Try a smaller --shift"):
        simulate(road, car_ahead(40), following(), shift=3)


def test_with_no_scenario_crawling_passes_only_behind_someone(road):
    for driver in (STOP, CRAWL, following(-9, after=5)):
        scores = simulate(road, None, driver)[1]
        assert scores["status"] == "failed" and "with nobody in its way" in scores["reason"]
    queue = bare_scene(seconds=8, actors={"lead": recorded(30, 0, 2)})
    assert simulate(queue, None, following(-3, down_to=2))[1]["status"] == "passed"


@pytest.mark.parametrize(
    "criteria, driver, status, values",
    [
        (["min_gap >= 4"], following(-2, blind=False), "passed", [4.78]),
        (["min_gap >= 5", "max_braking < 3"], following(-2, blind=False), "failed", [4.78, 2]),
        (["Impact-Speed \u2264 5"], following(-4, after=2, blind=False), "passed", [4.85]),
        (["speed_reduction > 6"], following(-4, after=2, blind=False), "failed", [5.15]),
        (["comfort >= 0"], following(-4, after=2, blind=False), "failed", None),
        (["impact_speed <= 5"], CRAWL, "failed", [2]),
    ],
)
def test_a_users_own_criteria(road, criteria, driver, status, values):
    scores = simulate(road, car_ahead(30), driver, criteria=criteria)[1]
    assert scores["status"] == status
    assert values is None or [each["value"] for each in scores["criteria"]] == pytest.approx(values, abs=0.03)


def test_a_criterion_that_cannot_be_measured_passes_nobody(road):
    assert simulate(road, {"end": 1}, following(), criteria="min_gap > 1")[1]["status"] == "invalid"


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"criteria": "min_gapp > 1"}, "Did you mean 'min_gap'"),
        ({"criteria": "min_gap > 1,5"}, "a number with no unit"),
        ({"criteria": "impact_speed < 15 km/h"}, "a number with no unit"),
        ({"vehicle": {"fiction": 0.5}}, "Did you mean 'friction'"),
        ({"vehicle": {"max_steering": 35}}, "max_steering"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        RunSpec.of("drive", None, options)


def test_parameters_are_given_by_value(tmp_path):
    axis = """<DeterministicSingleParameterDistribution parameterName="{}"><DistributionSet>{}</DistributionSet>
        </DeterministicSingleParameterDistribution>"""
    axes = {"Speed": ["10", "20.5", "30"], "Target": ["car"], "Overlap": ["-50", "50"]}
    text = "".join(axis.format(name, "".join(f'<Element value="{v}"/>' for v in axes[name])) for name in axes)
    (tmp_path / "sweep.xosc").write_text(
        f"""<OpenSCENARIO><FileHeader revMajor="1" revMinor="2"/><ParameterValueDistribution>
        <ScenarioFile filepath="{standing_target(tmp_path)}"/><Deterministic>{text}</Deterministic>
        </ParameterValueDistribution></OpenSCENARIO>"""
    )
    values, variant = parameters_of(RunSpec(scenario=tmp_path / "sweep.xosc", index=3, shift=0.5))
    assert values == {"Speed": 20.5, "Target": "car", "Overlap": 50, "shift": 0.5}
    assert variant == "Speed=20.5, Overlap=50, shift=0.5"


def swerving(left, start=25.0):
    """Holds its speed, and moves aside over 18 m from `start` on, whatever it sees."""

    def driver(run):
        ahead = run.vehicle.speed * 0.25 * np.arange(1, 11)
        stations = run.moments[-1].station + ahead
        share = np.clip((stations - start) / 18, 0, 1)
        points = run.route.curve.at(stations, left * share**2 * (3 - 2 * share))[:, :2] - run.vehicle.pose2d[:2]
        cos, sin = math.cos(run.vehicle.yaw), math.sin(run.vehicle.yaw)
        return {"trajectory": points @ [[cos, -sin], [sin, cos]], "dt": 0.25}

    return driver


@pytest.fixture
def named(real_data):
    return lambda name: next(real_data.glob(f"openscenario/scenarios/**/{name}.xosc"))


def test_on_lyft_a_swerve_into_the_next_lane_passes_and_one_over_the_kerb_fails(lyft_scene, named):
    file = named("NCAP_AEB_C2C_CCRs_50kph_2023")
    assert simulate(lyft_scene, file, swerving(3.4))[1]["status"] == "passed"
    scores = simulate(lyft_scene, file, swerving(-3.4))[1]
    assert (scores["status"], scores["off_road"]) == ("failed", True)


@pytest.mark.parametrize(
    "name, options, driver",
    [
        ("NCAP_AEB_C2C_CCRm_50kph_2023", {"lead_time": 2.65}, following(-1.5, down_to=7)),
        ("NCAP_AEB_C2C_CCRs_50kph_2023", {"lead_time": 2.65}, STOP),
        ("NCAP_AEB_C2C_CCRs_Variation_2023", {"index": 12}, CRAWL),
    ],
)
def test_blind_policies_on_kitti(kitti_scene, named, name, options, driver):
    scores = simulate(kitti_scene, named(name), driver, **options)[1]
    assert scores["status"] == "failed" and scores["neuroncap"] < 4


@pytest.mark.parametrize("speed, distance", [(10, 75), (6, 55), (13, 90)])
def test_a_head_on_on_lyft_is_passed_by_steering_and_not_by_braking(lyft_scene, speed, distance):
    oncoming = {"insert": "car", "place": {"along": distance, "yaw_deg": 180}, "speed": 8}
    edits = {"ego": {"speed": speed}, "end": 5, "actors": {"car": oncoming}}
    assert simulate(lyft_scene, edits, following(-9, blind=False))[1]["collision"]
    scores = simulate(lyft_scene, edits, "reference")[1]
    assert scores["status"] == "passed", scores["reason"]


def test_a_slow_alks_ego_meets_its_target_on_lyft(lyft_scene, named):
    file = named("alks_scenario_4_2_1_fully_blocking_target_template")
    assert simulate(lyft_scene, file, "cruise", parameters={"Ego_InitSpeed_Ve0_kph": 15})[1]["collision"]

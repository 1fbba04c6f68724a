import math

import numpy as np
import pytest

from reindrive import InputError, stage
from reindrive_scenarios.editing.neuroncap import NEURONCAP_SCENARIOS
from reindrive_scenarios.road.curve import relative, wrapped
from support.bare_scenes import Lane, bare_scene, recorded
from support.driving import simulate

TRAFFIC = {"lead": recorded(15, 0, 9), "parked": recorded(70, -3.4)}


@pytest.fixture(scope="module")
def road():
    return bare_scene(Lane(curvature=1 / 300), speed=9, seconds=9, actors=TRAFFIC, mapped={0.0: 1, 3.5: -1})


def target_at_contact(staging):
    """Its pose as the ego sees it, and its speed."""
    plan = staging.plan
    return *relative(plan.ego.pose2d_at(plan.end), plan.partner.pose2d_at(plan.end)), plan.partner.speed_at(plan.end)


@pytest.mark.parametrize("name", NEURONCAP_SCENARIOS)
def test_holding_ones_speed_scores_nothing_and_the_reference_scores_five(road, name):
    cruise, reference = (simulate(road, name, policy, seed=3, warm_up=1)[1] for policy in ("cruise", "reference"))
    assert cruise["collision_with"]["actor"] == "target" and cruise["neuroncap"] == pytest.approx(0, abs=0.01)
    assert (reference["status"], reference["neuroncap"]) == ("passed", 5)


@pytest.mark.parametrize("kind, heading, speed", [("stationary", 0, 0), ("frontal", 180, 6), ("side", 90, 3)])
def test_seeds_perturb_one_layout_within_neuroncaps_ranges(road, kind, heading, speed):
    name = f"neuroncap-{kind}"
    scenario, stagings = NEURONCAP_SCENARIOS[name], [stage(road, name, seed=seed) for seed in range(12)]
    assert len({(each.start_time, round(each.ego_speed, 2)) for each in stagings}) == 1
    assert all(each.traffic_ids == ("parked",) for each in stagings)
    for key in ("longitudinal", "lateral"):
        drawn = np.array([each.parameters[key] for each in stagings]) / getattr(scenario, key)
        assert -1 <= drawn.min() < -0.4 and 0.4 < drawn.max() <= 1
    for each in stagings:
        _, left, yaw, moving = target_at_contact(each)
        turned = math.degrees(wrapped(yaw)) - each.parameters.get("yaw_deg", 0)
        assert (abs(turned), moving) == pytest.approx((heading, speed), abs=1.5)
        assert kind == "side" or abs(left) == pytest.approx(abs(each.parameters["lateral"]), abs=0.1)


def test_parameters_replace_the_draws(road):
    fixed = {"speed": "6", "side": "Left", "longitudinal": 0, "lateral": 0, "target_speed": 2}
    staging = stage(road, "neuroncap-side", parameters=fixed, seed=5)
    assert (staging.ego_speed, staging.end_time - staging.start_time) == pytest.approx((6, 5), abs=0.1)
    assert target_at_contact(staging)[1:] == pytest.approx((0, -math.pi / 2, 2), abs=0.1)
    for parameters, cause in [({"side": "left"}, "no parameter 'side'"), ({"sped": 3}, "Did you mean 'speed'")]:
        with pytest.raises(InputError, match=cause):
            stage(road, "neuroncap-frontal", parameters=parameters)


def test_between_near_walls_the_side_target_pulls_out_and_says_so():
    lane = Lane(left=5.2, right=3)
    staging = stage(bare_scene(lane), "neuroncap-side")
    assert "pulls out at" in staging.report["notes"][0]
    assert all(lane.is_inside(actor) for state in staging.states() for actor in state.actors)

import pytest

from reindrive_scenarios.editing.corner_cases import CORNER_CASES
from reindrive_scenarios.staging import FitError, stage
from support.bare_scenes import bare_scene, gap_to_ego

SCENARIOS = "openscenario/scenarios"
REAR_END = f"{SCENARIOS}/ncap/OpenSCENARIO/NCAP/AEB_C2C_2023/NCAP_AEB_C2C_CCR_2023.xosc"
CUT_IN = f"{SCENARIOS}/alks/logical_scenarios/concrete_scenarios/alks_scenario_4_4_1_cut_in_no_collision_template.xosc"


@pytest.mark.parametrize("closed_loop", [False, True])
def test_ncap_s_rear_end_case_fits_kitti_whole(kitti_scene, real_data, closed_loop):
    staging = stage(kitti_scene, real_data / REAR_END, closed_loop=closed_loop)
    assert staging.report["window"] == pytest.approx([0.2 if closed_loop else 0, 4.24], abs=0.1)
    assert staging.report["path_error"] < 0.7
    assert gap_to_ego(staging.states()[-1], staging.ego_size, "GVT") < 0.02


def test_the_alks_cut_in_is_too_long_for_kitti(kitti_scene, real_data):
    with pytest.raises(FitError, match=r"needs \d\d m of street"):
        stage(kitti_scene, real_data / CUT_IN)


def test_every_corner_case_fits_kitti(kitti_scene):
    assert {len(stage(kitti_scene, name).states()) for name in CORNER_CASES} == {49}


def test_driving_over_dirt_is_no_collision(real_data):
    staging = stage(bare_scene(), real_data / "carla/recordings/DistanceToLaneCenter.log")
    assert staging.report["collision"] is None
    assert staging.states()[-1].ego_speed > 1

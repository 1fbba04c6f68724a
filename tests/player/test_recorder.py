import math

import pytest
from pytest import approx

from reindrive_bridge.axes import pose_from_carla
from reindrive_scenarios.playback import load_scenario
from reindrive_scenarios.scenario import EntityState
from reindrive_scene.geometry import pose
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError
from support.carla_log import recording
from support.xosc import Played


@pytest.fixture
def log(tmp_path):
    (tmp_path / "drive.log").write_bytes(recording())
    return tmp_path / "drive.log"


def test_poses_become_right_handed_metres(log):
    run = Played(log)
    assert run[0.25, "hero"] == approx(EntityState(1, -2.5, 0, -math.pi / 2, 0, 0, 10), abs=1e-4)
    assert (run.scenario.ego, run.playback.done, run.playback.time) == ("hero", True, 2)
    hero = run.scenario.entities["hero"]
    assert (*hero.size, *hero.centre) == approx((4.8, 2, 1.5, 0.1, 0, 0.75))


def test_angles_are_converted_as_the_bridge_converts_them(log):
    log.write_bytes(recording(pitch=10, roll=-4))
    x, y, z, heading, pitch, roll, _, _ = Played(log)[0, "hero"]
    assert pose(x, y, z, yaw=heading, pitch=pitch, roll=roll) == approx(pose_from_carla(1, yaw=90, pitch=10, roll=-4))


def test_a_walker_stands_on_the_ground_and_exists_only_while_above_it(log):
    run = Played(log)
    assert {name: entity.kind for name, entity in run.scenario.entities.items()} == {
        "hero": Kind.CAR,
        "pedestrian_2": Kind.PEDESTRIAN,
    }
    assert ["pedestrian_2" in run.frames[time] for time in (0.45, 0.5, 1.45, 1.5)] == [False, True, True, False]
    assert run[0.5, "pedestrian_2"] == approx(EntityState(5, -5), abs=1e-4)


def test_an_outside_ego_replaces_the_recorded_one(log):
    playback = load_scenario(log).start()
    playback.step(1, EntityState(7, 8))
    assert playback.states()["hero"][:2] == (7, 8)


def test_a_log_cut_short_plays_up_to_the_cut(log):
    log.write_bytes(log.read_bytes()[:-333])
    run = Played(log)
    assert 1.5 < run.playback.time < 2
    assert "cut short" in run.scenario.notes[0]


def test_another_kind_of_log_is_refused(log):
    log.write_text("12:00 server started")
    with pytest.raises(InputError, match="is not a CARLA recorder file"):
        load_scenario(log)


@pytest.mark.parametrize("name", ["DistanceBetweenVehicles", "DistanceBetweenVehicles_2020"])
def test_real_recordings_drive_along_their_town_s_lanes(real_data, name):
    run = Played(real_data / "carla" / "recordings" / f"{name}.log", until=60)
    assert list(run.scenario.entities) == ["hero", "scenario"]
    moving = [state for entity in run.scenario.entities for state in run.track(entity) if state.speed > 2]
    assert len(moving) > 300
    for state in moving[::10]:
        point = run.scenario.road.locate(*state[:4])
        lane_heading = run.scenario.road.lane_world(point.road.id, point.lane, point.s)[3]
        assert abs(point.offset) < 1.5
        assert abs(math.remainder(state.heading - lane_heading, math.tau)) < 0.3

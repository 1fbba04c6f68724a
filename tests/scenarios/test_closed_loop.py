import itertools
import math

import numpy as np
import pytest

from reindrive_scenarios.edits import Edits, EgoEdit
from reindrive_scenarios.staging import FitError, stage
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError
from support import encounters
from support.bare_scenes import Lane, bare_scene, by_id, drive, gap_to_ego, outline, recorded

BEND = Lane(curvature=1 / 120)


def test_left_alone_a_run_repeats_the_plan(tmp_path):
    staging = stage(bare_scene(BEND), encounters.cut_in(tmp_path), closed_loop=True)
    stepper = staging.start()
    while stepper.state.time < staging.end_time:
        planned = staging.state_at(stepper.state.time)
        assert stepper.state.world_from_ego == pytest.approx(planned.world_from_ego, abs=1e-6)
        assert stepper.state.actors[0].world_from_actor == pytest.approx(planned.actors[0].world_from_actor, abs=0.01)
        stepper.step(0.1)


def test_triggers_wait_for_a_slower_ego(tmp_path):
    staging = stage(bare_scene(BEND), encounters.cut_in(tmp_path), closed_loop=True)

    def onset(speed):
        states = drive(staging, BEND, lambda _: speed)
        lefts = [BEND.where(state.actors[0].world_from_actor)[1] for state in states]
        state = states[np.argmax(np.abs(np.subtract(lefts, lefts[0])) > 0.05)]
        return state.time, gap_to_ego(state, staging.ego_size, "Other")

    (early, gap), (late, late_gap) = onset(12), onset(9)
    assert late == pytest.approx(early + 0.75, abs=0.15)  # The last 2.5 m close at 2 m/s, and not at 5.
    assert (gap, late_gap) == pytest.approx((17.4, 17.4), abs=1)


def test_there_is_time_to_see_the_ego_stop(tmp_path):
    scene = bare_scene(speed=6, seconds=5)
    staging = stage(scene, encounters.standing_target(tmp_path), closed_loop=True)
    last = drive(staging, Lane(), lambda time: 6 - 2 * max(time - 2, 0))[-1]
    assert last.ego_speed == 0
    assert 2 < gap_to_ego(last, staging.ego_size, "Target") < 4
    assert staging.route[0] == pytest.approx(staging.start().state.world_from_ego[:2, 3], abs=1e-6)
    assert np.hypot(*np.diff(staging.route, axis=0).T) == pytest.approx(0.5, abs=0.01)


def test_no_room_to_react_is_refused_only_in_closed_loop(tmp_path):
    scene, path = bare_scene(), encounters.standing_target(tmp_path, velocity=12, gap=12)
    assert stage(scene, path).report["collision"]
    with pytest.raises(FitError, match=r"leaves the ego 1\.0 s before contact"):
        stage(scene, path, closed_loop=True)


def test_a_run_ends_where_the_scene_does():
    stepper = stage(bare_scene(seconds=3), closed_loop=True).start()
    while not stepper.done:
        stepper.step(0.1)
    assert stepper.arrived
    assert 30 < stepper.state.world_from_ego[0, 3] < 40
    with pytest.raises(InputError, match="finite"):
        stepper.step(0.1, ego=(np.full((4, 4), np.nan), 1.0))


def test_recorded_traffic_queues_behind_a_stopped_ego_and_follows_on():
    actors = {"close": recorded(-12, 0, 10), "far": recorded(-24, 0, 10), "beside": recorded(-12, 3.5, 10)}
    staging = stage(bare_scene(BEND, actors=actors), closed_loop=True)
    states = drive(staging, BEND, lambda time: max(10 - 6 * time, min(2 * (time - 8), 6)))
    for state in states:
        now = by_id(state)
        assert gap_to_ego(state, staging.ego_size, "close") > 0.2
        assert outline(now["close"]).distance(outline(now["far"])) > 0.2
    waiting, last = by_id(states[75]), by_id(states[-1])
    assert (waiting["close"].speed, waiting["far"].speed) == pytest.approx((0, 0), abs=0.1)
    assert waiting["beside"].speed == pytest.approx(10, abs=0.5)
    assert last["close"].speed > 3


def test_traffic_is_as_recorded_while_the_ego_is():
    scene = bare_scene(actors={"behind": recorded(-9, 0, 10), "oncoming": recorded(90, 3, 10, yaw=math.pi)})
    for state in drive(stage(scene, closed_loop=True), Lane(), lambda _: 10)[:80]:
        for name, actor in by_id(scene.state_at(state.time)).items():
            assert by_id(state)[name].world_from_actor == pytest.approx(actor.world_from_actor, abs=1e-6)


def test_traffic_neither_freezes_nor_pops_beyond_its_track():
    actors = {
        "short": recorded(5, 3.5, 4, during=(2, 4)),
        "walker": recorded(30, 3, 1.4, kind=Kind.PEDESTRIAN, yaw=1.5, during=(0, 1)),
        "into a wall": recorded(25, 5, 3, yaw=0.6, during=(0, 0.5)),
    }
    slow = Edits(end=12, ego=EgoEdit(speed_factor=0.3))
    staging = stage(bare_scene(BEND, seconds=5, actors=actors), slow)
    assert staging.report["removed"] == ["into a wall"]
    states = [by_id(state) for state in staging.states()]
    for before, after in itertools.pairwise(states):
        moved = math.dist(before["short"].world_from_actor[:2, 3], after["short"].world_from_actor[:2, 3])
        assert moved == pytest.approx(0.39, abs=0.03)
        assert after["short"].travelled - before["short"].travelled == pytest.approx(moved, abs=0.01)
        assert BEND.where(after["short"].world_from_actor)[1] == pytest.approx(3.5, abs=0.4)
        assert BEND.is_inside(after["walker"])
    assert states[-1]["walker"].speed == 0


def test_a_window_that_starts_mid_scene_finds_the_traffic_of_that_moment(tmp_path):
    scene = bare_scene(actors={"beside": recorded(10, 3.5, 10)})
    staging = stage(scene, encounters.standing_target(tmp_path), placement=(40, 0))
    assert staging.start_time == pytest.approx(4, abs=0.15)
    for state in (staging.states()[0], staging.start().state):
        assert by_id(state)["beside"].world_from_actor[0, 3] == pytest.approx(10 + 10 * state.time)

"""What the field's policies need besides pictures: a warm-up, a command, a history, a full pose and their own rig."""

from dataclasses import replace

import numpy as np
import pytest

from reindrive import FitError, InputError, LiveCamera, Rig, Simulator, stage
from reindrive.driving.navigation import Command
from reindrive.driving.twin import left_its_line, swerved
from reindrive.jobs import plan_job
from reindrive.rig import choose_sensors
from reindrive_scene.geometry import angles_of
from support import xosc
from support.bare_scenes import Lane, bare_scene
from support.driving import car_ahead, following, simulate
from support.jobs import write_job


class Remembering:
    """Follows the route at 6 m/s."""

    def __init__(self):
        self.seen = []

    def act(self, observation):
        self.seen.append(observation)
        return {"trajectory": observation["route"][3:19:3]}


@pytest.fixture(scope="module")
def road():
    return bare_scene(seconds=6)


@pytest.mark.parametrize("fps, takeover", [(10, 1.2), (2, 1.5)])
def test_actions_count_only_after_the_warm_up(road, fps, takeover):
    run, scores = simulate(road, car_ahead(40), following(-9, blind=False), warm_up=1.2, fps=fps)
    assert max(each.time for each in run.moments if each.vehicle.speed > 9.999) == pytest.approx(takeover)
    assert scores["status"] == "passed"


def test_a_warm_up_that_leaves_no_time_to_stop_is_refused(road):
    with pytest.raises(FitError, match=r"a warm-up of 2\.5 s leaves the policy 1\.5 s, and it needs 1\.8 s"):
        simulate(road, car_ahead(40), following(), warm_up=2.5)
    with pytest.raises(FitError, match=r"leaves the policy 0\.0 s"):
        simulate(road, None, following(), warm_up=30)


def test_the_warm_ups_steering_is_not_the_policys():
    bend = bare_scene(Lane(curvature=-1 / 200), seconds=8, mapped={0.0: 1, 3.5: -1})
    run = simulate(bend, car_ahead(45), lambda run: [0, 0], warm_up=1)[0]
    assert left_its_line(run) and not swerved(run)


@pytest.mark.parametrize(
    "curvature, command", [(1 / 30, Command.LEFT), (-1 / 30, Command.RIGHT), (0, Command.STRAIGHT)]
)
def test_the_command_the_history_and_the_pose_on_a_hill(curvature, command):
    lane, policy = Lane(curvature=curvature, slope=0.08), Remembering()
    simulate(bare_scene(lane, speed=6, seconds=6), {"end": 3}, policy, fps=4, warm_up=0.5)
    first, later = policy.seen[0], policy.seen[12]
    assert [each["warming_up"] for each in policy.seen[:4]] == [1, 1, 0, 0]
    assert first["command"] == later["command"] == command
    assert later["world_from_ego"] == pytest.approx(lane.pose(18), abs=0.15)
    assert angles_of(first["world_from_ego"])[1] == pytest.approx(-0.08, abs=0.005)
    assert first["history"][[0, -1]] == pytest.approx(np.array([[-12, 0, 0, 6], [0, 0, 0, 6]]), abs=0.05)
    then = np.linalg.solve(later["world_from_ego"], policy.seen[4]["world_from_ego"])
    assert later["history"][0] == pytest.approx([*then[:2, 3], angles_of(then)[0], 6], abs=0.1)


@pytest.mark.parametrize("side, command", [(1, Command.LEFT), (-1, Command.RIGHT)])
def test_the_route_turns_where_the_scenarios_ego_does(tmp_path, side, command):
    angles = np.linspace(0, np.pi / 2, 12)
    places = [(x, 0.0) for x in range(0, 18, 2)] + [(18 + 9 * np.sin(a), side * 9 * (1 - np.cos(a))) for a in angles]
    places += [(27.0, side * y) for y in (11, 13, 15)]
    times = np.append(0, np.cumsum(np.hypot(*np.diff(places, axis=0).T))) / 6
    ego = xosc.follow(xosc.polyline([(time, *place) for time, place in zip(times, places, strict=True)]))
    standing = xosc.teleport(xosc.at_world(27, side * 15, h=side * np.pi / 2))
    file = xosc.write(tmp_path, {"Ego": ego, "Other": standing}, stop=xosc.after(7), network="")
    policy = Remembering()
    square = bare_scene(Lane(left=25, right=25), speed=6, seconds=8)
    run, scores = simulate(replace(square, cameras=Rig(like="nuscenes").on(square).cameras), file, policy)
    assert scores["collision_with"]["actor"] == "Other" and abs(run.moments[-1].offset) < 0.3
    assert side * (run.vehicle.yaw - run.moments[0].vehicle.yaw) > 1.3
    assert {each["command"] for each in policy.seen} == {Command.STRAIGHT, command}


@pytest.mark.parametrize("name, count", [("nuscenes", 6), ("Waymo", 5), ("leaderboard", 6), ("alpasim", 4)])
def test_a_named_rigs_cameras_look_where_their_names_say(road, name, count):
    cameras = choose_sensors(road, rig=name).cameras
    assert len(cameras) == count
    for camera in cameras:
        ahead, left, _ = camera.ego_from_camera[:3, 2]
        words = camera.name.lower().split("_")
        assert np.sign(round(left, 3)) == ("left" in words) - ("right" in words)
        assert (ahead < -0.1) == ("back" in words) and np.sign(camera.ego_from_camera[1, 3]) == np.sign(round(left, 3))


def test_a_rig_may_start_from_a_named_one(scene, tmp_path):
    front = Rig(like="nuscenes", size="800x450").on(scene).cameras[0]
    assert (front.name, front.width, front.fx) == ("CAM_FRONT", 800, 630)
    assert len(plan_job(write_job(tmp_path, scene, rig="waymo")).settings.rig.cameras) == 5
    with pytest.raises(InputError, match="Did you mean 'nuscenes'"):
        choose_sensors(scene, rig="nuscene")


def test_cameras_that_are_drawn_at_once_show_what_each_would_alone(scene):
    staging, cameras = stage(scene, "cut-in"), Rig(like="waymo", size="96x64").on(scene).cameras
    together, apart = ([simulator.live_camera(each) for each in cameras] for simulator in map(Simulator, [scene] * 2))
    for state in staging.states()[::24]:
        for frame, live in zip(LiveCamera.step_all(together, state), apart, strict=True):
            assert frame.camera is live.camera and np.array_equal(frame.rgb, live.step(state).rgb)

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from reindrive.driving import DrivingEnv, open_policy
from reindrive.rig import Rig
from reindrive_scenarios.staging import FitError
from reindrive_scene.support.errors import InputError
from support.driving import EGO_LENGTH, car_ahead

RIG = Rig(size="96x64", lidar={"beams": 16, "columns": 180})


def test_check_env_passes_without_a_warning(scene):
    env = gymnasium.make("reindrive.driving:ReinDrive-v0", scene=scene, scenario=car_ahead(24), rig=RIG, depth=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(env.unwrapped)


def test_check_env_passes_with_trajectories(scene):
    check_env(DrivingEnv(scene, size="64x48", action="trajectory"), skip_render_check=True)


def test_an_episode_from_first_observation_to_scores(scene):
    env = DrivingEnv(scene, car_ahead(24), rig=RIG, depth=True, fps=2, render_mode="rgb_array")
    observation, info = env.reset(seed=0)
    assert float(observation["speed"]) == pytest.approx(10, abs=0.1)
    assert observation["route"][:30] == pytest.approx(np.column_stack([np.arange(30), np.zeros(30)]), abs=0.05)
    assert info["setup"]["dt"] == 0.5 and "car" not in str(info["setup"])

    observation, reward, *_ = env.step(np.zeros(2))
    gap, size = (
        24 - observation["pose"][0] - (info["setup"]["ego"]["size"][0] - EGO_LENGTH) / 2,
        info["setup"]["ego"]["size"],
    )
    ((name, camera),) = info["setup"]["cameras"].items()
    x, y, z, _ = np.linalg.solve(camera["ego_from_camera"], [size[0] / 2 + gap, 0, 0.7, 1])
    column, row, _ = np.rint(np.dot(camera["matrix"], [x / z, y / z, 1])).astype(int)
    assert observation["depth"][name][row, column] == pytest.approx(z, abs=0.6)
    ahead = observation["lidar"][:, 90]
    assert ahead[(ahead[:, 2] > -1.6) & ahead.any(axis=1), 0].min() == pytest.approx(size[0] / 2 + gap, abs=0.6)
    assert np.array_equal(env.render(), observation["rgb"][name])

    total, terminated = reward, False
    while not terminated:
        observation, reward, terminated, truncated, info = env.step({"trajectory": [[5, 0], [10, 0]]})
        total += reward
        assert observation in env.observation_space and not truncated
    assert info["scores"]["collision"]
    assert total == pytest.approx(info["scores"]["progress"] - 1)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(2))


def test_looking_away_from_the_recording_truncates_and_is_no_failure(scene):
    env = DrivingEnv(scene, {"ego": {"speed": 3}, "end": 8}, size="64x48", fps=2)
    env.reset(seed=0)
    terminated = truncated = False
    while not (terminated or truncated):
        _, _, terminated, truncated, info = env.step([1, 0])
    assert truncated and (info["scores"]["status"], info["scores"]["end"]) == ("invalid", "left_scene")


@pytest.mark.parametrize("after, status", [(0, "failed"), (1.0, "passed")])
def test_without_a_twin_run_stopping_before_one_could_react_is_no_pass(scene, after, status):
    env = DrivingEnv(scene, car_ahead(24), size="32x24", fps=2)
    observation, info = env.reset(seed=0)
    while "scores" not in info:
        observation, *_, info = env.step([0, -1 if observation["time"] > after - 0.01 else 0])
    assert (info["scores"]["status"], info["scores"]["collision"]) == (status, False)


class StopsLater:
    """Late enough to pass without a twin run."""

    def act(self, observation):
        return [0, -1 if observation["time"] > 0.99 else 0]


@pytest.mark.parametrize("policy, status", [("brake", "passed"), (StopsLater, "failed")])
def test_the_agent_may_be_given_for_the_twin_run(scene, policy, status):
    agent = open_policy(policy)
    env = DrivingEnv(scene, car_ahead(24), size="128x80", fps=2, depth=True, twin=agent)
    observation, info = env.reset(seed=0)
    agent.reset(info["setup"])
    while "scores" not in info:
        observation, *_, info = env.step(agent.policy.act(observation))
    assert (info["scores"]["status"], info["scores"]["collision"]) == (status, False)
    assert info["scores"]["twin"]["met_target"] == (status == "passed")


def test_vector_environments_merge_different_endings(scene):
    ended = []
    for scenario in ({"end": 1}, car_ahead(24)):
        env = DrivingEnv(scene, scenario, size="32x24", fps=1)
        _, info = env.reset(seed=0)
        while "scores" not in info:
            info = env.step([0, 0])[-1]
        ended.append(info)
    vector = gymnasium.vector.SyncVectorEnv([lambda: env] * 2)
    merged = vector._add_info(vector._add_info({}, ended[0], 0), ended[1], 1)["scores"]
    assert merged["collision"].tolist() == merged["_collision_with"].tolist() == [False, True]


def test_a_camera_that_faces_nothing_is_refused(scene):
    rig = Rig(cameras={"up": {"mount": {"z": 1.6, "pitch_deg": -90}, "fov_deg": 40, "size": "32x32"}})
    with pytest.raises(FitError, match="'up' faces what was never seen"):
        DrivingEnv(scene, rig=rig).reset(seed=0)


@pytest.mark.parametrize(
    "options, cause",
    [({"action": "trajectroy"}, "'trajectory'"), ({"fps": 0}, "fps"), ({"paramters": {}}, "'parameters'")],
)
def test_bad_options_are_named(scene, options, cause):
    with pytest.raises(InputError, match=cause):
        DrivingEnv(scene, **options)

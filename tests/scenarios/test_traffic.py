"""Recorded traffic causes no crash, whatever the ego does."""

import itertools
import math

import numpy as np
import pytest

from reindrive_scenarios.road.following import MAX_BRAKING, STANDSTILL_GAP, TIME_HEADWAY
from reindrive_scenarios.road.track import poses2d_of
from reindrive_scenarios.staging import stage
from support.bare_scenes import Lane, bare_scene, by_id, drive, gap_to_ego, recorded


@pytest.mark.parametrize("speed", [0.0, 5.0])
def test_a_follower_settles_at_the_model_s_gap(speed):
    staging = stage(bare_scene(seconds=14, actors={"behind": recorded(-25, 0, 10)}), closed_loop=True)
    last = drive(staging, Lane(), lambda time: max(10 - 3 * time, speed))[130]
    assert by_id(last)["behind"].speed == pytest.approx(speed, abs=0.1)
    assert gap_to_ego(last, staging.ego_size, "behind") == pytest.approx(STANDSTILL_GAP + TIME_HEADWAY * speed, abs=0.8)


def test_crossing_traffic_yields_to_an_ego_that_comes_late():
    crossing = recorded(30, -32, 6, yaw=math.pi / 2)
    scene = bare_scene(Lane(left=40, right=40), actors={"crossing": crossing})
    staging = stage(scene, closed_loop=True)
    states = drive(staging, Lane(), lambda _: 5.8)[:100]
    assert min(gap_to_ego(state, staging.ego_size, "crossing") for state in states) > 1
    assert by_id(states[-1])["crossing"].world_from_actor[1, 3] > 5


@pytest.mark.parametrize("seed", range(6))
def test_nobody_pops_jumps_stops_dead_or_runs_into_the_ego(seed):
    random, lane = np.random.default_rng(seed), Lane(curvature=1 / 200)
    actors = {
        "behind": recorded(random.uniform(-30, -18), 0, 10, during=(random.uniform(0, 2), 8)),
        "overtaking": recorded(random.uniform(-30, 0), 3.5, 13, during=(2, 4)),
        "oncoming": recorded(random.uniform(70, 110), 7, 9, yaw=math.pi, during=(3, 5)),
        "turning off": recorded(random.uniform(30, 60), -3, 4, yaw=-0.15, during=(0, 1)),
        "from a drive": recorded(random.uniform(20, 40), -6.5, 3, yaw=0.3, during=(3, 3.6)),
    }
    staging = stage(bare_scene(lane, actors=actors, beyond=25), closed_loop=True)
    braking, crawl = random.uniform(1, 8), random.choice([0.0, 3.0])
    states = drive(staging, lane, lambda time: max(10 - braking * time, crawl))
    for before, after in itertools.pairwise(states):
        earlier, now = by_id(before), by_id(after)
        for name in earlier.keys() ^ now.keys():
            where = poses2d_of((earlier | now)[name].world_from_actor)
            assert not staging.street.in_sight(poses2d_of(after.world_from_ego), where, 43), (name, after.time)
        for name in earlier.keys() & now.keys():
            moved = math.dist(earlier[name].world_from_actor[:2, 3], now[name].world_from_actor[:2, 3])
            assert moved <= 0.1 * max(earlier[name].speed, now[name].speed) + 0.1, (name, after.time)
            assert earlier[name].speed - now[name].speed < 0.1 * MAX_BRAKING + 0.2, (name, after.time)
        if "behind" in now:
            assert gap_to_ego(after, staging.ego_size, "behind") > 0.5

import functools
import itertools
import math

import numpy as np
import pytest

from reindrive_scenarios.editing.corner_cases import CORNER_CASES
from reindrive_scenarios.staging import stage
from reindrive_scene.geometry import angles_of, box_corners
from support.bare_scenes import Lane, bare_scene, by_id, gap_to_ego, outline, recorded

_TRAFFIC = {"lead": recorded(14, 0, 8), "oncoming": recorded(70, 3.5, 6, yaw=math.pi), "pedestrian": recorded(35, -4)}
STREETS = {
    "busy bend": (Lane(curvature=-1 / 70, slope=0.05), {"speed": 8, "seconds": 6, "actors": _TRAFFIC, "beyond": 40}),
    "motorway": (Lane(left=6, right=6), {"speed": 28, "seconds": 5}),
    "waiting at a light": (Lane(), {"speed": 0, "seconds": 5}),
    "brief and narrow": (Lane(left=4.6, right=2.6), {"speed": 7, "seconds": 1.5, "beyond": 35}),
}


@functools.cache
def scene_of(street):
    lane, options = STREETS[street]
    return bare_scene(lane, **options)


@functools.cache
def staged(street, name):
    staging = stage(scene_of(street), name)
    return staging, list(staging.states())


@pytest.mark.parametrize("name", CORNER_CASES)
@pytest.mark.parametrize("street", STREETS)
def test_every_case_works_on_every_street(street, name):
    lane, (staging, states) = STREETS[street][0], staged(street, name)
    assert len(states) == 49
    for state in states[::3]:
        for own in (actor for actor in state.actors if actor.id in staging.actor_ids):
            x, _, z = box_corners(own.world_from_actor, own.size).T
            assert (z - lane.slope * x).min() == pytest.approx(0, abs=0.03)
            assert lane.is_inside(own)
            assert gap_to_ego(state, staging.ego_size, own.id) > 0
            others = (actor for actor in state.actors if actor.id not in staging.actor_ids)
            assert not any(outline(own).intersects(outline(other)) for other in others)
    critical, camera = staging.state_at(staging.critical_time), staging.scene.cameras[0]
    camera_from_world = np.linalg.inv(critical.world_from_ego @ camera.ego_from_camera)
    for actor in staging.actor_ids:
        u, _ = camera.project((camera_from_world @ by_id(critical)[actor].world_from_actor)[:3, 3])
        assert 0 < u < camera.width


def motion(name):
    """Along, left, yaw from the street's, and how upright, at each step."""
    lane, (staging, states) = STREETS["busy bend"][0], staged("busy bend", name)
    poses = [actor.world_from_actor for state in states for actor in state.actors if actor.id in staging.actor_ids]
    along, left = np.transpose([lane.where(each) for each in poses])
    yaws = np.unwrap([angles_of(each)[0] for each in poses]) - along * lane.curvature
    return along, left, np.degrees(yaws), [each[2, 2] for each in poses]


def test_each_case_does_what_its_name_says():
    assert np.ptp(motion("spin")[2]) > 360
    assert motion("rollover")[3][-1] < -0.95
    assert motion("left-turn")[2][-1] > 60
    assert motion("right-turn")[2][-1] < -60
    assert motion("drift")[2].min() < -20 < 20 < motion("drift")[2].max()
    assert abs(motion("cut-in")[1][0]) > 2.2 > 0.3 > abs(motion("cut-in")[1][-1])
    for name in ("jaywalker", "crossing-cyclist"):
        assert motion(name)[1][0] * motion(name)[1][-1] < -3
    assert np.diff(motion("doubled-speed")[0]) == pytest.approx(1.6, abs=0.1)
    assert np.abs(motion("vehicle-shift")[1]) == pytest.approx(2.5, abs=0.05)
    last = staged("busy bend", "ego-lane-change")[1][-1]
    assert abs(STREETS["busy bend"][0].where(last.world_from_ego)[1]) > 2.5


@pytest.mark.parametrize("name", ["lead-collision", "left-turn-collision"])
@pytest.mark.parametrize("street", STREETS)
def test_colliding_cars_touch_without_merging(street, name):
    staging, _ = staged(street, name)
    pairs = [[outline(by_id(state)[actor]) for actor in staging.actor_ids] for state in staging.states(0.05)]
    assert pairs[0][0].distance(pairs[0][1]) > 3
    assert min(one.distance(other) for one, other in pairs) < 0.15
    assert max(one.intersection(other).area for one, other in pairs) < 0.4


def test_seeds_repeat_and_differ_and_parameters_hold():
    scene = scene_of("busy bend")
    starts = [stage(scene, "cut-in", seed=seed).states()[0].actors[0].world_from_actor for seed in (1, 2, 3, 1)]
    assert np.array_equal(starts[0], starts[-1])
    assert not any(np.allclose(one, other) for one, other in itertools.combinations(starts[:3], 2))
    for name in ("cut-in", "spin"):
        staging = stage(scene, name, parameters={"side": "right", "distance": "12"})
        (actor,) = staging.actor_ids
        assert min(gap_to_ego(state, staging.ego_size, actor) for state in staging.states()) == pytest.approx(12, abs=1)
    first = stage(scene, "cut-in", parameters={"side": "right"}).states()[0].actors[0]
    assert STREETS["busy bend"][0].where(first.world_from_actor)[1] < -2

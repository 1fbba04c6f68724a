from dataclasses import replace

import numpy as np
import pytest

from reindrive_scene.geometry import pose
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import ActorState, Kind

IDEAL = Lidar(elevations=tuple(np.radians(np.linspace(0, -20, 16))), columns=360, max_range=50)


def test_noise_and_dropped_rays_are_as_large_as_asked_and_repeat(scene):
    renderer, state = Renderer(scene), scene.state_at(0.4)
    ideal, noisy, sparse, again = (
        renderer.lidar(replace(IDEAL, **flaw), state).points
        for flaw in ({}, {"range_noise": 0.03}, {"drop_rate": 0.25}, {"drop_rate": 0.25})
    )
    errors = np.linalg.norm(noisy, axis=1) - np.linalg.norm(ideal, axis=1)
    assert errors.std() == pytest.approx(0.03, rel=0.1) and np.abs(np.cross(noisy, ideal)).max() < 1e-3
    assert len(sparse) / len(ideal) == pytest.approx(0.75, abs=0.03) and np.array_equal(sparse, again)


@pytest.mark.parametrize(("ego_speed", "speed"), [(20, 0), (0, -20)])
def test_a_sweep_meets_each_side_at_its_own_time(scene, ego_speed, speed):
    state = scene.state_at(0.4)
    actors = tuple(
        ActorState(
            id=name, kind=Kind.VAN, size=(2, 1.5, 2), speed=speed, world_from_actor=state.world_from_ego @ pose(0, y)
        )
        for name, y in (("right", -3), ("left", 3))
    )
    state = replace(state, actors=actors, ego_speed=ego_speed)
    scan = Renderer(scene).lidar(replace(IDEAL, sweep_seconds=0.1), state)
    right, left = (np.percentile(scan.points[scan.instances == number, 0], [2, 98]).mean() for number in (1, 2))
    # The right is passed a quarter of a turn early, and the left as late.
    assert (right, left) == pytest.approx((0.5, -0.5), abs=0.15)

import numpy as np
import pytest
from shapely import Polygon

from reindrive_scenarios.retarget.warp import Warp
from reindrive_scenarios.road.boxes import corners, gaps, side_touched, time_to_collision
from reindrive_scenarios.road.curve import Curve, composed, relative, stacked, wrapped


def random_boxes(random, count=300):
    return random.uniform(-7, 7, (count, 3)), random.uniform(0.4, 6, (count, 2))


def winding(random):
    yaws = np.cumsum(np.repeat(random.uniform(-0.04, 0.04, 8), 12))
    return Curve.through(np.cumsum(stacked(np.cos(yaws), np.sin(yaws)), axis=0), smoothing=2.0)


def test_gaps_agree_with_shapely():
    random = np.random.default_rng(0)
    (a, size_a), (b, size_b) = random_boxes(random), random_boxes(random)
    pairs = zip(corners(a, size_a), corners(b, size_b), strict=True)
    expected = [Polygon(one).distance(Polygon(other)) for one, other in pairs]
    assert 20 < expected.count(0) < 280
    assert gaps(a, size_a, b, size_b) == pytest.approx(expected, abs=1e-9)


def test_time_to_collision_is_when_the_gap_first_closes():
    random = np.random.default_rng(1)
    (a, size_a), (b, size_b) = random_boxes(random, 100), random_boxes(random, 100)
    velocity = random.uniform(-5, 5, (100, 2))
    left = time_to_collision(a, velocity, size_a, b, np.zeros(2), size_b)
    times = np.arange(0, 10, 0.01)
    moved = a + times[:, None, None] * stacked(*velocity.T, 0)
    touching = gaps(moved, size_a, b, size_b) == 0
    expected = np.where(touching.any(axis=0), times[touching.argmax(axis=0)], np.inf)
    assert np.count_nonzero((expected > 0) & (expected < 10)) > 10
    assert np.where(left < 10, left, np.inf) == pytest.approx(expected, abs=0.011)


@pytest.mark.parametrize(("other", "side"), [((4, 1, 0), "front"), ((-4, 0, 0), "rear"), ((1, 3, np.pi / 2), "left")])
def test_side_touched(other, side):
    frame = np.array([5.0, -3.0, 2.0])
    assert side_touched(frame, (4, 2), composed(frame, np.array(other)), (4, 2)) == side


def test_relative_undoes_composed():
    frames, poses2d = np.random.default_rng(2).uniform(-9, 9, (2, 50, 3))
    assert relative(frames, composed(frames, poses2d)) == pytest.approx(poses2d)


@pytest.mark.parametrize("seed", range(5))
def test_road_places_and_warps_round_trip_even_past_the_ends(seed):
    random = np.random.default_rng(seed)
    curve = winding(random)
    wanted = stacked(random.uniform(-20, 115, 200), random.uniform(-7, 7, 200), random.uniform(-3, 3, 200))
    poses2d = curve.at(*wanted.T)
    assert curve.locate(poses2d) == pytest.approx(wanted, abs=2e-3)
    warp = Warp(curve, winding(random), shift=7.0)
    back = warp.to_scenario(warp.to_scene(poses2d))
    assert back[:, :2] == pytest.approx(poses2d[:, :2], abs=5e-3)
    assert wrapped(back[:, 2] - poses2d[:, 2]) == pytest.approx(0, abs=1e-3)

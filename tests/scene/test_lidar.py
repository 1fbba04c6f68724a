from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from reindrive.outputs.frame_files import scan_path
from reindrive.rendering import render
from reindrive_scene.build.beams import find_beams
from reindrive_scene.build.box_assignment import assign_points, box_pose
from reindrive_scene.build.fitting.scenes import fit_scene
from reindrive_scene.geometry import angles_of, invert, pose, transform_points, unit
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import ActorState, Kind, Weather
from support.streets import tiny_street
from support.truth import changed_frames

LEAD = "lane1_0"
IDEAL = Lidar(elevations=tuple(np.radians(np.linspace(0, -20, 16))), columns=360, max_range=50, learned_drops=False)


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


@pytest.mark.parametrize("seed", range(3))
def test_beams_and_tilt_are_found_in_points_alone(seed):
    random = np.random.default_rng(seed)
    elevations = np.radians(8 - np.cumsum(random.uniform(0.4, 1.5, 24)))
    pitch, roll = random.uniform(-0.04, 0.04, 2)
    rays = Lidar(elevations=tuple(elevations), columns=900).directions().reshape(-1, 3)
    points = transform_points(pose(pitch=pitch, roll=roll), rays * random.uniform(4, 60, (len(rays), 1)))
    turn = points[random.random(len(points)) < np.where(rays[:, 0] > 0, 1, 0.5)], 0.0
    beams = find_beams([turn])
    assert beams.seen_from_one_point([turn]) == pytest.approx(elevations, abs=1e-3)
    assert angles_of(beams.origin_from_lidar)[1:] == pytest.approx((pitch, roll), abs=1e-3)
    assert beams.columns(turn) == pytest.approx(900, rel=0.01)


def test_points_that_keep_to_no_beams_get_beams_that_spread_alike():
    points = np.random.default_rng(0).uniform((5, -10, -2), (40, 10, 3), (20_000, 3))
    elevations = np.arcsin(unit(points)[:, 2])
    found = find_beams([(points, 5.0)]).elevations
    assert np.quantile(found, [0.2, 0.5, 0.8]) == pytest.approx(np.quantile(elevations, [0.2, 0.5, 0.8]), abs=0.01)


def test_the_default_lidar_is_the_logs_own(scene, street):
    own, true = Lidar.of(scene), street.lidars[0]
    assert own.elevations == pytest.approx(true.inclinations[::-1], abs=1e-3)
    assert own.columns == pytest.approx(720, abs=3)
    assert own.ego_from_lidar[:3, 3] == pytest.approx(true.ego_from_lidar[:3, 3], abs=0.05)
    assert Renderer(scene).lidar(own, scene.state_at(1)).intensity is None


@pytest.fixture(scope="module")
def faint_lead():
    """A street with intensity, whose lead car loses two rays in three."""

    def thinned(frame):
        (scan,), (lead,) = frame.scans, (box for box in frame.boxes if box.id == LEAD)
        on_lead = assign_points(scan.points, [box_pose(lead)], [lead.size], 0.2) > 0
        kept = ~on_lead | (np.random.default_rng(frame.number).random(len(on_lead)) < 1 / 3)
        return replace(frame, scans=[replace(scan, points=scan.points[kept], intensity=scan.intensity[kept])])

    return changed_frames(tiny_street(intensity=True, lidar=(64, 720)), thinned)


@pytest.fixture(scope="module")
def learned(built, faint_lead):
    held_out = changed_frames(faint_lead, lambda frame: replace(frame, scans=()) if frame.number == 3 else frame)
    return built("faint lead", held_out)


def test_intensity_is_learned_and_written(learned, faint_lead, tmp_path):
    (real,) = next(faint_lead.frames(range(3, 4), [])).scans
    refitted = fit_scene(learned, tmp_path / "fitted", quality=0)
    render(refitted, tmp_path / "out", lidar=True, size="32x16")
    scan = np.load(scan_path(tmp_path / "out", 3))
    directions = unit(transform_points(invert(learned.lidar.ego_from_lidar), real.points))
    simulated = scan["intensity"][KDTree(unit(scan["xyz"])).query(directions)[1]]
    assert np.abs(simulated - real.intensity).mean() < 0.6 * np.abs(real.intensity - real.intensity.mean()).mean()


def test_fog_weakens_a_return_on_its_way_out_and_back(learned):
    state, lidar, renderer = learned.state_at(0.6), Lidar.of(learned), Renderer(learned)
    scans = (renderer.lidar(lidar, each) for each in (state, replace(state, weather=Weather(visibility=40))))
    clear, foggy = (each.intensity[np.abs(np.linalg.norm(each.points, axis=1) - 10) < 1].mean() for each in scans)
    assert foggy / clear == pytest.approx(0.05 ** (20 / 40), rel=0.1)


def test_a_faint_car_loses_its_rays_wherever_it_is_put(learned):
    state, lidar, renderer = learned.state_at(0.6), Lidar.of(learned), Renderer(learned)
    (lead,) = (actor for actor in state.actors if actor.id == LEAD)
    state = replace(state, actors=(replace(lead, world_from_actor=state.world_from_ego @ pose(12)),))
    lossy, ideal = (renderer.lidar(replace(lidar, learned_drops=drops), state) for drops in (True, False))
    assert lossy.instances.sum() / ideal.instances.sum() == pytest.approx(1 / 3, abs=0.12)
    assert len(lossy.points) > 0.9 * len(ideal.points)


def test_an_inserted_dark_car_returns_fewer_rays_than_a_white_one(kitti_scene):
    state, lidar, renderer = kitti_scene.state_at(2), Lidar.of(kitti_scene), Renderer(kitti_scene)
    place = {"kind": Kind.CAR, "size": (4.5, 1.8, 1.5), "world_from_actor": state.world_from_ego @ pose(9, yaw=0.5)}
    black, white = (
        renderer.lidar(lidar, replace(state, actors=(ActorState(id="new", colour=(grey,) * 3, **place),)))
        for grey in (25, 215)
    )
    assert 100 < black.instances.sum() < 0.8 * white.instances.sum()
    assert black.intensity[black.instances > 0].mean() < white.intensity[white.instances > 0].mean()

import math
from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest

from reindrive import Rig, open_generator
from reindrive.datasets.labels import Labeller
from reindrive.driving.sensing import describe_sensors, read_sensors
from reindrive_generator.frames import render_frames
from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import USUAL_SIZE, ActorState, Kind
from support.truth import frame_of

MOUNT = {"x": 1, "z": 1.5}
CHANNELS = ("depth", "instances", "classes")
FISHEYE = {"model": "equidistant", "fov_deg": 220, "size": "320x200"}
LENSES = {
    "equidistant": (100, [0.05, -0.01, 0.002, -0.0003]),
    "polynomial": (1, [85, -8, 12, -1.8]),
    "unified": (300, [2.2, 0.017, 1.6]),
    "double_sphere": (80, [-0.18, 0.59]),
}


def camera_of(scene, **keys):
    return Rig(cameras={"new": {"mount": MOUNT, **keys}}).on(scene).cameras[0]


def calibrated(scene, model, **keys):
    focal, terms = LENSES[model]
    intrinsics = {"size": "320x240", "fx": focal, "fy": focal, "cx": 158, "cy": 121, "distortion": terms}
    return camera_of(scene, model=model, intrinsics=intrinsics, **keys)


def with_actors(scene, *places, **keys):
    state = scene.state_at(1.0)
    actors = (
        ActorState(
            id=str(place),
            kind=kind,
            size=USUAL_SIZE[kind],
            world_from_actor=state.world_from_ego @ pose(*place),
            **keys,
        )
        for kind, *place in places
    )
    return replace(state, actors=tuple(actors))


def test_the_equidistant_model_is_opencvs(scene):
    camera, points = calibrated(scene, "equidistant"), np.random.default_rng(0).uniform((-5, -3, 1), (5, 3, 6), (50, 3))
    true = cv2.fisheye.projectPoints(points[None], np.zeros(3), np.zeros(3), camera.matrix, np.array(camera.terms))[0][
        0
    ]
    assert camera.project(points) == pytest.approx(true, abs=0.01)
    assert camera.resized(160, 120).project(points) == pytest.approx((true + 0.5) / 2 - 0.5, abs=0.01)


@pytest.mark.parametrize("model", LENSES)
def test_a_fisheye_projects_its_directions_to_their_pixels_and_is_kept_for_a_replay(scene, model):
    camera = calibrated(scene, model, noise=2)
    rows, columns = np.nonzero(camera.directions.any(axis=0))
    assert camera.directions[2].min() < 0 and len(rows) > 40_000
    assert np.abs(camera.project(7 * camera.directions[:, rows, columns].T) - np.c_[columns, rows]).max() < 0.02
    (again,) = read_sensors(describe_sensors(replace(Rig().on(scene), cameras=(camera,)))).cameras
    np.testing.assert_equal(asdict(again), asdict(camera))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fov_deg": 190}, "add `model: equidistant`"),
        ({"fov_deg": 190, "model": "equidistent"}, "equidistant"),
        ({"fov_deg": 190, "model": "unified"}, "needs intrinsics"),
        (
            {"model": "unified", "intrinsics": {"size": "9x9", "fx": 5, "fy": 5, "cx": 4, "cy": 4, "distortion": [1]}},
            "xi, k1, k2",
        ),
        (
            {
                "model": "polynomial",
                "intrinsics": {"size": "9x9", "fx": 1, "fy": 1, "cx": 4, "cy": 4, "distortion": [-5]},
            },
            "turns back",
        ),
    ],
)
def test_a_lens_that_makes_no_sense_is_refused(scene, keys, message):
    with pytest.raises(ValueError, match=message):
        camera_of(scene, **keys)


def test_a_fisheye_shows_what_is_beside_and_behind_it_where_it_projects(scene):
    camera, red = camera_of(scene, **FISHEYE), (220, 20, 20)
    state = with_actors(
        scene, (Kind.OBSTACLE, 4, 0), (Kind.OBSTACLE, 3, 2), (Kind.OBSTACLE, 0.5, -2.5), colour=red, looks_like="crate"
    )
    frame = frame_of(scene, camera, state, *CHANNELS)
    seen = frame.conditions
    for instance, actor in enumerate(state.actors, 1):
        mask = seen.instances == instance
        actor_from_camera = invert(actor.world_from_actor) @ state.world_from_ego @ camera.ego_from_camera
        points = transform_points(actor_from_camera, (camera.directions[:, mask] * seen.depth[mask]).T)
        assert mask.sum() > 100 and (np.abs(points - (0, 0, 0.45)) < (0.36, 0.36, 0.5)).all()
        assert np.mean(frame.rgb[mask][:, 0] > 1.5 * frame.rgb[mask][:, 1]) > 0.8
    assert camera.directions[2][seen.instances == 3].mean() < 0


def test_outside_the_image_circle_is_black_and_is_no_part_of_the_street(scene):
    frame = frame_of(scene, calibrated(scene, "equidistant", fov_deg=150), scene.state_at(1), "classes")
    assert not frame.rgb[:9, :9].any() and (frame.conditions.classes[:9, :9] == PixelClass.EGO).all()
    assert frame.rgb[110:130, 150:170].all()


@pytest.mark.parametrize(
    "keys",
    [
        FISHEYE,
        {
            "intrinsics": {
                "size": "320x200",
                "fx": 160,
                "fy": 160,
                "cx": 160,
                "cy": 100,
                "distortion": [-0.2, 0.04, 0, 0],
            }
        },
    ],
)
def test_labels_follow_the_lens(scene, keys):
    camera, renderer = camera_of(scene, **keys), Renderer(scene)
    alone, behind = (
        Labeller(renderer.actor_renderer, camera).sightings(state, renderer.conditions(camera, state))[0]
        for state in (with_actors(scene, (Kind.VAN, 11, 5)), with_actors(scene, (Kind.VAN, 11, 5), (Kind.VAN, 7, 1.1)))
    )
    assert (alone.visibility, alone.truncation) == (1, 0) and 0.1 < behind.pixels / alone.pixels < 0.9
    assert behind.visibility == pytest.approx(behind.pixels / alone.pixels, abs=0.07)
    assert behind.full_box == pytest.approx(alone.box, abs=3)


@pytest.mark.parametrize(("ego_speed", "speed", "yaw_rate"), [(20, 0, 0), (0, -20, 0), (0, 0, -5)])
def test_a_rolling_shutter_shows_each_row_at_its_own_time(scene, ego_speed, speed, yaw_rate):
    keys = {"mount": {"z": 1.0, "yaw_deg": 90}, "fov_deg": 110, "size": "320x120"}
    rolling, ideal = camera_of(scene, **keys, readout_seconds=0.05), camera_of(scene, **keys)
    state, renderer = replace(with_actors(scene, (Kind.VAN, 0, 4), speed=speed), ego_speed=ego_speed), Renderer(scene)

    def after(seconds):
        actor = replace(state.actors[0], world_from_actor=state.actors[0].world_from_actor @ pose(speed * seconds))
        ego = state.world_from_ego @ pose(ego_speed * seconds, yaw=yaw_rate * seconds)
        return replace(state, time=state.time + seconds, world_from_ego=ego, actors=(actor,))

    _, frame = render_frames(renderer, open_generator(), rolling, [after(-0.1), state], channels=["instances"])
    for row in (30, 60, 80):
        true = renderer.conditions(ideal, after(0.05 * (row / 120 - 0.5)), ["instances"]).instances[row]
        ends = [np.flatnonzero(each)[[0, -1]] for each in (frame.conditions.instances[row], true)]
        assert ends[0] == pytest.approx(ends[1], abs=3)
    still = renderer.conditions(ideal, state, ["instances"]).instances[30]
    assert abs(np.flatnonzero(still).mean() - np.flatnonzero(frame.conditions.instances[30]).mean()) > 6


def test_noise_is_as_large_as_asked_and_repeats(scene):
    clean, noisy, again = (
        frame_of(scene, Rig(cameras={"main": keys}).on(scene).cameras[0], scene.state_at(1)).rgb.astype(int)
        for keys in ({}, {"noise": 4}, {"noise": 4})
    )
    assert (noisy - clean).std() == pytest.approx(4, rel=0.05) and np.array_equal(noisy, again)
    assert math.isclose((noisy - clean).mean(), 0, abs_tol=0.1)

"""Fitting, and what it leaves in a scene."""

import os
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from reindrive import Channel, InputError, Renderer, Scene, build_scene, fit_scene, pose
from reindrive.cli import app
from reindrive_scene.gaussians import Role
from reindrive_scene.geometry import invert, rotation_vector, twist_pose
from reindrive_scene.render.bodies import placement_of
from reindrive_scene.render.splatting.footprints import visible_groups
from reindrive_scene.render.splatting.rasteriser import viewpoint_of
from support.streets import awkward_street, tiny_street
from support.truth import changed_frames, frame_of, true_state


def aside(scene, time, left):
    state = scene.state_at(time)
    return replace(state, world_from_ego=state.world_from_ego @ pose(0, left))


def psnr_of(scene, street, state):
    camera = scene.cameras[0]
    return cv2.PSNR(frame_of(scene, camera, state).rgb, street.truth(camera, true_state(scene, state)).rgb)


def test_fitting_improves_the_picture_a_lane_away(scene, street):
    unfitted = replace(scene, gaussians=None)
    gains = [psnr_of(scene, street, aside(scene, t, 3)) - psnr_of(unfitted, street, aside(scene, t, 3)) for t in (1, 2)]
    assert min(gains) > 1


def test_poses_exposures_and_vignetting_are_found(tmp_path):
    def dimmed(frame):
        image = frame.images["front"]
        pixels = cv2.imdecode(np.frombuffer(image.data, np.uint8), cv2.IMREAD_COLOR)
        radii = np.square(street.cameras[0].rays).sum(axis=0) / street.cameras[0].corner
        pixels = (pixels * (1 - 0.4 * radii[..., None])).astype(np.uint8)
        return replace(frame, images={"front": replace(image, data=cv2.imencode(".png", pixels)[1].tobytes())})

    street = tiny_street(frames=10, traffic=False, curvature=1 / 30)
    scene = build_scene(changed_frames(street, dimmed), tmp_path / "built", quality=0)
    true = scene.views[4]
    wrong = replace(true, world_from_camera=true.world_from_camera @ twist_pose(np.r_[0, 0.004, 0, 0, 0, 0]))
    wrong.gain = 1.15 * true.gain
    fitted = fit_scene(replace(scene, views=[wrong if v is true else v for v in scene.views]), tmp_path / "fitted")
    before, after = (
        invert(each.views[3].world_from_camera) @ each.views[4].world_from_camera for each in (scene, fitted)
    )
    assert np.linalg.norm(rotation_vector((invert(before) @ after)[:3, :3])) < 0.002
    assert fitted.views[4].gain / fitted.views[3].gain == pytest.approx(true.gain / scene.views[3].gain, abs=0.03)
    assert fitted.gaussians.vignettes.sum(axis=2) == pytest.approx(-0.4, abs=0.12)


def test_the_ground_stays_a_surface_and_the_sky_at_infinity(scene):
    listed, _ = scene.gaussians.listed()
    road = listed[(listed.role == Role.GROUND) & (listed.body == 0)].positions
    assert np.quantile(np.abs(road[:, 2] - scene.ground.height(road[:, :2])), 0.95) < 0.1
    high, renderer = replace(scene.state_at(0), actors=()), Renderer(scene)
    here, there = (
        renderer.conditions(scene.cameras[0], replace(high, world_from_ego=pose(x, 0, 2000)), [Channel.REPROJECTED])
        for x in (0, 3000)
    )
    first, second = (each.reprojected[:40, 130:190].ravel() for each in (here, there))
    assert first.std() > 10 and np.corrcoef(first, second)[0, 1] > 0.97


def test_distorted_rolling_cameras_are_fitted_where_they_stand(built):
    street = awkward_street()
    scene = built("awkward street", street)
    for camera in scene.cameras:
        state = aside(scene, 0.5, 0.5)
        found, truth = frame_of(scene, camera, state, Channel.DEPTH), street.truth(camera, true_state(scene, state))
        seen = ~found.conditions.unknown & (truth.depth < 40)
        assert np.median(np.abs(found.conditions.depth[seen] / truth.depth[seen] - 1)) < 0.02
        assert cv2.PSNR(found.rgb[seen], truth.rgb[seen]) > 21


def test_a_long_street_costs_a_frame_few_more_gaussians_than_its_first_stretch(long_scene):
    model, camera = long_scene.gaussians, long_scene.cameras[0]
    shown = placement_of(model, 0.0, [])
    counts = []
    for state in (long_scene.state_at(0), long_scene.state_at(0.75 * long_scene.duration)):
        eye = state.world_from_ego @ camera.ego_from_camera
        counts.append(
            len(visible_groups(model.pages, viewpoint_of(model, camera, eye, shown.bodies, shown.world_from_bodies))[0])
        )
    assert counts[0] < 1.6 * counts[1] and counts[0] < 0.35 * len(model.groups)


def test_the_observed_share_falls_with_the_picture_past_the_last_image(tmp_path):
    street = tiny_street(frames=36, traffic=False)
    scene = build_scene(
        changed_frames(street, lambda frame: frame if frame.number < 6 else replace(frame, images={})),
        tmp_path / "scene",
        quality=0.1,
    )
    states = [scene.state_at(time) for time in scene.times[[5, 8, 12, 20, 35]]]
    shares = [frame_of(scene, scene.cameras[0], state).observed for state in states]
    assert shares == sorted(shares, reverse=True) and shares[0] > 0.99 and shares[3] < 0.4 and shares[4] < 0.1
    assert np.corrcoef(shares[1:], [psnr_of(scene, street, state) for state in states[1:]])[0, 1] > 0.8


BUILD_AND_DRAW = """
import hashlib, sys
from dataclasses import replace
from reindrive import Renderer, build_scene, pose
from support.streets import tiny_street
scene = build_scene(tiny_street(cameras=("front", "front_left"), distortion=True), sys.argv[1], quality=0.05)
state = scene.state_at(0.3)
seen = Renderer(scene).conditions(scene.cameras[0].resized(201, 77), replace(state, world_from_ego=pose(2, 2)))
print(hashlib.sha256(seen.reprojected.tobytes() + seen.depth.tobytes() + seen.classes.tobytes()).hexdigest())
"""


def test_one_thread_and_three_give_the_same_bytes(tmp_path):
    def run(threads):
        environment = os.environ | {"NUMBA_NUM_THREADS": threads, "PYTHONPATH": os.pathsep.join(sys.path)}
        picture = subprocess.check_output([sys.executable, "-c", BUILD_AND_DRAW, tmp_path / threads], env=environment)
        return picture, (tmp_path / threads / "scene.json").read_bytes()  # It holds every file's checksum.

    assert run("1") == run("3")


@pytest.mark.parametrize("quality", [-1, 1e6, float("nan")])
def test_an_impossible_quality_is_refused_before_any_work(tmp_path, quality):
    with pytest.raises(InputError, match="quality must be from 0 to 20"):
        build_scene(tmp_path / "no log", tmp_path / "scene", quality=quality)


def read_ply(path):
    header, body = path.read_bytes().split(b"end_header\n", 1)
    kinds = {"float": "<f4", "uchar": "u1"}
    properties = [line.split()[1:] for line in header.decode().splitlines() if line.startswith("property")]
    vertices = np.frombuffer(body, [(name, kinds[kind]) for kind, name in properties])
    assert f"element vertex {len(vertices)}\n" in header.decode()
    return vertices


def test_the_export_holds_the_points_and_the_gaussians_in_the_world(scene, tmp_path):
    assert CliRunner().invoke(app, ["scene", "export", str(scene.folder), "-o", str(tmp_path / "out")]).exit_code == 0
    points, gaussians = (read_ply(tmp_path / "out" / name) for name in ("points.ply", "gaussians.ply"))
    coloured = scene.cloud.points[scene.cloud.points["coloured"]]
    assert np.array_equal(points["y"], coloured["xyz"][:, 1]) and np.array_equal(points["blue"], coloured["rgb"][:, 2])
    assert all(np.isfinite(gaussians[name]).all() for name in gaussians.dtype.names)
    lead = next(actor for actor in scene.state_at(0).actors if actor.id == "lane1_0").world_from_actor[:3, 3]
    on_lead = (np.hypot(gaussians["x"] - lead[0], gaussians["y"] - lead[1]) < 2.4) & (gaussians["z"] > lead[2] + 0.4)
    assert on_lead.sum() > 300 and np.abs(gaussians["x"]).max() < 500
    grey = 0.5 + 0.2821 * gaussians["f_dc_1"]
    assert np.median(grey) == pytest.approx(np.median(points["green"]) / 255, abs=0.15)


def test_a_scene_is_fitted_further_in_place(tmp_path):
    build_scene(tiny_street(), tmp_path / "scene", quality=0)
    before = np.array(Scene.open(tmp_path / "scene").gaussians.groups)
    arguments = ["scene", "fit", str(tmp_path / "scene"), "-o", str(tmp_path / "scene"), "--quality", "0.05"]
    assert isinstance(CliRunner().invoke(app, arguments).exception, InputError)
    assert CliRunner().invoke(app, [*arguments, "--overwrite"]).exit_code == 0
    assert not np.array_equal(Scene.open(tmp_path / "scene").gaussians.groups, before)

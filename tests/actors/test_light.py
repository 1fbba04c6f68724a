from dataclasses import replace

import cv2
import numpy as np
import pytest

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import pose, unit
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.camera_look import CameraLook
from reindrive_scene.render.sun import Sun, find_sun
from reindrive_scene.state import Kind
from reindrive_scene.synthetic.kernels import SUN
from support.actors import CAMERA, actor, drawn, road

ABOVE = Camera.pinhole("above", 200, 200, fov=1.0, mount=pose(0, 0, 12, pitch=np.pi / 2))


def degrees_from(sun, scene, direction_in_log):
    return np.degrees(np.arccos(sun.direction @ scene.world_from_log[:3, :3] @ unit(np.array(direction_in_log))))


def with_images(scene, image):
    encoded = cv2.imencode(".png", np.clip(image, 0, 255).astype(np.uint8))[1]
    return replace(scene, views=[replace(view, encoded=encoded) for view in scene.views])


def test_the_sun_of_the_synthetic_street_is_found(scene):
    assert degrees_from(find_sun(scene), scene, SUN) < 10


def test_the_sun_of_the_kitti_drive_is_the_almanacs(kitti_scene):
    # Karlsruhe at 11:04 UTC on 26 September 2011: 4.5 degrees east of south, and 39.7 high.
    assert degrees_from(find_sun(kitti_scene), kitti_scene, (0.060, -0.767, 0.639)) < 10


def test_blotchy_ground_or_an_empty_street_has_no_sun(scene):
    camera = scene.cameras[0]
    blotches = cv2.resize(np.random.default_rng(0).uniform(40, 160, (24, 20)), (camera.width, camera.height))
    assert find_sun(with_images(scene, blotches)) is None
    assert find_sun(replace(scene, actors={})) is None


def shadowed(scene, sun, brightness):
    actor_renderer, canvas = ActorRenderer(scene), road(ABOVE)
    actor_renderer.sun, canvas.rgb[:] = sun, brightness
    actor_renderer.draw_shadows(canvas, [actor(Kind.OBSTACLE, size=(1, 1, 2), looks_like="crate")])
    return canvas.rgb[:, 100].mean(axis=1)


def test_a_shadow_falls_away_from_the_sun_and_not_twice(scene):
    sun, metre = Sun(unit(np.array([1.5, 0, 1])), lit_road=150, shade=0.4), ABOVE.fx / 12
    line = shadowed(scene, sun, 150)
    assert (np.flatnonzero(line < 105).max() - ABOVE.cy) / metre == pytest.approx(0.5 + 2 * 1.5, abs=0.2)
    behind, ahead = (int(ABOVE.cy + metres * metre) for metres in (2.5, -2.5))
    assert (line[behind], line[ahead]) == pytest.approx((60, 150), abs=3)
    assert (shadowed(scene, sun, 60)[behind], shadowed(scene, None, 150)[behind]) == (60, 150)


def test_a_shadow_on_burnt_out_road_is_as_dark_as_the_recorded_ones(scene):
    sun = Sun(unit(np.array([1.5, 0, 1])), lit_road=450, shade=0.12)
    assert shadowed(scene, sun, 255)[int(ABOVE.cy + 2.5 * ABOVE.fx / 12)] == pytest.approx(450 * 0.12, abs=6)


def test_no_shadow_is_darker_than_the_pictures_flare(scene):
    canvas = road(ABOVE)
    canvas.rgb[:] = 70
    ActorRenderer(scene).draw_shadows(canvas, [actor(Kind.CAR)], black=45)
    assert canvas.rgb.mean(axis=2).min() == pytest.approx(45, abs=4)


def test_a_windscreen_glints_where_it_mirrors_the_sun(scene):
    def brightest(towards):
        actor_renderer = ActorRenderer(scene)
        actor_renderer.sun = Sun(unit(np.array(towards)), lit_road=150, shade=0.4)
        state = actor(Kind.CAR, pose(8, yaw=np.pi), looks_like="saloon", colour=(30, 30, 30))
        return np.count_nonzero(drawn(actor_renderer, state).rgb.min(axis=2) > 200)

    assert brightest([1, 0, 1.0]) > 2 * brightest([0, 1, 0.1]) + 20


@pytest.mark.parametrize("sun", [Sun(np.array(SUN), lit_road=150, shade=0.4), None])
@pytest.mark.parametrize("photographed", [False, True])
def test_an_actor_is_darker_on_shaded_ground(scene, photographed, sun):
    far = [each for each in scene.actors.values() if each.parked and each.world_from_actor[0, 0, 3] > 22]
    looks_like = max(far, key=lambda each: len(each.points)).id if photographed else "built-in"

    def brightness(ground):
        points = scene.cloud.points.copy()
        points["rgb"][np.hypot(*(points["xyz"][:, :2] - (9, 0)).T) < 5] = ground
        actor_renderer = ActorRenderer(replace(scene, cloud=replace(scene.cloud, points=points)))
        actor_renderer.sun = sun
        return drawn(actor_renderer, actor(Kind.CAR, pose(9), looks_like=looks_like, colour=(150, 150, 150))).rgb.mean()

    assert 0.55 < brightness(40) / brightness(150) < 0.85


def test_a_cameras_blur_noise_and_black_are_measured(scene):
    camera, random = scene.cameras[0], np.random.default_rng(0)
    rows, columns = np.indices((camera.height, camera.width))
    squares = np.where((rows // 48 + columns // 48) % 2, 180.0, 30.0)
    sharp = CameraLook.of(with_images(scene, squares))
    soft = CameraLook.of(with_images(scene, cv2.GaussianBlur(squares, (0, 0), 1.5) + random.normal(0, 2, rows.shape)))
    assert sharp.blur * camera.fx < 0.8 and soft.blur * camera.fx == pytest.approx(1.5, abs=0.4)
    assert (sharp.noise, soft.noise) == pytest.approx((0, 2), abs=0.4)
    assert sharp.black == pytest.approx(30, rel=0.2)


def test_a_drawn_actor_takes_the_cameras_look(scene):
    def picture(**look):
        actor_renderer = ActorRenderer(scene)
        actor_renderer.camera_look = CameraLook(**{"blur": 0, "noise": 0, "black": 0} | look)
        canvas = drawn(actor_renderer, actor(Kind.CAR, pose(8), looks_like="built-in", colour=(200, 200, 200)))
        return canvas.rgb.astype(float), canvas.instances > 0

    plain, own = picture()
    grain = picture(noise=3)[0] - plain
    assert 3.5 > np.std(grain[own]) > 1.5 and np.std(grain[own][plain[own] < 20]) < 1.5
    assert picture(black=30)[0][own].min() >= 30 > plain[own].min()
    blurred = picture(blur=1.5 / CAMERA.fx)[0]
    assert np.abs(np.diff(blurred, axis=1)).max() < 0.5 * np.abs(np.diff(plain, axis=1)).max()

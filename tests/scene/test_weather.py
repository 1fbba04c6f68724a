"""Fog and rain, in the pictures, the masks and the LiDAR."""

from dataclasses import replace

import numpy as np
import pytest

from reindrive_generator.frames import LiveCamera, render_frames
from reindrive_generator.generator import Generator, Stream
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions, PixelClass
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.render.weather import with_weather
from reindrive_scene.state import Weather
from reindrive_scene.support.errors import InputError

MASKS = (Channel.DEPTH, Channel.INSTANCES, Channel.CLASSES)


class Black(Generator, Stream):
    name, channels = "black", frozenset()

    def stream(self, *, seed=0):
        return self

    def step(self, conditions):
        return np.zeros((conditions.camera.height, conditions.camera.width, 3), np.uint8)


@pytest.fixture(scope="module")
def renderer(scene):
    return Renderer(scene)


def frame_in(renderer, time=0.5, **weather):
    state = replace(renderer.scene.state_at(time), weather=Weather(**weather))
    return next(render_frames(renderer, Black(), renderer.scene.cameras[0], [state], channels=MASKS))


def metres_of(frame):
    camera = frame.camera
    rows, columns = np.indices(frame.conditions.depth.shape)
    return frame.conditions.depth * np.hypot(
        1, np.hypot((columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy)
    )


def test_black_keeps_a_twentieth_of_its_contrast_at_the_visibility(renderer):
    frame = frame_in(renderer, visibility=20)
    metres, green = metres_of(frame), frame.rgb[..., 1]
    fog = np.median(green[np.isinf(metres)])
    assert 120 < fog < 240
    for distance, contrast in ((10, 0.05**0.5), (20, 0.05)):
        assert 1 - np.median(green[np.abs(metres - distance) < 0.5]) / fog == pytest.approx(contrast, abs=0.01)
    assert np.array_equal(LiveCamera(renderer, Black(), frame.camera).step(frame.state).rgb, frame.rgb)
    assert not frame_in(renderer).rgb.any()


def test_the_skyline_follows_the_picture_where_the_depth_is_wrong(scene):
    camera = Camera.pinhole("front", 320, 160, fov=0.8)
    rgb, depth = np.full((160, 320, 3), (70, 140, 250), np.uint8), np.full((160, 320), np.inf, np.float32)
    instances = np.zeros(depth.shape, np.uint16)
    rgb[80:] = 20  # A hedge, whose depth reaches too high on the left and not high enough on the right.
    depth[64:, :160] = depth[96:, 160:] = 10
    instances[64:80, :40] = 1  # And a truck as blue as the sky.
    conditions = Conditions(camera=camera, time=0, depth=depth, instances=instances)
    state = replace(scene.state_at(0), weather=Weather(visibility=300))
    foggy = with_weather(scene, state, rgb, conditions).astype(int)
    assert np.abs(foggy[72, 100] - foggy[5, 100]).max() < 5
    assert np.abs(foggy[88, 240] - foggy[120, 240]).max() < 5
    assert foggy[72, 20, 0] < 100


def test_masks_name_nothing_that_fog_hides(renderer):
    clear, foggy = frame_in(renderer), frame_in(renderer, visibility=12)
    metres = metres_of(clear)
    near, far = metres < 18, (metres > 19) & np.isfinite(metres)
    assert clear.conditions.instances[far].any()
    assert not foggy.conditions.instances[far].any()
    assert (foggy.conditions.classes[far] == PixelClass.FOG).all()
    assert np.array_equal(foggy.conditions.classes[near], clear.conditions.classes[near])
    assert np.array_equal(foggy.conditions.depth, clear.conditions.depth)


def test_rain_falls_anew_in_each_frame_and_the_same_in_each_run(renderer):
    first, again, next_one = (frame_in(renderer, time, rain=20).rgb for time in (0.5, 0.5, 0.5001))
    assert np.array_equal(first, again)
    assert np.mean(np.abs(first.astype(int) - next_one) > 2) > 0.01
    assert first.mean() > frame_in(renderer, rain=2).rgb.mean()


def test_fog_shortens_the_lidar(renderer):
    state, lidar = renderer.scene.state_at(0.5), Lidar(columns=90)
    clear, foggy = (renderer.lidar(lidar, each) for each in (state, replace(state, weather=Weather(visibility=30))))
    reach = np.linalg.norm(foggy.points, axis=1).max()
    assert np.linalg.norm(clear.points, axis=1).max() > 25
    # The return from there is as weak as one from 100 m in clear air.
    assert 0.05 ** (2 * reach / 30) / reach**2 == pytest.approx(1 / 100**2, rel=0.1)


@pytest.mark.parametrize("weather", [{"visibility": 0}, {"visibility": np.nan}, {"rain": -1}, {"rain": np.inf}])
def test_impossible_weather_is_refused(weather):
    with pytest.raises(InputError, match=f"the {next(iter(weather))} must be"):
        Weather(**weather)

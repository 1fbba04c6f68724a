"""Fog and rain, laid over a finished picture by its depth. No generator needs to know of them."""

import functools
import math
import zlib
from dataclasses import replace
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from scipy.special import lambertw

from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions, PixelClass
from reindrive_scene.geometry import Array
from reindrive_scene.render.lidar import Lidar, LidarScan, Scanner
from reindrive_scene.scene import Scene
from reindrive_scene.state import Weather, WorldState

WEATHER_CHANNELS = frozenset({Channel.DEPTH, Channel.INSTANCES})
HIDDEN = 0.01
"""The transmittance below which even black differs from the fog by only two grey levels."""
_DARKEST_FOG, _BRIGHTEST_FOG = 20.0, 215.0
_FRINGE, _COARSE = 0.1, 8
"""How far from the sky its fringe may reach, in radians, and the step in pixels at which its colour is read."""
_DARKEST_SKY = 0.45
"""As a share of the fog's brightness."""
_SKY_LIKE = (40, 110)
"""The sum of the differences in red, green and blue at which a pixel is still sky, and at which it is none."""
_KNEE = 0.6
"""The share of the fog's brightness above which the picture's tones are compressed."""
_DROPS, _DROPS_WITHIN, _DROP_COVER = 350, 4.0, 0.11
"""By eye: the streaks in a view of 53 by 53 degrees at 1 mm/h, the metres they are within, and their strength."""
_FALL, _EXPOSURE = 7.0, 0.012
"""In m/s and seconds."""
_FOG_TINT = (0.985, 1.0, 1.015)
_airlights: WeakKeyDictionary[Scene, float] = WeakKeyDictionary()


def transmittance(weather: Weather, conditions: Conditions, window: tuple[slice, slice] = np.s_[:, :]) -> Array:
    """The share of each pixel's own light that reaches the camera."""
    assert conditions.depth is not None
    x, y, z = conditions.camera.directions[(slice(None), *window)]
    metres = conditions.depth[window] * np.sqrt(np.maximum(x**2 + y**2 + z**2, 1))
    return np.asarray(np.exp(np.float32(-weather.extinction) * metres))


def with_weather(scene: Scene, state: WorldState, rgb: Array, conditions: Conditions) -> Array:
    """Koschmieder's law: each pixel gives way to the fog's own colour as its light is lost."""
    airlight = _airlight(scene)
    kept = _with_true_skyline(transmittance(state.weather, conditions), rgb, conditions, airlight)
    kept = cv2.blur(kept, (3, 3))  # An outline in the depth is sharper than any lens draws it.
    if state.weather.rain:
        kept *= 1 - _streaks(conditions.camera, state)
    colour = np.multiply(_FOG_TINT, airlight)
    fog = cv2.merge([np.full(kept.shape, round(part), np.uint8) for part in colour])
    return cv2.blendLinear(cv2.LUT(rgb, _overcast(colour)), fog, kept, 1 - kept)


def _with_true_skyline(kept: Array, rgb: Array, conditions: Conditions, airlight: float) -> Array:
    """The depth's skyline is rough, which only fog shows. The picture's colours say where it really is."""
    assert conditions.depth is not None and conditions.instances is not None
    far = np.isinf(conditions.depth)
    dark = functools.reduce(np.maximum, cv2.split(rgb)) < _DARKEST_SKY * airlight
    reach = round(_FRINGE * conditions.camera.fx / _COARSE)
    # A branch or a pole that has the sky's depth is as near as what is beside it.
    if (lost := far & dark).any():
        kept = np.where(lost, _mean_nearby(kept, ~far, reach), kept)
    # Sky that has the depth of the tree beside it would stay blue. It is near other sky, and has that colour.
    sky = far & ~dark
    apart = cv2.transform(cv2.absdiff(rgb, _mean_nearby(rgb, sky, reach + 1)), np.ones((1, 3)))
    alike = cv2.LUT(apart, np.interp(np.arange(256), _SKY_LIKE, (1, 0)).astype(np.float32))
    near = cv2.resize(np.minimum(20 * _share_nearby(sky, reach), 1), rgb.shape[1::-1])
    return np.asarray(kept * (1 - alike * near * (conditions.instances == 0)))


def _share_nearby(mask: Array, reach: int) -> Array:
    return cv2.blur(mask[::_COARSE, ::_COARSE].astype(np.float32), (2 * reach + 1,) * 2)


def _mean_nearby(image: Array, mask: Array, reach: int) -> Array:
    """Of the pixels of `mask` within `reach` coarse steps, and 0 where there are none."""
    small = np.atleast_3d(image[::_COARSE, ::_COARSE]) * mask[::_COARSE, ::_COARSE, None]
    total = np.atleast_3d(cv2.blur(small.astype(np.float32), (2 * reach + 1,) * 2))
    mean = total / np.maximum(_share_nearby(mask, reach), 1e-3)[..., None]
    return cv2.resize(mean.astype(image.dtype), image.shape[1::-1])


def _overcast(colour: Array) -> Array:
    """A tone curve that ends at this colour, as nothing is brighter than the sky that lights it.

    Without it, sunlit road would glare, and scraps of white sky would show round every twig.
    """
    levels, knee = np.arange(256.0)[:, None], _KNEE * colour
    above = np.clip((levels - knee) / (255 - knee), 0, 1)
    shoulder = knee + (colour - knee) * (1 - (1 - above) ** ((255 - knee) / (colour - knee)))
    return np.where(levels < knee, levels, shoulder).round().astype(np.uint8)[None]


def _streaks(camera: Camera, state: WorldState) -> Array:
    """How much of each pixel the nearest drops cover, as they fall and the ego drives through them."""
    random = np.random.default_rng(zlib.crc32(np.append(camera.ego_from_camera, round(state.time, 6)).data))
    size, focal = np.array([camera.width, camera.height]), np.array([camera.fx, camera.fy])
    count = round(_DROPS * min(np.prod(size / focal), 4) * math.sqrt(state.weather.rain))
    starts, depths = random.random((count, 2)) * size, _DROPS_WITHIN * random.uniform(0.01, 1, (count, 1)) ** (1 / 3)
    moved = _EXPOSURE * np.array([-state.ego_speed, 0, -_FALL]) @ camera.ego_from_camera[:3, :3]
    ends = starts + (focal * moved[:2] - (starts - (camera.cx, camera.cy)) * moved[2]) / depths
    cover = np.zeros((camera.height, camera.width), np.uint8)
    for start, end, depth in zip(starts.astype(int).tolist(), ends.astype(int).tolist(), depths[:, 0], strict=True):
        cv2.line(cover, start, end, min(_DROP_COVER * camera.fx / depth, 120), 1, cv2.LINE_AA)
    return cv2.blur(cover, (2, 2)) * np.float32(1 / 255)


def without_hidden(conditions: Conditions, weather: Weather) -> Conditions:
    """With masks that name nothing which the picture does not show. Depth stays the truth."""
    assert conditions.depth is not None
    hidden = (transmittance(weather, conditions) < HIDDEN) & np.isfinite(conditions.depth)
    instances, classes = conditions.instances, conditions.classes
    return replace(
        conditions,
        instances=None if instances is None else instances * ~hidden,
        classes=None if classes is None else np.where(hidden, np.uint8(PixelClass.FOG), classes),
    )


def scan_in_weather(scanner: Scanner, lidar: Lidar, state: WorldState) -> LidarScan:
    """A return crosses the air twice. It is lost once it is weaker than one from the full range in clear air."""
    if not (extinction := state.weather.extinction):
        return scanner.scan(lidar, state)
    reach = float(lambertw(extinction * lidar.max_range).real) / extinction
    scan = scanner.scan(replace(lidar, max_range=reach), state)
    if scan.intensity is None:
        return scan
    return replace(scan, intensity=scan.intensity * np.exp(-2 * extinction * np.linalg.norm(scan.points, axis=1)))


def _airlight(scene: Scene) -> float:
    """Fog is as bright as the brightest things in the recording, and the same in every frame and camera."""
    if scene not in _airlights:
        views = scene.views[:: -(-len(scene.views) // 3)]
        bright = np.median([np.percentile(view.image()[::8, ::8].mean(axis=2), 95) for view in views])
        _airlights[scene] = float(np.clip(bright, _DARKEST_FOG, _BRIGHTEST_FOG))
    return _airlights[scene]

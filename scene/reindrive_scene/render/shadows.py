"""Soft shadows where actors hide the sky from the ground, and hard ones where they hide the sun."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from reindrive_scene.geometry import Array, Pose, box_corners, invert, pose, transform_points
from reindrive_scene.render.bodies import recorded_in_view
from reindrive_scene.render.canvas import NEAREST_DEPTH, Canvas, rasterize
from reindrive_scene.render.projection import project_points
from reindrive_scene.render.sun import Sun
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, Kind
from reindrive_scene.support.threads import f32, kernel
from reindrive_scene.views import NUMBER

_SHADES = {
    Kind.PEDESTRIAN: (0.85, 0.5),
    Kind.CYCLIST: (0.35, 0.66),
    Kind.MOTORCYCLE: (0.4, 0.78),
    Kind.OBSTACLE: (0.9, 0.7),
}
"""The share of its box's width that an actor darkens, and by how much."""
_VEHICLE_SHADE = (0.98, 0.94)
_REACH_BELOW, _REACH_ABOVE = 3, 0.4
"""Metres below and above an actor's lowest point within which a surface is shaded."""
_UNEVEN = 0.25
"""Metres within which an actor is taken to stand on the ground, as labels are often that far off it."""
_RIM_IN_SUN = f32(0.45)
_WIDER_UNDER_CLOUD = f32(0.15)
_PALEST = 0.36
"""The most that the road keeps of its brightness under an actor."""
_VIEWS = 10
_OUTLINE_CELLS, _FINEST_CELL = 160, 0.02


class _Shadow(NamedTuple):
    """A rectangle with round corners, in metres."""

    half_length: float
    half_width: float
    blur: float
    darkness: float


class _ShadowWindow(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def colour_under_vehicles(scene: Scene) -> Array | None:
    """Of the road just under the recorded ones, from 0 to 255 at a gain of 1."""
    colours = []
    for view in scene.views[:: len(scene.views) // _VIEWS + 1 | 1]:
        pixels = []
        for actor in recorded_in_view(scene, view.map_camera, view.world_from_camera, view.time):
            stands = actor.pose_at(view.time)
            eye = (invert(stands) @ view.world_from_camera)[:2, 3]
            spot = np.append(eye / np.abs(eye / (np.array(actor.size[:2]) / 2 - 0.45).clip(0.1)).max(), 0.05)
            u, v, inverse_depth = project_points(view.projector(view.map_camera, stands), spot[None])[:, 0]
            inside = inverse_depth > 1 / 25 and 0 <= u < view.owners.shape[1] - 1 and 0 <= v < len(view.owners) - 1
            if actor.kind.is_vehicle and inside and view.owners[round(v), round(u)] & NUMBER == actor.number:
                pixels.append((round(v), round(u)))
        if pixels:
            colours += (view.image(view.map_camera)[*np.transpose(pixels)] / view.gain).tolist()
    # A label that is a little off has tyre or lit road there.
    darker = sorted(colours, key=sum)[len(colours) // 8 : len(colours) // 2 + 1]
    return np.mean(darker, axis=0) if len(colours) > 2 else None


class _Outline(NamedTuple):
    """How much of the sun is hidden at each cell of the ground, and how a shadow darkens sunlit road."""

    cover: Array
    cells_from_camera: Array
    """(3, 4): to the column and row that a point's sunbeam meets, and its height in metres."""
    dark_road: float
    lit_road: float
    shade: float


class _Ground(NamedTuple):
    """A canvas's planes, and the share of each pixel's light that shadows have left."""

    rgb: Array
    rays: Array
    inverse_depth: Array
    kept: Array
    burnt: float
    """How bright burnt-out road truly is."""


class Shadows:
    """Gathers the shadows of one picture, so that none falls twice. `black` is the darkest that anything is in it."""

    def __init__(self, canvas: Canvas, sun: Sun | None, gain: float, under_vehicles: Array, black: float) -> None:
        self._canvas, self._sun, self._gain, self._black = canvas, sun, gain, black
        self._under_vehicles = under_vehicles * gain
        kept, burnt = np.full(canvas.instances.shape, 255, np.uint8), max(sun.lit_road * gain if sun else 0, 255.0)
        self._ground = _Ground(canvas.planes[2], canvas.camera.rays, canvas.inverse_depth, kept, f32(burnt))

    def add_under(self, actor: ActorState) -> None:
        """Where it hides the sky. The sun outshines that shadow's soft rim."""
        shadow, shadow_from_world = _shadow_of(actor)
        if self._sun:
            shadow = shadow._replace(blur=shadow.blur * _RIM_IN_SUN)
        elif actor.kind.is_vehicle:
            length, width, blur, darkness = shadow
            shadow = _Shadow(length + _WIDER_UNDER_CLOUD, width + _WIDER_UNDER_CLOUD, blur * f32(1.25), darkness)
        if window := _window(self._canvas, shadow, shadow_from_world):
            shadow_from_camera = (shadow_from_world @ self._canvas.world_from_camera).astype(np.float32)
            _darken(self._ground, window, shadow, shadow_from_camera, float(self._under_vehicles.mean()))

    def cast(self, actor: ActorState, vertices: Array, triangles: Array) -> None:
        """Where its mesh, with `vertices` in the world, hides the sun. Road that is in shade already gets no darker."""
        canvas, sun = self._canvas, self._sun
        assert sun
        _, level_from_world = _shadow_of(actor)
        towards = level_from_world[:3, :3] @ sun.direction
        along_beams = np.eye(4)
        along_beams[:2, 2] = -towards[:2] / max(towards[2], 0.1)
        xy = transform_points(along_beams @ level_from_world, vertices)[:, :2]
        cell = max(float(np.ptp(xy, axis=0).max()) / _OUTLINE_CELLS, _FINEST_CELL)
        low, high = xy.min(axis=0) - 5 * cell, xy.max(axis=0) + 5 * cell
        (x, y), (half_length, half_width) = (low + high) / 2, (high - low) / 2
        window = _window(canvas, _Shadow(half_length, half_width, 0, 0), pose(-x, -y) @ level_from_world)
        if window is None:
            return
        cover = np.zeros(np.ceil((high - low) / cell).astype(int)[::-1], np.float32)
        flat = np.array([*((xy - low) / cell).T, np.ones(len(xy))], np.float32)
        rasterize(flat, triangles, cover, np.empty(cover.shape, np.int32))
        to_cells = np.diag([1 / cell, 1 / cell, 1, 1]) @ pose(-low[0], -low[1]) @ along_beams @ level_from_world
        levels = np.array([*np.multiply(sun.road_levels, self._gain), sun.shade], np.float32)
        outline = _Outline(cv2.GaussianBlur(cover, (0, 0), 1.2), (to_cells @ canvas.world_from_camera)[:3], *levels)
        _cast(self._ground, window, outline)

    def draw(self, blur: float) -> None:
        """`blur` is the camera's, in pixels. A far shadow is thinner than a pixel, and would flicker without it."""
        kept, sigma = self._ground.kept, math.hypot(0.5, min(blur, 2))
        left, top, width, height = cv2.boundingRect(~kept)
        if width:
            window = np.s_[max(top - 4, 0) : top + height + 4, max(left - 4, 0) : left + width + 4]
            tint = np.clip((self._under_vehicles + 10) / (self._under_vehicles.mean() + 10), 0.75, 1.3)
            # Only the sky lights a shadow, so a warmer colour under the vehicles was that of the verge.
            tint = tint if tint[2] > tint[0] else np.ones(3)
            soft = cv2.GaussianBlur(kept[window], (0, 0), sigma)
            _shade(self._ground.rgb[window], soft, self._ground.burnt, tint, self._black)


def _shadow_of(actor: ActorState) -> tuple[_Shadow, Pose]:
    """Its outline from above, along whichever of its box's axes lies longest on the ground, and that frame."""
    stands = actor.world_from_actor
    corners = box_corners(stands, actor.size)
    centre = corners.mean(axis=0)
    spans = stands[:2, :3] * actor.size
    along = spans[:, np.argmax(np.hypot(*spans))]
    along = along / np.hypot(*along)
    axes = np.array([[along[0], along[1], 0], [-along[1], along[0], 0], [0, 0, 1]])
    shadow_from_world = np.eye(4)
    shadow_from_world[:3] = np.hstack([axes, -axes @ [[centre[0]], [centre[1]], [corners[:, 2].min()]]])
    # Heights are taken from the face that it rests on, so that a slope counts as level ground.
    normal = stands[:3, np.argmax(np.abs(stands[2, :3]))]
    if abs(normal[2]) > 0.97:
        up = normal * np.sign(normal[2])
        shadow_from_world[2] = [*up, -(corners @ up).min()]

    width_share, darkness = _SHADES.get(actor.kind, _VEHICLE_SHADE)
    length_share = 1.3 if actor.kind is Kind.PEDESTRIAN else 0.97
    halves = np.abs((corners - centre) @ axes[:2].T).max(axis=0) * (length_share, width_share)
    blur = min(0.12 + 0.1 * min(halves) + 0.04 * float(np.ptp(corners[:, 2])), 0.35)
    if actor.kind.is_vehicle and stands[2, 2] < 0.7:
        # A roof or a flank curves away from the ground, so light gets in under its edges.
        halves, blur = halves * 0.85, blur * 1.5
    return _Shadow(*np.array([*halves, blur, darkness], np.float32)), shadow_from_world


def _window(canvas: Canvas, shadow: _Shadow, shadow_from_world: Pose) -> _ShadowWindow | None:
    """The pixels that it can reach, or None if it is behind the camera."""
    margin = 4 * shadow.blur + 0.6
    signs = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 0.1)])
    corners = signs * [shadow.half_length + margin, shadow.half_width + margin, _REACH_BELOW]
    u, v, inverse_depth = project_points(canvas.projector(invert(shadow_from_world)), corners)
    if (inverse_depth <= 0).all():
        return None
    height, width = canvas.inverse_depth.shape
    if (inverse_depth <= 0).any() or inverse_depth.max() >= 1 / NEAREST_DEPTH:
        return _ShadowWindow(0, 0, width, height)
    return _ShadowWindow(
        *map(int, np.clip([u.min() - 2, v.min() - 2, u.max() + 3, v.max() + 3], 0, [width, height] * 2))
    )


@kernel
def _levelled(depth: float, height: float, eye_height: float) -> tuple[float, float]:
    """A surface's depth and its height over an actor's base, once it is slid along its ray towards that level."""
    if eye_height < max(height, 0) + _UNEVEN:
        return depth, height
    level = (
        min(max(2 * (height + 1.5 * _UNEVEN), height), 0) if height < 0 else min(max(3 * (height - _UNEVEN), 0), height)
    )
    return depth * (eye_height - level) / (eye_height - height), level


@kernel
def _brightness(red: int, green: int, blue: int, burnt: float) -> float:
    mean = (float(red) + float(green) + float(blue)) / 3
    return mean + (max(mean - 190, 0) / 65) ** 2 * (burnt - 255)


@kernel
def _shade(rgb: Array, kept: Array, burnt: float, tint: Array, black: float) -> None:
    for row in range(rgb.shape[0]):
        for column in range(rgb.shape[1]):
            if kept[row, column] == 255:
                continue
            share, pixel = kept[row, column] / 255, rgb[row, column]
            mean = (float(pixel[0]) + float(pixel[1]) + float(pixel[2])) / 3
            gain = share * _brightness(pixel[0], pixel[1], pixel[2], burnt) / max(mean, 1)
            for channel in range(3):
                value = max(pixel[channel] * gain, black) * (1 + (1 - share) * (tint[channel] - 1))
                pixel[channel] = int(min(value + 0.5, pixel[channel]))


@kernel
def _darken(ground: _Ground, window: _ShadowWindow, shadow: _Shadow, shadow_from_camera: Array, black: float) -> None:
    rgb, rays, inverse_depth, kept, burnt = ground
    xa, xb, xc, xd = shadow_from_camera[0]
    ya, yb, yc, yd = shadow_from_camera[1]
    za, zb, zc, zd = shadow_from_camera[2]
    radius = min(0.3, shadow.half_width)
    for row in range(window.top, window.bottom):
        for column in range(window.left, window.right):
            if inverse_depth[row, column] <= 0:
                continue
            a, b, depth = rays[0, row, column], rays[1, row, column], 1 / inverse_depth[row, column]
            # Metres below the actor, and beyond its ends and its sides.
            depth, height = _levelled(depth, (za * a + zb * b + zc) * depth + zd, zd)
            below = -height
            x = abs((xa * a + xb * b + xc) * depth + xd) - shadow.half_length
            y = abs((ya * a + yb * b + yc) * depth + yd) - shadow.half_width
            blur = shadow.blur + 0.25 * max(below, 0)
            if not (-_REACH_ABOVE < below < _REACH_BELOW and max(x, y) < 4 * blur):
                continue
            outside = math.sqrt(max(x + radius, 0) ** 2 + max(y + radius, 0) ** 2) + min(max(x, y) + radius, 0) - radius
            core = min(max(0.55 - outside / (1.6 * blur), 0), 1)
            rim = min(max(1 - outside / (4 * blur), 0), 1)
            shade = shadow.darkness * (0.8 * core * core * (3 - 2 * core) + 0.2 * rim * rim)
            shade *= min(2 + 5 * below, 1) * min(1.1 - below * (1.1 / _REACH_BELOW), 1)
            brightness = _brightness(rgb[row, column, 0], rgb[row, column, 1], rgb[row, column, 2], burnt)
            darkest = min(255 * black / (brightness + 1), _PALEST * kept[row, column])
            kept[row, column] = int(kept[row, column] - shade * (kept[row, column] - darkest) + 0.5)


@kernel
def _cast(ground: _Ground, window: _ShadowWindow, outline: _Outline) -> None:
    rgb, rays, inverse_depth, kept, burnt = ground
    xa, xb, xc, xd = outline.cells_from_camera[0]
    ya, yb, yc, yd = outline.cells_from_camera[1]
    za, zb, zc, zd = outline.cells_from_camera[2]
    cover = outline.cover
    for row in range(window.top, window.bottom):
        for column in range(window.left, window.right):
            if inverse_depth[row, column] <= 0:
                continue
            a, b, depth = rays[0, row, column], rays[1, row, column], 1 / inverse_depth[row, column]
            height = (za * a + zb * b + zc) * depth + zd
            depth, height = _levelled(depth, height, zd)
            x, y = (xa * a + xb * b + xc) * depth + xd, (ya * a + yb * b + yc) * depth + yd
            on_cover = 0 <= x < cover.shape[1] - 1 and 0 <= y < cover.shape[0] - 1
            if not (on_cover and -_REACH_BELOW < height < _REACH_ABOVE):
                continue
            i, j, down, across = int(y), int(x), y % 1, x % 1
            upper = cover[i, j] + across * (cover[i, j + 1] - cover[i, j])
            lower = cover[i + 1, j] + across * (cover[i + 1, j + 1] - cover[i + 1, j])
            brightness = _brightness(rgb[row, column, 0], rgb[row, column, 1], rgb[row, column, 2], burnt)
            sunshine = min(max((brightness - outline.dark_road) / (outline.lit_road - outline.dark_road), 0), 1)
            # Road that is only partly sunlit loses less, and still ends no paler than shade is.
            shaded = min(1 - sunshine * (1 - outline.shade), max(outline.dark_road / max(brightness, 1), outline.shade))
            left = 1 - (upper + down * (lower - upper)) * min(2 - 5 * height, 1) * (1 - shaded)
            kept[row, column] = min(kept[row, column], int(255 * left + 0.5))

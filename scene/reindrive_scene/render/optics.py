"""An imperfect camera's image, from those of ideal ones. Colour, depth and masks take one way, so they agree."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions, PixelClass
from reindrive_scene.geometry import Array, invert, rotation_matrix
from reindrive_scene.optics import ImperfectCamera
from reindrive_scene.state import WorldState
from reindrive_scene.support.threads import kernel

_CUBE = [
    rotation_matrix(np.multiply(turn, math.pi / 2))
    for turn in ((0, 0, 0), (0, 1, 0), (0, -1, 0), (1, 0, 0), (-1, 0, 0))
]
_OVERLAP = 0.15
"""Of a face's cosine. Faces fade into each other, as each takes the exposure of the recorded camera most like it."""
_SHUTTER_MARGIN = 0.03
"""Of the width. Early and late rows show what is outside the view at the frame's instant."""
_OUTSIDE = {Channel.DEPTH: np.inf, Channel.CLASSES: PixelClass.EGO}
"""Outside a fisheye's image circle is the camera's own housing."""
_FAR = 1e4

Images = dict[str, Array]


@dataclass(frozen=True, eq=False)
class _Face:
    """A pinhole camera that sees part of a fisheye's view. Its arrays have the fisheye's size."""

    camera: Camera
    where: Array
    own: Array
    """The pixels that take their masks and depth from this face."""
    weight: Array
    cosine: Array


class Optics:
    """One camera's way from the images of its `faces`, which are plain `Camera`s, to its own."""

    def __init__(self, camera: ImperfectCamera) -> None:
        self.camera = camera
        self._margin = margin = math.ceil(_SHUTTER_MARGIN * camera.width) if camera.readout_seconds else 0
        size = {"width": camera.width + 2 * margin, "height": camera.height + 2 * margin}
        self._wide = replace(camera, cx=camera.cx + margin, cy=camera.cy + margin, **size)  # type: ignore[arg-type]
        self._faces = _faces_of(self._wide) if camera.is_fisheye else []
        plain = Camera(**{field.name: getattr(self._wide, field.name) for field in fields(Camera)})
        self.faces = [face.camera for face in self._faces] or [plain]
        self.needs = frozenset([Channel.DEPTH, Channel.INSTANCES, Channel.CLASSES] if margin else [])
        """The channels that the faces' conditions must have."""

    def combine(
        self, state: WorldState, seen: Sequence[Conditions], pictures: Sequence[Array] = (), yaw_rate: float = 0.0
    ) -> tuple[Conditions, Array | None]:
        """The camera's conditions from its faces', and its picture if theirs are given."""
        parts: list[Images] = [
            {name: image for name in Channel if (image := getattr(each, name)) is not None} for each in seen
        ]
        for part, picture in zip(parts, pictures, strict=False):
            part["rgb"] = picture
        images = self._through_lens(parts) if self._faces else parts[0]
        if self._margin:
            where = self._before_readout(state, images, yaw_rate)
            images = {name: _remapped(image, where) for name, image in images.items()}
        rgb = self._noisy(images.pop("rgb"), state) if pictures else None
        shares = [each.observed_share for each in seen if each.observed_share is not None]
        areas = [np.count_nonzero(face.own) for face in self._faces] or None
        observed = float(np.average(shares, weights=areas)) if shares else None
        return replace(seen[0], camera=self.camera, observed_share=observed, **images), rgb  # type: ignore[arg-type]

    def _through_lens(self, parts: Sequence[Images]) -> Images:
        images = {}
        for name, first in parts[0].items():
            shape = (self._wide.height, self._wide.width, *first.shape[2:])
            image = np.full(shape, _OUTSIDE.get(name, 0), first.dtype)  # type: ignore[call-overload]
            for face, part in zip(self._faces, parts, strict=True):
                found = _remapped(part[name], face.where)
                if first.ndim == 3:
                    image = cv2.blendLinear(found, image, face.weight, 1 - face.weight)
                else:
                    np.copyto(image, found / face.cosine if name == Channel.DEPTH else found, where=face.own)
            images[name] = image
        return images

    def _before_readout(self, state: WorldState, images: Images, yaw_rate: float) -> Array:
        """For each pixel, where what it shows was at the frame's instant. Actors go straight on."""
        camera, margin = self._wide, self._margin
        camera_from_ego = invert(camera.ego_from_camera)
        turn = (camera_from_ego @ invert(state.world_from_ego))[:3, :3]
        spin = camera_from_ego[:3, 2] * yaw_rate
        own_velocity = camera_from_ego[:3, 0] * state.ego_speed - np.cross(spin, camera_from_ego[:3, 3])
        velocities = [np.zeros(3), *(turn @ actor.world_from_actor[:3, 0] * actor.speed for actor in state.actors)]
        depth = np.minimum(images[Channel.DEPTH], _FAR)
        points = self._directions * depth[..., None]
        moving = (np.array(velocities) - own_velocity).astype(np.float32).take(images[Channel.INSTANCES], axis=0)
        moving -= points @ np.cross(np.eye(3), -spin).astype(np.float32)
        rows = (np.arange(camera.height, dtype=np.float32) - (camera.height - 1) / 2) / self.camera.height
        moved = camera.project(points + moving * (rows * camera.readout_seconds)[:, None, None]) - self._pixels
        moved[(images[Channel.CLASSES] == np.uint8(PixelClass.EGO)) | np.isnan(moved[..., 0])] = 0
        return _sources(moved.astype(np.float32), depth)[margin:-margin, margin:-margin]

    @cached_property
    def _directions(self) -> Array:
        return np.ascontiguousarray(self._wide.directions.transpose(1, 2, 0))

    @cached_property
    def _pixels(self) -> Array:
        return self._wide.project(self._directions)

    def _noisy(self, picture: Array, state: WorldState) -> Array:
        """Shot noise grows as the root of the light, and so is nearly even in grey levels."""
        if not self.camera.noise:
            return picture
        place = state.world_from_ego @ self.camera.ego_from_camera
        random = np.random.default_rng(zlib.crc32(np.append(place, state.time).data))
        noise = random.standard_normal(picture.shape, np.float32) * self.camera.noise
        return cv2.add(picture, noise, dtype=cv2.CV_8U)


@lru_cache(32)
def optics_of(camera: ImperfectCamera) -> Optics:
    return Optics(camera)


def _faces_of(camera: ImperfectCamera) -> list[_Face]:
    """The sides of a cube round the camera, each cut down to what the lens sees of it."""
    directions, faces = camera.directions, []
    cosines = np.tensordot([turn[:, 2] for turn in _CUBE], directions, 1).astype(np.float32)
    nearest, greatest, so_far = cosines.argmax(axis=0), cosines.max(axis=0), np.zeros(cosines.shape[1:], np.float32)
    step = camera.project(np.array([1e-3, 0, 1]))[0] - camera.cx
    focal = float(0.85 * step / 1e-3)
    for number, turn in enumerate(_CUBE):
        if not (own := (nearest == number) & (greatest > 0)).any():
            continue
        weight = np.clip(1 - (greatest - cosines[number]) / _OVERLAP, 0, 1) * (greatest > 0)
        cosine = np.maximum(cosines[number], 0.1)
        where = np.tensordot(directions, turn[:, :2], (0, 0)) * (focal / cosine)[..., None]
        corner = np.floor(where[weight > 0].min(axis=0)) - 1
        width, height = np.maximum(np.ceil(where[weight > 0].max(axis=0)) + 2 - corner, 16).astype(int).tolist()
        mount = camera.ego_from_camera.copy()
        mount[:3, :3] = mount[:3, :3] @ turn
        lens = {"fx": focal, "fy": focal, "cx": -float(corner[0]), "cy": -float(corner[1])}
        pinhole = Camera(name=camera.name, width=width, height=height, ego_from_camera=mount, **lens)  # type: ignore[arg-type]
        so_far += weight
        faces.append(_Face(pinhole, (where - corner).astype(np.float32), own, weight / (so_far + 1e-9), cosine))
    return faces


def _remapped(image: Array, where: Array) -> Array:
    if image.dtype == bool:
        return _remapped(image.view(np.uint8), where).view(bool)
    mode = cv2.INTER_LINEAR if image.ndim == 3 else cv2.INTER_NEAREST
    return cv2.remap(image, where, None, mode, borderMode=cv2.BORDER_REPLICATE)


@kernel
def _sources(moved: Array, depth: Array) -> Array:
    """Carry each pixel to where it has `moved`. The nearest wins, and what it uncovers is the farther of its sides."""
    height, width = depth.shape
    sources, nearest = np.empty((height, width, 2), np.float32), np.full((height, width), np.inf, np.float32)
    for row in range(height):
        for column in range(width):
            across, down = moved[row, column, 0], moved[row, column, 1]
            x, y = np.rint(column + across), np.rint(row + down)
            if 0 <= x < width and 0 <= y < height and depth[row, column] < nearest[int(y), int(x)]:
                nearest[int(y), int(x)] = depth[row, column]
                sources[int(y), int(x), 0], sources[int(y), int(x), 1] = x - across, y - down
    for row in range(height):
        for column in range(width):
            if nearest[row, column] == np.inf:
                y, x = _beside_gap(nearest, row, column)
                is_filled = nearest[y, x] < np.inf
                sources[row, column, 0] = sources[y, x, 0] if is_filled else column
                sources[row, column, 1] = sources[y, x, 1] if is_filled else row
    return sources


@kernel
def _beside_gap(depth: Array, row: int, column: int) -> tuple[int, int]:
    """The farther end of the shortest way across a gap, along a row or a column."""
    height, width = depth.shape
    left, right, top, bottom = column, column, row, row
    while True:
        left -= left > 0 and depth[row, left] == np.inf
        right += right < width - 1 and depth[row, right] == np.inf
        top -= top > 0 and depth[top, column] == np.inf
        bottom += bottom < height - 1 and depth[bottom, column] == np.inf
        if (left == 0 or depth[row, left] < np.inf) and (right == width - 1 or depth[row, right] < np.inf):
            return row, left if depth[row, right] < depth[row, left] < np.inf or depth[row, right] == np.inf else right
        if (top == 0 or depth[top, column] < np.inf) and (bottom == height - 1 or depth[bottom, column] < np.inf):
            is_top = depth[bottom, column] < depth[top, column] < np.inf or depth[bottom, column] == np.inf
            return top if is_top else bottom, column

"""What one image shows of each actor."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import find_objects

from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Conditions, PixelClass
from reindrive_scene.geometry import BOX_EDGES, Array, Pose, box_corners, invert, transform_points
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.canvas import NEAREST_DEPTH, rasterize
from reindrive_scene.render.weather import transmittance
from reindrive_scene.state import ActorState, Weather, WorldState

MIN_PIXELS = 12
MIN_VISIBILITY = 0.1
MIN_CONTRAST = 0.1
Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels from the image's top left corner."""

_UNIT_CORNERS = box_corners(np.eye(4), (1.0, 1.0, 1.0))
_SLACK = 0.3
"""Metres by which mirrors and limbs may stick out of a box, and by which an occluder must be in front."""
_SILHOUETTE_SIDE = 40
_TORN_PIXELS, _TORN_SHARE = 1000, 0.5


@dataclass(frozen=True, kw_only=True)
class ImageLabel:
    instance: int
    box: Box
    """Around its visible pixels."""
    full_box: Box
    """Around its hidden parts too, as far as the image goes."""
    pixels: int
    visibility: float
    """The share of its outline within the image that nothing hides."""
    contrast: float = 1.0
    """The share of its contrast that fog and rain leave."""
    truncation: float
    """The share of its projected 3D box that is outside the image."""
    edited: bool
    """Most of it was drawn from a model."""
    observed: float
    """The share of its pixels that a recorded camera saw."""
    mask: list[int]
    """COCO's run lengths: down each column in turn, starting with the background."""

    @property
    def is_clear(self) -> bool:
        """Whether enough of it shows to deserve a label."""
        return self.pixels >= MIN_PIXELS and self.visibility >= MIN_VISIBILITY and self.contrast >= MIN_CONTRAST

    @property
    def is_torn(self) -> bool:
        """Whether it is large enough to show it, and so little of it was recorded that the rest is a smear."""
        return self.is_clear and self.pixels >= _TORN_PIXELS and not self.edited and self.observed < _TORN_SHARE


class Labeller:
    """Finds the actors in one camera's frames."""

    def __init__(self, actor_renderer: ActorRenderer, camera: Camera) -> None:
        self._actor_renderer, self._camera = actor_renderer, camera

    def sightings(self, state: WorldState, conditions: Conditions) -> list[ImageLabel]:
        """Every actor that has a pixel."""
        assert conditions.instances is not None and conditions.depth is not None
        assert conditions.edited is not None and conditions.unknown is not None
        if not state.actors:
            return []
        camera, camera_from_world = self._camera, invert(state.world_from_ego @ self._camera.ego_from_camera)
        poses = camera_from_world @ np.array([actor.world_from_actor for actor in state.actors])
        sizes = np.array([actor.size for actor in state.actors])[:, None]
        limits = np.tile([camera.width, camera.height], 2)
        extents = _extents(camera, poses, _UNIT_CORNERS * sizes)
        tight = np.clip(np.rint(extents), 0, limits).astype(int).tolist()
        depths = camera.depth_of(_placed(poses, _UNIT_CORNERS * sizes))
        found = []
        for index, own in enumerate(find_objects(conditions.instances, len(state.actors))):
            if own is None:
                continue
            mask, box = conditions.instances[own] == index + 1, (own[1].start, own[0].start, own[1].stop, own[0].stop)
            window = (*np.minimum(tight[index][:2], box[:2]).tolist(), *np.maximum(tight[index][2:], box[2:]).tolist())
            actor, whole = state.actors[index], _area(extents[index])
            visibility, full_box, pixels = 1.0, box, int(np.count_nonzero(mask))
            if pixels >= MIN_PIXELS and _may_be_hidden(
                index + 1, conditions, window, depths[index].min(), depths[index].max()
            ):
                visibility, full_box = self._occlusion(index + 1, actor, camera_from_world, conditions, window, box)
            modelled = np.count_nonzero(mask & conditions.edited[own])
            seen = np.count_nonzero(mask & ~(conditions.edited[own] | conditions.unknown[own]))
            sighting = ImageLabel(
                instance=index + 1,
                box=box,
                full_box=full_box,
                pixels=pixels,
                edited=bool(modelled > pixels / 2),
                observed=round(float(seen / pixels), 3),
                visibility=round(visibility, 3),
                contrast=_contrast(state.weather, conditions, own, mask),
                truncation=round(1 - _area(np.clip(extents[index], 0, limits)) / whole, 3) if whole else 1.0,
                mask=run_lengths(mask, box[0], box[1], camera.width, camera.height),
            )
            found.append(sighting)
        return found

    def _occlusion(
        self, instance: int, actor: ActorState, camera_from_world: Pose, conditions: Conditions, window: Box, box: Box
    ) -> tuple[float, Box]:
        """Draw the actor alone, and see what stands in front of it.

        A recorded actor's real outline is not quite its model's, so what is neither it nor nearer counts for nothing.
        """
        assert conditions.instances is not None and conditions.depth is not None
        left, top, right, bottom = window
        stride = 1 << (min(right - left, bottom - top) // _SILHOUETTE_SIDE).bit_length()
        part = np.s_[top:bottom:stride, left:right:stride]
        own = conditions.instances[part] == instance
        alone = self._inverse_depth_alone(actor, camera_from_world, window, stride, own.shape)
        hidden = (alone > 0) & (alone < 1 / (conditions.depth[part] + _SLACK)) & ~own
        x, y, width, height = cv2.boundingRect(hidden.view(np.uint8))
        if not width:
            return 1.0, box
        x, y = left + x * stride, top + y * stride
        right, bottom = x + (width - 1) * stride + 1, y + (height - 1) * stride + 1
        shown = int(np.count_nonzero(own))
        full_box = min(box[0], x), min(box[1], y), max(box[2], right), max(box[3], bottom)
        return shown / (shown + int(np.count_nonzero(hidden))), full_box

    def _inverse_depth_alone(
        self, actor: ActorState, camera_from_world: Pose, window: Box, stride: int, shape: tuple[int, ...]
    ) -> Array:
        """At every `stride`th pixel of a window, through whatever lens."""
        distance = float(np.linalg.norm(transform_points(camera_from_world, actor.world_from_actor[:3, 3])))
        vertices, triangles = self._actor_renderer.shape(actor, self._camera.fx / 4 / max(distance, 1))
        points = transform_points(camera_from_world, vertices)
        pixels = (self._camera.project(points) - window[:2]) / stride
        inverse_depth = np.isfinite(pixels[:, 0]) / np.maximum(self._camera.depth_of(points), 1e-3)
        drawn = np.zeros(shape, np.float32)
        rasterize(np.array([*pixels.T, inverse_depth], np.float32), triangles, drawn, np.empty(shape, np.int32))
        return drawn


def _contrast(weather: Weather, conditions: Conditions, window: tuple[slice, slice], mask: Array) -> float:
    if weather.is_clear:
        return 1.0
    return round(float(transmittance(weather, conditions, window)[mask].mean()), 3)


def _may_be_hidden(instance: int, conditions: Conditions, window: Box, nearest: float, farthest: float) -> bool:
    """A quick look for anything in front of an actor's box. Only a crest, well before it, lets the ground hide it."""
    assert conditions.instances is not None and conditions.depth is not None and conditions.classes is not None
    left, top, right, bottom = window
    stride = max(min(right - left, bottom - top) // _SILHOUETTE_SIDE, 1)
    part = np.s_[top:bottom:stride, left:right:stride]
    limits = np.where(conditions.classes[part] == np.uint8(PixelClass.GROUND), 0.7 * nearest, farthest - _SLACK)
    return bool(((conditions.depth[part] < limits) & (conditions.instances[part] != instance)).any())


def run_lengths(mask: Array, left: int, top: int, width: int, height: int) -> list[int]:
    """COCO's encoding of an image that is empty but for `mask`, whose corner is at `left` and `top`."""
    rows, columns = mask.shape
    padded = np.zeros((columns, rows + 2), bool)
    padded[:, 1:-1] = mask.T
    column, row = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), rows + 1)
    changes = (column + left) * height + row + top
    return list(np.diff(np.concatenate([[0], changes, [width * height]])).tolist())


def _placed(camera_from_actors: Array, points: Array) -> Array:
    return np.asarray(points @ camera_from_actors[:, :3, :3].transpose(0, 2, 1) + camera_from_actors[:, None, :3, 3])


def _extents(camera: Camera, camera_from_actors: Array, corners: Array) -> Array:
    """(N, 4) image boxes around the parts of 3D boxes that the lens can take in; inside out if it takes none."""
    corners = _placed(camera_from_actors, corners)
    start, end = corners[:, BOX_EDGES[:, 0]], corners[:, BOX_EDGES[:, 1]]
    # A lens bends the edges, so they are followed. Each also has the point at which it passes behind the camera.
    crosses = (start[..., 2] < NEAREST_DEPTH) != (end[..., 2] < NEAREST_DEPTH)
    crossing = crosses * (1.001 * NEAREST_DEPTH - start[..., 2]) / np.where(crosses, end[..., 2] - start[..., 2], 1)
    shares = np.dstack([crossing, np.broadcast_to(np.linspace(0, 1, 9), (*crossing.shape, 9))])[..., None]
    points = (start[:, :, None] + shares * (end - start)[:, :, None]).reshape(len(corners), -1, 3)
    pixels = camera.project(points) + 0.5
    valid = np.isfinite(pixels) & (camera.depth_of(points) >= NEAREST_DEPTH)[..., None]
    return np.hstack([np.where(valid, pixels, 1e9).min(axis=1), np.where(valid, pixels, -1e9).max(axis=1)])


def _area(box: Array) -> float:
    return float(max(box[2] - box[0], 0) * max(box[3] - box[1], 0))

"""Draw the fitted model from one viewpoint."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reindrive_scene.camera import GLOBAL_SHUTTER, Camera
from reindrive_scene.gaussians import SKY, Gaussians, aligned
from reindrive_scene.geometry import Array, Pose, invert
from reindrive_scene.render.splatting.footprints import TILE, Viewpoint, project_groups, visible_groups
from reindrive_scene.render.splatting.tiles import PLANES, SIDE, TileLists, blend_tiles, sort_into_tiles
from reindrive_scene.render.splatting.vectors import optics_of
from reindrive_scene.support.lanes import LANES
from reindrive_scene.support.threads import THREADS, f32, in_bands, threaded

BLUR = 0.2
"""The variance that every splat gains, in the pixels of the images that were fitted."""


def viewpoint_of(
    model: Gaussians,
    camera: Camera,
    world_from_camera: Pose,
    bodies: Sequence[int] | Array,
    world_from_bodies: Array,
    *,
    magnification: float = 1.0,
    shutter: Array = GLOBAL_SHUTTER,
) -> Viewpoint:
    """The `bodies` get the slots from 1. `magnification` is the camera's focal length over the fitted images'."""
    slots = np.zeros(len(model.bodies), np.int32)
    slots[bodies] = np.arange(1, len(bodies) + 1)
    poses = np.zeros((len(bodies) + 1, 3, 4), np.float32)
    poses[1:] = (invert(world_from_camera) @ world_from_bodies)[:, :3]
    poses[slots[SKY], :, 3] = 0
    return Viewpoint(optics_of(camera, shutter), f32(BLUR * max(magnification, 1) ** 2), slots, poses)


class Scratch:
    """Arrays that are used again by name, as the first touch of fresh memory costs as much as drawing does."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def __call__(self, name: str, *shape: int) -> Array:
        size = int(np.prod(shape))
        if len(self._arrays.get(name, ())) < max(size, 1):
            self._arrays[name] = aligned(size + size // 4 + 1)
        return self._arrays[name][:size].reshape(shape)


class ScratchPerThread(Scratch, threading.local):
    pass


@dataclass(frozen=True, eq=False)
class Drawing:
    """It lives in a `Scratch`, until that is drawn with again."""

    planes: Array
    """See `tiles.PLANES`. They are padded to whole tiles."""
    groups: Array
    pages: Array
    """Of each of the `groups`, which have sixteen `splats` each."""
    splats: Array
    lists: TileLists


def draw_gaussians(model: Gaussians, viewpoint: Viewpoint, scratch: Scratch, *, labelled: bool = True) -> Drawing:
    groups, pages = visible_groups(model.pages, viewpoint)
    count = len(groups) * LANES
    splats, distances = scratch("splats", count + 1, LANES), scratch("distances", count)
    tiles = scratch("tiles", 2, count).view(np.int32)

    def project(start: int, stop: int) -> None:
        project_groups(model.groups, model.pages, viewpoint, groups, pages, start, stop, splats, distances, tiles)

    in_bands(project, len(groups))
    rows, columns = -(-viewpoint.optics.height // TILE), -(-viewpoint.optics.width // TILE)
    lists = sort_into_tiles(distances, tiles, rows, columns)
    planes = scratch("planes", PLANES, rows * TILE, columns * TILE)

    def blend(share: int) -> None:
        blocks = aligned(SIDE * SIDE, PLANES, LANES)
        blend_tiles(splats, lists, np.arange(share, rows * columns, THREADS), labelled, blocks, planes)

    list(threaded(blend, range(THREADS)))
    return Drawing(planes, groups, pages, splats, lists)

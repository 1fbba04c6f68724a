"""What each view asks of the model: its colours, and its depth as far as that can be trusted."""

import cv2
import numpy as np

from reindrive_scene.build.fitting.loss import ANCHOR, OF_ACTOR, OF_STREET, SUBJECT, USED, Target
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array
from reindrive_scene.render.canvas import Canvas, draw_ground
from reindrive_scene.render.projection import FAR, unproject
from reindrive_scene.render.seeding.agreement import KeyViews
from reindrive_scene.render.seeding.pixels import figure_owners
from reindrive_scene.render.seeding.sky import SKY_DISTANCE
from reindrive_scene.render.splats import draw_cloud
from reindrive_scene.render.splatting.footprints import TILE
from reindrive_scene.scene import Scene
from reindrive_scene.support.threads import threaded
from reindrive_scene.views import EGO, View

MEASURED, CONFIRMED, SKY = 255, 80, 40
"""The weight of a depth that the LiDAR gave, of one that only the images agree on, and of the sky's."""
COARSE = 4


class Targets:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._keys = scene, KeyViews(scene.views)
        self._subjects = np.where(figure_owners(scene), np.arange(1 << 16) % OF_ACTOR, OF_ACTOR).astype(np.uint8)
        map_cameras = {view.camera: view.map_camera for view in scene.views}
        self._radii = {camera: _radii(map_camera) for camera, map_camera in map_cameras.items()}
        self._pixels = list(threaded(self._pixels_of, scene.views))

    def __getitem__(self, index: int) -> Target:
        # Depth is unpacked each time, as it would nearly double the memory.
        view = self._scene.views[index]
        return Target(self._pixels[index], _padded(_inverse_depth(view)), self._radii[view.camera])

    def figure_marks(self, bodies: Array) -> Array:
        """As `backpropagate` takes them."""
        return self._subjects[bodies["actor"]] - np.float32(OF_ACTOR)

    def _pixels_of(self, view: View) -> Array:
        height, width = view.owners.shape
        pixels, used = np.zeros((SUBJECT + 1, *self._radii[view.camera].shape), np.uint8), view.owners != EGO
        pixels[:USED, :height, :width] = view.image(view.map_camera).transpose(2, 0, 1)
        pixels[USED, :height, :width] = used
        pixels[ANCHOR, :height, :width] = _anchors(self._scene, self._keys, view, _inverse_depth(view)) * used
        pixels[SUBJECT, :height, :width] = np.where(view.inside_actor, self._subjects[view.owners], OF_STREET)
        return pixels


def _inverse_depth(view: View) -> Array:
    return np.maximum(view.inverse_depth, FAR, dtype=np.float32)


def _anchors(scene: Scene, keys: KeyViews, view: View, inverse_depth: Array) -> Array:
    floor, points = (Canvas.blank(view.map_camera, view.world_from_camera, shutter=view.shutter) for _ in range(2))
    draw_ground(floor, scene.ground)
    draw_cloud(points, scene.cloud, ground=False)
    scanned = np.maximum(floor.inverse_depth * (floor.inverse_depth > 1 / 60), points.inverse_depth)
    measured = (np.abs(scanned - inverse_depth) < 0.03 * inverse_depth) | view.shows_actor

    samples = unproject(view.map_camera, inverse_depth, view.shutter)[:, COARSE // 2 :: COARSE, COARSE // 2 :: COARSE]
    agreed = keys.agreement(view, view.world_from_camera.astype(np.float32) @ samples.reshape(4, -1)).confirmed
    confirmed = cv2.resize(agreed.reshape(samples.shape[1:]).view(np.uint8), inverse_depth.shape[::-1]) > 0
    weights = np.select([measured, inverse_depth < 1 / SKY_DISTANCE, confirmed], [MEASURED, SKY, CONFIRMED], 0)
    # Outlines are too wide in the maps, so the images alone place them.
    step = cv2.morphologyEx(inverse_depth, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    on_ground = cv2.erode((inverse_depth < 1.02 * floor.inverse_depth).view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    return weights * ((step < 0.2 * inverse_depth + 0.002) | on_ground)


def _radii(camera: Camera) -> Array:
    return _padded(np.square(camera.rays).sum(axis=0) / np.float32(camera.corner))


def _padded(plane: Array) -> Array:
    return np.pad(plane, [(0, -side % TILE) for side in plane.shape])

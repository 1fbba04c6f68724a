"""Depth and classes for what no camera saw, and so the fitted model lacks: from the LiDAR's points and the ground."""

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.gaussians import Role
from reindrive_scene.geometry import Array, Pose
from reindrive_scene.render.canvas import Canvas, draw_ground
from reindrive_scene.render.projection import FAR
from reindrive_scene.render.splats import draw_cloud
from reindrive_scene.render.splatting.footprints import ROLES
from reindrive_scene.render.splatting.tiles import CLEAR, LABELS, MEDIAN_DEPTH
from reindrive_scene.scene import Scene
from reindrive_scene.support.threads import lean_kernel

PIXELS = 16_000
THINNEST = 0.3
"""With less opacity than this, a pixel is a gap in the model."""
SURE_GROUND = 40.0
"""Metres. What is twice as far as ground that the LiDAR saw within this distance is only showing through a gap."""


def backstop_of(scene: Scene, camera: Camera, world_from_camera: Pose) -> tuple[Array, Array, Array]:
    """The inverse depths of the ground, of what stands on it, and of the ground where it is sure, on a coarse grid."""
    scale = min(np.sqrt(PIXELS / camera.width / camera.height), 1)
    coarse = camera.stretched(max(round(camera.width * scale), 1), max(round(camera.height * scale), 2))
    floor, standing = Canvas.blank(coarse, world_from_camera), Canvas.blank(coarse, world_from_camera)
    is_seen = draw_ground(floor, scene.ground) & (floor.inverse_depth > 1 / SURE_GROUND)
    sure = cv2.erode(floor.inverse_depth * is_seen, np.ones((3, 3), np.uint8))
    draw_cloud(standing, scene.cloud, ground=False)
    closed = cv2.morphologyEx(standing.inverse_depth, cv2.MORPH_CLOSE, np.ones((3, 5), np.uint8))
    # The median rounds off the grid's steps, which would show in the outline of whatever fills a gap.
    rounded = cv2.medianBlur(
        cv2.resize(cv2.medianBlur(closed, 3), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST), 5
    )
    return cv2.resize(floor.inverse_depth, rounded.shape[::-1]), rounded, cv2.resize(sure, rounded.shape[::-1])


@lean_kernel
def fill_gaps(planes: Array, height: int, width: int, floor: Array, standing: Array, sure: Array) -> None:
    rows, step = len(floor), floor.shape[1] / width
    for row in range(height):
        down = (row + 0.5) * rows / height
        above = min(max(int(down - 0.5), 0), rows - 2)
        for column in range(width):
            across = int((column + 0.5) * step)
            if planes[MEDIAN_DEPTH, row, column] < 0.5 * sure[int(down), across]:
                planes[CLEAR, row, column] = 1
            if planes[CLEAR, row, column] > 1 - THINNEST:
                upper, lower = floor[above, across], floor[above + 1, across]
                ground, wall = upper + (down - 0.5 - above) * (lower - upper), standing[int(down), across]
                role = Role.SOLID if wall > max(ground, 0) else Role.GROUND if ground > 1e-3 else Role.SKY
                planes[MEDIAN_DEPTH, row, column] = FAR if role == Role.SKY else max(ground, wall)
                planes[LABELS, row, column] = ROLES + role.value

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


def backstop_of(scene: Scene, camera: Camera, world_from_camera: Pose) -> tuple[Array, Array]:
    """The inverse depths of the ground and of what stands on it, on a coarse grid."""
    scale = min(np.sqrt(PIXELS / camera.width / camera.height), 1)
    coarse = camera.stretched(max(round(camera.width * scale), 1), max(round(camera.height * scale), 2))
    floor, standing = Canvas.blank(coarse, world_from_camera), Canvas.blank(coarse, world_from_camera)
    draw_ground(floor, scene.ground)
    draw_cloud(standing, scene.cloud, ground=False)
    closed = cv2.morphologyEx(standing.inverse_depth, cv2.MORPH_CLOSE, np.ones((3, 5), np.uint8))
    # The median rounds off the grid's steps, which would show in the outline of whatever fills a gap.
    rounded = cv2.medianBlur(
        cv2.resize(cv2.medianBlur(closed, 3), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST), 5
    )
    return cv2.resize(floor.inverse_depth, rounded.shape[::-1]), rounded


@lean_kernel
def fill_gaps(planes: Array, height: int, width: int, floor: Array, standing: Array) -> None:
    rows, columns = floor.shape
    for row in range(height):
        down = (row + 0.5) * rows / height
        above = min(max(int(down - 0.5), 0), rows - 2)
        for column in range(width):
            if planes[CLEAR, row, column] > 1 - THINNEST:
                across = int((column + 0.5) * columns / width)
                upper, lower = floor[above, across], floor[above + 1, across]
                ground, wall = upper + (down - 0.5 - above) * (lower - upper), standing[int(down), across]
                role = Role.SOLID if wall > max(ground, 0) else Role.GROUND if ground > 1e-3 else Role.SKY
                planes[MEDIAN_DEPTH, row, column] = FAR if role == Role.SKY else max(ground, wall)
                planes[LABELS, row, column] = ROLES + role.value

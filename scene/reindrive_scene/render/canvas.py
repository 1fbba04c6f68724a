"""The depth buffer that the street, the points and the actors are all drawn into."""

import functools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reindrive_scene.camera import GLOBAL_SHUTTER, Camera
from reindrive_scene.geometry import Array, Pose, invert, pose
from reindrive_scene.ground import Ground
from reindrive_scene.render.projection import project_points
from reindrive_scene.support.threads import kernel

NEAREST_DEPTH = 0.1
_NO_COLOUR = np.zeros((0, 0, 3), np.uint8)


@dataclass(eq=False)
class Canvas:
    """One camera's picture while it is being made."""

    camera: Camera
    world_from_camera: Pose
    inverse_depth: Array
    """float32; zero where nothing has been drawn, and larger is nearer."""
    instances: Array
    """uint16."""
    rgb: Array | None
    """uint8; None when only geometry is wanted."""
    shutter: Array

    @classmethod
    def blank(
        cls, camera: Camera, world_from_camera: Pose, *, colour: bool = False, shutter: Array = GLOBAL_SHUTTER
    ) -> "Canvas":
        shape = (camera.height, camera.width)
        rgb = np.zeros((*shape, 3), np.uint8) if colour else None
        return cls(camera, world_from_camera, np.zeros(shape, np.float32), np.zeros(shape, np.uint16), rgb, shutter)

    def copy(self) -> "Canvas":
        rgb = None if self.rgb is None else self.rgb.copy()
        return replace(self, inverse_depth=self.inverse_depth.copy(), instances=self.instances.copy(), rgb=rgb)

    @cached_property
    def camera_from_world(self) -> Pose:
        return invert(self.world_from_camera)

    def projector(self, world_from_points: Pose | None = None) -> Array:
        camera_from_world = self.camera_from_world
        camera_from_points = camera_from_world if world_from_points is None else camera_from_world @ world_from_points
        return self.camera.projector(camera_from_points, self.shutter)

    @property
    def planes(self) -> tuple[Array, Array, Array]:
        """Inverse depth, instances and colour, for a kernel. The last is empty when only geometry is wanted."""
        return self.inverse_depth, self.instances, _NO_COLOUR if self.rgb is None else self.rgb


def draw_ground(canvas: Canvas, ground: Ground) -> Array:
    """Draw its depth, finely near the camera and out to the horizon. Returns where it shows `seen` ground."""
    forward = canvas.world_from_camera[:3, 2]
    is_level = abs(forward[2]) < 0.3 and abs(canvas.world_from_camera[2, 0]) < 0.2
    xy, triangles = _fan(round(math.atan(canvas.camera.spread) + 0.3, 1) if is_level else math.pi)
    xy = xy @ pose(yaw=math.atan2(forward[1], forward[0]))[:2, :2].T + canvas.world_from_camera[:2, 3]
    vertices = project_points(canvas.projector(), np.column_stack([xy, ground.height(xy)]))
    faces = np.full(canvas.inverse_depth.shape, -1, np.int32)
    rasterize(vertices, triangles, canvas.inverse_depth, faces)
    return np.append(ground.seen(xy).take(triangles[:, 0]), False).take(faces)


@kernel
def rasterize(projected: Array, triangles: Array, inverse_depth: Array, faces: Array) -> None:
    """Draw (T, 3) int32 triangles of `project`ed vertices, writing each one's number into `faces` where it is nearest.

    A triangle with a corner nearer than `NEAREST_DEPTH` is dropped, not clipped, so keep triangles small.
    """
    height, width = inverse_depth.shape
    for face in range(len(triangles)):
        a, b, c = triangles[face, 0], triangles[face, 1], triangles[face, 2]
        wa, wb, wc = projected[2, a], projected[2, b], projected[2, c]
        if min(wa, wb, wc) <= 0 or max(wa, wb, wc) > 1 / NEAREST_DEPTH:
            continue
        ua, ub, uc = np.float64(projected[0, a]), np.float64(projected[0, b]), np.float64(projected[0, c])
        va, vb, vc = np.float64(projected[1, a]), np.float64(projected[1, b]), np.float64(projected[1, c])
        left, right = np.ceil(max(min(ua, ub, uc), 0.0)), np.floor(min(max(ua, ub, uc), width - 1.0))
        top, bottom = np.ceil(max(min(va, vb, vc), 0.0)), np.floor(min(max(va, vb, vc), height - 1.0))
        area = (ub - ua) * (vc - va) - (uc - ua) * (vb - va)
        if not (left <= right and top <= bottom and abs(area) > 1e-9):
            continue
        b_u, b_v, c_u, c_v = (vc - va) / area, (ua - uc) / area, (va - vb) / area, (ub - ua) / area
        for row in range(int(top), int(bottom) + 1):
            for column in range(int(left), int(right) + 1):
                share_b = (column - ua) * b_u + (row - va) * b_v
                share_c = (column - ua) * c_u + (row - va) * c_v
                if min(share_b, share_c, 1 - share_b - share_c) >= -1e-6:
                    inverse_z = wa + share_b * (wb - wa) + share_c * (wc - wa)
                    if inverse_z > inverse_depth[row, column]:
                        inverse_depth[row, column] = inverse_z
                        faces[row, column] = face


def _grid_triangles(rows: int, columns: int) -> Array:
    """The triangles of a grid of vertices stored row by row."""
    first = (np.arange(rows - 1)[:, None] * columns + np.arange(columns - 1)).reshape(-1, 1)
    return (first + np.array([0, 1, columns, 1, columns + 1, columns])).reshape(-1, 3).astype(np.int32)


@functools.cache
def _fan(half_angle: float) -> tuple[Array, Array]:
    radii = np.concatenate([np.linspace(0, 2.5, 6)[:-1], np.geomspace(2.5, 60, 64), np.geomspace(66, 3000, 12)])
    angles = np.linspace(-half_angle - 0.05, half_angle + 0.05, int(half_angle * 45) + 8)
    xy = radii[:, None, None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    return xy.reshape(-1, 2), _grid_triangles(len(radii), len(angles))

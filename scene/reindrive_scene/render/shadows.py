"""Soft shadows where actors hide the sky from the ground."""

import math

import numpy as np

from reindrive_scene.geometry import Array, box_corners, invert
from reindrive_scene.render.canvas import NEAREST_DEPTH, Canvas
from reindrive_scene.render.projection import project_points
from reindrive_scene.state import ActorState, Kind
from reindrive_scene.support.threads import kernel

_SHADES = {
    Kind.PEDESTRIAN: (0.85, 0.62),
    Kind.CYCLIST: (0.35, 0.66),
    Kind.MOTORCYCLE: (0.4, 0.78),
    Kind.OBSTACLE: (0.9, 0.7),
}
"""The share of its box's width that an actor darkens, and by how much."""
_VEHICLE_SHADE = (0.98, 0.94)


def draw_shadow(canvas: Canvas, actor: ActorState) -> None:
    if canvas.rgb is None:
        return
    solid, darkness = _SHADES.get(actor.kind, _VEHICLE_SHADE)
    pose = actor.world_from_actor
    corners = box_corners(pose, actor.size)
    centre, lowest = corners.mean(axis=0), float(corners[:, 2].min())
    # The outline from above, as a rectangle along whichever of the box's axes lies longest on the ground.
    spans = pose[:2, :3] * actor.size
    along = spans[:, np.argmax(np.hypot(*spans))]
    along = along / np.hypot(*along)
    axes = np.array([[along[0], along[1], 0], [-along[1], along[0], 0], [0, 0, 1]])
    halves = np.abs((corners - centre) @ axes[:2].T).max(axis=0) * (
        1.3 if actor.kind is Kind.PEDESTRIAN else 0.97,
        solid,
    )
    shadow_from_world = np.eye(4)
    shadow_from_world[:3] = np.hstack([axes, -axes @ [[centre[0]], [centre[1]], [lowest]]])
    # Heights are taken from the face that it rests on, so that a slope counts as level ground.
    face = pose[:3, np.argmax(np.abs(pose[2, :3]))]
    if abs(face[2]) > 0.97:
        up = face * np.sign(face[2])
        shadow_from_world[2] = [*up, -(corners @ up).min()]
    blur = min(0.12 + 0.1 * min(halves) + 0.04 * float(np.ptp(corners[:, 2])), 0.35)
    if actor.kind.is_vehicle and pose[2, 2] < 0.7:
        # A roof or a flank curves away from the ground, so light gets in under its edges.
        halves, blur = halves * 0.85, blur * 1.5
    reach = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 0.1)]) * [*(halves + 4 * blur + 0.6), 3]
    u, v, inverse_z = project_points(canvas.projector(invert(shadow_from_world)), reach)
    if (inverse_z <= 0).all():
        return
    height, width = canvas.inverse_depth.shape
    bounds = np.array([0, 0, width, height])
    if (inverse_z > 0).all() and inverse_z.max() < 1 / NEAREST_DEPTH:
        bounds = np.clip([u.min() - 2, v.min() - 2, u.max() + 3, v.max() + 3], 0, [width, height] * 2).astype(np.int64)
    shadow_from_camera = (shadow_from_world @ canvas.world_from_camera).astype(np.float32)
    shape = np.array([*halves, blur, darkness], np.float32)
    _darken(canvas.camera.rays, canvas.inverse_depth, shadow_from_camera, shape, bounds, canvas.rgb)


@kernel
def _darken(
    rays: Array, inverse_depth: Array, shadow_from_camera: Array, shape: Array, bounds: Array, rgb: Array
) -> None:
    (xa, xb, xc, xd), (ya, yb, yc, yd), (za, zb, zc, zd) = (
        shadow_from_camera[0],
        shadow_from_camera[1],
        shadow_from_camera[2],
    )
    length, width, blur, darkness = shape
    for row in range(bounds[1], bounds[3]):
        for column in range(bounds[0], bounds[2]):
            if inverse_depth[row, column] <= 0:
                continue
            a, b, depth = rays[0, row, column], rays[1, row, column], 1 / inverse_depth[row, column]
            gap = -((za * a + zb * b + zc) * depth + zd)
            x = abs((xa * a + xb * b + xc) * depth + xd) - length
            y = abs((ya * a + yb * b + yc) * depth + yd) - width
            soft = blur + 0.25 * max(gap, 0)
            if not (-0.4 < gap < 3 and max(x, y) < 4 * soft):
                continue
            corner = min(0.3, width)
            away = math.sqrt(max(x + corner, 0) ** 2 + max(y + corner, 0) ** 2) + min(max(x, y) + corner, 0) - corner
            core, rim = min(max(0.55 - away / (1.6 * soft), 0), 1), min(max(1 - away / (4 * soft), 0), 1)
            shade = darkness * (0.8 * core * core * (3 - 2 * core) + 0.2 * rim * rim)
            shade *= min(2 + 5 * gap, 1) * min(1.1 - gap * (1.1 / 3), 1)
            for channel in range(3):
                rgb[row, column, channel] = int(rgb[row, column, channel] * (1 - shade) + 0.5)

"""Where a vehicle's lamps are, as points on its surface. Tail lamps are found by their colour."""

from dataclasses import dataclass

import numpy as np

from reindrive_scene.assets.mesh import ActorModel
from reindrive_scene.geometry import Array, unit
from reindrive_scene.render.canvas import rasterize
from reindrive_scene.state import Lights

SPACING = 0.015
"""Metres between a lamp's points, seen from its end of the vehicle."""
_TAIL_LAMP_AREAS = (0.015, 0.4)
"""Square metres of red. Less is a reflector, and more is paint."""


@dataclass(frozen=True, eq=False)
class Lamp:
    points: Array
    normals: Array
    areas: Array
    """Square metres of lit surface that each point stands for."""


@dataclass(frozen=True, eq=False)
class _VehicleEnd:
    """The surface of a model as seen from behind or from ahead."""

    points: Array
    normals: Array
    colours: Array

    @classmethod
    def of(cls, model: ActorModel, sign: int) -> "_VehicleEnd":
        mesh, (length, width, height) = model.levels[0], model.size
        x, y, z = mesh.vertices[-1].T
        screen = np.array([(y + width / 2) / SPACING, z / SPACING, 1 + sign * x / (2 * length)], np.float32)
        shape = int(min(height, 4) / SPACING) + 1, int(min(width, 4) / SPACING) + 1
        nearest, faces = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
        rasterize(screen, mesh.triangles, nearest, faces)
        rows, columns = np.nonzero(nearest > 1 + 0.25 - min(0.2 * length, 0.8) / (2 * length))
        faces = faces[rows, columns]
        corners = mesh.triangles[faces]
        # Each corner weighs as much as the triangle that the point makes with the other two.
        u, v = screen[0][corners] - columns[:, None], screen[1][corners] - rows[:, None]
        weights = np.abs(np.roll(u, 1, 1) * np.roll(v, 2, 1) - np.roll(u, 2, 1) * np.roll(v, 1, 1)) + 1e-9
        weights /= weights.sum(axis=1, keepdims=True)
        points = (weights[:, None] @ mesh.vertices[-1][corners])[:, 0]
        return cls(points, unit(mesh.face_normals[-1][faces]), model.colours_at(faces, weights).astype(np.float32))

    def spot(self, y: float, z: float, half_width: float, half_height: float) -> Array:
        """How much of each point lies in a rounded oblong on either side."""
        across, up = (np.abs(self.points[:, 1]) - y) / half_width, (self.points[:, 2] - z) / half_height
        return np.clip(2 - 2 * (across**4 + up**4) ** 0.5, 0, 1)

    def lamp(self, shares: Array) -> Lamp:
        square = np.abs(self.normals[:, 0])
        lit = (shares > 0.05) & (square > 0.25)
        return Lamp(self.points[lit], self.normals[lit], shares[lit] * SPACING**2 / square[lit])


def lamps_of(model: ActorModel) -> list[tuple[Lights, Lamp]]:
    rear, front = _VehicleEnd.of(model, -1), _VehicleEnd.of(model, 1)
    _, width, height = model.size
    half, is_narrow = width / 2, width < 1.2
    tail = _red_lamps(rear, model, is_narrow)
    if tail is None:
        level = min(0.58 * height, 1.0)
        tail = rear.spot(0, 0.53 * height, 0.09, 0.05) if is_narrow else rear.spot(0.76 * half, level, 0.15, 0.06)
    y, z = (tail @ np.abs(rear.points[:, 1:]) / max(tail.sum(), 1e-6)).tolist()
    has_third = not is_narrow and height < 2.4
    brake = np.maximum(tail, has_third * rear.spot(0, 0.93 * height, 0.15, 0.018))
    level = min((0.56 if is_narrow else 0.48) * height, 0.9)
    lamps = [
        (Lights.BRAKE, rear.lamp(brake)),
        (Lights.REVERSE, rear.lamp(rear.spot(0.82 * y, z - 0.02, 0.06, 0.03))),
        (Lights.HEAD, front.lamp(front.spot(0 if is_narrow else 0.7 * half, level, 0.12, 0.055))),
    ]
    amber = (rear, rear.spot(y + 0.05, z - 0.02, 0.12, 0.06)), (front, front.spot(0.88 * half, level, 0.1, 0.05))
    if is_narrow:
        amber = amber[0], (front, front.spot(0.12, level, 0.06, 0.05))
    for light, side in ((Lights.LEFT, 1), (Lights.RIGHT, -1)):
        lamps += [(light, end.lamp(shares * (side * end.points[:, 1] > 0))) for end, shares in amber]
    return lamps


def _red_lamps(rear: _VehicleEnd, model: ActorModel, is_narrow: bool) -> Array | None:
    _, y, z = np.abs(rear.points.T)
    zone = (z > min(0.38 * model.size[2], 0.6)) & (z < 0.8 * model.size[2]) & (is_narrow | (y > 0.2 * model.size[1]))
    if not zone.any():
        return None
    red, green, blue = rear.colours.T
    redness = red / (green + blue + 10)
    least = max(0.65, 1.35 * float(np.median(redness[zone])))
    shares = zone * np.clip((redness / least - 1) * 4, 0, 1)
    on_each_side = [shares[side * rear.points[:, 1] > 0].sum() * SPACING**2 for side in (1, -1)]
    return shares if _TAIL_LAMP_AREAS[0] < 2 * min(on_each_side) and sum(on_each_side) < _TAIL_LAMP_AREAS[1] else None

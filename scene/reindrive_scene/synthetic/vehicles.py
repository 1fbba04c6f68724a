"""Cars: a body lofted through rounded cross-sections, painted from four sides, on four wheels."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from reindrive_scene.geometry import Array, Size, pose
from reindrive_scene.synthetic.meshes import TracedMesh, face_normals, join, lathe, sheet
from reindrive_scene.synthetic.painting import GLASS, Finish, Painting, matt

_PAINT: Finish = (1.0, 1.0, 1.0, 1.0, 0.75)
_SEAM: Finish = (0.5, 0.5, 0.5, 1.0, 0.2)
_TRIM = matt(0.09)
_CHROME: Finish = (0.8, 0.8, 0.82, 0.0, 1.0)
_RED: Finish = (0.72, 0.04, 0.05, 0.0, 0.5)
_SILL = 0.22


@dataclass(frozen=True)
class BodyStyle:
    """A body style. Positions along it are in metres from its middle."""

    size: Size
    belt: float
    """The height at which the windows begin."""
    cabin: tuple[float, float, float, float]
    """The foot and head of the rear window, then the head and foot of the windscreen."""
    wheel: float
    axle: float

    def deck(self, x: Array) -> Array:
        """The height of the boot, the belt line and the bonnet."""
        end = self.size[0] / 2
        stations = [-end, -end + 0.05, -end + 0.16, self.cabin[3], end - 0.45, end - 0.12, end]
        return self.belt + np.interp(x, stations, [-0.3, -0.05, 0.03, 0, -0.11, -0.21, -0.36])

    def roof(self, x: Array) -> Array:
        rise = np.interp(x, self.cabin, [0, 1, 1, 0])
        crown = 1 - 0.07 * ((x - np.mean(self.cabin[1:3])) / (self.cabin[2] - self.cabin[1]) * 2).clip(-1, 1) ** 2
        return self.deck(x) + rise * crown * (self.size[2] - self.deck(x))


BODIES = {
    "saloon": BodyStyle((4.6, 1.82, 1.45), 0.96, (-1.75, -0.95, 0.3, 1.1), 0.33, 1.38),
    "hatchback": BodyStyle((4.15, 1.78, 1.48), 0.97, (-1.93, -1.45, 0.25, 1.05), 0.32, 1.28),
    "suv": BodyStyle((4.65, 1.9, 1.68), 1.1, (-2.18, -1.8, 0.35, 1.05), 0.37, 1.38),
    "van": BodyStyle((5.1, 1.98, 2.05), 1.2, (-2.42, -2.27, 1.0, 1.7), 0.35, 1.6),
}


@cache
def vehicle_mesh(style: str) -> TracedMesh:
    body = BODIES[style]
    shell = _shell(body)
    width = body.size[1]
    x, y, z = np.moveaxis(shell.corners / body.size, -1, 0)
    facing = face_normals(shell.corners)
    middle = shell.corners.mean(axis=1)
    # The windows slope, so they are painted from the ends even where they face more up than along.
    weights = np.where(middle[:, 2:] > body.belt, (3.5, 1.3, 1.0), (1.3, 1.0, 1.0))
    view = np.abs(facing * weights).argmax(axis=1)
    views = np.where(view == 0, np.where(middle[:, 0] > 0, "front", "rear"), np.where(view == 1, "side", "top"))
    uv = np.stack([np.where(view[:, None] == 1, x + 0.5, 0.5 + y * np.sign(x)), 1 - z], axis=-1).clip(0.002, 0.998)
    textures = np.array([f"{style}_{name}" if name != "top" else "paint" for name in views], dtype=object)
    wheels = [
        _wheel(body.wheel).moved(pose(along, side * (width / 2 - 0.24), body.wheel, roll=-side * math.pi / 2))
        for along in (-body.axle, body.axle)
        for side in (-1, 1)
    ]
    return join([replace(shell, uv=uv, textures=textures), *wheels])


def _shell(body: BodyStyle) -> TracedMesh:
    end, half = body.size[0] / 2, body.size[1] / 2 - 0.01
    ends = end - np.array([0, 0.05, 0.16, 0.45])
    x = np.unique(np.concatenate([-ends, ends, body.cabin, np.linspace(*body.cabin[1:3], 5)]).round(2))
    x = x.clip(-end, end)
    deck, roof = body.deck(x), body.roof(x)
    cabin = roof - deck
    floor = _SILL + np.interp(np.abs(x), [end - 0.45, end - 0.05, end], [0, 0.07, 0.16])
    breadth = half * np.interp(np.abs(x), [0, end - 0.45, end - 0.16, end - 0.05, end], [1, 0.99, 0.95, 0.89, 0.78])
    eaves = breadth * 0.92 - 0.33 * np.minimum(cabin, 0.5)
    section = [
        (0 * x, floor),
        (0.9 * breadth, floor),
        (0.98 * breadth, floor + 0.06),
        (breadth, (floor + deck) / 2),
        (0.99 * breadth, deck - 0.13),
        (0.95 * breadth, deck - 0.06),
        (eaves, roof - 0.04 - 0.06 * cabin),
        (0.86 * eaves, roof - 0.015),
        (0 * x, roof),
    ]
    ring = section + [(-y, z) for y, z in section[-2::-1]]
    points = np.array([np.column_stack([x, y, z]) for y, z in ring])
    caps = points[:, [0, -1]] * (1, 0, 1)
    caps[..., 2] = caps[..., 2].mean(axis=0)
    points = np.concatenate([caps[:, :1], points, caps[:, 1:]], axis=1)
    return sheet(points, points[..., :2], "paint", smooth=True)


def _wheel(radius: float) -> TracedMesh:
    tread = lathe([(0, 0), (radius, 0), (radius, 0.2), (0.92 * radius, 0.24)], "wheel", sides=16)
    face = lathe([(0.92 * radius, 0.24), (0, 0.241)], "wheel", sides=16)
    rubber = replace(tread, uv=np.full_like(tread.uv, 0.03))
    return join([rubber, replace(face, uv=face.corners[..., :2] / (2 * radius) + 0.5)])


def vehicle_textures() -> dict[str, Array]:
    paintings = {"paint": Painting((1, 1), (0, 0, 1, 1), _PAINT), "wheel": _wheel_face()}
    for style, body in BODIES.items():
        paintings |= {f"{style}_side": _side(body), f"{style}_rear": _rear(body), f"{style}_front": _front(body)}
    return {name: painting.finished() for name, painting in paintings.items()}


def _wheel_face() -> Painting:
    painting = Painting((64, 64), (-1, -1, 1, 1), matt(0.1))
    painting.oval(0, 0, 0.66, 0.66, matt(0.75))
    painting.oval(0, 0, 0.57, 0.57, matt(0.08))
    for angle in np.arange(5) * math.tau / 5:
        painting.line([(0, 0), (0.58 * math.cos(angle), 0.58 * math.sin(angle))], matt(0.75), 4)
    return painting


def _side(body: BodyStyle) -> Painting:
    end, height = body.size[0] / 2, body.size[2]
    painting = Painting((256, 128), (-end, 0, end, height), _PAINT)
    painting.shade(np.interp(np.linspace(height, 0, 128), [0.2, 0.5, body.belt - 0.15], [0.62, 0.85, 1])[:, None])
    rear_foot, rear_head, front_head, front_foot = body.cabin
    low, high = body.belt + 0.03, height - 0.13
    window = [
        (rear_foot + 0.4, low + 0.03),
        (front_foot - 0.2, low),
        (front_head - 0.08, high),
        (rear_head + 0.2, high),
    ]
    painting.polygon(window, GLASS)
    painting.polygon(window, _TRIM, thickness=1)
    for x in (front_foot - 0.2, front_foot - 1.25, front_foot - 2.15):
        painting.line([(x, 0.3), (x, low)], _SEAM)
    for x in (front_foot - 1.25, front_foot - 2.15):
        painting.line([(x, low), (x - 0.03, high)], _TRIM, 4)
        painting.rectangle(x + 0.1, low - 0.17, x + 0.28, low - 0.15, _CHROME)
    painting.oval(front_foot - 0.38, low + 0.06, 0.09, 0.06, _SEAM, squareness=3)
    painting.rectangle(-end, 0, end, _SILL + 0.05, _TRIM)
    for x in (-body.axle, body.axle):
        painting.oval(x, body.wheel, body.wheel + 0.06, body.wheel + 0.06, matt(0.03))
    painting.oval(-end, body.belt - 0.15, 0.38, 0.075, _RED, squareness=3)
    painting.oval(end - 0.1, body.belt - 0.29, 0.36, 0.06, _CHROME, squareness=3)
    return painting


def _end(body: BodyStyle, plate_height: float) -> Painting:
    """What the front and the rear share: a window, a bumper and a number plate."""
    half, height = body.size[1] / 2, body.size[2]
    painting = Painting((256, 128), (-half, 0, half, height), _PAINT)
    painting.shade(np.interp(np.linspace(height, 0, 128), [0.3, 0.55, 0.62, 0.7], [0.7, 0.95, 0.75, 1])[:, None])
    low, high = body.belt + 0.08, height - 0.1
    window = [(0.2 - half, low), (half - 0.2, low), (half - 0.36, high), (0.36 - half, high)]
    painting.polygon(window, GLASS)
    for x in (-0.36, 0.36):
        painting.oval(x, low + 0.1, 0.11, 0.09, (0.02, 0.02, 0.03, 0.0, 0.7), squareness=3)
    painting.polygon(window, _TRIM, thickness=2)
    painting.rectangle(-half, 0, half, 0.41, _TRIM)
    painting.rectangle(-0.29, plate_height - 0.075, 0.29, plate_height + 0.08, _TRIM)
    painting.rectangle(-0.26, plate_height - 0.05, 0.26, plate_height + 0.05, matt(0.92))
    painting.text("RD 427", -0.21, plate_height - 0.04, 0.22, plate_height + 0.04, matt(0.08))
    return painting


def _rear(body: BodyStyle) -> Painting:
    half, lamps = body.size[1] / 2, body.belt - 0.15
    painting = _end(body, lamps - 0.09)
    painting.line([(-0.6, body.belt + 0.05), (-0.56, 0.6), (0.56, 0.6), (0.6, body.belt + 0.05)], _SEAM)
    painting.oval(0, lamps + 0.08, 0.045, 0.03, _CHROME)
    painting.rectangle(-0.15, body.size[2] - 0.115, 0.15, body.size[2] - 0.105, _RED)
    for side in (-1, 1):
        painting.oval(side * (half - 0.22), lamps, 0.275, 0.085, matt(0.12, 0.02, 0.02), squareness=4)
        painting.oval(side * (half - 0.22), lamps, 0.255, 0.065, _RED, squareness=4)
        painting.oval(side * (half - 0.3), lamps - 0.02, 0.11, 0.012, (0.9, 0.75, 0.7, 0.0, 0.5), squareness=4)
        painting.oval(side * (half - 0.26), 0.46, 0.1, 0.012, _RED, squareness=4)
    return painting


def _front(body: BodyStyle) -> Painting:
    half, lamps = body.size[1] / 2, body.belt - 0.29
    painting = _end(body, 0.46)
    painting.oval(0, lamps - 0.02, 0.4, 0.08, _TRIM, squareness=5)
    painting.line([(-0.36, lamps - 0.02), (0.36, lamps - 0.02)], _CHROME)
    painting.oval(0, lamps - 0.02, 0.05, 0.05, _CHROME)
    for side in (-1, 1):
        painting.oval(side * (half - 0.25), lamps, 0.22, 0.07, _TRIM, squareness=3)
        painting.oval(side * (half - 0.25), lamps, 0.19, 0.05, (0.95, 0.95, 0.92, 0.0, 0.6), squareness=3)
    return painting

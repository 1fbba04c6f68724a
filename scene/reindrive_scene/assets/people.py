"""Pedestrians, cyclists and motorcyclists: one jointed body, posed by where its hands and feet must be."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.assets.mesh import ActorModel, Mesh, boxed, joined, lathe, tube
from reindrive_scene.geometry import Array, unit
from reindrive_scene.state import Kind

FACE, SKIN, HAIR, TOP, SLEEVES, LEGS, SHOES, FRAME, BLACK, METAL, RED_LAMP, WHITE = range(12)
"""A person's images. Those up to `FRAME` are grey, and each actor tints them."""
POSES = 24
STRIDE = 1.32
"""Metres walked in two steps."""
STANCE = 0.6
"""The share of a stride that a foot spends on the ground."""
PEDAL_TURN = 4.6
_LEFT = np.array([0.0, 1.0, 0.0])


@dataclass(frozen=True, kw_only=True)
class Build:
    """A person's shape and the cut of the clothes. The colours are tints."""

    age: str = "adult"
    """Or "child" or "elder"."""
    girth: float = 1.0
    hips: float = 1.0
    """Their width, for shoulders of a given one."""
    hair: str = "short"
    """Or "long", "cap" or "helmet"."""
    top: str = "jacket"
    """Or "t-shirt" or "coat"."""
    bottom: str = "trousers"
    """Or "shorts" or "skirt"."""
    backpack: bool = False

    @property
    def trunk(self) -> float:
        """Its length, for legs of a given one. A child's legs are short, and its head is large."""
        return 1.1 if self.age == "child" else 1.0

    @property
    def head(self) -> float:
        return 1.4 if self.age == "child" else 1.0


@functools.lru_cache(128)
def person(kind: Kind, build: Build) -> ActorModel:
    makers: dict[Kind, tuple[Callable[[Build, int], list[Mesh]], float]] = {
        Kind.PEDESTRIAN: (_walker, STRIDE),
        Kind.CYCLIST: (_cyclist, PEDAL_TURN),
        Kind.MOTORCYCLE: (_motorcyclist, 0.0),
    }
    parts, cycle = makers[kind]
    levels, size = boxed([joined(parts(build, around)) for around in (12, 8, 4)])
    return ActorModel(levels=levels, images=_images(), size=size, cycle=cycle)


def _point(x: Array | float, y: Array | float, z: Array | float) -> Array:
    return np.stack(np.broadcast_arrays(x, y, z), axis=-1).reshape(-1, 3).astype(np.float64)


def _path(*points: Array) -> Array:
    return np.stack(np.broadcast_arrays(*points), axis=1)


def _along(first: Array, second: Array, *shares: float) -> list[Array]:
    return [first + share * (second - first) for share in shares]


def _joint(root: Array, tip: Array, bone: float, bends: int) -> Array:
    """The knee (which bends forwards, 1) or elbow (-1) between two equal bones."""
    half = np.linalg.norm(tip - root, axis=-1, keepdims=True) / 2
    return (root + tip) / 2 + bends * unit(np.cross(tip - root, _LEFT)) * np.sqrt(np.maximum(bone**2 - half**2, 0))


def _head(build: Build, chin: Array, around: int) -> list[Mesh]:
    def part(chart: int, *rows: tuple[float, float, float, float]) -> Mesh:
        """Each row is a height above the chin, a step forwards, and two radii."""
        sizes = np.array(rows) * build.head
        mesh = tube(_path(*(chin + _point(0, 0, rise) for rise in sizes[:, 0])), sizes[:, 2:], chart, around)
        return mesh.moved(offset=np.repeat(_point(sizes[:, 1], 0, 0), around, axis=0))

    skull = [(0, 0.04, 0, 0), (0.015, 0.025, 0.055, 0.045), (0.06, 0.008, 0.085, 0.068), (0.1, 0.004, 0.097, 0.075)]
    face = part(FACE, *skull, (0.14, 0, 0.096, 0.077), (0.19, 0, 0.084, 0.068), (0.22, 0, 0, 0))
    if build.hair == "helmet":
        shell = [(-0.02, 0, 0, 0), (0, 0.01, 0.11, 0.09), (0.07, 0.005, 0.135, 0.115), (0.15, -0.005, 0.135, 0.12)]
        visor = part(BLACK, (0.07, 0.05, 0, 0), (0.08, 0.045, 0.1, 0.105), (0.16, 0.04, 0.1, 0.105), (0.17, 0, 0, 0))
        return [face, part(FRAME, *shell, (0.22, -0.01, 0.1, 0.09), (0.255, -0.01, 0, 0)), visor]
    nape = [(0.04, -0.05, 0, 0), (0.06, -0.04, 0.055, 0.058)]
    if build.hair == "long":
        nape = [(-0.16, -0.14, 0, 0), (-0.13, -0.13, 0.035, 0.08), (0.03, -0.06, 0.07, 0.095)]
    crown = [(0.17, -0.008, 0.1, 0.084), (0.21, -0.002, 0.088, 0.07), (0.235, -0.005, 0.05, 0.04), (0.24, 0, 0, 0)]
    parts = [face, part(HAIR, *nape, (0.12, -0.032, 0.075, 0.08), *crown)]
    if build.hair == "cap":
        peak = [(0.155, 0, 0, 0), (0.16, 0.035, 0.145, 0.09), (0.172, 0, 0.108, 0.09)]
        parts.append(part(SHOES, *peak, (0.22, 0, 0.092, 0.076), (0.245, 0, 0.05, 0.04), (0.25, 0, 0, 0)))
    return parts


def _body(
    build: Build, hips: Array, lean: float, hands: list[Array], feet: list[tuple[Array, Array]], around: int
) -> list[Mesh]:
    """Hands are wrists, and feet are each a toe and its angle down from the heel; the left comes first."""
    up, forward = _point(np.sin(lean), 0, np.cos(lean)) * build.trunk, _point(np.cos(lean), 0, -np.sin(lean))
    limb = build.girth**0.7

    def trunk(chart: int, *rows: tuple[float, float, float, float]) -> Mesh:
        """Each row is a height above the hips, a step forwards, and two radii."""
        rises, radii = np.array(rows)[:, 0], np.array(rows)[:, 2:]
        radii *= build.girth ** np.interp(rises, [0, 0.2, 0.5, 0.58], [1, 1.5, 0.6, 0.3])[:, None]
        radii[:, 1] *= build.hips ** np.interp(rises, [0, 0.2, 0.47], [1, -0.6, -0.7])
        path = _path(*(hips + rise * up + ahead * forward for rise, ahead, _, _ in rows))
        return tube(path, radii, chart, around, squareness=1.2)

    hem = [(-0.01, 0, 0, 0), (0, -0.005, 0.128, 0.188)]
    if build.top == "coat":
        hem = [(-0.26, 0, 0, 0), (-0.25, 0.015, 0.185, 0.215), (0, -0.005, 0.135, 0.195)]
    chest = [(0.1, 0, 0.122, 0.176), (0.2, 0.006, 0.116, 0.166), (0.36, 0.008, 0.13, 0.182)]
    collar = [(0.47, -0.004, 0.108, 0.198), (0.53, -0.012, 0.08, 0.16), (0.575, -0.008, 0.066, 0.075), (0.58, 0, 0, 0)]
    seat = [(-0.1, 0, 0, 0), (-0.07, -0.01, 0.1, 0.15)]
    if build.bottom == "skirt":
        seat = [(-0.39, 0, 0, 0), (-0.38, 0.03, 0.24, 0.21), (-0.15, 0.005, 0.165, 0.195)]
    parts = [trunk(LEGS, *seat, (0, -0.012, 0.118, 0.175), (0.1, 0, 0.1, 0.16)), trunk(TOP, *hem, *chest, *collar)]
    if build.backpack:
        bag = [(0.1, -0.17, 0, 0), (0.12, -0.18, 0.08, 0.13), (0.38, -0.18, 0.085, 0.14), (0.49, -0.14, 0.05, 0.1)]
        parts.append(trunk(SHOES, *bag, (0.5, -0.13, 0, 0)))
    neck = hips + 0.55 * up
    chin = neck + 0.045 * up + (_point(0.06, 0, -0.01) if build.age == "elder" else _point(0.025, 0, 0.015))
    parts.append(tube(_path(neck, chin + _point(-0.02, 0, 0.07)), np.array([0.052, 0.05]), SKIN, around))
    parts += _head(build, chin, around)

    def clothed(path: Array, radii: Array, chart: int, covered: int | None) -> list[Mesh]:
        """A limb. With `covered`, only that many of its rings are, and the rest is bare and slimmer."""
        if covered is None:
            return [tube(path, radii * limb, chart, around)]
        bare = tube(path[:, covered - 2 :], radii[covered - 2 :] * limb * 0.8, SKIN, around)
        return [tube(path[:, :covered], radii[:covered] * limb, chart, around), bare]

    for side, wrist, (toe, tilt) in zip((1, -1), hands, feet, strict=True):
        shoulder = hips + 0.465 * up + side * 0.185 * limb / build.hips**0.7 * _LEFT
        elbow = _joint(shoulder, wrist, 0.28, -1) + side * 0.025 * _LEFT
        path = _path(*_along(shoulder, elbow, -0.2, -0.1, 0.1, 0.55, 1), *_along(elbow, wrist, 0.35, 0.97, 1))
        radii = np.array([0, 0.042, 0.06, 0.055, 0.049, 0.048, 0.036, 0])[:, None]
        parts += clothed(path, radii, SLEEVES, 4 if build.top == "t-shirt" else None)
        palm = np.array([(0.027, 0.022), (0.044, 0.022), (0.036, 0.018), (0, 0)])
        parts.append(tube(_path(*_along(elbow, wrist, 0.95, 1.25, 1.5, 1.6)), palm, SKIN, around))

        back, rise = _point(-np.cos(tilt), 0, np.sin(tilt)), _point(np.sin(tilt), 0, np.cos(tilt))
        ankle, hip = toe + 0.19 * back + 0.075 * rise, hips + side * 0.088 * _LEFT
        knee = _joint(hip, ankle, 0.425, 1)
        path = _path(*_along(hip, knee, -0.15, 0, 0.4, 0.8, 1), *_along(knee, ankle, 0.2, 0.5, 0.97, 1))
        girths = np.array([0, 0.095, 0.087, 0.071, 0.066, 0.064, 0.061, 0.05, 0])
        parts += clothed(path, girths[:, None] * [1.05, 0.95], LEGS, None if build.bottom == "trousers" else 4)
        shoe = np.array(
            [(0, 0, 0), (0.02, 0.022, 0.032), (0.09, 0.033, 0.048), (0.19, 0.048, 0.042), (0.25, 0.042, 0.036)]
        )
        path = _path(
            *(toe + behind * back + max(thick, 0.02) * rise for behind, thick, _ in shoe),
            toe + 0.26 * back + 0.04 * rise,
        )
        parts.append(tube(path, np.vstack([shoe[:, 1:], [0, 0]]), SHOES, around, squareness=1.3))
    return parts


def _walker(build: Build, around: int) -> list[Mesh]:
    phases = np.append(np.arange(POSES) / POSES, 0)
    walking = np.arange(POSES + 1) < POSES
    lean, swung = (0.15, 0.11) if build.age == "elder" else (0.03, 0.2)
    hands, feet = [], []
    for side in (1, -1):
        phase = (phases + (side < 0) / 2) % 1
        # On the ground a toe goes back exactly as fast as the body goes forward.
        swing = np.maximum(phase - STANCE, 0) / (1 - STANCE)
        x = 0.5 + STRIDE * (swing * swing * (3 - 2 * swing) - phase)
        lift = 0.06 * np.sin(np.pi * swing) ** 2
        tilt = np.interp(phase, [0, 0.35, 0.5, 0.62, 0.72, 0.92, 1], [0, 0, 0.35, 0.95, 1.0, 0.05, 0])
        feet.append((_point(np.where(walking, x, 0.17), side * 0.095, lift * walking), tilt * walking))
        reach = -np.cos(2 * np.pi * phase) * walking
        height = 0.375 + 0.465 * build.trunk + swung * (reach**2 / 4 + reach / 8) + 0.02 * ~walking
        hands.append(_point(0.035 + lean / 2 + swung * reach, side * 0.235 * build.girth**0.8, height))
    hips = _point(0, 0, np.where(walking, 0.89 + 0.022 * np.cos(4 * np.pi * (phases - 0.28)), 0.922))
    return _body(build, hips, lean, hands, feet, around)


def _pipe(radius: float, chart: int, around: int, *points: tuple[float, float, float] | Array) -> Mesh:
    path = _path(*(np.reshape(point, (-1, 3)) for point in points))
    ends = np.concatenate(
        [path[:, :1] * 1.01 - path[:, 1:2] * 0.01, path, path[:, -1:] * 1.01 - path[:, -2:-1] * 0.01], 1
    )
    return tube(ends, np.array([0, *[radius] * len(points), 0])[:, None], chart, max(around // 2, 3))


def _wheel(x: float, radius: float, thickness: float, spokes: int, spoke: float, around: int) -> list[Mesh]:
    hub, turn = np.array([x, 0, radius]), np.linspace(-np.pi, np.pi, around // 2 + 2)
    rim = radius - 2 * thickness
    parts = [
        lathe(hub, np.stack([middle + half * np.cos(turn), half * np.sin(turn)], axis=1), chart, 2 * around + 4)
        for middle, half, chart in ((radius - thickness, thickness, BLACK), (rim, 0.011 + thickness / 8, METAL))
    ]
    parts.append(
        lathe(hub, np.array([(0, -0.05), (2 * thickness, -0.03), (2 * thickness, 0.03), (0, 0.05)]), METAL, around)
    )
    for angle in np.linspace(0, 2 * np.pi, spokes * (around > 4), endpoint=False):
        parts.append(
            tube(_path(hub[None], hub + rim * _point(np.cos(angle), 0, np.sin(angle))), np.array([spoke]), METAL, 3)
        )
    return parts


def _cyclist(build: Build, around: int) -> list[Mesh]:
    crank, seat, head = _point(-0.1, 0, 0.29), _point(-0.27, 0, 0.82), _point(0.36, 0, 0.88)
    parts = _wheel(-0.55, 0.345, 0.024, 18, 0.002, around) + _wheel(0.55, 0.345, 0.024, 18, 0.002, around)
    parts += [_pipe(0.021, FRAME, around, *ends) for ends in ((crank, seat), (seat, head), (crank, (0.39, 0, 0.77)))]
    parts += [
        _pipe(0.02, FRAME, around, (0.4, 0, 0.72), head),
        _pipe(0.014, METAL, around, head, (0.33, 0, 1.0), (0.38, 0, 1.05)),
        _pipe(0.016, BLACK, around, (0.33, -0.3, 1.06), (0.38, -0.1, 1.05), (0.38, 0.1, 1.05), (0.33, 0.3, 1.06)),
        _pipe(0.014, METAL, around, seat, (-0.3, 0, 0.92)),
        _pipe(0.04, BLACK, around, (-0.43, 0, 0.92), (-0.17, 0, 0.91)),
        _pipe(0.028, RED_LAMP, around, (-0.87, 0, 0.7), (-0.84, 0, 0.7)),
        lathe(crank[0], np.array([(0, -0.06), (0.1, -0.055), (0.1, -0.045), (0, 0.05)]), BLACK, around),
    ]
    turns = -2 * np.pi * np.append(np.arange(POSES), 0) / POSES + np.pi / 3
    hands, feet = [], []
    for side in (1, -1):
        rear, y = (-0.55, side * 0.06, 0.345), side * 0.06
        pedal = crank + _point(side * 0.17 * np.cos(turns), side * 0.12, side * 0.17 * np.sin(turns))
        parts += [_pipe(0.012, FRAME, around, rear, end) for end in (seat, crank)]
        parts += [
            _pipe(0.015, FRAME, around, (0.4, y, 0.72), (0.55, y, 0.345)),
            _pipe(0.008, BLACK, around, rear, (-0.8, y, 0.73)),
            _pipe(0.01, BLACK, around, (-0.85, y, 0.73), (-0.35, y, 0.73)),
            _pipe(0.012, METAL, around, crank + side * 0.07 * _LEFT, pedal),
        ]
        hands.append(_point(0.29, side * 0.24, 1.11))
        feet.append((pedal + _point(0.08, 0, -0.01), np.full(len(turns), 0.25)))
    return parts + _body(build, _point(-0.29, 0, 1.01), 0.52, hands, feet, around)


def _motorcyclist(build: Build, around: int) -> list[Mesh]:
    def shell(chart: int, *rows: tuple[float, float, float, float]) -> Mesh:
        x, z = np.array(rows).T[:2]
        return tube(_point(x, 0, z), np.array(rows)[:, 2:], chart, around, squareness=1.4)

    parts = _wheel(-0.71, 0.32, 0.068, 5, 0.016, around) + _wheel(0.72, 0.31, 0.052, 5, 0.016, around)
    parts += [
        shell(
            FRAME,
            (-0.14, 0.8, 0, 0),
            (-0.08, 0.8, 0.09, 0.11),
            (0.14, 0.83, 0.15, 0.19),
            (0.4, 0.82, 0.12, 0.15),
            (0.46, 0.82, 0, 0),
        ),
        shell(
            FRAME,
            (-0.99, 0.88, 0, 0),
            (-0.95, 0.87, 0.05, 0.08),
            (-0.55, 0.76, 0.1, 0.16),
            (-0.1, 0.64, 0.12, 0.15),
            (0, 0.6, 0, 0),
        ),
        shell(
            BLACK,
            (-0.8, 0.9, 0, 0),
            (-0.75, 0.89, 0.04, 0.11),
            (-0.35, 0.8, 0.06, 0.17),
            (-0.1, 0.8, 0.05, 0.11),
            (0, 0.8, 0, 0),
        ),
        shell(
            BLACK,
            (-0.33, 0.42, 0, 0),
            (-0.28, 0.42, 0.2, 0.14),
            (0.1, 0.45, 0.28, 0.18),
            (0.34, 0.52, 0.22, 0.17),
            (0.36, 0.52, 0, 0),
        ),
        shell(
            FRAME,
            (0.44, 0.93, 0, 0),
            (0.48, 0.93, 0.17, 0.17),
            (0.62, 0.89, 0.13, 0.15),
            (0.72, 0.85, 0.07, 0.1),
            (0.73, 0.85, 0, 0),
        ),
        shell(
            FRAME,
            (0.45, 0.53, 0, 0),
            (0.55, 0.61, 0.02, 0.07),
            (0.73, 0.66, 0.02, 0.075),
            (0.9, 0.61, 0.015, 0.06),
            (0.95, 0.57, 0, 0),
        ),
        _pipe(0.075, WHITE, 2 * around, (0.68, 0, 0.86), (0.745, 0, 0.86)),
        _pipe(0.035, RED_LAMP, around, (-0.98, -0.07, 0.86), (-0.98, 0.07, 0.86)),
        tube(
            _point(np.array([-1.03, -1.029, -1.02, -1.019]), 0, 0.7),
            np.outer([0, 1, 1, 0], [0.08, 0.1]),
            WHITE,
            8,
            squareness=6,
        ),
        _pipe(0.017, BLACK, around, (0.33, -0.38, 1.04), (0.42, -0.1, 1.01), (0.42, 0.1, 1.01), (0.33, 0.38, 1.04)),
    ]
    for side in (1, -1):
        parts += [
            _pipe(0.026, METAL, around, (0.42, side * 0.1, 1.0), (0.72, side * 0.1, 0.31)),
            _pipe(
                0.035, METAL, around, (-0.71, side * 0.11, 0.32), (-0.2, side * 0.14, 0.4), (0.38, side * 0.17, 0.72)
            ),
            _pipe(0.1, METAL, 2 * around, (0.02, side * 0.1, 0.36), (0.02, side * 0.2, 0.36)),
            _pipe(
                0.022, METAL, around, (0.3, side * 0.12, 0.55), (0.33, side * 0.12, 0.22), (-0.35, side * 0.19, 0.24)
            ),
            _pipe(0.055, METAL, around, (-0.35, side * 0.19, 0.24), (-0.88, side * 0.2, 0.46)),
            _pipe(0.008, BLACK, around, (0.4, side * 0.22, 1.03), (0.43, side * 0.3, 1.19)),
            _pipe(0.04, BLACK, around, (0.43, side * 0.27, 1.21), (0.43, side * 0.39, 1.21)),
        ]
    hands = [_point(0.29, side * 0.3, 1.07) for side in (1, -1)]
    feet = [(_point(0.02, side * 0.29, 0.27), np.array([0.35])) for side in (1, -1)]
    return parts + _body(build, _point(-0.33, 0, 0.9), 0.55, hands, feet, around)


@functools.cache
def _images() -> list[Array]:
    random = np.random.default_rng(0)

    def mottled(columns: int, rows: int, depth: float) -> Array:
        return depth * cv2.resize(random.standard_normal((rows, columns)), (64, 96), interpolation=cv2.INTER_CUBIC)

    def grey(values: Array) -> Array:
        return np.dstack([*[np.clip(values * 215, 0, 255)] * 3, np.zeros_like(values)]).astype(np.uint8)

    def plain(*material: int) -> Array:
        return np.full((2, 2, 4), material, np.uint8)

    def cloth() -> Array:
        return 1 + mottled(5, 7, 0.07) + mottled(7, 30, 0.07) + mottled(32, 48, 0.025)

    # Rows run along a part and columns round it, with its front in the middle.
    face = np.ones((96, 64))
    for column in (28, 36):
        face[54:62, column - 2 : column + 2], face[65:69, column - 3 : column + 3] = 0.45, 0.55
    face[24:28, 28:36], face[36:39, 30:34], face[:18] = 0.6, 0.7, 0.8
    top, legs, sleeves, shoes = cloth(), cloth(), cloth(), cloth()
    top[:, 31:33] *= 0.55
    top[:16] *= 0.7
    top[80:] *= 0.8
    top[24:27, 22:28] = top[24:27, 36:42] = 0.55
    # The arms shade the flanks, and the jacket shades the thighs.
    top[:66] *= 1 - 0.3 * np.sin(np.linspace(0, 2 * np.pi, 64)) ** 6
    legs *= np.interp(np.arange(96), [10, 26, 48, 84], [0.7, 1, 1.06, 0.85])[:, None]
    shoes[:, :12] = shoes[:, 52:] = 1.15
    tinted = [cv2.GaussianBlur(face, (0, 0), 1), np.ones((2, 2)), 1 + mottled(40, 6, 0.2), top, sleeves, legs, shoes]
    fixed = [(215, 215, 215, 200), (26, 26, 28, 40), (140, 142, 146, 150), (190, 24, 22, 200), (230, 230, 225, 80)]
    return [*map(grey, tinted), *(plain(*material) for material in fixed)]

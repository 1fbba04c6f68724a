"""The textures of the sky, the ground and the buildings."""

import cv2
import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.synthetic.kernels import SKY_SCALE, SUN
from reindrive_scene.synthetic.painting import GLASS, Finish, Painting, matt, noise
from reindrive_scene.synthetic.road import CYCLE_LANE_WIDTH, LANE_WIDTH, PARKING_WIDTH, SyntheticRoad

ROAD_REPEAT = 24.0
BAY, STOREY, GROUND_FLOOR = 3.0, 3.2, 3.8
FACADE_STYLES = 4
FACADE_BAYS, FACADE_STOREYS = 4, 2
SHOPS = ("BAKERY", "BOOKS", "CAFE", "FLOWERS", "MARKET", "OPTICS", "CYCLES", "DELI")
_UNIT = (0.0, 0.0, 1.0, 1.0)


def _painted(level: float) -> Finish:
    return level, level, level, 1.0, 0.0


def street_textures() -> dict[str, Array]:
    """All but the road's, which depends on its lanes. The sky comes first, where the kernels look for it."""
    rng = np.random.default_rng(1)
    paintings = {"sky": _sky(rng), "plain": Painting((1, 1), _UNIT, _painted(1.0)), "pavement": _pavement(rng)}
    for name, finish, amount, cells in (
        ("grass", matt(0.3, 0.42, 0.18), 0.16, (1, 4, 32)),
        ("leaves", (0.36, 0.5, 0.2, 1.0, 0.0), 0.3, (2, 4, 8)),
        ("bark", matt(0.36, 0.29, 0.22), 0.2, (2, 8)),
        ("concrete", _painted(0.74), 0.05, (1, 4, 32)),
        ("cloth", _painted(0.9), 0.07, (8, 32)),
    ):
        paintings[name] = Painting((128, 128), _UNIT, finish)
        paintings[name].weather(rng, amount, *cells)
    paintings |= {f"facade{style}": _facade(rng, style) for style in range(FACADE_STYLES)}
    paintings["shops"] = _shops(rng)
    return {name: painting.finished() for name, painting in paintings.items()}


def _sky(rng: np.random.Generator) -> Painting:
    size = 512
    painting = Painting((size, size), _UNIT, matt(0))
    a, b = np.meshgrid(*[((np.arange(size, dtype=np.float32) + 0.5) / size - 0.5) / SKY_SCALE] * 2)
    scale = 2 / (1 + a * a + b * b)
    x, y, z = a * scale, b * scale, np.maximum(scale - 1, 0)
    blue = (1 - np.exp(-4 * z))[..., None]
    colour = (1 - blue) * np.array([0.80, 0.86, 0.93]) + blue * np.array([0.30, 0.51, 0.86])
    layer = sum(noise(rng, (512, 512), cell) * (cell / 64) ** 0.8 for cell in (64, 32, 16, 8, 4))
    u, v = 130 * x / (z + 0.22), 130 * y / (z + 0.22)
    density = cv2.remap(layer, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    cover = (np.clip(density - 0.15, 0, 1) * np.clip(9 * z, 0, 1))[..., None]
    cloud = (1 - 0.13 * np.clip(density - 0.9, 0, 1.5))[..., None] * np.array([0.97, 0.97, 0.99])
    glow = np.maximum(x * SUN[0] + y * SUN[1] + z * SUN[2], 0)[..., None]
    painting.texels[..., :3] = colour + cover * (cloud - colour) + 0.15 * glow**16 + glow**512
    return painting


def road_texture(road: SyntheticRoad) -> Array:
    """From kerb to kerb, and `ROAD_REPEAT` long."""
    rng = np.random.default_rng(2)
    painting = Painting((512, 512), (road.right_kerb, 0.0, road.left_kerb, ROAD_REPEAT), matt(0.37, 0.37, 0.38))
    cycle_lane = (-LANE_WIDTH / 2 - CYCLE_LANE_WIDTH, -LANE_WIDTH / 2)
    painting.rectangle(cycle_lane[0], -1, cycle_lane[1], ROAD_REPEAT + 1, matt(0.47, 0.34, 0.31))
    for _ in range(3):
        x, y = rng.uniform(-1, road.centre_line + 1), rng.uniform(1, ROAD_REPEAT - 5)
        painting.rectangle(x, y, x + rng.uniform(0.7, 1.6), y + rng.uniform(1.5, 4), matt(rng.uniform(0.32, 0.35)))
    for _ in range(9):
        start = rng.uniform((road.right_kerb, 1), (road.left_kerb, ROAD_REPEAT - 5))
        painting.line(start + np.cumsum(rng.normal((0, 0.25), 0.1, (14, 2)), axis=0), matt(0.29))
    for x, y in ((0.7, 9.0), (road.centre_line + 1.5, 19.0)):
        painting.oval(x, y, 0.38, 0.38, matt(0.2))
        painting.oval(x, y, 0.29, 0.29, matt(0.3, 0.28, 0.26))
    offsets = np.linspace(road.right_kerb, road.left_kerb, 512)
    gutter = np.exp(-np.minimum(offsets - road.right_kerb, road.left_kerb - offsets) / 0.3)
    painting.shade((1 - 0.045 * np.cos(offsets * 4 * np.pi / LANE_WIDTH) - 0.25 * gutter)[None])

    def stripe(offset: float, start: float, end: float, finish: Finish) -> None:
        painting.rectangle(offset - 0.045, start, offset + 0.045, end, finish)

    for offset in (*cycle_lane, road.left_kerb - PARKING_WIDTH):
        stripe(offset, -1, ROAD_REPEAT + 1, matt(0.85))
    for offset in (road.centre_line - 0.14, road.centre_line + 0.14):
        stripe(offset, -1, ROAD_REPEAT + 1, matt(0.86, 0.7, 0.22))
    for lane in range(road.lanes - 1):
        for dash in range(1, int(ROAD_REPEAT), 8):
            stripe((lane + 0.5) * LANE_WIDTH, dash, dash + 3, matt(0.85))
    painting.weather(rng, 0.05, 1, 1, 2, 8, 32, 128)
    return painting.finished()


def _masonry(
    painting: Painting, rng: np.random.Generator, width: int, height: int, joint: float, spread: float
) -> None:
    """Staggered blocks of this size in texels, each of its own shade."""
    rows, columns = np.indices(painting.texels.shape[:2])
    columns = (columns + rows // height % 2 * (width // 2)) % columns.shape[1]
    shades = 1 + spread * rng.standard_normal((len(rows) // height, columns.shape[1] // width))
    joints = (rows % height == 0) | (columns % width == 0)
    painting.shade(np.where(joints, joint, shades[rows // height, columns // width]))


def _pavement(rng: np.random.Generator) -> Painting:
    painting = Painting((256, 256), _UNIT, matt(0.63, 0.61, 0.57))
    _masonry(painting, rng, 32, 32, 0.68, 0.04)
    painting.weather(rng, 0.035, 1, 4, 64)
    return painting


def _facade(rng: np.random.Generator, style: int) -> Painting:
    """Brick, plaster, stone or offices."""
    painting = Painting((512, 256), (0.0, 0.0, FACADE_BAYS * BAY, FACADE_STOREYS * STOREY), _painted(0.86))
    if style in (0, 2):
        _masonry(painting, rng, *((16, 4, 0.8, 0.08) if style == 0 else (32, 16, 0.8, 0.035)))
    painting.weather(rng, 0.025, 2, 16, 64)
    half, sill, lintel = ((0.6, 0.9, 2.55), (0.55, 0.85, 2.5), (0.75, 0.7, 2.65), (1.3, 0.95, 2.7))[style]
    frame = matt(0.25) if style == 3 else matt(0.9, 0.89, 0.86)
    for storey in range(FACADE_STOREYS):
        floor = storey * STOREY
        if style:
            painting.rectangle(-1, floor + 0.04, 99, floor + 0.1, _painted(0.6))
            painting.rectangle(-1, floor + 0.12, 99, floor + 0.26, _painted(0.98))
        for x in (np.arange(FACADE_BAYS) + 0.5) * BAY:
            low, high = floor + sill, floor + lintel
            if style == 1:
                painting.rectangle(x - half - 0.5, low, x + half + 0.5, high, matt(0.25, 0.37, 0.34))
            painting.rectangle(x - half - 0.12, low - 0.2, x + half + 0.12, low - 0.1, _painted(0.5))
            painting.rectangle(x - half - 0.08, low - 0.12, x + half + 0.08, high + 0.12, frame)
            dim = rng.uniform(0.1, 0.24)
            painting.rectangle(x - half, low, x + half, high, (dim, dim * 1.15, dim * 1.3, 0.0, 1.0))
            if rng.random() < 0.55:
                painting.rectangle(x - half, high - rng.uniform(0.3, 1), x + half, high, (0.6, 0.58, 0.52, 0.0, 0.7))
            painting.rectangle(x - half, high - 0.1, x + half, high, GLASS)
            painting.line([(x, low), (x, high)], frame)
            if style != 3:
                painting.line([(x - half, high - 0.5), (x + half, high - 0.5)], frame)
    return painting


def _shops(rng: np.random.Generator) -> Painting:
    """A row of shop fronts, two bays each."""
    painting = Painting((2048, 128), (0.0, 0.0, 2 * BAY * len(SHOPS), GROUND_FLOOR), _painted(0.74))
    _masonry(painting, rng, 32, 16, 0.75, 0.04)
    signs = ((0.5, 0.13, 0.12), (0.1, 0.25, 0.42), (0.12, 0.33, 0.24), (0.16, 0.16, 0.18))
    for index, name in enumerate(SHOPS):
        x, sign = 2 * BAY * index, matt(*signs[index % len(signs)])
        painting.rectangle(x + 0.4, 0.1, x + 5.6, 3.5, sign)
        painting.text(name, x + 3 - 0.22 * len(name), 2.9, x + 3 + 0.22 * len(name), 3.35, matt(0.95, 0.92, 0.8))
        painting.rectangle(x + 0.6, 0.6, x + 4.1, 2.65, GLASS)
        painting.rectangle(x + 4.4, 0.25, x + 5.4, 2.65, GLASS)
        for left in np.arange(x + 0.8, x + 3.7, 0.5):
            red, green, blue = rng.uniform(0.2, 0.45) + rng.uniform(0, 0.2, 3)
            goods = (red, green, blue, 0.0, 0.8)
            painting.rectangle(left, 0.65, left + rng.uniform(0.2, 0.4), rng.uniform(0.9, 1.7), goods)
        painting.line([(x + 2.35, 0.6), (x + 2.35, 2.65)], sign, 2)
    return painting

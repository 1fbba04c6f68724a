"""The models that need no recording, and the colours that each actor wears."""

import functools
import zlib
from dataclasses import dataclass

import numpy as np

from reindrive_scene.assets import people
from reindrive_scene.assets.hull import FRONT, REAR, SIDE, STYLES, TOP, UNDERSIDE, Hull, Style
from reindrive_scene.assets.mesh import ActorModel, boxed, joined, tube
from reindrive_scene.assets.procedural_texture import livery, plan_of, tread
from reindrive_scene.geometry import Array, Size
from reindrive_scene.state import Kind

_PAINTS = ((150, 154, 160), (200, 201, 200), (92, 96, 102), (42, 62, 108), (128, 28, 30), (36, 37, 41))
_TOPS = ((60, 72, 110), (165, 48, 44), (190, 190, 185), (72, 92, 66), (58, 58, 62), (176, 140, 70), (70, 120, 160))
_TROUSERS = ((58, 74, 108), (44, 44, 50), (140, 126, 100), (80, 100, 135))
_SKINS = ((236, 186, 160), (205, 152, 118), (140, 98, 74))
_HAIRS = ((40, 32, 28), (86, 62, 42), (28, 26, 26), (150, 120, 80))
_TEXELS_PER_METRE = {SIDE: 96, REAR: 200, FRONT: 160, TOP: 56, UNDERSIDE: 40}
UNTINTED = np.ones((people.WHITE + 1, 3), np.float32)


@dataclass(frozen=True, eq=False)
class TintedModel:
    model: ActorModel
    tints: Array
    """float32 factors of red, green and blue for each of the model's images."""


def draw_of(actor_id: str, purpose: str, choices: int) -> int:
    """A choice that varies between ids and is the same in every run."""
    return zlib.crc32(f"{actor_id}/{purpose}".encode(errors="replace")) * 2654435761 % 2**32 * choices >> 32


def size_mismatch(first: Size, second: Size) -> float:
    return float(np.abs(np.log(np.divide(first, second))).sum())


def styles_for(kind: Kind, size: Size) -> list[Style]:
    """The bodies that a vehicle may have, likeliest first. A log may call a bus a car, so size outweighs class."""
    return sorted(
        STYLES.values(),
        key=lambda style: (
            size_mismatch(style.size, size) + 0.15 * (kind != style.kinds[0]) + 0.3 * (kind not in style.kinds)
        ),
    )


def obstacle_shape(size: Size) -> str:
    """What an obstacle of this size is drawn and labelled as."""
    length, width, height = size
    if max(length, width) > 2.5 * min(length, width):
        return "barrier along" if length > width else "barrier across"
    if max(length, width) < min(0.7, 0.8 * height):
        return "cone"
    return "barrel" if max(length, width) < height else "crate"


def builtin_model(actor_id: str, kind: Kind, size: Size) -> TintedModel:
    def pick(purpose: str, colours: tuple[tuple[int, int, int], ...]) -> tuple[int, int, int]:
        return colours[draw_of(actor_id, purpose, len(colours))]

    if kind.is_vehicle:
        style = styles_for(kind, size)[0]
        return TintedModel(_vehicle(style.name, pick("paint", _PAINTS if kind is Kind.CAR else _PAINTS[:5])), UNTINTED)
    if kind is Kind.OBSTACLE:
        return TintedModel(obstacle(obstacle_shape(size)), UNTINTED)
    tints = UNTINTED * 215
    tints[[people.FACE, people.SKIN]] = pick("skin", _SKINS)
    tints[[people.TOP, people.SLEEVES]] = pick("top", _TOPS)
    tints[people.HAIR], tints[people.LEGS] = pick("hair", _HAIRS), pick("legs", _TROUSERS)
    tints[people.SHOES], tints[people.FRAME] = (
        pick("shoes", ((44, 40, 38), (170, 170, 168))),
        pick("paint", _PAINTS[3:]),
    )
    return TintedModel(people.person(kind), tints / 215)


@functools.cache
def _vehicle(style: str, paint: tuple[int, int, int]) -> ActorModel:
    hull = Hull.of(STYLES[style], STYLES[style].size)
    levels = [hull.mesh(level) for level in range(3)]
    density = min(5.5 / hull.size[0], 1) ** 0.7
    plans = (plan_of(hull, levels[0], chart, texels * density) for chart, texels in _TEXELS_PER_METRE.items())
    images = [*(livery(hull, plan, np.array(paint)) for plan in plans), tread()]
    return ActorModel(
        levels=levels, images=[np.clip(image, 0, 255).astype(np.uint8) for image in images], size=hull.size
    )


@functools.cache
def obstacle(shape: str) -> ActorModel:
    """A cone, a barrel, a crate, or a barrier that lies along or across x."""
    orange, white = (232, 84, 22, 90), (225, 225, 220, 90)
    random = np.random.default_rng(0)
    image = np.empty((96, 128, 4))
    if shape == "cone":
        outline, squareness = [(0.04, 0.15), (0.72, 0.025), (0.72, 0)], 1.0
        image[:], image[14:23], image[29:37] = orange, white, white
    elif shape == "barrel":
        outline, squareness = [(0.04, 0.24), (0.5, 0.23), (0.96, 0.21), (1.0, 0.18), (1.0, 0)], 1.0
        image[:], image[15:23], image[31:39] = orange, white, white
    elif shape == "crate":
        outline, squareness = [(0.04, 0.27), (0.48, 0.27), (0.5, 0.26), (0.5, 0)], 12.0
        image[:] = (170, 140, 100, 0)
        image[:, :, :3] *= np.repeat(random.uniform(0.8, 1.1, 24), 4)[:, None, None]
        image[::4, :, :3] *= 0.6
    else:
        outline, squareness = [(0.04, 0.27), (0.25, 0.15), (0.8, 0.1), (0.82, 0.09), (0.82, 0)], 12.0
        image[:] = white
        image[10:20] = image[28:38] = (195, 36, 30, 90)
    image[..., :3] *= random.normal(1, 0.03, (96, 128, 1))
    foot = [(0.0, 0.0), (0.001, 0.27), (0.04, 0.27), (0.041, 0.0)]
    parts = []
    for rows, chart, square in ((outline, 0, squareness), (foot, 1, 1.0 if shape == "barrel" else 12.0)):
        z, radius = np.array(rows).T
        radii = np.stack([radius, radius], axis=1)
        if chart == 0 and shape.startswith("barrier"):
            radii[:-1, int(shape.endswith("across"))] = 0.27
        path = np.stack([0 * z, 0 * z, z + 1e-4 * np.arange(len(z))], axis=1)
        parts.append(tube(path, radii, chart, 32, squareness=square))
    levels, size = boxed([joined(parts)])
    return ActorModel(
        levels=levels, images=[np.clip(each, 0, 255).astype(np.uint8) for each in (image, tread() * 2)], size=size
    )

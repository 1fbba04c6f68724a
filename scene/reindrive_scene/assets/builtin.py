"""The models that need no recording, and the colours that each actor wears."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from reindrive_scene.assets import people
from reindrive_scene.assets.hull import FRONT, REAR, SIDE, STYLES, TOP, UNDERSIDE, Hull, Style
from reindrive_scene.assets.mesh import ActorModel, boxed, joined, tube
from reindrive_scene.assets.procedural_texture import add_plate, flat_plan, livery, plan_of, plate_level, tread
from reindrive_scene.assets.shapes import BODIES, SHAPES
from reindrive_scene.assets.variety import COLOURS, PAINTS, Variety
from reindrive_scene.geometry import Array, Size
from reindrive_scene.state import Kind, Rgb

CHILD_HEIGHT = 1.45
"""Metres under which a pedestrian or a cyclist is a child."""
_TOPS = (
    *((60, 72, 110), (165, 48, 44), (190, 190, 185), (72, 92, 66), (58, 58, 62), (176, 140, 70), (70, 120, 160)),
    *((34, 34, 38), (190, 130, 140), (120, 122, 126), (96, 44, 56), (160, 176, 196), (110, 86, 64), (36, 44, 72)),
)
_TROUSERS = ((58, 74, 108), (44, 44, 50), (140, 126, 100), (80, 100, 135), (30, 30, 34), (96, 96, 100), (70, 62, 50))
_SKINS = ((236, 186, 160), (222, 176, 138), (205, 152, 118), (172, 124, 92), (140, 98, 74), (96, 66, 52))
_HAIRS = ((40, 32, 28), (86, 62, 42), (28, 26, 26), (150, 120, 80), (112, 62, 36))
_GREY_HAIRS = ((150, 148, 146), (196, 194, 190))
_SHOES = ((44, 40, 38), (170, 170, 168), (84, 58, 42), (40, 48, 72))
_TEXELS_PER_METRE = {SIDE: 96, REAR: 200, FRONT: 160, TOP: 56, UNDERSIDE: 40}
_NEARLY_THE_SIZE = 0.17
UNTINTED = np.ones((people.WHITE + 1, 3), np.float32)


@dataclass(frozen=True, eq=False)
class TintedModel:
    model: ActorModel
    tints: Array
    """float32 factors of red, green and blue for each of the model's images."""
    name: str
    paint: Callable[[], ActorModel] | None = None
    """Gives the model in its new paint, which only colours need."""

    @functools.cached_property
    def painted(self) -> ActorModel:
        return self.paint() if self.paint else self.model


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


def builtin_model(
    kind: Kind, size: Size, variety: Variety, *, shape: str | None = None, colour: Rgb | None = None
) -> TintedModel:
    """`shape` is one of `SHAPES`. A cyclist or a motorcyclist may be given that of a pedestrian."""
    if shape in BODIES or (shape is None and kind.is_vehicle):
        style = BODIES[shape] if shape else variety.pick("body", _bodies_for(kind, size))
        name = _look_name(style.name, colour or variety.base_colour(PAINTS))
        return _vehicle(name, style, size, colour or variety.main_colour(PAINTS), variety.plate())
    if (SHAPES[shape][0] if shape else kind) is Kind.OBSTACLE:
        shape = shape or obstacle_shape(size)
        if shape == "barrier":
            shape = "barrier along" if size[0] > size[1] else "barrier across"
        return TintedModel(obstacle(shape, colour), UNTINTED, f"built-in:{shape.split()[0]}")
    kind = kind if kind in (Kind.CYCLIST, Kind.MOTORCYCLE) else Kind.PEDESTRIAN
    age = shape or ("child" if is_child(kind, size) else variety.pick("age", ("adult",) * 4 + ("elder",)))
    return dressed(kind, _build(kind, age, variety), variety, colour)


def is_child(kind: Kind, size: Size) -> bool:
    return kind.is_deformable and size[2] < CHILD_HEIGHT


def dressed(kind: Kind, build: people.Build, variety: Variety, colour: Rgb | None = None) -> TintedModel:
    if kind is Kind.MOTORCYCLE:
        build = people.Build(hair="helmet", girth=build.girth)
    tints = UNTINTED * 215
    tints[[people.FACE, people.SKIN]] = variety.pick("skin", _SKINS)
    tints[[people.TOP, people.SLEEVES]] = colour or variety.main_colour(_TOPS)
    tints[people.HAIR] = variety.pick("hair colour", _GREY_HAIRS if build.age == "elder" else _HAIRS)
    tints[people.LEGS], tints[people.SHOES] = variety.pick("legs", _TROUSERS), variety.pick("shoes", _SHOES)
    tints[people.FRAME] = variety.pick("frame", list(COLOURS.values()))
    name = _look_name(build.age, colour or variety.base_colour(_TOPS))
    return TintedModel(people.person(kind, build), tints / 215, name)


def _build(kind: Kind, age: str, variety: Variety) -> people.Build:
    hair, on_foot = variety.pick("hair", ("short", "short", "long", "long", "cap")), kind is Kind.PEDESTRIAN
    top = variety.pick("top", ("jacket", "jacket", "t-shirt", "t-shirt", *("coat",) * on_foot))
    skirts = ("skirt",) * 2 * (on_foot and hair == "long" and top != "coat")
    return people.Build(
        age=age,
        girth=variety.pick("girth", (0.88, 0.95, 1.0, 1.08, 1.2)) * (1.08 if age == "child" else 1),
        hips=1.08 if hair == "long" and age != "child" else 1.0,
        hair=hair,
        top=top,
        bottom=variety.pick("bottom", ("trousers",) * 3 + ("shorts",) * 2 * (top == "t-shirt") + skirts),
        backpack=age != "elder" and variety.pick("backpack", (False, False, False, True)),
    )


def _bodies_for(kind: Kind, size: Size) -> list[Style]:
    """Those that suit the size. A truck or a bus is what it is called, whatever its size."""
    if kind in (Kind.TRUCK, Kind.BUS):
        styles = [STYLES["bus"]] if kind is Kind.BUS else [STYLES["truck"], STYLES["pickup"]]
    else:
        styles = list(BODIES.values())
    costs = [size_mismatch(style.size, size) + 0.3 * (kind not in style.kinds) for style in styles]
    return [style for style, cost in zip(styles, costs, strict=True) if cost < min(costs) + _NEARLY_THE_SIZE]


def _look_name(model: str, colour: Rgb) -> str:
    return f"built-in:{model} #{bytes(map(int, colour)).hex()}"


def _vehicle(name: str, style: Style, size: Size, paint: Rgb, plate: str) -> TintedModel:
    # One that is far from its usual size is made anew, since stretching it would make its wheels oval.
    length, width, height = (max(round(side * 4), 2) / 4 for side in np.minimum(size, 30).tolist())
    near = size_mismatch(style.size, size) < 0.3
    hull, black, glazes = _unpainted(style, style.size if near else (length, width, height))
    return TintedModel(black, UNTINTED, name, functools.partial(_painted, hull, black, glazes, paint, plate))


def _painted(hull: Hull, black: ActorModel, glazes: list[Array], paint: Rgb, plate: str) -> ActorModel:
    images = list(black.images)
    for chart, glaze in enumerate(glazes):
        image = images[chart] + glaze * np.array([*paint, 0], np.float32)
        if chart in (REAR, FRONT):
            add_plate(hull, flat_plan(hull, chart, image.shape), image, plate_level(hull, chart), np.ones(3), plate)
        images[chart] = np.clip(image, 0, 255).astype(np.uint8)
    return replace(black, images=images)


@functools.lru_cache(32)
def _unpainted(style: Style, size: Size) -> tuple[Hull, ActorModel, list[Array]]:
    """A body in black, and for each of its plans the share of the paint that each texel shows."""
    hull = Hull.of(style, size)
    levels = [hull.mesh(level) for level in range(3)]
    density = min(5.5 / hull.size[0], 1) ** 0.7
    plans = (plan_of(hull, levels[0], chart, texels * density) for chart, texels in _TEXELS_PER_METRE.items())
    images, glazes = [], []
    for plan in plans:
        black, white = (livery(hull, plan, np.full(3, level)) for level in (0, 1))
        images.append(black)
        glazes.append((white - black)[..., :1])
    images = [np.clip(image, 0, 255).astype(np.uint8) for image in (*images, tread())]
    return hull, ActorModel(levels=levels, images=images, size=hull.size), glazes


@functools.lru_cache(64)
def obstacle(shape: str, colour: Rgb | None = None) -> ActorModel:
    """A cone, a barrel, a crate, or a barrier that lies along or across x."""
    orange, white = (*(colour or (232, 84, 22)), 90), (225, 225, 220, 90)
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
        image[:] = (*(colour or (170, 140, 100)), 0)
        image[:, :, :3] *= np.repeat(random.uniform(0.8, 1.1, 24), 4)[:, None, None]
        image[::4, :, :3] *= 0.6
    else:
        outline, squareness = [(0.04, 0.27), (0.25, 0.15), (0.8, 0.1), (0.82, 0.09), (0.82, 0)], 12.0
        image[:] = white
        image[10:20] = image[28:38] = (*(colour or (195, 36, 30)), 90)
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

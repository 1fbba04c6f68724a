"""A vehicle's images: its photographs where it was seen, their mirror images, and paint to match everywhere else."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from reindrive_scene.assets.hull import CHART_AXES, FRONT, REAR, SIDE, TOP, UNDERSIDE, Hull
from reindrive_scene.assets.light import Light
from reindrive_scene.assets.mesh import Mesh
from reindrive_scene.assets.procedural_texture import SurfaceChart, add_plate, livery, plan_of, tread
from reindrive_scene.build.vehicles.photo import Photo
from reindrive_scene.build.vehicles.sightings import LEAST_DETAIL, worth_of
from reindrive_scene.fill import fill_holes
from reindrive_scene.geometry import Array, unit

SURVEY_DETAIL = 14.0
"""Texels to a metre at which it is settled which photograph shows what."""
SHARP = 90.0
"""Pixels to a metre at which a side has a quality of 1."""
LEAST_SEEN = 0.42
"""A side of which less was seen is painted, since scraps of photograph look like damage."""
MIRRORED = 45.0
"""The brightness that black gloss paint gets from its surroundings, on the scale of bare colours."""
_MIRROR = np.array([1, -1, 1], np.float32)
_SIDES = {REAR: "rear", FRONT: "front", SIDE: "side"}


@dataclass(frozen=True, eq=False)
class Baked:
    images: list[Array]
    gain: Array
    """The exposure that the images are stored at, so that none clips."""
    quality: dict[str, float]


@dataclass(frozen=True, eq=False)
class _Layer:
    """What one photograph, or its mirror image, shows of one plan."""

    photo: int
    mirrored: bool
    colours: Array
    weight: Array
    trust: Array
    detail: Array


def bake(hull: Hull, mesh: Mesh, photos: Sequence[Photo], light: Light, point_colours: Array) -> Baked:
    """`point_colours` are those of its LiDAR points at the height of its doors, for when no photograph shows paint."""
    surveys = [plan_of(hull, mesh, chart, SURVEY_DETAIL) for chart in (SIDE, REAR, FRONT, TOP)]
    sources = [(number, mirrored) for number in range(len(photos)) for mirrored in (False, True)]
    layers = [[_layer(hull, plan, photos, *source) for source in sources] for plan in surveys]
    gain = np.asarray(photos[0].gain if photos else np.ones(3), np.float32)
    exposures = _matched(layers, [gain / photo.gain for photo in photos])
    blends = [_blend(plan, each, exposures) for plan, each in zip(surveys, layers, strict=True)]
    paint = _Paint.of(hull, surveys, blends, light, gain, point_colours * gain)

    images, quality = [], dict.fromkeys(_SIDES.values(), 0.0)
    density = min(5.5 / hull.size[0], 1)
    sharpest = max(float(np.percentile(detail * trust, 90)) for _, trust, detail in blends)
    for survey, each, (colours, trust, detail) in zip(surveys, layers, blends, strict=True):
        raised, whole = _raised(hull, survey), _is_seen(hull, survey, trust, detail)
        total = np.sum([layer.weight for layer in each], axis=0)
        if survey.chart in _SIDES and whole:
            eyes = unit(np.array([photos[layer.photo].eye for layer in each]))[:, CHART_AXES[survey.chart][2]]
            square = np.average(np.abs(eyes), weights=[layer.weight.sum() for layer in each])
            quality[_SIDES[survey.chart]] = _quality(colours[raised], trust[raised], detail[raised], float(square))
        # A vehicle seen well may be borrowed and driven up to, so its painted sides are made sharp too.
        wanted = max(1.5 * float(np.percentile(detail * trust, 90)), sharpest * (1.2, 0.6)[survey.chart in (SIDE, TOP)])
        fewest, most = np.multiply({SIDE: (44, 110), TOP: (26, 64)}.get(survey.chart, (56, 200)), density)
        plan = plan_of(hull, mesh, survey.chart, float(np.clip(wanted, fewest, most)))
        used = [layer for layer in each if np.any(layer.weight * layer.trust > 0.02 * total + 1e-20)]
        fine = [_layer(hull, plan, photos, layer.photo, layer.mirrored) for layer in used if whole or not layer.photo]
        colours, trust, _ = _blend(plan, fine, exposures)
        if not whole:
            # Only the corners are kept, where a neighbouring side's photograph wraps round.
            corner = (0, 0.2 * hull.size[0], 0.3) if survey.chart == SIDE else (1, 0.16 * hull.size[1], 0.12)
            from_edge = hull.size[corner[0]] / 2 - np.abs(plan.points[..., corner[0]])
            trust *= _ramp(corner[1] - from_edge, 0, corner[2])
        images.append(_finished(hull, plan, colours, trust, paint.on(plan)))
        if survey.chart == REAR and quality["rear"] > 0.5:
            _restore_plate(hull, plan, images[-1], light.levels[1] * paint.exposure)
    underside = paint.on(plan_of(hull, mesh, UNDERSIDE, 26 * density))
    images += [underside, tread() * [*light.levels[1] * gain, 1]]
    return Baked([np.clip(image + 0.5, 0, 255).astype(np.uint8) for image in images], gain, quality)


def _raised(hull: Hull, plan: SurfaceChart) -> Array:
    return plan.on_body & (plan.points[..., 2] > 0.25 * hull.size[2])


def _is_seen(hull: Hull, plan: SurfaceChart, trust: Array, detail: Array) -> bool:
    sharp = trust * _ramp(detail, LEAST_DETAIL, 2 * LEAST_DETAIL) if plan.chart == SIDE else trust
    return bool(plan.chart == TOP or sharp[_raised(hull, plan)].mean() > LEAST_SEEN)


def _quality(colours: Array, trust: Array, detail: Array, square: float) -> float:
    """Whole, sharp, seen square on (`square` is a cosine), and neither lost in shadow nor burnt out."""
    brightest = colours.max(axis=1)
    legible = np.average(_ramp(brightest, 10, 60) * (colours.min(axis=1) < 250), weights=trust)
    sharp = np.mean(np.sqrt(trust * np.minimum(detail / SHARP, 1)))
    return float(sharp * (0.75 + 0.25 * square**2) * (0.75 + 0.25 * legible))


def _ramp(values: Array, low: float, high: float) -> Array:
    return np.clip((values - low) / (high - low), 0, 1)


def _layer(hull: Hull, plan: SurfaceChart, photos: Sequence[Photo], number: int, mirrored: bool) -> _Layer:
    photo, flip = photos[number], _MIRROR if mirrored else 1
    at, trust, detail, facing = photo.look(plan.points * flip, plan.normals * flip)
    _, y, z = np.moveaxis(plan.points, -1, 0)
    trust *= _ramp(facing, 0.16, 0.3) * _ramp(detail * facing, LEAST_DETAIL * 0.8, LEAST_DETAIL * 1.3)
    if plan.chart == SIDE:
        # A wheel seen at a slant comes out oval, and the road shows under any tyre.
        hub = hull.from_hub(plan.points)
        trust *= np.maximum(
            _ramp(hub - hull.wheel, 0, 0.06), _ramp(facing, 0.5, 0.6) * _ramp(detail, 25, 35) * _ramp(z, 0.06, 0.12)
        )
    worth = worth_of(detail, facing, photo.wholeness)
    if plan.chart != SIDE:
        # Plates and badges must not read backwards. Beside them, the half nearer the camera is the better one.
        sine = abs(photo.eye[1]) / np.hypot(abs(photo.eye[0]) - hull.size[0] / 2, photo.eye[1])
        # Past about 55 degrees nothing on an end can be read anyway.
        beside = _ramp(np.abs(y), 0.28, 0.45) if sine < 0.82 else _ramp(np.abs(y), -0.1, 0.1)
        slant = _ramp(sine, 0.2, 0.55)
        worth *= 1 - 0.75 * slant * beside * (y * photo.eye[1] * (-1 if mirrored else 1) < 0)
        if mirrored:
            worth *= 0.15 + 0.55 * beside
    colours = cv2.remap(photo.image, at, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    return _Layer(number, mirrored, colours, np.square(np.square(worth * trust)) * worth, trust, detail * facing)


def _matched(layers: list[list[_Layer]], exposures: list[Array]) -> list[Array]:
    """Exposures corrected so that each photograph agrees with those before it where they overlap."""
    for number in range(1, len(exposures)):
        ratios = [
            (np.maximum(other.colours * exposures[other.photo], 4) / np.maximum(own.colours * exposures[number], 4))[
                own.trust * other.trust > 0.5
            ]
            for each in layers
            for own in each[2 * number : 2 * number + 2]
            for other in each[: 2 * number]
        ]
        if len(overlap := np.concatenate(ratios)) > 30:
            exposures[number] = exposures[number] * np.clip(np.median(overlap), 0.6, 1.6)
    return [exposure.astype(np.float32) for exposure in exposures]


def _blend(plan: SurfaceChart, layers: Sequence[_Layer], exposures: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Colours, trust and pixels to a metre."""
    colours = np.zeros(plan.points.shape, np.float32)
    total, trust, detail = np.zeros((3, *plan.on_body.shape), np.float32)
    # Two photographs never line up exactly, so the plan's best one gives way only where it sees much less.
    best = np.argmax(
        np.bincount([0, *(each.photo for each in layers)], [0, *(np.sum(each.weight**0.2) for each in layers)])
    )
    for layer in layers:
        weight = layer.weight * (30 if layer.photo == best else 1)
        colours += layer.colours * (weight[..., None] * exposures[layer.photo])
        total += weight
        detail += weight * layer.detail
        np.maximum(trust, layer.trust, out=trust)
    trust *= total > 1e-30
    total = np.maximum(total, 1e-30)
    return colours / total[..., None], trust, detail / total


@dataclass(frozen=True, eq=False)
class _Paint:
    """The colour of a body, and how it drifts towards what the photographs show nearby, so that seams close."""

    hull: Hull
    light: Light
    exposure: Array
    """The gain, less for a vehicle that stood in shade."""
    colour: Array
    places: Array
    colours: Array

    @classmethod
    def of(
        cls,
        hull: Hull,
        plans: Sequence[SurfaceChart],
        blends: Sequence[tuple[Array, Array, Array]],
        light: Light,
        gain: Array,
        fallback: Array,
    ) -> "_Paint":
        seen, panels = [fallback[:0]], [np.zeros((0, 6))]
        for plan, (colours, trust, detail) in zip(plans, blends, strict=True):
            if _is_seen(hull, plan, trust, detail) and (known := (trust > 0.5) & plan.on_body).any():
                bare = colours / light.on(plan.normals)
                painted = known & (livery(hull, plan, np.array([0, 255, 0]))[..., 1] > 210)
                panels.append(np.dstack([bare, plan.points])[painted & (plan.normals[..., 2] < 0.6)])
                seen.append(bare[known & (plan.normals[..., 2] < 0.6)])
        bare, places = np.split(np.concatenate(panels), 2, axis=1)
        samples = bare if len(bare) >= 30 else np.vstack([fallback / light.levels[1], 140 * gain])
        order = np.argsort(samples.sum(axis=1))
        middling = samples[order[len(order) // 5 : len(order) * 9 // 10 + 1]] + 1
        brightness = middling.mean(axis=1, keepdims=True)
        colour = np.median(brightness) * np.median(middling / brightness, axis=0)
        palest = np.percentile(np.vstack([*seen, colour]).max(axis=1), 95) / gain.mean()
        exposure = gain * np.clip(palest / 200, 0.5, 1)
        ratios = np.log((bare + 15) / (colour + 15))
        like_paint = (np.abs(ratios).max(axis=1) < 0.8) & (np.ptp(ratios, axis=1) < 0.25)
        step = like_paint.sum() // 200 + 1
        return cls(
            hull, light, exposure, colour / exposure, places[like_paint][::step], bare[like_paint][::step] / exposure
        )

    def on(self, plan: SurfaceChart) -> Array:
        colour = self.colour
        if len(self.places) and plan.chart != UNDERSIDE:
            grid = cv2.resize(plan.points, (16, 10), interpolation=cv2.INTER_AREA)
            apart = cdist(
                np.abs(grid.reshape(-1, 3)) * (0, 1, 2) + grid.reshape(-1, 3) * (1, 0, 0),
                np.abs(self.places) * (0, 1, 2) + self.places * (1, 0, 0),
            )
            weights = np.exp(-apart / 0.2) * (100 / len(self.places))
            field = (weights @ self.colours + 0.03 * colour) / (weights.sum(axis=1, keepdims=True) + 0.03)
            colour = cv2.resize(field.reshape(grid.shape).astype(np.float32), plan.on_body.shape[::-1])
        # The photographs held reflections, which gloss will add again, and a burnt-out white would hide the shape.
        colour = np.sqrt(np.maximum(colour**2 - MIRRORED**2, 0.3 * colour**2))
        image = livery(self.hull, plan, np.minimum(colour, 265 / (self.light.levels[1] * self.exposure)))
        image[..., :3] *= self.light.on(plan.normals) * self.exposure.astype(np.float32)
        return image


def _restore_plate(hull: Hull, plan: SurfaceChart, image: Array, white: Array) -> None:
    """Most datasets blur number plates, and from close behind the smudge is what the eye meets first."""
    grey, y, z = image[..., :3].mean(axis=2), np.abs(plan.points[..., 1]), plan.points[:, plan.points.shape[1] // 2, 2]
    middle, beside = (
        np.sum(grey * part, axis=1) / np.maximum(part.sum(axis=1), 1) for part in (y < 0.15, np.abs(y - 0.42) < 0.06)
    )
    paler = cv2.blur((middle - beside)[:, None], (1, round(0.12 / plan.texel) | 1))[:, 0]
    row = np.argmax(paler * (z > 0.22 * hull.size[2]) * (z < 0.64 * hull.size[2]))
    face = (y < 0.15) & (np.abs(plan.points[..., 2] - z[row]) < 0.04)
    lettering = np.abs(grey - cv2.blur(grey, (round(0.08 / plan.texel) | 1, 1)))[face]
    if paler[row] > 0.3 * middle[row] > 0 and lettering.mean() < 0.025 * middle[row]:
        add_plate(hull, plan, image, float(z[row]), np.minimum(white, middle[row] / 130))


def _finished(hull: Hull, plan: SurfaceChart, colours: Array, trust: Array, painted: Array) -> Array:
    if not trust.any():
        return painted
    # Specks of photograph are dropped, and narrow gaps in one close by themselves.
    side = 2 * round(0.1 / plan.texel) + 1
    trust = trust * _ramp(cv2.blur(trust, (2 * side + 1, 2 * side + 1)), 0.15, 0.35)
    share = np.maximum(trust, _ramp(cv2.blur(trust, (side, side)), 0.02, 0.3))
    colours = fill_holes(colours, trust)
    # Under the body a photograph may show lit road, where a vehicle is always dark.
    dark = 1 - _ramp(plan.points[..., 2] - hull.heights[0], 0.07, 0.17)
    if plan.chart == SIDE:
        wheel = 1 - _ramp(hull.from_hub(plan.points) - hull.wheel, -0.03, 0.04)
        rim = hull.from_hub(plan.points) < 0.7 * hull.wheel
        share *= np.maximum(1 - wheel, trust[rim].mean() > 0.6 if rim.any() else 0)
        dark *= 1 - _ramp(hull.from_hub(plan.points) / hull.wheel, 0.8, 0.7)
    colours -= dark[..., None] * np.maximum(colours - painted[..., :3], 0)
    painted[..., :3] += share[..., None] * (colours - painted[..., :3])
    painted[..., 3] *= 1 - share
    return painted

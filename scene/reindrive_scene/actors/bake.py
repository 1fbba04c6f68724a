"""A vehicle's images: its photographs where it was seen, their mirror images, and paint to match everywhere else."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.actors.hull import FRONT, REAR, SIDE, TOP, UNDERSIDE, Hull
from reindrive_scene.actors.light import Light
from reindrive_scene.actors.livery import Plan, livery, plan_of, tread
from reindrive_scene.actors.mesh import Mesh
from reindrive_scene.actors.photo import Photo
from reindrive_scene.actors.sightings import LEAST_DETAIL, MOST_DETAIL
from reindrive_scene.fill import fill_holes
from reindrive_scene.geometry import Array

SURVEY_DETAIL = 14.0
"""Texels to a metre at which it is settled which photograph shows what."""
SHARP = 90.0
"""Pixels to a metre at which a side has a quality of 1."""
_MIRROR = np.float32([1, -1, 1])
_SIDES = {"rear": REAR, "front": FRONT, "side": SIDE}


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
    paint = _paint(hull, surveys, blends, light.levels[1] * gain, point_colours * gain)

    images, quality = [], dict.fromkeys(_SIDES, 0.0)
    least = 44 * min(5.5 / hull.size[0], 1)
    sharpest = max(float(np.percentile(detail * trust, 90)) for _, trust, detail in blends)
    for survey, each, (_, trust, detail) in zip(surveys, layers, blends, strict=True):
        upright = survey.on_body & (survey.points[..., 2] > 0.4)
        for name in (name for name, chart in _SIDES.items() if chart == survey.chart and upright.any()):
            quality[name] = float(np.mean((trust * np.sqrt(np.minimum(detail / SHARP, 1)))[upright]))
        # A vehicle seen well may be borrowed and driven up to, so its painted sides are made sharp too.
        wanted = max(1.5 * float(np.percentile(detail * trust, 90)), sharpest * (1.2, 0.6)[survey.chart in (SIDE, TOP)])
        most = {SIDE: 110, TOP: 64}.get(survey.chart, 200) * least / 44
        plan = plan_of(
            hull, mesh, survey.chart, float(np.clip(wanted, least * (0.6 if survey.chart == TOP else 1), most))
        )
        total = sum(layer.weight for layer in each)
        used = [layer for layer in each if np.any(layer.weight * layer.trust > 0.1 * total + 1e-20)]
        fine = [_layer(hull, plan, photos, layer.photo, layer.mirrored) for layer in used]
        images.append(_finished(hull, plan, _blend(plan, fine, exposures), _painted(hull, plan, paint, light, gain)))
    underside = _painted(hull, plan_of(hull, mesh, UNDERSIDE, least * 0.6), paint, light, gain)
    images += [underside, tread() * [*light.levels[1] * gain, 1]]
    return Baked([np.clip(image + 0.5, 0, 255).astype(np.uint8) for image in images], gain, quality)


def _ramp(values: Array, low: float, high: float) -> Array:
    return np.clip((values - low) / (high - low), 0, 1)


def _layer(hull: Hull, plan: Plan, photos: Sequence[Photo], number: int, mirrored: bool) -> _Layer:
    photo, flip = photos[number], _MIRROR if mirrored else 1
    at, trust, detail, facing = photo.look(plan.points * flip, plan.normals * flip)
    x, y, z = np.moveaxis(plan.points, -1, 0)
    trust *= _ramp(facing, 0.16, 0.3) * _ramp(detail * facing, LEAST_DETAIL * 0.8, LEAST_DETAIL * 1.3)
    if plan.chart == SIDE:
        # A wheel seen at a slant comes out oval, and the road shows under any tyre.
        hub = np.hypot(np.min([np.abs(x - axle) for axle in hull.axles.tolist()], axis=0), z - hull.wheel)
        trust *= np.maximum(_ramp(hub - hull.wheel, 0.03, 0.1), _ramp(facing, 0.5, 0.6) * _ramp(z, 0.06, 0.12))
    detail = np.minimum(detail, MOST_DETAIL) * facing
    worth = detail * facing * (photo.wholeness / MOST_DETAIL)
    if mirrored and plan.chart != SIDE:
        # Plates and badges must not read backwards.
        worth *= 0.15 + 0.55 * _ramp(np.abs(y), 0.35, 0.55)
    colours = cv2.remap(photo.image, at, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    return _Layer(number, mirrored, colours, np.square(np.square(worth * trust)) * worth, trust, detail)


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
            exposures[number] = exposures[number] * np.clip(np.median(overlap, axis=0), 0.5, 2)
    return [exposure.astype(np.float32) for exposure in exposures]


def _blend(plan: Plan, layers: Sequence[_Layer], exposures: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Colours, trust and pixels to a metre."""
    colours = np.zeros(plan.points.shape, np.float32)
    total, trust, detail = np.zeros((3, *plan.on_body.shape), np.float32)
    for layer in layers:
        colours += layer.colours * (layer.weight[..., None] * exposures[layer.photo])
        total += layer.weight
        detail += layer.weight * layer.detail
        np.maximum(trust, layer.trust, out=trust)
    trust *= total > 1e-30
    total = np.maximum(total, 1e-30)
    return colours / total[..., None], trust, detail / total


def _paint(
    hull: Hull, plans: Sequence[Plan], blends: Sequence[tuple[Array, Array, Array]], white: Array, fallback: Array
) -> Array:
    """The bare colour of the body's upright panels."""
    found = [
        colours[(trust > 0.5) & plan.on_body & (np.abs(plan.normals[..., 2] - 0.15) < 0.45) & panel]
        for plan, (colours, trust, _) in zip(plans[:3], blends, strict=False)
        if trust.any() and (panel := livery(hull, plan, np.array([0, 255, 0]))[..., 1] > 228).any()
    ]
    seen = np.concatenate([np.zeros((0, 3)), *found])
    seen = seen if len(seen) >= 30 else fallback
    if not len(seen):
        return np.full(3, 140.0)
    # Trim and shade are darker than paint more often than glints are brighter.
    order = np.argsort(seen.sum(axis=1))
    return np.median(seen[order[len(order) * 3 // 10 : len(order) * 9 // 10 + 1]], axis=0) / white


def _painted(hull: Hull, plan: Plan, paint: Array, light: Light, gain: Array) -> Array:
    image = livery(hull, plan, paint)
    image[..., :3] *= light.on(plan.normals) * gain
    return image


def _finished(hull: Hull, plan: Plan, blend: tuple[Array, Array, Array], painted: Array) -> Array:
    colours, trust, _ = blend
    if not trust.any():
        return painted
    # Scraps of photograph in a painted panel look like damage, and narrow gaps in a photograph close by themselves.
    side = 2 * round(0.12 / plan.texel) + 1
    nearby = cv2.blur(trust, (side, side))
    trust = trust * _ramp(cv2.blur(trust, (2 * side + 1, 2 * side + 1)), 0.15, 0.35)
    share = np.maximum(trust, _ramp(cv2.blur(trust, (side, side)), 0.02, 0.35) * (nearby > 0))[..., None]
    colours = fill_holes(colours, trust)
    # Under the bumpers a photograph may show lit road, where a vehicle is always dark.
    ceiling = painted[..., :3].min() * 4 + 1000 * _ramp(plan.points[..., 2:] - hull.heights[0], 0.05, 0.3) ** 2
    painted[..., :3] += share * (np.minimum(colours, ceiling) - painted[..., :3])
    painted[..., 3:] *= 1 - share
    return painted

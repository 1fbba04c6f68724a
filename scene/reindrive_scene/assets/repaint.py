"""Another colour and number plate for a photographed vehicle, which keeps its reflections, glass and lamps."""

from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from reindrive_scene.assets.hull import FRONT, REAR, SIDE, TOP, Hull
from reindrive_scene.assets.mesh import ActorModel
from reindrive_scene.assets.procedural_texture import GLASS, add_plate, flat_plan, livery, plan_of
from reindrive_scene.geometry import Array, unit
from reindrive_scene.state import Rgb

_SURVEY_DETAIL = 20.0
"""Texels to a metre at which panels are told from glass and wheels."""
_DARKEST, _PALEST = 0.3, 1.8
"""By how much paint can change in brightness before the photograph's flaws show."""
_NEAR_SHADES = 0.5, 1.45
_BLACK = 70
_CLEAR_COAT = 25
"""What any paint mirrors at the least."""
_GREEN = np.array([0, 255, 0])


class Paintwork:
    """Where a photographed vehicle's paint is. `white` is what upright white looks like in its images."""

    def __init__(self, model: ActorModel, hull: Hull, white: Array) -> None:
        self.model, self.hull, self._white = model, hull, white.astype(np.float32)

    @cached_property
    def colour(self) -> Array:
        """Its bare colour, as its doors and tail show it."""
        seen = [
            self._resized(chart, self._bare(chart), back=True)[self._surveys[chart][..., 0] > 0.8]
            for chart in (SIDE, REAR)
        ]
        return np.median(np.vstack([*seen, [(128, 128, 128)]]), axis=0)

    @property
    def takes_paint(self) -> bool:
        """A black car is all reflections, and red paint cannot be told from the lamps."""
        return bool(self.colour.mean() > _BLACK and not _is_red(self.colour))

    def repainted(self, colour: Rgb | None, plate: str | None) -> ActorModel:
        images = list(self.model.images)
        for chart in (SIDE, REAR, FRONT, TOP):
            image = images[chart].astype(np.float32)
            level = self.plate_levels[chart == FRONT] if chart in (REAR, FRONT) else None
            if colour is not None:
                image[..., :3] = (
                    recoloured(self._bare(chart), self.colour, colour, self._paintable[chart]) * self._white
                )
            if plate is not None and level is not None:
                plan = flat_plan(self.hull, chart, image.shape)
                face = (np.abs(plan.points[..., 1]) < 0.2) & (np.abs(plan.points[..., 2] - level) < 0.05)
                palest = np.percentile(images[chart][face, :3] / self._white, 90)
                add_plate(self.hull, plan, image, level, self._white * np.clip(palest / 190, 0.3, 1), plate)
            images[chart] = np.clip(image + 0.5, 0, 255).astype(np.uint8)
        return replace(self.model, images=images)

    @cached_property
    def plate_levels(self) -> list[float | None]:
        """The heights of the rear and the front number plate, where they can be made out."""
        return [_plate_level(self.model.images[chart].astype(np.float32), self.hull) for chart in (REAR, FRONT)]

    def paintable_at(self, charts: Array, uv: Array) -> Array:
        """From 0 for glass, wheels and plates to 1 for panels."""
        shares = np.zeros(len(charts), np.float32)
        for chart, plan in enumerate(self._paintable):
            columns, rows = (np.clip(uv[charts == chart], 0, 0.9999) * plan.shape[::-1]).astype(int).T
            shares[charts == chart] = plan[rows, columns]
        return shares

    @cached_property
    def _paintable(self) -> list[Array]:
        plans = []
        for chart, survey in enumerate(self._surveys):
            _, glass, wheels = np.moveaxis(self._resized(chart, survey), -1, 0)
            plans.append((1 - glass) * (1 - wheels))
            if chart in (REAR, FRONT) and (level := self.plate_levels[chart == FRONT]) is not None:
                _, y, z = np.moveaxis(flat_plan(self.hull, chart, glass.shape).points, -1, 0)
                plans[-1] *= (np.abs(y) > 0.26) | (np.abs(z - level) > 0.06)
        return plans

    def _bare(self, chart: int) -> Array:
        return self.model.images[chart][..., :3] / self._white

    def _resized(self, chart: int, image: Array, *, back: bool = False) -> Array:
        """From the survey's size to the image's, or `back`."""
        return cv2.resize(image, (self._surveys[chart] if back else self.model.images[chart]).shape[1::-1])

    @cached_property
    def _surveys(self) -> list[Array]:
        """For each plan, where its class of body has panels, glass and wheels."""
        hull, surveys = self.hull, []
        for chart in (SIDE, REAR, FRONT, TOP):
            plan = plan_of(hull, self.model.levels[0], chart, _SURVEY_DETAIL)
            red, green, _, gloss = np.moveaxis(livery(hull, plan, _GREEN), -1, 0)
            raised = plan.points[..., 2] > hull.style.belt * hull.size[2]
            panels = (green > 190) & (red < 10) & plan.on_body & ~raised
            glass = raised & (green < 100) & (gloss > 0.9 * GLASS[3])
            wheels = (hull.from_hub(plan.points) < hull.wheel) & (chart == SIDE)
            surveys.append(cv2.GaussianBlur(np.dstack([panels, glass, wheels]).astype(np.float32), (0, 0), 0.7))
        return surveys


def can_take(paint: Array, colour: Rgb) -> bool:
    """What is left of a strong colour along the edges hides only in a darker one."""
    palest = 1.0 if _is_strong(paint) else _PALEST
    return bool(_DARKEST < np.mean(colour) / (paint.mean() + 1) < palest)


def _is_strong(paint: Array) -> bool:
    return bool(np.ptp(paint) > 0.6 * paint.mean())


def _is_red(paint: Array) -> bool:
    return _is_strong(paint) and bool(paint.argmax() == 0)


def is_near_in_shade(paint: Array, colour: Rgb) -> bool:
    """Such a change keeps the photograph's contrast. A white car made dark lacks the reflections of a dark one."""
    return bool(_NEAR_SHADES[0] < np.mean(colour) / (paint.mean() + 1) < _NEAR_SHADES[1])


def differs(paint: Array, colour: Rgb) -> bool:
    """At a glance, in brightness or in hue."""
    ratios = np.log(np.add(colour, 15) / (paint + 15))
    return bool(abs(ratios.mean()) > 0.33 or np.ptp(ratios) > 0.4)


def recoloured(bare: Array, paint: Array, colour: Rgb, paintable: Array) -> Array:
    """An image in which what is `paintable` and looks like `paint` has another colour."""
    paint = paint.astype(np.float32)
    brightness = bare.mean(axis=2) / (paint.mean() + 1)
    rest = bare - np.minimum(brightness, 1.3)[..., None] * paint
    off_hue = np.ptp(rest, axis=2) / (bare.mean(axis=2) + 25)
    share = np.clip((0.6 - off_hue) / 0.25, 0, 1) * np.clip((brightness - 0.15) / 0.3, 0, 1) * paintable
    # A panel shows its paint, evenly lit, and over it whatever it mirrors, which is about grey on any paint.
    around = (int(0.07 * min(share.shape)) | 1,) * 2
    # A side that faces the light is brighter all over than the doors, which `paint` was read from.
    level = max(float(np.median(np.append(brightness[share > 0.8], 1))), 1)
    even = cv2.blur(np.minimum(brightness, 1.2 * level) * share, around) / (cv2.blur(share, around) + 1e-3)
    lit = np.minimum(brightness, even)[..., None]
    painted = lit * np.array(colour, np.float32)
    # It is light that adds, so a reflection that hardly shows on pale paint stands out on dark.
    rest = bare**2 - (lit * paint) ** 2
    mirrored = np.maximum(0.2 * rest + 0.8 * rest.mean(axis=2, keepdims=True), 0)
    mirrored *= min(np.mean(colour) / (paint.mean() + 1), 1) ** 0.6
    # Its photographs would differ in brightness from one to the next, and a strong colour that bright be a pastel.
    evened = level ** np.clip(np.ptp(colour) / (np.mean(colour) + 1), 0.6, 1)
    glossy = np.sqrt(painted**2 + mirrored + (_CLEAR_COAT * lit) ** 2) / evened
    # A sensor's colour fringes and noise lie on any paint.
    speckle = bare - brightness[..., None] * paint
    result = bare + share[..., None] * (glossy - bare + 0.7 * (speckle - cv2.blur(speckle, (5, 5))))
    # In shade a strong colour is purer than on the doors, so it was not taken for paint. Red may be a tail lamp.
    if _is_strong(paint) and not _is_red(paint):
        hue, tint = unit(paint - paint.mean()), result - result.mean(axis=2, keepdims=True)
        along = tint @ hue
        is_old = np.clip((along / (np.linalg.norm(tint, axis=2) + 1) - 0.6) / 0.2, 0, 1)
        result -= (is_old * np.maximum(along - np.maximum(painted @ hue, 0), 0))[..., None] * hue
    return np.maximum(result, 0)


def _plate_level(image: Array, hull: Hull) -> float | None:
    """The height of the lettering in the middle of an end, if any can be made out."""
    grey, (_, width, height) = image[..., :3].mean(axis=2), hull.size
    rows, columns = grey.shape
    y, z = np.abs((np.arange(columns) + 0.5) / columns - 0.5) * width, (np.arange(rows) + 0.5) / rows * height
    strokes = np.abs(grey - cv2.blur(grey, (round(0.08 * columns / width) | 1, 1)))
    # A badge is narrower than a plate.
    lettering = cv2.blur(strokes[:, (y > 0.08) & (y < 0.2)], (1, round(0.09 * rows / height) | 1)).mean(axis=1)
    row = int(np.argmax(lettering * (z > 0.25) * (z < 0.64 * height)))
    beside = strokes[max(row - 2, 0) : row + 3, (y > 0.3) & (y < 0.4)].mean()
    return float(z[row]) if lettering[row] > max(0.08 * grey[row, y < 0.2].mean(), 2.5 * beside, 2) else None

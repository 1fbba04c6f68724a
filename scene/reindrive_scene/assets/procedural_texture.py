"""Paint, glass, lamps and wheels for a hull, wherever no photograph gives them."""

from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.assets.hull import CHART_AXES, FRONT, REAR, SIDE, TOP, UNDERSIDE, Hull
from reindrive_scene.assets.mesh import Mesh
from reindrive_scene.geometry import Array, unit
from reindrive_scene.render.canvas import rasterize

_Material = tuple[float, float, float, float]
GLASS: _Material = (11, 14, 15, 255)
INTERIOR: _Material = (44, 51, 52, 255)
TRIM: _Material = (30, 30, 32, 70)
SKIRT: _Material = (25, 25, 27, 0)
GAP: _Material = (9, 9, 10, 0)
RUBBER: _Material = (27, 27, 28, 0)
ALLOY: _Material = (150, 152, 157, 120)
RED_LAMP: _Material = (105, 10, 13, 255)
CLEAR_LAMP: _Material = (185, 190, 196, 255)
PLATE: _Material = (205, 205, 198, 40)
_PLATE = "RD 48 GEN"
_HEAVY = ("truck", "bus")


@dataclass(frozen=True, eq=False)
class SurfaceChart:
    """The surface of a vehicle as one of its images sees it. Texels off its outline copy the nearest one on it."""

    chart: int
    points: Array
    normals: Array
    on_body: Array
    texel: float


def plan_of(hull: Hull, mesh: Mesh, chart: int, texels_per_metre: float) -> SurfaceChart:
    across, down, out, sign = CHART_AXES[chart]
    size, vertices = np.array(hull.size), mesh.vertices[0]
    width, height = (max(round(size[axis] * texels_per_metre), 4) for axis in (across, down))
    shares, span = vertices / size + (0.5, 0.5, 0), 2 * size.max()
    inverse_depth = 1 + sign * vertices[:, out] / span
    projected = np.array([shares[:, across] * width - 0.5, shares[:, down] * height - 0.5, inverse_depth], np.float32)
    nearest, faces = np.zeros((height, width), np.float32), np.zeros((height, width), np.int32)
    rasterize(projected, mesh.triangles, nearest, faces)
    on_body = nearest > 0
    _, labels = cv2.distanceTransformWithLabels(
        (~on_body).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    source = np.flatnonzero(on_body)[labels - 1]
    points = np.empty((height, width, 3), np.float32)
    points[..., across] = ((source % width + 0.5) / width - 0.5) * size[across]
    points[..., down] = ((source // width + 0.5) / height - 0.5 * (down != 2)) * size[down]
    points[..., out] = (nearest.ravel()[source] - 1) * span * sign
    normals = unit(mesh.face_normals[0])[faces.ravel()[source]]
    return SurfaceChart(
        chart, points, unit(cv2.GaussianBlur(normals, (0, 0), 0.03 * texels_per_metre)), on_body, 1 / texels_per_metre
    )


def livery(hull: Hull, plan: SurfaceChart, colour: Array) -> Array:
    """float32 bare colour and gloss of each texel, for a body painted in one colour or a colour for each."""
    painter = _Painter(hull, plan, colour)
    if plan.chart == UNDERSIDE:
        painter.underside()
    else:
        painter.panels()
        painter.windows()
        if plan.chart != FRONT:
            painter.tail()
        if plan.chart != REAR:
            painter.nose()
        if plan.chart != TOP:
            painter.wheels()
    # No real panel is one flat colour.
    rows, columns = (max(round(side * plan.texel / 0.22), 2) for side in plan.on_body.shape)
    blotches = np.random.default_rng(plan.chart).normal(1, 0.025, (rows * 2, columns)).astype(np.float32)
    painter.image[..., :3] *= cv2.resize(blotches, plan.on_body.shape[::-1], interpolation=cv2.INTER_CUBIC)[..., None]
    # What faces the road mirrors only the vehicle's own shadow.
    painter.image[..., 3] *= np.clip(2 + 4 * plan.normals[..., 2], 0, 1)
    return painter.image


def flat_plan(hull: Hull, chart: int, shape: tuple[int, ...]) -> SurfaceChart:
    """An end's image of this shape, taken as flat, which is enough to place a number plate."""
    _, width, height = hull.size
    down, across = (np.indices(shape[:2], np.float32) + 0.5) / np.array(shape[:2], np.float32)[:, None, None]
    points = np.dstack([0 * down, (across - 0.5) * width, down * height])
    return SurfaceChart(chart, points, np.zeros_like(points), np.ones(shape[:2], bool), width / shape[1])


def plate_level(hull: Hull, chart: int) -> float:
    """The height at which `livery` puts the number plate of an end."""
    floor = float(hull.heights[0])
    if chart == FRONT or hull.style.name in _HEAVY:
        return floor + (0.25 if chart == FRONT else 0.3)
    return min(hull.style.lamps[0] * hull.size[2] - 0.1, floor + 0.58)


def add_plate(hull: Hull, plan: SurfaceChart, image: Array, level: float, white: Array, text: str = _PLATE) -> None:
    """Paint a number plate, lit by `white`, onto a finished image."""
    painter = _Painter(hull, plan, image[..., :3] / white)
    painter.image[..., 3] = image[..., 3]
    painter.plate(level, text)
    image[:] = painter.image * [*white, 1]


def wheel_face(hull: Hull) -> Array:
    """A square image that a wheel just fills."""
    z, x = (np.indices((96, 96), np.float32) + 0.5) / 48 * hull.wheel
    points = np.dstack([x - hull.wheel + hull.axles[0], np.full_like(x, hull.size[1] / 2), z]).astype(np.float32)
    painter = _Painter(hull, SurfaceChart(SIDE, points, 0 * points, x > 0, hull.wheel / 48), np.zeros(3))
    painter.wheels()
    return painter.image


def tread() -> Array:
    return np.full((2, 2, 4), (17, 17, 18, 0), np.float32)


class _Painter:
    """Shapes are distances in metres, negative inside, so that every plan gets them smooth and in one place."""

    def __init__(self, hull: Hull, plan: SurfaceChart, colour: Array) -> None:
        self.hull, self.style, self.plan = hull, hull.style, plan
        self.length, width, self.height = hull.size
        self.half = width / 2
        self.x, self.signed_y, self.z = np.ascontiguousarray(np.moveaxis(plan.points, -1, 0))
        self.y = np.abs(self.signed_y)
        rear, front, half_width = (
            np.interp(self.z, hull.heights, line).astype(np.float32)
            for line in (hull.rear, hull.front, hull.half_width)
        )
        self.aft, self.fore, self.inset = self.x - rear, front - self.x, half_width - self.y
        self.from_tail, self.from_nose = self.x + self.length / 2, self.length / 2 - self.x
        self.belt, self.floor = self.style.belt * self.height, float(hull.heights[0])
        self.heavy = self.style.name in _HEAVY
        self.image = np.empty((*self.x.shape, 4), np.float32)
        self.image[..., :3], self.image[..., 3] = colour, 230

    def put(self, distance: Array, material: _Material, *, opacity: float = 1.0, soft: float = 0.0) -> None:
        edge = max(self.plan.texel * 1.3, soft)
        inside = np.flatnonzero(distance < edge / 2)
        cover = np.minimum(0.5 - distance.ravel()[inside] / edge, 1)[:, None] * opacity
        texels = self.image.reshape(-1, 4)
        texels[inside] += (np.array(material, np.float32) - texels[inside]) * cover

    def seam(self, distance: Array, within: Array) -> None:
        self.put(np.maximum(np.abs(distance) - 0.004, within), GAP, opacity=min(0.008 / self.plan.texel, 0.8))

    def panels(self) -> None:
        z, belt = self.z, self.belt
        # Creases catch the sky above them and the road below, and the sills gather dirt.
        shade = np.interp(
            z,
            [self.floor, self.floor + 0.14, self.floor + 0.2, self.floor + 0.26, belt - 0.17, belt - 0.13, belt],
            [0.4, 0.72, 0.86, 0.7, 0.9, 1.08, 1.0],
        )
        self.image[..., :3] *= np.asarray(shade, np.float32)[..., None]
        self.put(
            np.minimum(
                z - self.floor - 0.06, np.maximum(0.3 * (self.plan.normals[..., 2] + 0.6), z - 0.4 * self.height)
            ),
            SKIRT,
        )
        if self.style.name == "truck":
            box_front = float(np.interp(0.84 * self.height, self.hull.heights, self.hull.front)) + 0.06
            cargo = _both(self.x - box_front, 0.3 * self.height - z)
            self.put(cargo, (200, 200, 196, 50))
            self.put(_both(cargo, z - 0.42 * self.height), (90, 85, 78, 0), opacity=0.3, soft=1.2)
            if self.plan.chart in (SIDE, TOP):
                self.put(_both(cargo, np.abs(self.x % 0.6 - 0.3) - 0.008), GAP, opacity=0.2)
            self.put(_both(cargo, 0.34 * self.height - np.abs(z - 0.65 * self.height) - 0.03), ALLOY)
            self.put(_both(self.x - box_front, z - 0.3 * self.height), (16, 16, 17, 0))
            self.put(_rounded(self.x - 0.1 * self.length, z - 0.2 * self.height, 0.55, 0.17, 0.06), ALLOY, opacity=0.5)
            self.put(_both(np.abs(self.x - box_front - 0.1) - 0.1, z - 0.8 * self.height), GAP)
        elif self.plan.chart == SIDE and not self.heavy:
            rear_axle, front_axle = self.hull.axles[[0, -1]]
            middle, doors = (self.style.pillars[-1] - 0.5) * self.length, _both(self.floor + 0.1 - z, z - belt)
            bulge = 0.25 * (z - 0.6) ** 2
            for x in (
                front_axle - 0.48 - bulge,
                middle + bulge,
                max(rear_axle + 0.1, middle - 1.1) + (belt - z) * 0.6 * (self.style.name != "van"),
            ):
                self.seam(self.x - x, doors)
            for x in (middle + 0.2, max(rear_axle + 0.35, middle - 0.75)):
                self.put(_rounded(self.x - x, z - belt + 0.135, 0.08, 0.025, 0.02), GAP, opacity=0.6, soft=0.02)
                self.put(_rounded(self.x - x, z - belt + 0.115, 0.1, 0.013, 0.012), ALLOY, opacity=0.7)

    def windows(self) -> None:
        style, z = self.style, self.z
        top = style.glass_top * self.height
        tail, nose = style.rounding
        sill = self.belt + 0.02 - (0 if self.heavy else 0.02) * self.x
        side = _both(sill - z, z - top + 0.04, nose * 0.62 + 0.03 - self.fore, tail * 0.7 + 0.12 - self.aft, blend=0.05)
        # Above a boot or a load bed the glass ends where the cabin does.
        cabin = float(np.interp(self.belt + 0.17, self.hull.heights, self.hull.rear))
        side = _both(side, cabin + tail * 0.7 - self.x, blend=0.03)
        side = _both(side, style.glass_from * self.length - self.from_tail)
        deck = (
            max(self.belt + 0.1, self._foot_of(self.hull.rear, 1) + 0.02) if style.name != "bus" else 0.6 * self.height
        )
        cowl = max(self.belt, self._foot_of(self.hull.front, -1)) - 0.25 * (style.name == "bus")
        screen = _both(cowl + 0.01 - z, z - top, 0.085 - self.inset, self.fore - self.aft, blend=0.04)
        back = _both(deck - z, z - top + 0.025, 0.115 - self.inset, self.aft - self.fore, blend=0.06)
        for glass in (side, screen) if style.name == "truck" else (side, screen, back):
            self.put(glass - 0.018, TRIM)
            self.put(glass, GLASS)
        # The far windows show faintly through the near ones, round the seats.
        head = top - 0.2
        seats = _rounded(self.y - 0.42 * self.half, z - head + 0.1, 0.12, 0.14, 0.07)
        seats = np.minimum(seats, z - head + 0.17)
        for glass in (screen,) if style.name == "truck" else (screen, back):
            self.put(_both(glass + 0.05, -seats, z - top + 0.1), INTERIOR, opacity=0.55, soft=0.035)
        posts = [
            self.x - (share - 0.5) * self.length + 0.2 * (not self.heavy) * (z - self.belt) for share in style.pillars
        ]
        seats = np.min([np.abs(post - 0.1) - 0.17 for post in posts] + [z - self.belt - 0.08], axis=0)
        self.put(_both(side + 0.05, -seats), INTERIOR, opacity=0.5, soft=0.05)
        for post in posts:
            self.put(_both(side, np.abs(post) - 0.045), (14, 14, 15, 150))
        if self.plan.chart == SIDE:
            x = np.interp(self.belt + 0.12, self.hull.heights, self.hull.front) - nose * 0.62 - 0.12
            self.put(_rounded(self.x - x, z - self.belt - 0.07, 0.08, 0.06, 0.04), TRIM)

    def _foot_of(self, outline: Array, inwards: int) -> float:
        """The height at which the bonnet or the boot lid ends and the glass begins."""
        heights = self.hull.heights
        flat = (inwards * np.diff(outline) > 3.2 * np.diff(heights)) & (heights[1:] < 0.8 * self.height)
        return float(heights[1:][flat].max()) if flat.any() and not self.heavy else 0.0

    def tail(self) -> None:
        y, z, half = self.y, self.z, self.half
        level, end = self.style.lamps[0] * self.height, self.from_tail - 0.42
        upright = self.style.name in ("van", "pickup", "bus")
        bumper = self.floor + (0.42 if not self.heavy else 0.3)
        self.put(_both(end, z - self.floor - 0.17 + 0.12 * (y / half) ** 8 + 0.3 * self.from_tail), SKIRT)
        self.put(_both(end, np.abs(z - bumper - 0.015) - 0.008), GAP, opacity=0.5, soft=0.02)
        self.put(_both(end, np.abs(z - bumper - 0.09) - 0.05), GAP, opacity=0.2, soft=0.12)
        if not self.heavy:
            lid = _rounded(y, z - self.height, half * 0.72, self.height - bumper - 0.04, 0.1)
            self.seam(lid, _both(end, z - self.belt - 0.08))
        if self.style.name in ("van", "truck"):
            self.put(_both(y - 0.008, end, bumper - z), GAP, opacity=0.7)
        if self.style.name == "truck":
            doors = _both(self.from_tail - 0.05, 0.31 * self.height - z)
            self.put(_both(np.abs(np.abs(y - half * 0.4) - 0.22) - 0.014, doors), TRIM, opacity=0.5)
            self.put(_both(half - 0.08 - y, doors), TRIM, opacity=0.45)
            self.put(_both(half - 0.3 - y, np.abs(z % 0.6 - 0.3) - 0.025, doors), TRIM, opacity=0.6)
        if upright:
            lamp = _rounded(y - half, z - level, 0.19, 0.19, 0.04)
        else:
            lamp = _rounded(y - half, z - level - 0.06 * (y - 0.7), half * 0.47, 0.04 + 0.045 * y / half, 0.05)
        lamp = _both(lamp, end + 0.25 * (upright or self.heavy))
        self.put(lamp - 0.01, GAP, opacity=0.8)
        self.put(lamp, RED_LAMP)
        self.put(np.abs(lamp + 0.025) - 0.006, (185, 30, 26, 255), soft=0.012)
        self.put(_both(lamp + 0.035, np.abs(y % 0.03 - 0.015) - 0.006), GAP, opacity=0.3)
        self.put(_both(lamp + 0.012, np.abs(z - level + 0.025) - 0.012, y - half * 0.74), CLEAR_LAMP, opacity=0.45)
        if self.plan.chart == REAR:
            self.put(_rounded(y - half * 0.72, z - self.floor - 0.21, 0.09, 0.014, 0.01), RED_LAMP)
            brake = (0.97 if self.heavy else self.style.glass_top) * self.height
            self.put(_rounded(y, z - brake, 0.14, 0.011, 0.01), RED_LAMP)
            plate = plate_level(self.hull, REAR)
            self.plate(plate)
            self.put(_rounded(y, z - plate - 0.07, 0.34, 0.03, 0.03), GAP, opacity=0.45, soft=0.05)
            self.put(_rounded(y, z - plate - 0.1, 0.35, 0.008, 0.008), ALLOY)
            if self.style.name in ("hatchback", "suv", "estate", "minivan"):
                wiper = _rounded(self.signed_y - 0.17, z - self.belt - 0.13 - 0.08 * y, 0.19, 0.009, 0.008)
                self.put(wiper, GAP)
            self.put(np.abs(np.hypot(y, z - level - 0.08) - 0.035) - 0.009, ALLOY)

    def nose(self) -> None:
        y, z, half = self.y, self.z, self.half
        level, end = self.style.lamps[1] * self.height, self.from_nose - (0.3 if self.heavy else 0.58)
        bonnet = _both(level + 0.06 - z, z - self.belt, self.fore - self.aft)
        self.seam(y - half * 0.78, bonnet)
        slats = np.abs(z % 0.04 - 0.02) - 0.005
        grille = _rounded(y, z - level + 0.035, half * 0.44 + 0.5 * (z - level), 0.2 if self.heavy else 0.075, 0.04)
        intake = _rounded(y, z - self.floor - 0.15, half * 0.55, 0.06, 0.04)
        fog = _rounded(y - half * 0.77, z - self.floor - 0.17, 0.1, 0.045, 0.03)
        self.put(_both(grille - 0.012, end), ALLOY)
        for opening in (grille, intake, fog):
            self.put(_both(opening, end), GAP)
            self.put(_both(opening, end, slats), (70, 70, 74, 100), opacity=0.6)
        lamp = _both(_rounded(y - half, z - level - 0.14 * (y - 0.62), half * 0.47, 0.058, 0.05), end, blend=0.04)
        self.put(lamp - 0.012, GAP)
        self.put(lamp, (105, 110, 118, 255))
        for centre in (0.64, 0.8):
            self.put(_both(lamp, np.hypot(y - half * centre, z - level - 0.01) - 0.05), CLEAR_LAMP, soft=0.03)
        if self.plan.chart == FRONT:
            self.plate(plate_level(self.hull, FRONT))
            self.put(np.hypot(y, z - level + 0.03) - 0.045, ALLOY)

    def plate(self, level: float, text: str = _PLATE) -> None:
        outline = _rounded(self.y, self.z - level, 0.25, 0.055, 0.008)
        self.put(outline - 0.01, GAP)
        self.put(outline, PLATE)
        lettering = np.zeros((40, 200), np.uint8)
        cv2.putText(lettering, text, (12, 31), cv2.FONT_HERSHEY_SIMPLEX, 1.05, 255, 3, cv2.LINE_AA)
        across = self.signed_y * (1 if self.plan.chart == FRONT else -1)
        blurred = cv2.GaussianBlur(lettering, (0, 0), 150 * self.plan.texel)
        ink = cv2.remap(
            blurred, np.float32(100 + across * 400), np.float32(20 - (self.z - level) * 370), cv2.INTER_LINEAR
        )
        self.image[..., :3] *= 1 - ink[..., None] / np.float32(290)

    def wheels(self) -> None:
        radius = self.hull.wheel
        along = self.x - self.hull.axles[np.argmin(np.abs(self.x[..., None] - self.hull.axles), axis=-1)].astype(
            np.float32
        )
        up = self.z - radius
        away, flank = np.hypot(along, up), 0.6 * self.half - self.y
        self.put(_both(np.hypot(along, np.maximum(up, 0)) - radius - 0.1, flank), GAP, opacity=0.18, soft=0.03)
        self.put(_both(np.hypot(along, np.maximum(up, 0)) - radius - 0.05, flank), GAP)
        if self.plan.chart != SIDE:
            return
        rim = radius * (0.58 if self.heavy else 0.68)
        self.put(away - radius, RUBBER)
        self.put(np.abs(away - (radius + rim) / 2) - 0.015, (44, 44, 45, 0), soft=0.04)
        self.put(away - rim, ALLOY)
        self.put(np.hypot(along, up - 0.3 * rim) - 0.6 * rim, GAP, opacity=0.3, soft=0.6 * rim)
        spokes = 10
        between = np.abs((np.arctan2(up, along) * spokes / (2 * np.pi)) % 1 - 0.5) * away * 2 * np.pi / spokes
        inner = rim * (0.68 if self.heavy else 0.33)
        self.put(
            _both(between - away * 2.4 / spokes + 0.008, away - rim * 0.9, inner - away, blend=0.008), GAP, opacity=0.9
        )
        self.put(np.abs(away - rim * 0.17) - 0.008, TRIM, opacity=0.7)

    def underside(self) -> None:
        x, y = self.x, self.signed_y
        rear, front = self.hull.axles[[0, -1]]
        metal, rust = (105, 103, 100, 0), (98, 82, 68, 0)
        self.put(0.06 - self.inset, (52, 50, 48, 0))
        self.put(np.abs(self.y - self.half * 0.55) - 0.05, (78, 75, 72, 0), soft=0.03)
        self.put(_both(np.abs(x % 0.55 - 0.275) - 0.025, 0.1 - self.inset), (30, 29, 28, 0), soft=0.03)
        self.put(self.y - 0.16, (22, 22, 22, 0), soft=0.06)
        self.put(_rounded(x - rear - 0.6, y, 0.3, self.half * 0.5, 0.1), (28, 28, 30, 0))
        self.put(_rounded(x - front - 0.1, y + 0.1, 0.3, 0.3, 0.06), metal, soft=0.04)
        for axle in (rear, front):
            self.put(_rounded(x - axle, self.y - self.half, self.hull.wheel + 0.06, 0.34, 0.05), GAP)
            self.put(np.abs(x - axle) - 0.04, metal, opacity=0.6)
        bend = 0.4 * np.clip((rear + 0.5 - x) / 0.7, 0, 1)
        self.put(_both(np.abs(y - bend) - 0.03, x - front), rust)
        self.put(_rounded(x - rear + 0.3, y - 0.3, 0.2, 0.12, 0.06), metal, opacity=0.6)
        self.put(np.minimum(x - self.hull.rear[0], self.hull.front[0] - x) - 0.05, SKIRT, soft=0.15)


def _rounded(a: Array, b: Array, half_a: Array | float, half_b: Array | float, radius: float) -> Array:
    return _both(np.abs(a) - half_a, np.abs(b) - half_b, blend=radius)


def _both(first: Array, *others: Array, blend: float = 0.0) -> Array:
    """Where shapes overlap, with corners rounded to the radius `blend`."""
    for other in others:
        if blend:
            a, b = np.maximum(first + blend, 0), np.maximum(other + blend, 0)
            first = np.sqrt(a * a + b * b) + np.minimum(np.maximum(first, other), -blend)
        else:
            first = np.maximum(first, other)
    return first

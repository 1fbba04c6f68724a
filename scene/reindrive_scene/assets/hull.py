"""The shape of a vehicle: a stack of rounded outlines, on wheels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reindrive_scene.assets.mesh import Mesh, joined, lathe, loft
from reindrive_scene.geometry import Array, Size
from reindrive_scene.state import Kind

SIDE, REAR, FRONT, TOP, UNDERSIDE, TREAD = range(6)
"""A vehicle's images. The first five are plans along its axes, and both sides share one."""
CHART_AXES = ((0, 2, 1, 1), (1, 2, 0, -1), (1, 2, 0, 1), (0, 1, 2, 1), (0, 1, 2, -1))
"""For each plan: the axes across it, down it and out of it, and the side that it is seen from."""
RINGS = 33
TYRE_WIDTH = 0.23
ROUNDNESS = 3.2
"""The power of the superellipse that rounds each end, seen from above."""
_WHEEL_STEPS = (24, 12, 6)
WHEEL_VERTICES = 6 * _WHEEL_STEPS[0]
"""Of the finest mesh, which ends with its four wheels."""
_Outline = tuple[tuple[float, float], ...]


@dataclass(frozen=True, kw_only=True)
class Style:
    """A class of body. Outlines pair a share of the height with a share of the length or of the width."""

    name: str
    kinds: tuple[Kind, ...]
    size: Size
    rear: _Outline
    front: _Outline
    width: _Outline
    axles: tuple[float, ...]
    """Shares of the length from the rear."""
    wheel: float = 0.32
    """Radius in metres, at `size`."""
    belt: float = 0.66
    """The share of the height at which the windows start."""
    glass_top: float = 0.945
    pillars: tuple[float, ...] = (0.46,)
    glass_from: float = 0.0
    """The share of the length behind which the sides have no windows."""
    lamps: tuple[float, float] = (0.585, 0.48)
    """The heights of the rear and front lamps."""
    rounding: tuple[float, float] = (0.5, 0.8)
    """Metres over which the rear and the front curve into the sides."""


_CAR_WIDTH = ((0, 0.93), (0.24, 0.985), (0.42, 1), (0.58, 0.99), (0.66, 0.95), (0.92, 0.73), (0.965, 0.66), (1, 0.35))
_VAN_WIDTH = ((0, 0.95), (0.2, 1), (0.5, 1), (0.93, 0.87), (0.98, 0.78), (1, 0.5))
_BOX_WIDTH = ((0, 0.98), (0.15, 1), (0.97, 1), (1, 0.93))
# fmt: off
STYLES = {style.name: style for style in (
    Style(
        name="saloon", kinds=(Kind.CAR,), size=(4.65, 1.82, 1.45), width=_CAR_WIDTH, axles=(0.215, 0.805),
        rear=((0.13, 0.13), (0.22, 0.02), (0.3, 0), (0.42, 0), (0.47, 0.014), (0.68, 0.022), (0.72, 0.04),
              (0.745, 0.135), (0.93, 0.26), (0.975, 0.32), (1, 0.42)),
        front=((0.13, 0.98), (0.2, 0.997), (0.36, 1), (0.48, 0.985), (0.55, 0.95), (0.62, 0.87), (0.675, 0.745),
               (0.94, 0.595), (0.98, 0.55), (1, 0.48)),
    ),
    Style(
        name="hatchback", kinds=(Kind.CAR,), size=(4.15, 1.77, 1.48), width=_CAR_WIDTH, axles=(0.175, 0.795),
        rear=((0.13, 0.09), (0.22, 0.015), (0.3, 0), (0.41, 0), (0.46, 0.014), (0.6, 0.02), (0.69, 0.04),
              (0.92, 0.115), (0.965, 0.15), (1, 0.33)),
        front=((0.13, 0.98), (0.2, 0.997), (0.36, 1), (0.47, 0.985), (0.55, 0.945), (0.62, 0.865), (0.67, 0.77),
               (0.94, 0.59), (0.98, 0.53), (1, 0.43)),
        belt=0.65, pillars=(0.42,), rounding=(0.45, 0.8),
    ),
    Style(
        name="suv", kinds=(Kind.CAR, Kind.VAN), size=(4.6, 1.87, 1.7), axles=(0.21, 0.8),
        rear=((0.14, 0.1), (0.22, 0.015), (0.29, 0), (0.4, 0), (0.44, 0.012), (0.67, 0.022), (0.93, 0.08),
              (0.975, 0.11), (1, 0.25)),
        front=((0.14, 0.97), (0.22, 0.995), (0.38, 1), (0.53, 0.985), (0.6, 0.95), (0.64, 0.87), (0.68, 0.75),
               (0.94, 0.61), (0.98, 0.56), (1, 0.45)),
        width=((0, 0.94), (0.26, 0.99), (0.44, 1), (0.59, 0.985), (0.66, 0.945), (0.93, 0.77), (0.975, 0.69),
               (1, 0.35)),
        wheel=0.36, pillars=(0.25, 0.47), lamps=(0.6, 0.53), rounding=(0.4, 0.7),
    ),
    Style(
        name="pickup", kinds=(Kind.CAR, Kind.TRUCK), size=(5.6, 2.0, 1.9), axles=(0.215, 0.83),
        rear=((0.17, 0.12), (0.26, 0.005), (0.36, 0), (0.4, 0.012), (0.69, 0.014), (0.705, 0.03), (0.72, 0.32),
              (0.96, 0.345), (1, 0.42)),
        front=((0.17, 0.98), (0.24, 1), (0.58, 0.99), (0.65, 0.96), (0.7, 0.77), (0.95, 0.665), (1, 0.56)),
        width=((0, 0.95), (0.3, 1), (0.62, 1), (0.7, 0.96), (0.94, 0.8), (0.98, 0.72), (1, 0.4)),
        wheel=0.4, belt=0.69, pillars=(0.51,), lamps=(0.57, 0.56), rounding=(0.2, 0.5),
    ),
    Style(
        name="van", kinds=(Kind.VAN, Kind.CAR, Kind.TRUCK), size=(5.1, 1.95, 2.0), width=_VAN_WIDTH, axles=(0.2, 0.82),
        rear=((0.12, 0.06), (0.18, 0), (0.28, 0), (0.31, 0.008), (0.6, 0.01), (0.95, 0.032), (0.985, 0.06), (1, 0.15)),
        front=((0.12, 0.98), (0.18, 1), (0.33, 1), (0.46, 0.98), (0.54, 0.93), (0.6, 0.85), (0.9, 0.73),
               (0.97, 0.66), (1, 0.52)),
        wheel=0.34, belt=0.59, glass_top=0.88, pillars=(0.3, 0.57), lamps=(0.48, 0.45), rounding=(0.22, 0.65),
    ),
    Style(
        name="truck", kinds=(Kind.TRUCK,), size=(8.0, 2.5, 3.3), width=_BOX_WIDTH, axles=(0.27, 0.85),
        rear=((0.13, 0.04), (0.16, 0.012), (0.28, 0.012), (0.3, 0), (0.99, 0), (1, 0.005)),
        front=((0.13, 0.995), (0.17, 1), (0.48, 0.997), (0.74, 0.965), (0.79, 0.93), (0.81, 0.77), (1, 0.765)),
        wheel=0.48, belt=0.5, glass_top=0.73, pillars=(), glass_from=0.84, lamps=(0.23, 0.25), rounding=(0.06, 0.3),
    ),
    Style(
        name="bus", kinds=(Kind.BUS, Kind.TRUCK), size=(12.0, 2.55, 3.1), axles=(0.28, 0.78),
        rear=((0.1, 0.03), (0.15, 0), (0.6, 0.001), (0.95, 0.009), (1, 0.03)),
        front=((0.1, 0.995), (0.14, 1), (0.4, 1), (0.93, 0.983), (0.98, 0.972), (1, 0.95)),
        width=((0, 0.99), (0.15, 1), (0.5, 1), (0.93, 0.965), (0.98, 0.91), (1, 0.75)),
        wheel=0.49, belt=0.42, glass_top=0.82, pillars=(0.14, 0.26, 0.38, 0.5, 0.62, 0.74, 0.86), lamps=(0.33, 0.24),
        rounding=(0.2, 0.3),
    ),
)}
MORE_STYLES = {style.name: style for style in (
    Style(
        name="estate", kinds=(Kind.CAR,), size=(4.7, 1.82, 1.49), width=_CAR_WIDTH, axles=(0.22, 0.805),
        rear=((0.13, 0.11), (0.22, 0.015), (0.3, 0), (0.41, 0), (0.46, 0.012), (0.66, 0.022), (0.92, 0.085),
              (0.97, 0.11), (1, 0.3)),
        front=STYLES["saloon"].front, pillars=(0.24, 0.46), rounding=(0.4, 0.8),
    ),
    Style(
        name="coupe", kinds=(Kind.CAR,), size=(4.5, 1.85, 1.36), width=_CAR_WIDTH, axles=(0.21, 0.8),
        rear=((0.12, 0.12), (0.22, 0.02), (0.32, 0), (0.46, 0), (0.7, 0.02), (0.735, 0.035), (0.76, 0.11),
              (0.94, 0.29), (0.98, 0.35), (1, 0.43)),
        front=((0.12, 0.98), (0.2, 1), (0.36, 1), (0.47, 0.98), (0.56, 0.93), (0.64, 0.83), (0.685, 0.7),
               (0.94, 0.56), (0.98, 0.52), (1, 0.47)),
        wheel=0.33, belt=0.68, pillars=(0.38,), lamps=(0.62, 0.47), rounding=(0.55, 0.85),
    ),
    Style(
        name="minivan", kinds=(Kind.CAR, Kind.VAN), size=(4.7, 1.87, 1.72), axles=(0.2, 0.81),
        rear=((0.12, 0.08), (0.2, 0.01), (0.27, 0), (0.36, 0), (0.4, 0.01), (0.62, 0.015), (0.94, 0.055),
              (0.98, 0.085), (1, 0.22)),
        front=((0.12, 0.98), (0.18, 1), (0.34, 1), (0.45, 0.98), (0.54, 0.93), (0.61, 0.84), (0.92, 0.66),
               (0.975, 0.58), (1, 0.45)),
        width=((0, 0.95), (0.22, 1), (0.55, 0.995), (0.62, 0.96), (0.93, 0.81), (0.98, 0.72), (1, 0.4)),
        wheel=0.33, belt=0.61, glass_top=0.92, pillars=(0.26, 0.51), lamps=(0.55, 0.46), rounding=(0.3, 0.7),
    ),
)}
"""For built-in models alone. A fit bends one of `STYLES` to these shapes."""
# fmt: on


@dataclass(frozen=True, eq=False, kw_only=True)
class Hull:
    """A symmetric body in metres. Each ring has a height, a rear, a front and a half width."""

    style: Style
    heights: Array
    rear: Array
    front: Array
    half_width: Array
    axles: Array

    @classmethod
    def of(cls, style: Style, size: Size) -> "Hull":
        length, width, height = size
        # Rings are spaced evenly along the outline, so they crowd on the bonnet and the roof.
        fine = np.linspace(style.rear[0][0], 1, 400)
        rear, front, across = (np.interp(fine, *np.transpose(line)) for line in (style.rear, style.front, style.width))
        slopes = np.diff([rear * style.size[0] * 0.4, front * style.size[0] * 0.4, across, fine * style.size[2]])
        walked = np.concatenate([[0], np.cumsum(np.linalg.norm(slopes, axis=0))])
        at = np.linspace(0, walked[-1], RINGS)
        heights, rear, front, across = (np.interp(at, walked, line) for line in (fine, rear, front, across))
        return cls(
            style=style,
            heights=heights * height,
            rear=(rear - 0.5) * length,
            front=(front - 0.5) * length,
            half_width=across * width / 2,
            axles=(np.array(style.axles) - 0.5) * length,
        )

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> "Hull | None":
        """The hull whose finest mesh this is, if it is one."""
        vertices, wheel = mesh.vertices[0].astype(np.float64), WHEEL_VERTICES
        body, wheels = vertices[: -4 * wheel], vertices[-4 * wheel :]
        if not len(body) or len(body) % (RINGS + 4):
            return None
        x, y, z = np.moveaxis(body.reshape(RINGS + 4, -1, 3)[2:-2], -1, 0)
        shape = {"heights": z[:, 0], "rear": x.min(axis=1), "front": x.max(axis=1), "half_width": y.max(axis=1)}
        if np.ptp(z, axis=1).any() or (np.diff(z[:, 0]) <= 0).any():
            return None
        size = (float(np.ptp(x)), float(np.ptp(y)), float(z.max()))

        def misfit(style: Style) -> float:
            usual = cls.of(style, size)
            apart = sum(np.abs(getattr(usual, name) - line).mean() for name, line in shape.items())
            return float(apart + 0.1 * np.abs(np.log(np.divide(style.size, size))).sum())

        built_in = (
            style for style in MORE_STYLES.values() if np.allclose(cls.of(style, size).rear, shape["rear"], atol=1e-3)
        )
        return cls(
            style=next(built_in, None) or min(STYLES.values(), key=misfit), axles=wheels[[0, -wheel], 0], **shape
        )

    @cached_property
    def size(self) -> Size:
        return float(self.front.max() - self.rear.min()), float(2 * self.half_width.max()), float(self.heights[-1])

    @property
    def wheel(self) -> float:
        length, _, height = self.size
        return min(self.style.wheel * (height / self.style.size[2]) ** 0.6, 0.11 * length, 0.27 * height)

    def from_hub(self, points: Array) -> Array:
        """How far (..., 3) points are from the nearest axle."""
        along = np.min([np.abs(points[..., 0] - axle) for axle in self.axles.tolist()], axis=0)
        return np.hypot(along, points[..., 2] - self.wheel)

    def centred(self) -> tuple["Hull", float]:
        """The same with its middle at x = 0, and where that middle was."""
        x = float(self.front.max() + self.rear.min()) / 2
        return replace(self, rear=self.rear - x, front=self.front - x, axles=self.axles - x), x

    def rings(self, corner: int, straight: int) -> Array:
        """(rings, N, 3) points, anticlockwise from the middle of the front, with this many steps in each part."""
        angles = np.linspace(0, np.pi / 2, corner + 1)
        radius = (np.cos(angles) ** ROUNDNESS + np.sin(angles) ** ROUNDNESS) ** (-1 / ROUNDNESS)
        forward, out = radius * np.cos(angles), radius * np.sin(angles)
        rear, front = self.rear[:, None], self.front[:, None]
        tail, nose = (np.minimum(depth, (front - rear) * 0.45) for depth in self.style.rounding)
        between = np.linspace(0, 1, straight + 1)[1:-1]
        flank = (front - nose) * (1 - between) + (rear + tail) * between
        x = np.hstack([front - nose * (1 - forward), flank, rear + tail * (1 - forward[::-1])])
        y = self.half_width[:, None] * np.concatenate([out, np.ones(len(between)), out[::-1]])
        x, y = np.hstack([x, x[:, -2:0:-1]]), np.hstack([y, -y[:, -2:0:-1]])
        return np.stack(np.broadcast_arrays(x, y, self.heights[:, None]), axis=-1)

    def mesh(self, level: int = 0, *, flank_steps: int | None = None) -> Mesh:
        """The closed body and its wheels, from level 0 (fine) to 2."""
        straight = flank_steps or max(int(self.size[0] / 0.45), 2)
        rings = self.rings((8, 4, 2)[level], (straight, straight // 2, 1)[level])[:: (1, 2, 4)[level]]
        floor, roof = ([ring * (1, share, 1) for share in (0.5, 0)[level > 0 :]] for ring in (rings[0], rings[-1]))
        parts = [loft(np.array([[*floor[::-1], *rings, *roof]]))]
        radius, outer = self.wheel, self.size[1] / 2 - 0.012
        half = TYRE_WIDTH * radius / 0.64
        outline = [(0, -half), (radius - 0.03, -half), (radius, 0.03 - half), (radius, half - 0.03)]
        outline += [(radius - 0.03, half), (0, half)]
        if level:
            outline = [(0, -half), (radius, -half), (radius, half), (0, half)]
        for x in self.axles:
            for y in (outer - half, half - outer):
                parts.append(lathe(np.array([x, y, radius]), np.array(outline), TREAD, _WHEEL_STEPS[level]))
        return self._charted(joined(parts))

    def _charted(self, mesh: Mesh) -> Mesh:
        normals, corners = mesh.face_normals[0], mesh.vertices[0][mesh.triangles]
        x, y, z = normals.T
        # The ends take whatever leans towards them at all steeply, since that is how traffic is seen.
        charts = np.argmax([np.abs(y), -x * 1.3, x * 1.3, z * 0.55, -z * 0.8], axis=0).astype(np.int32)
        outer_face = (charts == SIDE) & (y * corners[:, 0, 1] > 0)
        charts[(mesh.charts == TREAD) & ~outer_face] = TREAD
        shares = corners / self.size + (0.5, 0.5, 0)
        axes = np.array([axes[:2] for axes in CHART_AXES] + [(0, 1)])[charts]
        uv = np.take_along_axis(shares, axes[:, None, :], axis=2).astype(np.float32)
        solid = np.abs(normals).sum(axis=1) > 1e-9
        return Mesh(vertices=mesh.vertices, triangles=mesh.triangles[solid], uv=uv[solid], charts=charts[solid])

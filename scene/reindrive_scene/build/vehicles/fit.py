"""Fit a class of body to a vehicle's LiDAR points. The body is symmetric, so each point shapes both sides."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import cKDTree

from reindrive_scene.assets.builtin import size_mismatch, styles_for
from reindrive_scene.assets.hull import RINGS, Hull
from reindrive_scene.geometry import Array, Pose, Size, invert, pose, transform_points, unit
from reindrive_scene.state import Kind

LEAST_POINTS = 40
LABEL_SLACK = np.array([0.98, 0.95, 0.98])
"""How much of its label a vehicle usually fills."""
_KNOTS = 11
_HATS = np.maximum(1 - np.abs(np.linspace(0, _KNOTS - 1, RINGS)[:, None] - np.arange(_KNOTS)), 0)
_UP = np.linspace(0, 1, _KNOTS)


def _prior() -> Array:
    """The inverse covariance of the changes to rear, front, half width and heights, then of y and heading."""

    def varying(whole: Array | float, local: Array | float) -> Array:
        whole, local = whole * np.ones(_KNOTS), local * np.ones(_KNOTS)
        return np.outer(whole, whole) + np.outer(local, local) * np.exp(-np.abs(_UP[:, None] - _UP) / 0.3)

    ends = varying(0.15, np.interp(_UP, [0, 0.35, 0.6, 1], [0.05, 0.05, 0.16, 0.2]))
    blocks = [ends, ends, varying(0.05, 0.02 + 0.02 * _UP), varying(0.08 * _UP, 0.005 + 0.02 * _UP)]
    precision = np.diag([0.0] * 4 * _KNOTS + [0.12**-2, 0.03**-2])
    for number, block in enumerate(blocks):
        span = slice(number * _KNOTS, (number + 1) * _KNOTS)
        precision[span, span] = np.linalg.inv(block)
    return precision


_PRIOR = _prior()


@dataclass(frozen=True, eq=False)
class Fit:
    hull: Hull
    label_from_hull: Pose


def fit_hull(points: Array, kind: Kind, size: Size) -> Fit:
    """`points` are (N, 3) in the frame of a label of this size."""
    styles = styles_for(kind, size)
    bodies = [Hull.of(style, tuple(LABEL_SLACK * size)) for style in styles]
    raised = points[points[:, 2] > 0.25]
    if len(raised) < LEAST_POINTS:
        return Fit(bodies[0], np.eye(4))
    shell = np.random.default_rng(0).permutation(_outermost(raised))
    likely = [
        body for body in bodies if size_mismatch(body.style.size, size) < size_mismatch(styles[0].size, size) + 0.3
    ]
    start = np.zeros(len(_PRIOR))
    trials = [(*_descend(body, shell[:400], start, (0.2, 0.12, 0.08)), body) for body in likely[:4]]
    _, change, body = min(trials, key=lambda trial: trial[0] + 0.1 * size_mismatch(trial[2].style.size, size))
    _, change = _descend(body, shell[:1500], change, (0.08, 0.06, 0.05, 0.04))
    hull, label_from_hull = _changed(body, change)
    hull, middle = hull.centred()
    label_from_hull = label_from_hull @ pose(middle)
    return Fit(_with_axles(hull, transform_points(invert(label_from_hull), points)), label_from_hull)


def _outermost(points: Array) -> Array:
    """Beams pass through glass to the seats, so keep what is first met from behind, ahead, a side or above."""
    cells = np.floor(points / 0.15).astype(np.int64)
    cells -= cells.min(axis=0)
    keep = np.zeros(len(points), bool)
    for axis, sign in ((0, 1), (0, -1), (1, 1), (1, -1), (2, 1)):
        first, second = np.delete(cells, axis, axis=1).T
        column, reach = first * (second.max() + 1) + second, sign * points[:, axis]
        farthest = np.full(column.max() + 1, -np.inf, points.dtype)
        np.maximum.at(farthest, column, reach)
        keep |= (reach > farthest[column] - 0.2) & (reach > 0.3)
    return points[keep] if keep.sum() >= LEAST_POINTS else points


def _changed(body: Hull, change: Array) -> tuple[Hull, Pose]:
    rear, front, width, heights = change[:-2].reshape(4, _KNOTS) @ _HATS.T
    rear = body.rear + rear
    hull = replace(
        body,
        rear=rear,
        front=np.maximum(body.front + front, rear + 0.1),
        half_width=np.maximum(body.half_width + width, body.half_width / 2),
        heights=np.maximum.accumulate(np.maximum(body.heights + heights, 0.02)) + 1e-4 * np.arange(RINGS),
    )
    return hull, pose(0, change[-2], yaw=change[-1])


def _descend(body: Hull, points: Array, change: Array, tolerances: tuple[float, ...]) -> tuple[float, Array]:
    """Robust point-to-plane steps. Returns the mean cost too."""
    trust = min(len(points), 400) / len(points) / 0.07**2
    for tolerance in tolerances:
        hull, label_from_hull = _changed(body, change)
        rings = hull.rings(6, 12)
        normals = unit(np.cross(np.roll(rings, -1, axis=1) - np.roll(rings, 1, axis=1), np.gradient(rings, axis=0)))
        normals[-1] = 0, 0, 1
        local = transform_points(invert(label_from_hull), points)
        apart, nearest = cKDTree(rings.reshape(-1, 3), balanced_tree=False).query(local)
        ring, on, normal = nearest // rings.shape[1], rings.reshape(-1, 3)[nearest], normals.reshape(-1, 3)[nearest]
        outside = np.sum((local - on) * normal, axis=1)
        forward = np.clip((on[:, 0] - hull.rear[ring]) / (hull.front - hull.rear)[ring] * 2 - 0.5, 0, 1)
        nx, ny, nz = normal.T
        moves = np.stack([nx * (1 - forward), nx * forward, ny * on[:, 1] / hull.half_width[ring], nz], axis=1)
        jacobian = (moves[:, :, None] * _HATS[ring][:, None]).reshape(len(points), -1)
        jacobian = np.column_stack([jacobian, ny, ny * on[:, 0] - nx * on[:, 1]])
        # A point inside may be a seat, but one outside must be reached.
        residual = (np.maximum(np.abs(outside), apart - 0.2) / (tolerance * np.where(outside > 0, 1.2, 0.9))) ** 2
        weighted = jacobian.T * (trust / (1 + residual) ** 2)
        change = change + np.linalg.solve(weighted @ jacobian + _PRIOR, weighted @ outside - _PRIOR @ change)
    return float(np.mean(residual / (1 + residual)) + change @ _PRIOR @ change / 1500), change


def _with_axles(hull: Hull, points: Array) -> Hull:
    """Only the wheels reach below the sills."""
    length, width, _ = hull.size
    axles = (np.array(hull.style.axles) - 0.5) * length
    low = points[(points[:, 2] < hull.heights[0] + 0.01) & (np.abs(np.abs(points[:, 1]) - width / 2 + 0.12) < 0.2), 0]
    shifts = np.linspace(-0.07, 0.07, 29) * length
    for number, usual in enumerate(axles):
        under = (np.abs(low - usual - shifts[:, None]) < 0.85 * hull.wheel).sum(axis=1)
        if under.max() >= 8:
            odds = (under / under.max()) ** 8 * np.exp(-0.5 * (shifts / (0.03 * length)) ** 2)
            axles[number] += odds @ shifts / odds.sum()
    return replace(hull, axles=axles)

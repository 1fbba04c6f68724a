"""Follow one thing from scan to scan, by sliding its last few views over the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.build.detection.returns import Returns
from reindrive_scene.geometry import Array

CELL = 0.1
LAYERS = (0.8, 1.4)
"""Heights that part a view from above into three pictures."""
MEMORY, MEMORY_SECONDS = 5, 0.6
PATIENCE = 1.1
"""Seconds for which a hidden thing is still looked for."""
ACCELERATION = 4.0
NOISE = 0.08
LEAST_POINTS = 3


@dataclass(frozen=True, eq=False)
class ScanSighting:
    scan: Returns
    members: Array
    """Indices into the scan."""
    shift: Array
    """How far the thing is from where it was first seen."""

    @property
    def points(self) -> Array:
        return self.scan.points[self.members]


def follow(
    first: ScanSighting, scans: Sequence[Returns], velocity: Array, doubt: float, radius: float
) -> list[ScanSighting]:
    """Its sightings in `scans`, which lead away from `first`, later or earlier. `doubt` is the velocity's, in m/s.

    Points over `radius` from its middle are not its own.
    """
    seen = [first]
    state, covariance = np.array([first.shift, velocity]), np.diag([0.0, doubt**2])
    time, previous = first.scan.time, first.scan
    for scan in scans:
        if abs(time - seen[-1].scan.time) > PATIENCE:
            break
        # A Kalman filter, the same along x and y.
        seconds, time = scan.time - time, scan.time
        step, push = np.array([[1, seconds], [0, 1]]), ACCELERATION * np.array([seconds**2 / 2, seconds])
        state, covariance = step @ state, step @ covariance @ step.T + np.outer(push, push)
        spread = float(np.sqrt(covariance[0, 0] + NOISE**2))
        # Where it could be anywhere, anything would pass for it.
        if spread > 2.0 and len(seen) > 1 and seen[-1].scan is not previous:
            break
        previous = scan
        if (sighting := _find(seen, scan, state[0], spread, radius)) is None:
            if len(seen) == 1 and spread > 1.0:
                break
        else:
            gain = covariance[0] / spread**2
            state += np.outer(gain, sighting.shift - state[0])
            covariance -= np.outer(gain, covariance[0])
            seen.append(sighting)
    return seen[1:]


def _find(
    seen: list[ScanSighting], scan: Returns, expected: Array, spread: float, radius: float
) -> ScanSighting | None:
    recent = [each for each in seen[-MEMORY:] if abs(each.scan.time - seen[-1].scan.time) < MEMORY_SECONDS]
    shape = np.concatenate([each.points + np.append(expected - each.shift, 0) for each in recent])
    low, high = shape[:, :2].min(axis=0) - 5 * CELL, shape[:, :2].max(axis=0) + 5 * CELL
    size = ((high - low) / CELL).astype(int) + 1
    reach = int(min(2.5 * spread + 0.2, 20) / CELL)
    corner, window = low - reach * CELL, size + 2 * reach
    near = scan.near(corner, corner + (window - 1) * CELL)
    near = near[~scan.taken[near] & (scan.points[near, 2] < shape[:, 2].max() + 0.4)]

    # What stood beside it a second ago is the street, which it must not cling to.
    before = next((each for each in reversed(seen) if abs(each.scan.time - scan.time) > 1.0), seen[0])
    street = np.setdiff1d(before.scan.near(corner, corner + (window - 1) * CELL), before.members, assume_unique=True)
    street = street[~before.scan.gone[street] & (before.scan.clusters[street] == 0)]
    near = near[scan.gone[near] | ~_touches(scan.points[near], before.scan.points[street], corner, window, 1)]
    if len(near) < LEAST_POINTS:
        return None

    points = scan.points[near]
    weights = np.where(scan.clusters[near] > 0, 1.0, np.where(scan.stays[near], 0.3, 0.6))
    picture, template = _picture(points, corner, window, weights), _picture(shape, low, size, np.ones(len(shape)))
    scores = cv2.matchTemplate(picture, template, cv2.TM_CCORR)
    prior = np.exp(-0.5 * (np.arange(-reach, reach + 1) * CELL / (1.5 * spread + 0.1)) ** 2)
    peak = np.array(np.unravel_index(np.argmax(scores * np.outer(prior, prior)), scores.shape))
    offset = (_summit(scores, peak) - reach) * CELL

    shape[:, :2] += offset
    matched = near[_touches(points, shape, corner, window, 2)]
    if len(matched) < max(LEAST_POINTS, 0.15 * len(seen[-1].members)):
        return None
    # To leave its place at speed and land on what never moves is to have lost it.
    travel = np.hypot(*(expected + offset - before.shift))
    moved, lands = seen[-1].scan.stays[seen[-1].members].mean() < 0.3, scan.stays[matched].mean() > 0.6
    if travel > np.hypot(*(high - low)) and moved and lands:
        return None
    members = _grown(scan, matched)
    centre = seen[0].points[:, :2].mean(axis=0) + expected + offset
    members = members[np.hypot(*(scan.points[members, :2] - centre).T) < radius]
    return ScanSighting(scan, members, expected + offset) if len(members) >= LEAST_POINTS else None


def _grown(scan: Returns, matched: Array) -> Array:
    """With the rest of the moving clusters that it has a good part of, as when another side comes into view."""
    clusters, counts = np.unique(scan.clusters[matched], return_counts=True)
    for cluster, count in zip(clusters[clusters > 0], counts[clusters > 0], strict=True):
        members = np.flatnonzero((scan.clusters == cluster) & ~scan.taken)
        if count > 0.3 * len(members):
            matched = np.union1d(matched, members)
    return matched


def _cells(points: Array, corner: Array, size: Array) -> tuple[Array, Array]:
    x, y = np.clip(np.rint((points[:, :2] - corner) / CELL).astype(int), 0, size - 1).T
    return x, y


def _picture(points: Array, corner: Array, size: Array, weights: Array) -> Array:
    picture = np.zeros((*size, len(LAYERS) + 1), np.float32)
    picture[(*_cells(points, corner, size), np.searchsorted(LAYERS, points[:, 2]))] = weights
    return cv2.GaussianBlur(picture, (5, 5), 0.9)


def _touches(points: Array, others: Array, corner: Array, size: Array, cells: int) -> Array:
    """Whether each point is within so many cells of one of the others, seen from above."""
    covered = np.zeros(size, np.uint8)
    covered[_cells(others, corner, size)] = 1
    return cv2.dilate(covered, np.ones((2 * cells + 1,) * 2, np.uint8))[_cells(points, corner, size)] > 0


def _summit(scores: Array, peak: Array) -> Array:
    """The top of a parabola through the peak and its neighbours."""
    x, y = peak = np.clip(peak, 1, len(scores) - 2)
    before, at, after = np.column_stack([scores[x - 1 : x + 2, y], scores[x, y - 1 : y + 2]])
    return peak + np.clip((after - before) / np.maximum(2 * (2 * at - before - after), 1e-6), -1, 1)

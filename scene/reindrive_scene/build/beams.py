"""Find a spinning LiDAR's beams in its scans. Logs give points, and seldom the calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.optimize import minimize
from scipy.signal import find_peaks

from reindrive_scene.geometry import Array, Pose, pose
from reindrive_scene.render.lidar_response import sectors_of

_BIN = math.radians(0.02)
_WIDTH = 3.0
"""Of a beam's line, in bins."""
_NEIGHBOURS = 40
_POINTS = 24_000
_LIMITS = np.array([0.1, 0.1, 0.3, 0.08, 0.2, 0.2, 0.2, 0.2, 0.2, 0.15])
"""Of each correction, in radians, metres or seconds."""
_PITCH, _ROLL, _HEIGHT, _REACH, _UPPER_HEIGHT = 0, 1, 2, 3, -1
_BLOCK_STEP = 0.07
_SECTORS = 36
_UNKNOWN_BEAMS = 64

Turn = tuple[Array, float]
"""A scan's points from the sensor, in ego axes, and the ego's speed."""


@dataclass(frozen=True, eq=False)
class Beams:
    elevations: Array
    """From the top down."""
    corrections: Array
    """The weight of each of the `_terms`."""
    split: float
    """The elevation above which beams leave from another height, as in a Velodyne HDL-64."""

    @property
    def origin_from_lidar(self) -> Pose:
        height = self.corrections[_HEIGHT] + self.corrections[_UPPER_HEIGHT] * np.mean(self.elevations > self.split)
        return pose(z=height, pitch=self.corrections[_PITCH], roll=-self.corrections[_ROLL])

    def seen_from_one_point(self, turns: Sequence[Turn]) -> Array:
        """The elevations at which beams from the mean origin would land where these do."""
        raw, terms = (np.concatenate(each) for each in zip(*(_terms(*turn) for turn in turns), strict=True))
        elevations = _corrected(raw, terms, self.corrections, self.split)
        shared = self.corrections.copy()
        shared[_HEIGHT], shared[_REACH], shared[_UPPER_HEIGHT] = self.origin_from_lidar[2, 3], 0, 0
        beams = _nearest(self.elevations, elevations)
        shifts = np.bincount(beams, _corrected(raw, terms, shared, self.split) - elevations, len(self.elevations))
        return self.elevations + shifts / np.maximum(np.bincount(beams, minlength=len(shifts)), 1)

    def of(self, turn: Turn) -> Array:
        """The beam of each point."""
        return _nearest(self.elevations, _corrected(*_terms(*turn), self.corrections, self.split))

    def columns(self, turn: Turn) -> int:
        """Firings in a turn, from the beams and sectors in which most came back."""
        counts = np.bincount(self.of(turn) * _SECTORS + sectors_of(turn[0], _SECTORS))
        full = np.quantile(counts[counts > 0], 0.75, method="nearest")
        return round(float(counts[np.abs(counts - full) <= 0.03 * full + 1].mean()) * _SECTORS)


def find_beams(turns: Sequence[Turn]) -> Beams:
    """Seen from the right place and with the right tilt, the points' elevations fall into sharp lines."""
    random = np.random.default_rng(0)
    samples = [
        _terms(points[random.permutation(len(points))[: _POINTS // len(turns)]], speed) for points, speed in turns
    ]
    raw, terms = (np.concatenate(each) for each in zip(*samples, strict=True))
    tilt = _rough_tilt(raw, terms)
    guesses = (np.pad([*tilt, height], (0, terms.shape[1] - 3)) for height in (0, 0.12, 0.2))
    _, corrections, split = max((_in_blocks(raw, terms, guess) for guess in guesses), key=lambda found: found[0])
    elevations = _corrected(raw, terms, corrections, split)
    if (lines := _peaks(elevations)) is None:
        # Several sensors in one scan, or one that does not spin. These beams at least spread the points alike.
        shares = (np.arange(_UNKNOWN_BEAMS, 0, -1) - 0.5) / _UNKNOWN_BEAMS
        return Beams(np.quantile(raw, shares), np.zeros_like(corrections), split)
    return Beams(lines, corrections, split)


def _terms(points: Array, speed: float) -> tuple[Array, Array]:
    """Each point's elevation, and how it changes with the tilt, the beams' height and reach, and the ego's motion."""
    x, y, z = points.T
    flat = np.maximum(np.hypot(x, y), 0.01)
    squared = flat**2 + z**2
    cosine, sine, outwards = x / flat, y / flat, z / squared
    # Where a turn begins is not known, so there is a ramp of time from each quarter.
    turned = np.arctan2(y, x) / math.tau
    motion = [speed * outwards * cosine * each for each in (1, *((turned + n / 4) % 1 - 0.5 for n in range(4)))]
    return np.arctan2(z, flat), np.column_stack([cosine, sine, -flat / squared, outwards, *motion])


def _corrected(raw: Array, terms: Array, corrections: Array, split: float) -> Array:
    elevations = raw + terms @ corrections[:_UPPER_HEIGHT]
    return elevations + corrections[_UPPER_HEIGHT] * terms[:, _HEIGHT] * (elevations > split)


def _rough_tilt(raw: Array, terms: Array) -> Array:
    """From the farther points, on which the other corrections have least effect."""
    far = np.argsort(-terms[:, _HEIGHT])[: len(raw) // 2 + 1 : 3]
    raw, terms, tilt = raw[far], terms[far, :2], np.zeros(2)
    for reach, step, width in ((0.064, 0.008, 10.0), (0.008, 0.002, _WIDTH)):
        steps = np.arange(-reach, reach + step / 2, step)
        tilts = tilt + np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        tilt = tilts[np.argmax([_lines(raw + terms @ each, width)[0] for each in tilts])]
    return tilt


def _in_blocks(raw: Array, terms: Array, guess: Array) -> tuple[float, Array, float]:
    """The sharpness, the corrections and the split that are best near a guess."""
    sharpness, corrections = _sharpened(raw, terms, guess)

    def best_split(corrections: Array) -> float:
        splits = np.quantile(raw + terms @ corrections[:_UPPER_HEIGHT], np.arange(40, 61) / 100)
        return float(max(splits, key=lambda split: _lines(_corrected(raw, terms, corrections, split))[0]))

    in_blocks = np.append(corrections, _BLOCK_STEP)
    upper = terms[:, _HEIGHT] * (raw + terms @ corrections > best_split(in_blocks))
    sharper, in_blocks = _sharpened(raw, np.column_stack([terms, upper]), in_blocks, (_WIDTH,))
    if sharper > 1.05 * sharpness:
        return sharper, in_blocks, best_split(in_blocks)
    return sharpness, np.append(corrections, 0), 0.0


def _sharpened(raw: Array, terms: Array, guess: Array, widths: Sequence[float] = (7.0, _WIDTH)) -> tuple[float, Array]:
    scales = _WIDTH * _BIN / (terms.std(axis=0) + 1e-4)

    def blur(steps: Array, width: float) -> tuple[float, Array]:
        sharpness, slopes = _lines(raw + terms @ (steps * scales), width)
        return -sharpness, -(slopes @ terms) * scales

    steps, limits = guess / scales, np.outer(_LIMITS[: len(guess)] / scales, [-1, 1])
    for width in widths:
        found = minimize(blur, steps, (width,), "L-BFGS-B", jac=True, bounds=limits, options={"maxfun": 30})
        steps = found.x
    return -found.fun, steps * scales


def _lines(elevations: Array, width: float = _WIDTH) -> tuple[float, Array]:
    """How sharply the elevations fall into lines, and its gradient."""
    counts, bins = _histogram(elevations)
    narrow, wide = (gaussian_filter1d(counts, each, mode="constant") for each in (width, 3 * width))
    lines = (narrow - wide) * (1000 / len(bins) ** 2)
    return float(counts @ lines), np.diff(lines)[bins] * (2 / _BIN)


def _histogram(elevations: Array) -> tuple[Array, Array]:
    """Counts from just under the least elevation, each shared between two bins, and the lower bin of each."""
    places = elevations / _BIN
    places -= math.floor(places.min()) - 10
    bins = places.astype(int)
    share, size = places - bins, bins.max() + 10
    return np.bincount(bins, 1 - share, size) + np.bincount(bins + 1, share, size), bins


def _peaks(elevations: Array) -> Array | None:
    """The lines from the top down, or None if the points do not keep to any."""
    density = gaussian_filter1d(_histogram(elevations)[0], 1.5, mode="constant")
    peaks, found = find_peaks(density, prominence=0.04 * density.max(), distance=5)
    # A small peak beside a large one is part of that beam, which the corrections did not quite bring in.
    beside = maximum_filter1d(density, 2 * _NEIGHBOURS + 1)[peaks]
    peaks = peaks[(found["prominences"] > 0.5 * density[peaks]) & (density[peaks] > 0.27 * beside)]
    if len(peaks) < 2:
        return None
    lines = (peaks[::-1] + math.floor(elevations.min() / _BIN) - 10) * _BIN
    beams = _nearest(lines, elevations)
    is_close = np.abs(elevations - lines[beams]) < np.minimum(np.abs(np.gradient(lines)) / 4, 15 * _BIN)[beams]
    return lines if is_close.mean() > 0.8 else None


def _nearest(lines: Array, elevations: Array) -> Array:
    return np.searchsorted(-(lines[1:] + lines[:-1]) / 2, -elevations)

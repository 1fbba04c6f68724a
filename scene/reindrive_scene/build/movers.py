"""Find what moves but has no box: other scans see straight through the place where it was."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.build.recording import Sweep
from reindrive_scene.geometry import Array, invert
from reindrive_scene.support.threads import kernel

BIN = math.radians(0.4)
LOWEST, HIGHEST = math.radians(-32), math.radians(16)
BEAM_GAP = 5
"""The most bins between two beams that still bracket a point."""
WITNESS_SECONDS = (0.2, 0.4, 0.7, 1.1, 1.7, 2.6)
CLUSTER_CELL, CLUSTER_REACH = 0.25, 80.0
SPECK = 100.0
"""A cluster's points times its distance in metres, below which it is too slight to hide anything from a camera."""
LOW, TALL = 0.35, 4.2
"""Heights between which points are tested. Beams that pass a lower one hit the ground just behind it."""


@dataclass(frozen=True)
class FreeSpace:
    """How far one scan's beams got, by direction."""

    sensor_from_world: Array
    ranges: Array
    """The shortest of the returns all around each direction; zero where it is not surrounded."""


def free_space(sweep: Sweep) -> FreeSpace:
    ranges = np.full((round((HIGHEST - LOWEST) / BIN), round(math.tau / BIN)), np.inf, np.float32)
    _shortest_ranges(sweep.points()[: sweep.main_count] - sweep.origin.astype(np.float32), ranges)
    ranges = np.minimum(ranges, np.minimum(np.roll(ranges, 1, axis=1), np.roll(ranges, -1, axis=1)))
    above, below = np.full_like(ranges, np.inf), np.full_like(ranges, np.inf)
    for gap in range(BEAM_GAP, 0, -1):
        np.copyto(above[:-gap], ranges[gap:], where=np.isfinite(ranges[gap:]))
        np.copyto(below[gap:], ranges[:-gap], where=np.isfinite(ranges[:-gap]))
    # A beam through the direction itself stands in for a neighbour that went to the sky.
    surrounded = np.isfinite(np.minimum(ranges, above)) & np.isfinite(np.minimum(ranges, below))
    sensor_from_world = invert(sweep.world_from_ego)
    sensor_from_world[:3, 3] -= sweep.origin
    return FreeSpace(sensor_from_world, np.where(surrounded, np.minimum(ranges, np.minimum(above, below)), 0))


def reference_scans_of(times: Array, index: int) -> list[int]:
    """The scans to compare one with: a spread of earlier and later ones."""
    wanted = times[index] + np.outer((-1, 1), WITNESS_SECONDS).ravel()
    return sorted(set(np.minimum(np.searchsorted(times, wanted - 0.02), len(times) - 1).tolist()) - {index})


def free_space_votes(points: Array, reference_scans: list[FreeSpace]) -> tuple[Array, Array]:
    """For each point in the world, how many scans saw through its place, and how many struck something there."""
    points = np.ascontiguousarray(points, np.float32)
    passed, struck = np.zeros((2, len(points)), np.int32)
    for reference_scan in reference_scans:
        _count_free_space_votes(points, reference_scan.sensor_from_world, reference_scan.ranges, passed, struck)
    return passed, struck


def passing(
    points: Array, above_ground: Array, position: Array, reference_scans: list[FreeSpace]
) -> tuple[Array, Array]:
    """Which of one scan's points, all clear of the ground, were seen to move; and which are rain, spray or dust."""
    tested = (above_ground > LOW) & (above_ground < TALL)
    passed, struck = free_space_votes(points[tested], reference_scans)
    gone = np.zeros(len(points), bool)
    gone[tested] = (passed >= 2) & (2 * passed > struck)

    # Much of a moving car stays in space that it already filled, so the verdict is on whole clusters.
    side = round(2 * CLUSTER_REACH / CLUSTER_CELL)
    column, row = np.clip((points[:, :2] - position[:2] + CLUSTER_REACH) / CLUSTER_CELL, 0, side - 1).astype(int).T
    occupied = np.zeros((side, side), np.uint8)
    body = tested & (above_ground < 2.5)
    occupied[row[body], column[body]] = 1
    count, grid, boxes, _ = cv2.connectedComponentsWithStats(cv2.dilate(occupied, np.ones((2, 2), np.uint8)))
    clusters = grid[row, column]
    votes, sizes = np.bincount(clusters[gone & body], minlength=count), np.bincount(clusters[body], minlength=count)
    verdict = (votes >= np.maximum(0.25 * sizes, 3)) & (boxes[:, 2:4].max(axis=1) * CLUSTER_CELL < 20)
    verdict[0] = False
    certain, unconfirmed = np.zeros((2, len(points)), bool)
    certain[tested], unconfirmed[tested] = (passed >= 4) & (struck == 0), struck == 0
    moves = (verdict[clusters] & (above_ground < TALL)) | (certain & body)
    slight = sizes[clusters] * np.linalg.norm(points - position, axis=1) < SPECK
    specks = slight & (moves | (unconfirmed & body))
    return moves & ~specks, specks


@kernel
def _direction_bin(x: float, y: float, z: float, columns: int) -> tuple[int, int, float]:
    flat = math.sqrt(x * x + y * y)
    row = math.floor((math.atan(z / max(flat, 1e-6)) - LOWEST) / BIN)
    return row, min(int((math.atan2(y, x) + math.pi) / BIN), columns - 1), math.sqrt(flat * flat + z * z)


@kernel
def _shortest_ranges(points: Array, ranges: Array) -> None:
    for i in range(len(points)):
        x, y, z = np.float64(points[i, 0]), np.float64(points[i, 1]), np.float64(points[i, 2])
        row, column, distance = _direction_bin(x, y, z, ranges.shape[1])
        if 0 <= row < len(ranges):
            ranges[row, column] = min(ranges[row, column], distance)


@kernel
def _count_free_space_votes(points: Array, matrix: Array, ranges: Array, passed: Array, struck: Array) -> None:
    for i in range(len(points)):
        a, b, c = points[i, 0], points[i, 1], points[i, 2]
        x = matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3]
        y = matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3]
        z = matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3]
        row, column, distance = _direction_bin(x, y, z, ranges.shape[1])
        if 0 <= row < len(ranges):
            beyond, slack = ranges[row, column] - distance, 0.25 + 0.01 * distance
            passed[i] += beyond > slack
            struck[i] += abs(beyond) <= slack

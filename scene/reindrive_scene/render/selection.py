"""Choose the few recorded views that together show a camera's view best."""

import numpy as np

from reindrive_scene.geometry import Array, Pose, distances_along, invert
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.projection import FAR, project_homogeneous
from reindrive_scene.render.sampling import DROPPED
from reindrive_scene.render.sources import IN_STEP, Roll
from reindrive_scene.scene import Scene
from reindrive_scene.views import View

MAX_SOURCES = 6
CANDIDATES = 40
SAMPLES = 500
SHARPNESS = 3
"""A source's weight is its penalty to the power of minus this."""
BLUR_PENALTY = 0.05
"""For a source that is twice as far from a surface as the camera is."""
WORST_PENALTY = 1.5
WAITING_SPEED = 0.15
"""m/s. A standing ego counts as this slow, as its later views show the street that passing traffic hid."""


class Selector:
    def __init__(self, scene: Scene) -> None:
        self._views = scene.views
        poses = np.array([view.world_from_camera for view in scene.views])
        self._positions, self._forwards = poses[:, :3, 3], poses[:, :3, 2]
        self._projectors = np.array([view.projector(view.map_camera) for view in scene.views])
        self._times = np.array([view.time for view in scene.views])
        self._half_angles = np.array([np.arctan(view.camera.width / 2 / view.camera.fx) for view in scene.views])
        # Views far from the camera are thinned to every 2nd, 4th, ... frame, so that the same ones serve for long.
        self._spacings = np.zeros(len(poses))
        for camera in scene.cameras:
            own = np.flatnonzero([view.camera is camera for view in scene.views])
            driven = distances_along(np.column_stack([self._positions[own], WAITING_SPEED * self._times[own]]))
            for spacing in (0.25, 0.5, 1, 2, 4, 8, 16, 32):
                self._spacings[own[np.unique(driven // spacing, return_index=True)[1]]] = spacing

    def handicaps(self, world_from_camera: Pose, time: float) -> Array:
        """For every view, in radians: a little for distance and time, and more for facing another way."""
        distances = np.linalg.norm(self._positions - world_from_camera[:3, 3], axis=1)
        turned = 1 - self._forwards @ world_from_camera[:3, 2]
        return 2e-4 + 0.01 * distances + 0.003 * np.minimum(np.abs(self._times - time), 2.0) + 0.2 * turned

    def nearest(self, world_from_camera: Pose, time: float) -> View:
        return self._views[int(np.argmin(self.handicaps(world_from_camera, time)))]

    def choose(self, rough: Canvas, roll: Roll, moving: list[int]) -> list[tuple[View, float, float]]:
        """Views with their handicaps and overall weights, given the rough geometry that the camera sees."""
        handicaps = self.handicaps(rough.world_from_camera, roll.time)
        candidates = self._candidates(rough, handicaps)
        weights = self._weights(rough, roll, moving, candidates, handicaps)
        # Greedily raise the sum over samples of log weight, which rewards both better views and wider cover.
        chosen, covered = [0], WORST_PENALTY**-SHARPNESS + weights[0]
        while len(chosen) < MAX_SOURCES:
            gains = np.log1p(weights / covered).mean(axis=1)
            gains[chosen] = 0
            if gains.max() < 0.02 * len(chosen) - 0.015:
                break
            chosen.append(int(gains.argmax()))
            covered = covered + weights[chosen[-1]]
        shares = (weights[chosen] / covered).mean(axis=1)
        picked = zip(candidates[chosen], shares, strict=True)
        return [(self._views[index], float(handicaps[index]), float(share) + 0.02) for index, share in picked]

    def _candidates(self, rough: Canvas, handicaps: Array) -> Array:
        forward = rough.world_from_camera[:3, 2]
        half_angle = np.arctan(rough.camera.spread)
        distances = np.linalg.norm(self._positions - rough.world_from_camera[:3, 3], axis=1)
        overlaps = np.arccos(np.clip(self._forwards @ forward, -1, 1)) < half_angle + self._half_angles + 0.35
        spaced = (self._spacings >= (distances - distances.min()) / 3 - 0.5) & (self._spacings > 0)
        eligible = np.flatnonzero(overlaps & spaced & (distances < 80))
        ranked = eligible[np.argsort(handicaps[eligible], kind="stable")[:CANDIDATES]]
        best = np.argsort(handicaps, kind="stable")[:2]
        return np.concatenate([best, ranked[~np.isin(ranked, best)]])

    def _weights(self, rough: Canvas, roll: Roll, moving: list[int], candidates: Array, handicaps: Array) -> Array:
        """(candidates, samples): what each would weigh at a grid of pixels, or zero where it cannot see them."""
        height, width = rough.inverse_depth.shape
        across = min(round(np.sqrt(SAMPLES * width / height)) + 1, width)
        rows = np.linspace(0.01 * height, 0.99 * height - 0.5, min(SAMPLES // across + 1, height)).astype(int)[:, None]
        columns = np.linspace(0.005 * width, 0.995 * width - 0.5, across).astype(int)
        rays = np.vstack([rough.camera.rays[:, rows, columns].reshape(2, -1), np.ones(rows.size * across)])
        nearness = np.maximum(rough.inverse_depth[rows, columns].ravel(), FAR)
        points = (rough.world_from_camera @ np.vstack([rays, nearness])).astype(np.float32)

        views = [self._views[index] for index in candidates]
        u, v, expected = np.stack([project_homogeneous(each, points) for each in self._projectors[candidates]], axis=1)
        heights, widths = np.array([view.owners.shape for view in views]).T[..., None]
        seen = (expected > 0) & (u > 0) & (u < widths - 1) & (v > 0) & (v < heights - 1)
        cells = np.where(seen, np.rint(v) * widths + np.rint(u), 0).astype(np.intp)
        in_step = roll.slots(views[0], moving)
        for view, visible, cell, wanted in zip(views, seen, cells, expected, strict=True):
            slots = in_step if abs(view.time - roll.time) <= IN_STEP else roll.still
            visible &= (slots[view.owners.take(cell)] != DROPPED) & (
                view.inverse_depth.take(cell) < 1.2 * wanted + 0.02
            )

        camera_from_world = invert(rough.world_from_camera)
        offsets = self._positions[candidates] @ camera_from_world[:3, :3].T + camera_from_world[:3, 3]
        lengths = np.linalg.norm(rays, axis=0)
        along = offsets @ rays / lengths * (nearness / lengths)
        squared = np.square(offsets).sum(axis=1)[:, None] * np.square(nearness / lengths)
        penalties = penalty(along, squared, handicaps[candidates, None])
        return np.where(seen, 1 / penalties.astype(np.float32) ** SHARPNESS, 0)


def penalty(along: Array, squared: Array, handicap: Array) -> Array:
    """How poorly a source stands in for the camera at a point.

    `along` is the source's offset along the camera's ray and `squared` its squared length, in units of the distance
    to the point. This also runs compiled, on single numbers.
    """
    zero, one, two = np.float32(0), np.float32(1), np.float32(2)
    distance = np.sqrt(np.maximum(one - two * along + squared, np.float32(1e-6)))
    angle = np.sqrt(np.maximum(squared - along * along, zero)) / distance + two * np.maximum(along - one, zero)
    return angle + np.float32(BLUR_PENALTY) * np.maximum(distance - one, zero) + handicap

"""Choose the few recorded views that together show a camera's view best."""

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, distances_along, invert
from reindrive_scene.render.bodies import IN_STEP, PlacedBodies
from reindrive_scene.render.detail import BLUR_PENALTY
from reindrive_scene.render.projection import FAR, project_homogeneous
from reindrive_scene.scene import Scene
from reindrive_scene.views import NUMBER, View

MAX_SOURCES = 6
CANDIDATES = 40
SAMPLES, BARED_SAMPLES = 500, 200
WORST_PENALTY = 1.5
WAITING_SPEED = 0.15
"""m/s. A standing ego counts as this slow, as its later views show the street that passing traffic hid."""


class Selector:
    def __init__(self, scene: Scene) -> None:
        self._views = scene.views
        self._parked = [0, *(actor.number for actor in scene.actors.values() if actor.parked)]
        poses = np.array([view.world_from_camera for view in scene.views])
        self._positions, self._forwards = poses[:, :3, 3], poses[:, :3, 2]
        self._projectors = np.array([view.projector(view.map_camera) for view in scene.views])
        self._times = np.array([view.time for view in scene.views])
        self._half_angles = np.array([np.arctan(view.camera.width / 2 / view.camera.fx) for view in scene.views])
        # Views far from the camera are thinned to every 2nd, 4th, ... frame, so that the same ones serve for long.
        self._spacings = np.zeros(len(poses))
        self._of_camera = {
            each: np.flatnonzero([view.camera is each for view in scene.views]) for each in scene.cameras
        }
        for own in self._of_camera.values():
            driven = distances_along(np.column_stack([self._positions[own], WAITING_SPEED * self._times[own]]))
            for spacing in (0.25, 0.5, 1, 2, 4, 8, 16, 32):
                self._spacings[own[np.unique(driven // spacing, return_index=True)[1]]] = spacing

    def penalties(self, world_from_camera: Pose, time: float) -> Array:
        """For every view, in radians: a little for distance and time, and more for facing another way."""
        distances = np.linalg.norm(self._positions - world_from_camera[:3, 3], axis=1)
        turned = 1 - self._forwards @ world_from_camera[:3, 2]
        return 2e-4 + 0.01 * distances + 0.003 * np.minimum(np.abs(self._times - time), 2.0) + 0.2 * turned

    def nearest(self, world_from_camera: Pose, time: float) -> View:
        return self._views[int(np.argmin(self.penalties(world_from_camera, time)))]

    def neighbours(self, camera: Camera, world_from_camera: Pose, time: float) -> list[tuple[View, float]]:
        """A recorded camera's two nearest views, with shares that change smoothly as either gives way to a third."""
        own = self._of_camera[camera]
        closeness = np.append(1 / self.penalties(world_from_camera, time)[own], [0, 0])
        *nearest, third = np.argsort(-closeness, kind="stable")[:3]
        shares = closeness[nearest] - closeness[third] + [1e-9, 0]
        pairs = zip(nearest, (shares / shares.sum()).tolist(), strict=True)
        return [(self._views[own[place]], share) for place, share in pairs if share > 0]

    def choose(
        self,
        camera: Camera,
        world_from_camera: Pose,
        inverse_depth: Array,
        shown: PlacedBodies,
        bared: Array | None = None,
    ) -> list[tuple[View, float]]:
        """Views with their penalties, given the surfaces that the camera sees. The first is the nearest.

        `bared` marks where actors are missing. The nearest views cannot show that, so it counts for more.
        """
        penalties = self.penalties(world_from_camera, shown.time)
        candidates = self._candidates(camera, world_from_camera, penalties)
        height, width = inverse_depth.shape
        across = min(round(np.sqrt(SAMPLES * width / height)) + 1, width)
        rows = np.linspace(0.01 * height, 0.99 * height - 0.5, min(SAMPLES // across + 1, height)).astype(int)[:, None]
        columns = np.linspace(0.005 * width, 0.995 * width - 0.5, across).astype(int)
        pixels = (rows * width + columns).ravel()
        if bared is not None and len(more := np.flatnonzero(bared)):
            pixels = np.append(pixels, more[(np.arange(BARED_SAMPLES) * 0.618034 % 1 * len(more)).astype(int)])
        rays = np.vstack([camera.rays.reshape(2, -1)[:, pixels], np.ones(len(pixels))])
        points = np.vstack([rays, np.maximum(inverse_depth.take(pixels), FAR)])
        seen = self._visibility(candidates, (world_from_camera @ points).astype(np.float32), shown)
        weights = seen / (self._parallax(candidates, world_from_camera, points) + penalties[candidates, None]) ** 2
        # Greedily raise the sum over samples of log weight, which rewards both better views and wider cover.
        chosen, covered = [0], WORST_PENALTY**-2 + weights[0]
        while len(chosen) < MAX_SOURCES:
            gains = np.log1p(weights / covered).mean(axis=1)
            gains[chosen] = 0
            if gains.max() < 0.02 * len(chosen) - 0.015:
                break
            chosen.append(int(gains.argmax()))
            covered = covered + weights[chosen[-1]]
        return [(self._views[index], float(penalties[index])) for index in candidates[chosen]]

    def _candidates(self, camera: Camera, world_from_camera: Pose, penalties: Array) -> Array:
        distances = np.linalg.norm(self._positions - world_from_camera[:3, 3], axis=1)
        turns = np.arccos(np.clip(self._forwards @ world_from_camera[:3, 2], -1, 1))
        overlaps = turns < np.arctan(camera.spread) + self._half_angles + 0.35
        spaced = (self._spacings >= (distances - distances.min()) / 3 - 0.5) & (self._spacings > 0)
        eligible = np.flatnonzero(overlaps & spaced & (distances < 80))
        ranked = eligible[np.argsort(penalties[eligible], kind="stable")[:CANDIDATES]]
        best = np.argsort(penalties, kind="stable")[:2]
        return np.concatenate([best, ranked[~np.isin(ranked, best)]])

    def _visibility(self, candidates: Array, points: Array, shown: PlacedBodies) -> Array:
        """(candidates, points): whether each has them in view, with nothing in front that has since gone."""
        views = [self._views[index] for index in candidates]
        u, v, expected = np.stack([project_homogeneous(each, points) for each in self._projectors[candidates]], axis=1)
        heights, widths = np.array([view.owners.shape for view in views]).T[..., None]
        seen = (expected > 0) & (u > 0) & (u < widths - 1) & (v > 0) & (v < heights - 1)
        cells = np.where(seen, np.rint(v) * widths + np.rint(u), 0).astype(np.intp)
        in_step, still = np.zeros((2, NUMBER + 1), bool)
        in_step[shown.actors] = True
        still[self._parked] = in_step[self._parked]
        for view, visible, cell, wanted in zip(views, seen, cells, expected, strict=True):
            remains = in_step if abs(view.time - shown.time) <= IN_STEP else still
            visible &= remains[view.owners.take(cell) & NUMBER] & (view.inverse_depth.take(cell) < 1.2 * wanted + 0.02)
        return seen

    def _parallax(self, candidates: Array, world_from_camera: Pose, points: Array) -> Array:
        """(candidates, points): the penalty that `detail.compose` will find for the angle and the distance."""
        camera_from_world = invert(world_from_camera)
        offsets = self._positions[candidates] @ camera_from_world[:3, :3].T + camera_from_world[:3, 3]
        lengths = np.linalg.norm(points[:3], axis=0)
        # In units of the distance to each point.
        along = offsets @ points[:3] * (points[3] / lengths**2)
        squared = np.square(offsets).sum(axis=1)[:, None] * np.square(points[3] / lengths)
        distance = np.sqrt(np.maximum(1 - 2 * along + squared, 1e-6))
        angle = np.where(along < 1, np.sqrt(np.maximum(squared - along**2, 0)) / distance, 2)
        return angle + BLUR_PENALTY * np.maximum(distance - 1, 0)

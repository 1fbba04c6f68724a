"""Choose the few recorded images that show a vehicle best."""

from dataclasses import dataclass

import numpy as np

from reindrive_scene.assets.photographs import LEAST_DETAIL, unhidden
from reindrive_scene.build.vehicles.fit import Fit
from reindrive_scene.geometry import Array, Pose, invert, unit
from reindrive_scene.render.projection import project_points
from reindrive_scene.scene import Scene
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import View

MOST_VIEWS = 3
MOST_DETAIL = 130.0
"""Pixels to a metre of surface."""
_SECTORS, _PER_SECTOR = 24, 5


@dataclass(frozen=True, eq=False)
class Sighting:
    view: View
    world_from_hull: Pose
    speed: float
    wholeness: float
    """The share of the vehicle's near side that is in the picture and not hidden."""


class Sightings:
    def __init__(self, scene: Scene) -> None:
        self._views = views = scene.views
        self._times = np.array([view.time for view in views])
        self._poses = np.array([view.world_from_camera for view in views]).reshape(-1, 4, 4)
        self._lenses = np.array([view.camera.lens[:6] for view in views]).reshape(-1, 6).T

    def best(self, actor: RecordedActor, fit: Fit) -> list[Sighting]:
        """Best first. Each adds detail that those before it lack, on one side or its mirror image."""
        rings = fit.hull.rings(4, 6)[3:-1:2]
        normals = np.cross(np.roll(rings, -1, axis=1) - np.roll(rings, 1, axis=1), np.gradient(rings, axis=0))
        areas = np.sqrt(np.linalg.norm(normals, axis=-1)).ravel()
        points, normals = rings.reshape(-1, 3), unit(normals).reshape(-1, 3)
        # The middle of the rear, of the front and of the sides.
        x, y, _ = normals.T
        central = np.abs(points[:, 1]) < 0.3 * fit.hull.size[1]
        faces = np.array([central & (x < -0.4), central & (x > 0.4), np.abs(y) > 0.7]) * areas
        sightings, worths = [], []
        for view in self._candidates(actor):
            world_from_hull = actor.pose_at(view.time) @ fit.label_from_hull
            eye = (invert(world_from_hull) @ view.world_from_camera)[:3, 3]
            facing = np.maximum(np.sum(unit(eye - points) * normals, axis=1), 0)
            u, v, inverse_depth = project_points(view.projector(view.map_camera, world_from_hull), points)
            seen = facing * unhidden(view, actor, u, v, inverse_depth)
            wholeness = float(seen @ areas / max(facing @ areas, 1e-6))
            detail = view.camera.fx * np.maximum(inverse_depth, 0)
            worth = (worth_of(detail, seen, wholeness) * (detail * seen > LEAST_DETAIL)).reshape(rings.shape[:2])
            worths.append(np.maximum(worth, 0.7 * np.roll(worth[:, ::-1], 1, axis=1)).ravel())
            sightings.append(Sighting(view, world_from_hull, actor.state_at(view.time).speed, wholeness))
        if not sightings:
            return []
        worth = np.sqrt(worths)
        # Each face has the one view that shows it best, and others only fill what that left out.
        scores = worth @ faces.T / np.maximum(faces.sum(axis=1), 1e-6)
        best = scores.argmax(axis=0)[np.argsort(-scores.max(axis=0))][: np.sum(scores.max(axis=0) > 0.04)]
        chosen = list(dict.fromkeys(best.tolist()))
        while chosen and len(chosen) < MOST_VIEWS:
            reached = worth[chosen].max(axis=0)
            gains = np.maximum(worth - 2 * reached, 0) @ areas
            if gains.max() <= 0.08 * (reached @ areas):
                break
            chosen.append(int(gains.argmax()))
        return [sightings[index] for index in chosen]

    def _candidates(self, actor: RecordedActor) -> list[View]:
        """From each direction, the views in which the label is largest without leaving the picture."""
        track = actor.world_from_actor
        centres = np.stack([np.interp(self._times, actor.times, axis) for axis in track[:, :3, 3].T], axis=1)
        headings = np.interp(self._times, actor.times, np.unwrap(np.arctan2(track[:, 1, 0], track[:, 0, 0])))
        offsets = centres + np.array([0, 0, actor.size[2] / 2]) - self._poses[:, :3, 3]
        x, y, z = np.einsum("ni,nij->jn", offsets, self._poses[:, :3, :3])
        bearings = np.arctan2(offsets[:, 1], offsets[:, 0]) - headings
        width, height, fx, fy, cx, cy = self._lenses
        depth = np.maximum(z, 0.5)
        across = np.abs(np.sin(bearings)) * actor.size[0] + np.abs(np.cos(bearings)) * actor.size[1]
        scores = np.minimum(fx / depth, MOST_DETAIL)
        for at, extent, focal, centre, limit in ((x, across, fx, cx, width), (y, actor.size[2] * 1.3, fy, cy, height)):
            low, high = (centre + focal * (at + side * extent / 2) / depth for side in (-1, 1))
            scores *= ((np.clip(high, 0, limit) - np.clip(low, 0, limit)) / (high - low)) ** 2
        there = (self._times >= actor.present[0]) & (self._times <= actor.present[1])
        usable = np.flatnonzero(there & (z > 0.5) & (fx / depth > LEAST_DETAIL * 0.8) & (scores > 2))
        usable = usable[np.argsort(-scores[usable], kind="stable")]
        sectors = np.rint(bearings[usable] / (2 * np.pi) * _SECTORS) % _SECTORS
        picks: list[int] = []
        for sector in np.unique(sectors):
            ranked = usable[sectors == sector]
            # Neighbouring frames share their obstructions, so the picks are spread over all that are nearly as good.
            good = np.sum(scores[ranked] > 0.45 * scores[ranked[0]])
            picks += ranked[np.unique(np.linspace(0, good - 1, _PER_SECTOR).astype(int))].tolist()
        return [self._views[index] for index in picks]


def worth_of(detail: Array, facing: Array, wholeness: float) -> Array:
    """From 0 to 1. A slanted view counts for less than its pixels alone, since errors of shape then smear it."""
    return detail / (detail + 60) * facing * facing * wholeness

"""Gaussians at infinity, in the directions in which some image shows no surface."""

from collections.abc import Sequence

import cv2
import numpy as np

from reindrive_scene.gaussians import SKY, SKY_RADIUS, GaussianList, Role, new_gaussians
from reindrive_scene.geometry import Array
from reindrive_scene.render.projection import project_homogeneous
from reindrive_scene.support.threads import threaded
from reindrive_scene.views import EGO, View

SKY_DISTANCE = 250.0
"""Anything farther hardly moves as the ego does."""
SPACING_PIXELS, LEAST_SPACING = 7, np.radians(0.7)
MOST_VIEWS = 120
BELOW_HORIZON = -0.06
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def sky_dome(views: Sequence[View]) -> GaussianList:
    spacing = max(SPACING_PIXELS / views[0].map_camera.fx, LEAST_SPACING)
    up = np.arange(-0.2, 1, spacing**2 / (2 * np.pi))
    turn, ring = np.arange(len(up)) * _GOLDEN_ANGLE, np.sqrt(1 - up**2)
    directions = np.array([ring * np.cos(turn), ring * np.sin(turn), up, 0 * up], np.float32)

    def seen_by(view: View) -> Array:
        """Sums of colour, of weight and of views. Directions just behind the skyline count a little."""
        small = view.map_camera.stretched(-(-view.map_camera.width // 4), -(-view.map_camera.height // 4))
        is_sky = (view.inverse_depth.astype(np.float32) < 1 / SKY_DISTANCE) & (view.owners != EGO)
        weighted = (
            np.dstack([view.image(view.map_camera) / (255 * view.gain), np.ones(is_sky.shape)]) * is_sky[..., None]
        )
        weighted = cv2.resize(weighted.astype(np.float32), (small.width, small.height), interpolation=cv2.INTER_AREA)
        weighted += 0.01 * cv2.blur(weighted, (15, 15))
        u, v, ahead = project_homogeneous(view.projector(small), directions)
        inside = (
            (ahead >= 0)
            & (np.abs(u - small.width / 2) < small.width / 2 + 3)
            & (np.abs(v - small.height / 2) < small.height / 2 + 3)
        )
        rows, columns = np.clip(v, 0, small.height - 1).astype(int), np.clip(u, 0, small.width - 1).astype(int)
        return np.column_stack([weighted[rows, columns], np.ones(len(up))]) * inside[:, None]

    chosen = [views[index] for index in np.random.default_rng(0).permutation(len(views))[:MOST_VIEWS]]
    sums = sum(threaded(seen_by, chosen), np.zeros((len(up), 5)))
    # Below the horizon, a few pixels with no depth are a fault of one image's map, and would shine through the road.
    seen = sums[:, 3] > np.where(up < BELOW_HORIZON, 0.1 * sums[:, 4], 0) + 1e-4
    positions, colours = SKY_RADIUS * directions[:3, seen].T, sums[seen, :3] / sums[seen, 3:4]
    spacings = np.full(len(positions), 1.3 * spacing * SKY_RADIUS)
    return new_gaussians(positions, spacings, colours, body=SKY, role=Role.SKY, opacity=0.99, far=2 * SKY_RADIUS)

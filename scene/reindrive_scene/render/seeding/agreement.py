"""Check each view's depth against the views around it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.render.projection import project_homogeneous
from reindrive_scene.views import View

KEY_DISTANCE, KEY_TURN, KEY_SECONDS = 0.9, np.radians(8), 2.0
BASELINE = 1.5
"""Metres. Nearer views share their mistakes."""
NEAR_VIEWS, FAR_VIEWS = 8, 8


@dataclass(frozen=True, eq=False)
class Agreement:
    """Masks over some points of a view."""

    confirmed: Array
    """Other views find a surface there too."""
    better_seen: Array
    """A key view shows it in more detail."""


class KeyViews:
    """The views that each add something to the one before."""

    def __init__(self, views: Sequence[View]) -> None:
        last: dict[str, View] = {}
        self.views = []
        for view in reversed(views):
            if (other := last.get(view.camera.name)) is None or _differ(view, other):
                self.views.append(view)
                last[view.camera.name] = view
        self._poses = np.array([view.world_from_camera for view in self.views])
        self._projectors = [view.projector(view.map_camera) for view in self.views]

    def agreement(self, view: View, points: Array) -> Agreement:
        """For (4, N) homogeneous points of the world, whose last row is their inverse depth in the view."""
        agree, through = np.zeros((2, points.shape[1]), np.int8)
        better = np.zeros(points.shape[1], bool)
        for index, apart in self._around(view, points[:, :: points.shape[1] // 200 + 1]):
            other = self.views[index]
            inside, expected, found = self._look_up(index, points)
            same = inside & (np.abs(found - expected) < 0.06 * expected + 0.002)
            if apart > BASELINE:
                agree += same
                through += inside & (found < 0.75 * expected - 0.003)
            # Of two that stand in one place, the later wins.
            lead = 1.001 if other.time > view.time else 0.999
            better |= same & (lead * expected * other.map_camera.fx > points[3] * view.map_camera.fx)
        return Agreement((agree >= 2) & (2 * through <= agree), better)

    def _look_up(self, index: int, points: Array) -> tuple[Array, Array, Array]:
        height, width = self.views[index].owners.shape
        u, v, expected = project_homogeneous(self._projectors[index], points)
        inside = (expected > 0) & (u > -0.5) & (u < width - 0.5) & (v > -0.5) & (v < height - 0.5)
        cells = np.where(inside, np.rint(v) * width + np.rint(u), 0).astype(np.intp)
        return inside, expected, self.views[index].inverse_depth.take(cells).astype(np.float32)

    def _around(self, view: View, samples: Array) -> list[tuple[int, float]]:
        """The nearest key views that overlap it, and a spread of farther ones, with their distances."""
        apart = np.linalg.norm(self._poses[:, :3, 3] - view.world_from_camera[:3, 3], axis=1)
        facing = self._poses[:, :3, 2] @ view.world_from_camera[:3, 2] > -0.1
        near = [index for index in np.argsort(apart, kind="stable") if facing[index] and apart[index] < 60][:150]
        near = [
            index
            for index in near
            if self.views[index] is not view and self._look_up(index, samples)[0].sum() > 0.04 * samples.shape[1]
        ]
        rest = near[NEAR_VIEWS:]
        spread = np.unique(np.geomspace(1, len(rest), FAR_VIEWS).astype(int)) - 1 if rest else []
        return [(index, apart[index]) for index in [*near[:NEAR_VIEWS], *(rest[place] for place in spread)]]


def _differ(view: View, other: View) -> bool:
    first, second = view.world_from_camera, other.world_from_camera
    return bool(
        np.linalg.norm(first[:3, 3] - second[:3, 3]) > KEY_DISTANCE
        or first[:3, 2] @ second[:3, 2] < np.cos(KEY_TURN)
        or abs(view.time - other.time) > KEY_SECONDS
    )

"""Fill in every view's depth and owner maps."""

import functools

import numpy as np

from reindrive_scene.build.figures import outline_figures
from reindrive_scene.build.halos import mark_halos
from reindrive_scene.build.points import StreetPoints
from reindrive_scene.build.priors import lidar_prior
from reindrive_scene.build.stereo import StereoImage, estimate_depth
from reindrive_scene.geometry import Array
from reindrive_scene.support.threads import THREADS, threaded
from reindrive_scene.views import EGO, View

BASELINE = 0.45
SEARCH = 25


def map_views(views: list[View], street: StreetPoints, own_body: Array) -> None:
    """For the views of one camera."""
    positions = np.array([view.world_from_camera[:3, 3] for view in views])

    @functools.lru_cache(8 + 4 * THREADS)
    def shot(index: int) -> StereoImage:
        return StereoImage.of(views[index], own_body)

    def neighbours(index: int) -> list[int]:
        """The nearest view on each side that stands far enough away to show depth."""
        sides = range(index - 1, max(index - SEARCH, -1), -1), range(index + 1, min(index + SEARCH, len(views)))
        apart = (
            [other for other in side if np.linalg.norm(positions[other] - positions[index]) > BASELINE]
            for side in sides
        )
        return [side[0] for side in apart if side]

    def map_view(index: int) -> None:
        view = views[index]
        prior = lidar_prior(street, view)
        inverse_depth, owners = estimate_depth(
            shot(index), [shot(other) for other in neighbours(index)], prior, own_body
        )
        owners[own_body] = EGO
        outline_figures(view, inverse_depth, owners, prior)
        mark_halos(view, shot(index).image, inverse_depth, owners, prior)
        view.inverse_depth[:], view.owners[:] = inverse_depth, owners

    list(threaded(map_view, range(len(views))))

"""Cut a city's map down to the part that one drive sees."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from reindrive_scene.geometry import Array
from reindrive_scene.logs.log import MapFeature

REACH = 150.0


def near_path(features: Iterable[MapFeature], ego_positions: Array) -> list[MapFeature]:
    """Lanes and crosswalks stay whole. Lines and edges may run round the city, so they are cut."""
    path = KDTree(ego_positions[:, :2])
    kept = []
    for feature in features:
        if len(feature.points) < 2:
            continue
        starts, ends = feature.points[:-1, :2], feature.points[1:, :2]
        near = path.query((starts + ends) / 2)[0] < REACH + np.linalg.norm(ends - starts, axis=1) / 2
        if near.all() or (near.any() and feature.kind in ("lane", "crosswalk")):
            kept.append(feature)
            continue
        for first, last in np.flatnonzero(np.diff(near, prepend=False, append=False)).reshape(-1, 2):
            kept.append(replace(feature, id=f"{feature.id}-{first}", points=feature.points[first : last + 1]))
    return kept

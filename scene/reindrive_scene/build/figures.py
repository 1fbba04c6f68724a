"""The outlines of people and riders in a view's maps.

Stereo cannot find them: limbs move between images, a shadow travels with its owner, and few beams meet a head. So an
outline starts from the figure's LiDAR points and a usual build, and the photograph's colours and edges settle it.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.build.priors import Prior
from reindrive_scene.fill import fill_holes
from reindrive_scene.geometry import Array
from reindrive_scene.render.outlines import outlined, resized
from reindrive_scene.render.projection import FAR, project_points
from reindrive_scene.state import Kind
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import EGO, View

_WORKING_HEIGHT, _MOST_ZOOM = 64, 3
"""The pixels of a figure's height while it is outlined, and the most of them to one of the map's."""
_UPPER_BODY = [(0, 0.935, 0.06), (0, 0.86, 0.04), (0, 0.75, 0.115), (0, 0.65, 0.115), (0, 0.55, 0.11), (0, 0.45, 0.1)]
_WHEELS = [(along, up, 0.035) for along in (-0.42, -0.3, -0.18, 0.18, 0.3, 0.42) for up in (0.06, 0.14, 0.22, 0.3)]
_BUILDS = {
    Kind.PEDESTRIAN: np.array([*_UPPER_BODY, *((0, up, 0.085) for up in (0.35, 0.26, 0.17, 0.085))]),
    Kind.CYCLIST: np.array([*_UPPER_BODY, (0, 0.35, 0.085), (0, 0.25, 0.07), *_WHEELS]),
}
"""Balls that fill a usual figure: how far along its box each lies, and its height and radius as shares of the box's."""
_EDGE, _REACH, _IN_FRONT = 0.09, 0.3, 0.4
"""Metres: over which the odds turn, that a limb may pass the usual build, and by which an occluder stands before it."""
_ENOUGH_POINTS = 150
"""With this many, the points count as much as the usual build does."""
_BY_SHAPE, _BY_STEREO, _BY_COLOUR, _RULED_OUT = 1.6, 0.5, 1.6, -8
"""Log odds."""

Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class _Guess:
    """A figure within its window, before the photograph has its say."""

    odds: Array
    """On the working grid."""
    height: float
    """In pixels of that grid."""
    inverse_depth: Array
    """On the map's."""


def outline_figures(view: View, inverse_depth: Array, owners: Array, prior: Prior) -> None:
    """Replace what stereo has given to each person and rider. Like every other outline, theirs get a pixel's rim."""
    figures = [(actor, window) for actor, window in prior.boxes[::-1] if actor.kind.is_deformable]
    if not figures:
        return
    photograph, numbers = view.image(), [actor.number for actor, _ in figures]
    by_stereo = np.where(np.isin(owners, numbers), owners, 0)
    # Each alone sees occluders that are not there: stereo on a walker, and the LiDAR round the edges of things.
    occluders = np.minimum(inverse_depth * (by_stereo == 0), prior.inverse_depth * ~np.isin(prior.owners, numbers))
    taken = owners == EGO
    for actor, window in figures:
        if (guess := _guess(view, actor, window)) is None:
            continue
        own, mapped, depth = owners[window], inverse_depth[window], guess.inverse_depth
        hidden = taken[window] | (occluders[window] * (1 / depth - _IN_FRONT) > 1)
        votes = np.select([hidden, by_stereo[window] == actor.number], [_RULED_OUT, _BY_STEREO], -_BY_STEREO)
        odds = (guess.odds + resized(votes, guess.odds.shape)).astype(np.float32)
        share = outlined(_part_of(photograph, window, owners.shape), odds, guess.height, _BY_COLOUR, rounds=2)
        body = (resized(share, own.shape) > 0.5) & ~hidden
        if (lost := (own == actor.number) & ~body).any():
            behind = np.minimum(fill_holes(mapped, (by_stereo[window] == 0) & ~taken[window]), 0.9 * depth)
            own[lost], mapped[lost] = 0, np.maximum(behind, prior.ground[window]).clip(FAR)[lost]
        taken[window] |= body
        body |= (cv2.dilate(body.view(np.uint8), None) > 0) & (own == 0) & ~hidden
        own[body], mapped[body] = actor.number, depth[body]


def _guess(view: View, actor: RecordedActor, window: Window) -> _Guess | None:
    """None if it is not in the window, or partly behind the camera."""
    (rows, columns), points = window, actor.points_at(view.time)["xyz"]
    centres, radii = _usual_build(actor, points)
    projector = view.projector(view.map_camera, actor.pose_at(view.time))
    u, v, inverse_depth = project_points(projector, np.vstack([centres, points]))
    if inverse_depth.min() <= 0:
        return None
    metre = view.map_camera.fx * float(inverse_depth[: len(centres)].mean())
    size = np.array([columns.stop - columns.start, rows.stop - rows.start])
    grid = np.maximum(np.rint(size * min(_WORKING_HEIGHT / (metre * actor.size[2]), _MOST_ZOOM)).astype(int), 2)
    metre *= grid[1] / size[1]
    places = (np.column_stack([u - columns.start, v - rows.start]) + 0.5) * grid / size - 0.5
    inside = ((places > -0.5) & (places < grid - 0.5)).all(axis=1)
    if not inside.any():
        return None
    (across, down), is_point = np.rint(places[inside]).astype(int).T, np.flatnonzero(inside) >= len(centres)
    nearest, scanned = np.zeros(grid[::-1], np.float32), np.zeros(grid[::-1], np.uint8)
    np.maximum.at(nearest, (down, across), inverse_depth[inside])
    nearest, scanned[down[is_point], across[is_point]] = cv2.dilate(nearest, None), 1

    x, y = places[: len(centres)].astype(np.float32).T[..., None, None]
    down, across = np.indices(nearest.shape, np.float32, sparse=True)
    outside = np.min(np.hypot(across - x, down - y) / np.float32(metre) - radii[:, None, None], axis=0)
    by_build, trust = np.clip(-outside / _EDGE, -3, 1), len(points) / (len(points) + _ENOUGH_POINTS)
    by_both = (1 - trust) * by_build + trust * _by_points(scanned, len(points), metre)
    # Hair returns little, so the points may add to the usual build but not take from it.
    odds = _BY_SHAPE * np.where(by_build > 0, np.maximum(by_both, 0.6 * by_build), by_both)
    odds -= 2 * np.maximum(outside - _REACH, 0) / _EDGE
    return _Guess(odds, metre * actor.size[2], resized(fill_holes(nearest, nearest > 0), size[::-1].tolist()))


def _usual_build(actor: RecordedActor, points: Array) -> tuple[Array, Array]:
    """The centres and radii of its balls. It stands where the points put its trunk."""
    (along, up, radii), (length, _, height) = _BUILDS[actor.kind].T, actor.size
    if len(points) > _ENOUGH_POINTS / 3:  # Those who sit are often given a box to stand in.
        height = min(height, points[:, 2].max() + _REACH / 2)
    centres = np.column_stack([along * length, 0 * along, up * height])
    trunk = points[np.abs(points[:, 2] / height - 0.7) < 0.2, :2]
    if len(trunk):
        centres[along == 0, :2] += np.median(trunk, axis=0) * len(trunk) / (len(trunk) + 3)
    return centres, (radii * height).astype(np.float32)


def _by_points(scanned: Array, count: int, metre: float) -> Array:
    """From 1 among the `scanned` pixels to -3 far from them. Beams lie farther apart than their returns do."""
    gap = np.clip(1.6 / np.sqrt(count + 1), 0.08, 0.4) * metre
    covered = cv2.morphologyEx(
        scanned, cv2.MORPH_CLOSE, np.ones((int(1.6 * gap) | 1, int(0.7 * gap) | 1), np.uint8), borderValue=(0,)
    )
    outside, inside = (cv2.distanceTransform(each, cv2.DIST_L2, 3).clip(0, metre) for each in (1 - covered, covered))
    return np.clip(0.3 + (inside - outside) / (_EDGE * metre), -3, 1)


def _part_of(photograph: Array, window: Window, map_shape: tuple[int, ...]) -> Array:
    scales = np.divide(photograph.shape[:2], map_shape)
    return photograph[
        *(slice(round(s * each.start), round(s * each.stop)) for s, each in zip(scales, window, strict=True))
    ]

"""Mark what an actor leaves on the street around it, so that it can be taken away with the actor."""

import cv2
import numpy as np

from reindrive_scene.build.priors import BOX_MARGIN, Prior, box_span, box_window, padded
from reindrive_scene.geometry import Array, box_corners, invert
from reindrive_scene.render.projection import unproject
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import DISTANT_MOVER as DISTANT_STRAY
from reindrive_scene.views import HALO, NUMBER, SHADOW, View
from reindrive_scene.views import UNLABELLED_MOVER as STRAY

FOOT = 0.35
"""Metres around a footprint in which the ground is shaded in any light."""
STRAY_REACH = 35.0
SHADE = 0.72
"""Ground is in shadow when it is darker than this share of the lit ground around it."""


def mark_halos(view: View, image: Array, inverse_depth: Array, owners: Array, prior: Prior) -> None:
    """Add `HALO` and `SHADOW` to the street's pixels in `owners`."""
    points = unproject(view.map_camera, inverse_depth, view.shutter)
    on_ground = (inverse_depth <= prior.ground * 1.08) & (owners == 0)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    nearest = np.full(owners.shape, np.inf, np.float32)
    for actor, _ in prior.boxes:
        _mark_shadow(view, actor, points, grey, on_ground, owners, nearest)
    for actor, window in prior.boxes:
        suspect = _suspect(view, actor, points[:, window[0], window[1]], owners[window] == actor.number)
        suspect |= prior.owners[window] == actor.number
        owners[window][suspect & ((owners[window] == 0) | (owners[window] & HALO > 0))] = actor.number | HALO
    strays = cv2.dilate((owners & NUMBER == STRAY).astype(np.uint8), np.ones((7, 7), np.uint8)) > 0
    distant = cv2.dilate(inverse_depth * (owners == STRAY), np.ones((7, 7), np.uint8)) < 1 / STRAY_REACH
    around = strays & ((owners == 0) | (owners == STRAY))
    owners[around] = np.where(distant[around], DISTANT_STRAY, STRAY)


def _suspect(view: View, actor: RecordedActor, points: Array, body: Array) -> Array:
    """Where an actor may show outside its `body`: depth goes wrong along an outline, on glass and on thin parts."""
    enter, leave = box_span(view, actor, points, BOX_MARGIN, 0.0)
    behind = (enter >= leave) & (points[3] < 1.2 * enter)
    tight_enter, tight_leave = box_span(view, actor, points, 0.0, 0.0)
    boxed = behind & (tight_enter >= tight_leave)
    outline = body.astype(np.uint8)
    if body.sum() < (0.08 if actor.kind.is_deformable else 0.3) * boxed.sum():
        outline |= boxed
    elif body.any():
        cv2.fillConvexPoly(outline, cv2.convexHull(cv2.findNonZero(outline)), 1)
    # A moving actor's points are smeared along its way, as a sweep takes time.
    metres = 0.1, 0.1 + 0.04 * abs(actor.state_at(view.time).speed)
    rows, columns = (2 * min(round(each * view.map_camera.fx * float(enter.max())), 12) + 1 for each in metres)
    near_outline = cv2.dilate(outline, np.ones((rows, columns), np.uint8)) > 0
    suspect = body | (behind & (near_outline | (points[3] > 0.9 * leave)))
    return cv2.dilate(suspect.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0


def _mark_shadow(
    view: View, actor: RecordedActor, points: Array, grey: Array, on_ground: Array, owners: Array, nearest: Array
) -> None:
    reach = min(1.0 + 1.6 * actor.size[2], 5.0)
    camera_from_actor = invert(view.world_from_camera) @ actor.pose_at(view.time)
    window = box_window(view, box_corners(camera_from_actor, (*padded(actor, reach)[:2], 0.2)))
    if window is None or not on_ground[window].any():
        return
    patch = points[:, window[0], window[1]]
    x, y = np.einsum("ij,jhw->ihw", invert(camera_from_actor)[:2].astype(np.float32), patch) / patch[3]
    away = np.hypot(np.maximum(np.abs(x) - actor.size[0] / 2, 0), np.maximum(np.abs(y) - actor.size[1] / 2, 0))
    around = on_ground[window] & (away < reach)
    if not around.any():
        return
    foot = around & (away < FOOT)
    dark = around & (grey[window] < SHADE * np.quantile(grey[window][around], 0.7))
    count, regions = cv2.connectedComponents((dark | foot).astype(np.uint8))
    attached = np.zeros(count, bool)
    attached[regions[foot]] = True
    shaded = attached[regions]
    # Other views show the ground that a quick actor passed, so there is no need to spare any of it.
    doubtful = dark | foot if abs(actor.state_at(view.time).speed) > 2 else foot
    # A dark patch that fills much of the rim is a building's or a tree's, and only its near part may be the actor's.
    rim = around & (away > 0.85 * reach)
    if (shaded & rim).sum() > 0.2 * rim.sum():
        shaded &= away < 0.8
    mine = around & (away < nearest[window])
    touched = mine & (cv2.dilate((shaded | doubtful).astype(np.uint8), np.ones((5, 9), np.uint8)) > 0)
    owners[window][touched] = actor.number | HALO
    owners[window][mine & (cv2.dilate((shaded & dark).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0)] = (
        actor.number | SHADOW
    )
    nearest[window][touched] = away[touched]

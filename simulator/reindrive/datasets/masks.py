"""Taking stray pixels out of the actors' masks, where a few of them would stretch a box."""

import cv2
import numpy as np
from scipy.ndimage import find_objects

from reindrive_scene.conditions import Conditions, PixelClass
from reindrive_scene.geometry import Array, invert
from reindrive_scene.state import WorldState

_SLACK, _SLACK_PER_METRE = 0.3, 0.02
"""Metres by which a pixel may lie outside its actor's box. Depth is less sure farther off."""
_GROUND = 0.08
"""Of an actor's height. What lies lower may be the road around it."""
_LEAST_PART = 0.08
"""Of the largest piece of a mask."""
_WHISKER = 1 / 16
"""Of a vehicle's shorter side in the image."""


def remove_strays(conditions: Conditions, state: WorldState) -> None:
    """Changes the instance and class maps in place. Actors that were drawn from a mesh have exact masks already."""
    instances, classes, depth, edited = conditions.instances, conditions.classes, conditions.depth, conditions.edited
    assert instances is not None and classes is not None and depth is not None and edited is not None
    camera = conditions.camera
    world_from_camera = state.world_from_ego @ camera.ego_from_camera
    for instance, (actor, window) in enumerate(zip(state.actors, find_objects(instances), strict=False), 1):
        if window is None:
            continue
        own = instances[window] == instance
        if not (doubtful := own & ~edited[window]).any():
            continue
        actor_from_camera = (invert(actor.world_from_actor) @ world_from_camera).astype(np.float32)
        across, down = camera.rays[(slice(None), *window)]
        distance = np.minimum(depth[window], 1e4)
        x, y, z = ((across * row[0] + down * row[1] + row[2]) * distance + row[3] for row in actor_from_camera[:3])
        length, width, height = actor.size
        beyond = np.maximum(np.maximum(np.abs(x) - length / 2, np.abs(y) - width / 2), z - height)
        inside = own & (beyond < _SLACK + _SLACK_PER_METRE * distance)
        low = z < _GROUND * height
        stray = doubtful & ~_body(inside, low, is_solid=actor.kind.is_vehicle)
        instances[window][stray] = 0
        classes[window][stray] = np.where(low[stray], PixelClass.GROUND, PixelClass.STRUCTURE)


def _body(mask: Array, low: Array, *, is_solid: bool) -> Array:
    """The large pieces of a mask that rise from the ground. Only people and bicycles have thin parts."""
    core = mask.view(np.uint8)
    if is_solid and (side := 2 * int(_WHISKER * min(mask.shape) / 2) + 1) > 1:
        core = cv2.morphologyEx(core, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
        core = cv2.dilate(core, np.ones((3, 3), np.uint8)) & mask
    count, pieces = cv2.connectedComponents(core)
    risen = np.bincount(pieces[~low], minlength=count)
    risen[0] = 0
    return np.asarray((risen > _LEAST_PART * risen.max())[pieces])

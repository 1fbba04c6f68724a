"""Taking stray pixels out of the actors' masks, where a few of them would stretch a box."""

from collections.abc import Container

import cv2
import numpy as np
from scipy.ndimage import find_objects

from reindrive_scene.conditions import Conditions, PixelClass
from reindrive_scene.geometry import Array, invert
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.state import WorldState

_SLACK, _SLACK_PER_METRE = 0.3, 0.02
"""Metres by which a pixel may lie outside its actor's box. Depth is less sure farther off."""
_GROUND = 0.08
"""Of an actor's height. What lies lower may be the road around it."""
_LEAST_PART = 0.08
"""Of the largest piece of a mask."""
_WHISKER = 1 / 32
"""Of a mask's shorter side: half the width of a line that is no part of a vehicle."""
_MARGIN = 0.025
"""Of a mask's height: how far a vehicle may reach past its model's outline, or a limb lie from its body."""


def remove_strays(
    conditions: Conditions, state: WorldState, actor_renderer: ActorRenderer, recorded: Container[str]
) -> None:
    """Changes the instance and class maps in place. Actors that were drawn from a mesh have exact masks already.

    `recorded` holds the ids of those that stand as the log had them.
    """
    instances, classes, depth, edited = conditions.instances, conditions.classes, conditions.depth, conditions.edited
    assert instances is not None and classes is not None and depth is not None and edited is not None
    camera = conditions.camera
    world_from_camera = state.world_from_ego @ camera.ego_from_camera
    alone = Canvas.blank(camera, world_from_camera)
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
        if actor.kind.is_vehicle:
            # Its mask bleeds into what is around it, while its model was fitted to its LiDAR points.
            alone.inverse_depth[window] = 0
            actor_renderer.draw(alone, [(instance, actor)], as_recorded=actor.id in recorded, rough=True)
            inside &= _widened(alone.inverse_depth[window] > 0) > 0
        low = z < _GROUND * height
        stray = doubtful & ~_body(inside, low, is_solid=actor.kind.is_vehicle)
        instances[window][stray] = 0
        classes[window][stray] = np.where(low[stray], PixelClass.GROUND, PixelClass.STRUCTURE)


def _body(mask: Array, low: Array, *, is_solid: bool) -> Array:
    """The large pieces of a mask that rise from the ground. Only people and bicycles have thin parts."""
    core = mask.view(np.uint8)
    if is_solid and (side := 2 * int(_WHISKER * min(mask.shape)) + 1) > 1:
        core = cv2.morphologyEx(core, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
        core = cv2.dilate(core, np.ones((3, 3), np.uint8)) & mask
    count, pieces = cv2.connectedComponents(core if is_solid else _widened(mask))
    pieces *= core
    risen = np.bincount(pieces[~low], minlength=count)
    risen[0] = 0
    return np.asarray((risen > _LEAST_PART * risen.max())[pieces])


def _widened(mask: Array) -> Array:
    side = 2 * round(_MARGIN * len(mask)) + 1
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)))

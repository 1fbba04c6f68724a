"""Tight masks for recorded actors. Their Gaussians were fitted to colours, and spread over whatever looks alike."""

from collections.abc import Collection
from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import find_objects

from reindrive_scene.conditions import Channel, Conditions, PixelClass
from reindrive_scene.geometry import Array, invert
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState

MASKS = frozenset({Channel.INSTANCES, Channel.CLASSES})

_SLACK, _SLACK_PER_METRE = 0.3, 0.02
"""Metres by which a pixel may lie outside its actor's box. Depth is less sure farther off."""
_IN_FRONT = 0.6
"""Metres by which something must stand before a vehicle's model to hide it."""
_GROUND = 0.1
"""Of an actor's height. What lies lower may be the road around it."""
_REACH, _MARGIN = 0.12, 0.04
"""Of a mask's height: how far a model or a limb may lie from the mask, and how far a vehicle may pass its model."""
_LEAST_PART = 0.08
"""Of the largest piece of a mask."""


def needed_for(channels: Collection[Channel]) -> frozenset[Channel]:
    """The channels, with what it takes to tighten any masks among them."""
    return frozenset({*channels, *(() if MASKS.isdisjoint(channels) else (*MASKS, Channel.DEPTH, Channel.EDITED))})


def with_tight_masks(
    conditions: Conditions, state: WorldState, scene: Scene, actor_renderer: ActorRenderer
) -> Conditions:
    """A vehicle takes the outline of its model, which was fitted to its LiDAR points. All else loses its strays."""
    loose, depth, edited, camera = conditions.instances, conditions.depth, conditions.edited, conditions.camera
    assert loose is not None and conditions.classes is not None and depth is not None and edited is not None
    # What was drawn wholly from a model has an exact mask already.
    recorded = [
        (instance, actor, window)
        for instance, (actor, window) in enumerate(zip(state.actors, find_objects(loose), strict=False), 1)
        if window and scene.is_unedited(actor, state.time) and ((loose[window] == instance) & ~edited[window]).any()
    ]
    vehicles = [(instance, actor) for instance, actor, _ in recorded if actor.kind.is_vehicle]
    models = Canvas.blank(camera, state.world_from_ego @ camera.ego_from_camera)
    actor_renderer.draw(models, vehicles, as_recorded=True)
    may_change_hands = np.isin(np.arange(len(state.actors) + 1), [0, *(instance for instance, _ in vehicles)])

    instances, classes = loose.copy(), conditions.classes.copy()
    for instance, actor, (rows, columns) in recorded:
        reach, margin = 1 + int(_REACH * (rows.stop - rows.start)), int(_MARGIN * (rows.stop - rows.start))
        window = tuple(slice(max(each.start - reach, 0), each.stop + reach) for each in (rows, columns))
        actor_from_camera = (invert(actor.world_from_actor) @ models.world_from_camera).astype(np.float32)
        (across, down), distance = camera.rays[(slice(None), *window)], np.minimum(depth[window], 1e4)
        x, y, z = ((across * row[0] + down * row[1] + row[2]) * distance + row[3] for row in actor_from_camera[:3])
        length, width, height = actor.size
        beyond = np.maximum(np.maximum(np.abs(x) - length / 2, np.abs(y) - width / 2), z - height)
        slack, low = _SLACK_PER_METRE * distance, z < _GROUND * height
        kept = (loose[window] == instance) & (beyond < _SLACK + slack)
        if actor.kind.is_vehicle:
            model, risen = models.instances[window] == instance, kept & ~low
            unhidden = models.inverse_depth[window] * (distance + _IN_FRONT + slack) > 1
            free = kept | (unhidden & may_change_hands[loose[window]] & (classes[window] != np.uint8(PixelClass.EGO)))
            past_it = risen & (model | (models.instances[window] == 0))
            model = _moved(model, model & free, kept & _widened(model, reach))
            kept = (model & free & _widened(risen, reach)) | (past_it & _widened(model, margin))
        else:
            kept &= ~(low & (beyond > 0))
        kept = _large_pieces(kept, ~low, 1 if actor.kind.is_vehicle else reach)
        stray = (instances[window] == instance) & ~kept
        instances[window][stray], instances[window][kept] = 0, instance
        classes[window][stray] = np.where(low[stray], PixelClass.GROUND, PixelClass.STRUCTURE)
        classes[window][kept] = PixelClass[actor.kind.name]
    return replace(conditions, instances=instances, classes=classes)


def _moved(mask: Array, start: Array, end: Array) -> Array:
    """By the way between two masks' centres. A camera and a LiDAR never quite agree; a pixel's difference is noise."""
    first, second = (cv2.moments(each.view(np.uint8), binaryImage=True) for each in (start, end))
    if not first["m00"] or not second["m00"]:
        return mask
    step = np.array([second[key] / second["m00"] - first[key] / first["m00"] for key in ("m10", "m01")])
    shift = np.column_stack([np.eye(2), np.rint(step) * (np.abs(step) > 1)])
    return cv2.warpAffine(mask.view(np.uint8), shift, mask.shape[::-1], flags=cv2.INTER_NEAREST).view(bool)


def _large_pieces(mask: Array, risen: Array, gap: int) -> Array:
    """Those that rise from the ground. Parts within about a `gap` of each other are one piece."""
    count, pieces = cv2.connectedComponents(_widened(mask, gap).view(np.uint8))
    pieces *= mask
    sizes = np.bincount(pieces[risen], minlength=count)
    sizes[0] = 0
    return np.asarray((sizes > _LEAST_PART * sizes.max())[pieces])


def _widened(mask: Array, pixels: int) -> Array:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)).view(bool)

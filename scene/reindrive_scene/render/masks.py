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
from reindrive_scene.render.outlines import outlined, resized
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.support.threads import f32, kernel

MASKS = frozenset({Channel.INSTANCES, Channel.CLASSES})
_NEEDED = MASKS | {Channel.DEPTH, Channel.EDITED, Channel.REPROJECTED}

_SLACK, _SLACK_PER_METRE = 0.3, 0.02
"""Metres by which a pixel may lie outside its actor's box. Depth is less sure farther off."""
_IN_FRONT = 0.6
"""Metres by which something must stand before a vehicle's model to hide it."""
_GROUND = 0.1
"""Of an actor's height. What lies lower may be the road around it."""
_REACH, _MARGIN = 0.12, 0.06
"""Of a mask's height: how far a model or a limb may lie from the mask, and how far a vehicle may pass its model."""
_LEAST_PART = 0.08
"""Of the largest piece of a mask."""
_LEAST_HEIGHT, _WORKING_HEIGHT = 32, 40
"""Pixels: from which the picture knows a vehicle's outline better than its model does, and at which it is found."""
_EDGE = 0.05
"""Metres inside or outside a vehicle's mask for each unit of log odds."""
_BY_GAUSSIANS, _BY_COLOUR = 0.7, 1.2
"""Log odds."""


def needed_for(channels: Collection[Channel]) -> frozenset[Channel]:
    """The channels, with what it takes to tighten any masks among them."""
    return frozenset(channels) if MASKS.isdisjoint(channels) else _NEEDED.union(channels)


def with_tight_masks(
    conditions: Conditions, state: WorldState, scene: Scene, actor_renderer: ActorRenderer
) -> Conditions:
    """A vehicle takes its model's outline, and then the picture's if there is one. All else loses its strays."""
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
    may_change_hands = np.zeros(len(state.actors) + 1, bool)
    may_change_hands[[0, *(instance for instance, _ in vehicles)]] = True

    instances, classes = loose.copy(), conditions.classes.copy()
    for instance, actor, (rows, columns) in recorded:
        reach, margin = 1 + int(_REACH * (rows.stop - rows.start)), int(_MARGIN * (rows.stop - rows.start))
        window = tuple(slice(max(each.start - reach, 0), each.stop + reach) for each in (rows, columns))
        actor_from_camera = (invert(actor.world_from_actor) @ models.world_from_camera).astype(np.float32)
        near, low, unhidden, in_front = _places(
            (camera.rays[0][window], camera.rays[1][window], depth[window], models.inverse_depth[window]),
            actor_from_camera,
            np.array(actor.size, np.float32),
            actor.kind.is_vehicle,
        )
        drawn = (loose[window] == instance) & near
        if actor.kind.is_vehicle:
            model, risen = models.instances[window] == instance, drawn & ~low
            is_ego = classes[window] == np.uint8(PixelClass.EGO)
            free = drawn | (unhidden & may_change_hands.take(loose[window]) & ~is_ego)
            past_it = risen & (model | (models.instances[window] == 0))
            model = _moved(model, model & free, drawn & _widened(model, reach))
            kept = _large_pieces((model & free & _widened(risen, reach)) | (past_it & _widened(model, margin)), ~low, 1)
            if conditions.reprojected is not None:
                hidden = ~kept & (((instances[window] > 0) & (instances[window] != instance)) | in_front | is_ego)
                metre = camera.fx / float(np.linalg.norm(actor_from_camera[:3, 3]))
                kept = _on_the_picture(conditions.reprojected[window], kept, drawn, model, hidden, metre)
        else:
            kept = _large_pieces(drawn, ~low, reach)
        stray = (instances[window] == instance) & ~kept
        instances[window][stray], instances[window][kept] = 0, instance
        classes[window][stray] = np.where(low[stray], PixelClass.GROUND, PixelClass.STRUCTURE)
        classes[window][kept] = PixelClass[actor.kind.name]
    return replace(conditions, instances=instances, classes=classes)


@kernel
def _places(maps: tuple[Array, Array, Array, Array], actor_from_camera: Array, size: Array, is_vehicle: bool) -> Array:
    """Whether each pixel lies about an actor's box, low down, not well before the models, and before the box.

    The `maps` are a window of the rays' two parts, of the depth and of the models' inverse depth.
    """
    (across, down, depth, models), m = maps, actor_from_camera
    found = np.empty((4, *depth.shape), np.bool_)
    middle = -(m[0, 2] * m[0, 3] + m[1, 2] * m[1, 3] + m[2, 2] * m[2, 3])
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            a, b, distance = across[row, column], down[row, column], min(depth[row, column], f32(1e4))
            x = (a * m[0, 0] + b * m[0, 1] + m[0, 2]) * distance + m[0, 3]
            y = (a * m[1, 0] + b * m[1, 1] + m[1, 2]) * distance + m[1, 3]
            z = (a * m[2, 0] + b * m[2, 1] + m[2, 2]) * distance + m[2, 3]
            beyond = max(abs(x) - size[0] / 2, abs(y) - size[1] / 2, z - size[2])
            slack, low = _SLACK_PER_METRE * distance, z < _GROUND * size[2]
            near = beyond < (0 if low and not is_vehicle else _SLACK + slack)
            found[0, row, column], found[1, row, column] = near, low
            found[2, row, column] = models[row, column] * (distance + _IN_FRONT + slack) > 1
            found[3, row, column] = not near and not low and distance < middle
    return found


def _on_the_picture(image: Array, mask: Array, drawn: Array, model: Array, hidden: Array, metre: float) -> Array:
    """A vehicle's `mask`, settled on the image. `drawn` are its Gaussians' pixels, and a `metre` is in pixels."""
    if (height := cv2.boundingRect(mask.view(np.uint8))[3]) < _LEAST_HEIGHT:
        return mask
    zoom = min(_WORKING_HEIGHT / height, 1)
    grid = [max(round(zoom * side), 2) for side in mask.shape]
    cover, of_gaussians, in_sight = (
        resized(each.view(np.uint8) * np.uint8(255), grid) / np.float32(255)
        for each in (mask | (model & hidden), drawn, ~hidden)
    )
    body = (cover > 0.5).view(np.uint8)
    inside, outside = (cv2.distanceTransform(each, cv2.DIST_L2, 3).clip(0, sum(grid)) for each in (body, 1 - body))
    pixels_inside = inside - outside + cover + 0.5 - 2 * body
    odds = pixels_inside / (zoom * metre * _EDGE) + _BY_GAUSSIANS * (2 * of_gaussians - in_sight)
    # A vehicle is smoother than a person of its height.
    share = outlined(image, odds.astype(np.float32), 1.5 * zoom * height, _BY_COLOUR)
    return np.asarray((resized(share, mask.shape) > 0.5) & ~hidden)


def _moved(mask: Array, start: Array, end: Array) -> Array:
    """By the way between two masks' centres. A camera and a LiDAR never quite agree; two pixels are noise."""
    first, second = (cv2.moments(each.view(np.uint8), binaryImage=True) for each in (start, end))
    if not first["m00"] or not second["m00"]:
        return mask
    step = np.array([second[key] / second["m00"] - first[key] / first["m00"] for key in ("m10", "m01")])
    shift = np.column_stack([np.eye(2), np.rint(step) * (np.abs(step) > 2)])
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

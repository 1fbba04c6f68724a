"""Single rays in any direction, from which a client builds a ranging sensor of its own, such as a radar."""

import math
from dataclasses import dataclass

import numpy as np

from reindrive_scene.conditions import PixelClass, classes_by_instance
from reindrive_scene.geometry import Array, Pose
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.lidar import MAX_ELEVATION, cast_rays
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError

MAX_RAYS = 1_000_000
_SPREAD = math.radians(0.7)
"""Between a ray and the four around it that find the surface's slope: a few pixels of the depth images."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RayHits:
    """One entry for each ray."""

    ranges: Array
    """float32, infinite for a miss."""
    cosines: Array
    """Of the angle between the ray and the surface's normal. 0 for a miss."""
    instances: Array
    """Value i + 1 is the state's actor i."""
    classes: Array


def trace(
    scene: Scene, actor_renderer: ActorRenderer, state: WorldState, ego_from_sensor: Pose, directions: Array
) -> RayHits:
    rays = _unit_rays(directions)
    level = np.cross([0.0, 0.0, 1.0], rays)
    level /= np.linalg.norm(level, axis=1, keepdims=True)
    sideways = (level, -level, np.cross(rays, level), np.cross(level, rays))
    bundle = np.concatenate([rays, *(rays * math.cos(_SPREAD) + side * math.sin(_SPREAD) for side in sideways)])
    cast = cast_rays(scene, actor_renderer, state, state.world_from_ego @ ego_from_sensor, bundle)
    ranges, instances, on_ground = (each.reshape(5, -1) for each in cast)
    hit = np.isfinite(ranges[0])
    classes = np.where(on_ground[0], PixelClass.GROUND, classes_by_instance(state)[instances[0]])
    cosines = np.zeros(len(rays), np.float32)
    cosines[hit] = _incidence(ranges[0, hit], ranges[1:, hit])
    return RayHits(
        ranges=ranges[0].astype(np.float32),
        cosines=cosines,
        instances=instances[0],
        classes=np.where(hit, classes, PixelClass.SKY).astype(np.uint8),
    )


def _unit_rays(directions: Array) -> Array:
    if directions.ndim != 2 or directions.shape[1] != 3 or len(directions) > MAX_RAYS:
        raise InputError(f"rays: expected at most {MAX_RAYS} rows of x, y and z, got shape {directions.shape}")
    with np.errstate(all="ignore"):
        rays = directions / np.linalg.norm(directions.astype(np.float64), axis=1, keepdims=True)
    if not ((np.abs(rays[:, 2]) <= math.sin(MAX_ELEVATION) + 1e-6).all() and rays.any(axis=1).all()):
        raise InputError(
            f"rays: each needs a length, and may point {math.degrees(MAX_ELEVATION):.0f} degrees up or down"
        )
    return rays


def _incidence(ranges: Array, around: Array) -> Array:
    """On a plane, how much nearer a neighbouring ray ends gives the tangent of the plane's tilt towards it."""
    tangents = np.abs(ranges / around - math.cos(_SPREAD)) / math.sin(_SPREAD)
    # Of two opposite neighbours, one may have passed the object's edge.
    across, up = tangents.reshape(2, 2, -1).min(axis=1)
    return 1 / np.sqrt(1 + across**2 + up**2)

"""What kind of thing a surface point belongs to."""

import numpy as np

from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import Array
from reindrive_scene.ground import Ground
from reindrive_scene.state import WorldState

GROUND_HEIGHT = 0.15


def classify(ground: Ground, state: WorldState, world_points: Array, instances: Array) -> Array:
    """The `PixelClass` of (..., 3) points."""
    of_instance = np.array([PixelClass.STRUCTURE, *(PixelClass[actor.kind.name] for actor in state.actors)], np.uint8)
    classes = of_instance[instances]
    classes[(instances == 0) & (world_points[..., 2] - ground.height(world_points) < GROUND_HEIGHT)] = PixelClass.GROUND
    return classes

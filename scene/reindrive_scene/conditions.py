"""What a generator is given: the scene seen from one camera in one world state."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array
from reindrive_scene.state import WorldState


class Channel(StrEnum):
    """The images that can be asked for. Each value names a field of `Conditions`."""

    PSEUDO = "pseudo"
    DEPTH = "depth"
    INSTANCES = "instances"
    CLASSES = "classes"
    REPROJECTED = "reprojected"
    UNKNOWN = "unknown"
    EDITED = "edited"
    REFERENCE = "reference"


class PixelClass(IntEnum):
    """Values of the class mask. Those of actors are named after their `Kind`."""

    SKY = 0
    GROUND = 1
    STRUCTURE = 2
    CAR = 3
    VAN = 4
    TRUCK = 5
    BUS = 6
    MOTORCYCLE = 7
    CYCLIST = 8
    PEDESTRIAN = 9
    OBSTACLE = 10
    EGO = 11
    UNLABELLED = 12
    """Something that the log shows moving and has no box for."""
    FOG = 13
    """Whatever fog hides, in the masks that `render` and datasets write."""


def classes_by_instance(state: WorldState) -> Array:
    """A table from instance values to classes, in which no actor means a structure."""
    return np.array([PixelClass.STRUCTURE, *(PixelClass[actor.kind.name] for actor in state.actors)], np.uint8)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditions:
    """Images of the camera's size. A channel that was not asked for is None."""

    camera: Camera
    time: float
    actor_ids: tuple[str, ...] = ()
    """The state's actors, in order: value i + 1 of `instances` is `actor_ids[i]`."""
    pseudo: Array | None = None
    """uint8 RGB: the point cloud. Black where it is empty, and on surfaces that were completed."""
    depth: Array | None = None
    """float32 metres along the camera's z axis; infinite for the sky."""
    instances: Array | None = None
    """uint16; 0 is no actor."""
    classes: Array | None = None
    """uint8 `PixelClass`."""
    reprojected: Array | None = None
    """uint8 RGB: the fitted model with the recorded images' detail, and the actors. Black where unknown."""
    unknown: Array | None = None
    """bool: what no camera saw, so `reprojected` has no colour for it."""
    edited: Array | None = None
    """bool: actors drawn from a model, because they were moved or inserted or are seen from a new side."""
    reference: Array | None = None
    """uint8 RGB: the nearest recorded image, cropped and scaled to this camera."""
    observed_share: float | None = None
    """Comes with the unknown and edited channels."""

    @property
    def observed(self) -> float:
        """The share of the street that a recorded camera saw from near enough, and from much the same side."""
        if self.observed_share is None:
            raise ValueError("the observed share needs the unknown and edited channels")
        return self.observed_share

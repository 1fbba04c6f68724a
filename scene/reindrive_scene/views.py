"""A recorded image, with the pose, depth and ownership that let it be seen from elsewhere."""

from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, invert
from reindrive_scene.projection import projector

HALO = 0x8000
"""Set, with an actor's number, on pixels of the street that its outline or its shade may have touched."""
SHADOW = 0x4000
"""Set, with an actor's number, on ground that shows its shadow."""
NUMBER = 0x3FFF
"""The bits that hold an actor's number."""
EGO = 0x3FFF
"""The owner of pixels that show the ego's own body."""
STRAY = 0x3FFE
"""The owner of pixels that show something moving that has no box."""
DISTANT_STRAY = STRAY | SHADOW
"""The same, so far off that it can stay as scenery."""

VIEW_RECORD = np.dtype(
    [
        ("camera", "<i4"),
        ("frame", "<i4"),
        ("time", "<f8"),
        ("world_from_camera", "<f8", (4, 4)),
        ("shutter", "<f8", 8),
        ("gain", "<f8", 3),
        ("start", "<i8"),
        ("stop", "<i8"),
    ]
)
_DECODE_FLAGS = {1: 0, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4}


@dataclass(eq=False, kw_only=True)
class View:
    """One source image. Its maps are on the coarser grid of `map_camera`."""

    camera: Camera
    map_camera: Camera
    frame: int
    """An index into the scene's frames."""
    time: float
    world_from_camera: Pose
    shutter: Array
    gain: Array
    """Exposure of red, green and blue. The same surface shows as its gain times a constant in every view."""
    encoded: Array
    inverse_depth: Array
    """float16, in 1/m along the camera's z axis."""
    owners: Array
    """uint16: 0 for the street, `RecordedActor.number` for an actor, or see the constants above."""

    def image(self, camera: Camera | None = None) -> Array:
        """uint8 RGB at the size of `camera`, which is this view's own or a stretched copy."""
        size = ((camera or self.camera).width, (camera or self.camera).height)
        # JPEG decodes far faster at a half or a quarter of its size, which keeps pixel centres if it divides evenly.
        reduction = max(
            step
            for step in _DECODE_FLAGS
            if step == 1
            or (size[0] * step <= self.camera.width and not self.camera.width % step and not self.camera.height % step)
        )
        flags = _DECODE_FLAGS[reduction] | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        image = cv2.imdecode(self.encoded, flags)
        if image.shape[1::-1] != size:
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)

    def projector(self, camera: Camera, world_from_points: Pose | None = None) -> Array:
        """For `projection.project`, onto `camera`: this view's own, `map_camera` or another stretched copy."""
        camera_from_world = invert(self.world_from_camera)
        camera_from_points = camera_from_world if world_from_points is None else camera_from_world @ world_from_points
        return projector(camera, camera_from_points, self.shutter)

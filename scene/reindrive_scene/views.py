"""A recorded image, with the pose, depth and ownership that let it be seen from elsewhere."""

from dataclasses import dataclass

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, invert
from reindrive_scene.support.errors import InputError

HALO = 0x8000
"""Set, with an actor's number, on pixels of the street that its outline or its shade may have touched."""
SHADOW = 0x4000
"""Set, with an actor's number, on ground that shows its shadow."""
NUMBER = 0x3FFF
"""The bits that hold an actor's number."""
EGO = 0x3FFF
"""The owner of pixels that show the ego's own body."""
UNLABELLED_MOVER = 0x3FFE
"""The owner of pixels that show something moving that has no box."""
DISTANT_MOVER = UNLABELLED_MOVER | SHADOW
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

    @property
    def shows_actor(self) -> Array:
        return (self.owners > 0) & (self.owners < UNLABELLED_MOVER)

    @property
    def inside_actor(self) -> Array:
        """`shows_actor` without the rim, by which stereo widens every outline."""
        import cv2

        return cv2.erode(self.shows_actor.view(np.uint8), None).view(bool)

    def image(self, camera: Camera | None = None) -> Array:
        """uint8 RGB at the size of `camera`, which is this view's own or a stretched copy."""
        import cv2  # Here, so that opening a scene stays quick.

        own, wanted = self.camera, camera or self.camera
        size, flags = (wanted.width, wanted.height), cv2.IMREAD_COLOR
        # JPEG decodes far faster at a half or a quarter of its size, which keeps pixel centres if it divides evenly.
        for step, reduced in ((2, cv2.IMREAD_REDUCED_COLOR_2), (4, cv2.IMREAD_REDUCED_COLOR_4)):
            if wanted.width * step <= own.width and own.width % step == own.height % step == 0:
                flags = reduced
        image = cv2.imdecode(self.encoded, flags | cv2.IMREAD_IGNORE_ORIENTATION)
        if image is None:
            raise InputError(f"the image of camera {own.name!r} at {self.time:.2f} s is corrupt and cannot be decoded")
        if image.shape[1::-1] != size:
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)

    def projector(self, camera: Camera, world_from_points: Pose | None = None) -> Array:
        """For `projection.project`, onto `camera`: this view's own, `map_camera` or another stretched copy."""
        camera_from_world = invert(self.world_from_camera)
        camera_from_points = camera_from_world if world_from_points is None else camera_from_world @ world_from_points
        return camera.projector(camera_from_points, self.shutter)

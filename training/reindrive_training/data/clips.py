"""A few frames of conditions, with the boxes of their vehicles."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field
from scipy import ndimage

from reindrive_generator.vace.conditioning import GRID, working_size
from reindrive_generator.vace.retoucher import DRAWN, UNKNOWN
from reindrive_generator.vace.retouching import Retouching, picture_and_masks
from reindrive_scene.camera import Camera, read_image_size
from reindrive_scene.conditions import Channel
from reindrive_scene.geometry import Array
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import WorldState

SMALLEST_BOX = 24
"""Pixels on a side. A smaller crop says little about a vehicle."""
STAND_IN = 2
"""In the plane `DRAWN` of a training pair: an actor that is drawn with another shape than its photograph shows."""


def _on_grid(size: tuple[int, int]) -> tuple[int, int]:
    if any(side % GRID or not GRID <= side <= 2048 for side in size):
        raise ValueError(f"each side must be a multiple of {GRID}, up to 2048")
    return size


def _whole_latents(frames: int) -> int:
    if frames % 4 != 1:
        raise ValueError("must be one more than a multiple of 4, such as 49")
    return frames


Size = Annotated[tuple[int, int], BeforeValidator(read_image_size), AfterValidator(_on_grid)]
OR_NONE = BeforeValidator(lambda value: None if str(value).lower() == "none" else value)
Crop = Annotated[Size | None, OR_NONE]
Frames = Annotated[int, Field(ge=1, le=241), AfterValidator(_whole_latents)]


class VehicleBox(NamedTuple):
    """A vehicle in one frame of a clip: the paper's evaluation unit. Right and bottom are one past its last pixel."""

    frame: int
    left: int
    top: int
    right: int
    bottom: int
    actor: str = ""

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    @property
    def is_usable(self) -> bool:
        return min(self.right - self.left, self.bottom - self.top) >= SMALLEST_BOX

    def cut(self, video: Array) -> Array:
        return video[self.frame, self.top : self.bottom, self.left : self.right]


@dataclass(frozen=True)
class Still:
    picture: Array
    """What the model is given: the pseudo-image, or the rendered picture."""
    recorded: Array
    """On the recorded path, the recorded image. Where none exists, the renderer's drawing stands in."""
    boxes: list[VehicleBox]
    inverse_depth: Array | None = None
    """Of a pseudo-image: pixels that each one would move for each metre that the camera moved sideways."""
    masks: Array | None = None
    """Of a rendered picture: see `masks_of`."""


def vehicle_boxes(state: WorldState, instances: Array) -> list[VehicleBox]:
    boxes = [
        VehicleBox(0, found[1].start, found[0].start, found[1].stop, found[0].stop, actor.id)
        for actor, found in zip(state.actors, ndimage.find_objects(instances), strict=False)
        if found and actor.kind.is_vehicle
    ]
    return [box for box in boxes if box.is_usable]


def pseudo_still(renderer: Renderer, camera: Camera, state: WorldState, truth: Channel = Channel.REFERENCE) -> Still:
    channels = (Channel.PSEUDO, truth, Channel.DEPTH, Channel.INSTANCES)
    conditions = renderer.conditions(camera, state, channels)
    pseudo, recorded, depth, instances = (getattr(conditions, channel) for channel in channels)
    return Still(pseudo, recorded, vehicle_boxes(state, instances), (camera.fx / depth).astype(np.float16))


def rendered_still(renderer: Renderer, camera: Camera, state: WorldState, stand_ins: Collection[str] = ()) -> Still:
    """Its boxes are of what is drawn, since any other vehicle is a photograph already."""
    conditions = renderer.conditions(camera, state, Retouching.channels)
    picture, masks = picture_and_masks(conditions)
    drawn = np.asarray(conditions.instances) * masks[..., DRAWN]
    masks[..., DRAWN][np.isin(drawn, [1 + conditions.actor_ids.index(each) for each in stand_ins])] = STAND_IN
    return Still(picture, picture, vehicle_boxes(state, drawn), masks=masks)


def photograph(renderer: Renderer, camera: Camera, state: WorldState) -> Array:
    """The nearest recorded image."""
    return np.asarray(renderer.conditions(camera, state, [Channel.REFERENCE]).reference)


def training_camera(camera: Camera, size: tuple[int, int], crop: tuple[int, int] | None) -> Camera:
    """Whole frames must all have one shape. Crops can come from the whole view, at the scale that `render` uses."""
    if crop is None:
        return camera.resized(*size)
    width, height = working_size(camera, size)
    return camera.stretched(max(width, crop[0]), max(height, crop[1]))


@dataclass(frozen=True)
class Clip:
    """Videos are (frames, height, width, 3) uint8."""

    picture: Array
    reference: Array
    recorded: Array
    boxes: list[VehicleBox]
    inverse_depth: Array | None = None
    masks: Array | None = None

    def conditioned_every(self, interval: int) -> "Clip":
        """With a picture only at every `interval`th frame. Those between are empty, and wholly unknown."""
        kept = (np.arange(len(self.picture)) % interval == 0)[:, None, None, None]
        masks = None if self.masks is None else np.where(kept, self.masks, np.eye(3, dtype=np.uint8)[UNKNOWN])
        return replace(self, picture=self.picture * kept, masks=masks)


@dataclass(frozen=True)
class FramedStills:
    """Whole frames, and where in them to look."""

    stills: Sequence[Still]
    reference: Array
    centre: Array
    """A pixel, or one for each frame."""

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.reference.shape[:2]
        return width, height

    def clip(self, crop: tuple[int, int] | None) -> Clip:
        """The whole frames, or the `crop` of them whose middle is nearest to the centre."""
        width, height = size = crop or self.size
        centres = np.broadcast_to(self.centre, (len(self.stills), 2))
        corners = np.clip(centres - np.divide(size, 2), 0, np.subtract(self.size, size)).astype(int).tolist()
        windows = [np.s_[top : top + height, left : left + width] for left, top in corners]
        boxes = [
            VehicleBox(
                frame,
                max(box.left - left, 0),
                max(box.top - top, 0),
                min(box.right - left, width),
                min(box.bottom - top, height),
                box.actor,
            )
            for frame, (left, top) in enumerate(corners)
            for box in self.stills[frame].boxes
        ]
        videos: dict[str, Any] = {
            name: np.stack([getattr(still, name)[window] for still, window in zip(self.stills, windows, strict=True)])
            for name in ("picture", "recorded", "inverse_depth", "masks")
            if getattr(self.stills[0], name) is not None
        }
        return Clip(
            reference=self.reference[windows[0]].copy(), boxes=[box for box in boxes if box.is_usable], **videos
        )


def middle(box: VehicleBox) -> Array:
    return np.array([box.left + box.right, box.top + box.bottom]) / 2


def psnr(video: Array, truth: Array) -> float:
    """In dB, from the mean squared error of the whole array."""
    return float(10 * np.log10(255**2 / max(float(np.mean((video.astype(np.float32) - truth) ** 2)), 1e-6)))


def vehicle_psnr(video: Array, clip: Clip) -> float:
    """Over the pixels of all the clip's boxes."""
    return psnr(*(np.concatenate([box.cut(each).ravel() for box in clip.boxes]) for each in (video, clip.recorded)))

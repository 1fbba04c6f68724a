"""From `Conditions` to what VACE's video condition unit takes, and from its video back to the camera's pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reindrive_generator.vace.codec import PIXELS_PER_LATENT, Codec, State
from reindrive_generator.vace.options import PAPER_SIZE, Conditioning, Options
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError

Size = tuple[int, int]
"""Width, then height."""

GRID = 16
MASK_CHANNELS = PIXELS_PER_LATENT**2
_PICTURE_AND_MASKS = frozenset({Channel.REPROJECTED, Channel.UNKNOWN, Channel.EDITED, Channel.REFERENCE})
CHANNELS: dict[Conditioning, frozenset[Channel]] = {
    "pseudo": frozenset({Channel.PSEUDO, Channel.REFERENCE}),
    "inpaint": _PICTURE_AND_MASKS,
    # Laid out as stock weights know it, so that fine-tuning starts from what they can already do.
    "rendered": _PICTURE_AND_MASKS,
}


def working_size(camera: Camera, trained: Size | None) -> Size:
    """The size to generate at: the camera's shape, with the area the weights were trained on, on the model's grid."""
    scale = math.sqrt(math.prod(trained or PAPER_SIZE) / (camera.width * camera.height))
    if trained is None:
        scale = min(scale, 1.0)
    width, height = (GRID * max(1, round(side * scale / GRID)) for side in (camera.width, camera.height))
    return width, height


def in_latents(size: Size | None) -> Size | None:
    """Rounded down to the model's grid."""
    step = GRID // PIXELS_PER_LATENT
    return size and (size[0] // GRID * step, size[1] // GRID * step)


def stretch(image: Array, size: Size) -> Array:
    """The whole image on another pixel grid. Nothing is cropped or padded, so the way back restores every position."""
    height, width = image.shape[:2]
    if (width, height) == size:
        return image
    shrinking = size[0] <= width and size[1] <= height
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def _stretch_mask(mask: Array, size: Size) -> Array:
    # Any share counts: a pixel that took in some of a hole's black must not be kept.
    return stretch(mask.astype(np.uint8) * 255, size) > 0


@dataclass(frozen=True)
class Shot:
    """One frame's conditions at the working size."""

    pixels: Array
    """(height, width, 5) uint8: RGB, then 1 where the model generates, then 1 where the colour is withheld."""
    reference: Array
    """Still at the camera's size, since few shots' are used."""
    camera: Camera

    def reference_video(self, device: torch.device) -> Tensor:
        height, width = self.pixels.shape[:2]
        return _upload([stretch(self.reference, (width, height))], device) / 127.5 - 1


def images_of(conditions: Conditions, channels: frozenset[Channel]) -> dict[Channel, Array]:
    images = {channel: getattr(conditions, channel) for channel in channels}
    if missing := sorted(channel for channel, image in images.items() if image is None):
        raise InputError(f"vace: the conditions lack {', '.join(missing)}. Render those in `generator.channels`")
    return images


class ShotMaker:
    """Makes the shots of one camera's video."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._camera: Camera | None = None

    def __call__(self, conditions: Conditions) -> Shot:
        options, camera = self._options, conditions.camera
        first = self._camera = self._camera or camera
        if (first.width, first.height) != (camera.width, camera.height):
            raise InputError(
                f"vace: camera {camera.name!r} went from {first.width}x{first.height} to "
                f"{camera.width}x{camera.height}. Give each camera a clip or stream of its own"
            )
        images = images_of(conditions, CHANNELS[options.conditioning])
        size = working_size(camera, options.size)
        if options.conditioning == "pseudo":
            colour = images[Channel.PSEUDO]
            generate, withheld = np.ones(size[::-1], bool), np.zeros(size[::-1], bool)
        else:
            # An edited actor is regenerated from its drawing. Given a grey hole, the model might leave it out.
            colour = images[Channel.REPROJECTED]
            unknown, edited = (_stretch_mask(images[channel], size) for channel in (Channel.UNKNOWN, Channel.EDITED))
            generate = unknown | edited
            withheld = generate if options.erase_edited else unknown
        pixels = cv2.merge([stretch(colour, size), generate.view(np.uint8), withheld.view(np.uint8)])
        return Shot(pixels, images[Channel.REFERENCE], camera)


def _upload(images: Sequence[Array], device: torch.device) -> Tensor:
    return torch.from_numpy(np.stack(images)).to(device).permute(3, 0, 1, 2)[None]


def video_and_mask(shots: Sequence[Shot], frames: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """(1, 3 and 1, frames, height, width), with the last shot held to make up the number."""
    pixels = _upload([shot.pixels for shot in shots], device)
    pixels = pixels[:, :, torch.arange(frames, device=device).clamp(max=len(shots) - 1)]
    colour, generate, withheld = pixels.split([3, 1, 1], dim=1)
    return (colour / 127.5 - 1) * (1 - withheld), generate.float()


def encode_control(codec: Codec, video: Tensor, mask: Tensor, states: Sequence[State] | None = None) -> Tensor:
    """The latents of what to keep, those of what guides the rest, and the mask. A stream gives two `states`."""
    halves = (video * (1 - mask), video * mask)
    if states is None:
        kept, guiding = map(codec.encode_clip, halves)
    else:
        kept, guiding = map(codec.encode, halves, states)
    sampled = F.interpolate(mask, (kept.shape[2], *mask.shape[3:]), mode="nearest-exact")
    folded = F.pixel_unshuffle(sampled.transpose(1, 2), PIXELS_PER_LATENT).transpose(1, 2)
    return torch.cat([kept, guiding, folded], dim=1)


def reference_control(latent: Tensor) -> Tensor:
    """The control frame that goes before the others and holds the reference image's latent."""
    return F.pad(latent, (0, 0, 0, 0, 0, 0, 0, latent.shape[1] + MASK_CHANNELS))


def latent_shape(control: Tensor) -> tuple[int, ...]:
    """The shape, without the batch, of the latents that `control` is for."""
    return ((control.shape[1] - MASK_CHANNELS) // 2, *control.shape[2:])


def pixels_of(video: Tensor) -> Array:
    """A (3, frames, height, width) video as (frames, height, width, 3) uint8."""
    if not video.isfinite().all():
        raise InputError("vace: the model gave values that are not finite. Check the weights, or try dtype=float32")
    return ((video + 1) * 127.5).round().clamp(0, 255).to(torch.uint8).permute(1, 2, 3, 0).contiguous().cpu().numpy()


def pictures(video: Tensor, camera: Camera) -> list[Array]:
    """A (3, frames, height, width) video as uint8 RGB images of the camera's size."""
    return [stretch(frame, (camera.width, camera.height)) for frame in pixels_of(video)]

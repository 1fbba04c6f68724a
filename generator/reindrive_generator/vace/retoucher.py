"""The small model: a network that chooses, for each pixel, how to retouch the rendered picture.

Its latents are the strengths of a few filters, so with latents of zero it is the identity. No filter reads across a
label's edge, and only drawn actors, the ground beside them and unknown regions can change.

A `control` is (batch, 6, frames, height, width): RGB from -1 to 1, then the planes of `masks_of`.
"""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from diffusers.loaders import PeftAdapterMixin
from torch import Tensor, nn

from reindrive_generator.vace.checkpoint import Checkpoint
from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import Array

UNKNOWN, DRAWN, LABEL = range(3)
"""The planes of a frame's masks."""
BAND_PIXELS = (1, 2, 4, 8)
STRENGTHS = (3, 1, 1, len(BAND_PIXELS), 1)
"""How many latent channels there are for colour, gain, saturation, each scale's detail and the ground's shade."""


def masks_of(unknown: Array, edited: Array, classes: Array, instances: Array) -> Array:
    """(height, width, 3) uint8. A label is a class, or above those one of 240 numbers that the actors take in turn."""
    labels = np.where(instances > 0, (instances % 240 + 16).astype(np.uint8), classes)
    return cv2.merge([unknown.view(np.uint8), edited.view(np.uint8), labels])


def control_of(pictures: Tensor, masks: Tensor) -> Tensor:
    """From two (batch, frames, height, width, 3) uint8 videos."""
    colours, planes = (each.permute(0, 4, 1, 2, 3).contiguous().float() for each in (pictures, masks))
    planes[:, DRAWN].clamp_(max=1)
    return torch.cat([colours / 127.5 - 1, planes], dim=1)


def _smoothed(colours: Tensor, labels: Tensor, pixels: int) -> Tensor:
    """Each pixel trades a quarter with those `pixels` away on each side, if they have its label."""
    colours = colours.clone()
    for axis in (-1, -2):
        length = colours.shape[axis] - pixels
        before, after = (colours.narrow(axis, start, length) for start in (0, pixels))
        traded = (after - before).mul_(0.25 * (labels.narrow(axis, 0, length) == labels.narrow(axis, pixels, length)))
        before += traded
        after -= traded
    return colours


def _enlarged(video: Tensor, factor: int) -> Tensor:
    return F.interpolate(video.flatten(1, 2), scale_factor=factor, mode="bilinear").unflatten(1, video.shape[1:3])


def reach_of(control: Tensor) -> tuple[Tensor, Tensor]:
    """Where the filters work, and how much the ground may be shaded, which ends 28 pixels from a drawn actor."""
    unknown, drawn, labels = control[:, 3:].split(1, dim=1)
    inside = torch.maximum(unknown, drawn)
    near = _enlarged(F.avg_pool2d(F.avg_pool2d(drawn[:, 0], 8), 5, 1, 2)[:, None], 8)
    return inside, (4 * near).clamp(max=1) * (1 - inside) * (labels == PixelClass.GROUND)


def retouched(latents: Tensor, control: Tensor) -> Tensor:
    """(batch, 3, frames, height, width). A `control` with a batch of one is shared."""
    picture, labels = control[:, :3], control[:, 3 + LABEL :]
    colour, gain, saturation, detail, shade = _enlarged(latents, 2).split(STRENGTHS, dim=1)
    light = (picture + 1) / 2
    change = colour / 4 + gain * light + saturation * (picture - picture.mean(1, keepdim=True))
    finer = picture
    for pixels, strength in zip(BAND_PIXELS, detail.split(1, dim=1), strict=True):
        coarser = _smoothed(finer, labels, pixels)
        change = torch.addcmul(change, strength, finer - coarser, value=2)
        finer = coarser
    inside, beside = reach_of(control)
    return picture + inside * change + beside * shade * light


def _blurred(maps: Tensor) -> Tensor:
    taps = maps.new_tensor([0.25, 0.5, 0.25])
    return F.conv2d(maps, taps.outer(taps).expand(maps.shape[1], 1, 3, 3), padding=1, groups=maps.shape[1])


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.mix(F.silu(hidden))


class Retoucher(ModelMixin, ConfigMixin, PeftAdapterMixin):
    """A U-Net from a control to its latents, one frame at a time and at half the size. Sides are multiples of 16.

    An `antialiased` one blurs before each halving. Otherwise what it does to a vehicle depends on where that falls on
    its grid, and flickers as the vehicle moves.
    """

    @register_to_config
    def __init__(self, widths: Sequence[int] = (16, 32, 48, 48), antialiased: bool = False) -> None:
        super().__init__()
        self._antialiased = antialiased
        self.first = nn.Conv2d(8, widths[0], 4, 2, 1)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 3, 2, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.encoding = nn.ModuleList(map(_Block, widths))
        self.decoding = nn.ModuleList(map(_Block, widths[:-1]))
        self.last = nn.Conv2d(widths[0], sum(STRENGTHS), 1)
        for weight in self.last.parameters():
            nn.init.zeros_(weight)

    def forward(self, control: Tensor) -> Tensor:
        picture, masks, labels = control.transpose(1, 2).flatten(0, 1).split([3, 2, 1], dim=1)
        # The finest detail is faint beside the picture, and is what tells a soft drawing from a sharp one.
        detail = 8 * (picture - _smoothed(picture, labels, 1))
        before_halving = _blurred if self._antialiased else nn.Identity()
        inputs = torch.cat([picture, detail.abs() if self._antialiased else detail, masks], dim=1)
        levels = [self.encoding[0](self.first(before_halving(inputs.contiguous(memory_format=torch.channels_last))))]
        for down, block in zip(self.down, self.encoding[1:], strict=True):
            levels.append(block(down(before_halving(F.silu(levels[-1])))))
        hidden = levels.pop()
        for up, block in zip(self.up[::-1], self.decoding[::-1], strict=True):
            hidden = block(levels.pop() + F.interpolate(up(F.silu(hidden)), scale_factor=2, mode="bilinear"))
        latents = self.last(F.silu(hidden)).float().contiguous()
        return latents.unflatten(0, (len(control), -1)).transpose(1, 2)


def is_retoucher(checkpoint: Checkpoint) -> bool:
    config = checkpoint.config("transformer", "WanVACETransformer3DModel", Retoucher.__name__)
    return bool(config["_class_name"] == Retoucher.__name__)

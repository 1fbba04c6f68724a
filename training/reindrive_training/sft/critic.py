"""An adversarial loss for the vehicles that have no photograph of their own to be compared with."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reindrive_generator.vace.retoucher import DRAWN, LABEL
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError
from reindrive_training.core.loader import Batch
from reindrive_training.data.clips import SMALLEST_BOX, STAND_IN
from reindrive_training.features import Backbone

_SIDE = 112
_MARGIN = 0.15
"""Of a vehicle's height. It holds the outline and the contact shadow."""
_DEPTHS = 3
"""How many of the backbone's layers are read, evenly spaced and ending with the last."""
_DECAY = 0.1
"""Keeps the critic from learning a few vehicles by heart."""


def stand_in_window(masks: Array) -> Array:
    """Left, top, right and bottom round a frame's largest stand-in, or zeros if none is large enough."""
    labels = masks[..., LABEL] * (masks[..., DRAWN] == STAND_IN)
    largest = np.bincount(labels.ravel(), minlength=2)[1:].argmax() + 1
    left, top, width, height = cv2.boundingRect((labels == largest).view(np.uint8))
    if min(width, height) < SMALLEST_BOX:
        return np.zeros(4, int)
    pad = round(_MARGIN * height)
    return np.array([max(left - pad, 0), max(top - pad, 0), left + width + pad, top + height + pad])


class Critic(nn.Module):
    """Linear heads on a frozen transformer, which learn to tell a drawn vehicle from the photograph of its place.

    Both crops show the same street, so only their difference is scored.
    """

    def __init__(self, backbone: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self._backbone = Backbone(backbone, device=device)
        self._backbone.network.to(dtype)  # or autocast would convert every weight in every pass
        if not (width := getattr(self._backbone.network.config, "hidden_size", None)):
            raise InputError(f"{backbone}: is not a transformer, so it cannot be the critic_backbone")
        self.heads = nn.Parameter(torch.zeros(2 * _DEPTHS * width, device=device))

    def _features(self, crops: Tensor) -> Tensor:
        """(crops, heads, width): at each depth, the class token and the mean of the others."""
        states = self._backbone.hidden_states(127.5 * (crops + 1))
        tokens = torch.stack([states[(len(states) - 1) * (1 + depth) // _DEPTHS] for depth in range(_DEPTHS)], dim=1)
        tokens = F.layer_norm(tokens.float(), tokens.shape[-1:])
        return torch.cat([tokens[:, :, 0], tokens[:, :, 1:].mean(2)], dim=1)

    def forward(self, video: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """For each sample's middle frame: the generator's loss and the critic's. Each trains only its own side."""
        middle, shown = video.shape[2] // 2, batch["stand_in"].any(1)
        losses = video.new_zeros(2, len(video), dtype=torch.float32)
        if shown.any():
            photographs = batch["photograph"][:, middle].permute(0, 3, 1, 2) / 127.5 - 1
            made, real = (
                self._features(_crops(frames[shown], batch["stand_in"][shown]))
                for frames in (video[:, :, middle].clamp(-1, 1), photographs)
            )
            heads = self.heads.view(made.shape[1:])
            losses[0, shown] = F.softplus(((real - made) * heads.detach()).sum(2)).mean(1)
            told = F.softplus(((made.detach() - real) * heads).sum(2))
            losses[1, shown] = (told + _DECAY * heads.square().sum(1)).mean(1)
        return losses[0], losses[1]


def _crops(frames: Tensor, windows: Tensor) -> Tensor:
    return torch.cat(
        [
            F.interpolate(frame[None, :, top:bottom, left:right], (_SIDE, _SIDE), mode="bilinear", antialias=True)
            for frame, (left, top, right, bottom) in zip(frames, windows.tolist(), strict=True)
        ]
    )

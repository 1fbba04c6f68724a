"""A loss on the finished picture that does not reward blur, as the pixels' error alone does."""

import torch
import torch.nn.functional as F
from torch import Tensor

from reindrive_generator.vace.retoucher import DRAWN, control_of, reach_of
from reindrive_scene.support.errors import InputError
from reindrive_training.core.loader import Batch
from reindrive_training.data.clips import STAND_IN

_SMALL_ERROR = 0.003
"""Without it, the logarithm would care most for the pictures that are already right."""
_LIGHT_WEIGHT = 0.05
"""Of a change in a stand-in's highlights and shade, beside 1 for a change in its paint, which the scenario chose."""


def _frames(video: Tensor) -> Tensor:
    return video.transpose(1, 2).flatten(0, 1)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """Over each frame's pixels, for each channel."""
    return (values * weights).sum((2, 3)) / (weights.sum((2, 3)) + 1)


class PerceptualLoss:
    """Compares pixels and a CNN's early features in place, and how much of each feature there is in all.

    The last is the texture. It needs no alignment, so it is all that a stand-in learns from the photograph here.
    In place of the pixels' error, a stand-in is held to its own paint.
    """

    def __init__(self, backbone: str, device: torch.device, *, features: float, texture: float) -> None:
        self._features, self._texture = features, texture
        self._network = None
        if features or texture:
            import timm

            try:
                network = timm.create_model(backbone, pretrained=True, features_only=True, out_indices=(0, 1, 2))
            except (OSError, RuntimeError, ValueError) as error:
                raise InputError(f"{backbone}: cannot be loaded as one of timm's CNNs ({error})") from error
            self._network = network.to(device, memory_format=torch.channels_last).eval().requires_grad_(False)

    def _maps(self, frames: Tensor) -> list[Tensor]:
        assert self._network is not None
        # Near enough to ImageNet's mean and deviation.
        return [
            each.float() for each in self._network((2.2 * frames + 0.2).contiguous(memory_format=torch.channels_last))
        ]

    def __call__(self, video: Tensor, batch: Batch) -> Tensor:
        """One loss for each sample, over the pixels that are drawn, unknown or ground beside an actor."""
        control = control_of(batch["picture"], batch["masks"])
        weights, picture, made = _frames(sum(reach_of(control))), _frames(control[:, :3]), _frames(video)
        recorded = batch["recorded"].flatten(0, 1).permute(0, 3, 1, 2) / 127.5 - 1
        stand_in = (batch["masks"][..., DRAWN] == STAND_IN).flatten(0, 1)[:, None].float()
        errors = _mean((made - recorded).square(), weights * (1 - stand_in)).mean(1)
        change = made - picture
        light = change.mean(1, keepdim=True)
        local = (change - light).square() + _LIGHT_WEIGHT * light.square()
        strayed = _mean(change, stand_in).square() + _mean(local, stand_in)
        losses = torch.log1p(errors / _SMALL_ERROR) + strayed.mean(1) / _SMALL_ERROR
        if self._network is not None:
            # The rest is the photograph's in both, or the model would try to make up for faults that it cannot reach.
            ours, theirs = self._maps(torch.lerp(recorded, made, (weights > 0).float())), self._maps(recorded)
            for found, wanted in zip(ours, theirs, strict=True):
                counted, other = (F.adaptive_avg_pool2d(each, found.shape[2:]) for each in (weights, stand_in))
                apart = 1 - F.cosine_similarity(found, wanted, dim=1)[:, None]
                losses = losses + self._features * _mean(apart * (1 - other), counted)[:, 0]
                amounts = [(_mean(each.square(), counted) + 1e-4).sqrt() for each in (found, wanted)]
                losses = losses + self._texture * (amounts[0] - amounts[1]).abs().sum(1) / amounts[1].sum(1)
        return losses.view(len(video), -1).mean(1)

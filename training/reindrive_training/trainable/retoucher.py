"""The small model with gradients: a flow of one step, which ends at the latents that its network gives."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from reindrive_generator.vace import Card
from reindrive_generator.vace.retoucher import STRENGTHS, Retoucher, control_of, retouched
from reindrive_scene.geometry import Array
from reindrive_training.core.loader import Batch
from reindrive_training.core.run import TrainingRun
from reindrive_training.data.clips import Clip
from reindrive_training.trainable.base import TrainableGenerator

_SPREADS = np.repeat([0, 0.1, 0.1, 0.15, 0.1], STRENGTHS)
"""By which candidates differ, in each filter's strength. A vehicle's colour is the scenario's, so it is left alone."""


class TrainableRetoucher(TrainableGenerator):
    def __init__(self, run: TrainingRun, network: Retoucher, card: Card) -> None:
        super().__init__(run, network, card)
        self.lora_targets = ["mix", "last"]
        self.denoiser = network.to(run.device).requires_grad_(False)

    def clean_and_control(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """No latents give the photograph exactly, so these are the rendered picture's, and the loss is on the video."""
        control = control_of(batch["picture"], batch["masks"])
        samples, _, frames, height, width = control.shape
        return control.new_zeros(samples, sum(STRENGTHS), frames, height // 2, width // 2), control

    def clip_control(self, clip: Clip) -> Tensor:
        return control_of(
            *(torch.as_tensor(each, device=self._run.device)[None] for each in (clip.picture, clip.masks))
        )

    def velocity(self, noisy: Tensor, sigmas: Tensor, control: Tensor, *, chunk: int | None = None) -> Tensor:
        return (noisy - self.denoiser(control)) / sigmas[:, None, :, None, None]

    def levels(self, steps: int) -> list[float]:
        return [1.0]

    @torch.no_grad()
    def sample(self, control: Tensor, seeds: Sequence[int], *, steps: int | None = None) -> Tensor:
        """Each differs alike in all its pixels. Noise in each pixel would be thousands of choices for one reward."""
        offsets = np.stack([np.random.default_rng(seed).normal(0, _SPREADS) for seed in seeds])
        return self.denoiser(control) + control.new_tensor(offsets)[..., None, None, None]

    def video(self, latents: Tensor, control: Tensor) -> Tensor:
        return retouched(latents, control)

    @torch.no_grad()
    def generate(self, clip: Clip, seed: int, *, steps: int | None = None, every: int = 1) -> Array:
        """The network sees one frame at a time, so those without conditions are interpolated."""
        control = self.clip_control(clip)[:, :, ::every]
        given = self.decode(self.denoiser(control), control)[0]
        places = (divmod(frame, every) for frame in range(len(clip.picture)))
        return np.stack(
            [_between(given[at], given[at + 1], past / every) if past else given[at] for at, past in places]
        )

    def _export_whole(self, folder: Path) -> Card:
        return super()._export_whole(folder).model_copy(update={"base": None})


def _between(first: Array, last: Array, share: float) -> Array:
    """Both images, carried along their optical flow to `share` of the way, and blended."""
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, last)]
    flow = cv2.calcOpticalFlowFarneback(greys[0], greys[1], np.empty(0), 0.5, 3, 15, 2, 5, 1.1, 0)
    pixels = np.indices(first.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    before, after = (
        cv2.remap(image, pixels + part * flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        for image, part in ((first, -share), (last, 1 - share))
    )
    return cv2.addWeighted(before, 1 - share, after, share, 0)

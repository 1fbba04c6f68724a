"""Supervised fine-tuning on pairs of rendered and recorded video (paper, 3.1.4)."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from reindrive_generator.vace.checkpoint import read_card
from reindrive_generator.vace.options import DEFAULT_MODEL
from reindrive_scene.geometry import Array
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError
from reindrive_training.core import flow
from reindrive_training.core.folder import preset_for
from reindrive_training.core.loader import Batch, Loader
from reindrive_training.core.loop import Task, fit
from reindrive_training.core.run import TrainingRun, draw_seed, open_run
from reindrive_training.core.settings import BatchSize, Config, Count, given_settings, settle
from reindrive_training.data.clips import Clip, Crop, psnr, vehicle_psnr
from reindrive_training.data.footage import Footage, held_out_clip, scene_folders
from reindrive_training.data.redrawing import aligned
from reindrive_training.sft.critic import Critic, stand_in_window
from reindrive_training.sft.masking import masked
from reindrive_training.sft.perceptual import PerceptualLoss
from reindrive_training.sft.variation import varied
from reindrive_training.trainable.base import GeneratorSettings, TrainableGenerator, Tuning
from reindrive_training.trainable.models import (
    SMALL_POLICY,
    Family,
    card_of,
    check_trainable,
    family_of,
    model_name,
    open_policy,
    run_inputs,
)


class SftSettings(GeneratorSettings):
    conditioning: Literal["rendered", "pseudo"] = "rendered"
    steps: Count = 10_000
    micro_batch: BatchSize = 1
    evaluate_every: Count = 500
    workers: int = Field(4, ge=0, le=64)
    tuning: Tuning = "full"
    lora_rank: int = Field(32, ge=1, le=1024)
    lora_alpha: float = Field(64, gt=0)
    causal: bool = False
    """Train with block-causal attention, so that the result streams."""
    tile: Crop = None
    """Train on windows of this size. The result then makes anything larger from overlapping tiles."""
    edge_masks: float = Field(0.5, ge=0, le=1)
    block_masks: float = Field(0.5, ge=0, le=1)
    turned: float = Field(0.0, ge=0, le=0.5)
    """The share of the redrawn vehicles that are turned round, to show the sides that no camera saw."""
    align: bool = False
    """Warp each photograph onto its rendered picture."""
    reference_reach: int = Field(4, ge=0, le=1000)
    """Frames by which the reference may differ from the clip's first. In an edited scene it never matches."""
    augment: bool = False
    """Reframe, recolour and flip clips, for when there are few."""
    flow_shift: float = Field(5.0, gt=0)
    pure_noise: float = Field(0.0, ge=0, lt=1)
    """The share of the samples that are all noise. In sampling with few steps, the first decides nearly everything."""
    loss: Literal["flow", "psnr", "perceptual"] = "flow"
    """The velocity's error, weighted most at the middle noise levels, the logarithm of the clean latents' error, or
    `PerceptualLoss`."""
    loss_backbone: str = "resnet18.a1_in1k"
    feature_weight: float = Field(5.0, ge=0)
    texture_weight: float = Field(6.0, ge=0)
    critic_weight: float = Field(0.0, ge=0)
    """Of the adversarial loss. Above 0, half of the pairs show vehicles as a scenario would insert them."""
    critic_backbone: str = "facebook/dinov2-small"
    sampling_steps: int = Field(50, ge=1, le=1000)
    sampling_shift: float = Field(5.0, gt=0)
    evaluation_clips: int = Field(8, ge=2, le=10_000)

    @model_validator(mode="after")
    def _go_together(self) -> "SftSettings":
        if self.tile and np.greater(self.tile, self.crop or self.size).any():
            raise ValueError("tile must fit inside crop, or without one inside size")
        if self.loss == "perceptual" and self.conditioning != "rendered":
            raise ValueError("loss: perceptual needs conditioning: rendered")
        if self.turned and self.loss != "perceptual":
            raise ValueError("turned needs loss: perceptual, since the others would teach it to turn vehicles back")
        if self.critic_weight and self.loss != "perceptual":
            raise ValueError("critic_weight needs loss: perceptual")
        return self


SMALL_PSEUDO_SFT = SMALL_POLICY | {
    "steps": 6000,
    "batch_size": 16,
    "micro_batch": 16,
    "optimizer": "soap",
    "learning_rate": 3e-3,
    "schedule": "cosine",
    "warmup": 0.01,
    "weight_decay": 0.05,
    "save_every": 500,
    "evaluate_every": 2000,
    "workers": 0,
    "frames": 5,
    "tile": (48, 32),
    "reference_reach": 1,
    "augment": True,
    "edge_masks": 0.2,
    "block_masks": 0.2,
    "flow_shift": 10.0,
    "pure_noise": 0.5,
    "loss": "psnr",
    "sampling_shift": 2.0,
    "sampling_steps": 1,
    "evaluation_clips": 32,
}
SMALL_SFT = SMALL_POLICY | {
    "steps": 400,
    "crop": (160, 112),
    "batch_size": 8,
    "micro_batch": 8,
    "optimizer": "soap",
    "learning_rate": 3e-3,
    "schedule": "cosine",
    "weight_decay": 0.05,
    "save_every": 200,
    "evaluate_every": 200,
    "workers": 0,
    "frames": 1,
    "turned": 0.15,
    "align": True,
    "reference_reach": 0,
    "augment": True,
    "loss": "perceptual",
    "sampling_steps": 1,
    "evaluation_clips": 64,
}
_PRESETS: dict[Family, Mapping[str, Any]] = {"wan": {}, "small transformer": SMALL_PSEUDO_SFT, "retoucher": SMALL_SFT}
_FIXED: dict[Family, Mapping[str, Any]] = {
    "small transformer": {"conditioning": "pseudo"},
    "retoucher": {"conditioning": "rendered", "loss": "perceptual", "causal": False, "tile": None},
}
_ON_VEHICLES = 0.75
"""Of the crops. The others fall anywhere, since whole frames are generated in the end."""
_OWN_REFERENCE = 0.5
"""Of the clips: their first frame is their reference, as on the recorded path."""
_BELL_FLOOR, _BELL_MEAN = np.exp(-0.5), 0.8556244
_SMALL_ERROR = 0.03
"""Without it, the logarithm would care most for the clips that are already right."""


@dataclass(frozen=True)
class Examples:
    footage: Footage
    settings: SftSettings

    def __call__(self, random: np.random.Generator, number: int) -> dict[str, Any]:
        settings, footage = self.settings, self.footage
        on_vehicle = random.random() < _ON_VEHICLES
        reach = 0 if random.random() < _OWN_REFERENCE else settings.reference_reach
        _, take = footage.draw(footage.training, random, reference_reach=reach, on_vehicle=on_vehicle)
        size = settings.tile or settings.crop or take.size
        clip = varied(take, size, random, on_vehicle=on_vehicle) if settings.augment else take.clip(size)
        given = {"picture": clip.picture, "masks": clip.masks}
        if clip.inverse_depth is not None:
            chances = {"edges": settings.edge_masks, "blocks": settings.block_masks}
            given = {"picture": masked(clip.picture, clip.inverse_depth, random, **chances)}
        recorded = clip.recorded
        if clip.masks is not None:
            if settings.align:
                recorded = np.stack(list(map(aligned, clip.recorded, clip.picture)))
            if settings.critic_weight:
                given |= {"photograph": clip.recorded, "stand_in": stand_in_window(clip.masks[len(clip.masks) // 2])}
        return given | {"recorded": recorded, "reference": clip.reference[None], "seed": draw_seed(random)}


class Sft(Task):
    def __init__(self, run: TrainingRun, settings: SftSettings, policy: TrainableGenerator, footage: Footage) -> None:
        self._run = run
        self._settings = settings
        self._policy = policy
        self._footage = footage
        self.network = policy.denoiser
        self._loader = Loader(run, Examples(footage, settings))
        self._chunk = policy.card.chunk
        if settings.loss == "perceptual":
            weights = {"features": settings.feature_weight, "texture": settings.texture_weight}
            with run.accelerator.local_main_process_first():  # one of them downloads
                self._perceptual = PerceptualLoss(settings.loss_backbone, run.device, **weights)
                if settings.critic_weight:
                    self._critic = Critic(settings.critic_backbone, run.device, run.dtype)
                    self.network = nn.ModuleDict({"generator": policy.denoiser, "critic": self._critic})

    def batches(self, step: int) -> Iterator[Batch]:
        if not self._settings.workers:
            self._footage.prepare((self._settings.steps - step) * self._settings.batch_size)
        # A causal model makes clips in chunks, and answers a policy one latent at a time.
        self._chunk = 1 if step % 2 else self._policy.card.chunk
        return self._loader.batches(step)

    def _sigmas(self, frames: int, source: torch.Generator) -> Tensor:
        uniform = 1 - torch.rand(frames + 1, generator=source, device=source.device)
        levels = flow.shifted((uniform / (1 - self._settings.pure_noise)).clamp(max=1), self._settings.flow_shift)
        return flow.streamed(levels, frames, self._chunk, source) if self._settings.causal else levels[:1]

    def losses(self, batch: Batch) -> Tensor:
        policy, settings = self._policy, self._settings
        clean, control = policy.clean_and_control(batch)
        sources = list(map(policy.noise, batch["seed"].tolist()))
        sigmas = torch.stack([self._sigmas(clean.shape[2], source) for source in sources])
        noise = flow.noise_like(clean, sources)
        noisy, levels = flow.noised(clean, noise, sigmas), sigmas[:, None, :, None, None]
        velocity = policy.velocity(noisy, sigmas, control, chunk=self._chunk)
        if settings.loss == "perceptual":
            video = policy.video(noisy - levels * velocity, control)
            losses = self._perceptual(video, batch)
            if settings.critic_weight:
                generator_losses, critic_losses = self._critic(video, batch)
                losses = losses + settings.critic_weight * generator_losses + critic_losses
            return losses
        errors = (velocity - (noise - clean)).square()
        if settings.loss == "psnr":
            return torch.log1p(flow.over_noisy_frames(errors * levels.square(), sigmas) / _SMALL_ERROR)
        bell = (torch.exp(-2 * (levels - 0.5) ** 2) - _BELL_FLOOR) / (_BELL_MEAN - _BELL_FLOOR)
        return flow.over_noisy_frames(errors * bell, sigmas)

    def evaluate(self, step: int) -> Mapping[str, float]:
        if not self._footage.held_out:
            return {}
        count = self._settings.evaluation_clips
        rows = []
        for index in self._run.share(range(count)):
            clip = held_out_clip(self._footage, index)
            video = self._policy.generate(clip, index)
            # The first of several frames is the reference, so it is not held out.
            later = np.s_[len(video) > 1 :]
            videos = {"psnr": video} | self._baselines(clip, index)
            rows += [(name, psnr(each[later], clip.recorded[later])) for name, each in videos.items()]
            if clip.masks is not None and clip.boxes:
                rows += [(f"{name}_vehicles", vehicle_psnr(each, clip)) for name, each in videos.items()]
            if index < 4:
                self._run.show(f"clip{index}", step, list(np.dstack([clip.picture, video, clip.recorded])))
        return self._run.means(rows)

    def _baselines(self, clip: Clip, index: int) -> dict[str, Array]:
        if clip.masks is not None:
            return {"psnr_rendered": clip.picture}
        other = held_out_clip(self._footage, (index + 1) % self._settings.evaluation_clips)
        return {
            "psnr_shuffled": self._policy.generate(replace(clip, picture=other.picture), index),
            "psnr_pseudo": clip.picture,
            "psnr_reference": np.broadcast_to(clip.reference, clip.picture.shape),
            "psnr_pseudo_over_reference": np.where(clip.picture.any(-1, keepdims=True), clip.picture, clip.reference),
        }

    def export(self, folder: Path) -> None:
        self._policy.export(folder)


def _usual_conditioning(name: str, output: Path, *, overwrite: bool) -> str:
    """That of the run that is continued, or else of the model that is trained further."""
    card = (None if overwrite else read_card(output)) or card_of(name)
    return "pseudo" if card and card.conditioning == "pseudo" else "rendered"


def _check_family(name: str, family: Family, settings: SftSettings) -> None:
    for key, value in _FIXED.get(family, {}).items():
        if getattr(settings, key) != value:
            raise InputError(f"{name}: this small model takes only {key}: {str(value).lower()}. Leave the key out")
    if family == "retoucher" and settings.tuning == "context":
        raise InputError(f"{name}: this small model has no context adapter. Use tuning: full or lora")


def train_sft(
    scenes: Iterable[str | os.PathLike[str] | Scene],
    output: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    config: Config = None,
    steps: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Fine-tune `model`, or continue the run in `output`, which `render --model` then loads. Returns its results."""
    folders, name = scene_folders(scenes), model_name(model)
    usual = _usual_conditioning(name, Path(output), overwrite=overwrite)
    family = family_of(name, given_settings(SftSettings, config)[0].get("conditioning") or usual)
    preset = preset_for(Path(output), "sft", {"conditioning": usual, **_PRESETS[family]}, overwrite=overwrite)
    settings = settle(SftSettings, config, preset=preset, steps=steps, seed=seed)
    _check_family(name, family, settings)
    inserted = settings.critic_weight > 0
    footage = Footage(folders, settings, settings.conditioning, turned=settings.turned, inserted=inserted)
    check_trainable(name, output)
    with open_run(output, "sft", settings, run_inputs(name, folders), overwrite=overwrite) as run:
        policy = open_policy(
            run,
            name,
            conditioning=settings.conditioning,
            size=settings.size,
            window=max(settings.frames, 13),
            steps=settings.sampling_steps,
            guidance=1.0,
            timesteps=(),
            flow_shift=settings.sampling_shift,
            causal=settings.causal,
            tile=settings.tile,
        )
        policy.unfreeze(settings.tuning, rank=settings.lora_rank, alpha=settings.lora_alpha)
        return fit(run, Sft(run, settings, policy, footage))

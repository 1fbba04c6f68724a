"""Supervised fine-tuning on pairs of pseudo-images and recorded video (paper, 3.1.4)."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from reindrive_generator.vace.options import DEFAULT_MODEL
from reindrive_scene.geometry import Array
from reindrive_scene.scene import Scene
from reindrive_training import flow
from reindrive_training.clips import psnr
from reindrive_training.core.loader import Batch, Loader
from reindrive_training.core.loop import Task, fit
from reindrive_training.core.run import Run, draw_seed, open_run
from reindrive_training.core.settings import Config, settle
from reindrive_training.footage import Footage, held_out_clip, scene_folders
from reindrive_training.masking import masked
from reindrive_training.policy import (
    SMALL_POLICY,
    Policy,
    PolicySettings,
    Tuning,
    check_trainable,
    is_small,
    model_name,
)


class SftSettings(PolicySettings):
    steps: int = Field(10_000, ge=1)
    micro_batch: int = Field(1, ge=1)
    evaluate_every: int = Field(500, ge=1)
    workers: int = Field(4, ge=0, le=64)
    tuning: Tuning = "full"
    lora_rank: int = Field(32, ge=1, le=1024)
    lora_alpha: float = Field(64, gt=0)
    causal: bool = False
    """Train with block-causal attention, so that the result streams."""
    edge_masks: float = Field(0.5, ge=0, le=1)
    block_masks: float = Field(0.5, ge=0, le=1)
    reference_reach: int = Field(4, ge=0)
    """Frames by which the reference may differ from the clip's first. In an edited scene it never matches."""
    augment: bool = False
    """Mirror and recolour clips, for when there are few."""
    flow_shift: float = Field(5.0, gt=0)
    weighting: Literal["bell", "clean"] = "bell"
    """Of the noise levels: most at the middle, or so that the loss is the error of the clean latents."""
    sampling_steps: int = Field(50, ge=1, le=1000)
    sampling_shift: float = Field(5.0, gt=0)
    evaluation_clips: int = Field(8, ge=2)


SMALL_SFT = SMALL_POLICY | {
    "steps": 700,
    "batch_size": 8,
    "micro_batch": 8,
    "learning_rate": 8e-4,
    "schedule": "cosine",
    "warmup": 0.03,
    "weight_decay": 0.01,
    "evaluate_every": 100,
    "workers": 0,
    "frames": 5,
    "reference_reach": 1,
    "augment": True,
    "edge_masks": 0.2,
    "block_masks": 0.2,
    "flow_shift": 10.0,
    "sampling_shift": 2.0,
    "weighting": "clean",
    "sampling_steps": 2,
    "evaluation_clips": 32,
}
_ON_VEHICLES = 0.75
"""Of the crops. The others fall anywhere, since whole frames are generated in the end."""
_BELL_FLOOR, _BELL_MEAN = np.exp(-0.5), 0.8556244


@dataclass(frozen=True)
class Examples:
    footage: Footage
    settings: SftSettings

    def __call__(self, random: np.random.Generator, number: int) -> dict[str, Any]:
        settings, footage = self.settings, self.footage
        on_vehicle = random.random() < _ON_VEHICLES
        _, clip = footage.draw(
            footage.training, random, reference_reach=settings.reference_reach, on_vehicle=on_vehicle
        )
        pseudo = masked(clip.pseudo, clip.nearness, random, edges=settings.edge_masks, blocks=settings.block_masks)
        videos = [pseudo, clip.recorded, clip.reference[None]]
        if settings.augment:
            videos = _augmented(videos, random)
        return dict(zip(("pseudo", "recorded", "reference"), videos, strict=True)) | {"seed": draw_seed(random)}


def _augmented(videos: list[Array], random: np.random.Generator) -> list[Array]:
    gains = np.exp(random.normal(0, 0.2) + random.normal(0, 0.04, 3))
    colours = (np.eye(3)[random.permutation(3)] if random.random() < 0.2 else np.eye(3)) * gains
    mirror = random.random() < 0.5
    rows = [cv2.transform(video.reshape(-1, *video.shape[2:]), colours) for video in videos]
    return [(cv2.flip(each, 1) if mirror else each).reshape(-1, *videos[0].shape[1:]) for each in rows]


class Sft(Task):
    def __init__(self, run: Run, settings: SftSettings, policy: Policy, footage: Footage) -> None:
        self._run, self._settings, self._policy, self._footage = run, settings, policy, footage
        self.network = policy.denoiser
        self._loader = Loader(run, Examples(footage, settings))
        self._chunk = policy.card.chunk

    def batches(self, step: int) -> Iterator[Batch]:
        # A causal model makes clips in chunks, and answers a policy one latent at a time.
        self._chunk = 1 if step % 2 else self._policy.card.chunk
        return self._loader.batches(step)

    def _sigmas(self, frames: int, source: torch.Generator) -> Tensor:
        levels = flow.shifted(
            1 - torch.rand(frames + 1, generator=source, device=source.device), self._settings.flow_shift
        )
        return flow.streamed(levels, frames, self._chunk, source) if self._settings.causal else levels[:1]

    def losses(self, batch: Batch) -> Tensor:
        policy, settings = self._policy, self._settings
        reference = policy.encode(batch["reference"])
        clean = torch.cat([reference, policy.encode(batch["recorded"])], dim=2)
        sources = list(map(policy.noise, batch["seed"].tolist()))
        sigmas = torch.stack([self._sigmas(clean.shape[2], source) for source in sources])
        noise, control = flow.noise_like(clean, sources), policy.control(batch["pseudo"], reference)
        velocity = policy.velocity(flow.noised(clean, noise, sigmas), sigmas, control, chunk=self._chunk)
        if settings.weighting == "clean":
            weights = sigmas.square()
        else:
            weights = (torch.exp(-2 * (sigmas - 0.5) ** 2) - _BELL_FLOOR) / (_BELL_MEAN - _BELL_FLOOR)
        return flow.over_noisy_frames((velocity - (noise - clean)).square() * weights[:, None, :, None, None], sigmas)

    def evaluate(self, step: int) -> Mapping[str, float]:
        if not self._footage.held_out:
            return {}
        count, rows = self._settings.evaluation_clips, []
        for index in self._run.share(range(count)):
            clip, other = (held_out_clip(self._footage, each % count) for each in (index, index + 1))
            videos = {
                "psnr": self._policy.generate(clip, index),
                "psnr_shuffled": self._policy.generate(replace(clip, pseudo=other.pseudo), index),
                "psnr_pseudo": clip.pseudo,
                "psnr_reference": np.broadcast_to(clip.reference, clip.pseudo.shape),
                "psnr_pseudo_over_reference": np.where(clip.pseudo.any(-1, keepdims=True), clip.pseudo, clip.reference),
            }
            # The first frame is the reference, so it is not held out.
            rows.append({name: psnr(video[1:], clip.recorded[1:]) for name, video in videos.items()})
            if index < 4:
                self._run.show(f"clip{index}", step, list(np.dstack([clip.pseudo, videos["psnr"], clip.recorded])))
        rows = self._run.gather(rows)
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def export(self, folder: Path) -> None:
        self._policy.export(folder)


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
    settings = settle(SftSettings, config, preset=SMALL_SFT if is_small(name) else {}, steps=steps, seed=seed)
    footage = Footage(folders, settings)
    check_trainable(name, output)
    with open_run(
        output, "sft", settings, {"model": name, "scenes": list(map(str, folders))}, overwrite=overwrite
    ) as run:
        policy = Policy.open(
            run,
            name,
            conditioning="pseudo",
            size=settings.size,
            window=max(settings.frames, 13),
            steps=settings.sampling_steps,
            guidance=1.0,
            timesteps=(),
            flow_shift=settings.sampling_shift,
            causal=settings.causal,
        )
        policy.unfreeze(settings.tuning, rank=settings.lora_rank, alpha=settings.lora_alpha)
        return fit(run, Sft(run, settings, policy, footage))

"""VACE with gradients."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from reindrive_generator.vace import BlockCausal, Card, Denoiser, speed
from reindrive_generator.vace.attention import full_attention
from reindrive_generator.vace.conditioning import encode_control, latent_shape, reference_control
from reindrive_generator.vace.loading import make_codec
from reindrive_generator.vace.options import Options, SamplingRecipe
from reindrive_generator.vace.resampling_codec import Resampling
from reindrive_generator.vace.retoucher import DRAWN, UNKNOWN
from reindrive_generator.vace.sampler import Sampler
from reindrive_generator.vace.small_denoiser import make_denoiser
from reindrive_scene.geometry import Array
from reindrive_training.core.loader import Batch
from reindrive_training.core.run import TrainingRun
from reindrive_training.data.clips import Clip
from reindrive_training.trainable.base import GeneratorSettings, TrainableGenerator


class TrainableVace(TrainableGenerator):
    """Its first latent frame is the reference's."""

    denoiser: Denoiser

    def __init__(
        self,
        run: TrainingRun,
        transformer: Any,
        autoencoder: Any,
        scheduler: dict[str, Any],
        prompt: Tensor,
        card: Card,
    ) -> None:
        super().__init__(run, transformer, card)
        self.lora_targets = ["to_q", "to_k", "to_v", "to_out.0"]
        self._scheduler = scheduler
        self._autoencoder = autoencoder
        self.denoiser = make_denoiser(transformer, card)
        self.denoiser.to(run.device).requires_grad_(False)
        settings = cast(GeneratorSettings, run.settings)
        transformer.gradient_checkpointing = settings.gradient_checkpointing
        compile = run.device.type == "cuda" if settings.compile is None else settings.compile
        if compile:
            self.denoiser.before_attention = speed.compiled(self.denoiser.before_attention)
            self.denoiser.after_attention = speed.compiled(self.denoiser.after_attention)
        self.codec = make_codec(autoencoder, run.device, run.dtype, compile=compile)
        self.prompt = prompt.to(run.device)

    def _freeze_for_lora(self) -> None:
        speed.cast(self._model, self._run.dtype)

    def _video(self, pixels: Tensor | Array) -> Tensor:
        return torch.as_tensor(pixels, device=self._run.device).permute(0, 4, 1, 2, 3) / 127.5 - 1

    @torch.no_grad()
    def encode(self, videos: Tensor | Array) -> Tensor:
        """The latents of (batch, frames, height, width, 3) uint8 videos."""
        return self.codec.encode(self._video(videos))

    @torch.no_grad()
    def _control(self, pictures: Tensor | Array, masks: Tensor | Array | None, reference: Tensor) -> Tensor:
        """The condition unit, as `ShotMaker` lays it out. Pseudo-images have no `masks`."""
        video = self._video(pictures)
        generate = video.new_ones(()).expand_as(video[:, :1])
        if masks is not None:
            planes = torch.as_tensor(masks, device=video.device)[:, None] > 0
            video, generate = video * ~planes[..., UNKNOWN], (planes[..., UNKNOWN] | planes[..., DRAWN]).float()
        return torch.cat([reference_control(reference), encode_control(self.codec, video, generate)], dim=2)

    def clean_and_control(self, batch: Batch) -> tuple[Tensor, Tensor]:
        reference = self.encode(batch["reference"])
        clean = torch.cat([reference, self.encode(batch["recorded"])], dim=2)
        return clean, self._control(batch["picture"], batch.get("masks"), reference)

    def clip_control(self, clip: Clip) -> Tensor:
        masks = None if clip.masks is None else clip.masks[None]
        return self._control(clip.picture[None], masks, self.encode(clip.reference[None, None]))

    def velocity(self, noisy: Tensor, sigmas: Tensor, control: Tensor, *, chunk: int | None = None) -> Tensor:
        attention = BlockCausal(chunk or self.card.chunk, self.card.history) if self.card.causal else full_attention
        return self.denoiser(noisy, 1000 * sigmas, control, self.denoiser.read(self.prompt), attention=attention)

    def sampler(self, steps: int | None = None) -> Sampler:
        recipe = self.card.model_dump(include=set(SamplingRecipe.model_fields))
        return Sampler(
            Options.model_validate(recipe | {"steps": steps or self.card.steps, "guidance": 1.0}), self._scheduler
        )

    def levels(self, steps: int) -> list[float]:
        return self.sampler(steps).sigmas.tolist()

    @torch.no_grad()
    def sample(self, control: Tensor, seeds: Sequence[int], *, steps: int | None = None) -> Tensor:
        text = self.denoiser.read(self.prompt)
        sampler = self.sampler(steps)
        noise = list(map(self.noise, seeds))
        channels, frames, *grid = latent_shape(control)
        if not self.card.causal:
            return sampler.sample(
                lambda noisy, time, *_: self.denoiser(noisy, time, control, text), (channels, frames, *grid), noise
            )
        pattern = BlockCausal(self.card.chunk, self.card.history)
        done = control[:, :channels, :1]
        done = done.expand(len(seeds), -1, -1, -1, -1)

        def velocity(noisy: Tensor, time: Tensor, *_: object) -> Tensor:
            latents = torch.cat([done, noisy], dim=2)
            known = done.shape[2]
            times = time * (torch.arange(latents.shape[2], device=time.device) >= known)[None]
            return self.denoiser(latents, times, control[:, :, : latents.shape[2]], text, attention=pattern)[
                :, :, known:
            ]

        while left := frames - done.shape[2]:
            done = torch.cat([done, sampler.sample(velocity, (channels, min(left, pattern.chunk), *grid), noise)], 2)
        return done

    def video(self, latents: Tensor, control: Tensor) -> Tensor:
        return self.codec.decode(latents[:, :, 1:])

    def generate(self, clip: Clip, seed: int, *, steps: int | None = None, every: int = 1) -> Array:
        control = self.clip_control(clip.conditioned_every(every))
        return self.decode(self.sample(control, [seed], steps=steps), control)[0]

    def _export_whole(self, folder: Path) -> Card:
        card = super()._export_whole(folder)
        if not isinstance(self._autoencoder, Resampling):
            return card
        self._autoencoder.save(folder)  # then the folder needs no other
        (folder / "scheduler").mkdir()
        (folder / "scheduler" / "scheduler_config.json").write_text(json.dumps(self._scheduler, indent=2))
        return card.model_copy(update={"base": None})

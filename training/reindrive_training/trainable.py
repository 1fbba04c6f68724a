"""The generator with gradients: loading it, running it on clips, and writing what `render --model` loads."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file
from torch import Tensor

from reindrive_generator.vace import BlockCausal, Card, Denoiser, speed, write_card
from reindrive_generator.vace.attention import full_attention
from reindrive_generator.vace.checkpoint import LORA_FILE, Checkpoint
from reindrive_generator.vace.conditioning import encode_control, in_latents, latent_shape, reference_control
from reindrive_generator.vace.loading import SMALL_MODEL_PARAMETERS, check_architecture, load_transformer, make_codec
from reindrive_generator.vace.options import Options, SamplingRecipe
from reindrive_generator.vace.prompts import embed_prompts, no_prompt
from reindrive_generator.vace.resampling_codec import Resampling, read_resampling
from reindrive_generator.vace.sampler import SCHEDULERS, Sampler
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError
from reindrive_training.core import small
from reindrive_training.core.folder import fingerprint
from reindrive_training.core.run import TrainingRun
from reindrive_training.data.clips import Clip
from reindrive_training.data.footage import ClipSettings

Tuning = Literal["full", "context", "lora"]
LORA_TARGETS = ["to_q", "to_k", "to_v", "to_out.0"]


class GeneratorSettings(ClipSettings):
    gradient_checkpointing: bool = True
    compile: bool | None = None
    """By default, on a GPU."""


SMALL_POLICY = {"crop": (96, 64), "held_out": 0.25, "gradient_checkpointing": False, "compile": False}


def model_name(model: str | os.PathLike[str]) -> str:
    """`small`, a hub name, or a folder's absolute path. A folder called small is given as ./small."""
    name = os.fspath(model)
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() and model != small.SMALL else name


def is_small(name: str) -> bool:
    return name == small.SMALL or read_resampling(Checkpoint.open(name)) is not None


def fine_tuned_card(name: str) -> Card:
    """The card of a model that has learnt to read pseudo-images."""
    card = None if name == small.SMALL else Checkpoint.open(name).card
    if card is None or card.conditioning != "pseudo":
        raise InputError(f"{name}: has not been fine-tuned. Run `reindrive train sft`, and give its folder as --model")
    return card


def run_inputs(name: str, scenes: Sequence[Path]) -> dict[str, Any]:
    """What must be the same for a run to continue. A model that was trained again in its folder is another model."""
    return {
        "model": name,
        "model_run": None if name == small.SMALL else fingerprint(Path(name)),
        "scenes": list(map(str, scenes)),
    }


def check_trainable(name: str, output: str | os.PathLike[str], *needed: Path) -> None:
    """Refuse, before anything is downloaded or deleted, a model that cannot be trained here or into `output`."""
    checkpoint = None if name == small.SMALL else Checkpoint.open(name)
    if checkpoint and check_architecture(checkpoint) > SMALL_MODEL_PARAMETERS and not torch.cuda.is_available():
        raise InputError(f"{name}: training it needs an NVIDIA GPU, and PyTorch finds none. Try --model small")
    while checkpoint:
        needed = (*needed, checkpoint.folder)
        checkpoint = checkpoint.base
    for folder in needed:
        if folder.resolve().is_relative_to(Path(output).resolve()):
            raise InputError(f"{output}: holds {folder}, which this run reads. Choose another folder")


class TrainableGenerator:
    """Its weights are all frozen until `unfreeze`."""

    def __init__(
        self,
        run: TrainingRun,
        transformer: Any,
        autoencoder: Any,
        scheduler: dict[str, Any],
        prompt: Tensor,
        card: Card,
    ) -> None:
        self._run = run
        self._scheduler = scheduler
        self.card = card
        self._autoencoder = autoencoder
        self._lora = None
        self.denoiser = Denoiser(transformer, predicts=card.predicts, tile=in_latents(card.tile))
        self.denoiser.to(run.device).requires_grad_(False)
        settings = cast(GeneratorSettings, run.settings)
        transformer.gradient_checkpointing = settings.gradient_checkpointing
        compile = run.device.type == "cuda" if settings.compile is None else settings.compile
        if compile:
            self.denoiser.before_attention = speed.compiled(self.denoiser.before_attention)
            self.denoiser.after_attention = speed.compiled(self.denoiser.after_attention)
        self.codec = make_codec(autoencoder, run.device, run.dtype, compile=compile)
        self.prompt = prompt.to(run.device)

    @classmethod
    def open(cls, run: TrainingRun, name: str, **recipe: Any) -> "TrainableGenerator":
        """`recipe` changes fields of the model's card."""
        if name == small.SMALL:
            transformer = small.small_transformer()
            scheduler = json.loads(small.small_scheduler().to_json_string())
            card = small.CARD.model_copy(update=recipe)
            return cls(run, transformer, small.CODEC, scheduler, no_prompt(transformer.config.text_dim), card)
        checkpoint = Checkpoint.open(name)
        base = name if checkpoint.on_hub else os.path.relpath(name, run.folder.resolve())
        card = (checkpoint.card or Card.model_validate({"conditioning": "pseudo"})).model_copy(
            update={"base": base, **recipe}
        )
        with run.accelerator.local_main_process_first():  # one of them downloads, and fills the prompt's cache
            resampling = read_resampling(checkpoint)
            prompts = [] if resampling else embed_prompts(checkpoint, [card.prompt], run.device)
            transformer = load_transformer(checkpoint)
            autoencoder = resampling or checkpoint.load("vae", AutoencoderKLWan, torch_dtype=torch.float32)
        prompt = prompts[0] if prompts else no_prompt(transformer.config.text_dim)
        return cls(run, transformer, autoencoder, checkpoint.config("scheduler", *SCHEDULERS), prompt, card)

    def unfreeze(self, tuning: Tuning, *, rank: int, alpha: float) -> None:
        transformer = self.denoiser.transformer
        if tuning == "lora":
            if self.card.base is None:
                raise InputError("a LoRA adds to trained weights, and `small` starts with none. Use tuning: full")
            speed.cast(transformer, self._run.dtype)
            self._lora = LoraConfig(r=rank, lora_alpha=alpha, init_lora_weights="gaussian", target_modules=LORA_TARGETS)
            transformer.add_adapter(self._lora)
        for name, weight in transformer.named_parameters():
            if {"full": True, "context": name.startswith("vace_"), "lora": ".lora_" in name}[tuning]:
                weight.data = weight.data.float()
                weight.requires_grad_(True)

    def _video(self, pixels: Tensor | Array) -> Tensor:
        return torch.as_tensor(pixels, device=self._run.device).permute(0, 4, 1, 2, 3) / 127.5 - 1

    @torch.no_grad()
    def encode(self, videos: Tensor | Array) -> Tensor:
        """The latents of (batch, frames, height, width, 3) uint8 videos."""
        return self.codec.encode(self._video(videos))

    @torch.no_grad()
    def control(self, pseudo: Tensor | Array, reference: Tensor) -> Tensor:
        """The condition unit for a batch of pseudo-image videos and their references' latents."""
        video = self._video(pseudo)
        everywhere = video.new_ones(()).expand_as(video[:, :1])
        return torch.cat([reference_control(reference), encode_control(self.codec, video, everywhere)], dim=2)

    def clip_control(self, clip: Clip) -> Tensor:
        return self.control(clip.pseudo[None], self.encode(clip.reference[None, None]))

    def velocity(self, noisy: Tensor, sigmas: Tensor, control: Tensor, *, chunk: int | None = None) -> Tensor:
        """`chunk` takes the place of a causal model's own."""
        attention = BlockCausal(chunk or self.card.chunk, self.card.history) if self.card.causal else full_attention
        return self.denoiser(noisy, 1000 * sigmas, control, self.denoiser.read(self.prompt), attention=attention)

    def sampler(self, steps: int | None = None) -> Sampler:
        recipe = self.card.model_dump(include=set(SamplingRecipe.model_fields))
        return Sampler(
            Options.model_validate(recipe | {"steps": steps or self.card.steps, "guidance": 1.0}), self._scheduler
        )

    def noise(self, seed: int) -> torch.Generator:
        return torch.Generator(self._run.device).manual_seed(seed)

    @torch.no_grad()
    def sample(self, control: Tensor, seeds: Sequence[int], *, steps: int | None = None) -> Tensor:
        """Latents for each seed, the reference's first, as the generator would make them for one window."""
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

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Array:
        """(batch, frames, height, width, 3) uint8 videos, without the reference."""
        videos = []
        for each in latents.split(1):
            video = self.codec.decode(each[:, :, 1:])
            if not video.isfinite().all():
                raise InputError(f"{self._run.folder}: the model gave frames that are not finite")
            videos.append(((video + 1) * 127.5).round().to(torch.uint8).permute(0, 2, 3, 4, 1).contiguous().cpu())
        return np.concatenate(videos)

    def generate(self, clip: Clip, seed: int, *, steps: int | None = None) -> Array:
        return self.decode(self.sample(self.clip_control(clip), [seed], steps=steps))[0]

    def export(self, folder: Path) -> None:
        transformer = self.denoiser.transformer
        card = self.card
        if self._lora:
            weights = {f"transformer.{key}": each for key, each in get_peft_model_state_dict(transformer).items()}
            config = {"r": self._lora.r, "lora_alpha": self._lora.lora_alpha, "target_modules": LORA_TARGETS}
            header = json.dumps({f"transformer.{key}": value for key, value in config.items()})
            save_file(weights, folder / LORA_FILE, {"format": "pt", "lora_adapter_metadata": header})
        else:
            transformer.save_pretrained(folder / "transformer", max_shard_size="100GB")
            if isinstance(self._autoencoder, Resampling):  # then the folder needs no other
                self._autoencoder.save(folder)
                (folder / "scheduler").mkdir()
                (folder / "scheduler" / "scheduler_config.json").write_text(json.dumps(self._scheduler, indent=2))
                card = card.model_copy(update={"base": None})
        write_card(folder, card)

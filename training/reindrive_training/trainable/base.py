"""What SFT, the preference stage and RL ask of a generator."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file
from torch import Tensor, nn

from reindrive_generator.vace import Card, write_card
from reindrive_generator.vace.checkpoint import LORA_FILE
from reindrive_generator.vace.conditioning import pixels_of
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError
from reindrive_training.core.loader import Batch
from reindrive_training.core.run import TrainingRun
from reindrive_training.data.clips import Clip
from reindrive_training.data.footage import ClipSettings

Tuning = Literal["full", "context", "lora"]


class GeneratorSettings(ClipSettings):
    gradient_checkpointing: bool = True
    compile: bool | None = None
    """By default, on a GPU."""


class TrainableGenerator(ABC):
    """Its weights are all frozen until `unfreeze`."""

    denoiser: nn.Module
    """Holds the model."""
    lora_targets: list[str]

    def __init__(self, run: TrainingRun, model: Any, card: Card) -> None:
        self._run, self._model, self.card = run, model, card
        self._lora: LoraConfig | None = None

    @abstractmethod
    def clean_and_control(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The latents of a batch's recorded videos, and what the model is given for them."""

    @abstractmethod
    def clip_control(self, clip: Clip) -> Tensor: ...

    @abstractmethod
    def velocity(self, noisy: Tensor, sigmas: Tensor, control: Tensor, *, chunk: int | None = None) -> Tensor:
        """`chunk` takes the place of a causal model's own."""

    @abstractmethod
    def levels(self, steps: int) -> list[float]:
        """Of the noise, at each step of sampling."""

    @abstractmethod
    def sample(self, control: Tensor, seeds: Sequence[int], *, steps: int | None = None) -> Tensor:
        """A candidate's latents for each seed."""

    @abstractmethod
    def video(self, latents: Tensor, control: Tensor) -> Tensor:
        """(batch, 3, frames, height, width), from -1 to 1."""

    @abstractmethod
    def generate(self, clip: Clip, seed: int, *, steps: int | None = None, every: int = 1) -> Array:
        """What `render` would show, given the conditions of only `every` so many frames."""

    def _freeze_for_lora(self) -> None:  # noqa: B027
        """Called before a LoRA is added."""

    def _export_whole(self, folder: Path) -> Card:
        """Write every weight, and return the card for them."""
        self._model.save_pretrained(folder / "transformer", max_shard_size="100GB")
        return self.card

    def unfreeze(self, tuning: Tuning, *, rank: int, alpha: float) -> None:
        if tuning == "lora":
            if self.card.base is None:
                raise InputError("a LoRA adds to trained weights, and `small` starts with none. Use tuning: full")
            self._freeze_for_lora()
            targets = self.lora_targets
            self._lora = LoraConfig(r=rank, lora_alpha=alpha, init_lora_weights="gaussian", target_modules=targets)
            self._model.add_adapter(self._lora)
        for name, weight in self._model.named_parameters():
            if {"full": True, "context": name.startswith("vace_"), "lora": ".lora_" in name}[tuning]:
                weight.data = weight.data.float()
                weight.requires_grad_(True)

    def noise(self, seed: int) -> torch.Generator:
        return torch.Generator(self._run.device).manual_seed(seed)

    @torch.no_grad()
    def decode(self, latents: Tensor, control: Tensor) -> Array:
        """(batch, frames, height, width, 3) uint8 videos of one clip's candidates."""
        return np.stack([pixels_of(self.video(each, control)[0]) for each in latents.split(1)])

    def export(self, folder: Path) -> None:
        """Write what `render --model` loads."""
        if self._lora:
            weights = {f"transformer.{key}": each for key, each in get_peft_model_state_dict(self._model).items()}
            config = {"r": self._lora.r, "lora_alpha": self._lora.lora_alpha, "target_modules": self.lora_targets}
            header = json.dumps({f"transformer.{key}": value for key, value in config.items()})
            save_file(weights, folder / LORA_FILE, {"format": "pt", "lora_adapter_metadata": header})
        write_card(folder, self.card if self._lora else self._export_whole(folder))

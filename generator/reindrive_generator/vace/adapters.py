"""Merging LoRAs and distilled weights into the transformer, from the key layouts they are published in."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from safetensors import safe_open
from torch import Tensor, nn

from reindrive_generator.vace.checkpoint import check_keys, mismatch, read_json, read_tensors, reading
from reindrive_scene.support.errors import InputError, suggestion

SELF_FORCING_TIMESTEPS = (1000.0, 937.5, 2500 / 3, 625.0)


@dataclass(frozen=True)
class Distilled:
    """Few-step weights for Wan's main branch."""

    source: str
    causal: bool = False
    timesteps: tuple[float, ...] = SELF_FORCING_TIMESTEPS

    @property
    def recipe(self) -> dict[str, Any]:
        return {"causal": self.causal, "timesteps": self.timesteps, "steps": len(self.timesteps), "guidance": 1.0}


PUBLISHED = {
    "self-forcing": Distilled("gdhe17/Self-Forcing/checkpoints/self_forcing_dmd.pt", causal=True),
    "self-forcing-lora": Distilled(
        "Kijai/WanVideo_comfy/LoRAs/Wan2_1_self_forcing_1_3B/Wan2_1_self_forcing_dmd_1_3B_lora_rank_32_fp16.safetensors",
        causal=True,
    ),
    "causvid-lora": Distilled(
        "Kijai/WanVideo_comfy/Wan21_CausVid_bidirect2_T2V_1_3B_lora_rank32.safetensors",
        timesteps=(1000.0, 757.0, 522.0),
    ),
}


def find_distilled(name: str) -> Distilled:
    """Published weights by their short name, or a file. A copy of a published file is known by its name."""
    if name in PUBLISHED:
        return PUBLISHED[name]
    if not Path(name).suffix and not Path(name).exists():
        raise InputError(f"vace: unknown distilled weights {name!r}. {suggestion(name, PUBLISHED)}")
    for known in PUBLISHED.values():
        if Path(known.source).name == Path(name).name:
            return Distilled(name, known.causal, known.timesteps)
    return Distilled(name)


def split_strength(lora: str) -> tuple[str, float]:
    """The two parts of FILE or FILE:STRENGTH."""
    found = re.fullmatch(r"(.+):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d)?)", lora)
    return (found[1], float(found[2])) if found else (lora, 1.0)


_WRAPPERS = re.compile(r"^((base_model|model|diffusion_model|transformer)\.)+|_fsdp_wrapped_module\.")
_FACTOR = re.compile(r"(.+)\.(?:lora_A|lora_down)(?:\.default)?\.weight")


def read_weights(path: Path) -> dict[str, Tensor]:
    """A file's tensors under diffusers' names, whether it uses those or Wan's own."""
    tensors = {_WRAPPERS.sub("", key): tensor for key, tensor in read_tensors(path).items()}
    # Wan's norm3 is diffusers' norm2, so names that are already diffusers' must not be converted.
    if any(re.search(r"\.attn[12]\.|\.ffn\.net\.", key) for key in tensors):
        return tensors
    return convert_wan_transformer_to_diffusers(tensors)


def is_lora(tensors: dict[str, Tensor]) -> bool:
    return any(map(_FACTOR.fullmatch, tensors))


@torch.no_grad()
def replace_main_branch(transformer: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    """Take every weight but the context blocks' from a text-to-video Wan."""
    weights = {key: weight for key, weight in transformer.named_parameters() if not key.startswith("vace_")}
    check_keys(path, tensors, weights)
    for key, tensor in tensors.items():
        weights[key].copy_(tensor)


@torch.no_grad()
def merge_lora(transformer: nn.Module, path: Path, strength: float = 1.0) -> None:
    """Add a LoRA to the weights, with the plain differences that extracted LoRAs hold for biases and norms."""
    weights = dict(transformer.named_parameters())
    tensors = read_weights(path)
    config = _peft_config(path)

    def add(target: str, change: Tensor) -> None:
        weight = weights[target]
        if change.squeeze().shape not in (weight.squeeze().shape, (len(weight), weight[0].numel())):
            raise mismatch(path, "it has another shape for", [target])
        weight.add_(change.reshape(weight.shape), alpha=strength)

    for key in list(tensors):
        found = _FACTOR.fullmatch(key)
        partner = key.replace("lora_A", "lora_B").replace("lora_down", "lora_up")
        if found and partner in tensors and f"{found[1]}.weight" in weights:
            down, up = (tensors.pop(name).float().flatten(1) for name in (key, partner))
            if up.shape[1] != len(down):
                raise mismatch(path, "its two factors differ in rank for", [found[1]])
            alpha = tensors.pop(f"{found[1]}.alpha", None)
            scale = _peft_scale(config, found[1], len(down)) if alpha is None else float(alpha) / len(down)
            add(f"{found[1]}.weight", up * scale @ down)
    for key in list(tensors):
        module, _, suffix = key.rpartition(".")
        targets = {
            "diff": [f"{module}.weight", module],
            "diff_b": [f"{module}.bias"],
            "diff_m": [f"{module}.scale_shift_table"],
        }.get(suffix, [])
        if target := next((name for name in targets if name in weights), None):
            add(target, tensors.pop(key).float())
    if tensors:
        raise mismatch(path, "as a LoRA, it has the unknown", list(tensors))


def _peft_config(path: Path) -> dict[str, Any]:
    """PEFT keeps a LoRA's alpha apart from its tensors: in the file's header, or in a file beside it."""
    if path.stem == "adapter_model":
        return read_json(path.with_name("adapter_config.json"))
    if path.suffix.lower() != ".safetensors":
        return {}
    with reading(path), safe_open(path, "pt") as file:
        config = json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}"))
    return {key.removeprefix("transformer."): value for key, value in config.items()}


def _peft_scale(config: dict[str, Any], module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    matching = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    return next(matching, config.get("lora_alpha", rank)) / (math.sqrt(rank) if config.get("use_rslora") else rank)

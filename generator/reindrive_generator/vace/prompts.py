"""Prompt embeddings, kept on disk so that the 11 GB text encoder is loaded once for each prompt."""

import gc
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from reindrive_generator.vace.checkpoint import Checkpoint
from reindrive_generator.vace.model import free_memory
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import new_file

PROMPT_TOKENS = 512
CACHE_FORMAT = 1
_WORKING_BYTES = 10**9


def embed_prompts(checkpoint: Checkpoint, prompts: Sequence[str], device: torch.device) -> list[Tensor]:
    """A (1, 512, text width) embedding for each prompt, padded with zeros as Wan expects."""
    # The encoder overflows in float16, and in float32 it would not fit a 16 GB card.
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    paths = {prompt: _cache_path(checkpoint, prompt, dtype) for prompt in prompts}
    found = {}
    for prompt, path in paths.items():
        with suppress(OSError, SafetensorError):
            found[prompt] = load_file(path)["embedding"]
    if missing := [prompt for prompt in paths if prompt not in found]:
        for prompt, embedding in zip(missing, _encode(checkpoint, missing, device, dtype), strict=True):
            found[prompt] = embedding
            with suppress(OSError), new_file(paths[prompt], overwrite=True) as path:
                path.write_bytes(save({"embedding": embedding}))
        gc.collect()
        torch.cuda.empty_cache()
    return [F.pad(found[prompt], (0, 0, 0, PROMPT_TOKENS - found[prompt].shape[1])).to(device) for prompt in prompts]


def no_prompt(width: int) -> Tensor:
    """The embedding for a model that has no text encoder."""
    return torch.zeros(1, 1, width)


def _cache_path(checkpoint: Checkpoint, prompt: str, dtype: torch.dtype) -> Path:
    identity: list[object] = [CACHE_FORMAT, prompt, dtype]
    for part in ("text_encoder", "tokenizer"):
        holder = checkpoint.holder(part)
        folder = (holder.folder / part).resolve()
        identity.append(folder)
        if not holder.on_hub:  # a download's path holds its revision
            identity += [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.iterdir())]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "reindrive" / "prompts" / f"{hashlib.sha256(repr(identity).encode()).hexdigest()}.safetensors"


@torch.no_grad()
def _encode(checkpoint: Checkpoint, prompts: Sequence[str], device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    from transformers import UMT5EncoderModel

    tokenizer = checkpoint.tokenizer()
    tokens = [tokenizer(" ".join(prompt.split()), return_tensors="pt").input_ids for prompt in prompts]
    if (longest := max(ids.shape[1] for ids in tokens)) > PROMPT_TOKENS:
        raise InputError(f"vace: a prompt has {longest} tokens, and the model reads {PROMPT_TOKENS}. Shorten it")
    encoder = checkpoint.load("text_encoder", UMT5EncoderModel, dtype=dtype)
    # It is larger than all the rest, and a few tokens are no reason to refuse a smaller or a shared GPU.
    if device.type == "cuda" and free_memory(device) > encoder.get_memory_footprint() + _WORKING_BYTES:
        encoder.to(device)
    return [encoder(ids.to(encoder.device)).last_hidden_state.cpu() for ids in tokens]

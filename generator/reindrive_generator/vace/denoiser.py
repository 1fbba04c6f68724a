"""The one forward pass over diffusers' VACE transformer, for clips, streams and training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from reindrive_generator.vace.attention import Attention, attend, full_attention, rotate, rotation

Text = list[tuple[Tensor, Tensor]]
"""A prompt's keys and values in every layer. They are the same at each step, so they are computed once."""

# cuDNN's kernel is the fastest where it applies. PyTorch takes the next where it does not.
_KERNELS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass
class StepCache:
    """What the blocks added to their input at the last full pass. With `reuse` set, it stands in for them."""

    reuse: bool = False
    change: Tensor | None = None


def _modulated(hidden: Tensor, shift: Tensor, scale: Tensor, eps: float) -> Tensor:
    return (F.layer_norm(hidden.float(), hidden.shape[-1:], eps=eps) * (1 + scale) + shift).type_as(hidden)


def before_attention(
    attention: Any, hidden: Tensor, modulation: Tensor, cos: Tensor, sin: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    shift, scale = modulation.unbind(-2)[:2]
    normed = _modulated(hidden, shift, scale, attention.norm_q.eps)
    if attention.fused_projections:
        query, key, value = attention.to_qkv(normed).chunk(3, dim=-1)
    else:
        query = attention.to_q(normed)
        key = attention.to_k(normed)
        value = attention.to_v(normed)
    heads = (attention.heads, -1)
    query = rotate(attention.norm_q(query).type_as(value).unflatten(-1, heads), cos, sin)
    key = rotate(attention.norm_k(key).type_as(value).unflatten(-1, heads), cos, sin)
    return query, key, value.unflatten(-1, heads)


def after_attention(
    modules: tuple[Any, ...], hidden: Tensor, attended: Tensor, modulation: Tensor, text: tuple[Tensor, Tensor]
) -> Tensor:
    output, cross_norm, cross, feed_forward = modules
    _, _, attention_gate, shift, scale, gate = modulation.unbind(-2)
    hidden = (hidden.float() + output(attended.flatten(-2)) * attention_gate).type_as(hidden)
    query = cross.norm_q(cross.to_q(cross_norm(hidden.float()).type_as(hidden)))
    # Samples that share a prompt attend to it as one sequence, so no GPU kernel is given keys with a stride of zero.
    key, value = text
    hidden = hidden + cross.to_out[0](attend(query.reshape(len(key), -1, *key.shape[2:]), key, value).view_as(query))
    return (hidden.float() + feed_forward(_modulated(hidden, shift, scale, cross.norm_q.eps)) * gate).type_as(hidden)


def _tokens(embedded: Tensor) -> Tensor:
    return embedded.flatten(3).permute(0, 2, 3, 1).contiguous()


class Denoiser(nn.Module):
    """Runs a `WanVACETransformer3DModel`'s own modules, so PEFT adapters and gradients work as they do on it."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer
        self.layers = len(transformer.blocks) + len(transformer.vace_blocks)
        # A block is cut in two at its self-attention, so that compiled code never depends on a cache's length.
        self.before_attention: Callable[..., tuple[Tensor, Tensor, Tensor]] = before_attention
        self.after_attention: Callable[..., Tensor] = after_attention

    @property
    def dtype(self) -> torch.dtype:
        return self.transformer.patch_embedding.weight.dtype

    def _blocks(self) -> list[Any]:
        """In the order in which layers are numbered."""
        return [*self.transformer.vace_blocks, *self.transformer.blocks]

    def read(self, prompt: Tensor) -> Text:
        """Prepare a (1 or batch, tokens, text width) prompt embedding."""
        words = self.transformer.condition_embedder.text_embedder(prompt.to(self.dtype))
        return [
            (
                cross.norm_k(cross.to_k(words)).unflatten(-1, (cross.heads, -1)),
                cross.to_v(words).unflatten(-1, (cross.heads, -1)),
            )
            for cross in (block.attn2 for block in self._blocks())
        ]

    def forward(
        self,
        latents: Tensor,
        timesteps: Tensor,
        control: Tensor,
        text: Text,
        *,
        attention: Attention = full_attention,
        position: int | Tensor = 0,
        step_cache: StepCache | None = None,
    ) -> Tensor:
        """The flow's velocity at (batch, channels, frames, height, width) `latents`, in float32.

        `timesteps` run from 0 to 1000: one for all, (batch,) or (batch, frames). A `control` with a batch of one is
        shared. `position` is the time of the first frame.
        """
        model = self.transformer
        batch, _, frames, height, width = latents.shape
        _, patch_height, patch_width = model.config.patch_size
        rows, columns = height // patch_height, width // patch_width

        embedder = model.condition_embedder
        time = embedder.time_embedder(embedder.timesteps_proj(timesteps.flatten())).to(self.dtype)
        time = time.view(timesteps.shape[0] if timesteps.ndim else 1, -1, 1, time.shape[-1])
        embedded = _tokens(model.patch_embedding(latents.to(self.dtype)))

        if step_cache and step_cache.reuse:
            hidden = embedded + step_cache.change
        else:
            modulation = embedder.time_proj(embedder.act_fn(time)).unflatten(-1, (6, -1)).float()
            times = position + torch.arange(frames, device=latents.device)
            turn = rotation(times, rows, columns, model.config.attention_head_dim)
            hidden = self._run_blocks(embedded, control, modulation, turn, text, attention)
            if step_cache:
                step_cache.change = hidden - embedded

        shift, scale = (model.scale_shift_table + time[..., None, :]).unbind(-2)
        patches = model.proj_out(_modulated(hidden, shift, scale, model.config.eps))
        patches = patches.reshape(batch, frames, rows, columns, patch_height, patch_width, -1)
        return patches.permute(0, 6, 1, 2, 4, 3, 5).reshape(batch, -1, frames, height, width).float()

    def _run_blocks(
        self,
        hidden: Tensor,
        control: Tensor,
        modulation: Tensor,
        turn: tuple[Tensor, Tensor],
        text: Text,
        attention: Attention,
    ) -> Tensor:
        model = self.transformer
        blocks = self._blocks()

        def run_block(layer: int, hidden: Tensor) -> Tensor:
            block = blocks[layer]
            own = block.scale_shift_table + modulation
            modules = (block.attn1.to_out[0], block.norm2, block.attn2, block.ffn)
            with sdpa_kernel(_KERNELS, set_priority=True):
                attended = attention(layer, *self.before_attention(block.attn1, hidden, own, *turn))
                return self.after_attention(modules, hidden, attended, own, text[layer])

        def run(layer: int, hidden: Tensor) -> Tensor:
            if model.gradient_checkpointing and torch.is_grad_enabled():
                return checkpoint(run_block, layer, hidden, use_reentrant=False)
            return run_block(layer, hidden)

        # The two branches take turns, so that only one hint is in memory at a time.
        context = blocks[0].proj_in(_tokens(model.vace_patch_embedding(control.to(self.dtype)))) + hidden
        hints = sorted(model.config.vace_layers)
        for index in range(len(model.blocks)):
            hidden = run(len(hints) + index, hidden)
            if index in hints:
                layer = hints.index(index)
                context = run(layer, context)
                hidden = hidden + blocks[layer].proj_out(context)
        return hidden

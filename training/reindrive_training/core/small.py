"""`--model small` for pseudo-images: VACE's transformer at a size that learns from scratch on a CPU."""

from typing import Any

import torch
from diffusers import UniPCMultistepScheduler, WanVACETransformer3DModel

from reindrive_generator.vace.conditioning import MASK_CHANNELS
from reindrive_generator.vace.options import Card
from reindrive_generator.vace.resampling_codec import Resampling

SMALL = "small"
CODEC = Resampling(luma=3, chroma=1)
CARD = Card.model_validate({"conditioning": "pseudo", "predicts": "correction", "prompt": ""})
_HEADS = [(0, 0, 4), (0, 1, 4), (0, -1, 4), (1, 0, 4), (-1, 0, 4), (0, 0, 0.5)]
"""Where each attention head starts out looking: tokens down, tokens across, and how narrowly."""


def small_scheduler() -> Any:
    return UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)


@torch.no_grad()
def small_transformer() -> Any:
    """It starts as a copy of its pseudo-images, looking at nearby tokens. A short run could not find that out."""
    channels = CODEC.channels
    model = WanVACETransformer3DModel(
        patch_size=(1, 1, 1),
        num_attention_heads=len(_HEADS),
        attention_head_dim=16,
        in_channels=channels,
        out_channels=channels,
        vace_in_channels=2 * channels + MASK_CHANNELS,
        text_dim=8,
        freq_dim=32,
        ffn_dim=192,
        num_layers=2,
        vace_layers=[0],
    )
    for layer in (
        model.patch_embedding,
        model.vace_patch_embedding,
        model.condition_embedder.time_proj,
        model.proj_out,
    ):
        layer.weight *= 0.05
        layer.bias.zero_()
    # The reference and the pseudo-images enter whole, beside a large constant that keeps the layer norms nearly linear.
    embedding = model.vace_patch_embedding
    for half in embedding.weight[:, : 2 * channels].split(channels, dim=1):
        half.copy_(torch.nn.init.orthogonal_(torch.empty(half.shape), gain=0.7))
    embedding.bias.normal_()
    for layer in (model.vace_blocks[0].proj_in, model.vace_blocks[0].proj_out):
        torch.nn.init.eye_(layer.weight)
        layer.bias.zero_()
    model.scale_shift_table.zero_()
    for block in (*model.vace_blocks, *model.blocks):
        block.scale_shift_table.zero_()
        block.scale_shift_table[:, [2, 5]] = 0.5  # the gates
        for layer in (block.attn1.to_v, block.attn1.to_out[0]):
            torch.nn.init.orthogonal_(layer.weight)
        for layer in (block.attn1.to_v, block.attn1.to_out[0], block.attn2.to_out[0], block.ffn.net[2]):
            layer.bias.zero_()
        block.attn2.to_out[0].weight.zero_()
        _aim(block.attn1)
    return model


def _aim(attention: Any) -> None:
    """Constant queries and keys, turned by the rotary embedding, agree most at one offset between their tokens."""
    head_width = attention.to_q.out_features // attention.heads
    space = 2 * (head_width // 6)
    turns = torch.tensor([1, 10000 ** (-2 / space)])  # of each axis's two fastest pairs of channels
    queries, keys = torch.zeros(2, attention.heads, head_width // 2, dtype=torch.complex64)
    for head, (down, across, focus) in enumerate(_HEADS):
        for start, offset in (((head_width - 2 * space) // 2, down), ((head_width - space) // 2, across)):
            lengths = focus * torch.tensor([1, 1.5])
            keys[head, start : start + 2] = lengths
            queries[head, start : start + 2] = torch.polar(lengths, offset * turns)
    for projection, norm, pairs in (
        (attention.to_q, attention.norm_q, queries),
        (attention.to_k, attention.norm_k, keys),
    ):
        projection.bias.copy_(torch.view_as_real(pairs).flatten())
        norm.weight.fill_(1.1 * float(projection.bias.square().mean().sqrt()))

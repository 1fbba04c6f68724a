"""`--model small`: VACE's transformer at a size that learns from scratch on a CPU."""

from typing import Any

import torch
from diffusers import UniPCMultistepScheduler, WanVACETransformer3DModel

from reindrive_generator.vace.conditioning import MASK_CHANNELS
from reindrive_generator.vace.options import Card
from reindrive_generator.vace.resampling_codec import Resampling

SMALL = "small"
CODEC = Resampling(luma=3, chroma=1)
CARD = Card.model_validate({"conditioning": "pseudo", "predicts": "correction", "prompt": ""})


def small_scheduler() -> Any:
    return UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)


@torch.no_grad()
def small_transformer() -> Any:
    """It starts as a copy of its pseudo-images, looking at nearby tokens. A short run could not find that out."""
    channels = CODEC.channels
    model = WanVACETransformer3DModel(
        num_attention_heads=4,
        attention_head_dim=48,
        in_channels=channels,
        out_channels=channels,
        vace_in_channels=2 * channels + MASK_CHANNELS,
        text_dim=8,
        freq_dim=32,
        ffn_dim=384,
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
        for layer in (block.attn1.to_out[0], block.attn2.to_out[0], block.ffn.net[2]):
            layer.bias.zero_()
        _look_nearby(block.attn1)
    return model


def _look_nearby(attention: Any) -> None:
    """Equal queries and keys, turned by the rotary embedding, agree most where their tokens are in the same place."""
    head_width = attention.to_q.out_features // attention.heads
    space = 2 * (head_width // 6)
    head = torch.zeros(head_width)
    for axis_start in (head_width - 2 * space, head_width - space):
        head[axis_start : axis_start + 6 : 2] = 1
    bias = (torch.linspace(4, 7, attention.heads)[:, None] * head).flatten()
    for projection, norm in ((attention.to_q, attention.norm_q), (attention.to_k, attention.norm_k)):
        projection.bias.copy_(bias)
        norm.weight.fill_(1.6)

"""AdaPoinTr (Yu et al., 2023): a transformer from a partial point cloud to a whole one."""

from itertools import pairwise
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from reindrive_scene.support.yaml_files import YamlModel
from reindrive_training.completion.points import chamfer, farthest_points, nearest, take

BOX = (1.0, 0.33, 0.41)
"""Every vehicle's box is stretched to a usual car's, with y up, so the network knows where an unseen end is."""
_POINT_NEIGHBOURS, _TOKEN_NEIGHBOURS = 16, 8
_SLOPE = 0.2


class Architecture(YamlModel):
    """The defaults are those of the published Projected ShapeNet-55 checkpoint."""

    input_points: int = Field(default=2048, ge=16, le=16384)
    centres: tuple[int, int] = (256, 128)
    width: int = Field(default=384, ge=1, le=4096)
    heads: int = Field(default=6, ge=1)
    encoder_depth: int = Field(default=6, ge=1, le=64)
    decoder_depth: int = Field(default=8, ge=1, le=64)
    summary: int = Field(default=1024, ge=8, le=8192)
    """The width of the features of the whole cloud, and of the layers around them."""
    predicted_queries: int = Field(default=512, ge=1, le=8192)
    sampled_queries: int = Field(default=256, ge=1)
    queries: int = Field(default=512, ge=_TOKEN_NEIGHBOURS)
    """How many of the predicted and the sampled ones are kept."""
    denoising_queries: int = Field(default=64, ge=1)
    patch: int = Field(default=16, ge=1, le=64)
    """Output points for each query."""
    scale: float = Field(default=1.0, ge=0.01, le=100)
    """A vehicle's length inside the network. At 1, fresh layers hardly tell two places apart, and learn slowly."""

    @property
    def output_points(self) -> int:
        return self.queries * self.patch

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if not _POINT_NEIGHBOURS <= self.centres[1] <= self.centres[0]:
            raise ValueError(f"the second of centres must be from {_POINT_NEIGHBOURS} up to the first")
        if max(self.centres[0], self.sampled_queries, self.denoising_queries) > self.input_points:
            raise ValueError("centres, sampled_queries and denoising_queries may be at most input_points")
        if self.queries > self.predicted_queries + self.sampled_queries:
            raise ValueError("queries may be at most predicted_queries plus sampled_queries")
        return self


def _mlp(*widths: int) -> nn.Sequential:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.GELU())]
    return nn.Sequential(*layers[:-1])


def _with_summary(layer: nn.Linear, summary: Tensor, tokens: Tensor) -> Tensor:
    """`layer` on each token with its cloud's summary in front, whose part is worked out once."""
    shared, own = layer.weight.split([summary.shape[-1], tokens.shape[-1]], 1)
    return F.linear(summary, shared, layer.bias)[:, None] + F.linear(tokens, own)


class _EdgeFeatures(nn.Linear):
    """A linear map of [neighbour - centre, centre], applied to each point once and not to each edge."""

    def halves(self, centres: Tensor, others: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        across, own = self.weight.chunk(2, 1)
        return F.linear(centres, own - across, self.bias), take(F.linear(others, across), neighbours)


class _EdgeConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.edges = _EdgeFeatures(2 * inputs, outputs, bias=False)
        self.norm = nn.GroupNorm(4, outputs)

    def forward(self, centres: Tensor, others: Tensor, neighbours: Tensor) -> Tensor:
        own, around = self.edges.halves(centres, others, neighbours)
        edges = self.norm((own[:, :, None] + around).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return F.leaky_relu(edges.max(2).values, _SLOPE)


class _Attention(nn.Module):
    """Attention over all of `others`. A `local` one merges it with an edge convolution over the nearest."""

    def __init__(self, width: int, heads: int, *, local: bool) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.edges = _EdgeFeatures(2 * width, width) if local else None
        self.merge = nn.Linear(2 * width, width) if local else None

    def forward(self, tokens: Tensor, others: Tensor, neighbours: Tensor, allowed: Tensor | None = None) -> Tensor:
        parts = (self.query(tokens), self.key(others), self.value(others))
        heads = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = self.out(F.scaled_dot_product_attention(*heads, attn_mask=allowed).transpose(1, 2).flatten(2))
        if self.edges is None or self.merge is None:
            return attended
        own, around = self.edges.halves(tokens, others, neighbours)
        return self.merge(torch.cat([attended, F.leaky_relu(own + around.max(2).values, _SLOPE)], -1))


class _Block(nn.Module):
    def __init__(self, size: Architecture, *, local: bool, decoder: bool) -> None:
        super().__init__()
        self.own_norm, self.mlp_norm = (nn.LayerNorm(size.width, eps=1e-6) for _ in range(2))
        self.own = _Attention(size.width, size.heads, local=local)
        self.mlp = _mlp(size.width, 2 * size.width, size.width)
        if decoder:
            self.cross_norm, self.memory_norm = (nn.LayerNorm(size.width, eps=1e-6) for _ in range(2))
            self.cross = _Attention(size.width, size.heads, local=local)

    def forward(
        self, tokens: Tensor, neighbours: Tensor, allowed: Tensor | None = None, memory: tuple[Tensor, ...] = ()
    ) -> Tensor:
        """`memory` is the encoder's tokens, and which of them are nearest to each of these."""
        normed = self.own_norm(tokens)
        tokens = tokens + self.own(normed, normed, neighbours, allowed)
        if memory:
            tokens = tokens + self.cross(self.cross_norm(tokens), self.memory_norm(memory[0]), memory[1])
        return tokens + self.mlp(self.mlp_norm(tokens))


class _FixedBatchNorm(nn.BatchNorm1d):
    """It keeps its statistics, so a sample's loss does not depend on how a batch is split between processes."""

    def forward(self, tokens: Tensor) -> Tensor:
        scale = self.weight * torch.rsqrt(self.running_var + self.eps)
        return torch.addcmul(self.bias - self.running_mean * scale, tokens, scale)


class Prediction(NamedTuple):
    """The denoising queries, if there are any, come last."""

    centres: Tensor
    """(B, queries, 3)."""
    patches: Tensor
    """(B, queries, patch, 3)."""


class AdaPoinTr(nn.Module):
    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.size = size
        width = size.width
        summary = size.summary
        self.lift = nn.Linear(3, 8)
        self.convolutions = nn.ModuleList(_EdgeConvolution(*pair) for pair in pairwise((8, 32, 64, 64, 128)))
        self.place = _mlp(3, 128, width)
        self.embed = _mlp(128, summary // 2, width)
        self.encoder = nn.ModuleList(_Block(size, local=not n, decoder=False) for n in range(size.encoder_depth))
        self.summarise_input = _mlp(width, summary, summary)
        self.propose = _mlp(summary, summary, 3 * size.predicted_queries)
        # Only the order of its scores is used, so no gradient reaches it.
        self.rank = _mlp(3, summary // 4, summary // 4, 1).append(nn.Sigmoid()).requires_grad_(False)
        self.ask = _mlp(summary + 3, summary, summary, width)
        self.decoder = nn.ModuleList(_Block(size, local=not n, decoder=True) for n in range(size.decoder_depth))
        self.summarise_output = nn.Sequential(
            nn.Linear(width, summary), _FixedBatchNorm(summary), nn.LeakyReLU(_SLOPE), nn.Linear(summary, summary)
        )
        self.reduce = nn.Linear(summary + width + 3, width)
        self.spread = _mlp(2 * width, summary // 2, 3 * size.patch)
        # From scratch, queries start all over the box, and their places are not drowned by the summary.
        places = (torch.rand(size.predicted_queries, 3) - 0.5) * torch.tensor(BOX)
        self.propose[-1].bias.data = places.flatten() * size.scale
        self.ask[0].weight.data[:, -3:] *= 3

    def forward(self, points: Tensor, jitter: Tensor | None = None) -> Prediction:
        """(B, denoising_queries, 3) `jitter` adds the denoising queries: input points, moved by that much."""
        size = self.size
        points = points * size.scale
        order = farthest_points(points, max(size.centres[0], size.sampled_queries, size.denoising_queries))
        spaced = take(points, order)
        memory = self._encode(points, order, spaced)
        summary = self.summarise_input(memory).max(1).values
        # Positions stay in float32 under autocast: bfloat16 would round them to a centimetre.
        proposed = self.propose(summary).float().unflatten(1, (-1, 3))
        centres = torch.cat([proposed, spaced[:, : size.sampled_queries]], 1)
        if size.queries < centres.shape[1]:
            with torch.autocast(points.device.type, enabled=False):
                centres = take(centres, self.rank(centres.detach())[..., 0].topk(size.queries).indices)
        neighbours = nearest(centres, centres, _TOKEN_NEIGHBOURS)
        allowed = None
        if jitter is not None:
            noisy = spaced[:, : size.denoising_queries] + jitter * size.scale
            centres = torch.cat([centres, noisy], 1)
            neighbours = torch.cat([neighbours, nearest(noisy, centres, _TOKEN_NEIGHBOURS)], 1)
            denoising = torch.arange(centres.shape[1], device=points.device) >= size.queries
            allowed = denoising[:, None] | ~denoising
        tokens = self.ask[1:](_with_summary(self.ask[0], summary, centres))
        in_memory = nearest(centres, spaced[:, : size.centres[1]], _TOKEN_NEIGHBOURS)
        for block in self.decoder:
            tokens = block(tokens, neighbours, allowed, (memory, in_memory))
        summary = self.summarise_output(tokens).max(1).values
        tokens = _with_summary(self.reduce, summary, torch.cat([tokens, centres], -1))
        offsets = self.spread[1:](_with_summary(self.spread[0], tokens.max(1).values, tokens))
        patches = centres[:, :, None] + offsets.float().unflatten(2, (-1, 3))
        return Prediction(centres / size.scale, patches / size.scale)

    def _encode(self, points: Tensor, order: Tensor, spaced: Tensor) -> Tensor:
        many, few = self.size.centres
        first, second, third, fourth = self.convolutions
        features = self.lift(points)
        close = nearest(points, points, _POINT_NEIGHBOURS)
        features = first(features, features, close)
        features = second(take(features, order[:, :many]), features, take(close, order[:, :many]))
        close = nearest(spaced[:, :many], spaced[:, :many], _POINT_NEIGHBOURS)
        features = third(features, features, close)
        features = fourth(features[:, :few], features, close[:, :few])
        tokens = self.embed(features) + self.place(spaced[:, :few])
        close = nearest(spaced[:, :few], spaced[:, :few], _TOKEN_NEIGHBOURS)
        for block in self.encoder:
            tokens = block(tokens, close)
        return tokens

    def complete(self, points: Tensor) -> Tensor:
        """(B, output_points, 3)."""
        return self(points).patches.flatten(1, 2)

    def losses(self, points: Tensor, whole: Tensor, jitter: Tensor) -> Tensor:
        """(B,): Chamfer distances of the centres and of the points to `whole`, and half the denoised patches'."""
        centres, patches = self(points, jitter)
        kept = self.size.queries
        around_noisy = take(whole, nearest(centres[:, kept:], whole, self.size.patch)).flatten(1, 2)
        denoising = chamfer(patches[:, kept:].flatten(1, 2), around_noisy)
        return chamfer(centres[:, :kept], whole) + chamfer(patches[:, :kept].flatten(1, 2), whole) + denoising / 2

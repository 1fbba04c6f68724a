"""Flow matching's noise levels. They are (batch, 1), or (batch, frames) for a causal model."""

import torch
from torch import Tensor


def shifted(uniform: Tensor, shift: float) -> Tensor:
    return shift * uniform / (1 + (shift - 1) * uniform)


def noise_like(clean: Tensor, sources: list[torch.Generator]) -> Tensor:
    return torch.stack([torch.randn(clean.shape[1:], generator=source, device=clean.device) for source in sources])


def noised(clean: Tensor, noise: Tensor, sigmas: Tensor) -> Tensor:
    """The velocity there is noise - clean."""
    return torch.lerp(clean, noise, sigmas[:, None, :, None, None])


def streamed(levels: Tensor, frames: int, chunk: int, source: torch.Generator) -> Tensor:
    """Each frame's level, given each block's, with the anchor and a random past as clean as a stream has them."""
    blocks = (torch.arange(frames, device=source.device) - 1).div(chunk, rounding_mode="floor")
    first = torch.randint(-(-(frames - 1) // chunk), (), generator=source, device=source.device)
    return levels[blocks] * (blocks >= first)


def over_noisy_frames(errors: Tensor, sigmas: Tensor) -> Tensor:
    """Each sample's mean of (batch, channels, frames, height, width) `errors`. A clean frame is only context."""
    noisy = (sigmas > 0).expand(-1, errors.shape[2])
    return (errors.mean((1, 3, 4)) * noisy).sum(1) / noisy.sum(1)

"""Between pixels and latents, for a whole clip or a few frames at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.autoencoders.autoencoder_kl_wan import WanResidualBlock, WanUpsample
from torch import Tensor, nn

from reindrive_generator.vace.speed import compiled

FRAMES_PER_LATENT = 4
PIXELS_PER_LATENT = 8

State = list[Any]
"""What a codec remembers of one video. It starts empty and is updated in place."""


def frames_in(latents: int, *, first: bool) -> int:
    """A video's first latent stands for one frame, and each later one for four."""
    return FRAMES_PER_LATENT * latents - (FRAMES_PER_LATENT - 1) * first


class Codec(ABC):
    """Video is (batch, 3, frames, height, width) in [-1, 1]. Latents are normalised, and both are float32."""

    def __init__(self) -> None:
        self._blank: tuple[tuple[int, ...], Tensor] | None = None

    @abstractmethod
    def encode(self, video: Tensor, state: State | None = None) -> Tensor:
        """The latents of a video's next frames: 4n + 1 of them at its start, and 4n after that."""

    @abstractmethod
    def decode_one(self, latent: Tensor, state: State) -> Tensor:
        """The frames of the next latent frame."""

    def decode(self, latents: Tensor, state: State | None = None) -> Tensor:
        state = [] if state is None else state
        return torch.cat([self.decode_one(latent, state) for latent in latents.split(1, dim=2)], dim=2).clamp_(-1, 1)

    def draft(self, state: State) -> State:
        """A state for trying out one latent frame, which leaves `state` as it is."""
        return state.copy()

    def encode_clip(self, video: Tensor) -> Tensor:
        """`encode`, but a blank video is encoded only once. Half of the paper's condition is always blank."""
        if video.any():
            return self.encode(video)
        if self._blank is None or self._blank[0] != video.shape[2:]:
            self._blank = (video.shape[2:], self.encode(video[:1]))
        return self._blank[1].expand(len(video), -1, -1, -1, -1)


def _causal_step(norm: Any, conv: Any, frames: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
    """Half of a residual block, and the two frames that it will need next time."""
    frames = F.silu(norm(frames))
    joined = F.pad(frames, (0, 0, 0, 0, 2, 0)) if past is None else torch.cat([past, frames], dim=2)
    del frames
    return F.conv3d(joined, conv.weight, conv.bias, padding=(0, 1, 1)), joined[:, :, -2:].clone()


def _residual(block: Any, frames: Tensor, first: Tensor | None, second: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    change, first = _causal_step(block.norm1, block.conv1, frames, first)
    change, second = _causal_step(block.norm2, block.conv2, change, second)
    return change + block.conv_shortcut(frames), first, second


class _Residual(nn.Module):
    """diffusers' residual block as a pure function, which compiles once for all the blocks of one shape.

    Compiling the whole VAE would take longer, and hold its old memory and its new, 2 GB each, at the same time.
    """

    def __init__(self, block: nn.Module, function: Callable[..., tuple[Tensor, Tensor, Tensor]]) -> None:
        super().__init__()
        self.block, self._function = block, function

    def forward(self, frames: Tensor, feat_cache: State, feat_idx: list[int]) -> Tensor:
        slot = feat_idx[0]
        feat_idx[0] += 2
        frames, feat_cache[slot], feat_cache[slot + 1] = self._function(
            self.block, frames, *feat_cache[slot : slot + 2]
        )
        return frames


class _ReadOnly(list[Any]):
    def __setitem__(self, index: Any, value: Any) -> None:
        pass


class WanCodec(Codec):
    """diffusers' `AutoencoderKLWan`, rebuilt in place, with its convolutions' memory held by the caller."""

    def __init__(self, vae: Any, *, channels_last: bool = False, compile: bool = False) -> None:
        super().__init__()
        self.vae = vae
        self._dtype = vae.dtype
        self._layout = torch.channels_last_3d if channels_last else torch.contiguous_format
        self._mean, self._deviation = (
            torch.tensor(values, device=vae.device).view(1, -1, 1, 1, 1)
            for values in (vae.config.latents_mean, vae.config.latents_std)
        )
        self._slots = sum(isinstance(module, nn.Conv3d) for module in vae.modules())
        residual = compiled(_residual, dynamic=False) if compile else _residual
        for name, module in list(vae.named_modules()):
            if isinstance(module, WanResidualBlock):
                vae.set_submodule(name, _Residual(module, residual))
            elif isinstance(module, WanUpsample):  # it goes through float32, at 1 GB for four frames
                vae.set_submodule(name, nn.Upsample(scale_factor=2))
            elif channels_last and isinstance(module, nn.Conv2d | nn.Conv3d):
                module.to(memory_format=torch.channels_last if isinstance(module, nn.Conv2d) else self._layout)

    def draft(self, state: State) -> State:
        # Within one latent frame, no slot is read after it is written.
        return _ReadOnly(state)

    def _run(self, network: nn.Module, inputs: Tensor, state: State) -> Tensor:
        if not state:
            state += [None] * self._slots
        return network(inputs.to(self._dtype).contiguous(memory_format=self._layout), feat_cache=state, feat_idx=[0])

    def encode(self, video: Tensor, state: State | None = None) -> Tensor:
        state = [] if state is None else state
        cuts = list(range(frames_in(1, first=not state), video.shape[2], FRAMES_PER_LATENT))
        encoded = [self._run(self.vae.encoder, frames, state) for frames in video.tensor_split(cuts, dim=2)]
        mode, _ = self.vae.quant_conv(torch.cat(encoded, dim=2)).chunk(2, dim=1)
        return (mode.float() - self._mean) / self._deviation

    def decode_one(self, latent: Tensor, state: State) -> Tensor:
        latent = self.vae.post_quant_conv((latent * self._deviation + self._mean).to(self._dtype))
        return self._run(self.vae.decoder, latent, state).float()

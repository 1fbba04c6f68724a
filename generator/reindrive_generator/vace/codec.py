"""Between pixels and latents, for a whole clip or a few frames at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from reindrive_generator.vace.speed import compiled

FRAMES_PER_LATENT = 4
PIXELS_PER_LATENT = 8

State = list[Any]
"""What a codec remembers of one video. It starts empty and is updated in place; a shallow copy is a snapshot."""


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

    def encode_clip(self, video: Tensor) -> Tensor:
        """`encode`, but a blank video is encoded only once. Half of the paper's condition is always blank."""
        if video.any():
            return self.encode(video)
        if self._blank is None or self._blank[0] != video.shape[2:]:
            self._blank = (video.shape[2:], self.encode(video[:1]))
        return self._blank[1].expand(len(video), -1, -1, -1, -1)


class WanCodec(Codec):
    """diffusers' `AutoencoderKLWan`, with its convolutions' memory held by the caller."""

    def __init__(self, vae: Any, *, compile: bool = False) -> None:
        super().__init__()
        self.vae, self._dtype = vae, vae.dtype
        self._layout = torch.contiguous_format
        if vae.device.type == "cuda":
            self.use_channels_last()
        self._mean, self._deviation = (
            torch.tensor(values, device=vae.device).view(1, -1, 1, 1, 1)
            for values in (vae.config.latents_mean, vae.config.latents_std)
        )
        self._slots = sum(isinstance(module, nn.Conv3d) for module in vae.modules())
        self._encoder: Callable[..., Tensor] = compiled(vae.encoder, dynamic=False) if compile else vae.encoder
        self._decoder: Callable[..., Tensor] = compiled(vae.decoder, dynamic=False) if compile else vae.decoder

    def use_channels_last(self) -> None:
        self._layout = torch.channels_last_3d
        for module in self.vae.modules():
            if isinstance(module, nn.Conv2d | nn.Conv3d):
                module.to(memory_format=torch.channels_last if isinstance(module, nn.Conv2d) else self._layout)

    def _run(self, network: Callable[..., Tensor], inputs: Tensor, state: State) -> Tensor:
        if not state:
            state += [None] * self._slots
        # A copy has the same strides whatever it was cut from, so compiled code is not compiled again.
        return network(inputs.to(self._dtype, memory_format=self._layout, copy=True), feat_cache=state, feat_idx=[0])

    def encode(self, video: Tensor, state: State | None = None) -> Tensor:
        state = [] if state is None else state
        cuts = list(range(frames_in(1, first=not state), video.shape[2], FRAMES_PER_LATENT))
        encoded = [self._run(self._encoder, frames, state) for frames in video.tensor_split(cuts, dim=2)]
        mode, _ = self.vae.quant_conv(torch.cat(encoded, dim=2)).chunk(2, dim=1)
        return (mode.float() - self._mean) / self._deviation

    def decode_one(self, latent: Tensor, state: State) -> Tensor:
        latent = self.vae.post_quant_conv((latent * self._deviation + self._mean).to(self._dtype))
        return self._run(self._decoder, latent, state).float()

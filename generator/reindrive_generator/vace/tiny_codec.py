"""The tiny autoencoder for Wan 2.1's latents, `taew2_1`, whose design and weights are Ollin Boer Bohan's (MIT)."""

from pathlib import Path

import torch
from torch import Tensor, nn

from reindrive_generator.vace.checkpoint import check_keys, read_tensors
from reindrive_generator.vace.codec import FRAMES_PER_LATENT, Codec, State

PUBLISHED_TINY_VAE = "Kijai/WanVideo_comfy/taew2_1.safetensors"
LATENT_CHANNELS = 16


def _conv(inputs: int, outputs: int, *, stride: int = 1, bias: bool = True) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=bias)


class _Recall(nn.Module):
    """A residual block that also sees the frame before."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers = [_conv(2 * width, width), nn.ReLU(True), _conv(width, width), nn.ReLU(True), _conv(width, width)]
        self.conv = nn.Sequential(*layers)

    def forward(self, frames: Tensor, earlier: Tensor) -> Tensor:
        return (frames + self.conv(torch.cat([frames, earlier], dim=1))).relu_()


class _Retime(nn.Module):
    """Turns each run of `taken` frames into `given` frames."""

    def __init__(self, width: int, taken: int, given: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width * taken, width * given, 1, bias=False)

    def forward(self, frames: Tensor) -> Tensor:
        width, *size = frames.shape[1:]
        runs = frames.reshape(-1, self.conv.in_channels, *size).contiguous(memory_format=torch.channels_last)
        return self.conv(runs).reshape(-1, width, *size).contiguous(memory_format=torch.channels_last)


class TinyAutoencoder(nn.Module):
    """Each layer stands at the index that the published keys give it."""

    def __init__(self) -> None:
        super().__init__()
        encoder = [_conv(3, 64), nn.ReLU(True)]
        for taken in (2, 2, 1):
            encoder += [_Retime(64, taken, 1), _conv(64, 64, stride=2, bias=False), *(_Recall(64) for _ in range(3))]
        self.encoder = nn.Sequential(*encoder, _conv(64, LATENT_CHANNELS))
        decoder = [nn.Identity(), _conv(LATENT_CHANNELS, 256), nn.ReLU(True)]
        for width, narrower, given in ((256, 128, 1), (128, 64, 2), (64, 64, 2)):
            decoder += [_Recall(width) for _ in range(3)]
            decoder += [nn.Upsample(scale_factor=2), _Retime(width, 1, given), _conv(width, narrower, bias=False)]
        self.decoder = nn.Sequential(*decoder, nn.ReLU(True), _conv(64, 3))

    @classmethod
    def load(cls, path: Path) -> "TinyAutoencoder":
        network = cls()
        tensors = read_tensors(path)
        # Some releases double the frames in the first stage too. The later of the two is the one in use.
        if (key := "decoder.7.conv.weight") in tensors:
            tensors[key] = tensors[key][-256:]
        check_keys(path, tensors, network.state_dict())
        network.load_state_dict(tensors)
        return network


class TinyCodec(Codec):
    """A state is the last frame encoded, then each layer's memory."""

    def __init__(self, network: TinyAutoencoder, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.network = network.to(device, dtype, memory_format=torch.channels_last).eval().requires_grad_(False)
        self._dtype = dtype

    def _run(self, layers: nn.Sequential, video: Tensor, state: State) -> Tensor:
        batch = len(video)
        frames = video.to(self._dtype).transpose(1, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        for slot, layer in enumerate(layers, start=1):
            if isinstance(layer, _Recall):
                timed = frames.permute(0, 2, 3, 1).unflatten(0, (batch, -1))
                before = torch.zeros_like(timed[:, :1]) if state[slot] is None else state[slot]
                state[slot] = timed[:, -1:]
                frames = layer(frames, torch.cat([before, timed[:, :-1]], dim=1).flatten(0, 1).permute(0, 3, 1, 2))
            else:
                frames = layer(frames)
        return frames.unflatten(0, (batch, -1)).transpose(1, 2).float()

    def encode(self, video: Tensor, state: State | None = None) -> Tensor:
        # This encoder makes latent n from frames 4n to 4n + 3, where Wan's ends at 4n. Fed Wan's groups, it would run
        # three frames late. So the last latent is made from the last frame held, as its author does at a clip's end,
        # and the state takes that frame in only when the three after it have come.
        state = [] if state is None else state
        video = (video + 1) / 2
        continued = bool(state)
        if continued:
            video = torch.cat([state[0], video], dim=2)
        else:
            state += [None] * (1 + len(self.network.encoder))
        *groups, last = video.split(FRAMES_PER_LATENT, dim=2)
        latents = [self._run(self.network.encoder, frames, state) for frames in groups]
        latents.append(self._run(self.network.encoder, last.expand(-1, -1, FRAMES_PER_LATENT, -1, -1), state.copy()))
        state[0] = last.clone()
        return torch.cat(latents[continued:], dim=2)

    def decode_one(self, latent: Tensor, state: State) -> Tensor:
        first = not state
        if first:
            state += [None] * (1 + len(self.network.decoder))
        frames = self._run(self.network.decoder, 3 * torch.tanh(latent / 3), state) * 2 - 1
        return frames[:, :, -1:] if first else frames

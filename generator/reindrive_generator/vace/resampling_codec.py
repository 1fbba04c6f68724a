"""A codec without weights, for models that are trained from scratch: video at a lower resolution, as it is."""

import functools
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from reindrive_generator.vace.checkpoint import Checkpoint
from reindrive_generator.vace.codec import FRAMES_PER_LATENT, PIXELS_PER_LATENT, Codec, State
from reindrive_scene.support.errors import InputError

CLASS_NAME = "ResamplingCodec"
# YCbCr, scaled so that street scenes' latents have about unit variance.
_PLANES_FROM_RGB = torch.tensor([[0.598, 1.174, 0.228], [-0.676, -1.324, 2.0], [2.0, -1.676, -0.324]])
_HOLE = 2.0


@dataclass(frozen=True)
class Resampling:
    """The samples kept along each side of a latent's 8 pixels. With 8 of both, nothing is lost."""

    luma: int
    chroma: int

    @property
    def sides(self) -> tuple[int, int, int, int]:
        """The last plane is the share of pure black, which tells a pseudo-image's holes from its dark paint."""
        return self.luma, self.chroma, self.chroma, 1

    @property
    def channels(self) -> int:
        return FRAMES_PER_LATENT * sum(side**2 for side in self.sides)

    def save(self, checkpoint: Path) -> None:
        (checkpoint / "vae").mkdir()
        (checkpoint / "vae" / "config.json").write_text(json.dumps({"_class_name": CLASS_NAME, **asdict(self)}))


def read_resampling(checkpoint: Checkpoint) -> Resampling | None:
    """None for a checkpoint with Wan's VAE."""
    config = checkpoint.config("vae", "AutoencoderKLWan", CLASS_NAME)
    if config["_class_name"] != CLASS_NAME:
        return None
    if not all(type(config.get(key)) is int and 1 <= config[key] <= PIXELS_PER_LATENT for key in ("luma", "chroma")):
        raise InputError(f"{checkpoint.name}: luma and chroma in vae/config.json must be 1 to {PIXELS_PER_LATENT}")
    return Resampling(config["luma"], config["chroma"])


@functools.lru_cache(64)
def _matrices(latents: int, side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Along one axis: bicubic enlargement to pixels, and the reduction that undoes it exactly."""
    samples = torch.eye(latents * side, dtype=torch.float64)[None, None]
    enlarge = F.interpolate(samples, (latents * PIXELS_PER_LATENT, latents * side), mode="bicubic")[0, 0]
    return enlarge.float().to(device), torch.linalg.pinv(enlarge).float().to(device)


class ResamplingCodec(Codec):
    """A latent holds its four frames side by side. A video's first frame fills all four places."""

    def __init__(self, resampling: Resampling) -> None:
        super().__init__()
        self._sides = resampling.sides

    def encode(self, video: Tensor, state: State | None = None) -> Tensor:
        rows, columns = (size // PIXELS_PER_LATENT for size in video.shape[3:])
        parts = []
        colours = torch.tensordot(_PLANES_FROM_RGB.to(video), video, ([1], [1]))
        holes = _HOLE * (video.amax(1) <= -1).to(colours)
        for plane, side in zip((*colours, holes), self._sides, strict=True):
            down, across = (_matrices(count, side, video.device)[1] for count in (rows, columns))
            parts.append(F.pixel_unshuffle((down @ (plane @ across.T))[:, :, None], side))
        frames = torch.cat(parts, dim=2).float()
        if not state:
            frames = torch.cat([frames[:, :1]] * (FRAMES_PER_LATENT - 1) + [frames], dim=1)
        if state is not None:
            state[:] = [True]
        return frames.unflatten(1, (-1, FRAMES_PER_LATENT)).flatten(2, 3).transpose(1, 2)

    def decode_one(self, latent: Tensor, state: State) -> Tensor:
        frames = latent[:, :, 0].unflatten(1, (FRAMES_PER_LATENT, -1))
        frames = frames if state else frames.mean(1, keepdim=True)
        state[:] = [True]
        planes = []
        for part, side in zip(frames.split([side**2 for side in self._sides], dim=2), self._sides[:3], strict=False):
            down, across = (_matrices(count, side, latent.device)[0] for count in latent.shape[3:])
            planes.append(down @ F.pixel_shuffle(part, side)[:, :, 0] @ across.T)
        colours = _PLANES_FROM_RGB.inverse().to(latent)
        return torch.tensordot(colours, torch.stack(planes), 1).transpose(0, 1).float()

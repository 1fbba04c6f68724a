"""Who attends to whom: a whole clip, a block-causal clip, or one block against a bounded cache.

Queries, keys and values are (batch, latent frames, tokens a frame, heads, head width).
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Takes the layer's number, then queries, keys and values."""


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    heads_first = (tensor.flatten(1, -3).transpose(1, 2) for tensor in (query, key, value))
    return F.scaled_dot_product_attention(*heads_first).transpose(1, 2).reshape(query.shape).contiguous()


def full_attention(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return attend(query, key, value)


def _axis_widths(head_width: int) -> tuple[int, int]:
    """The channels that Wan's rotary embedding gives to time, and to each image axis."""
    space = 2 * (head_width // 6)
    return head_width - 2 * space, space


def _angles(positions: Tensor, channels: int) -> Tensor:
    exponents = torch.arange(0, channels, 2, dtype=torch.float64, device=positions.device) / channels
    return positions.double()[:, None] * 10000.0**-exponents


def rotation(times: Tensor, rows: int, columns: int, head_width: int) -> tuple[Tensor, Tensor]:
    """Cosines and sines for frames at `times`. diffusers' table ends at 1,024 frames, and a stream does not."""
    time, space = _axis_widths(head_width)
    axes = [
        _angles(times, time)[:, None, None],
        _angles(torch.arange(rows, device=times.device), space)[None, :, None],
        _angles(torch.arange(columns, device=times.device), space)[None, None, :],
    ]
    angles = torch.cat([axis.expand(len(times), rows, columns, -1) for axis in axes], dim=-1).flatten(1, 2)[:, :, None]
    return angles.cos().float(), angles.sin().float()


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    real, imaginary = heads.float().unflatten(-1, (-1, 2)).unbind(-1)
    turned = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)
    return turned.flatten(-2).type_as(heads)


def _delayed(key: Tensor, frames: int) -> Tensor:
    """Keys as they would be if their frame came `frames` later."""
    time, _ = _axis_widths(key.shape[-1])
    angles = _angles(torch.full((1,), frames, device=key.device), time)[0]
    return torch.cat([rotate(key[..., :time], angles.cos().float(), angles.sin().float()), key[..., time:]], dim=-1)


@dataclass(frozen=True)
class BlockCausal:
    """A whole clip in one pass, seeing what a stream would see.

    Frame 0 is the anchor and sees only itself. Each later block of `chunk` frames sees itself, `history` blocks before
    it, and the anchor, which is moved up to just before those, so that no distance grows with the stream's length.
    """

    chunk: int
    history: int

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        blocks = [attend(query[:, :1], key[:, :1], value[:, :1])]
        for start in range(1, query.shape[1], self.chunk):
            oldest = max(1, start - self.history * self.chunk)
            end = start + self.chunk
            keys = torch.cat([_delayed(key[:, :1], oldest - 1), key[:, oldest:end]], dim=1)
            values = torch.cat([value[:, :1], value[:, oldest:end]], dim=1)
            blocks.append(attend(query[:, start:end], keys, values))
        return torch.cat(blocks, dim=1)


class KeyValueCache:
    """`BlockCausal`, one block at a time: the anchor, then a ring of earlier blocks.

    `anchor`, `read` and `write` are each an `Attention`. The buffers never move or grow, so a CUDA graph can read them.
    """

    def __init__(self, pattern: BlockCausal, layers: int) -> None:
        self.pattern, self.layers = pattern, layers
        self.blocks = 0
        self._keys = self._values = self._anchor_keys = torch.empty(0)

    @property
    def position(self) -> int:
        """The time, in latent frames, of the block being generated."""
        return 1 + self.blocks * self.pattern.chunk

    @property
    def full(self) -> bool:
        return self.blocks >= self.pattern.history

    @property
    def _forgotten(self) -> int:
        return max(0, self.blocks - self.pattern.history) * self.pattern.chunk

    def anchor(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """For a pass over the anchor frame alone, which sets or replaces the anchor."""
        if not self._keys.numel():
            shape = (self.layers, len(key), 1 + self.pattern.history * self.pattern.chunk, *key.shape[2:])
            self._keys, self._values = key.new_empty(shape), key.new_empty(shape)
            self._anchor_keys = key.new_empty((self.layers, *key.shape))
        self._anchor_keys[layer] = key
        self._keys[layer, :, :1], self._values[layer, :, :1] = _delayed(key, self._forgotten), value
        return attend(query, key, value)

    def read(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys = torch.cat([self._keys[layer, :, : self.position], key], dim=1)
        return attend(query, keys, torch.cat([self._values[layer, :, : self.position], value], dim=1))

    def write(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """For the pass over a finished block, which takes the place of the oldest. Follow it with `advance`."""
        attended = self.read(layer, query, key, value)
        start = 1 + self.blocks % self.pattern.history * self.pattern.chunk
        slot = slice(start, start + self.pattern.chunk)
        self._keys[layer, :, slot], self._values[layer, :, slot] = key, value
        return attended

    def advance(self) -> None:
        self.blocks += 1
        if self._forgotten:
            self._keys[:, :, :1] = _delayed(self._anchor_keys, self._forgotten)

"""The two heads on the frozen backbone, and how they are stored."""

import os
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from reindrive_generator.vace.checkpoint import check_keys, read_json, read_tensors
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.yaml_files import Version1, YamlModel, validated

CARD_FILE = "preference.json"
WEIGHTS_FILE = "preference.safetensors"


class PreferenceCard(YamlModel):
    format_version: Version1 = 1
    backbone: str
    side: int
    """Of the square that a crop is stretched to."""
    layers: int | None = None
    """See `Backbone`."""
    width: int
    """Of the backbone's vectors."""
    hidden: int


def _head(inputs: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(inputs, hidden), nn.LayerNorm(hidden), nn.GELU(), nn.Dropout(0.1)),
        *(nn.Linear(hidden, hidden // 2), nn.LayerNorm(hidden // 2), nn.GELU()),
        nn.Linear(hidden // 2, 1),
    )


class Heads(nn.Module):
    """They take the backbone's (..., width) vectors. A logit's sigmoid is the chance that the first crop is better."""

    def __init__(self, card: PreferenceCard) -> None:
        super().__init__()
        self.card = card
        self.pairwise = _head(2 * card.width, card.hidden)
        # It starts by seeing only how the two crops differ. With few vehicles, it would otherwise learn those by heart.
        layer = next(self.pairwise.children())
        first, second = layer.get_parameter("weight").data.chunk(2, dim=1)
        second.copy_(-first)
        nn.init.zeros_(layer.get_parameter("bias"))
        self.pointwise = _head(card.width, card.hidden)

    def _ordered(self, first: Tensor, second: Tensor) -> Tensor:
        return self.pairwise(torch.cat(torch.broadcast_tensors(first, second), dim=-1))[..., 0].float()

    def pairwise_logit(self, first: Tensor, second: Tensor) -> Tensor:
        """Equation 2."""
        return (self._ordered(first, second) - self._ordered(second, first)) / 2

    def all_pairs(self, group: Tensor) -> Tensor:
        """Equation 2's chances, (units, N, N), for (units, N, width) vectors. Each order is run once."""
        scores = torch.cat([self._ordered(part[:, :, None], part[:, None]) for part in group.split(32)])
        return ((scores - scores.mT) / 2).sigmoid()

    def score(self, vectors: Tensor) -> Tensor:
        """The pointwise baseline's, from 0 to 1."""
        return self.pointwise(vectors)[..., 0].float().sigmoid()

    def pointwise_logit(self, first: Tensor, second: Tensor) -> Tensor:
        """Equation 5."""
        return self.score(first) - self.score(second)

    def save(self, folder: Path) -> None:
        save_file(self.state_dict(), folder / WEIGHTS_FILE)
        (folder / CARD_FILE).write_text(self.card.model_dump_json(indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Heads":
        card, weights = Path(folder) / CARD_FILE, Path(folder) / WEIGHTS_FILE
        if not card.is_file():
            raise InputError(f"{folder}: has no {CARD_FILE}. Give the folder that `reindrive train preference` wrote")
        heads = cls(validated(read_json(card), PreferenceCard, str(card)))
        tensors = read_tensors(weights)
        check_keys(weights, tensors, heads.state_dict())
        heads.load_state_dict(tensors)
        return heads.eval().requires_grad_(False)

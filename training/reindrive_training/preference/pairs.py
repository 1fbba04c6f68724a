"""Ordered pairs of crops, without labels: a vehicle looks worse the fewer of its frames have their conditions."""

from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from reindrive_generator.vace.conditioning import stretch
from reindrive_scene.geometry import Array
from reindrive_training.core.run import draw_seed
from reindrive_training.data.clips import OR_NONE, VehicleBox
from reindrive_training.data.footage import Footage, Reel
from reindrive_training.data.redrawing import REDRAWN, lot
from reindrive_training.features import DEFAULT_BACKBONE, Backbone
from reindrive_training.preference import augment
from reindrive_training.trainable.base import GeneratorSettings, TrainableGenerator
from reindrive_training.vehicles import PAPER_DETECTOR, VehicleFinder, at_most

INTERVALS = (1, 2, 4)
KINDS = ("plain", "degraded", "adversarial", "sharper", "blurred", "photograph", "sharpened", "softer")
"""Two are never trained on, and bend nothing. In `sharper` the better crop is blurred and the worse sharpened, and in
`softer` the reverse. A model that judges by sharpness alone passes one and fails the other."""
_AUGMENTATIONS: dict[str, augment.Augmentation] = {
    "degraded": augment.both_degraded,
    "adversarial": augment.adversarial,
    "sharper": augment.sharpness_swapped,
    "softer": lambda better, worse, random: augment.sharpness_swapped(worse, better, random)[::-1],
}


class PairSettings(GeneratorSettings):
    """Those that the pairs depend on."""

    clips: int = Field(1000, ge=1, le=1_000_000)
    crops_per_clip: int = Field(64, ge=0)
    """Vehicle boxes taken from a clip; 0 takes all."""
    augmented_pairs: int = Field(4, ge=0, le=100)
    """For each box, besides its plain ones."""
    blurred_pairs: int = Field(0, ge=0, le=100)
    """For each box: its best crop beside itself, blurred. Without them, `adversarial` pairs teach that blur is good."""
    sharpened_pairs: int = Field(0, ge=0, le=100)
    """The same, oversharpened. Without them, `blurred_pairs` teach that the sharper crop is the better."""
    photograph_pairs: int = Field(0, ge=0, le=100)
    """How many times each box's photograph counts as better than its best crop. No other pair shows a real vehicle."""
    turned: float = Field(0.0, ge=0, le=0.5)
    """As in SFT."""
    inserted: bool = False
    """Half of the clips show vehicles as a scenario would insert them."""
    every_frame: bool = True
    """Otherwise two versions are paired only at frames where one has a pseudo-image and the other has none."""
    sampling_steps: int = Field(20, ge=1, le=1000)
    detector: str = PAPER_DETECTOR
    backbone: str = DEFAULT_BACKBONE
    side: int = Field(224, ge=16, le=1024)
    layers: Annotated[Annotated[int, Field(ge=1)] | None, OR_NONE] = None


@dataclass
class Pairs:
    crops: list[Array] = field(default_factory=list)
    rows: list[tuple[int, int, int, int, int]] = field(default_factory=list)
    """The better crop, the worse, the kind, whether it is held out, and a number for the vehicle."""

    def add_box(
        self,
        crops: list[Array],
        orders: list[tuple[int, int]],
        vehicle: int,
        held: bool,
        extra: int,
        random: np.random.Generator,
    ) -> None:
        """`crops` show one box at each of the `INTERVALS`, and `orders` say which of them to pair."""
        first = len(self.crops)
        self.crops += crops
        self.rows += [(first + better, first + worse, 0, held, vehicle) for better, worse in orders]
        for kind in [KINDS[1 + index % 2] for index in range(extra)] + ["sharper", "softer"] * held:
            chosen = [crops[index] for index in orders[random.integers(len(orders))]]
            better, worse = _AUGMENTATIONS[kind](chosen[0], chosen[1], random)
            if kind != "sharper" or augment.sharpness(worse) > augment.sharpness(better):
                self.rows.append((len(self.crops), len(self.crops) + 1, KINDS.index(kind), held, vehicle))
                self.crops += [better, worse]

    def add_spoilt(self, crop: Array, kinds: list[str], vehicle: int, held: bool, random: np.random.Generator) -> None:
        """Pair `crop` with a copy of each of the `kinds`, which are `blurred` or `sharpened`."""
        first = len(self.crops)
        self.crops += [crop] * bool(kinds)
        for kind in kinds:
            spoil = partial(augment.gaussian_blur, random=random) if kind == "blurred" else augment.unsharp_mask
            self.rows.append((first, len(self.crops), KINDS.index(kind), held, vehicle))
            self.crops.append(spoil(crop, random.uniform(0.2, 0.7)))


@dataclass
class PairMaker:
    settings: PairSettings
    footage: Footage
    policy: TrainableGenerator
    finder: VehicleFinder
    backbone: Backbone

    def _is_held_out(self, reel: Reel, vehicle: str) -> bool:
        if self.footage.split_by_log:
            return reel in self.footage.held_out
        return lot(vehicle) < self.settings.held_out

    def _orders(self, box: VehicleBox, videos: list[Array]) -> list[tuple[int, int]]:
        shown = [box.frame % interval == 0 for interval in INTERVALS]
        # The first frame has a latent of its own, and its conditions in every version.
        anyway = self.settings.every_frame and box.frame > 0
        return [
            (i, j)
            for i, j in combinations(range(len(INTERVALS)), 2)
            if (anyway or shown[i] != shown[j]) and not np.array_equal(box.cut(videos[i]), box.cut(videos[j]))
        ]

    def _add_clip(self, pairs: Pairs, random: np.random.Generator) -> None:
        settings, policy = self.settings, self.policy
        reel, take = self.footage.draw(self.footage.training + self.footage.held_out, random)
        clip = take.clip(settings.crop)
        seed = draw_seed(random)
        videos = [policy.generate(clip, seed, steps=settings.sampling_steps, every=k) for k in INTERVALS]
        boxes = [box for box in self.finder(videos[0], clip) if self._orders(box, videos)]
        # A box of no known vehicle might show one that is held out.
        boxes = [box for box in boxes if box.actor or self.footage.split_by_log]
        for box in at_most(boxes, settings.crops_per_clip, random):
            crops = [stretch(box.cut(video), (settings.side, settings.side)) for video in videos]
            vehicle = f"{reel.log}/{box.actor.removeprefix(REDRAWN)}"
            held = self._is_held_out(reel, vehicle)
            number = int(lot(vehicle) * 2**48)
            pairs.add_box(crops, self._orders(box, videos), number, held, settings.augmented_pairs, random)
            if count := settings.photograph_pairs:
                first = len(pairs.crops)
                pairs.crops += [stretch(box.cut(clip.recorded), (settings.side, settings.side)), crops[0]]
                pairs.rows += [(first, first + 1, KINDS.index("photograph"), held, number)] * count
            spoilt = ["blurred"] * settings.blurred_pairs + ["sharpened"] * settings.sharpened_pairs
            pairs.add_spoilt(crops[0], spoilt, number, held, random)

    def __call__(self, randoms: list[np.random.Generator]) -> dict[str, Tensor]:
        """The pairs of one clip for each source of randomness: their crops' vectors, and their rows."""
        pairs = Pairs()
        for random in randoms:
            self._add_clip(pairs, random)
        if not pairs.rows:
            return {}
        return {"vectors": self.backbone(pairs.crops).half().cpu(), "rows": torch.tensor(pairs.rows)}

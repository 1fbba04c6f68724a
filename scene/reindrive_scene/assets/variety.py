"""What a seed chooses: paint, clothes and number plates."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from reindrive_scene.state import Rgb

_Item = TypeVar("_Item")

COLOURS: dict[str, Rgb] = {
    "white": (205, 206, 204),
    "blue": (42, 66, 122),
    "silver": (152, 156, 162),
    "red": (140, 28, 30),
    "grey": (92, 96, 102),
    "beige": (160, 146, 120),
    "black": (32, 33, 37),
    "green": (42, 76, 58),
    "maroon": (78, 28, 36),
    "navy": (28, 38, 70),
    "brown": (88, 66, 50),
    "orange": (200, 96, 30),
    "yellow": (208, 174, 44),
}
PAINTS = (
    *(COLOURS["white"], (48, 62, 96), COLOURS["silver"], (116, 36, 38), COLOURS["grey"], COLOURS["beige"]),
    *(COLOURS["black"], (44, 64, 54), (186, 184, 176), (72, 34, 40), (104, 122, 142), (58, 62, 68), (80, 66, 54)),
    *((32, 40, 62), (124, 124, 122), (62, 94, 136), (126, 76, 46), (96, 104, 88), (54, 86, 90), (122, 106, 92)),
)
"""What traffic is painted in, unless a colour is asked for."""
_GOLDEN = 2654435769
"""2**32 over the golden ratio, whose multiples fall as far from one another as they can."""


def seed_of(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def is_plain(paint: Rgb) -> bool:
    return max(paint) - min(paint) < 15


def commonness(paint: Rgb | None) -> int:
    """Most traffic is white, grey or black, and most of the rest blue or red. None is a vehicle's own paint."""
    if paint is None or is_plain(paint):
        return 8
    red, green, blue = paint
    return int(blue > green + 15 or red > 3 * green)


class LookShare(NamedTuple):
    """The part of all looks that inserted actors may have, so that a dataset's splits share none."""

    start: float = 0.0
    stop: float = 1.0

    def holds(self, name: str) -> bool:
        return self.start <= seed_of(name) * _GOLDEN % 2**32 / 2**32 < self.stop

    def of(self, colours: Sequence[Rgb]) -> Sequence[Rgb]:
        first = min(round(self.start * len(colours)), len(colours) - 1)
        return colours[first : max(round(self.stop * len(colours)), first + 1)]


ALL_LOOKS = LookShare()


class Variety:
    """The choices of one seed. Each has a purpose, and does not depend on which others were made."""

    def __init__(self, seed: int, share: LookShare = ALL_LOOKS) -> None:
        self._seed, self._share = int(seed) % 2**64, share

    def pick(self, purpose: str, choices: Sequence[_Item]) -> _Item:
        return choices[int(self._random(purpose).integers(len(choices)))]

    def in_turn(self, choices: Sequence[_Item]) -> _Item:
        """Seeds in a row get different ones, and go through them all about evenly."""
        return choices[self._seed * _GOLDEN % 2**32 * len(choices) >> 32]

    def base_colour(self, colours: Sequence[Rgb]) -> Rgb:
        """One of its share of these. The actors of a scenario have seeds in a row, so they differ in it."""
        return self.in_turn(self._share.of(colours))

    def main_colour(self, colours: Sequence[Rgb]) -> Rgb:
        """A shade of the `base_colour`."""
        random = self._random("shade")
        shade = np.multiply(self.base_colour(colours), random.uniform(0.88, 1.12)) + random.uniform(-3, 3, 3)
        red, green, blue = np.clip(shade, 0, 255).astype(int).tolist()
        return red, green, blue

    def plate(self) -> str:
        random = self._random("plate")
        letters = "".join(random.choice(list("ABCDEFGHKLNPRSTUVXZ"), 4))
        return f"{letters[:2]} {letters[2:]} {random.integers(100, 1000)}"

    def _random(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self._seed, seed_of(purpose)])

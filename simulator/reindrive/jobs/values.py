"""A value in a job: fixed, swept, or drawn afresh for each seed."""

import hashlib
import math
import struct
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from reindrive_scene.support.yaml_files import YamlModel

Scalar = str | bool | int | float
MAX_RUNS = 2_000_000
_Number = Annotated[float, Field(ge=-1e15, le=1e15)]


class Values(YamlModel):
    """Written as one value, a list, or one of the forms below."""

    each: Annotated[list[Scalar], Field(min_length=1)] | None = None
    range: tuple[_Number, _Number, Annotated[_Number, Field(gt=0)]] | None = None
    """The first value, the last, and the step, which is 1 if it is left out."""
    uniform: tuple[_Number, _Number] | None = None
    normal: tuple[_Number, Annotated[_Number, Field(ge=0)]] | None = None
    """The mean and the standard deviation."""
    choice: Annotated[list[Scalar], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            values = list(given) if isinstance(given, list | tuple | range) else [given]
            if not values or not all(isinstance(value, Scalar) for value in values):
                raise ValueError("give one value, a list of values, or a form such as {range: [0, 9]}")
            return {"each": values}
        if isinstance(given.get("range"), list | tuple) and len(given["range"]) == 2:
            return given | {"range": [*given["range"], 1]}
        return given

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(value is not None for value in vars(self).values()) != 1:
            raise ValueError("give exactly one of range, uniform, normal and choice")
        if (ends := self.range or self.uniform) and ends[0] > ends[1]:
            raise ValueError(f"its first value ({ends[0]:g}) is above its last ({ends[1]:g})")
        if self.range and (self.range[1] - self.range[0]) / self.range[2] >= MAX_RUNS:
            raise ValueError(f"the range has more than {MAX_RUNS} values")
        return self

    @property
    def is_drawn(self) -> bool:
        return self.each is None and self.range is None

    @property
    def count(self) -> int:
        if self.range is None:
            return len(self.each or [None])
        first, last, step = (Decimal(repr(number)) for number in self.range)
        return int((last - first) / step) + 1

    def swept(self) -> Sequence["Scalar | Values"]:
        """The values that each make a run. One that is drawn stands for itself."""
        if self.range is None:
            return self.each or [self]
        return [self._step(place) for place in range(self.count)]

    @property
    def examples(self) -> Sequence[Scalar]:
        """Every value that is written out, or else the ends of its range, or its mean."""
        if self.range:
            return [self._step(0), self._step(self.count - 1)]
        return self.each or self.choice or self.uniform or (self.normal or ())[:1]

    def _step(self, place: int) -> int | float:
        """In decimal, so that steps of 0.1 give 0.3 and reach the end."""
        assert self.range is not None
        first, _, step = (Decimal(repr(number)) for number in self.range)
        return _whole_if_possible(float(first + place * step))

    def draw(self, key: str) -> Scalar:
        """The same for the same key, everywhere."""
        words = struct.unpack("<QQ", hashlib.blake2b(key.encode(), digest_size=16).digest())
        share, other = (words[0] >> 11) / 2**53, (words[1] >> 11) / 2**53
        if self.choice:
            return self.choice[int(share * len(self.choice))]
        if self.uniform:
            return float(f"{self.uniform[0] + share * (self.uniform[1] - self.uniform[0]):.9g}")
        assert self.normal is not None
        deviate = math.sqrt(-2 * math.log(1 - share)) * math.cos(math.tau * other)
        return float(f"{self.normal[0] + self.normal[1] * deviate:.9g}")

    def check_numbers(self, low: float, high: float, *, whole: bool = False) -> Self:
        """For a validator: every value that is written out must be such a number."""
        if whole and self.is_drawn:
            raise ValueError("give a list, or a range such as {range: [0, 9]}")
        for value in (*(self.each or self.choice or ()), *(self.range or self.uniform or ())[:2]):
            try:
                number = float(value)
            except ValueError:
                number = math.nan
            if not low <= number <= high or (whole and number % 1):
                kind = "whole number" if whole else "number"
                raise ValueError(f"{value!r} is not a {kind} from {low:g} to {high:g}")
        if whole and self.range and self.range[2] % 1:
            raise ValueError("the range's step must be a whole number")
        return self


def _whole_if_possible(number: float) -> int | float:
    return int(number) if number.is_integer() else number

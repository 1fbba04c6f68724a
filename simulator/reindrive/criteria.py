"""A user's own pass criteria, such as `min_gap >= 1`."""

import operator
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from reindrive_scene.support.errors import suggestion

MEASURES = (
    *("min_gap", "final_gap", "min_time_to_collision", "impact_speed", "speed_reduction", "final_speed"),
    *("progress", "comfort", "neuroncap", "hd_score", "max_braking", "max_lateral_acceleration", "max_jerk"),
)
COLLISION_MEASURES = ("impact_speed", "speed_reduction")
"""A criterion on one of these accepts a collision with the scenario's actors, if it is mild enough."""
_OPERATORS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_FORM = re.compile(r"\s*([A-Za-z_-]+)\s*(<=|>=|<|>)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*")


@dataclass(frozen=True)
class Criterion:
    measure: str
    sign: str
    limit: float

    @staticmethod
    def parse(text: str) -> "Criterion":
        match = _FORM.fullmatch(text.replace("\u2264", "<=").replace("\u2265", ">="))
        if not match:
            raise ValueError(f"write it as a score, one of < <= > >= and a number with no unit, not {text[:60]!r}")
        measure = match[1].lower().replace("-", "_")
        if measure not in MEASURES:
            raise ValueError(f"there is no score {match[1]!r}. {suggestion(measure, MEASURES)}")
        return Criterion(measure, match[2], float(match[3]))

    def is_met_by(self, value: float) -> bool:
        return bool(_OPERATORS[self.sign](value, self.limit))

    def __str__(self) -> str:
        return f"{self.measure} {self.sign} {self.limit:.10g}"


CriterionText = Annotated[str, AfterValidator(lambda text: str(Criterion.parse(text)))]

"""Parameter distributions. Permutations are computed from their index, never listed."""

import math
import random
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from reindrive_scenarios.expressions import as_text
from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.scenario import ParameterValue

Assignment = Mapping[str, ParameterValue]
_Axis = tuple[int, Callable[[int], Assignment]]
_Draw = Callable[[random.Random], ParameterValue]
_LISTED, _COMPARED = 50, 1000


class Distribution(Sequence[Assignment]):
    def __init__(self, node: Node, count: int) -> None:
        if not 0 < count <= sys.maxsize:
            raise node.fault("has no permutations" if count <= 0 else "has more permutations than can be counted")
        self.scenario_file = node.need("ScenarioFile")
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._count)[index]
        return [self._permutation(i) for i in chosen] if isinstance(chosen, range) else self._permutation(chosen)

    def varied(self, index: int) -> str:
        """A permutation's values, without those that all the others share."""
        values = self._permutation(index)
        return ", ".join(f"{name}={as_text(value)}" for name, value in values.items() if name not in self._constants)

    def listing(self) -> str:
        """A line for each permutation, or for some that are spread over them all."""
        shown = min(self._count, _LISTED)
        indices = [place * (self._count - 1) // max(shown - 1, 1) for place in range(shown)]
        head = "They are:" if shown == self._count else "Among them are:"
        return "\n".join([head, *(f"  {index}: {self.varied(index)}" for index in indices)])

    @cached_property
    def _constants(self) -> set[str]:
        return set()

    @abstractmethod
    def _permutation(self, index: int) -> Assignment: ...


class _Deterministic(Distribution):
    """Every combination, with the last distribution of the file changing fastest."""

    def __init__(self, node: Node, definition: Node) -> None:
        self._axes = [_axis(child) for child in definition.all()]
        super().__init__(node, math.prod(count for count, _ in self._axes))

    @cached_property
    def _constants(self) -> set[str]:
        return {
            name
            for count, values in self._axes
            for name, value in values(0).items()
            if count <= _COMPARED and all(values(digit).get(name) == value for digit in range(count))
        }

    def _permutation(self, index: int) -> Assignment:
        parts = []
        for count, values in reversed(self._axes):
            index, digit = divmod(index, count)
            parts.append(values(digit))
        return {name: value for part in reversed(parts) for name, value in part.items()}


class _Stochastic(Distribution):
    def __init__(self, node: Node, definition: Node, seed: int) -> None:
        super().__init__(node, definition.integer("numberOfTestRuns"))
        self._seed = f"{definition.number('randomSeed', 0.0)}/{seed}"
        self._draws = {child.name("parameterName"): _draw(child) for child in definition.all("StochasticDistribution")}

    def _permutation(self, index: int) -> Assignment:
        generator = random.Random(f"{self._seed}/{index}")
        return {name: draw(generator) for name, draw in self._draws.items()}


def read_distribution(path: Path, *, seed: int = 0, root: Node | None = None) -> Distribution | None:
    """The file's distribution, or None if it is another kind of file."""
    node = (root or Node.read(path)).find("ParameterValueDistribution")
    if node is None:
        return None
    if stochastic := node.find("Stochastic"):
        return _Stochastic(node, stochastic, seed)
    return _Deterministic(node, node.need("Deterministic"))


def _literal(node: Node) -> str:
    """A value as written: an expression in it belongs to the scenario's scope."""
    text = node.element.get("value")
    return node.text("value") if text is None else text


def _limits(node: Node) -> tuple[float, float]:
    low, high = node.number("lowerLimit"), node.number("upperLimit")
    if low > high:
        raise node.fault(f"has a lowerLimit of {low:g}, above its upperLimit of {high:g}")
    return low, high


def _refuse_user_defined(node: Node) -> None:
    if node.tag == "UserDefinedDistribution":
        raise node.fault("is not supported: its meaning is private to the tool that wrote it")


def _axis(node: Node) -> _Axis:
    if node.tag == "DeterministicMultiParameterDistribution":
        sets = [
            {assignment.name("parameterRef"): _literal(assignment) for assignment in values.all("ParameterAssignment")}
            for values in node.all("ValueSetDistribution/ParameterValueSet")
        ]
        return len(sets), sets.__getitem__
    if node.tag != "DeterministicSingleParameterDistribution":
        raise node.unknown(["DeterministicSingleParameterDistribution", "DeterministicMultiParameterDistribution"])
    name = node.name("parameterName")
    kind = node.one_of(("DistributionSet", "DistributionRange", "UserDefinedDistribution"))
    _refuse_user_defined(kind)
    if kind.tag == "DistributionSet":
        elements = [_literal(element) for element in kind.all("Element")]
        return len(elements), lambda index: {name: elements[index]}
    # In decimal, so that steps of 0.1 give 0.3 and reach the upper limit.
    low, high, step = (Decimal(repr(x)) for x in (*_limits(kind.need("Range")), kind.number("stepWidth")))
    if step <= 0:
        raise kind.fault(f"has a stepWidth of {step}, which must be above zero")
    return int((high - low) / step + Decimal("1e-6")) + 1, lambda index: {name: float(low + index * step)}


def _weights(parent: Node, items: list[Node]) -> list[float]:
    weights = [item.amount("weight") for item in items]
    if not sum(weights):
        raise parent.fault("has nothing with a weight above zero")
    return weights


def _draw(parent: Node) -> _Draw:
    kinds = ("Uniform", "Normal", "LogNormal", "Poisson", "UserDefined")
    node = parent.one_of(["ProbabilityDistributionSet", "Histogram", *(f"{kind}Distribution" for kind in kinds)])
    _refuse_user_defined(node)
    if node.tag == "ProbabilityDistributionSet":
        elements = list(node.all("Element"))
        values, weights = [_literal(element) for element in elements], _weights(node, elements)
        return lambda generator: generator.choices(values, weights)[0]
    if node.tag == "Histogram":
        bins = list(node.all("Bin"))
        ranges, weights = [_limits(item.need("Range")) for item in bins], _weights(node, bins)
        return lambda generator: generator.uniform(*generator.choices(ranges, weights)[0])
    if node.tag == "UniformDistribution":
        low, high = _limits(node.need("Range"))
        return lambda generator: generator.uniform(low, high)
    low, high = _limits(bounds) if (bounds := node.find("Range")) else (-math.inf, math.inf)
    if node.tag == "PoissonDistribution":
        return _poisson(node, low, high)
    mean, variance = node.number("expectedValue"), node.amount("variance")
    if node.tag == "NormalDistribution":
        return _truncated_normal(mean, math.sqrt(variance), low, high)
    if mean < 1e-12 or high <= 0:
        raise node.fault("needs an expectedValue and a range above zero")
    spread = math.log1p(variance / mean**2)
    log_low = math.log(low) if low > 0 else -math.inf
    logarithm = _truncated_normal(math.log(mean) - spread / 2, math.sqrt(spread), log_low, math.log(high))
    return lambda generator: min(max(math.exp(logarithm(generator)), low), high)


def _truncated_normal(mean: float, deviation: float, low: float, high: float) -> Callable[[random.Random], float]:
    normal = NormalDist(mean, max(deviation, 1e-300))
    shares = normal.cdf(low), normal.cdf(high)

    def draw(generator: random.Random) -> float:
        share = min(max(generator.uniform(*shares), 1e-300), 1 - 1e-16)
        return min(max(normal.inv_cdf(share), low), high)

    return draw


def _poisson(node: Node, low: float, high: float) -> _Draw:
    mean = node.number("expectedValue")
    if not 0 < mean <= 1e6:
        raise node.fault("needs an expectedValue above zero, and at most a million")
    reach = 12 * math.sqrt(mean) + 20
    counts = range(math.ceil(max(low, mean - reach, 0)), math.floor(min(high, mean + reach)) + 1)
    if not counts:
        raise node.fault("has a range that holds no likely whole number")
    logarithms = np.array([count * math.log(mean) - math.lgamma(count + 1) for count in counts])
    cumulative = np.exp(logarithms - logarithms.max()).cumsum().tolist()
    return lambda generator: generator.choices(counts, cum_weights=cumulative)[0]

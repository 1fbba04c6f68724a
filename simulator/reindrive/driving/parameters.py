"""An episode's parameter values, by which results are named, filtered and laid out in a grid."""

import functools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from reindrive.spec import RunSpec
from reindrive_bridge.user_classes import value_of
from reindrive_scenarios.playback import load_permutations
from reindrive_scenarios.scenario import ParameterValue
from reindrive_scene.support.errors import InputError

Values = dict[str, ParameterValue]

_PROBES = 64
_STRIDE = 2_147_483_647
"""A large prime, so that a few permutations differ in every parameter that varies."""


def parameters_of(spec: RunSpec, drawn: Mapping[str, ParameterValue] | None = None) -> tuple[Values, str]:
    """All that the request settles, and in a few words those that set it apart from others of its scenario and seed.

    `drawn` are the values that staging a corner case took from the seed.
    """
    permutation, varying = _permutation(spec)
    chosen: Values = dict(spec.parameters)
    if spec.shift:
        chosen["shift"] = spec.shift
    if spec.ego_speed is not None:
        chosen["ego_speed"] = spec.ego_speed
    if spec.weather:
        chosen |= spec.weather.model_dump(exclude_defaults=True)
    values = {name: _typed(value) for name, value in {**(drawn or {}), **permutation, **chosen}.items()}
    shown = {name: values[name] for name in [*varying, *chosen]}
    return values, variant_text(shown)


def variant_text(values: Mapping[str, ParameterValue]) -> str:
    return ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}" for name, value in values.items()
    )


def _permutation(spec: RunSpec) -> tuple[Mapping[str, ParameterValue], list[str]]:
    """A distribution's values, and the names of those that differ between its permutations."""
    path = Path(spec.source)
    if path.suffix.lower() != ".xosc":
        return {}, []
    try:
        permutations, varying = _distribution(path.absolute(), os.stat(path).st_mtime_ns, spec.seed)
        permutation = permutations[spec.index or 0]
    except (InputError, OSError, IndexError):  # The episode's own reason says what is wrong with the file.
        return ({}, []) if spec.index is None else ({"index": spec.index}, ["index"])
    return permutation, [name for name in permutation if name in varying]


@functools.lru_cache(maxsize=64)
def _distribution(path: Path, _modified: int, seed: int) -> tuple[Sequence[Mapping[str, ParameterValue]], set[str]]:
    permutations = load_permutations(path, seed=seed)
    count = len(permutations)
    probes = [permutations[number * _STRIDE % count] for number in range(min(count, _PROBES))]
    probes += [permutations[number * (count - 1) // _PROBES] for number in range(_PROBES + 1)]
    names = {name for probe in probes for name in probe}
    return permutations, {name for name in names if len({probe.get(name) for probe in probes}) > 1}


def _typed(value: ParameterValue) -> ParameterValue:
    """Files and the command line give numbers as text."""
    parsed = value_of(value.strip()) if isinstance(value, str) else value
    return parsed if isinstance(parsed, int | float) and math.isfinite(parsed) else str(value)

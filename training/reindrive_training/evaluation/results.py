"""What every protocol takes and returns."""

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from statistics import fmean
from typing import Any

from reindrive_generator.generator import Generator
from reindrive_scene.geometry import Array

FORMAT_VERSION = 1
OnFrame = Callable[[int, int, Array], object]
"""Is given each generated image, after its clip's place in the list and its frame's number in the log."""


def summary(protocol: str, generator: Generator, seed: int, clips: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A metric's mean over the clips. It has none unless all have it: a mean over some would pass for the whole."""
    metrics = {}
    for name, first in clips[0]["metrics"].items():
        each = [clip["metrics"][name] for clip in clips]
        shared = [key for key in first if key != "model" and all(key in figures for figures in each)]
        missing = next((figures for figures in each if figures["value"] is None), None)
        metrics[name] = missing or {"model": first["model"]} | {key: fmean(one[key] for one in each) for key in shared}
    return {
        "format_version": FORMAT_VERSION,
        "reindrive": version("reindrivegen"),
        "protocol": protocol,
        "generator": generator.name,
        "seed": seed,
        "metrics": metrics,
        "clips": list(clips),
    }

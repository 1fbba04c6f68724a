"""The exit codes of `reindrive-carla`."""

from __future__ import annotations

from collections.abc import Collection
from enum import IntEnum


class LaunchOutcome(IntEnum):
    PASSED = 0
    FAILED = 1
    """A criterion failed, or the scenario timed out."""
    ERROR = 2
    """Nothing was measured: bad input, a crash, a refusal or a dead server."""
    LEFT_SCENE = 3


def worst(outcomes: Collection[LaunchOutcome]) -> LaunchOutcome:
    """One code for a run of several scenarios. A run in which none finished is an error."""
    order = (LaunchOutcome.ERROR, LaunchOutcome.FAILED, LaunchOutcome.LEFT_SCENE, LaunchOutcome.PASSED)
    return next((outcome for outcome in order if outcome in outcomes), LaunchOutcome.ERROR)

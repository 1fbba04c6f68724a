"""Telling a run that cannot happen from one that went wrong."""

from reindrive_scenarios.scenario import ConstraintError
from reindrive_scenarios.staging import FitError
from reindrive_scene.support.errors import InputError

NOT_APPLICABLE = (FitError, ConstraintError)
"""The scenario does not fit the scene, or its values break its own constraints. Neither is a failure."""


def reason_of(error: Exception) -> str:
    if isinstance(error, FitError):
        return error.reason
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"

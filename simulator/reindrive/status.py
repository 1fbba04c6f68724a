"""How a run turned out. Each word means the same in every file and command."""

from enum import StrEnum

from reindrive_scenarios.scenario import ConstraintError
from reindrive_scenarios.staging import FitError
from reindrive_scene.support.errors import InputError


class Status(StrEnum):
    PASSED = "passed"
    """The test took place, and the policy survived it."""
    FAILED = "failed"
    """The policy did something wrong."""
    INVALID = "invalid"
    """The episode was driven, and cannot be judged."""
    REFUSED = "refused"
    """Not run: the scenario cannot happen on this scene."""
    ERROR = "error"
    """Not finished, through no fault of the policy's."""
    DONE = "done"
    """A job's run wrote its clip or its episode. An episode also has one of the first three as its verdict."""


NOT_APPLICABLE = (FitError, ConstraintError)
"""The scenario does not fit the scene, or its values break its own constraints. Such a run is refused."""


def status_of(error: BaseException) -> Status:
    return Status.REFUSED if isinstance(error, NOT_APPLICABLE) else Status.ERROR


def reason_of(error: Exception) -> str:
    if isinstance(error, FitError):
        return error.reason
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"

"""The built-in policies. Like a user's, they know only their setup and their observations."""

from collections.abc import Callable
from typing import Any

from reindrive.driving.policies.brake import Brake
from reindrive.driving.policies.cruise import Cruise
from reindrive.driving.policies.detector import DetectorBrake
from reindrive.driving.policies.reference import Reference

BUILT_IN: dict[str, Callable[..., Any]] = {
    "cruise": Cruise,
    "brake": Brake,
    "detector": DetectorBrake,
    "reference": Reference,
}

"""What a vehicle's lamps and front wheels show of its motion."""

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scene.geometry import Array
from reindrive_scene.state import Lights

BRAKING = 1.0
"""The deceleration in m/s² above which brake lights are on. Coasting gives less."""
FLASH = (0.35, 0.35)
"""Seconds on and off, which is 86 flashes a minute."""
_STANDING = 0.3
_WHEELBASE = 0.6
"""As a share of the length."""
_FULL_LOCK = 0.55


def lights_of_motion(speed: float, deceleration: float, before: int) -> Lights:
    """A driver who has braked to a stop keeps a foot on the pedal, until the vehicle gathers speed."""
    holds = bool(before & Lights.BRAKE) and abs(speed) < _STANDING and deceleration > -0.1
    brake = Lights.BRAKE if deceleration > BRAKING or holds else Lights.NONE
    return brake | (Lights.REVERSE if speed < -_STANDING else Lights.NONE)


def switched(automatic: int, governed: int, lit: int) -> Lights:
    """The lights that a scenario governs are as it says, and the others follow the motion."""
    return Lights(int(automatic) & ~int(governed) | int(lit))


def is_flash_on(seconds: ArrayLike, on: float = FLASH[0], off: float = FLASH[1]) -> Array:
    """This long after a lamp began to flash."""
    return np.asarray((np.asarray(seconds) + 1e-6) % max(on + off, 1e-3) < on)


def steering_angle(length: float, speed: ArrayLike, yaw_rate: ArrayLike) -> Array:
    """Of a bicycle model. It fades out below walking pace, where the path says little."""
    curvature = np.multiply(yaw_rate, speed) / (np.square(speed) + 0.25)
    return np.clip(np.arctan(_WHEELBASE * length * curvature), -_FULL_LOCK, _FULL_LOCK)

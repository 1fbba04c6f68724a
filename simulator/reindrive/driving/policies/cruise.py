"""The policy that looks at nothing."""

from reindrive.driving.actions import steering_along
from reindrive.driving.records import Observation, Setup
from reindrive.driving.vehicle import MAX_SPEED
from reindrive_scene.support.errors import InputError

_GENTLE = 1.5


class Cruise:
    """Follows the route at `speed`, in m/s; by default the speed that it starts with."""

    def __init__(self, speed: float | None = None) -> None:
        if speed is not None and not (isinstance(speed, int | float) and 0 <= speed <= MAX_SPEED):
            raise InputError(f"speed must be 0 to {MAX_SPEED:g} m/s, not {speed!r}")
        self._chosen_speed = speed

    def reset(self, setup: Setup) -> None:
        self._wheelbase, self._speed = setup["ego"]["wheelbase"], self._chosen_speed

    def act(self, observation: Observation) -> dict[str, float]:
        speed = float(observation["speed"])
        if self._speed is None:
            self._speed = speed
        return {
            "acceleration": min(max(self._speed - speed, -_GENTLE), _GENTLE),
            "steering": steering_along(observation["route"], speed, self._wheelbase),
        }

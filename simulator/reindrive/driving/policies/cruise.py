"""The policy that looks at nothing."""

from reindrive.driving.actions import steering_along
from reindrive.driving.records import Observation, Setup
from reindrive.driving.vehicle import GENTLE_ACCELERATION, MAX_SPEED
from reindrive_scene.support.errors import InputError


class Cruise:
    """Follows the route at `speed`, in m/s; by default the setup's cruising speed."""

    def __init__(self, speed: float | None = None) -> None:
        if speed is not None and not (isinstance(speed, int | float) and 0 <= speed <= MAX_SPEED):
            raise InputError(f"speed must be 0 to {MAX_SPEED:g} m/s, not {speed!r}")
        self._chosen_speed = speed

    def reset(self, setup: Setup) -> None:
        self._wheelbase = setup["ego"]["wheelbase"]
        self._speed = setup["cruising_speed"] if self._chosen_speed is None else self._chosen_speed

    def act(self, observation: Observation) -> dict[str, float]:
        speed = float(observation["speed"])
        return {
            "acceleration": min(max(self._speed - speed, -GENTLE_ACCELERATION), GENTLE_ACCELERATION),
            "steering": steering_along(observation["route"], speed, self._wheelbase),
        }

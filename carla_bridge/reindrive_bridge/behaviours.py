"""py-trees behaviours for ScenarioRunner's Python scenarios: motions that CARLA's physics will not give on demand.

Each takes over the actor at the pose and speed that it then has, and succeeds after `duration` seconds.
"""

from __future__ import annotations

from typing import Any

import carla
import numpy as np
import py_trees
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider
from srunner.scenariomanager.scenarioatomics.atomic_behaviors import AtomicBehavior
from srunner.scenariomanager.timer import GameTime

from reindrive_bridge import motions
from reindrive_bridge.axes import pose_of, transform_of
from reindrive_bridge.plugin.actors import ActorBody
from reindrive_bridge.wire import Array

__all__ = ["Drift", "Rollover", "Spin"]


class _Stunt(AtomicBehavior):
    def __init__(self, actor: Any, duration: float, degrees: float, speed: float | None) -> None:
        if not duration > 0:
            raise ValueError(f"{type(self).__name__} needs a positive duration, got {duration}")
        super().__init__(type(self).__name__, actor)
        self._duration = duration
        self._degrees = degrees
        self._given_speed = speed
        self._in_control = False

    def initialise(self) -> None:
        super().initialise()
        self._began = GameTime.get_time()
        self._share = 0.0
        self._start = pose_of(self._actor.get_transform())
        self._speed = self._actor.get_velocity().length() if self._given_speed is None else self._given_speed
        self._actor.set_simulate_physics(False)
        self._in_control = True

    def update(self) -> Any:
        if not self._actor.is_alive:
            return py_trees.common.Status.FAILURE
        if self._share == 1:  # The last pose has now been shown.
            return py_trees.common.Status.SUCCESS
        step = CarlaDataProvider.get_world().get_snapshot().timestamp.delta_seconds
        self._share = min((GameTime.get_time() + step - self._began) / self._duration + 1e-6, 1)
        self._actor.set_transform(transform_of(self._start @ self._motion(self._share)))
        return py_trees.common.Status.RUNNING

    def terminate(self, new_status: Any) -> None:
        if self._in_control and self._actor.is_alive:
            self._hand_back()
        self._in_control = False
        super().terminate(new_status)

    def _motion(self, share: float) -> Array:
        raise NotImplementedError

    def _hand_back(self) -> None:
        """By default the actor stays where it is, with physics off."""


class Spin(_Stunt):
    """Slides to a stop while turning `degrees`, to the right if positive."""

    def __init__(
        self, actor: Any, *, degrees: float = 360.0, duration: float = 3.0, speed: float | None = None
    ) -> None:
        super().__init__(actor, duration, degrees, speed)

    def _motion(self, share: float) -> Array:
        return motions.spin(share, speed=self._speed, duration=self._duration, degrees=self._degrees)

    def _hand_back(self) -> None:
        self._actor.set_simulate_physics(True)
        self._actor.apply_control(carla.VehicleControl(brake=1.0))


class Drift(_Stunt):
    """Takes a bend of `degrees`, to the right if positive, with its tail out by up to `slip` degrees, and drives on."""

    def __init__(
        self,
        actor: Any,
        *,
        degrees: float = 20.0,
        slip: float = 35.0,
        duration: float = 2.5,
        speed: float | None = None,
    ) -> None:
        super().__init__(actor, duration, degrees, speed)
        self._slip = slip

    def _motion(self, share: float) -> Array:
        return motions.drift(share, speed=self._speed, duration=self._duration, degrees=self._degrees, slip=self._slip)

    def _hand_back(self) -> None:
        self._actor.set_simulate_physics(True)
        self._actor.set_target_velocity(self._actor.get_transform().get_forward_vector() * self._speed)


class Rollover(_Stunt):
    """Slides to a stop while rolling `degrees`, to the right if positive. 180 leaves it on its roof."""

    def __init__(
        self, actor: Any, *, degrees: float = 180.0, duration: float = 2.0, speed: float | None = None
    ) -> None:
        super().__init__(actor, duration, degrees, speed)
        self._body = ActorBody.of(actor)

    def _motion(self, share: float) -> Array:
        base = self._body.origin_from_base
        size = self._body.size
        rolled = motions.rollover(share, speed=self._speed, duration=self._duration, degrees=self._degrees, size=size)
        return base @ rolled @ np.linalg.inv(base)

"""A policy that is open, however it is reached."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from reindrive.driving.actions import read_action
from reindrive.driving.records import Action, Observation, Setup
from reindrive.ego_vehicle import VehicleSpec
from reindrive.rig import Rig, load_rig
from reindrive.spec import RunSpec
from reindrive_bridge.policy import PolicyFailure
from reindrive_bridge.redaction import shareable
from reindrive_bridge.user_classes import is_signal
from reindrive_scene.support.errors import InputError

_NOTICEABLE = 0.02
"""Seconds. A policy whose calls are quicker is next to never caught in one, unless it hangs."""


class Policy(Protocol):
    """What a protocol provides. It raises `PolicyFailure` for the policy's own faults, and for no others."""

    @property
    def needs(self) -> Sequence[str]: ...
    def reset(self, setup: Setup) -> None: ...
    def act(self, observation: Observation) -> Any: ...
    def close(self) -> None: ...
    def for_twin(self) -> "Policy | None":
        """One to drive the coming episode a second time, usually itself. None if that cannot be done."""


@dataclass(frozen=True)
class FailedPolicy:
    """Stands in for one that hung or crashed its process, so that its episode is recorded like any other."""

    reason: str
    needs: Sequence[str] = ()

    def reset(self, setup: Setup) -> None:
        raise PolicyFailure(self.reason)

    def act(self, observation: Observation) -> Any:
        raise PolicyFailure(self.reason)

    def for_twin(self) -> None:
        return None

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class PolicyDefaults:
    """What the policies of one protocol were made for. They get it unless the run says otherwise."""

    rig: str | None = None
    fps: float | None = None
    warm_up: float | None = None

    def applied_to(self, spec: RunSpec) -> RunSpec:
        chosen: dict[str, Any] = {key: getattr(self, key) for key in ("fps", "warm_up") if getattr(spec, key) is None}
        if self.rig:
            given = load_rig(spec.rig) if isinstance(spec.rig, str) else spec.rig or Rig()
            named = Rig.model_validate({"like": self.rig})
            picked = [spec.cameras] if isinstance(spec.cameras, str) else spec.cameras or ()
            if given.cameras is None and set(picked) <= set(named.cameras or ()):
                chosen["rig"] = given.model_copy(update={"cameras": named.cameras, "size": given.size or named.size})
        return spec.model_copy(update=chosen)


@dataclass
class OpenPolicy:
    """A policy with its name in the results. Whatever goes wrong inside it is a `PolicyFailure`."""

    name: str
    policy: Policy
    options: Mapping[str, Any] = field(default_factory=dict)
    is_users_code: bool = False
    """Its options may then be secret."""
    while_busy: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    """Entered for each call, so that another process can tell whose fault a hang or a crash was."""
    while_driving: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    """Entered for each episode, with its twin run."""
    defaults: PolicyDefaults = field(default_factory=PolicyDefaults)
    interruption: BaseException | None = None
    """The Ctrl-C or SIGTERM that ended a hang. Raise it once the episode is written."""
    _slowest_call: float = 0.0

    @property
    def shareable_options(self) -> dict[str, Any]:
        return shareable(self.options, hide=self.is_users_code)

    def reset(self, setup: Setup) -> None:
        with self._calling():
            self.policy.reset(setup)

    def act(self, observation: Observation, vehicle: VehicleSpec) -> Action:
        with self._calling():
            returned = self.policy.act(observation)
        try:
            return read_action(returned, vehicle)
        except InputError as error:
            raise PolicyFailure(str(error)) from None

    def for_twin(self) -> "OpenPolicy | None":
        twin = self.policy.for_twin()
        return None if twin is None else replace(self, policy=twin)

    def close(self) -> None:
        self.policy.close()

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            with self.while_busy():
                yield
        except BaseException as error:
            waited = time.monotonic() - start
            is_only_slow = self._slowest_call > _NOTICEABLE and waited < 2 * self._slowest_call
            if not is_signal(error) or is_only_slow:
                raise
            self.interruption = error
            raise PolicyFailure(f"it had not answered for {waited:.1f} s when the run was interrupted") from None
        self._slowest_call = max(self._slowest_call, time.monotonic() - start)

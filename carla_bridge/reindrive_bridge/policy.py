"""Serve a driving policy from its own Python environment: `python -m reindrive_bridge.policy FILE.py:CLASS`.

A policy is a class with `act(observation)`. It may have `reset(setup)`, `close()`, and `needs`, which lists the
optional sensors that it reads. docs/driving.md describes what they are given.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import logging
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from reindrive_bridge.errors import BridgeError, Refused, StateLost
from reindrive_bridge.redaction import scrubbed
from reindrive_bridge.service import Service, Session, log
from reindrive_bridge.user_classes import construct, find_class, is_signal
from reindrive_bridge.wire import Fields

DEFAULT_POLICY_ADDRESS = "tcp://127.0.0.1:5560"
OPTIONAL_SENSORS = ("depth", "lidar", "truth")


class PolicyFailure(Exception):
    """The policy raised, or returned something that is no action. It is the policy's failure, not the simulator's."""


class Hosted:
    """A user's policy, called in the same way whether it is in the simulator's process or behind the bridge."""

    def __init__(self, policy: Any, options: Mapping[str, Any] | None = None) -> None:
        """`options` are those that it was made with, which its failures must not quote."""
        self._policy = policy
        self._options = options or {}
        label = type(policy).__name__
        if not callable(getattr(policy, "act", None)):
            raise Refused(f"{label} is no policy: it has no act(observation) method")
        needs = getattr(policy, "needs", ())
        self.needs = [needs] if isinstance(needs, str) else list(needs)
        if not set(self.needs) <= set(OPTIONAL_SENSORS):
            raise Refused(f"{label}.needs may list {', '.join(OPTIONAL_SENSORS)}, not {self.needs}")

    def reset(self, setup: Mapping[str, Any]) -> None:
        if hasattr(self._policy, "reset"):
            with _blaming_the_policy(self._options):
                self._policy.reset(setup)

    def act(self, observation: Mapping[str, Any]) -> Any:
        """The action, as plain lists and numbers."""
        with _blaming_the_policy(self._options):
            action = self._policy.act(observation)
        if isinstance(action, Mapping):
            return {str(key): _numbers(value) for key, value in action.items()}
        return _numbers(action)

    def for_twin(self) -> Hosted:
        """One to drive the coming episode again. With no `reset`, what that episode sets would carry over."""
        if not hasattr(self._policy, "reset"):
            with contextlib.suppress(Exception):
                return Hosted(copy.copy(self._policy), self._options)
        return self

    def close(self) -> None:
        # A fault here is logged. It must not cost the episodes that were driven.
        if hasattr(self._policy, "close"):
            with contextlib.suppress(PolicyFailure), _blaming_the_policy(self._options):
                self._policy.close()


@contextlib.contextmanager
def _blaming_the_policy(options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except SystemExit as stop:
        if is_signal(stop):
            raise
        code = "" if stop.code is None else repr(stop.code)
        raise PolicyFailure(scrubbed(f"it called exit({code})", options)[:1000]) from None
    except Exception as error:
        log.exception("The policy raised.")
        raise PolicyFailure(scrubbed(f"it raised {type(error).__name__}: {error}", options)[:1000]) from error


def _numbers(value: Any) -> Any:
    try:
        # `tolist` takes tensors too, wherever they are.
        array = np.asarray(value.tolist() if hasattr(value, "tolist") else value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiu" or array.size > 10_000:
        raise PolicyFailure(f"it returned a {type(value).__name__} where an action's numbers belong")
    return array.astype(np.float64).tolist()


def find_policy(spec: str) -> Callable[..., Any]:
    return find_class(spec, method="act", plural="policies")


def build_policy(factory: Callable[..., Any], options: Mapping[str, Any]) -> Hosted:
    return Hosted(construct(factory, options), options)


def parse_options(assignments: Sequence[str]) -> dict[str, str]:
    options = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise Refused(f"a policy's option is written KEY=VALUE, not {assignment!r}")
        options[key.strip().replace("-", "_")] = value
    return options


class PolicySession(Session):
    """Each simulator that connects drives a policy of its own."""

    methods = ("describe", "reset", "act")

    def __init__(self, make: Callable[[], Hosted], name: str) -> None:
        self._policy = make()
        self._name = name
        self._is_reset = False

    def describe(self) -> Fields:
        return {"name": self._name, "needs": self._policy.needs}

    def reset(self, setup: Fields) -> Fields:
        self._is_reset = True
        return self._answer(self._policy.reset, setup)

    def act(self, observation: Fields) -> Fields:
        if not self._is_reset:
            raise StateLost("the policy's server restarted, or lost the connection, in the middle of an episode")
        return self._answer(self._policy.act, observation)

    def close(self) -> None:
        self._policy.close()

    def _answer(self, method: Callable[[Fields], Any], argument: Fields) -> Fields:
        try:
            return {"value": method(argument)}
        except PolicyFailure as failure:
            return {"failure": str(failure)}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m reindrive_bridge.policy", description="Serve a policy to `reindrive drive --policy tcp://...`."
    )
    parser.add_argument("policy", metavar="MODULE:CLASS", help="or FILE.py:CLASS")
    parser.add_argument("--bind", default=DEFAULT_POLICY_ADDRESS, metavar="ADDRESS", help="default: %(default)s")
    parser.add_argument("--keys", metavar="FILE", help="server.key from `reindrive keys`; needed off loopback")
    parser.add_argument("--name", help="its name in the results; by default the class's")
    parser.add_argument("-p", "--option", action="append", default=[], metavar="KEY=VALUE", help="for its constructor")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    try:
        with Service(arguments.bind, keys=arguments.keys, idle_timeout=math.inf) as service:
            factory = find_policy(arguments.policy)
            options = parse_options(arguments.option)
            ready = [build_policy(factory, options)]  # The first is made now, so that mistakes show at once.
            name = arguments.name or arguments.policy.rpartition(":")[2]
            print(f"Serving {name} at {service.address}", flush=True)
            service.run(lambda: PolicySession(lambda: ready.pop() if ready else build_policy(factory, options), name))
    except BridgeError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()

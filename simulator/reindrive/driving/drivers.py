"""Opening a policy by name, by class or by address."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from reindrive.driving.policies import BUILT_IN
from reindrive_bridge.connection import Connection
from reindrive_bridge.errors import Refused
from reindrive_bridge.policy import Hosted, PolicyFailure, build_policy, find_policy
from reindrive_generator.bridging import bridge_errors_as_input_errors
from reindrive_scene.support.errors import InputError, suggestion

_CONNECTION_OPTIONS: dict[str, Callable[[Any], Any]] = {"keys": str, "timeout": float, "patience": float}


class _Policy(Protocol):
    @property
    def needs(self) -> Sequence[str]: ...
    def reset(self, setup: dict[str, Any]) -> None: ...
    def act(self, observation: dict[str, Any]) -> Any: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Driver:
    """An open policy, with its name in the results. Its `reset` and `act` raise `PolicyFailure` for its own faults."""

    name: str
    policy: _Policy
    options: Mapping[str, Any] = field(default_factory=dict)

    def close(self) -> None:
        self.policy.close()


def open_policy(spec: Any, options: Mapping[str, Any] | None = None, *, name: str | None = None) -> Driver:
    """`spec` is a built-in's name, `MODULE:CLASS`, `FILE.py:CLASS`, `tcp://HOST:PORT`, a class, or a policy itself.

    `options` go to its constructor, or for an address to the connection.
    """
    given = dict(options or {})
    check_policy(spec)
    with bridge_errors_as_input_errors():
        if isinstance(spec, str) and spec.startswith("tcp://"):
            remote = _Remote(spec, given)
            return Driver(name or remote.name, remote)
        if isinstance(spec, str) and spec in BUILT_IN:
            return Driver(name or spec, _built_in(spec, given), given)
        if isinstance(spec, str):
            return Driver(name or spec.rpartition(":")[2], build_policy(find_policy(spec), given), given)
        if isinstance(spec, type):
            return Driver(name or spec.__name__, build_policy(spec, given), given)
        if given:
            raise InputError(f"a policy that is already made takes no options, got {', '.join(given)}")
        return Driver(name or type(spec).__name__, Hosted(spec))


def check_policy(spec: Any) -> None:
    """Catch a misspelt name or file without importing, loading or connecting to anything."""
    if not isinstance(spec, str) or spec in BUILT_IN or spec.startswith("tcp://"):
        return
    source, _, name = spec.rpartition(":")
    if not source or not name:
        known = [*BUILT_IN, "MODULE:CLASS", "FILE.py:CLASS", "tcp://HOST:PORT"]
        hint = f"Name its class too: {spec}:CLASS." if spec.endswith(".py") else suggestion(spec, known)
        raise InputError(f"unknown policy {spec!r}. {hint}")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"{source}: no such file")


def _built_in(name: str, options: Mapping[str, Any]) -> Hosted:
    known = inspect.signature(BUILT_IN[name]).parameters
    for key in options:
        if key not in known:
            raise InputError(f"the policy {name!r} has no option {key!r}. {suggestion(key, known)}")
    try:
        return build_policy(BUILT_IN[name], options)
    except Refused as error:
        if isinstance(error.__cause__, InputError):
            raise InputError(f"the policy {name!r}: {error.__cause__}") from None
        raise


class _Remote:
    """A policy behind `python -m reindrive_bridge.policy`."""

    def __init__(self, address: str, options: Mapping[str, Any]) -> None:
        try:
            parsed = {key: _CONNECTION_OPTIONS[key](value) for key, value in options.items()}
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{address}: takes keys (a file), and timeout and patience (seconds), not {dict(options)}. "
                "The policy's own options go to its server"
            ) from None
        self._connection = Connection(address, **parsed)
        described = self._connection.call("describe")
        self.name, self.needs = str(described["name"]), described["needs"]

    def reset(self, setup: dict[str, Any]) -> None:
        self._call("reset", setup=setup)

    def act(self, observation: dict[str, Any]) -> Any:
        return self._call("act", observation=observation)

    def close(self) -> None:
        self._connection.close()

    def _call(self, method: str, **arguments: Any) -> Any:
        with bridge_errors_as_input_errors():
            answer = self._connection.call(method, **arguments)
        if "failure" in answer:
            raise PolicyFailure(answer["failure"])
        return answer["value"]

"""What every user of the bridge in the simulator's process needs: its errors as ours, and a connection's options."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from reindrive_bridge.errors import BridgeError
from reindrive_scene.support.errors import InputError, suggestion

_CONNECTION_OPTIONS: dict[str, Callable[[Any], Any]] = {"keys": str, "timeout": float, "patience": float}


@contextmanager
def bridge_errors_as_input_errors() -> Iterator[None]:
    """The bridge imports no other package, so it has errors of its own."""
    try:
        yield
    except BridgeError as error:
        raise InputError(str(error)) from error


def connection_options(options: Mapping[str, Any], *, whose: str) -> dict[str, Any]:
    """The keywords of a `Connection` to a remote policy or generator, from values that may be text."""
    for key in options:
        if key not in _CONNECTION_OPTIONS:
            raise InputError(
                f"a remote {whose} has no option {key!r}. {suggestion(key, _CONNECTION_OPTIONS)} "
                f"The {whose}'s own options go to its server"
            )
    try:
        return {key: _CONNECTION_OPTIONS[key](value) for key, value in options.items()}
    except (TypeError, ValueError):
        raise InputError(f"timeout and patience are each one number of seconds, got {dict(options)}") from None

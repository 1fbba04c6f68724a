"""The ways to reach a policy. A new one is a module with a function that opens it, and a row here."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from reindrive.driving.policies import BUILT_IN
from reindrive.driving.policy import OpenPolicy
from reindrive.driving.remote_policy import open_remote_policy
from reindrive_bridge.errors import Refused
from reindrive_bridge.policy import Hosted, build_policy, find_policy
from reindrive_bridge.redaction import scrubbed
from reindrive_bridge.user_classes import check_file_exists, names_a_class
from reindrive_generator.bridging import bridge_errors_as_input_errors
from reindrive_scene.support.errors import InputError, suggestion


@dataclass(frozen=True)
class PolicyProtocol:
    forms: tuple[str, ...]
    """How its names are written."""
    matches: Callable[[str], bool]
    open: Callable[[str, Mapping[str, Any]], OpenPolicy]
    is_remote: bool = False
    is_users_code: bool = False


def _open_built_in(name: str, options: Mapping[str, Any]) -> OpenPolicy:
    known = inspect.signature(BUILT_IN[name]).parameters
    for key in options:
        if key not in known:
            raise InputError(f"the policy {name!r} has no option {key!r}. {suggestion(key, known)}")
    try:
        return OpenPolicy(name, build_policy(BUILT_IN[name], options), options)
    except Refused as error:
        if isinstance(error.__cause__, InputError):
            raise InputError(f"the policy {name!r}: {error.__cause__}") from None
        raise


def _open_named_class(spec: str, options: Mapping[str, Any]) -> OpenPolicy:
    return _open_class(spec.rpartition(":")[2], find_policy(spec), options)


def _open_class(name: str, factory: Callable[..., Any], options: Mapping[str, Any]) -> OpenPolicy:
    try:
        return OpenPolicy(name, build_policy(factory, options), options, is_users_code=True)
    except Refused as error:
        raise Refused(scrubbed(str(error), options)) from error.__cause__


PROTOCOLS = (
    PolicyProtocol(tuple(BUILT_IN), lambda spec: spec in BUILT_IN, _open_built_in),
    PolicyProtocol(("MODULE:CLASS", "FILE.py:CLASS"), names_a_class, _open_named_class, is_users_code=True),
    PolicyProtocol(("tcp://HOST:PORT",), lambda spec: spec.startswith("tcp://"), open_remote_policy, is_remote=True),
)


def protocol_of(spec: str) -> PolicyProtocol:
    for protocol in PROTOCOLS:
        if protocol.matches(spec):
            return protocol
    hint = suggestion(spec, [form for protocol in PROTOCOLS for form in protocol.forms])
    if spec.endswith(".py"):
        hint = f"Name its class too: {spec}:CLASS."
    raise InputError(f"unknown policy {spec!r}. {hint}")


def check_policy(spec: object) -> None:
    """Catch a misspelt name or file without importing, loading or connecting to anything."""
    if isinstance(spec, str) and protocol_of(spec).is_users_code:
        with bridge_errors_as_input_errors():
            check_file_exists(spec)


def open_policy(spec: object, options: Mapping[str, Any] | None = None, *, name: str | None = None) -> OpenPolicy:
    """`spec` is a name in one of the `PROTOCOLS`' forms, a class, or a policy itself.

    `options` go to its constructor, or for an address to the connection.
    """
    given = dict(options or {})
    with bridge_errors_as_input_errors():
        if isinstance(spec, str):
            opened = protocol_of(spec).open(spec, given)
        elif isinstance(spec, type):
            opened = _open_class(spec.__name__, spec, given)
        elif given:
            raise InputError(f"a policy that is already made takes no options, got {', '.join(given)}")
        else:
            opened = OpenPolicy(type(spec).__name__, Hosted(spec))
    return replace(opened, name=name) if name else opened

"""The ways to reach a policy. A new one is a module with a function that opens it, and a row here."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from reindrive.driving.alpasim_policy import check_alpasim_policy, open_alpasim_policy
from reindrive.driving.neuroncap_policy import check_neuroncap_policy, open_neuroncap_policy
from reindrive.driving.policies import BUILT_IN
from reindrive.driving.policy import OpenPolicy, Policy, PolicyDefaults
from reindrive.driving.remote_policy import open_remote_policy
from reindrive_bridge.errors import Refused
from reindrive_bridge.policy import Hosted, build_policy, find_policy
from reindrive_bridge.policy_process import PolicyProcess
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
    check: Callable[[str, Mapping[str, Any]], object] = lambda spec, options: None
    """Catches a mistake in the name or the options, without connecting to anything."""
    defaults: PolicyDefaults = field(default_factory=PolicyDefaults)
    has_one_session: bool = False
    """Its server remembers one episode, so a job sends it one at a time."""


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
    return _open_class(spec.rpartition(":")[2], partial(build_policy, find_policy(spec), options), options)


def _open_class(name: str, make: Callable[[], Policy], options: Mapping[str, Any]) -> OpenPolicy:
    try:
        return OpenPolicy(name, make(), options, is_users_code=True)
    except Refused as error:
        raise Refused(scrubbed(str(error), options)) from error.__cause__


PROTOCOLS = (
    PolicyProtocol(tuple(BUILT_IN), lambda spec: spec in BUILT_IN, _open_built_in),
    PolicyProtocol(
        ("MODULE:CLASS", "FILE.py:CLASS"),
        names_a_class,
        _open_named_class,
        is_users_code=True,
        check=lambda spec, options: check_file_exists(spec),
    ),
    PolicyProtocol(("tcp://HOST:PORT",), lambda spec: spec.startswith("tcp://"), open_remote_policy, is_remote=True),
    PolicyProtocol(
        ("http://HOST:PORT",),
        lambda spec: spec.startswith("http://"),
        open_neuroncap_policy,
        is_remote=True,
        check=check_neuroncap_policy,
        defaults=PolicyDefaults(rig="nuscenes", fps=2.0, warm_up=1.0),
        has_one_session=True,
    ),
    PolicyProtocol(
        ("grpc://HOST:PORT",),
        lambda spec: spec.startswith("grpc://"),
        open_alpasim_policy,
        is_remote=True,
        check=check_alpasim_policy,
        defaults=PolicyDefaults(rig="alpasim", warm_up=1.7),
    ),
)


def protocol_of(spec: str) -> PolicyProtocol:
    for protocol in PROTOCOLS:
        if protocol.matches(spec):
            return protocol
    hint = suggestion(spec, [form for protocol in PROTOCOLS for form in protocol.forms])
    if spec.endswith(".py"):
        hint = f"Name its class too: {spec}:CLASS."
    raise InputError(f"unknown policy {spec!r}. {hint}")


def defaults_of(spec: object) -> PolicyDefaults:
    """Of anything that `open_policy` takes or gives."""
    if isinstance(spec, str):
        return protocol_of(spec).defaults
    return spec.defaults if isinstance(spec, OpenPolicy) else PolicyDefaults()


def check_policy(spec: object, options: Mapping[str, Any] | None = None) -> None:
    """Catch a misspelt name or file without importing, loading or connecting to anything."""
    if isinstance(spec, str):
        with bridge_errors_as_input_errors():
            protocol_of(spec).check(spec, options or {})


def open_policy(
    spec: object, options: Mapping[str, Any] | None = None, *, name: str | None = None, isolate: bool = False
) -> OpenPolicy:
    """`spec` is a name in one of the `PROTOCOLS`' forms, a class, or a policy itself.

    `options` go to its constructor, or for an address to the connection. With `isolate`, a class that is given by its
    name runs in a process of its own.
    """
    given = dict(options or {})
    with bridge_errors_as_input_errors():
        if isinstance(spec, str) and isolate and protocol_of(spec).is_users_code:
            opened = _open_class(spec.rpartition(":")[2], partial(PolicyProcess, spec, given), given)
        elif isinstance(spec, str):
            protocol = protocol_of(spec)
            opened = replace(protocol.open(spec, given), defaults=protocol.defaults)
        elif isinstance(spec, type):
            opened = _open_class(spec.__name__, partial(build_policy, spec, given), given)
        elif given:
            raise InputError(f"a policy that is already made takes no options, got {', '.join(given)}")
        else:
            opened = OpenPolicy(type(spec).__name__, Hosted(spec))
    return replace(opened, name=name) if name else opened

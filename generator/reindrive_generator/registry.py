"""The kinds of generator, and opening one. A new kind is a module with a function that opens it, and a row here."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from reindrive_bridge.user_classes import check_file_exists, names_a_class
from reindrive_generator.bridging import bridge_errors_as_input_errors
from reindrive_generator.generator import Generator
from reindrive_generator.own import checked_generator
from reindrive_scene.support.errors import InputError, require_extra, suggestion

DEFAULT_GENERATOR = "reproject"


@dataclass(frozen=True)
class GeneratorKind:
    form: str
    """Its name, or how to write one if `matches` is given."""
    opener: str
    """`module:function`, imported on use. It takes the options, after the name if `matches` is given."""
    matches: Callable[[str], bool] | None = None
    extra: tuple[str, ...] = ()
    """The extra that it needs, and then that extra's modules."""
    device: str | None = None
    """Where its model runs unless the option `device` says otherwise; None if it has no model."""
    is_remote: bool = False
    is_users_code: bool = False


_REMOTE = GeneratorKind(
    "tcp://HOST:PORT", "reindrive_generator.remote:open_remote", lambda name: name.startswith("tcp://"), is_remote=True
)
_OWN = GeneratorKind("MODULE:CLASS", "reindrive_generator.own:open_own", names_a_class, is_users_code=True)
GENERATORS = (
    GeneratorKind("reproject", "reindrive_generator.reproject:open_reproject"),
    GeneratorKind(
        "vace",
        "reindrive_generator.vace:open_vace",
        extra=("vace", "torch", "diffusers", "transformers", "peft"),
        device="cuda",
    ),
    _REMOTE,
    _OWN,
)


def kind_of(generator: Generator | str) -> GeneratorKind:
    if not isinstance(generator, str):
        return _OWN
    for kind in GENERATORS:
        if kind.matches(generator) if kind.matches else generator == kind.form:
            return kind
    hint = suggestion(generator, [kind.form for kind in GENERATORS])
    if generator.endswith(".py"):
        hint = f"Name its class too: {generator}:CLASS."
    raise InputError(f"unknown generator {generator!r}. {hint}")


def check_generator(generator: Generator | str) -> None:
    """Catch a misspelt name, a missing file or a missing extra without loading or connecting to anything."""
    if not isinstance(generator, str):
        checked_generator(generator)
        return
    kind = kind_of(generator)
    if kind.extra:
        require_extra(*kind.extra)
    if kind.is_users_code:
        with bridge_errors_as_input_errors():
            check_file_exists(generator)


def open_generator(name: Generator | str = DEFAULT_GENERATOR, **options: Any) -> Generator:
    """Open `reproject`, `vace`, `tcp://HOST:PORT`, `MODULE:CLASS` or `FILE.py:CLASS`, or check one that is made.

    Options that are None keep their defaults. Call this once all else is checked: it may download 19 GB.
    """
    check_generator(name)
    given = {key: value for key, value in options.items() if value is not None}
    if not isinstance(name, str):
        if given:
            raise InputError(f"a generator that is already made takes no options, got {', '.join(given)}")
        return name
    kind = kind_of(name)
    opener: Callable[..., Generator] = pkgutil.resolve_name(kind.opener)
    return opener(name, **given) if kind.matches else opener(**given)


def device_of(generator: Generator | str, options: Mapping[str, Any]) -> str | None:
    """Where its model will run, or None if it runs none in this process."""
    device = options.get("device", kind_of(generator).device)
    return None if device is None else str(device)

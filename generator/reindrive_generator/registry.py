"""Opening a generator by name or address."""

from collections.abc import Mapping
from typing import Any

from reindrive_generator.generator import Generator
from reindrive_scene.support.errors import InputError, require_extra, suggestion


def check_generator(name: str) -> None:
    """Catch a misspelt name or a missing extra without loading or connecting to anything."""
    if name == "vace":
        require_extra("vace", "torch", "diffusers", "transformers", "peft")
    elif name != "reproject" and not name.startswith("tcp://"):
        raise InputError(f"unknown generator {name!r}. {suggestion(name, ['reproject', 'vace', 'tcp://HOST:PORT'])}")


def open_generator(name: str = "reproject", **options: Any) -> Generator:
    """Open `reproject`, `vace` or `tcp://HOST:PORT`. Options that are None keep their defaults."""
    check_generator(name)
    given = {key: value for key, value in options.items() if value is not None}
    if name.startswith("tcp://"):
        from reindrive_generator.remote import open_remote

        return open_remote(name, **given)
    if name == "vace":
        from reindrive_generator.vace import open_vace

        return open_vace(**given)
    if given:
        raise InputError(f"the reproject generator takes no {' or '.join(given)}. Did you mean --generator vace?")
    from reindrive_generator.reproject import Reproject

    return Reproject()


def as_generator(generator: Generator | str, options: Mapping[str, Any] | None) -> Generator:
    """Open it, if it is a name. Call this once all else is checked: opening one may download 19 GB."""
    return open_generator(generator, **options or {}) if isinstance(generator, str) else generator

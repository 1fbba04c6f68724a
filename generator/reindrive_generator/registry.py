"""Opening a generator by name or address."""

from typing import Any

from reindrive_generator.generator import Generator
from reindrive_scene.errors import InputError, require_extra, suggestion


def open_generator(name: str = "reproject", **options: Any) -> Generator:
    """Open `reproject`, `vace` or `tcp://HOST:PORT`. Options that are None keep their defaults."""
    given = {key: value for key, value in options.items() if value is not None}
    if name.startswith("tcp://"):
        from reindrive_generator.remote import open_remote

        return open_remote(name, **given)
    if name == "vace":
        require_extra("vace", "torch", "diffusers", "transformers", "peft")
        from reindrive_generator.vace import open_vace

        return open_vace(**given)
    if name != "reproject":
        raise InputError(f"unknown generator {name!r}. {suggestion(name, ['reproject', 'vace', 'tcp://HOST:PORT'])}")
    if given:
        raise InputError(f"the reproject generator takes no {' or '.join(given)}. Did you mean --generator vace?")
    from reindrive_generator.reproject import Reproject

    return Reproject()

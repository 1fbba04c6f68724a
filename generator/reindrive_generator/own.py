"""A generator of the user's own, named as `MODULE:CLASS` or `FILE.py:CLASS`."""

from typing import Any

from reindrive_bridge.user_classes import construct, find_class
from reindrive_generator.bridging import bridge_errors_as_input_errors
from reindrive_generator.generator import Generator
from reindrive_scene.support.errors import InputError


def open_own(spec: str, /, **options: Any) -> Generator:
    """The options go to its constructor."""
    with bridge_errors_as_input_errors():
        return checked_generator(construct(find_class(spec, method="stream", plural="generators"), options))


def checked_generator(given: object) -> Generator:
    label = type(given).__name__
    if not isinstance(given, Generator):
        raise InputError(f"a generator is a name, or an instance of a subclass of reindrive.Generator, not a {label}")
    for attribute in ("name", "channels"):
        if not hasattr(given, attribute):
            raise InputError(f"the generator {label} has no `{attribute}`")
    return given

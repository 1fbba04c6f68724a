"""Finding and constructing a user's class, such as a policy or a generator, from `MODULE:CLASS` or `FILE.py:CLASS`."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from reindrive_bridge.errors import Refused

_SIGNAL_EXIT_CODES = (128 + signal.SIGINT, 128 + signal.SIGTERM)


def is_signal(error: BaseException) -> bool:
    """Whether it is Ctrl-C or a scheduler's SIGTERM, whose handler exits with the shell's code for that signal."""
    return isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and error.code in _SIGNAL_EXIT_CODES)


def names_a_class(spec: str) -> bool:
    source, _, name = spec.rpartition(":")
    return bool(source and name) and "://" not in spec


def check_file_exists(spec: str) -> None:
    source = spec.rpartition(":")[0]
    if source.endswith(".py") and not Path(source).is_file():
        raise Refused(f"{source}: no such file")


def find_class(spec: str, *, method: str, plural: str) -> Callable[..., Any]:
    """The class, or other factory, that `spec` names. A mistake lists the module's classes that have `method`."""
    if not names_a_class(spec):
        raise Refused(f"{spec!r}: write it as MODULE:CLASS or FILE.py:CLASS")
    check_file_exists(spec)
    source, _, name = spec.rpartition(":")
    is_file = source.endswith(".py")
    folder = str(Path(source).resolve().parent) if is_file else os.getcwd()
    if folder not in sys.path:
        sys.path.append(folder)
    with _refusing(f"{source}: cannot be imported"):
        module = _import_file(Path(source).resolve()) if is_file else importlib.import_module(source)
    if not callable(getattr(module, name, None)):
        classes = {key: value for key, value in vars(module).items() if inspect.isclass(value)}
        known = [key for key, value in classes.items() if hasattr(value, method) and not inspect.isabstract(value)]
        raise Refused(f"{source} has no class {name!r}. Its {plural}: {', '.join(known) or 'none'}")
    return getattr(module, name)


def construct(factory: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Text is read as a number or as JSON where it can be, unless the parameter is declared to be text."""
    label = getattr(factory, "__name__", "it")
    signature = inspect.signature(factory)
    values = dict(options)
    for key, value in options.items():
        declared = signature.parameters.get(key)
        is_text = declared and (isinstance(declared.default, str) or declared.annotation in (str, "str"))
        if isinstance(value, str) and not is_text:
            values[key] = value_of(value)
    try:
        signature.bind(**values)
    except TypeError as error:
        raise Refused(f"{label}: {error}. Its options: {', '.join(signature.parameters) or 'none'}") from None
    with _refusing(f"{label} could not be made"):
        return factory(**values)


def value_of(text: str) -> Any:
    """The number, truth value or JSON that the text spells, or else the text."""
    for parse in (int, float, json.loads):
        with contextlib.suppress(ValueError):
            return parse(text.lower() if text in ("True", "False") else text)
    return text


@contextlib.contextmanager
def _refusing(what_failed: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if is_signal(error):
            raise
        raise Refused(f"{what_failed}: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    # Named after the whole path, so that two files called policy.py can be compared.
    name = "policy_in_" + "".join(each if each.isalnum() else f"_{ord(each):x}" for each in str(path))
    if name not in sys.modules:
        found = importlib.util.spec_from_file_location(name, path)
        assert found and found.loader
        sys.modules[name] = importlib.util.module_from_spec(found)
        try:
            found.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]

"""Errors that are the user's to fix, which the command line prints without a traceback."""

import difflib
import importlib.util
from collections.abc import Iterable, Mapping
from typing import Any


class InputError(Exception):
    """A file, an option or the environment cannot be used. The message names it and the cause."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to end an "unknown name" message with: the closest known name, or else the choices."""
    names = list(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]!r}?"
    shown = ", ".join(names[:15]) + (", ..." if len(names) > 15 else "")
    return f"Choose from: {shown}." if names else "There is none to choose from."


def complaint(problem: Mapping[str, Any]) -> str:
    """One of a pydantic `ValidationError`'s problems: where it is, what is wrong, and any text that was given."""
    where = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ").split(" or instance of")[0]
    if isinstance(problem.get("input"), str) and problem["type"] != "value_error":
        message += f", not {problem['input'][:40]!r}"
    return f"{where}: {message}" if where else str(message)


def require_extra(extra: str, *modules: str) -> None:
    """Stop with the install command unless every module of an optional extra is there."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f'{module} is not installed. Add the {extra} extra; in a checkout: pip install ".[{extra}]"'
            )

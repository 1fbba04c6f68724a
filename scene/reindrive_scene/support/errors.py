"""Errors that are the user's to fix, which the command line prints without a traceback."""

import difflib
import importlib.util
from collections.abc import Iterable


class InputError(Exception):
    """A file, an option or the environment cannot be used. The message names it and the cause."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to end an "unknown name" message with: the closest known name, or else the choices."""
    names = list(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]!r}?"
    shown = ", ".join(names[:15]) + (", ..." if len(names) > 15 else "")
    return f"Choose from: {shown}." if names else "There is none to choose from."


def require_extra(extra: str, *modules: str) -> None:
    """Stop with the install command unless every module of an optional extra is there."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f'{module} is not installed. Add the {extra} extra; in a checkout: pip install ".[{extra}]"'
            )

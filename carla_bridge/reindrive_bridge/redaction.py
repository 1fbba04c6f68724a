"""Keeping the options of a user's own code, which may be credentials, out of files that are made for sharing.

A name does not tell whether text is secret, so all text is hidden. Numbers and truth values are kept, unless their
name suggests a secret.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from reindrive_bridge.user_classes import value_of

HIDDEN = "<hidden>"
_SECRET_NAME = re.compile(r"token|secret|pass(word|wd|code|phrase)?$|pwd|key|auth|credential|(^|_)pin$", re.IGNORECASE)
_SHORTEST_SECRET = 6
"""Shorter text, such as `left`, is too likely to stand in a message for its own sake."""


def shareable(options: Mapping[str, Any], *, hide: bool = True) -> dict[str, Any]:
    """The options as JSON. Without `hide`, text is kept too."""
    return {
        str(key): HIDDEN if hide and _SECRET_NAME.search(str(key)) else _shareable(value, hide)
        for key, value in options.items()
    }


def scrubbed(message: str, options: Mapping[str, Any]) -> str:
    """A message from the user's code, which may quote an option."""
    for secret in sorted(_secrets(options, named=False), key=len, reverse=True):
        message = message.replace(secret, HIDDEN)
    return message


def _shareable(value: Any, hide: bool) -> Any:
    if isinstance(value, Mapping):
        return shareable(value, hide=hide)
    if isinstance(value, (list, tuple)):
        return [_shareable(each, hide) for each in value]
    if isinstance(value, (str, os.PathLike)):
        text = os.fspath(value)
        return HIDDEN if hide and not isinstance(value_of(text), (int, float)) else text
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, (int, float)) else f"<{type(value).__name__}>"


def _secrets(value: Any, *, named: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _secrets(each, named=named or bool(_SECRET_NAME.search(str(key))))
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from _secrets(each, named=named)
    elif isinstance(value, str) and not isinstance(value_of(value), str):
        yield from _secrets(value_of(value), named=named)
    elif isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
        yield value
    elif named and len(str(value)) > 3:
        yield str(value)

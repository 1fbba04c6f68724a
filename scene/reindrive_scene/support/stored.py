"""The JSON files that we store, each with a `format_version`."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from reindrive_scene.support.errors import InputError, complaint
from reindrive_scene.support.files import new_file

_Record = TypeVar("_Record")
_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def read_stored(path: Path, kind: type[_Record], *, newest: int, remedy: str = "") -> _Record:
    """A file of any format from 1 to `newest`, checked against `kind`. `remedy` ends the message for a damaged one.

    `kind` is a pydantic model, a dataclass, or a `typing_extensions.TypedDict`, which keeps keys that it does not name.
    """
    advice = f". {remedy}" if remedy else ""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}{advice}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is damaged ({error}){advice}") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path}: was not written by ReinDriveGen, as it has no format_version{advice}")
    if version > newest:
        raise InputError(f"{path}: has format {version}, and this release reads up to {newest}. Upgrade ReinDriveGen")
    try:
        return _adapter(kind).validate_python(content, extra="allow" if is_typeddict(kind) else None)
    except ValidationError as error:
        cause = complaint(error.errors()[0])
        raise InputError(f"{path}: is damaged, or another kind of file ({cause}){advice}") from None


def write_stored(path: Path, content: object) -> None:
    """Replace the file whole."""
    with new_file(path, overwrite=True) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")

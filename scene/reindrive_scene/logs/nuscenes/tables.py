"""nuScenes' JSON tables. Some are over a gigabyte, so only the rows that one scene uses are parsed."""

import json
import mmap
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from reindrive_scene.logs.files import read_bytes
from reindrive_scene.support.errors import InputError

Row: TypeAlias = dict[str, Any]


class Table(dict[str, Row]):
    """Rows by token. A token that is not there is an error that names the table."""

    def __init__(self, path: Path, rows: list[Row]) -> None:
        self.path = path
        with understood(path):
            super().__init__((row["token"], row) for row in rows)

    def __missing__(self, token: str) -> Row:
        raise InputError(f"{self.path}: has no row with the token {token!r}, which another table refers to")


def read_table(folder: Path, name: str) -> Table:
    path = _table_path(folder, name)
    return Table(path, read_json(path))


def read_rows(folder: Path, name: str, field: str, tokens: Collection[str]) -> Table:
    """The rows whose `field` is one of `tokens`, from a table whose rows hold no braces of their own."""
    path = _table_path(folder, name)
    wanted = {token.encode() for token in tokens}
    with understood(path), path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        if not text[-4096:].rstrip().endswith(b"]"):
            raise InputError(f"{path}: is truncated, or is not a JSON list")
        rows = [
            json.loads(text[text.rfind(b"{", 0, found.start()) : text.find(b"}", found.end()) + 1])
            for found in re.finditer(rb'"%s"\s*:\s*"([^"]*)"' % field.encode(), text)
            if found[1] in wanted
        ]
    return Table(path, rows)


def read_json(path: Path) -> Any:
    with understood(path):
        return json.loads(read_bytes(path))


@contextmanager
def understood(path: Path) -> Iterator[None]:
    """Blame `path` for JSON that is broken, or that lacks a field or has one of the wrong type."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path}: a row has no field {error}") from None
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"{path}: does not follow nuScenes' schema: {error}") from None


def _table_path(folder: Path, name: str) -> Path:
    if not (path := folder / f"{name}.json").is_file():
        raise InputError(f"{path}: this table is missing. It comes in nuScenes' metadata download")
    return path

"""Short names for a job's inputs, which change when their contents do."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reindrive_scenarios.xmlfile import read_xml
from reindrive_scene.support.errors import InputError

_BLOCK, _BLOCKS = 4096, 64
_READ_WHOLE = (".xosc", ".xodr", ".yaml", ".yml", ".json", ".py", ".log", ".rec")
_MAX_FILES = 10_000


def of_value(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()


def of_files(paths: Iterable[Path]) -> str:
    """Of files, and of those in folders. Large ones are sampled, and `provenance` reads them in full."""
    digest = hashlib.blake2b(digest_size=8)
    for path in paths:
        for file in files_in(path):
            size = file.stat().st_size
            digest.update(size.to_bytes(8))
            with file.open("rb") as content:
                if size <= _BLOCK * _BLOCKS or file.suffix.lower() in _READ_WHOLE:
                    digest.update(hashlib.file_digest(content, "sha256").digest())
                    continue
                for block in range(_BLOCKS):
                    digest.update(os.pread(content.fileno(), _BLOCK, (size - _BLOCK) * block // (_BLOCKS - 1)))
    return digest.hexdigest()


def files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() else []
    files = []
    for folder, folders, names in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        files += [Path(folder, name) for name in names if not name.startswith(".")]
        if len(files) > _MAX_FILES:
            raise InputError(f"{path}: holds more than {_MAX_FILES} files, which is too many for a scene or a model")
    return sorted(file for file in files if file.is_file())


def openscenario_files(path: Path, catalogs: Iterable[Path] = ()) -> list[Path]:
    """A scenario's file, and the scenarios, catalogs and roads that it names or that its parameters may name."""
    found: dict[Path, None] = {}
    subfolders = [each for folder in catalogs for each in (folder, *sorted(folder.rglob("*/")))]
    waiting, names = [*subfolders, path], set()
    while waiting:
        file = waiting.pop().resolve()
        if file in found or not file.exists():
            continue
        found[file] = None
        if file.is_dir():
            waiting += sorted(each for each in file.iterdir() if each.suffix.lower() == ".xosc")
        elif file.suffix.lower() != ".xodr":
            # A distribution's values are relative to the scenario that it names, which is read after it.
            names |= _named_files(file)
            waiting += [file.parent / name for name in sorted(names) if os.path.exists(file.parent / name)]
    return [file for file in found if file.is_file()]


def _named_files(path: Path) -> set[str]:
    try:
        elements = list(read_xml(path).iter("*"))
    except InputError:  # Its runs will say what is wrong with it.
        return set()
    values = {str(value) for element in elements for value in element.attrib.values()}
    names = {value for value in values if value.lower().endswith((".xosc", ".xodr"))}
    names |= {element.get("path", "") for element in elements if element.tag == "Directory"}
    return {name.replace("\\", "/") for name in names if name}

"""Atomic output that never replaces a user's files unasked."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reindrive_scene.support.errors import InputError

_FILLING = ".filling-"
WRITTEN = ".reindrive-files"
"""Lists the entries of an output folder that we wrote, which are all that an overwrite may delete."""


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{role}-{secrets.token_hex(4)}-{path.name[-100:]}")


def _is_pinned(folder: Path) -> bool:
    """Replacing it would strand the user's shell in a deleted folder, or would fail, as for a container's volume."""
    return folder.is_dir() and (
        Path.cwd().is_relative_to(folder) or folder.is_mount() or not os.access(folder.parent, os.W_OK)
    )


def check_folder_is_free(path: Path, *, marker: str, overwrite: bool = False) -> None:
    """Refuse a folder with anything in it, unless `overwrite` is set and the file `marker` shows that we wrote it."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: is a file, and the output is a folder")
    if not path.exists() or all(entry.name.startswith(_FILLING) for entry in path.iterdir()):
        return
    if not (path / marker).exists():
        raise InputError(f"{path}: already holds other files (it has no {marker}). Choose a new or empty folder")
    if not overwrite:
        raise InputError(f"{path}: already exists. Choose another folder, or pass --overwrite")


def check_holds_only_ours(folder: Path) -> None:
    try:
        ours = json.loads((folder / WRITTEN).read_bytes())
    except (OSError, ValueError):
        ours = []
    for entry in sorted(folder.iterdir()) if folder.exists() else ():
        if entry.name not in (*ours, WRITTEN, ".DS_Store") and not entry.name.startswith(_FILLING):
            raise InputError(
                f"{folder}: replacing it would delete {entry.name}, which is not our output. Move that away"
            )


@contextmanager
def new_folder(path: Path, *, marker: str, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` when the block ends, or vanishes if it fails."""
    check_folder_is_free(path, marker=marker, overwrite=overwrite)
    target = path.resolve()
    pinned = _is_pinned(target)
    if pinned and (target / marker).exists():
        raise InputError(f"{path}: cannot be overwritten: you are in it, or it cannot be moved. Choose another folder")
    check_holds_only_ours(path)
    partial = target / f"{_FILLING}{secrets.token_hex(4)}" if pinned else _sibling(target, "partial")
    partial.mkdir(parents=True)
    try:
        yield partial
        check_folder_is_free(path, marker=marker, overwrite=overwrite and not pinned)
        check_holds_only_ours(path)
        (partial / WRITTEN).write_text(json.dumps(sorted(entry.name for entry in partial.iterdir())))
        if pinned:
            # The marker goes last, so that a folder which has it is whole.
            for entry in sorted(partial.iterdir(), key=lambda entry: entry.name == marker):
                entry.rename(target / entry.name)
        elif target.exists() and any(target.iterdir()):
            replaced = target.rename(_sibling(target, "replaced"))
            partial.rename(target)
            shutil.rmtree(replaced)
        else:
            partial.replace(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def new_file(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` when the block ends."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder, and the output is a file")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: already exists. Choose another name, or pass --overwrite")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _sibling(path, "partial")
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)

"""Output that appears whole or not at all, has one writer, and never costs the user a file."""

import errno
import itertools
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from reindrive_scene.support.errors import InputError
from reindrive_scene.support.inventory import SCRATCH, check_holds_only_ours, write_inventory
from reindrive_scene.support.locks import CannotLock, locked

log = logging.getLogger(__name__)

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_LOCK = ".lock"


def check_folder_is_free(path: Path, *, marker: str, overwrite: bool = False) -> None:
    """Refuse a folder with anything in it, unless `overwrite` is set and the file `marker` shows that we wrote it."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: is a file, and the output is a folder")
    if not path.exists() or all(SCRATCH.fullmatch(entry.name) for entry in path.iterdir()):
        return
    if not (path / marker).exists():
        raise InputError(f"{path}: already holds other files (it has no {marker}). Choose a new or empty folder")
    if not overwrite:
        raise InputError(f"{path}: already exists. Choose another folder, or pass --overwrite")


@contextmanager
def new_folder(path: Path, *, marker: str, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` when the block ends, or vanishes if it fails.

    `marker` is a file that every such output has. An earlier output is replaced only if it holds nothing of the user's.
    """
    check_folder_is_free(path, marker=marker, overwrite=overwrite)
    target = path.resolve()
    pinned = _is_pinned(target)
    if pinned and (target / marker).exists():
        raise InputError(f"{path}: cannot be overwritten: you are in it, or it cannot be moved. Choose another folder")
    check_holds_only_ours(path)
    with _workplace(target if pinned else target.parent, target.name, path) as workplace:
        partial = workplace / "new"
        partial.mkdir()
        yield partial
        write_inventory(partial)
        check_folder_is_free(path, marker=marker, overwrite=overwrite and not pinned)
        is_all_ours = check_holds_only_ours(path).complete
        if pinned:
            # The marker goes last, so that a folder which has it is whole.
            for entry in sorted(partial.iterdir(), key=lambda entry: entry.name == marker):
                entry.rename(target / entry.name)
        elif target.exists() and any(target.iterdir()):
            flush(partial)
            _swap(partial, target, workplace / "old" if is_all_ours else place_to_keep(target))
        else:
            partial.replace(target)


@contextmanager
def new_file(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` when the block ends."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder, and the output is a file")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: already exists. Choose another name, or pass --overwrite")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = scratch_path(path.parent, path.name)
    try:
        with _naming_a_full_disk(path, path.parent):
            yield partial
            if path.exists():
                flush(partial)
            os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def scratch_path(folder: Path, name: str = "") -> Path:
    return folder / f".partial-{secrets.token_hex(4)}-{name[-100:]}"


def clear_scratch(folder: Path) -> None:
    """Delete what killed processes left in a folder. Only for whoever holds that folder's lock."""
    for entry in folder.iterdir():
        if SCRATCH.fullmatch(entry.name):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Put a file, or a folder's files, on the disk, so that a power cut cannot leave them empty."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as opened:
                os.fsync(opened.fileno())


def place_to_keep(path: Path) -> Path:
    """A new hidden name for an output that cannot be told from the user's additions. The user is told of it."""
    names = (path.with_name(f".previous-{number}-{path.name[-100:]}") for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    log.warning(
        "%s is from a release that did not list its files, so it is kept as %s. Delete that if nothing in it is yours.",
        path,
        kept,
    )
    return kept


def _is_pinned(folder: Path) -> bool:
    """Replacing it would strand the user's shell in a deleted folder, or would fail, as for a container's volume."""
    return folder.is_dir() and (
        Path.cwd().is_relative_to(folder) or folder.is_mount() or not os.access(folder.parent, os.W_OK)
    )


@contextmanager
def _workplace(parent: Path, name: str, output: Path) -> Iterator[Path]:
    """A hidden folder, which is locked for as long as its process lives. Those of dead processes are deleted."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in os.listdir(parent):
        if SCRATCH.fullmatch(other) and other.split("-", 2)[2:] in ([name[-100:]], []):
            _delete_if_dead(parent / other, output)
    workplace = scratch_path(parent, name)
    try:
        with _naming_a_full_disk(output, parent), ExitStack() as stack:
            workplace.mkdir()
            with suppress(CannotLock):  # Then no other process can take it for dead either.
                stack.enter_context(locked(workplace / _LOCK))
            yield workplace
    finally:
        shutil.rmtree(workplace, ignore_errors=True)


def _delete_if_dead(workplace: Path, output: Path) -> None:
    with suppress(CannotLock, FileNotFoundError, NotADirectoryError, PermissionError):
        if (workplace / _LOCK).exists():
            with locked(workplace / _LOCK) as is_free:
                if not is_free:
                    raise InputError(f"{output}: another process is writing to it")
        shutil.rmtree(workplace)


@contextmanager
def _naming_a_full_disk(output: Path, folder: Path) -> Iterator[None]:
    """NumPy, FFmpeg and others report a full disk as something else, or leave a short file that fails later."""
    try:
        yield
    except Exception as error:
        has_no_room = isinstance(error, OSError) and error.errno in NO_ROOM
        if has_no_room or _is_full(folder):
            cause = "the disk is full. Make room, and run the same command again"
            raise OSError(errno.ENOSPC, cause, str(output)) from error
        raise


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.total > 0 and usage.free < 65_536  # Some network file systems give no sizes.
    return False


def _swap(new: Path, target: Path, old: Path) -> None:
    try:
        target.rename(old)
        new.rename(target)
    finally:
        if not target.exists():
            old.rename(target)

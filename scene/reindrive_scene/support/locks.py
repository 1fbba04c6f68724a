"""Locks between processes. The system releases them when their holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reindrive_scene.support.errors import InputError


class CannotLock(InputError):
    """The file system has no locks."""


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[bool]:
    """Lock a folder, or a file, which is created. Yields whether the lock was free; a shared one waits until it is."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        yield _take(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB, path)
    finally:
        os.close(descriptor)


def _take(descriptor: int, operation: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, operation)
    except BlockingIOError:
        return False
    except OSError as error:
        raise CannotLock(f"{path}: its file system cannot lock files ({error.strerror})") from error
    return True

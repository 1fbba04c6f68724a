"""Checksums of whole files, which notice damage and edits. They are no defence against forgery."""

import contextlib
import hashlib
import os
import time
from pathlib import Path

import xxhash

_REMEMBERED_FROM_BYTES = 8_000_000


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reindrive" / name


def checksum(path: Path) -> str:
    """A large file is read once. Its checksum is then remembered until the file system says that it was touched."""
    status = path.stat()
    if status.st_size < _REMEMBERED_FROM_BYTES or _just_written(status):
        return _read_checksum(path)
    stamp = f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    note = cache_folder("checksums-1") / stamp
    with contextlib.suppress(OSError):
        if known := note.read_text():
            return known
    found = _read_checksum(path)
    with contextlib.suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(found)
    return found


def _just_written(status: os.stat_result) -> bool:
    """A second write within one tick of the file system's clock would leave its times as they are."""
    tick = 0.05 if status.st_ctime_ns % 10**9 else 2.0
    return time.time() - status.st_ctime < tick


def _read_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()

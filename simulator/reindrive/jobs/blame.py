"""Telling whether a worker that hung or died was inside its policy. It keeps a file for as long as it is."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def inside_policy(scratch: Path, run_id: str) -> Iterator[None]:
    marker = _marker(scratch, run_id)
    marker.touch()
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)


def seconds_inside_policy(scratch: Path, run_id: str) -> float | None:
    """Of the call that a stopped worker was in, or None if it was in none. It clears the trace."""
    marker = _marker(scratch, run_id)
    if not marker.exists():
        return None
    seconds = time.time() - marker.stat().st_mtime
    marker.unlink()
    return seconds


def _marker(scratch: Path, run_id: str) -> Path:
    return scratch / f"{run_id}.in-policy"

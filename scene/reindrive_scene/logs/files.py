"""Reading a log's files, with errors that name them."""

from pathlib import Path

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text") from None


def read_float_rows(path: Path, columns: int) -> Array:
    """A scan that is stored as bare float32 values."""
    data = read_bytes(path)
    if not data or len(data) % (4 * columns):
        raise InputError(f"{path}: is truncated: {len(data)} bytes, where a scan is a run of {4 * columns}-byte points")
    return np.frombuffer(data, "<f4").reshape(-1, columns)


def parse_numbers(text: str, count: int, where: str) -> Array:
    try:
        values = np.array(text.split(), dtype=np.float64)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    if len(values) != count:
        raise InputError(f"{where}: expected {count} numbers, found {len(values)}")
    if not np.isfinite(values).all():
        raise InputError(f"{where}: holds a number that is not finite")
    return values


def read_number_rows(path: Path, columns: int) -> Array:
    """A text file with one line for each frame."""
    lines = enumerate(read_text(path).rstrip().splitlines(), 1)
    return np.reshape([parse_numbers(line, columns, f"{path}, line {at}") for at, line in lines], (-1, columns))


def numbered_files(folder: Path, suffix: str) -> dict[int, Path]:
    return {int(path.stem): path for path in folder.glob(f"*{suffix}") if path.stem.isdecimal()}

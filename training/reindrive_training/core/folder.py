"""A run's folder: what was asked for, the one checkpoint, and the exported model."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import WRITTEN, check_folder_is_free, new_file
from reindrive_training.core.settings import FREE_ON_RESUME

RUN_FILE = "training.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
RESULTS_FILE = "results.json"
RUN_FORMAT = 1
_WORKING_ENTRIES = {CHECKPOINT_FILE, RESULTS_FILE, WRITTEN, "curves", "samples", "pairs", "scans"}
_REPLACED = ".replaced"


def write_json(path: Path, content: Any) -> None:
    with new_file(path, overwrite=True) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_run(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    try:
        record = json.loads(path.read_bytes())
        version, *_ = (record[key] for key in ("format_version", "stage", "inputs", "settings"))
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path}: cannot be read as the record of a training run ({error})") from error
    if version != RUN_FORMAT:
        raise InputError(f"{path}: has format {version!r}, and this version reads {RUN_FORMAT}. Upgrade")
    return record


def fingerprint(folder: Path) -> str | None:
    """Of the run that wrote a model, and how far it got. None for weights from elsewhere."""
    if not (folder / RUN_FILE).exists() or not (folder / RESULTS_FILE).exists():
        return None
    record = read_run(folder)
    fixed = {key: value for key, value in record["settings"].items() if key not in FREE_ON_RESUME}
    return hashlib.sha256(f"{record['inputs']}{fixed}".encode() + (folder / RESULTS_FILE).read_bytes()).hexdigest()[:12]


@contextmanager
def claimed(folder: Path, asked: Mapping[str, Any], *, overwrite: bool) -> Iterator[None]:
    """Hold `folder` for a new run, or for the rest of the same one."""
    record = json.loads(json.dumps({"format_version": RUN_FORMAT, **asked}))
    check_folder_is_free(folder, marker=RUN_FILE, overwrite=True)
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: another run is training into it") from None
        _settle_replaced(folder)  # of a run that was killed
        for leftover in folder.glob(".partial-*"):
            _remove(leftover)
        if overwrite and (folder / RUN_FILE).exists():
            _set_aside(folder)
        elif (folder / CHECKPOINT_FILE).exists() or (folder / RESULTS_FILE).exists():
            _check_same(folder, read_run(folder), record)
        try:
            write_json(folder / RUN_FILE, record)
            yield
        finally:
            _settle_replaced(folder)
    finally:
        os.close(lock)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def _exported(folder: Path) -> set[str]:
    try:
        return set(json.loads((folder / WRITTEN).read_bytes()))
    except (OSError, ValueError):
        return set()


def _own_entries(folder: Path) -> list[Path]:
    """What a run wrote, besides its record. Whatever the user keeps there is not among them."""
    ours = _WORKING_ENTRIES | _exported(folder)
    return [path for path in folder.iterdir() if path.name in ours]


def _set_aside(folder: Path) -> None:
    """Keep the old run until the new one has saved. Its record goes last, and marks the move as complete."""
    (folder / _REPLACED).mkdir()
    for path in _own_entries(folder):
        path.rename(folder / _REPLACED / path.name)
    shutil.copy(folder / RUN_FILE, folder / _REPLACED)


def _settle_replaced(folder: Path) -> None:
    """Delete the run that was set aside if its successor has saved, and otherwise bring it back."""
    replaced = folder / _REPLACED
    if (replaced / RUN_FILE).exists():
        if (folder / CHECKPOINT_FILE).exists():
            replaced.rename(discarded := folder / ".partial-replaced")
            shutil.rmtree(discarded)
            return
        for path in _own_entries(folder):
            _remove(path)
        (replaced / RUN_FILE).replace(folder / RUN_FILE)
    if replaced.exists():
        for path in replaced.iterdir():
            path.rename(folder / path.name)
        replaced.rmdir()


def _check_same(folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    old, new = ({"stage": each["stage"], **each["inputs"], **each["settings"]} for each in (before, now))
    for key, value in new.items():
        if key not in FREE_ON_RESUME and old.get(key) != value:
            raise InputError(
                f"{folder}: holds a run with {key} = {str(old.get(key))[:200]}, not {str(value)[:200]}. "
                "Repeat its command to continue it, choose another folder, or pass --overwrite"
            )


def save_checkpoint(folder: Path, tensors: Mapping[str, Tensor]) -> None:
    with new_file(folder / CHECKPOINT_FILE, overwrite=True) as partial:
        save_file({key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}, partial)
        with partial.open("rb") as file:  # it replaces the only other copy, so it must be on the disk first
            os.fsync(file.fileno())
    _settle_replaced(folder)


def load_checkpoint(folder: Path) -> dict[str, Tensor] | None:
    path = folder / CHECKPOINT_FILE
    if not path.exists():
        if (folder / RESULTS_FILE).exists():
            raise InputError(f"{path}: is gone, so the run cannot continue. Choose another folder, or pass --overwrite")
        return None
    try:
        return load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path}: is damaged ({error}). Restore it, or start again with --overwrite") from error


@contextmanager
def exporting(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder. When the block ends, each of its files replaces the one in `folder` whole."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        yield Path(name)
        write_json(folder / WRITTEN, sorted(_exported(folder) | {path.name for path in Path(name).iterdir()}))
        for path in [path for path in Path(name).rglob("*") if path.is_file()]:
            target = folder / path.relative_to(name)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)

"""A run's folder: what was asked for, the one checkpoint, and the exported model."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from typing_extensions import TypedDict

from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import check_folder_is_free, clear_scratch, flush, new_file, scratch_path
from reindrive_scene.support.inventory import INVENTORY
from reindrive_scene.support.locks import locked
from reindrive_scene.support.stored import read_stored
from reindrive_training.core.settings import FREE_ON_RESUME

RUN_FILE = "training.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
RESULTS_FILE = "results.json"
RUN_FORMAT = 1
_OWN_FILES = (
    CHECKPOINT_FILE,
    RESULTS_FILE,
    INVENTORY,
    "curves/events.out.tfevents.*",
    "samples/*-[0-9][0-9][0-9][0-9][0-9][0-9]*.png",
    "pairs/*.safetensors",
    "scans/*.safetensors",
    "transformer/config.json",
    "transformer/diffusion_pytorch_model*",
    "vae/config.json",
    "scheduler/scheduler_config.json",
)
"""With the files that the inventory names. Whatever else is in these folders is the user's."""
_UNRECORDED = {"conditioning": "pseudo"}
"""What a run used if its record does not say."""
_REPLACED = ".replaced"


class RunRecord(TypedDict):
    format_version: int
    stage: str
    inputs: dict[str, Any]
    settings: dict[str, Any]


def write_json(path: Path, content: Any) -> None:
    """Runs that start from a model are tied to the bytes of its results.json, so their layout must stay."""
    with new_file(path, overwrite=True) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_run(folder: Path) -> RunRecord:
    return read_stored(folder / RUN_FILE, RunRecord, newest=RUN_FORMAT)


def fingerprint(folder: Path) -> str | None:
    """Of the run that wrote a model, and how far it got. None for weights from elsewhere."""
    if not (folder / RUN_FILE).exists() or not (folder / RESULTS_FILE).exists():
        return None
    record = read_run(folder)
    fixed = {key: value for key, value in record["settings"].items() if key not in FREE_ON_RESUME}
    return hashlib.sha256(f"{record['inputs']}{fixed}".encode() + (folder / RESULTS_FILE).read_bytes()).hexdigest()[:12]


def _has_saved(folder: Path) -> bool:
    return (folder / CHECKPOINT_FILE).exists() or (folder / RESULTS_FILE).exists()


def preset_for(folder: Path, stage: str, preset: Mapping[str, Any], *, overwrite: bool) -> Mapping[str, Any]:
    """A run that is continued keeps the values that it began with, though a later release may have other defaults."""
    if overwrite or not (folder / RUN_FILE).exists() or not _has_saved(folder):
        return preset
    before = read_run(folder)
    if before["stage"] != stage:
        return preset
    kept = _UNRECORDED | before["settings"] | {key: preset[key] for key in FREE_ON_RESUME & preset.keys()}
    return {key: kept[key] for key in preset if key in kept}


@contextmanager
def claimed(folder: Path, asked: Mapping[str, Any], *, overwrite: bool) -> Iterator[None]:
    """Hold `folder` for a new run, or for the rest of the same one."""
    record = json.loads(json.dumps({"format_version": RUN_FORMAT, **asked}))
    check_folder_is_free(folder, marker=RUN_FILE, overwrite=True)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder) as is_free:
        if not is_free:
            raise InputError(f"{folder}: another run is training into it")
        _settle_replaced(folder)  # of a run that was killed
        clear_scratch(folder)
        if overwrite and (folder / RUN_FILE).exists():
            _set_aside(folder)
        elif _has_saved(folder):
            before = read_run(folder)
            # A run is not held to settings that its release did not have, and its record keeps its fingerprint.
            new = record["settings"].keys() - before["settings"].keys()
            _check_same(folder, before | {"settings": _UNRECORDED | before["settings"]}, record)
            record["settings"] = {key: each for key, each in record["settings"].items() if key not in new}
        try:
            write_json(folder / RUN_FILE, record)
            yield
        finally:
            _settle_replaced(folder)


def _exported(folder: Path) -> set[str]:
    try:
        return set(json.loads((folder / INVENTORY).read_bytes()))
    except (OSError, ValueError):
        return set()


def _own_files(folder: Path) -> set[Path]:
    """What a run wrote, besides its record."""
    exported = {folder / name for name in _exported(folder)}
    return {path for path in exported.union(*map(folder.glob, _OWN_FILES)) if path.is_file()}


def _move(files: Iterable[Path], source: Path, target: Path) -> None:
    """Keep their places within the folder, and delete the subfolders that this empties."""
    for path in sorted(files):
        moved = target / path.relative_to(source)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.replace(moved)
        if path.parent != source:
            with suppress(OSError):
                path.parent.rmdir()


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _set_aside(folder: Path) -> None:
    """Keep the old run until the new one has saved. Its record goes last, and marks the move as complete."""
    (folder / _REPLACED).mkdir()
    _move(_own_files(folder), folder, folder / _REPLACED)
    shutil.copy(folder / RUN_FILE, folder / _REPLACED)


def _settle_replaced(folder: Path) -> None:
    """Delete the run that was set aside if its successor has saved, and otherwise bring it back."""
    replaced, discarded = folder / _REPLACED, scratch_path(folder)
    if (replaced / RUN_FILE).exists():
        if (folder / CHECKPOINT_FILE).exists():
            replaced.rename(discarded)
        else:
            _move(_own_files(folder), folder, discarded)
            (replaced / RUN_FILE).replace(folder / RUN_FILE)
        shutil.rmtree(discarded, ignore_errors=True)
    if replaced.exists():
        _move(_files_in(replaced), replaced, folder)
        shutil.rmtree(replaced)


def _check_same(folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    old, new = ({"stage": each["stage"], **each["inputs"], **each["settings"]} for each in (before, now))
    for key, value in new.items():
        if key not in FREE_ON_RESUME and old.get(key, value) != value:
            raise InputError(
                f"{folder}: holds a run with {key} = {str(old.get(key))[:200]}, not {str(value)[:200]}. "
                "Repeat its command to continue it, choose another folder, or pass --overwrite"
            )


def save_checkpoint(folder: Path, tensors: Mapping[str, Tensor]) -> None:
    with new_file(folder / CHECKPOINT_FILE, overwrite=True) as partial:
        save_file({key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}, partial)
        flush(partial)  # The run that was set aside is deleted next.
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
    scratch = scratch_path(folder)
    scratch.mkdir()
    try:
        yield scratch
        files = _files_in(scratch)
        write_json(folder / INVENTORY, sorted(_exported(folder) | {str(path.relative_to(scratch)) for path in files}))
        _move(files, scratch, folder)
    finally:
        shutil.rmtree(scratch)

"""The hidden list of all that we wrote into an output folder. Only that, unchanged, may be deleted."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reindrive_scene.support.checksums import checksum
from reindrive_scene.support.errors import InputError

INVENTORY = ".reindrive-files"
FORMAT_VERSION = 2
"""Format 1 is a list of the names at the top of the folder."""
SCRATCH = re.compile(r"\.(partial|replaced|filling)-[0-9a-f]{8}.*", re.DOTALL)
"""The names of our unfinished files and folders."""
_LITTER = re.compile(r"\.DS_Store|Thumbs\.db|\._.*")
"""What file managers leave in a folder that they show."""


class Differences(NamedTuple):
    """Paths within a folder."""

    added: list[str]
    changed: list[str]
    missing: list[str]
    complete: bool
    """Whether they are all. An inventory of format 1 shows only what was added at the top."""


def checksums_in(folder: Path) -> dict[str, str]:
    """Of every file at any depth, by its path within the folder."""
    return {name: checksum(folder / name) for name in _entries(folder) if (folder / name).is_file()}


def write_inventory(folder: Path) -> None:
    entries = {name: _describe(folder / name) for name in _entries(folder)}
    (folder / INVENTORY).write_text(json.dumps({"format_version": FORMAT_VERSION, "entries": entries}, indent=0))


def differences(folder: Path) -> Differences:
    """From what we wrote. With no inventory, everything counts as added."""
    try:
        stored = json.loads((folder / INVENTORY).read_bytes())
        if isinstance(stored, list):
            return Differences([name for name in _entries(folder) if name.split("/")[0] not in stored], [], [], False)
        written = dict(stored["entries"]) if stored["format_version"] == FORMAT_VERSION else {}
    except (OSError, ValueError, KeyError, TypeError):
        written = {}
    present = list(_entries(folder))
    return Differences(
        added=[name for name in present if name not in written],
        changed=[name for name in present if name in written and written[name] != _describe(folder / name)],
        missing=sorted(written.keys() - present),
        complete=True,
    )


def check_holds_only_ours(folder: Path) -> Differences:
    """Refuse a folder whose deletion would lose something that the user added or edited."""
    found = differences(folder)
    for names, why in ((found.added, "is not our output"), (found.changed, "has changed since it was written")):
        if names:
            others = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
            raise InputError(
                f"{folder}: replacing it would delete {names[0]}{others}, which {why}. Move that away, or delete it"
            )
    return found


def _entries(folder: Path, within: str = "") -> Iterator[str]:
    """Files, links and folders, in order. Links are not followed."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name) if folder.is_dir() else ():
        name = within + entry.name
        if name != INVENTORY and not SCRATCH.fullmatch(entry.name) and not _LITTER.fullmatch(entry.name):
            yield name
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(Path(entry.path), f"{name}/")


def _describe(path: Path) -> str:
    if path.is_symlink():
        return f"link to {os.readlink(path)}"
    return checksum(path) if path.is_file() else "folder"

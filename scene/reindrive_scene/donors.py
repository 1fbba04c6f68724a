"""Opening a donor, which is a scene or a library of actors. docs/library.md describes a library's folder."""

import os
import resource
from collections.abc import Iterable
from pathlib import Path

from typing_extensions import TypedDict

from reindrive_scene.scene import Scene
from reindrive_scene.support.stored import read_stored

FORMAT_VERSION = 1
LIBRARY = "library.json"
_FILES_PER_SCENE = 64


class LibraryActor(TypedDict):
    scene: str
    """The scene's name. `looks_like` takes `<scene>:<id>`."""
    id: str
    kind: str
    scores: dict[str, float]
    """From 0 to 1, as something to be seen from the rear, the front and the side."""


class Library(TypedDict):
    format_version: int
    scenes: list[str]
    """Folders beside the file."""
    actors: list[LibraryActor]


def is_library(folder: Path) -> bool:
    return (folder / LIBRARY).is_file()


def scene_folders(donor: str | os.PathLike[str]) -> list[Path]:
    """Those of a library, or else the one that is given."""
    if not is_library(folder := Path(donor)):
        return [folder]
    library = read_stored(folder / LIBRARY, Library, newest=FORMAT_VERSION, remedy="Gather the library again")
    return [folder / Path(name).name for name in library["scenes"]]


def open_donors(donors: Iterable[Scene | str | os.PathLike[str]]) -> list[Scene]:
    """The scenes that `Renderer` takes as its donors."""
    parts = [part for each in donors for part in ([each] if isinstance(each, Scene) else scene_folders(each))]
    # Each mapped array holds a file open, and the usual limit of 1,024 is reached by fifty scenes.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (needed := 256 + _FILES_PER_SCENE * len(parts)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))
    return [part if isinstance(part, Scene) else Scene.open(part) for part in parts]

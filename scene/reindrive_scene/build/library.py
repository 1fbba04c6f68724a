"""A library: the best-seen actors of many scenes, to be given as one donor.

Each scene that lends any is kept as a scene, less what no borrower reads. So a library lends as a scene does.
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from reindrive_scene.assets.selector import LEAST_SCORE, MOST_BORROWED, SIDE_WEIGHTS, SceneAssets
from reindrive_scene.assets.store import write_index
from reindrive_scene.build.saving import write_fit, write_scene
from reindrive_scene.cloud import Cloud
from reindrive_scene.donors import FORMAT_VERSION, LIBRARY, Library, LibraryActor, scene_folders
from reindrive_scene.scene import Scene
from reindrive_scene.storage import IMAGES, MODELS, new_maps, new_scene_folder
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import check_folder_is_free, new_folder
from reindrive_scene.support.stored import write_stored


def build_library(
    scenes: Iterable[Scene | str | os.PathLike[str]],
    folder: str | os.PathLike[str],
    *,
    best: int = MOST_BORROWED,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda step: None,
) -> list[LibraryActor]:
    """Keep the `best` of each kind for each of rear, front and side. A scene may itself be a library."""
    if best < 1:
        raise InputError(f"a library keeps the best 1 or more of each kind, not {best}")
    folder = Path(folder)
    check_folder_is_free(folder, marker=LIBRARY, overwrite=overwrite)
    candidates: list[tuple[Path, LibraryActor]] = []
    for source in (path for each in scenes for path in scene_folders(each.folder if isinstance(each, Scene) else each)):
        progress(f"Looking at {source}")
        candidates += [(source, actor) for actor in _candidates(Scene.open(source))]
    if not (chosen := _best(candidates, best)):
        raise InputError("these scenes saw no vehicle or person well enough to lend it")
    library: Library = {"format_version": FORMAT_VERSION, "scenes": [], "actors": []}
    with new_folder(folder, marker=LIBRARY, overwrite=overwrite) as partial:
        for number, (source, actors) in enumerate(chosen.items()):
            progress(f"Copying from {source}")
            name = f"{number:03d}-{re.sub(r'[^A-Za-z0-9_-]+', '-', actors[0]['scene'])[:60]}"
            _write_part(Scene.open(source), {actor["id"] for actor in actors}, partial / name)
            library["scenes"].append(name)
            library["actors"] += actors
        write_stored(partial / LIBRARY, library)
    return library["actors"]


def _candidates(scene: Scene) -> Iterator[LibraryActor]:
    assets = SceneAssets(scene)
    for actor in scene.actors.values():
        scores = {side: round(assets.score(actor, side), 3) for side in SIDE_WEIGHTS}
        yield {"scene": scene.name, "id": actor.id, "kind": actor.kind.value, "scores": scores}


def _best(candidates: list[tuple[Path, LibraryActor]], count: int) -> dict[Path, list[LibraryActor]]:
    """By scene. Of two builds of one log, the one that saw an actor better lends it."""
    candidates = sorted(candidates, key=lambda each: sum(each[1]["scores"].values()))
    distinct = sorted({(each[1]["scene"], each[1]["id"]): each for each in candidates}.items())
    kept = set()
    for side in SIDE_WEIGHTS:
        taken: Counter[str] = Counter()
        for name, (_, actor) in sorted(distinct, key=lambda each: -each[1][1]["scores"][side]):
            if actor["scores"][side] >= LEAST_SCORE and taken[actor["kind"]] < count:
                taken[actor["kind"]] += 1
                kept.add(name)
    chosen: dict[Path, list[LibraryActor]] = {}
    for name, (source, actor) in distinct:
        if name in kept:
            chosen.setdefault(source, []).append(actor)
    return chosen


def _write_part(scene: Scene, ids: Collection[str], folder: Path) -> None:
    """Without the point cloud, the map, the other vehicles' models and the images that these are not drawn from.

    The street's Gaussians and the other tracks stay, as they tell an actor from what is behind it.
    """
    assets = SceneAssets(scene)
    used = {view for name in ids for view in assets.photographs(name).views}
    views = [view for view in scene.views if view in used] or [scene.views[0]]
    with new_scene_folder(folder) as partial:
        with (partial / IMAGES).open("wb") as file:
            file.writelines(view.encoded.tobytes() for view in views)
        for number, camera in enumerate(scene.cameras):
            own = [view for view in views if view.camera is camera]
            height, width = own[0].owners.shape if own else (1, 1)
            depths, owners = new_maps(partial, number, (len(own), height, width))
            for index, view in enumerate(own):
                depths[index], owners[index] = view.inverse_depth, view.owners
        cloud = Cloud(scene.cloud.points[:0], scene.cloud.chunks[:0])
        part = replace(scene, folder=partial, views=views, cloud=cloud, map_features=())
        write_scene(part)
        if part.gaussians:
            write_fit(part)
        entries = {name: entry for name, entry in assets.entries.items() if name in ids}
        (partial / MODELS).mkdir()
        write_index(partial / MODELS, assets.light, entries)
        for name in (Path(entry.file).name for entry in entries.values()):
            shutil.copyfile(scene.folder / MODELS / name, partial / MODELS / name)

"""Write a scene's folder, which `storage` reads."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.scene import Scene
from reindrive_scene.storage import (
    FORMAT_VERSION,
    IMAGES,
    LIDAR_FILES,
    MANIFEST,
    MODEL_FILES,
    MODELS,
    TRACK_POSE,
    read_manifest,
)
from reindrive_scene.tracks import ACTOR_POINT
from reindrive_scene.views import VIEW_RECORD


def write_scene(scene: Scene) -> None:
    """Write all but the images and their maps, which the build puts into the folder as it goes, and the fit."""
    actors = list(scene.actors.values())
    poses = [row for actor in actors for row in zip(actor.frames, actor.times, actor.world_from_actor, strict=True)]
    arrays = _poses(scene) | {
        "points": scene.cloud.points,
        "chunks": scene.cloud.chunks,
        "ground-heights": scene.ground.heights,
        "ground-flags": scene.ground.flags,
        "actor-poses": np.array(poses, TRACK_POSE),
        "actor-points": np.concatenate([np.zeros(0, ACTOR_POINT), *(actor.points for actor in actors)]),
        "map-points": np.concatenate([np.zeros((0, 3)), *(feature.points for feature in scene.map_features)]),
    }
    for name, array in arrays.items():
        np.save(scene.folder / f"{name}.npy", array)
    manifest = {
        "format_version": FORMAT_VERSION,
        "name": scene.name,
        "terms": scene.terms,
        "ego_size": scene.ego_size,
        "world_from_log": scene.world_from_log,
        "grid_from_world": scene.ground.grid_from_world,
        "cameras": [asdict(camera) for camera in scene.cameras],
        "actors": [
            {name: getattr(actor, name) for name in ("id", "kind", "size", "parked", "found", "present")}
            | {"poses": len(actor.frames), "points": len(actor.points)}
            for actor in actors
        ],
        "map": [{"id": each.id, "kind": each.kind, "points": len(each.points)} for each in scene.map_features],
    }
    _write_manifest(scene.folder, manifest)


def write_lidar(scene: Scene) -> None:
    if lidar := scene.lidar:
        for field, name in LIDAR_FILES.items():
            np.save(scene.folder / f"{name}.npy", getattr(lidar, field))
        described = {key: value for key, value in vars(lidar).items() if key not in LIDAR_FILES}
        _write_manifest(scene.folder, {**read_manifest(scene.folder), "lidar": described})


def write_fit(scene: Scene) -> None:
    """Add the Gaussians to a scene's folder, with the poses, exposures and mounts that were fitted beside them."""
    model = {name: getattr(scene.gaussians, field) for field, name in MODEL_FILES.items()}
    for name, array in (_poses(scene) | model).items():
        np.save(scene.folder / f"{name}.npy", array)
    changed = {"format_version": FORMAT_VERSION, "cameras": [asdict(each) for each in scene.cameras], "fitted": True}
    _write_manifest(scene.folder, {**read_manifest(scene.folder), **changed})


def copy_recording(scene: Scene, folder: Path) -> None:
    """Copy what `write_fit` does not replace. Files that the user keeps in the scene's folder are not ours to copy."""
    maps = (f"{name}-{number}" for name in ("inverse-depth", "owners") for number in range(len(scene.cameras)))
    arrays = ("points", "chunks", "ground-heights", "ground-flags", "actor-poses", "actor-points", "map-points", *maps)
    learned = LIDAR_FILES.values() if scene.lidar else ()
    for name in (MANIFEST, IMAGES, *(f"{each}.npy" for each in (*arrays, *learned))):
        shutil.copyfile(scene.folder / name, folder / name)
    (folder / MODELS).mkdir()
    for path in (scene.folder / MODELS).iterdir():
        if path.suffix in (".npz", ".json"):
            shutil.copyfile(path, folder / MODELS / path.name)


def _poses(scene: Scene) -> dict[str, Array]:
    views, offset = [], 0
    for view in scene.views:
        placing = (view.frame, view.time, view.world_from_camera, view.shutter, view.gain)
        views.append((scene.cameras.index(view.camera), *placing, offset, offset + len(view.encoded)))
        offset += len(view.encoded)
    ego = list(zip(scene.frame_numbers, scene.times, scene.world_from_ego, strict=True))
    return {"ego": np.array(ego, TRACK_POSE), "views": np.array(views, VIEW_RECORD)}


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1, default=lambda value: value.tolist()))

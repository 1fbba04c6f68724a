"""The scene folder. docs/scenes.md describes the format."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NotRequired

import numpy as np
from typing_extensions import TypedDict

from reindrive_scene.camera import Camera
from reindrive_scene.cloud import CLOUD_POINT, Cloud
from reindrive_scene.gaussians import BODY, CORRECTION, FIELDS, GROUP, PAGE, SKY, Gaussians, Role
from reindrive_scene.geometry import Array, Size
from reindrive_scene.ground import Ground
from reindrive_scene.logs.log import MapFeature
from reindrive_scene.recorded_lidar import TERM, RecordedLidar
from reindrive_scene.state import Kind
from reindrive_scene.support.checksums import checksum
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import new_folder
from reindrive_scene.support.inventory import checksums_in
from reindrive_scene.support.stored import read_stored, write_stored
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import UNLABELLED_MOVER, View

FORMAT_VERSION = 3
MANIFEST = "scene.json"
IMAGES = "images.bin"
TRACK_POSE = np.dtype([("frame", "<i4"), ("time", "<f8"), ("pose", "<f8", (4, 4))])
MODELS = "models"
MODEL_FILES = {
    "groups": "gaussians",
    "pages": "gaussian-pages",
    "bodies": "gaussian-bodies",
    "corrections": "actor-corrections",
    "vignettes": "vignettes",
}
LIDAR_FILES = {"intensity": "lidar-intensity", "drops": "lidar-drops"}
_REMEDY = "Copy or build the scene again"


class _Manifest(TypedDict):
    format_version: int
    name: str
    terms: str
    ego_size: Size
    world_from_log: list[list[float]]
    grid_from_world: list[list[float]]
    cameras: list[dict[str, Any]]
    actors: list[dict[str, Any]]
    map: list[dict[str, Any]]
    fitted: NotRequired[bool]
    """Whether it has Gaussians. Format 1 had none."""
    lidar: NotRequired[dict[str, Any]]
    """Since format 3."""
    checksums: NotRequired[dict[str, str]]
    """By path within the folder. Release 0.1.0 wrote none."""


def is_scene(path: Path) -> bool:
    return (path / MANIFEST).is_file()


@contextmanager
def new_scene_folder(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """`new_folder` for a scene. When the block ends, the manifest gets the checksum of every other file."""
    with new_folder(path, marker=MANIFEST, overwrite=overwrite) as folder:
        yield folder
        checksums = {name: found for name, found in checksums_in(folder).items() if name != MANIFEST}
        write_stored(folder / MANIFEST, read_manifest(folder) | {"checksums": checksums})


def new_maps(folder: Path, camera_number: int, shape: tuple[int, int, int]) -> tuple[Array, Array]:
    """Create the inverse depth and owner maps of one camera's views, to be filled in place."""
    depth = _new_mapped_array(folder / f"inverse-depth-{camera_number}.npy", "<f2", shape)
    owners = _new_mapped_array(folder / f"owners-{camera_number}.npy", "<u2", shape)
    return depth, owners


def _new_mapped_array(path: Path, dtype: str, shape: tuple[int, ...]) -> Array:
    """Its zeros are really written, as filling a hole in a mapped file on a full disk would kill the process."""
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
        file.writelines(itertools.repeat(np.zeros(shape[1:], dtype).tobytes(), shape[0]))
    return np.asarray(np.load(path, mmap_mode="r+"))


def read_scene(folder: Path) -> dict[str, Any]:
    """The fields of its `Scene`."""
    if not is_scene(folder):
        if inner := sorted(folder.glob(f"[!.]*/{MANIFEST}")):
            raise InputError(f"{folder}: not a scene. Did you mean {inner[0].parent}?")
        cause = f"it has no {MANIFEST}" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: not a scene ({cause}). Make one with `reindrive scene build`")
    manifest = read_manifest(folder)
    for name, written in manifest.get("checksums", {}).items():
        path = folder / name
        if not path.is_file() or checksum(path) != written:
            raise InputError(f"{path}: missing, damaged, or from another scene. {_REMEDY}")
    try:
        return _read(folder, manifest)
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"{folder / MANIFEST}: damaged ({error!r}). {_REMEDY}") from error


def read_manifest(folder: Path) -> _Manifest:
    return read_stored(folder / MANIFEST, _Manifest, newest=FORMAT_VERSION, remedy=_REMEDY)


def _read(folder: Path, manifest: _Manifest) -> dict[str, Any]:
    def rows_of(name: str, entries: list[dict[str, Any]], count: str) -> list[Array]:
        return np.split(_load(folder, name), np.cumsum([entry[count] for entry in entries], dtype=int))[:-1]

    cameras = tuple(Camera(**entry) for entry in manifest["cameras"])
    entries, features = manifest["actors"], manifest["map"]
    tracks = zip(
        entries, rows_of("actor-poses", entries, "poses"), rows_of("actor-points", entries, "points"), strict=True
    )
    ego = _load(folder, "ego")
    return dict(  # noqa: C408
        folder=folder,
        name=manifest["name"],
        terms=manifest["terms"],
        cameras=cameras,
        ego_size=manifest["ego_size"],
        world_from_log=np.array(manifest["world_from_log"]),
        frame_numbers=np.array(ego["frame"]),
        times=np.array(ego["time"]),
        world_from_ego=np.array(ego["pose"]),
        actors={
            entry["id"]: RecordedActor(
                id=entry["id"],
                number=number,
                kind=Kind(entry["kind"]),
                size=tuple(entry["size"]),
                parked=entry["parked"],
                found=entry.get("found", False),
                present=tuple(entry["present"]),
                frames=np.array(poses["frame"]),
                times=np.array(poses["time"]),
                world_from_actor=np.array(poses["pose"]),
                points=points,
            )
            for number, (entry, poses, points) in enumerate(tracks, 1)
        },
        ground=Ground(
            np.array(manifest["grid_from_world"]), _load(folder, "ground-heights"), _load(folder, "ground-flags")
        ),
        cloud=_read_cloud(folder),
        views=_read_views(folder, cameras),
        map_features=[
            MapFeature(id=entry["id"], kind=entry["kind"], points=points)
            for entry, points in zip(features, rows_of("map-points", features, "points"), strict=True)
        ],
        gaussians=_read_gaussians(folder, len(cameras), len(entries)) if manifest.get("fitted") else None,
        lidar=_read_lidar(folder, manifest["lidar"]) if "lidar" in manifest else None,
    )


def _read_lidar(folder: Path, entry: dict[str, Any]) -> RecordedLidar:
    tables = {field: _load(folder, name, "c") for field, name in LIDAR_FILES.items()}
    if any(table.dtype != TERM or table.ndim != 1 for table in tables.values()):
        raise ValueError("the files of its LiDAR hold something else")
    return RecordedLidar(
        ego_from_lidar=np.array(entry["ego_from_lidar"]),
        elevations=tuple(entry["elevations"]),
        columns=entry["columns"],
        max_range=entry["max_range"],
        **tables,
    )


def _read_gaussians(folder: Path, cameras: int, actors: int) -> Gaussians:
    # Copy on write, as the kernels would be compiled again for arrays that are read-only.
    model = Gaussians(**{field: _load(folder, name, "c") for field, name in MODEL_FILES.items()})
    groups, pages, bodies = model.groups, model.pages, model.bodies
    layout = groups.dtype, groups.shape[1:], pages.dtype, bodies.dtype, model.corrections.dtype, model.vignettes.shape
    if layout != (np.float32, (FIELDS, GROUP), PAGE, BODY, CORRECTION, (cameras, 3, 2)) or not (
        np.all((pages["start"] >= 0) & (pages["start"] <= pages["stop"]) & (pages["stop"] <= len(groups)))
        and np.all((pages["body"] >= 0) & (pages["body"] < len(bodies)) & np.isin(pages["role"], list(Role)))
        and np.isin(bodies["actor"], [*range(actors + 1), UNLABELLED_MOVER]).all()
        and len(bodies) > SKY
    ):
        raise ValueError("the files of its Gaussians do not agree")
    return model


def _read_cloud(folder: Path) -> Cloud:
    points, chunks = _load(folder, "points"), np.array(_load(folder, "chunks"))
    # The kernels check no index, and scenes are passed between people.
    starts, counts = chunks["start"][:, None], chunks["counts"]
    if points.dtype != CLOUD_POINT or np.any((starts < 0) | (starts > len(points) - counts)):
        raise ValueError("points.npy and chunks.npy do not agree")
    return Cloud(points, chunks)


def _read_views(folder: Path, cameras: tuple[Camera, ...]) -> list[View]:
    records = np.array(_load(folder, "views"))
    if not (folder / IMAGES).is_file() or (folder / IMAGES).stat().st_size != records["stop"][-1]:
        raise InputError(f"{folder / IMAGES}: missing or damaged. {_REMEDY}")
    images = np.asarray(np.memmap(folder / IMAGES, np.uint8, "r"))
    maps, map_cameras = [], []
    for number, camera in enumerate(cameras):
        depths, owners = _load(folder, f"inverse-depth-{number}"), _load(folder, f"owners-{number}")
        if depths.shape != owners.shape or len(depths) != np.count_nonzero(records["camera"] == number):
            raise ValueError(f"the maps of camera {camera.name} are not those of its images")
        maps.append(zip(depths, owners, strict=True))
        map_cameras.append(camera.stretched(depths.shape[2], depths.shape[1]))
    views = []
    for record in records:
        inverse_depth, owners = next(maps[record["camera"]])
        view = View(
            camera=cameras[record["camera"]],
            map_camera=map_cameras[record["camera"]],
            frame=int(record["frame"]),
            time=float(record["time"]),
            world_from_camera=record["world_from_camera"],
            shutter=record["shutter"],
            gain=record["gain"],
            encoded=images[record["start"] : record["stop"]],
            inverse_depth=inverse_depth,
            owners=owners,
        )
        views.append(view)
    return views


def _load(folder: Path, name: str, mode: Literal["r", "c"] = "r") -> Array:
    path = folder / f"{name}.npy"
    try:
        return np.asarray(np.load(path, mmap_mode=mode))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: missing or damaged ({error}). {_REMEDY}") from error

"""The `models` folder of a scene. docs/actors.md describes the format."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np

from reindrive_scene.assets.hull import TREAD
from reindrive_scene.assets.light import Light
from reindrive_scene.assets.mesh import ActorModel, Mesh
from reindrive_scene.geometry import Pose, Size, pose
from reindrive_scene.support.errors import InputError

FORMAT_VERSION = 1
INDEX = "models.json"


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What is known of a recorded vehicle's model without opening it."""

    file: str
    size: Size
    """The vehicle's own, which is usually less than its label's."""
    origin: tuple[float, float, float]
    heading: float
    """With `origin`, where the model stands in its label's frame."""
    gain: tuple[float, float, float]
    """The exposure of its images, on the scale of `View.gain`."""
    quality: Mapping[str, float]
    """From 0 to 1 for the rear, the front and the side: how fully and sharply the cameras saw it."""

    @cached_property
    def label_from_model(self) -> Pose:
        return pose(*self.origin, yaw=self.heading)


def write_model(path: Path, model: ActorModel) -> None:
    arrays = {f"image_{chart}": image for chart, image in enumerate(model.images)}
    for level, mesh in enumerate(model.levels):
        arrays |= {f"{field.name}_{level}": getattr(mesh, field.name) for field in fields(mesh)}
    np.savez(path, allow_pickle=False, **arrays)


def write_index(folder: Path, light: Light, entries: Mapping[str, Entry]) -> None:
    np.savez(folder / "light.npz", levels=light.levels, surroundings=light.surroundings)
    index = {"format_version": FORMAT_VERSION, "models": {name: asdict(entry) for name, entry in entries.items()}}
    (folder / INDEX).write_text(json.dumps(index, indent=1))


def read_index(folder: Path) -> tuple[Light, dict[str, Entry]]:
    with _reading(folder / INDEX) as path:
        index = json.loads(path.read_bytes())
        if index["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{path}: has format {index['format_version']}, and this release reads format {FORMAT_VERSION}. "
                "Upgrade ReinDriveGen"
            )
        entries = {name: Entry(**entry) for name, entry in index["models"].items()}
    with _reading(folder / "light.npz") as path, np.load(path) as arrays:
        return Light(arrays["levels"], arrays["surroundings"]), entries


def read_model(folder: Path, entry: Entry) -> ActorModel:
    with _reading(folder / Path(entry.file).name) as path, np.load(path) as arrays:
        levels, images = (sum(name.startswith(stem) for name in arrays) for stem in ("vertices_", "image_"))
        model = ActorModel(
            levels=[Mesh(**{field.name: arrays[f"{field.name}_{n}"] for field in fields(Mesh)}) for n in range(levels)],
            images=[arrays[f"image_{n}"] for n in range(images)],
            size=entry.size,
            photographed=True,
        )
        # The kernels check no index, and scenes are passed between people.
        for mesh in model.levels:
            count = len(mesh.triangles)
            shapes = (mesh.vertices.shape[::2], mesh.triangles.shape, mesh.uv.shape, mesh.charts.shape)
            ranges = ((mesh.triangles, mesh.vertices.shape[1]), (mesh.charts, images))
            if shapes != ((1, 3), (count, 3), (count, 3, 2), (count,)) or any(
                a.min() < 0 or a.max() >= n for a, n in ranges
            ):
                raise ValueError("its arrays do not agree")
        if not levels or images != TREAD + 1:
            raise ValueError("it lacks its mesh or its images")
        return model


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (OSError, ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: missing or damaged ({error}). Copy or build the scene again") from error

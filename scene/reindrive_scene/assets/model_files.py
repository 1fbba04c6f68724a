"""A user's own model, from a glTF or OBJ file. docs/actors.md describes what is read."""

import io
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import cv2
import numpy as np

from reindrive_scene.assets.mesh import ActorModel, boxed
from reindrive_scene.assets.triangle_soup import Soup
from reindrive_scene.geometry import Array
from reindrive_scene.state import USUAL_SIZE, Kind
from reindrive_scene.support.errors import InputError, require_extra

MAX_BYTES = 200_000_000
"""Of a model with its materials and textures."""
MAX_TRIANGLES = 1_000_000
MAX_MATERIALS = 1000
MAX_TEXTURE_PIXELS = 8192**2
SIDES = (0.02, 40.0)
"""The least and the most metres that a model's longest side may have."""
_NAME = re.compile(r"(.+\.(?:glb|gltf|obj))(?:#(.*))?", re.IGNORECASE | re.DOTALL)
_AXES = {
    sign + name: np.eye(3)[axis] * (-1 if sign == "-" else 1)
    for sign in ("", "+", "-")
    for axis, name in enumerate("xyz")
}
_UNITS = (1.0, 0.01, 0.001)
_TEXTURE_SIDE = 1024
_MAX_REPEATS = 4
_WHITE = 0.85
"""A file's white, as a bare colour. No real surface gives back all the light."""


@dataclass(frozen=True, eq=False)
class ModelFile:
    model: ActorModel
    files: tuple[Path, ...]
    """All that it was read from, its own first."""


def is_model_file(looks_like: str | None) -> bool:
    return bool(looks_like and _NAME.fullmatch(looks_like))


def read_model_file(name: str, kind: Kind) -> ModelFile:
    """`name` is a path, and may end in its axes, as in `car.obj#up=z,forward=x`."""
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise InputError(f"{name}: a model must be a .glb, .gltf or .obj file")
    path = Path(parts[1]).absolute()
    try:
        return _read(path, parts[2] or "", kind, path.stat().st_mtime_ns)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


@lru_cache(32)
def _read(path: Path, axes: str, kind: Kind, _modified: int) -> ModelFile:
    require_extra("assets", "trimesh", "PIL")
    turn, folder = _model_from_file(path, axes), _Folder(path)
    try:
        soup, images = _load(folder)
    except (InputError, OSError):
        raise
    except Exception as error:  # trimesh raises whatever its parsers happen to meet.
        raise InputError(folder.fault or f"{path}: is damaged, or is no model ({error!r:.200})") from error
    corners = soup.corners @ turn.T
    extent = np.ptp(corners.reshape(-1, 3), axis=0)
    if not (np.isfinite(extent).all() and np.isfinite(soup.uv).all() and extent.min() > 0):
        raise InputError(f"{path}: is flat, or holds numbers that are not finite")
    # glTF is in metres. OBJ has no unit, so the one is taken that gives a likely size.
    units = _UNITS if path.suffix.lower() == ".obj" else _UNITS[:1]
    unit = min(units, key=lambda each: abs(np.log(extent.max() * each / max(USUAL_SIZE[kind]))))
    if not SIDES[0] <= (longest := extent.max() * unit) <= SIDES[1]:
        raise InputError(f"{path}: is {longest:g} m long, and a model must be {SIDES[0]:g} to {SIDES[1]:g} m")
    if not (levels := Soup((corners - corners[0, 0]) * unit, soup.uv, soup.charts).levels()):
        raise InputError(f"{path}: none of its triangles has any area")
    levels, size = boxed(levels)
    if not kind.has_lights:
        images = [image * np.array([1, 1, 1, 0], np.uint8) for image in images]
    return ModelFile(ActorModel(levels=levels, images=images, size=size), tuple(folder.files))


def _model_from_file(path: Path, axes: str) -> Array:
    given = dict(part.partition("=")[::2] for part in axes.lower().replace(" ", "").split(",") if part)
    up = given.pop("up", "y")
    forward = given.pop("forward", "x" if up.endswith("z") else "z")
    if given or up not in _AXES or forward not in _AXES or up[-1] == forward[-1]:
        raise InputError(f"{path}: its axes must be two different ones, as in #up=z,forward=-y, and not #{axes}")
    return np.array([_AXES[forward], np.cross(_AXES[up], _AXES[forward]), _AXES[up]])


class _Folder:
    """Gives trimesh a model's files. It would pass over one that it cannot read, so the first fault is kept."""

    def __init__(self, path: Path) -> None:
        self.path, self.fault = path, ""
        self.files: dict[Path, bytes] = {}

    def read(self, path: Path) -> bytes:
        if path not in self.files:
            if not path.is_file():
                raise InputError(f"{path}: is not a file")
            if path.stat().st_size + sum(map(len, self.files.values())) > MAX_BYTES:
                raise InputError(f"{self.path}: may be at most {MAX_BYTES // 10**6} MB, with its textures")
            self.files[path] = path.read_bytes()
        if path.suffix.lower() in (".obj", ".mtl", ".gltf"):
            return self.files[path].decode("utf-8-sig", errors="replace").replace("\t", " ").encode()
        return self.files[path]

    def get(self, name: str) -> bytes:
        from PIL import Image

        try:
            path = self._find(name)
            content = self.read(path)
            if path.suffix.lower() not in (".mtl", ".bin"):
                Image.open(io.BytesIO(content))
        except (InputError, OSError, Image.DecompressionBombError) as error:
            cause = str(error) if isinstance(error, InputError) else f"{self.path}: cannot read {name!r} as an image"
            self.fault = self.fault or cause
            raise InputError(cause) from error
        return content

    __getitem__ = get

    def _find(self, name: str) -> Path:
        """Exporters write their own machine's paths, and options before them. Only the model's folder is read."""
        folder, name = self.path.parent, name.strip().replace("\\", "/")
        bare = re.sub(r"^(-\w+( +(-?[\d.]+|on|off))* +)+", "", name)
        for path in (folder / bare, folder / unquote(bare)):
            if path.resolve().is_relative_to(folder.resolve()) and path.is_file():
                return path
        for path in sorted(folder.iterdir()):
            if path.name.lower() == Path(unquote(bare)).name.lower():
                return path
        raise InputError(f"{self.path}: needs {name!r}, which is not in its folder")


def _load(folder: _Folder) -> tuple[Soup, list[Array]]:
    import trimesh

    path = folder.path
    resolver: Any = folder
    scene = trimesh.load_scene(io.BytesIO(folder.read(path)), path.suffix[1:].lower(), resolver, process=False)
    if folder.fault:
        raise InputError(folder.fault)
    placed = [(pose, scene.geometry[name]) for pose, name in map(scene.graph.get, scene.graph.nodes_geometry)]
    placed = [(pose, mesh) for pose, mesh in placed if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)]
    count = sum(len(mesh.faces) for _, mesh in placed)
    if not 0 < count <= MAX_TRIANGLES:
        raise InputError(f"{path}: has {count} triangles, and a model needs from 1 to {MAX_TRIANGLES}")
    parts = []
    images: list[Array] = []
    charts: dict[tuple[int, int], int] = {}
    for pose, mesh in placed:
        uv, repeats = _texture_places(mesh)
        material = getattr(mesh.visual, "material", None)
        key = id(mesh if material is None else material), repeats
        if key not in charts:
            charts[key] = len(images)
            images.append(_face_colours(mesh) if material is None else _image(path, material, repeats))
        if len(images) > MAX_MATERIALS:
            raise InputError(f"{path}: has more than {MAX_MATERIALS} materials")
        corners = mesh.vertices[mesh.faces] @ pose[:3, :3].T + pose[:3, 3]
        parts.append((corners, uv, np.full(len(uv), charts[key], np.int32)))
    return Soup(*map(np.concatenate, zip(*parts, strict=True))), images


def _texture_places(mesh: Any) -> tuple[Array, int]:
    """(T, 3, 2) places in an image that repeats this often each way. Without a material, each face has a texel."""
    count = len(mesh.faces)
    if getattr(mesh.visual, "material", None) is None:
        side = int(count**0.5) + 1
        return np.repeat((np.stack(np.divmod(np.arange(count), side)[::-1], axis=1)[:, None] + 0.5) / side, 3, 1), 1
    if mesh.visual.uv is None or len(mesh.visual.uv) != len(mesh.vertices):
        return np.full((count, 3, 2), 0.5), 1
    uv = mesh.visual.uv[mesh.faces] * (1, -1)
    uv -= np.floor(uv.min(axis=1, keepdims=True) + 0.002)
    repeats = int(np.clip(np.ceil(np.nan_to_num(uv.max()) - 0.002), 1, _MAX_REPEATS))
    return uv / np.maximum(uv.max(axis=1, keepdims=True), repeats), repeats


def _face_colours(mesh: Any) -> Array:
    side = int(len(mesh.faces) ** 0.5) + 1
    return (np.resize(mesh.visual.face_colors, (side, side, 4)) * [_WHITE, _WHITE, _WHITE, 0]).astype(np.uint8)


def _image(path: Path, material: Any, repeats: int) -> Array:
    """Colour and gloss. What is see-through becomes dark glass."""
    if hasattr(material, "baseColorFactor"):
        picture, factor = material.baseColorTexture, material.baseColorFactor
        *linear, alpha = np.ones(4) if factor is None else factor / 255
        tint, opacity = np.array(linear) ** (1 / 2.2), float(alpha if material.alphaMode == "BLEND" else 1)
        gloss = 1.0 - (1.0 if material.roughnessFactor is None else material.roughnessFactor)
    else:
        picture = material.image
        tint = material.diffuse[:3] / 255 if picture is None else np.ones(3)
        opacity, gloss = float(material.kwargs.get("d", [1])[-1]), min(material.specular[:3].mean() / 128, 0.9)
    colours = np.full((2, 2, 3), 255, np.uint8)
    if picture is not None:
        if picture.width * picture.height > MAX_TEXTURE_PIXELS:
            raise InputError(f"{path}: has a texture of {picture.width} by {picture.height}. The limit is 8192 by 8192")
        size = [min(side, _TEXTURE_SIDE // repeats) for side in picture.size]
        try:
            colours = cv2.resize(np.asarray(picture.convert("RGB")), size, interpolation=cv2.INTER_AREA)
        except OSError as error:
            raise InputError(f"{path}: has a damaged texture ({error})") from error
        colours = np.tile(colours, (repeats, repeats, 1))
    if opacity < 0.9:
        tint, gloss = tint * 0.2 * opacity, 1
    glosses = np.full(colours.shape[:2], 255 * np.clip(gloss, 0, 1))
    return np.dstack([colours * (tint * _WHITE), glosses]).astype(np.uint8)

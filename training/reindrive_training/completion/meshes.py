"""From a folder of vehicle meshes to their outer surfaces, and what a LiDAR would see of each."""

import codecs
import hashlib
import io
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, invert, pose, transform_points
from reindrive_scene.render.canvas import Canvas, rasterize
from reindrive_scene.render.projection import project_points
from reindrive_scene.support.errors import InputError, require_extra
from reindrive_training.completion.completer import resampled

SUFFIXES = (".obj", ".ply", ".stl", ".off", ".glb", ".gltf", ".dae")
MAX_MESH_BYTES = 500 * 10**6
VIEWPOINTS = 16
SCAN_POINTS, SURFACE_POINTS = 2048, 16384
_SIDE = 256
_SKIN = 0.01
"""How far behind the first surface, in lengths, a point still counts as outside."""


@dataclass(frozen=True)
class MeshFile:
    path: Path
    name: str
    """Its path inside the folder."""
    digest: str


def find_meshes(folder: Path) -> list[MeshFile]:
    """Copies, and the same name in another format, count once: else a held-out mesh could be trained on."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder. Give one that holds vehicle meshes")
    paths: dict[Path, Path] = {}
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in SUFFIXES and path.is_file() and not hidden:
            paths.setdefault(path.with_suffix(""), path)
    meshes: dict[str, MeshFile] = {}
    for path in paths.values():
        if path.stat().st_size > MAX_MESH_BYTES:
            raise InputError(f"{path}: a mesh may be at most {MAX_MESH_BYTES // 10**6} MB")
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:24]
        meshes.setdefault(digest, MeshFile(path, path.relative_to(folder).as_posix(), digest))
    if len(meshes) < 2:
        raise InputError(
            f"{folder}: holds {len(meshes)} different meshes ({', '.join(SUFFIXES)}). "
            "Training needs at least two, as one is held out"
        )
    return list(meshes.values())


def read_mesh(path: Path) -> tuple[Array, Array]:
    """Vertices and triangles in an actor's frame, one unit long. It may face either way."""
    require_extra("meshes", "trimesh", "collada")
    import trimesh

    try:
        mesh = trimesh.load_scene(_source(path), path.suffix[1:].lower(), skip_materials=True, process=False).to_mesh()
        vertices = np.array(mesh.vertices)
        triangles = np.array(mesh.faces, np.int32).reshape(-1, 3)
        used = vertices[np.unique(triangles)]
    except Exception as error:  # each format's parser raises its own kinds
        raise InputError(f"{path}: cannot be read as a mesh ({error})") from error
    if not len(used) or not np.isfinite(used).all():
        raise InputError(f"{path}: holds no triangles, or a corner that is not finite")
    low = used.min(0)
    extents = np.ptp(used, axis=0)
    if extents.min() <= 0.04 * extents.max():
        raise InputError(f"{path}: is too flat for a vehicle, at {' x '.join(f'{side:.3g}' for side in extents)}")
    vertices = (vertices - low - extents / 2) / extents.max()
    # Files agree on no axes. A vehicle is longest from front to back, and its left mirrors its right.
    along = int(extents.argmax())
    points = _on_surface(vertices, triangles, 8192)
    tree = KDTree(points)
    across, up = sorted({0, 1, 2} - {along}, key=lambda axis: tree.query(points * (1 - 2 * np.eye(3)[axis]))[0].mean())
    return vertices[:, [along, across, up]] + (0, 0, extents[up] / extents.max() / 2), triangles


def _source(path: Path) -> Path | io.StringIO:
    """trimesh loses an OBJ file's vertices where a byte-order mark stands before a `v`, or a tab after it."""
    if path.suffix.lower() != ".obj":
        return path
    content = path.read_bytes()
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.StringIO(content.decode("utf-16" if wide else "utf-8-sig", errors="replace").replace("\t", " "))


def _on_surface(vertices: Array, triangles: Array, count: int) -> Array:
    import trimesh

    return np.asarray(
        trimesh.sample.sample_surface(trimesh.Trimesh(vertices, triangles, process=False), count, seed=0)[0]
    )


def _look(vertices: Array, triangles: Array, bearing: float, elevation: float, distance: float) -> Canvas:
    """The depth of the mesh from a camera that faces its middle."""
    mount = pose(z=vertices[triangles[:, 0], 2].max() / 2, yaw=bearing, pitch=elevation) @ pose(-distance)
    camera = Camera.pinhole("scan", _SIDE, _SIDE, fov=2 * math.asin(0.7 / distance), mount=mount)
    canvas = Canvas.blank(camera, camera.ego_from_camera)
    projected = project_points(canvas.projector(), vertices.astype(np.float32))
    rasterize(projected, triangles, canvas.inverse_depth, np.empty((_SIDE, _SIDE), np.int32))
    return canvas


def scan_mesh(path: Path) -> dict[str, Array]:
    """`size`, the outer `surface` without seats or engine, and `scans` from around it at a roof LiDAR's height."""
    vertices, triangles = read_mesh(path)
    random = np.random.default_rng(0)
    scans = []
    for bearing in np.arange(VIEWPOINTS) * 2 * np.pi / VIEWPOINTS:
        distance = random.uniform(1.3, 5)
        canvas = _look(vertices, triangles, bearing, math.asin(random.uniform(0.15, 0.35) / distance), distance)
        hit = canvas.inverse_depth > 0
        if not hit.any():
            raise InputError(f"{path}: shows no surface from one side, so it is not a vehicle's body")
        seen = np.vstack([canvas.camera.rays[:, hit], np.ones(hit.sum())]) / canvas.inverse_depth[hit]
        scans.append(transform_points(canvas.world_from_camera, resampled(seen.T, SCAN_POINTS, random)))
    surface = _on_surface(vertices, triangles, 3 * SURFACE_POINTS)
    outside = np.zeros(len(surface), bool)
    for bearing, elevation in [(n * np.pi / 4, 0.5 * (n % 2)) for n in range(8)] + [(0, np.pi / 2), (0, -np.pi / 2)]:
        canvas = _look(vertices, triangles, bearing, elevation, 4)
        local = transform_points(invert(canvas.world_from_camera), surface)
        u, v = np.rint(canvas.camera.project(local)).astype(int).clip(0, _SIDE - 1).T
        inverse_depth = canvas.inverse_depth[v, u]
        outside |= (inverse_depth > 0) & (inverse_depth * (local[:, 2] - _SKIN) < 1)
    shape = {
        "size": np.ptp(vertices[np.unique(triangles)], axis=0),
        "surface": resampled(surface[outside], SURFACE_POINTS, random),
        "scans": np.array(scans),
    }
    return {name: array.astype(np.float32, order="C") for name, array in shape.items()}

"""A scene's points and Gaussians as PLY files."""

import os
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from scipy.spatial.transform import Rotation
from scipy.special import logit

from reindrive_scene.gaussians import COLOUR, OPACITY, ROTATION, SCALE, SKY, SUPPORT
from reindrive_scene.geometry import Array
from reindrive_scene.render.bodies import placement_of
from reindrive_scene.render.seeding import seed_gaussians
from reindrive_scene.scene import Scene
from reindrive_scene.support.files import new_folder

POINTS, GAUSSIANS = "points.ply", "gaussians.ply"
_POINT = np.dtype([*((axis, "<f4") for axis in "xyz"), *((colour, "u1") for colour in ("red", "green", "blue"))])
_GAUSSIAN_FIELDS = "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
_FIRST_HARMONIC = 0.5 / np.sqrt(np.pi)
_DEVIATION = np.sqrt(SUPPORT / 6)
"""In scales: that of the true bell with the same height and volume as ours."""


def export_scene(
    scene: Scene | str | os.PathLike[str], folder: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write the static points that an image coloured, and the finest Gaussians of the street as it first stood."""
    scene = scene if isinstance(scene, Scene) else Scene.open(scene)
    with new_folder(Path(folder), marker=GAUSSIANS, overwrite=overwrite) as partial:
        points = scene.cloud.points[scene.cloud.points["coloured"]]
        _write(partial / POINTS, np.rec.fromarrays([*points["xyz"].T, *points["rgb"].T], _POINT), scene.terms)
        _write(partial / GAUSSIANS, _gaussians(scene), scene.terms)


def _gaussians(scene: Scene) -> Array:
    """In the layout of 3D Gaussian Splatting's own files, which splat viewers read."""
    model = scene.gaussians or seed_gaussians(scene)
    actors = [(scene.actors[actor.id], actor.world_from_actor) for actor in scene.state_at(0.0).actors]
    shown, (listed, _) = placement_of(model, 0.0, actors), model.listed()
    slots = np.full(len(model.bodies), -1)
    slots[shown.bodies] = np.arange(len(shown.bodies))
    listed = listed[(slots[listed.body] >= 0) & (listed.body != SKY) & (listed.near == 0)]
    rows, slot = listed.rows, slots[listed.body]
    turns = Rotation.from_matrix(shown.world_from_bodies[:, :3, :3])[slot]
    columns = [
        turns.apply(listed.positions) + shown.world_from_bodies[slot, :3, 3],
        np.zeros((len(rows), 3)),
        (rows[:, COLOUR : COLOUR + 3] - 0.5) / _FIRST_HARMONIC,
        logit(rows[:, OPACITY]),
        np.log(_DEVIATION * rows[:, SCALE : SCALE + 3]),
        (turns * Rotation.from_quat(rows[:, ROTATION : ROTATION + 4], scalar_first=True)).as_quat(scalar_first=True),
    ]
    return unstructured_to_structured(np.column_stack(columns).astype("<f4"), names=_GAUSSIAN_FIELDS.split())


def _write(path: Path, vertices: Array, terms: str) -> None:
    kinds = {"f": "float", "u": "uchar"}
    header = [
        "ply",
        "format binary_little_endian 1.0",
        *([f"comment {' '.join(terms.split())}"] if terms else []),
        f"element vertex {len(vertices)}",
        *(f"property {kinds[vertices.dtype[name].kind]} {name}" for name in vertices.dtype.names or ()),
        "end_header\n",
    ]
    path.write_bytes("\n".join(header).encode("ascii", "replace") + vertices.tobytes())

"""Where an actor's model stands, how it is posed, and where it falls in a picture."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from reindrive_scene.assets.mesh import ActorModel, Mesh
from reindrive_scene.assets.selector import Asset
from reindrive_scene.geometry import Array, Pose, box_corners
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.projection import project_points
from reindrive_scene.render.shading import PosedMesh
from reindrive_scene.state import ActorState, Kind

WALKING_SPEED = 0.4
"""Below this many m/s a pedestrian's stride shrinks to standing still."""


def window_of(canvas: Canvas, actor: ActorState) -> tuple[slice, slice]:
    """Pixels that hold the actor, with its swinging limbs and its blur."""
    length, width, height = actor.size
    corners = box_corners(actor.world_from_actor, (length + 0.8, width + 0.5, height + 0.25))
    u, v, inverse_depth = project_points(canvas.projector(), corners)
    if inverse_depth.min() <= 0:
        return slice(0, None), slice(0, None)
    rows, columns = (slice(max(int(each.min()) - 6, 0), max(int(each.max()) + 7, 0)) for each in (v, u))
    return rows, columns


def level_of_detail(model: ActorModel, actor: ActorState, pixels_per_metre: float) -> Mesh:
    detail = pixels_per_metre * (1 if actor.kind.is_vehicle else 0.6)
    level = 0 if detail >= 24 else 1 if detail >= 7 else 2
    return model.levels[min(level, len(model.levels) - 1)]


def in_view(
    canvas: Canvas, actors: Sequence[tuple[int, ActorState]], *, margin: float
) -> Iterator[tuple[int, ActorState, float]]:
    """The actors within `margin` metres of the view, far ones first, each with its size on screen."""
    if not actors:
        return
    camera, eye = canvas.camera, canvas.world_from_camera
    poses = np.array([actor.world_from_actor for _, actor in actors])
    sizes = np.array([actor.size for _, actor in actors])
    x, y, z = ((poses[:, :3, 3] + poses[:, :3, 2] * sizes[:, 2:] / 2 - eye[:3, 3]) @ eye[:3, :3]).T
    radius = np.linalg.norm(sizes, axis=1) / 2
    keep = camera.may_see(x, y, z, radius + margin) & (sizes.min(axis=1) > 0)
    pixels_per_metre = (camera.fx / np.maximum(z - radius / 2, 1)).tolist()
    for index in np.flatnonzero(keep)[np.argsort(-z[keep], kind="stable")].tolist():
        yield *actors[index], pixels_per_metre[index]


def placed(asset: Asset, actor: ActorState) -> tuple[Pose, Array]:
    """The rigid pose of its model, and the scale along each axis. A recorded vehicle keeps its place in its label."""
    if asset.entry and asset.recorded and asset.recorded.id == actor.id:
        return actor.world_from_actor @ asset.entry.label_from_model, np.divide(actor.size, asset.recorded.size)
    scale = np.divide(actor.size, asset.look.model.size)
    if (asset.recorded or actor).kind is Kind.PEDESTRIAN and asset.look.model.cycle:
        # A pedestrian's box leaves room for the stride, so the body is not stretched to fill it.
        scale[:2] = np.minimum(scale[:2], 1.08 * scale[2])
    return np.array(actor.world_from_actor, np.float64, order="C"), scale


def posed_mesh(model: ActorModel, mesh: Mesh, actor: ActorState, scale: float) -> PosedMesh:
    if not model.cycle:
        return PosedMesh(mesh.vertices[0], mesh.normals[0], mesh.triangles, mesh.uv, mesh.charts)
    poses = len(mesh.vertices) - 1
    phase = math.copysign(actor.travelled, actor.speed) / (model.cycle * scale) * poses
    before, share = math.floor(phase) % poses, float(phase % 1)
    moving = min(abs(float(actor.speed)) / WALKING_SPEED, 1) if actor.kind is Kind.PEDESTRIAN else 1
    vertices, normals = (
        moving * (1 - share) * array[before] + moving * share * array[(before + 1) % poses] + (1 - moving) * array[-1]
        for array in (mesh.vertices, mesh.normals)
    )
    return PosedMesh(vertices, normals, mesh.triangles, mesh.uv, mesh.charts)

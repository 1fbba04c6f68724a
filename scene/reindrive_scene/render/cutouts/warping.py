"""Where each part of a new view of an actor lies in its cut-outs, found on a coarse grid of nodes."""

from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.assets.mesh import Mesh
from reindrive_scene.assets.photographs import MIRROR
from reindrive_scene.geometry import Array, Size, unit
from reindrive_scene.render.canvas import Canvas, rasterize
from reindrive_scene.render.cutouts.cutout import Cutout, signed_distance
from reindrive_scene.render.projection import project_points

_NODE_SPACING, _MOST_STEP = 0.05, 10
"""In metres, and at most in pixels."""
_BEYOND = 0.25
"""Metres outside a vehicle's body to which its photograph may reach."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """Every `step`th pixel of a window, and one more each way."""

    window: tuple[slice, slice]
    step: int
    points: Array
    """(H, W, 3) in the actor's model."""
    inverse_depth: Array
    outside: Array
    """Metres outside the model's outline, and negative within."""


def _grid(canvas: Canvas, window: tuple[slice, slice], detail: float) -> tuple[int, Array]:
    """The step, and each node's ray."""
    step = int(np.clip(detail * _NODE_SPACING, 1, _MOST_STEP))
    rays = canvas.camera.rays[:, *window][:, ::step, ::step]
    grid = np.ones((rays.shape[1] + 1, rays.shape[2] + 1, 3), np.float32)
    grid[:-1, :-1, 0], grid[:-1, :-1, 1] = rays
    grid[-1], grid[:, -1] = grid[-2], grid[:, -2]
    grid[-1, -1] = grid[-2, -2]
    grid[-1, :, 1] += step / canvas.camera.fy
    grid[:, -1, 0] += step / canvas.camera.fx
    return step, grid


def _at_depth(rays: Array, inverse_depth: Array, model_from_camera: Array) -> Array:
    return np.asarray(cv2.transform(rays / inverse_depth[..., None], model_from_camera[:3]))


def nodes_on_mesh(
    canvas: Canvas, window: tuple[slice, slice], detail: float, mesh: Mesh, world_from_model: Array
) -> Nodes | None:
    """Beyond its outline, the mesh goes on at the depth that it has there."""
    step, rays = _grid(canvas, window, detail)
    projected = project_points(canvas.projector(world_from_model), mesh.vertices[0])
    projected[:2] = (projected[:2] - np.array([[window[1].start], [window[0].start]])) / step
    inverse_depth = np.zeros(rays.shape[:2], np.float32)
    rasterize(projected, mesh.triangles, inverse_depth, np.empty(inverse_depth.shape, np.int32))
    body = inverse_depth > 0
    if not body.any():
        return None
    _, nearest = cv2.distanceTransformWithLabels((~body).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    inverse_depth = cv2.GaussianBlur(inverse_depth[body].take(nearest - 1), (5, 5), 1.1)
    points = _at_depth(rays, inverse_depth, np.linalg.inv(world_from_model) @ canvas.world_from_camera)
    outside = signed_distance(body) * (step / canvas.camera.fx) / inverse_depth
    return Nodes(window, step, points, inverse_depth, outside)


def nodes_on_card(
    canvas: Canvas, window: tuple[slice, slice], detail: float, size: Size, roundness: Array, world_from_model: Array
) -> Nodes:
    """A figure is a flat card through its middle, turned to the camera."""
    step, rays = _grid(canvas, window, 4 * detail)
    model_from_camera = np.linalg.inv(world_from_model) @ canvas.world_from_camera
    eye = model_from_camera[:3, 3] - (0, 0, size[2] / 2)
    normal = eye * roundness**2
    inverse_depth = np.maximum(rays @ (-normal @ model_from_camera[:3, :3] / (normal @ eye)).astype(np.float32), 1e-3)
    points = _at_depth(rays, inverse_depth, model_from_camera)
    # Its near side is before the card, and a foot or a wheel that is nearer still stands on the ground.
    rise = rays @ model_from_camera[2, :3].astype(np.float32)
    floor = -rise / max(model_from_camera[2, 3] - 0.05, 0.1) * (model_from_camera[2, 3] > 0.3)
    surface = np.maximum(inverse_depth / np.maximum(1 - 0.1 * inverse_depth, 0.5), floor, dtype=np.float32)
    return Nodes(window, step, points, surface, np.full(surface.shape, -1, np.float32))


def card_places(
    nodes: Nodes, cutout: Cutout, size: Size, roundness: Array, eye: Array, source: Array, mirrored: bool
) -> Array:
    """The card is turned from facing `eye` to facing `source`."""

    def axes(towards: Array) -> Array:
        towards = unit(towards * roundness)
        across = unit(np.cross([0, 0, 1], towards))
        return np.array([across, np.cross(towards, across), towards])

    flip = MIRROR if mirrored else np.ones(3)
    turn = (axes(source).T @ axes(eye * flip)) * (flip * roundness) / roundness[:, None]
    middle = np.array([0, 0, size[2] / 2])
    return cutout.places(cv2.transform(nodes.points, np.column_stack([turn, middle - turn @ middle])))


def mesh_places(nodes: Nodes, cutout: Cutout, detail: float, mirrored: bool) -> tuple[Array, Array]:
    """Each node's pixel in the cut-out, and how far from 0 to 1 that shows it."""
    places = cutout.places(nodes.points * MIRROR.astype(np.float32) if mirrored else nodes.points)
    scale = np.float32(cutout.maps.shape[1] / cutout.pixels.shape[1])
    in_view, outside = cv2.split(cv2.remap(cutout.maps, (places + 0.5) * scale - 0.5, None, cv2.INTER_LINEAR))
    # A surface that faced away from the photograph runs backwards in it, and one that it grazed hardly runs at all.
    usual = 8 * nodes.step * cutout.detail / detail
    across = cv2.Sobel(places, cv2.CV_32F, 1, 0, scale=(-1 if mirrored else 1) / usual, borderType=cv2.BORDER_REPLICATE)
    down = cv2.Sobel(places, cv2.CV_32F, 0, 1, scale=1 / usual, borderType=cv2.BORDER_REPLICATE)
    area = across[..., 0] * down[..., 1] - across[..., 1] * down[..., 0]
    # What lies outside the new outline must have lain outside the old one.
    overhang = np.minimum(nodes.outside, nodes.outside - outside)
    known = in_view * np.clip(area * 6 - 0.5, 0, 1) * np.clip(1.5 - overhang / 0.04, 0, 1)
    return places, cv2.blur(known * (nodes.outside < 2 * _BEYOND), (3, 3))

"""Gaussians from the LiDAR's points, each as fine as the nearest image of it can use."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from reindrive_scene.cloud import DRAW_DISTANCE, LEVELS, VOXEL
from reindrive_scene.gaussians import ROTATION, SCALE, SPACING, STREET, GaussianList, Role, body_at, new_gaussians
from reindrive_scene.geometry import Array, transform_points
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.projection import project_points
from reindrive_scene.render.seeding.levels import farthest, principal_axes
from reindrive_scene.render.splats import draw_cloud
from reindrive_scene.scene import Scene
from reindrive_scene.support.threads import threaded
from reindrive_scene.views import EGO, View

POINT_PIXELS = 8.0
"""Points are thinned until their voxels are from half this wide to this wide in the nearest image."""
NEIGHBOURS = 10
_AT_ONCE = 50_000
SPARSEST = 3.0
"""Where beams fell far apart, a Gaussian is up to this many voxels wide."""


def seeds_of_points(scene: Scene, views: Sequence[View], bodies: Array) -> GaussianList:
    """For the street and for parked actors."""
    cloud = scene.cloud
    parked = [actor for actor in scene.actors.values() if actor.parked and body_at(bodies, actor.number, 0.0)]
    owners = np.repeat([actor.number for actor in parked], [len(actor.points) for actor in parked]).astype(int)
    own_points = np.concatenate([np.zeros((0, 3), np.float32), *(actor.points["xyz"] for actor in parked)])
    placed = [transform_points(actor.world_from_actor[0], actor.points["xyz"]).astype(np.float32) for actor in parked]
    centres = np.reshape([actor.world_from_actor[0, :3, 3] for actor in parked], (-1, 3))
    firsts = len(cloud.points) + np.cumsum([0, *map(len, placed)])
    # A point's level is the coarsest voxel that it alone stands for, as in the cloud.
    levels = [_levels(actor.points["xyz"]) for actor in parked]

    def seen_by(view: View) -> tuple[Array, Array, Array]:
        """The points that it shows, the metres to a pixel at each, and their colours, distances and levels."""
        camera, eye = view.map_camera, view.world_from_camera
        start, count, level = cloud.runs(camera, eye, pixels=POINT_PIXELS, ground=False).T
        numbers = np.arange(count.sum()) + np.repeat(start - np.cumsum(count) + count, count)
        parts = [(numbers, cloud.points["xyz"][numbers], np.repeat(level, count), np.zeros(len(numbers), int))]
        x, y, z = ((centres - eye[:3, 3]) @ eye[:3, :3]).T
        for index in np.flatnonzero(camera.may_see(x, y, z, 6.0) & (z < DRAW_DISTANCE)):
            wanted = int(np.log2(np.clip(POINT_PIXELS * z[index] / camera.fx / VOXEL, 1, 2 ** (LEVELS - 1))))
            own = np.flatnonzero(levels[index] >= wanted)
            parts.append((firsts[index] + own, placed[index][own], 0 * own + wanted, 0 * own + parked[index].number))
        numbers, positions, level, owner = map(np.concatenate, zip(*parts, strict=True))

        u, v, inverse_depth = project_points(view.projector(camera), positions)
        inside = (inverse_depth > 0) & (u > -0.5) & (u < camera.width - 0.5) & (v > -0.5) & (v < camera.height - 0.5)
        pixels = np.where(inside, v + 0.5, 0).astype(int), np.where(inside, u + 0.5, 0).astype(int)
        canvas = Canvas.blank(camera, eye, shutter=view.shutter)
        draw_cloud(canvas, cloud, ground=False)
        nearest = cv2.morphologyEx(canvas.inverse_depth, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))[pixels]
        shown = view.owners[pixels]
        is_actor = (shown > 0) & (shown <= EGO)
        nearest = np.where(is_actor, np.maximum(view.inverse_depth[pixels], nearest), nearest)
        shows = inside & (inverse_depth > 0.88 * nearest) & (~is_actor | (shown == owner))
        colours = cv2.blur(view.image(camera), (3, 3))[pixels][shows] / (255 * view.gain)
        distances = np.linalg.norm(positions[shows] - eye[:3, 3], axis=1)
        return (
            numbers[shows],
            1 / (inverse_depth[shows] * camera.fx),
            np.column_stack([colours, distances, level[shows]]),
        )

    footprints, found = np.full(firsts[-1], np.inf, np.float32), np.zeros((firsts[-1], 5), np.float16)
    for numbers, footprint, values in threaded(seen_by, views):
        better = footprint < footprints[numbers]
        footprints[numbers[better]], found[numbers[better]] = footprint[better], values[better]
    chosen = np.flatnonzero(np.isfinite(footprints))
    of_street, of_actors = chosen[chosen < firsts[0]], chosen[chosen >= firsts[0]] - firsts[0]
    positions, found = (
        np.concatenate([cloud.points["xyz"][of_street], own_points[of_actors]]),
        found[chosen].astype(np.float32),
    )
    body = np.concatenate([np.full(len(of_street), STREET), np.searchsorted(bodies["actor"], owners[of_actors])])
    seeds = new_gaussians(
        positions,
        VOXEL * 2 ** found[:, 4],
        found[:, :3],
        body=body,
        role=Role.SOLID,
        opacity=0.3,
        far=farthest(found[:, 3]),
    )
    # A surface's returns lie in several layers, so small and faint ones cover it.
    shape_like_neighbours(seeds, 0.6)
    return seeds


def neighbour_tree(listed: GaussianList) -> KDTree:
    return KDTree(apart_by_body(listed), balanced_tree=False)


def apart_by_body(listed: GaussianList) -> Array:
    """Positions in which no two bodies overlap."""
    return listed.positions + np.outer(listed.body, [0, 0, 1000.0])


def _levels(points: Array) -> Array:
    levels, kept = np.zeros(len(points), np.int8), np.random.default_rng(0).permutation(len(points))
    for level in range(1, LEVELS):
        cells = np.floor(points[kept] / (VOXEL * 2**level)).astype(np.int64)
        kept = kept[np.unique(cells @ [1 << 40, 1 << 20, 1], return_index=True)[1]]
        levels[kept] = level
    return levels


def shape_like_neighbours(seeds: GaussianList, width: float) -> None:
    """Flat on a wall, long on a pole, and wider where the beams fell far apart. `width` is in spacings."""
    if len(seeds) <= NEIGHBOURS:
        return
    tree = neighbour_tree(seeds)

    def shape(start: int) -> None:
        rows = seeds.rows[start : start + _AT_ONCE]
        gaps, nearest = tree.query(tree.data[start : start + _AT_ONCE], NEIGHBOURS)
        offsets = tree.data[nearest] - tree.data[nearest].mean(axis=1, keepdims=True)
        spreads, rows[:, ROTATION : ROTATION + 4] = principal_axes(offsets.transpose(0, 2, 1) @ offsets)
        rows[:, SPACING] = np.clip(gaps[:, 3], rows[:, SPACING], SPARSEST * rows[:, SPACING])
        shares = np.maximum(spreads / np.maximum(spreads[:, :1], 1e-6), (1, 0.7, 0.15))
        rows[:, SCALE : SCALE + 3] = width * rows[:, SPACING, None] * shares

    list(threaded(shape, range(0, len(seeds), _AT_ONCE)))

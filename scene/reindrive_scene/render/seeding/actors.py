"""The bodies that a scene's actors need, and Gaussians for the sides of vehicles that no camera saw."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from reindrive_scene.assets.selector import SceneAssets
from reindrive_scene.gaussians import BODY, GaussianList, Role, body_at, new_gaussians
from reindrive_scene.geometry import Array, invert, transform_points, unit
from reindrive_scene.render.seeding.levels import farthest
from reindrive_scene.render.seeding.points import shape_like_neighbours
from reindrive_scene.scene import Scene
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import UNLABELLED_MOVER, View

POSE_INTERVAL = 0.35
"""The least seconds between two bodies of an actor that changes shape."""
SECTOR = np.radians(25)
COMPLETED_SPACING, INSET = 0.14, 0.1
"""Metres. The completed shape lies under the surface, so that what was seen covers it."""

Sighting = tuple[View, int]
"""A view, and how many of its pixels show some actor."""


def bodies_of(scene: Scene) -> tuple[Array, dict[View, list[int]]]:
    """The table of bodies, and the numbers of the moving actors whose Gaussians each view is to give."""
    sightings: dict[int, list[Sighting]] = defaultdict(list)
    for view in scene.views:
        counts = np.bincount(view.owners[(view.owners > 0) & (view.owners <= UNLABELLED_MOVER)])
        for number in np.flatnonzero(counts).tolist():
            sightings[number].append((view, int(counts[number])))
    rows: list[tuple[int, float, Array]] = [(0, np.nan, np.zeros(3))] * 2
    seeded_by = defaultdict(list)
    for actor in scene.actors.values():
        if actor.kind.is_deformable and not actor.parked:
            rows += [(actor.number, view.time, _bearing(actor, view)) for view in _poses(sightings[actor.number])]
            # What one view has hidden, the next may show.
            views = [view for view, _ in sightings[actor.number]]
        else:
            views = [] if actor.parked else _sides(actor, sightings[actor.number])
            rows += [(actor.number, np.nan, np.zeros(3))] * bool(sightings[actor.number] or actor.kind.is_vehicle)
        for view in views:
            seeded_by[view].append(actor.number)
    # Nothing says where these go, so each frame has its own.
    for view, _ in sightings[UNLABELLED_MOVER]:
        seeded_by[view].append(UNLABELLED_MOVER)
    frames = sorted({view.frame for view, _ in sightings[UNLABELLED_MOVER]})
    rows += [(UNLABELLED_MOVER, scene.times[frame], np.zeros(3)) for frame in frames]
    return np.array(rows, BODY), seeded_by


def _bearing(actor: RecordedActor, view: View) -> Array:
    return unit((invert(actor.pose_at(view.time)) @ view.world_from_camera)[:3, 3])


def _poses(sightings: list[Sighting]) -> list[View]:
    """The best view of each frame, thinned out in time."""
    best = {view.frame: view for view, _ in sorted(sightings, key=lambda sighting: sighting[1])}
    chosen: list[View] = []
    for frame in sorted(best):
        if not chosen or best[frame].time - chosen[-1].time > POSE_INTERVAL:
            chosen.append(best[frame])
    return chosen


def _sides(actor: RecordedActor, sightings: list[Sighting]) -> list[View]:
    """The best view from each direction."""
    best = {}
    for view, _ in sorted(sightings, key=lambda sighting: sighting[1]):
        x, y, _ = _bearing(actor, view)
        best[round(np.arctan2(y, x) / SECTOR) % round(2 * np.pi / SECTOR)] = view
    return list(best.values())


def completed_shapes(scene: Scene, bodies: Array) -> Iterator[GaussianList]:
    assets = SceneAssets(scene)
    for actor_id, entry in assets.entries.items():
        model, body = assets.model(actor_id), body_at(bodies, scene.actors[actor_id].number, 0.0)
        assert body is not None
        mesh = model.levels[0]
        area = np.linalg.norm(mesh.face_normals[-1], axis=1).sum() / 2
        count = int(area / COMPLETED_SPACING**2)
        points = model.on_surface(mesh.vertices[-1], count)
        points *= 1 - np.divide((2 * INSET, 2 * INSET, INSET), model.size)
        seeds = new_gaussians(
            transform_points(entry.label_from_model, points),
            np.full(len(points), COMPLETED_SPACING),
            model.colours_at(*(each[:count] for each in model.samples)) / 255 / entry.gain,
            body=body,
            role=Role.COMPLETED,
            opacity=0.9,
            far=farthest(np.array(COMPLETED_SPACING * scene.views[0].map_camera.fx / 4)),
        )
        shape_like_neighbours(seeds, 0.85)
        yield seeds

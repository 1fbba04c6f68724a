"""The recorded images that show an actor, and which of them is most like a new view of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reindrive_scene.geometry import Array, invert, transform_points, unit
from reindrive_scene.scene import Scene
from reindrive_scene.state import Kind
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import EGO, UNLABELLED_MOVER, View

LEAST_DETAIL = 11.0
"""Pixels to a metre. Below this a painted surface looks better than a photographed one."""
_SHARP = 60.0
MIRROR = np.array([1.0, -1.0, 1.0])
_SECTOR = np.radians(10)
_LEAST_WHOLE_VEHICLE, _LEAST_WHOLE_FIGURE = 0.35, 0.8
"""A vehicle's mesh and its other photographs make up for what one lacks. Nothing does for a person."""
_MIRRORED, _HIDDEN, _MAGNIFIED, _REDUCED = 0.15, 0.8, 0.2, 0.04
"""What counts as much as so many radians between two views: a mirror image, all of it hidden, and each doubling."""
_OUT_OF_STEP, _WRONG_GAIT = 2.0, 0.3
"""Likewise, for a person: each metre of a stride, and walking in place of standing."""
_SAME_LIGHT, _ELSEWHERE = 10.0, 0.12
"""Metres within which the light on an actor stays alike, and the cost of a photograph from twice as far."""
_WALKING = 0.4
_FEWEST_POSES = 3
_WIDEST_TURN = np.radians(50)
"""Beyond this, a person's photograph would show them heading another way."""
_PEDAL_CYCLE, _STRIDE = 4.5, 0.82
"""Metres in a turn of the pedals, and heights in two steps."""


@dataclass(frozen=True, eq=False)
class Photographs:
    """Of one actor. Each array has a row for each view."""

    actor: RecordedActor
    views: list[View]
    eyes: Array
    """The camera's place, from the middle of the actor's box and in its axes."""
    details: Array
    """Pixels to a metre."""
    wholeness: Array
    travelled: Array
    speeds: Array

    @classmethod
    def of(cls, scene: Scene, actor: RecordedActor) -> "Photographs":
        rows = [row for view in _facing(scene, actor) if (row := _sighting(view, actor))]
        if not actor.kind.is_deformable:
            # Each photograph that is used has to be cut out first, so near twins are dropped.
            rows.sort(key=lambda row: row[2] * row[3] ** 4)
            cells = (
                (np.arctan2(y, x) // _SECTOR, np.log2(detail) // 1, travelled // _SAME_LIGHT)
                for _, (x, y, _), detail, _, travelled, _ in rows
            )
            rows = list(dict(zip(cells, rows, strict=True)).values())
        eyes, *columns = (np.array([row[column] for row in rows]) for column in range(1, 6))
        return cls(actor, [row[0] for row in rows], eyes.reshape(-1, 3), *columns)

    @cached_property
    def roundness(self) -> Array:
        """The scale along each axis at which it looks about as wide from every side."""
        length, width, _ = self.actor.size
        is_round = self.actor.kind is Kind.PEDESTRIAN or self.actor.kind.is_vehicle
        return np.array([1.0 if is_round else (width / length) ** 0.7, 1.0, 1.0])

    @cached_property
    def _places(self) -> Array:
        return np.reshape([self.actor.pose_at(view.time)[:3, 3] for view in self.views], (-1, 3))

    def turns(self, eye: Array) -> Array:
        """(2, N): the angle from `eye` to each view, and to its mirror image."""
        wanted = unit(np.array([eye, eye * MIRROR]) * self.roundness)
        return np.arccos(np.clip(wanted @ unit(self.eyes * self.roundness).T, -1, 1))

    def costs(self, eye: Array, focal: float, speed: float, travelled: float, place: Array | None) -> Array:
        """(2, N) radians, like `turns`, and infinite for a view that will not do. `place` is in its own scene."""
        turns, doublings = self.turns(eye), np.log2(focal / max(float(np.linalg.norm(eye)), 1) / self.details)
        costs = turns + [[0], [_MIRRORED]] + _HIDDEN * (1 - self.wholeness)
        costs += np.maximum(_MAGNIFIED * doublings, -_REDUCED * doublings)
        if place is not None:
            costs += _ELSEWHERE * np.minimum(np.linalg.norm(self._places - place, axis=1) / (2 * _SAME_LIGHT), 1)
        if self.actor.kind.is_deformable and self.views:
            costs += _WRONG_GAIT * ((np.abs(self.speeds) > _WALKING) != (abs(speed) > _WALKING))
            costs += _OUT_OF_STEP * self._out_of_step(travelled) * (abs(speed) > _WALKING)
        return costs if self.actor.kind.is_vehicle else np.where(turns < _WIDEST_TURN, costs, np.inf)

    def gap(self, eye: Array) -> float:
        """The angle to the nearest view or mirror image. One that is partly hidden or coarse counts as farther."""
        flaws = _HIDDEN * (1 - self.wholeness) + _MAGNIFIED * np.log2(np.maximum(_SHARP / self.details, 1))
        return float(np.min(self.turns(eye) + flaws, initial=np.pi))

    def quality(self, bearings: Array) -> Array:
        """From 0 to 1 for each angle from its heading: how well that side of it was seen in motion."""
        worth = np.minimum(self.details / _SHARP, 1) * self.wholeness**2 * (np.abs(self.speeds) > _WALKING)
        turns = (self.turns(np.array([np.cos(each), np.sin(each), 0.05])).min(axis=0) for each in bearings)
        ranked = (np.sort([0] * _FEWEST_POSES + [*worth * (1 - (each / _WIDEST_TURN) ** 4)]) for each in turns)
        return np.array([each[-_FEWEST_POSES] for each in ranked])

    def _out_of_step(self, travelled: float) -> Array:
        """Metres. It is zero for the nearest view in each stride, so that one stride is played through in order."""
        cycle = _STRIDE * self.actor.size[2] if self.actor.kind is Kind.PEDESTRIAN else _PEDAL_CYCLE
        # In a mirror the other foot leads.
        apart = np.abs((travelled - self.travelled + [[cycle / 2], [0]]) % cycle - cycle / 2)
        spacing = np.median(np.diff(np.unique(self.travelled))) if np.ptp(self.travelled) else 0
        return np.maximum(apart - spacing / 2, 0)


def _facing(scene: Scene, actor: RecordedActor) -> list[View]:
    """The views that are near enough, and turned its way."""
    views = [view for view in scene.views if actor.present[0] - 0.06 <= view.time <= actor.present[1] + 0.06]
    poses = np.reshape([view.world_from_camera for view in views], (-1, 4, 4))
    times, focals, spreads = np.reshape([(each.time, each.camera.fx, each.camera.spread) for each in views], (-1, 3)).T
    places = np.stack([np.interp(times, actor.times, axis) for axis in actor.world_from_actor[:, :3, 3].T], axis=1)
    x, _, z = np.einsum("ni,nij->jn", places - poses[:, :3, 3], poses[:, :3, :3])
    near = (z > 1.5) & (focals > LEAST_DETAIL * z) & (np.abs(x) < spreads * z + actor.size[0] / 4)
    return [views[index] for index in np.flatnonzero(near)]


def _sighting(view: View, actor: RecordedActor) -> tuple[View, Array, float, float, float, float] | None:
    state, size = actor.state_at(view.time), np.array(actor.size)
    camera_from_actor = invert(view.world_from_camera) @ state.world_from_actor
    eye = invert(camera_from_actor)[:3, 3] - (0, 0, size[2] / 2)
    # Points on the near side of a rounded box, from the knees up.
    angles = np.arctan2(eye[1] / size[1], eye[0] / size[0]) + np.linspace(-1.5, 1.5, 9)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) * size[:2] * (0.5 if actor.kind.is_vehicle else 0.35)
    points = np.column_stack([np.tile(ring, (5, 1)), np.repeat(np.linspace(0.12, 0.88, 5) * size[2], len(ring))])
    points = transform_points(camera_from_actor, points)
    u, v = np.nan_to_num(view.map_camera.project(points), nan=-9).T
    clear = unhidden(view, actor, u, v, 1 / np.maximum(points[:, 2], 0.1))
    own = view.owners[(v[clear] + 0.5).astype(int), (u[clear] + 0.5).astype(int)] == actor.number
    least = _LEAST_WHOLE_VEHICLE if actor.kind.is_vehicle else _LEAST_WHOLE_FIGURE
    if clear.mean() < least or own.mean() < 0.3:
        return None
    return view, eye, view.camera.fx / camera_from_actor[2, 3], float(clear.mean()), state.travelled, state.speed


def unhidden(view: View, actor: RecordedActor, u: Array, v: Array, inverse_depth: Array) -> Array:
    """Whether points of an actor, projected onto a view's maps, are in its picture with nothing else in front."""
    height, width = view.owners.shape
    inside = (inverse_depth > 0) & (u > -0.5) & (u < width - 0.5) & (v > -0.5) & (v < height - 0.5)
    at = np.where(inside, v + 0.5, 0).astype(np.intp), np.where(inside, u + 0.5, 0).astype(np.intp)
    owners, found = view.owners[at], view.inverse_depth[at].astype(np.float32)
    in_front = (owners != actor.number) & (found * (0.96 - 0.5 * inverse_depth) > inverse_depth)
    return inside & ~in_front & (owners != EGO) & ~((owners == UNLABELLED_MOVER) & (found > 0.9 * inverse_depth))

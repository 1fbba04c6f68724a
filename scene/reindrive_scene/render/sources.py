"""Recorded views, decoded and ready to be reprojected."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, box_corners, invert
from reindrive_scene.render.projection import unproject
from reindrive_scene.render.sampling import DROPPED, STILL, as_pixels
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import DISTANT_MOVER as DISTANT_STRAY
from reindrive_scene.views import HALO, NUMBER, SHADOW, View
from reindrive_scene.views import UNLABELLED_MOVER as STRAY

IN_STEP = 0.65
"""Seconds. Further from a view's own time than this, what moves in it no longer looks right or stands right."""
WIDEST_TURN, WIDEST_TURN_OF_PEOPLE = np.radians(25), np.radians(12)
WIDEST_STEP = 0.7
"""Metres that the camera may move, relative to an actor that its view shows only in part."""
CACHED_VIEWS = 48


@dataclass(frozen=True, eq=False)
class Geometry:
    """A view's maps, unpacked."""

    points: Array
    inverse_depth: Array
    nearest: Array
    """The largest inverse depth nearby: colours bleed this far from a foreground."""
    owners: Array
    actor_from_world: dict[int, Pose]
    """Of the moving actors in it, by number."""


class Library:
    """Decodes views on demand and keeps the recent ones."""

    def __init__(self, scene: Scene) -> None:
        self._actors = list(scene.actors.values())
        self.geometry = functools.lru_cache(CACHED_VIEWS)(self._geometry)
        self._pixels = functools.lru_cache(CACHED_VIEWS)(_pixels)

    def pixels(self, view: View, focal: float) -> tuple[Camera, Array]:
        """The image, halved as long as that keeps it nearly as sharp as a camera with this focal length."""
        return self._pixels(view, 2 ** int(np.clip(np.log2(1.2 * view.camera.fx / focal), 0, 4)))

    def _geometry(self, view: View) -> Geometry:
        inverse_depth = view.inverse_depth.astype(np.float32)
        numbers = np.flatnonzero(np.bincount(view.owners[view.owners > 0] & NUMBER))
        actors = (self._actors[number - 1] for number in numbers if number < STRAY)
        return Geometry(
            points=unproject(view.map_camera, inverse_depth, view.shutter),
            inverse_depth=inverse_depth,
            nearest=cv2.dilate(inverse_depth, np.ones((3, 3), np.uint8)),
            owners=np.array(view.owners),
            actor_from_world={each.number: invert(each.pose_at(view.time)) for each in actors if not each.parked},
        )


def _pixels(view: View, reduction: int) -> tuple[Camera, Array]:
    camera = view.camera.stretched(max(view.camera.width // reduction, 2), max(view.camera.height // reduction, 2))
    return camera, as_pixels(cv2.cvtColor(view.image(camera), cv2.COLOR_RGB2RGBA))


@dataclass(frozen=True, eq=False)
class Roll:
    """Which recorded actors a world state leaves as they were, so that the recorded images can show them."""

    time: float
    kept: dict[int, tuple[RecordedActor, Pose]]
    """By number, with the actor's pose now."""
    still: Array
    """Slots by owner, with everything that moves dropped."""
    is_replay: bool
    pose_slack: float
    """Only views this close in time show people and what is around a moving actor, as limbs and shade change."""

    @staticmethod
    def call(scene: Scene, state: WorldState, nearest: View, eye: Array) -> "Roll":
        time = scene.held(state.time)
        in_step = abs(nearest.time - time) <= IN_STEP
        kept = {}
        for actor in state.actors:
            recorded = scene.actors.get(actor.id)
            if recorded and (recorded.parked or in_step) and scene.is_unedited(actor, time):
                kept[recorded.number] = recorded, actor.world_from_actor
        still = np.full(1 << 16, DROPPED, np.uint16)
        still[_with_surroundings([0, *(number for number, (actor, _) in kept.items() if actor.parked)])] = STILL
        still[DISTANT_STRAY] = STILL
        # What moves without a box is in no world state, so it is shown only while nothing else has been changed.
        is_replay = in_step and len(kept) == len(state.actors)
        kept = {number: each for number, each in kept.items() if _looks_the_same(*each, nearest, eye)}
        return Roll(time, kept, still, is_replay, 1.3 * abs(nearest.time - time) + 0.04)

    def slots(self, view: View, moving: Collection[int]) -> Array:
        """Slots by owner for a view, in which the motions of the `moving` actors follow `STILL` in order."""
        if abs(view.time - self.time) > IN_STEP:
            return self.still
        slots = self.still.copy()
        slots[STRAY] = STILL if self.is_replay else DROPPED
        for slot, number in enumerate(moving, STILL + 1):
            if abs(view.time - self.time) <= self.pose_slack:
                slots[number], slots[number | SHADOW], slots[number | HALO] = slot, slot, STILL
            elif not self.kept[number][0].kind.is_deformable:
                slots[number] = slots[number | SHADOW] = slot
        return slots


def _looks_the_same(actor: RecordedActor, world_from_actor: Pose, view: View, eye: Array) -> bool:
    """Whether a view saw a moving actor much as the camera does. If not, its model looks better than its picture."""
    if actor.parked:
        return True
    now, then = eye - world_from_actor[:3, 3], view.world_from_camera[:3, 3] - actor.pose_at(view.time)[:3, 3]
    if np.linalg.norm(now - then) > WIDEST_STEP and _is_cut_off(actor, view):
        return False
    widest = WIDEST_TURN_OF_PEOPLE if actor.kind.is_deformable else WIDEST_TURN
    return bool(now @ then >= np.cos(widest) * np.sqrt((now @ now) * (then @ then)))


def _is_cut_off(actor: RecordedActor, view: View) -> bool:
    """Its model would have to supply the rest, and loose labels put the two too far apart to join."""
    corners = box_corners(invert(view.world_from_camera) @ actor.pose_at(view.time), actor.size)
    columns = view.camera.project(corners)[:, 0]
    return not np.all((columns > 0) & (columns < view.camera.width))


def _with_surroundings(numbers: list[int]) -> Array:
    return np.bitwise_or.outer(numbers, [0, HALO, SHADOW])


@dataclass(frozen=True, eq=False)
class Source:
    """A view as it serves one frame."""

    view: View
    geometry: Geometry
    slots: Array
    motions: Array
    """By slot, from where an actor was in the view to where it is now, in world coordinates."""
    handicap: float
    """Added to the angle by which its rays differ from the camera's. See `selection.handicaps`."""
    weight: float

    @staticmethod
    def of(view: View, geometry: Geometry, roll: Roll, handicap: float, weight: float) -> "Source":
        moving = [number for number in geometry.actor_from_world if number in roll.kept]
        motions = [np.eye(4)] * (STILL + 1) + [roll.kept[each][1] @ geometry.actor_from_world[each] for each in moving]
        return Source(view, geometry, roll.slots(view, moving), np.array(motions), handicap, weight)

    def motions_in(self, world_from_frame: Pose, *, backwards: bool = False) -> Array:
        motions = invert(self.motions) if backwards else self.motions
        return (invert(world_from_frame) @ motions @ world_from_frame).astype(np.float32)

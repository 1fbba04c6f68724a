"""Which bodies of the fitted model a picture shows, and where they stand."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.gaussians import SKY, STREET, Gaussians, body_at
from reindrive_scene.geometry import Array, Pose, box_corners, invert, twist_pose, unit
from reindrive_scene.render.splatting.footprints import Viewpoint
from reindrive_scene.render.splatting.rasteriser import viewpoint_of
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import UNLABELLED_MOVER, View

IN_STEP = 0.65
"""Seconds. A body that holds one instant serves no further from it than this."""
WIDEST_TURN = np.radians(30)
"""From the camera that saw it. Such a body has no back, so beyond this a jointed model looks better."""
SHADOW_REACH = 5.0
LABEL_SLACK = 0.06
"""Seconds by which a camera may fire outside the time of an actor's labels."""


@dataclass(frozen=True, eq=False)
class PlacedBodies:
    """Entry i of each array has slot i + 1 in a drawing. The first two are the street and the sky."""

    time: float
    bodies: Array
    actors: Array
    """`RecordedActor.number`s, or 0."""
    world_from_bodies: Array

    def seen_by(self, model: Gaussians, view: View) -> Viewpoint:
        """On the grid of the view's maps."""
        poses = self.bodies, self.world_from_bodies
        return viewpoint_of(model, view.map_camera, view.world_from_camera, *poses, shutter=view.shutter)


def placement_of(model: Gaussians, time: float, actors: Iterable[tuple[RecordedActor, Pose]]) -> PlacedBodies:
    """`actors` come with the poses of their labels."""
    rows = [(STREET, 0, np.eye(4)), (SKY, 0, np.eye(4))]
    for actor, world_from_label in actors:
        if (body := _body(model, actor.number, time)) is not None:
            pose = (
                world_from_label if actor.parked else world_from_label @ twist_pose(model.twist_at(actor.number, time))
            )
            rows.append((body, actor.number, pose))
    if (body := _body(model, UNLABELLED_MOVER, time)) is not None:
        rows.append((body, UNLABELLED_MOVER, np.eye(4)))
    return PlacedBodies(time, *map(np.array, zip(*rows, strict=True)))


def recorded_in_view(scene: Scene, camera: Camera, world_from_camera: Pose, time: float) -> list[RecordedActor]:
    """The actors that the recording has in or near a camera's view at a time."""
    actors = [
        each for each in scene.actors.values() if each.present[0] - LABEL_SLACK <= time <= each.present[1] + LABEL_SLACK
    ]
    # The nearest label is enough to tell that most are out of view.
    nearest = [
        each.world_from_actor[min(int(each.times.searchsorted(time)), len(each.times) - 1), :, 3] for each in actors
    ]
    x, y, z, _ = invert(world_from_camera) @ np.reshape(nearest, (-1, 4)).T
    return list(itertools.compress(actors, camera.may_see(x, y, z, np.array([each.size[0] + 12 for each in actors]))))


def recorded_placement(scene: Scene, model: Gaussians, view: View) -> PlacedBodies:
    """What may show in a recorded image."""
    actors = recorded_in_view(scene, view.map_camera, view.world_from_camera, view.time)
    return placement_of(model, view.time, ((each, each.pose_at(view.time)) for each in actors))


def near_view(state: WorldState, camera: Camera) -> Array:
    """For each actor, whether it or its shadow may show."""
    world_from_camera, origins = (
        state.world_from_ego @ camera.ego_from_camera,
        [actor.world_from_actor[:3, 3] for actor in state.actors],
    )
    x, y, z = ((np.reshape(origins, (-1, 3)) - world_from_camera[:3, 3]) @ world_from_camera[:3, :3]).T
    return camera.may_see(x, y, z, np.array([max(actor.size) + SHADOW_REACH for actor in state.actors]))


def unedited_actors(
    scene: Scene, model: Gaussians, state: WorldState, camera: Camera, nearest: View
) -> list[tuple[RecordedActor, Pose]]:
    """The recorded actors near a camera's view that a state leaves as they were, and that the recording can show."""
    world_from_camera, time, kept = state.world_from_ego @ camera.ego_from_camera, scene.held(state.time), []
    eye = world_from_camera[:3, 3]
    for actor in itertools.compress(state.actors, near_view(state, camera)):
        recorded, pose = scene.actors.get(actor.id), actor.world_from_actor
        if recorded is None or not scene.is_unedited(actor, time):
            continue
        body = _body(model, recorded.number, time)
        if body is None:
            shown = abs(nearest.time - time) <= IN_STEP and _is_lost_in(nearest, recorded, pose, eye)
        else:
            bearing = model.bodies["bearing"][body]
            shown = not bearing.any() or bearing @ unit((eye - pose[:3, 3]) @ pose[:3, :3]) > np.cos(WIDEST_TURN)
        if shown:
            kept.append((recorded, pose))
    return kept


def _body(model: Gaussians, actor: int, time: float) -> int | None:
    body = body_at(model.bodies, actor, time)
    return None if body is None or abs(model.bodies["time"][body] - time) > IN_STEP else body


def _is_lost_in(view: View, actor: RecordedActor, pose: Pose, eye: Array) -> bool:
    """Whether a view from much the same place would have shown the actor, had it not been hidden or too small."""
    camera_from_actor = invert(view.world_from_camera) @ pose
    x, y, z = box_corners(camera_from_actor, actor.size).T
    is_near = np.linalg.norm(eye - view.world_from_camera[:3, 3]) < 0.15 * np.linalg.norm(camera_from_actor[:3, 3])
    return bool(is_near and view.camera.may_see(x, y, z, 0.0).any())

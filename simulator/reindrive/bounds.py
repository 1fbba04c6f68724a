"""The one rule for when the ego has left the scene: by where it stands, and by what its cameras see.

All of its thresholds are here. docs/driving.md states them.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from reindrive_scenarios.road.curve import composed, stacked
from reindrive_scenarios.road.street import EGO_OVERRUN, RecordedStreet
from reindrive_scenarios.road.track import poses2d_of
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, Size
from reindrive_scene.ground import CELL
from reindrive_scene.state import WorldState

RUN_OUT = 10.0
"""Metres that the ego may go past the furthest end of a route, to finish an encounter there."""
WALL_TOLERANCE = 0.3
"""Metres by which the ego may seem to enter a wall, whose outline is known only to a cell of the ground's grid."""
MAX_UNSEEN_GROUND = 0.5
"""Of the ego's footprint."""
MAX_HEIGHT_ERROR = 1.5
"""Metres between the ego and the ground. CARLA drops a new vehicle from up to half of this."""

MIN_USUAL_OBSERVED = 0.25
"""A camera is refused if, at most places along the recorded drive, less of its view than this was recorded."""
MIN_OBSERVED = 0.1
"""The ego has left the scene when less than this of one camera's view was recorded,"""
MIN_SHARE_OF_USUAL = 0.3
"""or when its cameras together see less than this share of what they usually do."""
USUAL_PLACES = (0.1, 0.5, 0.9)
"""Shares of the recorded drive's duration."""


@dataclass(frozen=True)
class Departure:
    reason: str
    wall: Array | None = None
    """If the ego has entered a wall: x and y of where, in its own axes."""


class Bounds:
    """Where an ego of some size can stand."""

    def __init__(self, street: RecordedStreet, ego_size: Size) -> None:
        self._street = street
        self._body = body_points(ego_size, WALL_TOLERANCE)

    def departure(self, world_from_ego: Pose) -> Departure | None:
        street = self._street
        pose2d = poses2d_of(world_from_ego)
        station = float(street.centre.locate(pose2d)[0])
        if not -EGO_OVERRUN[0] - WALL_TOLERANCE <= station <= street.length + EGO_OVERRUN[1] + RUN_OUT:
            return Departure(f"the ego is past the {'end' if station > 0 else 'start'} of the recorded drive")
        body = composed(pose2d, self._body)
        if (walled := in_wall(street, body)).any():
            return Departure("the ego has driven into a wall", wall=self._body[walled, :2].mean(axis=0))
        if np.mean(street.free_distance(body) <= 0) > MAX_UNSEEN_GROUND:
            return Departure("the ego is on ground that the recording never saw")
        height = float(world_from_ego[2, 3] - street.ground.height(pose2d[:2]))
        if abs(height) > MAX_HEIGHT_ERROR:
            return Departure(f"the ego is {abs(height):.1f} m {'above' if height > 0 else 'below'} the ground")
        return None


class ViewWatch:
    """Follows the observed shares of one ego's cameras. Cameras with the same lens and mount count as one.

    A camera in `allow_unseen` is never refused, and never ends a run. `unseen` then says how little it saw.
    """

    def __init__(
        self,
        usual: Mapping[Camera, float],
        measure: Callable[[Camera, WorldState], float],
        allow_unseen: Collection[str] = (),
    ) -> None:
        """`usual` are their shares along the recorded drive, and `measure` finds one anew."""
        allowed = {viewpoint_of(camera) for camera in usual if camera.name in allow_unseen}
        self._allowed = {camera: share for camera, share in usual.items() if viewpoint_of(camera) in allowed}
        distinct = {viewpoint_of(camera): camera for camera in reversed(list(usual)) if camera not in self._allowed}
        self._usual = {camera: share for camera, share in usual.items() if camera in distinct.values()}
        self._latest = dict(self._usual)
        self._measure = measure
        self._least: dict[object, float] = {}

    @property
    def unseen(self) -> dict[str, float]:
        """For each allowed camera, its least observed share so far, or its usual one before its first picture."""
        return {camera.name: self._least.get(viewpoint_of(camera), share) for camera, share in self._allowed.items()}

    @property
    def notes(self) -> list[str]:
        """For the results."""
        return [
            f"The camera {camera.name!r} was allowed to face what was never seen. Along the drive, {share:.0%} of its "
            "view was recorded, and the rest is made up."
            for camera, share in self._allowed.items()
        ]

    @property
    def refused(self) -> list[str]:
        """The cameras that cannot be used on the scene unless they are allowed."""
        return [camera.name for camera, share in self._usual.items() if share < MIN_USUAL_OBSERVED]

    @property
    def refusal(self) -> str | None:
        """Why these cameras cannot be used on the scene at all, if so."""
        for camera, share in self._usual.items():
            if share < MIN_USUAL_OBSERVED:
                return _faces_the_unseen(camera, share)
        return None

    def departure(self, state: WorldState, observed: Mapping[Camera, float]) -> Departure | None:
        """`observed` has the shares of the cameras that have just been rendered."""
        for camera in observed.keys() & self._allowed.keys():
            viewpoint = viewpoint_of(camera)
            self._least[viewpoint] = min(observed[camera], self._least.get(viewpoint, 1.0))
        self._latest |= {camera: share for camera, share in observed.items() if camera in self._latest}
        if self._judge() is None:
            return None
        # Beside an actor that fills the view, the sliver of street that is left says little.
        empty_street = replace(state, actors=())
        self._latest = {camera: self._measure(camera, empty_street) for camera in self._latest}
        return self._judge()

    def _judge(self) -> Departure | None:
        for camera, share in self._latest.items():
            if share < MIN_OBSERVED:
                return Departure(_faces_the_unseen(camera, share))
        now, usually = sum(self._latest.values()), sum(self._usual.values())
        if now < MIN_SHARE_OF_USUAL * usually:
            count = len(self._usual)
            return Departure(
                f"the ego's cameras have turned to what was never seen: {now / count:.0%} of their view was "
                f"recorded, against {usually / count:.0%} along the drive"
            )
        return None


def viewpoint_of(camera: Camera) -> object:
    """Equal for cameras that see the same."""
    return camera.lens, camera.ego_from_camera.tobytes()


def in_wall(street: RecordedStreet, points: Array) -> Array:
    return (street.free_distance(points) <= 0) & street.ground.blocked(points)


def body_points(size: Size, inset: float) -> Array:
    """Poses that cover a box's footprint, less a rim, as finely as the ground's grid."""
    halves = (side / 2 - min(inset, side / 4) for side in size[:2])
    along, across = np.meshgrid(*(np.linspace(-half, half, math.ceil(2 * half / CELL) + 1) for half in halves))
    return stacked(along.ravel(), across.ravel(), 0)


def _faces_the_unseen(camera: Camera, share: float) -> str:
    return f"the camera {camera.name!r} faces what was never seen: {share:.0%} of its view was recorded"

"""A scene's road: its line, its edges, and where there is room to stand."""

import math
import weakref
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import median_filter

from reindrive_scenarios.road import grid
from reindrive_scenarios.road.boxes import corners
from reindrive_scenarios.road.centre_line import centre_line
from reindrive_scenarios.road.curve import composed, ground_distances, relative, stacked
from reindrive_scenarios.road.edges import NARROWEST, WIDEST, road_edges
from reindrive_scenarios.road.track import interpolated, poses2d_of
from reindrive_scene.geometry import Array, Pose, Size, angles_of, pose, pose_at
from reindrive_scene.ground import BLOCKED, CELL, SEEN
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError

LANE_WIDTH = 3.5
SIGHT = 45.0
"""Metres within which an actor must not appear or vanish in front of a camera."""
EGO_OVERRUN = (3.0, 8.0)
"""Metres that the ego may be before the drive's start and past its end. Further out, the cameras saw too little."""
EGO_OFFSET = 4.5
WALL_TOLERANCE = 0.1
"""Metres by which a box may seem to enter an obstacle, whose outline is only known to a cell of the ground's grid."""
_TRACK_WIDTH = 2.0
_MAX_DISCS = 64


class FitError(InputError):
    """A scenario cannot happen in a scene."""

    def __init__(self, what: str, where: str, reason: str) -> None:
        super().__init__(what, where, reason)
        self.reason = reason

    def __str__(self) -> str:
        return "{}: does not fit {}: {}".format(*self.args)


def in_wall(who: str, time: float | None = None) -> str:
    """The reason for a `FitError`."""
    return f"{who} would be in a wall or on ground that was never seen" + ("" if time is None else f", at {time:.1f} s")


_STREETS: "weakref.WeakKeyDictionary[Scene, RecordedStreet]" = weakref.WeakKeyDictionary()


def street_of(scene: Scene) -> "RecordedStreet":
    if scene not in _STREETS:
        _STREETS[scene] = RecordedStreet(scene)
    return _STREETS[scene]


class RecordedStreet:
    """Stations run along the recorded drive from its start, and on through the open ground before and after it."""

    def __init__(self, scene: Scene) -> None:
        self.ego_size = scene.ego_size
        self.name, self.ground, self.actors, self.times = scene.name, scene.ground, scene.actors, scene.times
        self._world_from_ego, self._cloud = scene.world_from_ego, scene.cloud
        self.ego_poses2d = poses2d_of(scene.world_from_ego)
        self.lanes = [feature.points[:, :2] for feature in scene.map_features if feature.kind == "lane"]
        self._road_edges = [feature.points[:, :2] for feature in scene.map_features if feature.kind == "road_edge"]
        self.has_map = bool(self.lanes)
        vehicles = [actor for actor in scene.actors.values() if actor.kind.is_vehicle and not actor.parked]
        self.driven = [self.ego_poses2d[:, :2], *(actor.world_from_actor[:, :2, 3] for actor in vehicles)]
        looks = [abs(math.atan2(*camera.ego_from_camera[1::-1, 2])) for camera in scene.cameras]
        halves = [math.atan2(camera.width / 2, camera.fx) for camera in scene.cameras]
        self.main_half_view = halves[0]
        self.ego_turn = float(np.clip(max(looks) + math.radians(20), math.radians(40), math.radians(90)))
        """How far the ego may turn from the street's direction, and still look at what some camera saw."""
        self.half_view = max([math.radians(60), *np.add(looks, halves)])

        parked = (actor for actor in scene.actors.values() if actor.parked)
        outlines = (corners(poses2d_of(actor.pose_at(0)), actor.size) for actor in parked)
        self._parked = grid.drawn_outlines(self.ground, outlines)
        self.open_ground = self._open_ground()
        self._room, self._parked_room = grid.distances(self.open_ground), grid.distances(1 - self._parked)
        self.centre = centre_line(self.ground, self.ego_poses2d, self.lanes or self.driven[1:])
        along = ground_distances(self.ego_poses2d)
        self.ego_stations = self.centre.locate(self.ego_poses2d, along if along[-1] > 40 else None)[:, 0]
        self.length = float(self.ego_stations.max())

    def free_distance(self, xy: Array) -> Array:
        """Metres to the nearest static obstacle or ground that was never seen."""
        return grid.read(self.ground, self._room, xy)

    def is_walled_in(self, xy: Array) -> bool:
        """Whether a point off the open ground is in or behind an obstacle, and not merely past what the LiDAR saw."""
        abreast = self.centre.at(self.centre.locate(stacked(xy[0], xy[1], 0))[0])
        way = np.linspace(abreast[:2], xy[:2], int(math.dist(abreast[:2], xy[:2]) / CELL * 2) + 2)
        return bool((self.ground.blocked(way) & (self.free_distance(way) <= 0)).any())

    def on_road(self, xy: Array) -> Array:
        return grid.read(self.ground, self.road, xy) > 0

    def off_road(self, poses2d: Array, size: Size) -> Array:
        """Whether either side of a box is well over the road's edge."""
        sides = composed(poses2d[..., None, :], stacked(0, [-0.3 * size[1], 0.3 * size[1]], 0))
        return np.asarray(~self.on_road(sides).all(axis=-1))

    def clearance(self, poses2d: Array, size: Size, *, parked: bool = False) -> Array:
        """Roughly how far a box is from walls and unseen ground, or else from parked actors. Negative is inside."""
        length, width = max(size[:2]), min(size[:2])
        reach = length / 2 - 0.35 * width if length > 1.5 * width else 0.0
        along = np.linspace(-reach, reach, min(math.ceil(2 * reach / max(width, 1.0)) + 1, _MAX_DISCS))
        discs = composed(poses2d[..., None, :], stacked(along, 0, 0) if size[0] >= size[1] else stacked(0, along, 0))
        room = grid.read(self.ground, self._parked_room if parked else self._room, discs).min(axis=-1)
        return np.where(room > 0, room, -1.0) - width / 2

    def in_sight(self, ego: Array, poses2d: Array, reach: float = SIGHT) -> Array:
        """Whether poses are near enough, and in a direction, for the ego's cameras to notice a change there."""
        seen = relative(ego, poses2d)
        distance, bearing = np.hypot(seen[..., 0], seen[..., 1]), np.abs(np.arctan2(seen[..., 1], seen[..., 0]))
        return (distance < reach) & ((bearing < self.half_view + 0.1) | (distance < 6))

    def overrun(self, station: Array) -> Array:
        """How far stations are outside the recorded drive, as a share of what is allowed."""
        return np.maximum(np.maximum(-station / EGO_OVERRUN[0], (station - self.length) / EGO_OVERRUN[1]), 0)

    def time_at(self, station: float) -> float:
        """When the recorded ego was there; the last such time, if it waited there."""
        passed = np.maximum.accumulate(self.ego_stations) + 1e-4 * self.times
        return float(np.interp(station, passed, self.times))

    def ego_pose(self, x: float, y: float, yaw: float) -> Pose:
        """An ego there, leaning as the recorded one did nearby, which is steadier than the ground under four wheels."""
        station = float(self.centre.locate(np.array([x, y, yaw]))[0])
        recorded = pose_at(self.times, self._world_from_ego, self.time_at(station))
        heading, pitch, roll = angles_of(recorded)
        cos, sin = math.cos(yaw - heading), math.sin(yaw - heading)
        height = recorded[2, 3] + self.rise(recorded[:2, 3], np.array([x, y]))
        return pose(x, y, height, yaw=yaw, pitch=cos * pitch - sin * roll, roll=sin * pitch + cos * roll)

    def onward(self, pose2d: Array, distances: Array) -> Array:
        """Where something gets to by driving on from a pose: round the street's bends, if it follows the street."""
        station, offset, yaw = self.centre.locate(pose2d)
        if abs(math.sin(yaw)) > 0.45 or abs(offset) > 10:
            return composed(pose2d, stacked(distances, 0, 0))
        settling = (yaw - np.pi * round(yaw / np.pi)) * (np.exp(-np.abs(distances) / 5) - 1)
        poses2d = self.centre.at(station + distances * np.sign(math.cos(yaw)), offset, yaw + settling)
        poses2d[:, 2] += 2 * np.pi * round((pose2d[2] - self.centre.at(station, 0, yaw)[2]) / (2 * np.pi))
        return poses2d

    def rise(self, start: Array, end: Array) -> float:
        """How much higher the ground is at `end`, averaged over a car's width."""
        patch = stacked(*np.meshgrid([-0.8, 0.0, 0.8], [-0.8, 0.0, 0.8]))
        return float(np.mean(self.ground.height(end + patch) - self.ground.height(start + patch)))

    @cached_property
    def edges(self) -> Array:
        """(stations, 2): metres of road to the centre line's left and right. With a map, that is its lanes."""
        if not self.has_map:
            return self._found_edges
        across, widths = np.arange(0, WIDEST, CELL), []
        for side in (1, -1):
            xy = self.centre.at(self.centre.stations[:, None], side * across)
            road = (grid.read(self.ground, self._known_road, xy) > 0) | (across < NARROWEST)
            widths.append(median_filter(np.cumprod(road, axis=1).sum(axis=1) * CELL, 11, mode="nearest"))
        return stacked(*widths)

    def edges_at(self, station: ArrayLike) -> Array:
        return interpolated(station, self.centre.stations, self.edges)

    @cached_property
    def road(self) -> Array:
        """The cells of the ground's grid that a scenario's vehicles had best keep to."""
        return (self._known_road | self._between(self.edges)) & self.open_ground

    @cached_property
    def drivable(self) -> Array:
        """The road, and whatever is paved between a map's lanes and its road edges, such as a parking strip."""
        if not (self.has_map and self._road_edges):
            return self.road
        paved = (self.road | self._between(self._found_edges)) & self.open_ground
        _, parts = cv2.connectedComponents(
            paved & ~grid.drawn_lines(self.ground, self._road_edges, CELL), connectivity=4
        )
        on_lanes = np.unique(parts[grid.drawn_lines(self.ground, self.lanes, CELL) > 0])
        return self.road | np.isin(parts, on_lanes[on_lanes > 0])

    @cached_property
    def _found_edges(self) -> Array:
        masks = {"open_ground": self.open_ground, "driven": self._known_road, "parked": self._parked}
        return road_edges(self.ground, self._cloud, self.centre, **masks)

    def _between(self, edges: Array) -> Array:
        left, right = (self.centre.at(self.centre.stations, offset) for offset in (edges * (1, -1)).T)
        return grid.drawn_outlines(self.ground, np.stack([left[:-1], left[1:], right[1:], right[:-1]], axis=1))

    @cached_property
    def _known_road(self) -> Array:
        lanes = grid.drawn_lines(self.ground, self.lanes, LANE_WIDTH + 0.7)
        return lanes | grid.drawn_lines(self.ground, self.driven, LANE_WIDTH - 0.5 if self.has_map else _TRACK_WIDTH)

    def _open_ground(self) -> Array:
        """Ground that was seen, or lies under a vehicle or between two rings of the LiDAR, and holds no obstacle."""
        ground, flags = self.ground, np.asarray(self.ground.flags)
        under_ego = grid.drawn_lines(ground, self.driven[:1], self.ego_size[1] + 0.3)
        under_ego |= grid.drawn_outlines(ground, corners(self.ego_poses2d, np.add(self.ego_size, 0.6)))
        seen = (flags & SEEN > 0) | self._parked | under_ego | grid.drawn_lines(ground, self.driven, _TRACK_WIDTH)
        seen = cv2.morphologyEx(seen, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13)))
        clear = seen & ((flags & BLOCKED == 0) | self._parked | under_ego)
        clear[[0, -1]] = clear[:, [0, -1]] = 0
        return clear

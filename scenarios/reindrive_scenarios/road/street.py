"""A scene's road: its line, its edges, and where there is room to stand."""

import math
import weakref
from functools import cached_property

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from reindrive_scenarios.road.boxes import corners
from reindrive_scenarios.road.curve import Curve, composed, ground_distances, relative, stacked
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
_BEHIND, _AHEAD = 60.0, 120.0
_WIDEST = 14.0
_KERB = 0.06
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
        self._world_from_ego = scene.world_from_ego
        self.ego_poses2d = poses2d_of(scene.world_from_ego)
        self.lanes = [feature.points[:, :2] for feature in scene.map_features if feature.kind == "lane"]
        self.has_map = bool(self.lanes)
        vehicles = [actor for actor in scene.actors.values() if actor.kind.is_vehicle and not actor.parked]
        self.driven = [self.ego_poses2d[:, :2], *(actor.world_from_actor[:, :2, 3] for actor in vehicles)]
        looks = [abs(math.atan2(*camera.ego_from_camera[1::-1, 2])) for camera in scene.cameras]
        halves = [math.atan2(camera.width / 2, camera.fx) for camera in scene.cameras]
        self.main_half_view = halves[0]
        self.ego_turn = float(np.clip(max(looks) + math.radians(20), math.radians(40), math.radians(90)))
        """How far the ego may turn from the street's direction, and still look at what some camera saw."""
        self.half_view = max([math.radians(60), *np.add(looks, halves)])

        parked = np.zeros(self.ground.flags.shape, np.uint8)
        for actor in scene.actors.values():
            if actor.parked:
                cv2.fillConvexPoly(parked, self._pixels(corners(poses2d_of(actor.pose_at(0)), actor.size)), 1)
        self.open_ground = self._open_ground(parked)
        self._room, self._parked_room = _distances(self.open_ground), _distances(1 - parked)
        self.centre = self._centre_line()
        along = ground_distances(self.ego_poses2d)
        self.ego_stations = self.centre.locate(self.ego_poses2d, along if along[-1] > 40 else None)[:, 0]
        self.length = float(self.ego_stations.max())

    def free_distance(self, xy: Array) -> Array:
        """Metres to the nearest static obstacle or ground that was never seen."""
        return self._read(self._room, xy)

    def is_walled_in(self, xy: Array) -> bool:
        """Whether a point off the open ground is in or behind an obstacle, and not merely past what the LiDAR saw."""
        abreast = self.centre.at(self.centre.locate(stacked(xy[0], xy[1], 0))[0])
        way = np.linspace(abreast[:2], xy[:2], int(math.dist(abreast[:2], xy[:2]) / CELL * 2) + 2)
        return bool((self.ground.blocked(way) & (self.free_distance(way) <= 0)).any())

    def on_road(self, xy: Array) -> Array:
        return self._read(self.road, xy) > 0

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
        room = self._read(self._parked_room if parked else self._room, discs).min(axis=-1)
        return np.where(room > 0, room, -1.0) - width / 2

    def in_sight(self, ego: Array, poses2d: Array, reach: float = SIGHT) -> Array:
        """Whether places are near enough, and in a direction, for the ego's cameras to notice a change there."""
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
        """Where something gets to by driving on from a place: round the street's bends, if it follows the street."""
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
        """(stations, 2): metres of road to the centre line's left and right, from the map or up to a kerb or wall."""
        across = np.arange(0, _WIDEST, CELL)
        widths = []
        for side in (1, -1):
            xy = self.centre.at(self.centre.stations[:, None], side * across)[..., :2]
            if self.has_map:
                road = self._read(self._known_road, xy) > 0
            else:
                heights = self.ground.height(xy)
                steps = np.pad(np.abs(heights[:, 2:] - heights[:, :-2]), ((0, 0), (2, 0)))
                road = (self._read(self._known_road, xy) > 0) | ((steps < _KERB) & (self.free_distance(xy) > CELL))
            reached = np.cumprod(road | (across < 1.5), axis=1).sum(axis=1) * CELL
            widths.append(np.median(sliding_window_view(np.pad(reached, 5, mode="edge"), 11), axis=1))
        return stacked(*widths)

    def edges_at(self, station: ArrayLike) -> Array:
        return interpolated(station, self.centre.stations, self.edges)

    @cached_property
    def road(self) -> Array:
        """The road's cells in the ground's grid."""
        road = self._known_road.copy()
        left, right = (self.centre.at(self.centre.stations, offset) for offset in (self.edges * (1, -1)).T)
        for strip in self._pixels(np.stack([left[:-1], left[1:], right[1:], right[:-1]], axis=1)):
            cv2.fillConvexPoly(road, strip, 1)
        return road & self.open_ground

    @cached_property
    def _known_road(self) -> Array:
        return self._drawn(self.lanes, LANE_WIDTH + 0.7) | self._drawn(self.driven, LANE_WIDTH - 0.5)

    def _open_ground(self, parked: Array) -> Array:
        """Ground that was seen, or lies under a vehicle or between two rings of the LiDAR, and holds no obstacle."""
        flags, driven = np.asarray(self.ground.flags), self._drawn(self.driven[:1], self.ego_size[1] + 0.3)
        for outline in self._pixels(corners(self.ego_poses2d, np.add(self.ego_size, 0.6))):
            cv2.fillConvexPoly(driven, outline, 1)
        seen = (flags & SEEN > 0) | parked | driven | self._drawn(self.driven, 2.0)
        seen = cv2.morphologyEx(seen, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13)))
        clear = seen & ((flags & BLOCKED == 0) | parked | driven)
        clear[[0, -1]] = clear[:, [0, -1]] = 0
        return clear

    def _centre_line(self) -> Curve:
        path = [self.ego_poses2d[0]]
        for pose2d in self.ego_poses2d[1:]:
            if relative(path[-1], pose2d)[0] > 0.4:
                path.append(pose2d)
        from_lane = _distances(1 - self._drawn(self.lanes or self.driven[1:], CELL))
        driven = np.array(path)
        behind = self._carry_on(driven[::-1] + np.array([0, 0, np.pi]), _BEHIND, from_lane)
        points = np.vstack([behind[::-1], driven, self._carry_on(driven, _AHEAD, from_lane)])
        return Curve.through(points, smoothing=1.5).starting_at(self.ego_poses2d[0])

    def _carry_on(self, driven: Array, length: float, from_lane: Array) -> Array:
        """Drive on from the end of a path, steering for open road and along lanes. A steady bend goes on a while."""
        along = ground_distances(driven)
        bends = np.diff(np.interp(along[-1] - np.array([24, 16, 8, 0]), along, driven[:, 2])) / 8
        bend = float(np.clip(np.median([0, bends.min(), bends.max()]), -1 / 60, 1 / 60))
        curvatures, stride = np.linspace(-0.05, 0.05, 21)[:, None], 2.0
        metres, pose2d, poses2d = stride * np.arange(1, 11), driven[-1], []
        for step in range(int(length / stride)):
            yaws = curvatures * np.minimum(metres, 8.0) + bend * metres * (step * stride < 40)
            midway = yaws - np.diff(yaws, prepend=0) / 2
            arcs = stacked(stride * np.cos(midway).cumsum(axis=1), stride * np.sin(midway).cumsum(axis=1), yaws)
            ahead = composed(pose2d, arcs)
            room = np.minimum(self.free_distance(ahead), self._read(self._parked_room, ahead) + 0.5)
            slope = np.abs(np.diff(self.ground.height(ahead), n=2, axis=1))
            costs = np.maximum(2.2 - room, 0) ** 2 + 0.3 * np.minimum(self._read(from_lane, ahead), 2.5)
            total = costs.mean(axis=1) + 4 * slope.mean(axis=1) + 400 * curvatures[:, 0] ** 2
            pose2d = ahead[np.argmin(total) if self.free_distance(pose2d) > 0 else len(arcs) // 2, 0]
            poses2d.append(pose2d)
        return np.array(poses2d)

    def _drawn(self, lines: list[Array], width: float) -> Array:
        mask = np.zeros(self.ground.flags.shape, np.uint8)
        for line in lines:
            cv2.polylines(mask, [self._pixels(np.vstack([line[:1], line]))], False, 1, max(round(width / CELL), 1))
        return mask

    def _pixels(self, xy: Array) -> Array:
        grid = self.ground.grid_from_world
        return np.rint(xy[..., :2] @ grid[:, :2].T + grid[:, 2]).astype(np.int32)

    def _read(self, grid: Array, xy: Array) -> Array:
        rows, columns = self.ground.cells(xy)
        return grid[(rows + 0.5).astype(np.intp), (columns + 0.5).astype(np.intp)]


def _distances(free: Array) -> Array:
    """Metres from each cell to the rim of the nearest that is not free."""
    return np.clip(cv2.distanceTransform(free, cv2.DIST_L2, 5) - 0.5, 0, 1e3) * np.float32(CELL)

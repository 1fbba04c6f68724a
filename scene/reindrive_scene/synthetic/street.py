"""A drive down a synthetic street, as a log that also knows the truth."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, angles_of, invert, pose, rotation_vector, transform_points
from reindrive_scene.logs.log import Box, Image, Log, LogFrame, MapFeature, RollingShutter, Scan
from reindrive_scene.logs.waymo.segment import SYNTHETIC_PREFIX, SYNTHETIC_TERMS
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.threads import threaded
from reindrive_scene.synthetic import rig
from reindrive_scene.synthetic.road import CROSSING_LENGTH, LANE_WIDTH, SyntheticRoad
from reindrive_scene.synthetic.tracer import Stage
from reindrive_scene.synthetic.traffic import StreetActor, usual_traffic
from reindrive_scene.synthetic.world import SyntheticWorld, Truth, camera_directions

LABEL_RANGE = 75.0
MAX_CURVATURE = 1 / 25
JPEG_QUALITY = 93


@dataclass(frozen=True, eq=False)
class TracedSweep:
    """One LiDAR's range images in one frame."""

    lidar: rig.StreetLidar
    returns: list[Array]
    """(beams, columns) metres; infinite where nothing came back."""
    frame_from_ego: Array
    """(columns, 4, 4): where the ego was as each column fired, in the frame's ego axes."""
    intensities: list[Array]
    """Like `returns`, from 0 to 1. Empty if the LiDAR gives none."""

    def scan(self) -> Scan:
        poses = (self.frame_from_ego @ self.lidar.ego_from_lidar).astype(np.float32)
        directions = (self.lidar.directions.swapaxes(0, 1) @ poses[:, :3, :3].swapaxes(1, 2)).swapaxes(0, 1)
        points = []
        for ranges in self.returns:
            rows, columns = np.nonzero(np.isfinite(ranges))
            points.append(poses[columns, :3, 3] + ranges[rows, columns, None] * directions[rows, columns])
        returned = [each[np.isfinite(ranges)] for each, ranges in zip(self.intensities, self.returns, strict=False)]
        intensity = np.concatenate(returned) if returned else None
        return Scan(points=np.vstack(points), origin=tuple(self.lidar.ego_from_lidar[:3, 3]), intensity=intensity)


class Street(Log):
    """A ray-traced drive. The ego's origin is the centre of its box's bottom face, and time starts at 0.

    Args:
        frames, rate, speed: The street is as long as the drive needs, with 120 m to spare at each end.
        curvature: In 1/m, positive to the left. A long bend turns into S-bends.
        slope: Rise per metre.
        lanes: How many run the ego's way. It drives in the rightmost, and one more is oncoming.
        cameras: Any of front, front_left, front_right, side_left and side_right.
        lidar, lidar_fov: The roof LiDAR's beams and columns, and its lowest and highest inclination.
        near_lidars: The beams and columns of four short-range LiDARs around the body.
        second_returns: Whether the roof LiDAR also sees through trees.
        intensity: Whether returns have one, which is the brightness of what they hit.
        traffic: Parked and moving vehicles, pedestrians and a cyclist, none of them in the ego's lane.
        actors: More actors.
        unlabelled: Whether a car with no box follows the ego.
        bonnet: Whether the sensors see the ego's own body, which is magenta.
        rolling_shutter: Whether cameras read out from left to right, each as the LiDAR passes it.
        drift: Metres by which the logged poses go wrong in each 100 m. The truth is not affected.
        origin: The pose in the log's world at which the ego starts.
    """

    terms = SYNTHETIC_TERMS
    ego_size = rig.EGO_SIZE

    def __init__(
        self,
        *,
        seed: int = 0,
        frames: int = 20,
        rate: float = 10.0,
        speed: float = 10.0,
        curvature: float = 0.0,
        slope: float = 0.0,
        lanes: int = 2,
        image_size: tuple[int, int] = (640, 426),
        cameras: Sequence[str] = ("front",),
        lidar: tuple[int, int] = (64, 1024),
        lidar_fov: tuple[float, float] = (-0.42, 0.26),
        near_lidars: tuple[int, int] | None = None,
        second_returns: bool = False,
        intensity: bool = False,
        traffic: bool = True,
        actors: Iterable[StreetActor] = (),
        unlabelled: bool = False,
        bonnet: bool = False,
        rolling_shutter: bool = False,
        distortion: bool = False,
        drift: float = 0.0,
        origin: Pose | None = None,
    ) -> None:
        if not (frames >= 1 and rate > 0 and speed >= 0 and lanes >= 1 and abs(curvature) <= MAX_CURVATURE):
            raise InputError(
                "a synthetic street needs at least one frame and one lane, a positive rate, a speed of 0 or more "
                f"and a curvature of at most {MAX_CURVATURE}"
            )
        self.name = f"{SYNTHETIC_PREFIX}{seed}"
        self.times = np.arange(frames) / rate
        self.speed = speed
        self._intensity = intensity
        self.length = speed * float(self.times[-1])
        self.road = SyntheticRoad(self.length, lanes, curvature, slope)
        self.world_from_street = np.eye(4) if origin is None else origin
        self.cameras = tuple(rig.street_camera(name, image_size, distorted=distortion, low=bonnet) for name in cameras)
        self.lidars = (rig.roof_lidar(*lidar, lidar_fov), *(rig.near_lidars(*near_lidars) if near_lidars else ()))
        self.actors = (
            *(usual_traffic(self.road, seed, speed, float(self.times[-1])) if traffic else ()),
            *([StreetActor(id="unlabelled", station=-13.0, speed=speed, labelled=False)] if unlabelled else ()),
            *actors,
        )
        self._second_returns, self._bonnet, self._rolling_shutter = second_returns, bonnet, rolling_shutter
        self._drift = drift
        self._world = SyntheticWorld(self.road, seed, self.world_from_street)
        self._instant = lru_cache(maxsize=16)(self._staged)

    def pose_on_road(self, station: float, offset: float = 0.0) -> Pose:
        """Standing on the ground and facing along the street, `offset` metres left of the middle of the ego's lane."""
        return self.world_from_street @ self.road.pose(station, offset, self.road.surface_height(offset))

    def state_at(self, time: float) -> WorldState:
        """Where everyone really is, with or without a label."""
        present = (actor for actor in self.actors if self.road.start < actor.station_at(time) < self.road.end)
        return WorldState(
            time=time,
            world_from_ego=self.pose_on_road(self.speed * time),
            actors=tuple(actor.state(self.road, self.world_from_street, time) for actor in present),
            ego_speed=self.speed,
        )

    def truth(self, camera: Camera, state: WorldState, *, ego_body: bool = False) -> Truth:
        """What any camera on the ego sees in any state, all in one instant."""
        return self._view(camera, self._world.stage(state.actors), state.world_from_ego, ego_body=ego_body)

    def ranges(self, directions: Array, ego_from_sensor: Pose, state: WorldState) -> Array:
        """Metres to the first surface along (..., 3) unit directions in a sensor's axes; infinite for the sky."""
        grid = directions if directions.ndim == 3 else directions.reshape(-1, 1, 3)
        seen = self._world.look(self._world.stage(state.actors), grid, state.world_from_ego, ego_from_sensor)
        return seen.depth.reshape(directions.shape[:-1])

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        def frame(number: int) -> LogFrame:
            return LogFrame(
                number=number,
                time=float(self.times[number]),
                world_from_ego=self.logged_pose(number),
                scans=[sweep.scan() for sweep in self.sweeps(number)],
                images={c.name: self.image(number, c) for c in self.cameras if cameras is None or c.name in cameras},
                boxes=self.boxes(number),
            )

        return threaded(frame, (number for number in range(len(self.times)) if numbers is None or number in numbers))

    def logged_pose(self, number: int) -> Pose:
        """The ego's pose as the log gives it, drift included."""
        station = self.speed * float(self.times[number])
        error = self._drift * station / 100
        return self.pose_on_road(station) @ pose(0.48 * error, 0.64 * error, 0.6 * error, yaw=0.005 * error)

    def boxes(self, number: int) -> list[Box]:
        state, _ = self._instant(float(self.times[number]))
        unlabelled = {actor.id for actor in self.actors if not actor.labelled}
        ego_from_world = invert(state.world_from_ego)
        boxes = []
        for actor in state.actors:
            place = ego_from_world @ actor.world_from_actor @ pose(z=actor.size[2] / 2)
            if actor.id not in unlabelled and math.hypot(*place[:2, 3]) < LABEL_RANGE:
                center, heading = tuple(place[:3, 3]), angles_of(place)[0]
                boxes.append(Box(id=actor.id, kind=actor.kind, center=center, size=actor.size, heading=heading))
        return boxes

    def sweeps(self, number: int) -> list[TracedSweep]:
        """The ego moves during a sweep. Actors hold still in it, so that their points fit their boxes."""
        state, stage = self._instant(float(self.times[number]))
        sweeps = []
        for lidar in self.lidars:
            on_roof = lidar is self.lidars[0]
            poses = self._ego_poses(state.time + lidar.delays)
            stages = [stage]
            if on_roof and self._second_returns:
                stages.append(self._world.stage(state.actors, with_trees=False))
            rays, spread = (lidar.directions, poses, lidar.ego_from_lidar), 0.001 * self._intensity
            seen = [self._world.look(each, *rays, spread=spread, ego_body=self._bonnet) for each in stages]
            returns = [each.depth for each in seen]
            intensities = [each.rgb.max(axis=2) / np.float32(300) for each in seen if self._intensity]
            for ranges in returns:
                ranges[ranges > lidar.max_range] = np.inf
            for ranges in returns[1:]:
                ranges[ranges <= returns[0] + 0.01] = np.inf
            sweeps.append(TracedSweep(lidar, returns, invert(state.world_from_ego) @ poses, intensities))
        return sweeps

    def image(self, number: int, camera: Camera) -> Image:
        time = float(self.times[number])
        delay, readout = (rig.trigger_delay(camera), rig.READOUT_SECONDS) if self._rolling_shutter else (0.0, 0.0)
        state, stage = self._instant(time + delay)
        poses = self._ego_poses(state.time + ((np.arange(camera.width) + 0.5) / camera.width - 0.5) * readout)
        rgb = self._view(camera, stage, poses, ego_body=self._bonnet).rgb
        bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
        if not self._rolling_shutter:
            return Image(data=data)
        first, last = invert(state.world_from_ego) @ poses[[0, -1]]
        seconds = readout * (1 - 1 / camera.width)
        shutter = RollingShutter(
            delay=(readout, 0.0),
            velocity=tuple((last - first)[:3, 3] / seconds),
            angular_velocity=tuple(rotation_vector(last[:3, :3] @ first[:3, :3].T) / seconds),
        )
        world_from_ego = self.logged_pose(number) @ invert(self.pose_on_road(self.speed * time)) @ state.world_from_ego
        world_from_camera = world_from_ego @ camera.ego_from_camera
        return Image(data=data, world_from_camera=world_from_camera, time=state.time, shutter=shutter)

    def map_features(self) -> list[MapFeature]:
        road = self.road
        stations = np.arange(road.start, road.end, 1.0)
        outlines: list[tuple[Any, Array]] = [
            *(("lane", road.points(stations, lane * LANE_WIDTH)) for lane in range(road.lanes)),
            ("lane", road.points(stations[::-1], road.lanes * LANE_WIDTH)),
            *(("road_line", road.points(stations, (line - 0.5) * LANE_WIDTH)) for line in range(road.lanes + 2)),
            ("road_edge", road.points(stations, road.right_kerb)),
            ("road_edge", road.points(stations[::-1], road.left_kerb)),
        ]
        along, across = np.array([-1, 1, 1, -1]) * CROSSING_LENGTH / 2, np.repeat([road.right_kerb, road.left_kerb], 2)
        outlines += [("crosswalk", road.points(station + along, across)) for station in road.crossings]
        return [
            MapFeature(id=str(number), kind=kind, points=transform_points(self.world_from_street, points))
            for number, (kind, points) in enumerate(outlines, 1)
        ]

    def _staged(self, time: float) -> tuple[WorldState, Stage]:
        state = self.state_at(time)
        return state, self._world.stage(state.actors)

    def _ego_poses(self, times: Array) -> Array:
        stations = self.speed * times
        heading = self.road.heading(stations)
        poses = np.tile(np.eye(4), (len(times), 1, 1))
        poses[:, 0, 0] = poses[:, 1, 1] = np.cos(heading)
        poses[:, 1, 0], poses[:, 0, 1] = np.sin(heading), -np.sin(heading)
        poses[:, :3, 3] = self.road.points(stations)
        return self.world_from_street @ poses @ pose(pitch=-math.atan(self.road.slope))

    def _view(self, camera: Camera, stage: Stage, world_from_ego: Array, *, ego_body: bool) -> Truth:
        rays, mount = camera_directions(camera), camera.ego_from_camera
        return self._world.look(stage, rays, world_from_ego, mount, spread=1 / camera.fx, ego_body=ego_body)


def demo_street() -> Street:
    """62 m with three cameras, sized to be traced within seconds on two cores."""
    cameras = ("front", "front_left", "front_right")
    return Street(frames=32, rate=5.0, image_size=(576, 384), cameras=cameras, intensity=True)

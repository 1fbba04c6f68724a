"""A simulated spinning LiDAR."""

import math
import zlib
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.conditions import PixelClass, classes_by_instance
from reindrive_scene.geometry import Array, Pose, checked_pose, pose, transform_points
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.canvas import Canvas, draw_ground
from reindrive_scene.render.lidar_response import (
    GROUND,
    HIT,
    SECTORS,
    StandIns,
    drop_chance_of,
    hits_of,
    intensity_of,
    sectors_of,
)
from reindrive_scene.render.splats import draw_cloud
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, WorldState
from reindrive_scene.support.errors import InputError

MAX_BEAMS = 4_000_000
MAX_ELEVATION = math.radians(60)
FACES = 4
SWEEP_STEPS = 16
"""A sweep that takes time is cast in this many wedges, each at its own instant."""
FOCAL = 330.0
"""Of the depth images that the beams are read from: a pixel is 0.17 degrees, about a real beam's width."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Lidar:
    """Beams at fixed elevations that sweep a full turn. Its axes are x forward, y left, z up."""

    name: str = "lidar"
    ego_from_lidar: Pose = field(default_factory=lambda: pose(z=1.9))
    elevations: tuple[float, ...] = tuple(np.radians(np.linspace(2.0, -24.8, 64)).tolist())
    columns: int = 1800
    """Firings in a turn, anticlockwise from straight behind."""
    max_range: float = 100.0
    range_noise: float = 0.0
    """The standard deviation, in metres."""
    drop_rate: float = 0.0
    """The share of returns that are lost, at random."""
    sweep_seconds: float = 0.0
    """For one turn, which points straight ahead at the state's time. Points are in its axes as they were at firing."""
    learned_drops: bool = True
    """Lose rays as the log's LiDAR did: on dark paint, glass and far ground."""

    @classmethod
    def of(cls, scene: Scene) -> "Lidar":
        """The log's own, or the default if the scene knows none."""
        if (own := scene.lidar) is None:
            return cls()
        return cls(
            ego_from_lidar=own.ego_from_lidar, elevations=own.elevations, columns=own.columns, max_range=own.max_range
        )

    def __post_init__(self) -> None:
        label = f"LiDAR {self.name!r}"
        object.__setattr__(self, "ego_from_lidar", checked_pose(self.ego_from_lidar, f"{label}, ego_from_lidar"))
        if not 1 <= len(self.elevations) * self.columns <= MAX_BEAMS:
            raise InputError(f"{label}: elevations times columns must be 1 to {MAX_BEAMS}")
        if not all(abs(elevation) <= MAX_ELEVATION for elevation in self.elevations):
            raise InputError(f"{label}: elevations are in radians, at most {MAX_ELEVATION:.2f} up or down")
        if not self.max_range > 0:
            raise InputError(f"{label}: max_range must be positive, got {self.max_range}")
        if not all(0 <= value <= 1 for value in (self.range_noise, self.drop_rate, self.sweep_seconds)):
            raise InputError(f"{label}: range_noise, drop_rate and sweep_seconds must each be 0 to 1")

    def directions(self) -> Array:
        """(elevations, columns, 3) unit vectors."""
        azimuths = (np.arange(self.columns) + 0.5) * (math.tau / self.columns) - math.pi
        elevations = np.array(self.elevations)[:, None]
        flat = np.cos(elevations)
        return np.stack(
            np.broadcast_arrays(flat * np.cos(azimuths), flat * np.sin(azimuths), np.sin(elevations)), axis=-1
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class LidarScan:
    """The beams that hit something."""

    points: Array
    """(N, 3) float32, in the sensor's axes."""
    beams: Array
    """Indices into the sensor's elevations."""
    instances: Array
    """Value i + 1 is the state's actor i."""
    classes: Array
    intensity: Array | None = None
    """float32 from 0 to 1, on the scale of the log's LiDAR. None if the log gave none."""


class Scanner:
    """Scans one scene."""

    def __init__(self, scene: Scene, actor_renderer: ActorRenderer) -> None:
        self._scene, self._actor_renderer = scene, actor_renderer
        self._stand_ins = StandIns(scene, actor_renderer)

    def scan(self, lidar: Lidar, state: WorldState) -> LidarScan:
        directions, recorded = lidar.directions().reshape(-1, 3), self._scene.lidar
        ranges, instances, hits = (self._sweep if lidar.sweep_seconds else self.cast)(lidar, state, directions)
        if recorded and lidar.elevations == recorded.elevations:
            hits["beam"] = np.arange(len(hits)) // lidar.columns
            if np.allclose(lidar.ego_from_lidar, recorded.ego_from_lidar):
                hits["sector"] = sectors_of(directions, SECTORS)

        returned = ranges <= lidar.max_range
        # Seeded by where and when it is, so that a scan is the same whichever others were made.
        seed = zlib.crc32(np.append(state.world_from_ego @ lidar.ego_from_lidar, state.time).data)
        random = np.random.default_rng(seed)
        if recorded and lidar.learned_drops:
            returned &= random.random(len(hits)) >= drop_chance_of(recorded.drops, hits)
        if lidar.drop_rate:
            returned &= random.random(len(hits)) >= lidar.drop_rate
        rays = np.flatnonzero(returned)
        ranges, instances, hits = ranges[rays], instances[rays], hits.take(rays)
        if lidar.range_noise:
            ranges = np.clip(ranges + random.normal(0, lidar.range_noise, len(ranges)), 0.01, lidar.max_range)
        on_ground = hits["surface"] == GROUND
        return LidarScan(
            points=(directions[rays] * ranges[:, None]).astype(np.float32),
            beams=(rays // lidar.columns).astype(np.uint16),
            instances=instances,
            classes=np.where(on_ground, np.uint8(PixelClass.GROUND), classes_by_instance(state)[instances]),
            intensity=intensity_of(recorded.intensity, hits) if recorded and len(recorded.intensity) else None,
        )

    def _sweep(self, lidar: Lidar, state: WorldState, directions: Array) -> tuple[Array, Array, Array]:
        count, steps = len(directions), min(SWEEP_STEPS, lidar.columns)
        ranges, instances, hits = np.empty(count), np.empty(count, np.uint16), np.empty(count, HIT)
        wedges = np.tile(np.arange(lidar.columns) * steps // lidar.columns, len(lidar.elevations))
        for wedge in range(steps):
            then = _later(self._scene, state, ((wedge + 0.5) / steps - 0.5) * lidar.sweep_seconds)
            rays = wedges == wedge
            ranges[rays], instances[rays], hits[rays] = self.cast(lidar, then, directions[rays])
        return ranges, instances, hits

    def cast(self, lidar: Lidar, state: WorldState, directions: Array) -> tuple[Array, Array, Array]:
        """Each ray's range, instance and `HIT`, at one instant."""
        world_from_lidar = state.world_from_ego @ lidar.ego_from_lidar
        cast = cast_rays(self._scene, self._actor_renderer, state, world_from_lidar, directions)
        ranges, instances, on_ground = cast
        reached = np.minimum(ranges, lidar.max_range)
        points = transform_points(world_from_lidar, directions * reached[:, None])
        # Past the log's reach nothing was learned, and its farthest returns are the best guide.
        if self._scene.lidar:
            reached = np.minimum(reached, 0.85 * self._scene.lidar.max_range)
        return ranges, instances, hits_of(points, reached, instances, on_ground, state.actors, self._stand_ins)


def _later(scene: Scene, state: WorldState, seconds: float) -> WorldState:
    """Recorded actors follow their tracks. The ego and the others go straight on at their speeds."""
    if not seconds:
        return state
    time = state.time + seconds
    actors = tuple(
        scene.actors[actor.id].state_at(scene.held(time))
        if scene.is_unedited(actor, state.time)
        else replace(actor, world_from_actor=actor.world_from_actor @ pose(actor.speed * seconds))
        for actor in state.actors
    )
    world_from_ego = state.world_from_ego @ pose(state.ego_speed * seconds)
    return replace(state, time=time, world_from_ego=world_from_ego, actors=actors)


def cast_rays(
    scene: Scene, actor_renderer: ActorRenderer, state: WorldState, world_from_sensor: Pose, directions: Array
) -> tuple[Array, Array, Array]:
    """Along unit vectors in sensor axes: the range, infinite for a miss, the instance, and whether it is ground."""
    ranges, instances = np.full(len(directions), np.inf), np.zeros(len(directions), np.uint16)
    on_ground = np.zeros(len(directions), bool)
    sectors = np.rint(np.arctan2(directions[:, 1], directions[:, 0]) * (FACES / math.tau)).astype(int) % FACES
    actors: dict[bool, list[tuple[int, ActorState]]] = {True: [], False: []}
    for instance, actor in enumerate(state.actors, 1):
        actors[scene.is_unedited(actor, state.time)].append((instance, actor))
    for sector in np.unique(sectors):
        rays = np.flatnonzero(sectors == sector)
        mount = Camera.pinhole("sector", 1, 1, fov=1, mount=pose(yaw=sector * math.tau / FACES)).ego_from_camera
        x, y, z = (directions[rays] @ mount[:3, :3]).T
        u, v = FOCAL * x / z, FOCAL * y / z
        left, top = math.floor(u.min()) - 1, math.floor(v.min()) - 1
        size = {"width": math.ceil(u.max()) - left + 2, "height": math.ceil(v.max()) - top + 2}
        camera = Camera(name="sector", fx=FOCAL, fy=FOCAL, cx=-left, cy=-top, ego_from_camera=mount, **size)
        floor, canvas = Canvas.blank(camera, world_from_sensor @ mount), Canvas.blank(camera, world_from_sensor @ mount)
        draw_ground(floor, scene.ground)
        draw_cloud(canvas, scene.cloud, ground=False)
        # Only empty pixels are closed, as a beam does pass between leaves to what stands behind them.
        closed = cv2.morphologyEx(canvas.inverse_depth, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        np.copyto(canvas.inverse_depth, closed, where=canvas.inverse_depth == 0)
        for as_recorded, group in actors.items():
            actor_renderer.draw(canvas, group, as_recorded=as_recorded)
        u, v = u - left, v - top
        row, column, above = np.rint(v).astype(int), np.rint(u).astype(int), v.astype(int)
        # The ground is met at a grazing angle, where half a pixel is a long way.
        upper, lower = floor.inverse_depth[above, column], floor.inverse_depth[above + 1, column]
        ground = np.where(upper > 0, upper + (v - above) * (lower - upper), 0)
        standing = canvas.inverse_depth[row, column]
        with np.errstate(divide="ignore"):
            ranges[rays] = 1 / (np.maximum(ground, standing) * z)
        instances[rays] = canvas.instances[row, column] * (standing >= ground)
        on_ground[rays] = standing < ground
    return ranges, instances, on_ground

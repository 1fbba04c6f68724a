"""Scenes with a ground and tracks but no pictures, which cost milliseconds."""

from pathlib import Path

import numpy as np
from shapely import Polygon

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import footprint, pose
from reindrive_scene.ground import BLOCKED, CELL, SEEN, Ground
from reindrive_scene.logs.log import MapFeature
from reindrive_scene.scene import Scene
from reindrive_scene.state import USUAL_SIZE, Kind
from reindrive_scene.tracks import RecordedActor


class Lane:
    """The ego's lane: an arc that leaves the origin along x. Walls stand `left` and `right` metres from its middle."""

    def __init__(self, *, curvature=0.0, slope=0.0, left=9.0, right=6.0):
        self.curvature, self.slope, self.left, self.right = curvature or 1e-7, slope, left, right

    def pose(self, along, left=0.0, yaw=0.0):
        radius, angle = 1 / self.curvature - left, along * self.curvature
        x, y = radius * np.sin(angle), 1 / self.curvature - radius * np.cos(angle)
        pitch, roll = -np.arctan(self.slope * np.array([np.cos(angle + yaw), np.sin(angle + yaw)]))
        return pose(x, y, self.slope * x, yaw=angle + yaw, pitch=pitch, roll=roll)

    def locate(self, xy):
        """Metres along and to the left."""
        x, y = xy[..., 0] * self.curvature, 1 - xy[..., 1] * self.curvature
        return np.arctan2(x, y) / self.curvature, (1 - np.hypot(x, y)) / self.curvature

    def where(self, world_from_actor):
        return self.locate(world_from_actor[:2, 3])

    def is_inside(self, actor):
        _, left = self.locate(footprint(actor.world_from_actor, actor.size))
        return bool((left > -self.right - 0.3).all() and (left < self.left + 0.3).all())


def recorded(along, left=0.0, speed=0.0, *, kind=Kind.CAR, yaw=0.0, during=(0.0, np.inf)):
    return {"along": along, "left": left, "speed": speed, "kind": kind, "yaw": yaw, "during": during}


def bare_scene(lane=None, *, speed=10.0, seconds=8.0, rate=10, actors=None, posts=(), mapped=None, beyond=60.0):
    """`posts` are (along, left) of obstacles, and `mapped` the offsets of the map's lanes with their directions."""
    lane = lane or Lane()
    times = np.arange(round(seconds * rate) + 1) / rate
    line = np.array([lane.pose(along)[:2, 3] for along in np.linspace(-45, speed * seconds + beyond + 5, 50)])
    low, high = line.min(axis=0) - 15, line.max(axis=0) + 15
    xy = np.stack(np.meshgrid(np.arange(low[0], high[0], CELL), np.arange(low[1], high[1], CELL)), axis=-1)
    along, left = lane.locate(xy)
    outside = np.maximum(left - lane.left, -lane.right - left)
    flags = SEEN * ((outside < 1) & (along > -40) & (along < speed * seconds + beyond))
    flags |= BLOCKED * ((outside > 0) & (outside < 0.75))
    for post in posts:
        flags |= BLOCKED * (np.hypot(along - post[0], left - post[1]) < 0.4)
    grid_from_world = np.array([[1, 0, -low[0]], [0, 1, -low[1]]]) / CELL
    stations = np.arange(-40, speed * seconds + beyond, 2.0)
    return Scene(
        folder=Path("bare"),
        name="bare street",
        terms="",
        cameras=(Camera.pinhole("front", 160, 96, fov=1.3),),
        ego_size=(4.8, 1.9, 1.6),
        world_from_log=np.eye(4),
        frame_numbers=np.arange(len(times)),
        times=times,
        world_from_ego=np.array([lane.pose(speed * time) for time in times]),
        actors={name: _actor(lane, times, name, n, **how) for n, (name, how) in enumerate((actors or {}).items(), 1)},
        ground=Ground(grid_from_world, (lane.slope * xy[..., 0]).astype(np.float32), flags.astype(np.uint8)),
        cloud=None,
        views=(),
        map_features=[
            MapFeature(id=str(left), kind="lane", points=np.array([lane.pose(s, left)[:3, 3] for s in stations[::way]]))
            for left, way in (mapped or {}).items()
        ],
    )


def _actor(lane, times, name, number, *, along, left, speed, kind, yaw, during):
    frames = np.flatnonzero((times >= during[0]) & (times <= during[1]))
    places = [(along + speed * np.cos(yaw) * time, left + speed * np.sin(yaw) * time, yaw) for time in times[frames]]
    return RecordedActor(
        id=name,
        number=number,
        kind=kind,
        size=USUAL_SIZE[kind],
        parked=not speed,
        present=(times[frames[0]], times[frames[-1]]) if speed else (0.0, times[-1]),
        frames=frames,
        times=times[frames],
        world_from_actor=np.array([lane.pose(*place) for place in places]),
    )


def by_id(state):
    return {actor.id: actor for actor in state.actors}


def outline(actor):
    return Polygon(footprint(actor.world_from_actor, actor.size))


def gap_to_ego(state, ego_size, name):
    return Polygon(footprint(state.world_from_ego, ego_size)).distance(outline(by_id(state)[name]))


def drive(staging, lane, speed_at, dt=0.1):
    """States of a run in which the ego keeps to its line at the given speeds."""
    stepper = staging.start()
    along, left = lane.where(stepper.state.world_from_ego)
    states = [stepper.state]
    while not stepper.done:
        speed = max(speed_at(stepper.state.time - staging.start_time), 0.0)
        along += speed * dt
        states.append(stepper.step(dt, ego=(lane.pose(along, left), speed)))
    return states

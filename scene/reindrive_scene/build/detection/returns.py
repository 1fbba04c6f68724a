"""What each scan shows standing on the ground, and which of it was seen to move."""

import functools
from dataclasses import dataclass

import numpy as np

from reindrive_scene.build.box_assignment import assign_points, box_pose
from reindrive_scene.build.detection.outlines import cell_keys, clusters_of
from reindrive_scene.build.movers import TALL, FreeSpace, free_space, free_space_votes, reference_scans_of
from reindrive_scene.build.recording import Recording, Sweep
from reindrive_scene.geometry import Array, transform_points
from reindrive_scene.ground import Ground
from reindrive_scene.support.threads import threaded

REACH = 80.0
SPACING = 0.1
CLEARANCE = 0.25
"""Lower points are kerbs and the ground's own roughness."""
GAP = 0.3
MOVING_SHARE = 0.2
"""Much of a moving car stays in space that it already filled, so this share of a cluster speaks for all of it."""


@dataclass(frozen=True, eq=False)
class Returns:
    """One scan, thinned and sorted by x."""

    index: int
    """Among the scans. Not every frame has one."""
    frame: int
    time: float
    sensor: Array
    points: Array
    """World x and y, and the height above the ground."""
    gone: Array
    """Whether other scans saw through each point's place."""
    stays: Array
    """Whether scans from well before or after have a return there too, as they do from leaves, fences and glass."""
    clusters: Array
    """0 for what stands still, and a number for each thing that moves."""
    taken: Array
    """Whether each point is part of a road user, labelled or found."""

    def near(self, low: Array, high: Array) -> Array:
        """The indices of the points in a rectangle of the world."""
        start, stop = np.searchsorted(self.points[:, 0], np.array([low[0], high[0]], np.float32))
        y = self.points[start:stop, 1]
        return start + np.flatnonzero((y >= low[1]) & (y <= high[1]))


def standing_returns(recording: Recording, ground: Ground) -> list[Returns]:
    frames = [index for index, sweep in enumerate(recording.sweeps) if sweep.count]
    times = np.array([recording.sweeps[index].time for index in frames])

    @functools.lru_cache(160)
    def reference_scan(index: int) -> FreeSpace:
        return free_space(recording.sweeps[frames[index]])

    @functools.lru_cache(160)
    def standing(index: int) -> tuple[Array, Array, Array]:
        """Points in the world; the same with their heights above the ground; and the sorted keys of their places."""
        world = recording.world_points(recording.sweeps[frames[index]], REACH)
        points = np.column_stack([world[:, :2], world[:, 2] - ground.height(world[:, :2])]).astype(np.float32)
        kept = np.flatnonzero((points[:, 2] > CLEARANCE) & (points[:, 2] < TALL))
        kept = kept[thinned(points[kept])]
        kept = kept[np.argsort(points[kept, 0], kind="stable")]
        return world[kept], points[kept], np.append(np.sort(_places(points[kept])), np.iinfo(np.int64).max)

    def returns(index: int) -> Returns:
        sweep, others = recording.sweeps[frames[index]], reference_scans_of(times, index)
        world, points, _ = standing(index)
        passed, struck = free_space_votes(world, [reference_scan(other) for other in others])
        places, repeats = _places(points), np.zeros(len(points), int)
        for keys in (standing(other)[2] for other in others if abs(times[other] - sweep.time) > 0.6):
            repeats += keys[np.searchsorted(keys, places)] == places
        stays, labelled = repeats >= 2, _labelled(world, sweep)
        gone = (passed >= 2) & (2 * passed > struck) & ~stays
        sensor = transform_points(sweep.world_from_ego, sweep.origin)[:2]
        return Returns(
            index, frames[index], sweep.time, sensor, points, gone, stays, _clusters(points, gone, labelled), labelled
        )

    return list(threaded(returns, range(len(frames))))


def _places(points: Array) -> Array:
    return (cell_keys(points, 0.2) << 6) + (points[:, 2] / 0.5).astype(np.int64)


def thinned(points: Array) -> Array:
    """The index of one point in each small cube."""
    layers = (points[:, 2] / SPACING).astype(np.int64)
    return np.unique((cell_keys(points, SPACING) << 6) + layers, return_index=True)[1]


def _labelled(world: Array, sweep: Sweep) -> Array:
    poses = [sweep.world_from_ego @ box_pose(box) for box in sweep.boxes]
    return assign_points(world, poses, [box.size for box in sweep.boxes], 0.4) > 0


def _clusters(points: Array, gone: Array, labelled: Array) -> Array:
    """Cluster 0 is what stands still. Whoever passes close to it is cut free by their points that are gone."""
    clusters = np.zeros(len(points), np.int32)
    # Tree crowns would join everything beneath them.
    body = np.flatnonzero(~labelled & (points[:, 2] < 2.3))
    whole = clusters_of(points[body], GAP)
    moves = (np.bincount(whole, gone[body]) >= MOVING_SHARE * np.bincount(whole))[whole]
    clusters[body[moves]] = 1 + whole[moves]
    loose = body[~moves & gone[body]]
    clusters[loose] = clusters.max(initial=0) + 1 + clusters_of(points[loose], GAP)
    return clusters

"""Learn the log's LiDAR from its scans: its beams, its intensities, and which rays it loses."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from reindrive_scene.build.beams import Beams, Turn, find_beams
from reindrive_scene.build.box_assignment import assign_points
from reindrive_scene.build.points import GROUND_BAND, MAX_RANGE
from reindrive_scene.build.recording import Recording, Sweep
from reindrive_scene.geometry import Array, invert, pose, transform_points, unit
from reindrive_scene.recorded_lidar import TERM, RecordedLidar
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.lidar import MAX_BEAMS, MAX_ELEVATION, Lidar, Scanner
from reindrive_scene.render.lidar_response import (
    GROUND,
    SECTORS,
    blind_spot_keys,
    drop_keys,
    intensity_keys,
    range_steps,
    sectors_of,
)
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState

_TURNS = 4
"""The scans that the beams are found in."""
_LEAST_POINTS = 500
_RETURNS, _RETURNS_A_SCAN = 2_500_000, 4000
"""Each table is learned from this many in all, or on a long drive from this many of each scan."""
_INTENSITY_SCANS, _DROP_SCANS = 48, 20
_LONGEST_GAP = 2.0
_ROUNDS = 3
_INTENSITY_PRIOR, _DROP_PRIOR = 10.0, 6.0
"""A term is learned as if this many more rays had said that it is zero."""


def learn_lidar(scene: Scene, recording: Recording) -> RecordedLidar | None:
    """None if the scans are too sparse to tell."""
    densest = max(recording.sweeps, key=lambda sweep: sweep.main_count)
    # A frame that lacks the main LiDAR's scan has another's in its place.
    sweeps = [
        sweep
        for sweep in recording.sweeps
        if sweep.main_count >= _LEAST_POINTS and np.linalg.norm(sweep.origin - densest.origin) < 0.1
    ]
    turns = [_turn(scene, recording, sweep)[0] for sweep in sweeps[:: max(len(sweeps) // _TURNS, 1)][:_TURNS]]
    if not (turns := [turn for turn in turns if len(turn[0]) >= _LEAST_POINTS]):
        return None
    beams = find_beams(turns)
    reach = max(np.linalg.norm(points, axis=1).max() for points, _ in turns)
    lidar = Lidar(
        ego_from_lidar=pose(*densest.origin) @ beams.origin_from_lidar,
        elevations=tuple(np.clip(beams.seen_from_one_point(turns), -MAX_ELEVATION, MAX_ELEVATION).round(6).tolist()),
        columns=min(int(np.median([beams.columns(turn) for turn in turns])), MAX_BEAMS // len(beams.elevations)),
        max_range=float(5 * np.ceil(reach / 5)),
    )
    learner = _Learner(scene, recording, beams, lidar, Scanner(scene, ActorRenderer(scene)))
    return RecordedLidar(
        ego_from_lidar=lidar.ego_from_lidar,
        elevations=lidar.elevations,
        columns=lidar.columns,
        max_range=lidar.max_range,
        intensity=learner.intensity(sweeps),
        drops=learner.drops(sweeps),
    )


def _turn(scene: Scene, recording: Recording, sweep: Sweep) -> tuple[Turn, Array]:
    """The densest LiDAR's returns from all but the ego itself, and their intensities."""
    points = sweep.points()[: sweep.main_count]
    kept = recording.is_around(points, MAX_RANGE)
    return (points[kept] - sweep.origin.astype(np.float32), scene.ego_speed_at(sweep.time)), sweep.intensity()[kept]


@dataclass(frozen=True, eq=False)
class _Learner:
    """Casts the log's rays into the scene again, so that all is learned on the surfaces that later scans will hit."""

    scene: Scene
    recording: Recording
    beams: Beams
    lidar: Lidar
    scanner: Scanner

    def intensity(self, sweeps: list[Sweep]) -> Array:
        # Some logs fill the field with one number.
        if not any(np.fmax.reduce(given) > np.fmin.reduce(given) for given in map(Sweep.intensity, sweeps)):
            return np.zeros(0, TERM)
        hits, intensity = _gathered(self._intensities, sweeps, _INTENSITY_SCANS)
        return _fit(intensity_keys(hits), intensity, _INTENSITY_PRIOR, robust_rounds=2)

    def drops(self, sweeps: list[Sweep]) -> Array:
        hits, lost = _gathered(self._losses, sweeps, _DROP_SCANS)
        spots, spot_of = np.unique(blind_spot_keys(hits), return_inverse=True)
        # Near ground is lost only if something is in the way.
        near = (hits["surface"] == GROUND) & (hits["range"] < range_steps(12))
        is_blind = np.bincount(spot_of, 1 - lost) < 0.5 * np.bincount(spot_of, near) - 1
        blind = np.ones(np.count_nonzero(is_blind), TERM)
        blind["key"] = spots[is_blind]
        clear = ~is_blind[spot_of]
        return np.concatenate([blind, _fit(drop_keys(hits[clear]), lost[clear], _DROP_PRIOR)])

    def _intensities(self, sweep: Sweep, count: int) -> tuple[Array, Array]:
        (offsets, speed), intensity = _turn(self.scene, self.recording, sweep)
        points = transform_points(invert(self.beams.origin_from_lidar), offsets)
        ranges = np.linalg.norm(points, axis=1)
        usable = np.flatnonzero(np.isfinite(intensity) & (np.abs(points[:, 2]) < ranges * np.sin(MAX_ELEVATION)))
        kept = np.sort(np.random.default_rng(0).permutation(usable)[:count])
        found, _, hits = self.scanner.cast(self.lidar, self._state(sweep), unit(points[kept]))
        hits["beam"] = self.beams.of((offsets[kept], speed))
        agrees = np.abs(found - ranges[kept]) < 1 + 0.1 * ranges[kept]
        return hits[agrees], intensity[kept][agrees]

    def _losses(self, sweep: Sweep, count: int) -> tuple[Array, Array]:
        """A turn's hits on actors and `count` others, each with 1 less the number of real returns that count for it."""
        lidar, state = self.lidar, self._state(sweep)
        directions = lidar.directions().reshape(-1, 3)
        ranges, instances, hits = self.scanner.cast(lidar, state, directions)
        hits["beam"], hits["sector"] = np.arange(len(hits)) // lidar.columns, sectors_of(directions, SECTORS)
        turn = _turn(self.scene, self.recording, sweep)[0]
        points = transform_points(invert(self.beams.origin_from_lidar), turn[0])
        returns = np.bincount(self.beams.of(turn) * lidar.columns + sectors_of(points, lidar.columns), None, len(hits))

        # An actor's own returns count for its nearest rays, however its model differs from its true shape.
        world = transform_points(sweep.world_from_ego @ lidar.ego_from_lidar, points)
        boxes = [actor.world_from_actor for actor in state.actors], [actor.size for actor in state.actors]
        owners = assign_points(world, *boxes, 0.25)
        own = np.flatnonzero(owners)
        own = own[world[own, 2] > self.scene.ground.height(world[own, :2]) + GROUND_BAND]
        rays = np.flatnonzero(instances)
        tree = KDTree(np.column_stack([directions[rays], instances[rays]]))
        nearest = tree.query(np.column_stack([unit(points[own]), owners[own]]), distance_upper_bound=0.5)[1]
        returns[rays] = np.bincount(nearest, minlength=len(rays) + 1)[:-1]
        chosen = np.random.default_rng(sweep.start).random(len(hits)) < count / len(hits)
        reached = (ranges <= lidar.max_range) & (chosen | (instances > 0))
        return hits[reached], 1 - returns[reached].astype(np.float32)

    def _state(self, sweep: Sweep) -> WorldState:
        time, held = sweep.time + self.recording.delay, self.scene.held(sweep.time)
        present = (actor for actor in self.scene.actors.values() if actor.present[0] <= time <= actor.present[1])
        actors = tuple(actor.state_at(held) for actor in present)
        return WorldState(time=sweep.time, world_from_ego=sweep.world_from_ego, actors=actors)


def _gathered(
    examples_of: Callable[[Sweep, int], tuple[Array, Array]], sweeps: list[Sweep], count: int
) -> tuple[Array, Array]:
    """Hits and their targets from about `count` sweeps, or on a long drive from enough to see all of its street."""
    seconds = min((sweeps[-1].time - sweeps[0].time) / count + 1e-3, _LONGEST_GAP)
    firsts = np.unique([(sweep.time - sweeps[0].time) // seconds for sweep in sweeps], return_index=True)[1]
    each = max(_RETURNS // len(firsts), _RETURNS_A_SCAN)
    hits, targets = zip(*(examples_of(sweeps[index], each) for index in firsts), strict=True)
    return np.concatenate(hits), np.concatenate(targets)


def _fit(keys_of_terms: Iterable[Array], targets: Array, prior: float, *, robust_rounds: int = 0) -> Array:
    """Ridge regression on the terms, one at a time.

    In further robust rounds large errors count for less, so that one reflector does not brighten all around it.
    """
    found = (np.unique(keys, return_inverse=True) for keys in keys_of_terms)
    terms = [(keys, rows.astype(np.int32)) for keys, rows in found]
    tables, left = [np.zeros(len(keys), TERM) for keys, _ in terms], targets.astype(np.float64)
    for number in range(_ROUNDS + robust_rounds):
        weights = np.ones(len(left))
        if number >= _ROUNDS:
            weights = np.minimum(np.abs(left).mean() / (np.abs(left) + 1e-9), 1)
        for (keys, rows), table in zip(terms, tables, strict=True):
            left += table["value"][rows]
            table["key"] = keys
            table["value"] = np.bincount(rows, weights * left) / (np.bincount(rows, weights) + prior)
            left -= table["value"][rows]
    return np.concatenate(tables)

"""The ways of laying a scenario on a street, and a quick ranking of them all at once."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from reindrive_scenarios.retarget.encounter import Encounter, Window
from reindrive_scenarios.retarget.rollout import SourceRollout
from reindrive_scenarios.retarget.warp import Warp, road_line
from reindrive_scenarios.road.curve import Curve, composed, relative, wrapped
from reindrive_scenarios.road.street import EGO_OFFSET, EGO_OVERRUN, LANE_WIDTH, SIGHT, RecordedStreet, in_wall
from reindrive_scenarios.road.track import STEP, Track
from reindrive_scene.geometry import Array
from reindrive_scene.state import Kind

MAX_ADDED_ACCELERATION = 2.0
_SAMPLING = 4 * STEP
_OFFSETS = (0.0, 0.5, -0.5, 1.0, -1.0, 1.75, -1.75, 2.5, -2.5, 3.5, -3.5)
_SMOOTHINGS = (2.0, 6.0, 15.0)
_MAX_STATIONS = 48
_KEPT = 4
"""Candidates kept from each line."""
_OFF_ROAD_COST = {Kind.PEDESTRIAN: 0.0, Kind.OBSTACLE: 0.5, Kind.CYCLIST: 0.5}


class EgoStart(NamedTuple):
    """Where the ego starts: metres along the recorded drive, and to its left."""

    along: float
    left: float = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    warp: Callable[[], Warp]
    family: str
    start: float
    end: float
    cost: float


@dataclass(frozen=True, eq=False)
class _Batch:
    """Placements that differ only in how far along the street they are."""

    family: str
    poses2d: list[Array]
    """For the ego and then each actor, (placements, times, 3)."""
    warp: Callable[[int], Warp]


class Ranking:
    """`candidates` are those that a coarse look finds room for, best first. If there is none, `reason` says why."""

    def __init__(
        self,
        street: RecordedStreet,
        rollout: SourceRollout,
        encounter: Encounter,
        window: Window,
        placement: EgoStart | None,
    ) -> None:
        self._street, self._rollout, self._window = street, rollout, window
        times = np.arange(window.start, window.end, _SAMPLING)
        needed = [window.latest_start, window.earliest_end, window.end]
        self._times = np.sort([*(time for time in times if min(abs(time - needed)) > STEP / 2), *set(needed)])
        self._first, self._last = np.searchsorted(self._times, needed[:2])
        self._partner = None if encounter.partner is None else rollout.actors[encounter.partner]
        ego = rollout.ego.pose2d_at(self._times)
        self._tracks = [rollout.ego, *(actor for actor in rollout.actors if self._matters(actor, ego))]
        self._sources = [track.pose2d_at(self._times) for track in self._tracks]
        self._present = [track.present_at(self._times) for track in self._tracks]
        self._speeds = [np.interp(self._times, track.times, track.speeds) for track in self._tracks]
        self._pin = 0 if placement else int(self._first)
        advance = np.sign(self._speeds[0].sum()) * np.interp(self._times, rollout.ego.times, rollout.ego.travelled)
        self._advance = advance - advance[self._pin]
        if placement:
            self._stations, self._offsets = np.array([placement.along]), [placement.left]
        else:
            lowest, highest = -EGO_OVERRUN[0], street.length + EGO_OVERRUN[1]
            span = self._advance[self._first : self._last + 1]
            lowest, highest = lowest - span.min(), max(highest - span.max(), lowest - span.min())
            self._stations = np.linspace(lowest, highest, min(int(highest - lowest) + 2, _MAX_STATIONS))
            self._offsets = list(_OFFSETS)
        self._by_hand = placement is not None
        self._fewest_faults, self.reason = math.inf, ""
        found = [each for batch in (*self._bent(), *self._rigid()) for each in self._rank(batch)]
        self.candidates = sorted(found, key=lambda candidate: candidate.cost)

    def _matters(self, actor: Track, ego: Array) -> bool:
        near = np.hypot(*(actor.pose2d_at(self._times) - ego)[:, :2].T) < SIGHT
        return actor is self._partner or bool((near & actor.present_at(self._times)).any())

    def _bent(self) -> Iterator[_Batch]:
        """The scenario's road laid along the street, more or less closely."""
        centre = self._street.centre
        source = road_line(self._rollout, self._window.start, self._window.end)
        located = [source.locate(poses2d) for poses2d in self._sources]
        pinned = located[0][self._pin]
        for smoothing in _SMOOTHINGS:
            eased = Curve.through(centre.poses2d, first=centre.first, smoothing=smoothing)
            for offset in self._offsets:
                wanted = centre.at(self._stations, offset)
                if self._by_hand:
                    offset = eased.locate(wanted)[0, 1] - pinned[1]
                target = Curve.through(eased.at(eased.stations, offset), first=centre.first)
                shifts = target.locate(wanted)[:, 0] - pinned[0]
                poses2d = [target.at(each[:, 0] + shifts[:, None], each[:, 1], each[:, 2]) for each in located]
                yield _Batch(f"bent {smoothing}", poses2d, partial(_bent_warp, source, target, shifts))

    def _rigid(self) -> Iterator[_Batch]:
        """The scenario unchanged, with the ego set off along the street, or aimed at where the street will be."""
        centre, ego = self._street.centre, self._sources[0]
        source = Curve.line(ego[self._pin])
        local = [relative(ego[self._pin], poses2d) for poses2d in self._sources]
        turns = [np.zeros(len(self._stations))]
        if abs(advance := self._advance[self._last]) > 5:
            goals = relative(centre.at(self._stations), centre.at(self._stations + advance))
            own = local[0][self._last]
            turns.append(np.angle((goals[:, 0] + 1j * goals[:, 1]) / complex(own[0], own[1])))
        starts = [centre.at(self._stations, offset, turn) for turn in turns for offset in self._offsets]
        if abs(local[0][self._last, 2]) > 0.3 and not self._by_hand:  # It turns, so it may also turn into the street.
            back = relative(ego[self._last], ego[self._pin])
            starts += [composed(centre.at(self._stations + advance, offset), back) for offset in self._offsets]
        for frames in starts:
            poses2d = [composed(frames[:, None], each) for each in local]
            yield _Batch("rigid", poses2d, partial(_rigid_warp, source, frames))

    def _rank(self, batch: _Batch) -> Iterator[Candidate]:
        faults, costs, penalties = self._judge(batch)
        faulty = np.any(list(faults.values()), axis=0)
        needed = slice(self._first, self._last + 1)
        counts = faulty[:, needed].sum(axis=1)
        if counts.min() < self._fewest_faults:
            self._fewest_faults = counts.min()
            self.reason = max(faults, key=lambda cause: faults[cause][np.argmin(counts), needed].sum())
        fitting = np.flatnonzero(counts == 0)
        if not len(fitting):
            return
        faulty, times, window = faulty[fitting], self._times, self._window
        lasts = self._last + np.cumprod(~faulty[:, self._last + 1 :], axis=1).sum(axis=1)
        shown = np.arange(len(times)) <= lasts[:, None]
        # Column j of each of these is about the window that starts at sample j.
        onwards = np.cumsum((costs[fitting] * shown)[:, ::-1], axis=1)[:, ::-1]
        starts = slice(0, self._first + 1)
        totals = onwards[:, starts] / (lasts[:, None] + 1 - np.arange(self._first + 1))
        totals += _most_onwards(penalties[fitting] * shown)[:, starts]
        totals += 0.5 * (times[starts] - window.start) + 0.5 * (window.end - times[lasts])[:, None]
        if window.onset is not None:
            totals += 0.7 * (times[starts] > window.onset - STEP)
        if self._partner is not None:  # Someone who steps out should be seen to.
            travelled = np.interp(times, self._partner.times, self._partner.travelled)
            stillness = np.exp(2 * (travelled[starts] - travelled[self._last]))
            totals += 4 * (stillness - stillness[0])
        totals[_most_onwards(faulty & shown)[:, starts]] = np.inf
        best = totals.min(axis=1) + 1e-3 * fitting
        for _ in range(_KEPT):
            row = int(np.argmin(best))
            if np.isfinite(best[row]):
                yield Candidate(
                    warp=partial(batch.warp, int(fitting[row])),
                    family=batch.family,
                    start=float(times[np.argmin(totals[row])]),
                    end=float(times[lasts[row]]),
                    cost=float(best[row]),
                )
            best[np.abs(self._stations[fitting] - self._stations[fitting[row]]) < 3] = np.inf

    def _judge(self, batch: _Batch) -> tuple[dict[str, Array], Array, Array]:
        """For each placement and time: what rules it out, what it costs on average, and what it costs once."""
        street, ego = self._street, batch.poses2d[0]
        located = street.centre.locate(ego, self._stations[:, None] + self._advance)
        overrun, offset, turn = street.overrun(located[..., 0]), np.abs(located[..., 1]), np.abs(located[..., 2])
        faults = {
            "the ego would leave the stretch that was recorded": overrun > 1 + 1e-3,
            "the ego would turn away from the way the cameras looked": turn > street.ego_turn,
            f"the ego would stray over {EGO_OFFSET:g} m from the recorded path": offset > EGO_OFFSET,
        }
        straddling = np.sin(np.pi * offset / LANE_WIDTH) ** 2
        costs = 8 * overrun + 0.9 * offset + 1.8 * straddling + 6 * turn
        parked_hits, strays, swerves = np.zeros((3, *costs.shape), bool)
        actors = zip(self._tracks, batch.poses2d, self._sources, self._present, self._speeds, strict=True)
        for track, poses2d, source, present, speeds in actors:
            seen = present & street.in_sight(ego, poses2d, math.inf if track is self._partner else SIGHT)
            clearance = street.clearance(poses2d, track.size)
            name = "the ego" if track is self._tracks[0] else repr(track.id)
            faults[in_wall(name)] = seen & (clearance < 0.05)
            off_road = seen & street.off_road(poses2d, track.size)
            strays |= off_road & track.kind.is_vehicle
            costs += seen * (_OFF_ROAD_COST.get(track.kind, 5.0) * off_road + 2 * np.maximum(0.4 - clearance, 0))
            parked_hits |= seen & (street.clearance(poses2d, track.size, parked=True) < 0.1)
            added = added_acceleration(poses2d[..., 2], source[:, 2], speeds, self._times)
            swerves |= seen & (added > MAX_ADDED_ACCELERATION * 0.97)
        faults[f"the street's bends would add over {MAX_ADDED_ACCELERATION:g} m/s² of lateral acceleration"] = swerves
        if self._partner is not None:
            partner = batch.poses2d[self._tracks.index(self._partner)]
            between = ego + np.linspace(0.3, 0.9, 5)[:, None, None, None] * (partner - ego)
            costs += 1.5 * ((street.free_distance(between) < 0.1).any(axis=0) & street.in_sight(ego, partner))
        return faults, costs, 1.5 * parked_hits + (4.0 if street.has_map else 1.5) * strays


def added_acceleration(yaws: Array, source_yaws: Array, speeds: Array, times: Array) -> Array:
    """The lateral acceleration that a warp adds, over the step that follows each time."""
    turned = np.abs(wrapped(np.diff(yaws - source_yaws, axis=-1)))
    rates = turned / np.diff(times)
    return np.abs(speeds) * np.concatenate([rates, rates[..., -1:]], axis=-1)


def _most_onwards(values: Array) -> Array:
    return np.maximum.accumulate(values[:, ::-1], axis=1)[:, ::-1]


def _bent_warp(source: Curve, target: Curve, shifts: Array, number: int) -> Warp:
    return Warp(source, target, float(shifts[number]))


def _rigid_warp(source: Curve, frames: Array, number: int) -> Warp:
    return Warp(source, Curve.line(frames[number]))

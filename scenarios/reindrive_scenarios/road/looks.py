"""The looks of a plan's new actors, which the run's seed chooses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reindrive_scenarios.road.curve import relative
from reindrive_scenarios.road.plan import Plan, ScenarioActors, sample_times
from reindrive_scenarios.road.track import Track
from reindrive_scene.assets.shapes import BUILT_IN
from reindrive_scene.assets.variety import seed_of
from reindrive_scene.geometry import Array
from reindrive_scene.state import ActorState, Weather


def with_looks(plan: Plan, seed: int) -> Plan:
    """Each new actor gets a seed of its own, and asks for looks that were photographed from the side shown."""
    first = seed_of(" ".join(track.id for track in plan.actors)) + seed * len(plan.actors)
    actors = [
        track if track.recorded else replace(track, seed=number, looks_like=track.looks_like or _side(plan, track))
        for number, track in enumerate(plan.actors, first)
    ]
    partner = next((track for track in actors if plan.partner and track.id == plan.partner.id), plan.partner)
    start = plan.live_actors
    live_actors = None if start is None else lambda: _WithLooks(start(), actors)
    return replace(plan, actors=actors, partner=partner, live_actors=live_actors)


def _side(plan: Plan, track: Track) -> str | None:
    """The side of an actor that takes up most of the ego's view, from start to end."""
    if not (track.kind.is_vehicle or track.kind.is_deformable):
        return None
    times = sample_times(plan.start, plan.end)
    own, ego = track.pose2d_at(times), plan.ego.pose2d_at(times)
    ahead, left, _ = relative(own, ego).T
    weights = (track.present_at(times) & (relative(ego, own)[:, 0] > 0)) / np.maximum(np.hypot(ahead, left), 8) ** 3
    if track.kind.is_deformable:
        # A person has no model under their photographs, so those must serve for nearly all that is seen.
        ahead_of_ego, beside_ego, _ = relative(ego, own).T
        weights, bearings = weights * (ahead_of_ego > np.abs(beside_ego)), np.arctan2(np.abs(left), ahead)
        apart = {
            side: np.abs(bearings - middle) for side, middle in (("rear", np.pi), ("front", 0), ("side", np.pi / 2))
        }
        served = (side for side in apart if weights @ (apart[side] < np.pi / 4) >= 0.9 * weights.sum())
        return next(served, BUILT_IN)
    shown = {"rear": np.maximum(-ahead, 0), "front": np.maximum(ahead, 0), "side": np.abs(left)}
    return max(shown, key=lambda side: float(shown[side] @ weights))


class _WithLooks:
    """Live actors that look as the planned ones do."""

    def __init__(self, actors: ScenarioActors, tracks: Sequence[Track]) -> None:
        self._actors, self._tracks = actors, {track.id: track for track in tracks}

    @property
    def weather(self) -> Weather | None:
        return self._actors.weather

    def step(self, dt: float, ego: Array | None, speed: float) -> list[ActorState]:
        pairs = ((state, self._tracks[state.id]) for state in self._actors.step(dt, ego, speed))
        return [replace(state, looks_like=own.looks_like, colour=own.colour, seed=own.seed) for state, own in pairs]

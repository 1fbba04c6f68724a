"""Which model plays each actor. The answer depends on the scenes and the actor's own state, and on nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from reindrive_scene.assets import people
from reindrive_scene.assets.builtin import TintedModel, builtin_model, draw_of, obstacle, size_mismatch
from reindrive_scene.assets.light import Light
from reindrive_scene.assets.store import FOLDER, Entry, read_index, read_model
from reindrive_scene.geometry import Array, Size
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, Kind
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.tracks import RecordedActor

BUILT_IN = "built-in"
SIDE_WEIGHTS = {
    "rear": {"rear": 0.85, "side": 0.15, "front": 0.0},
    "front": {"rear": 0.0, "side": 0.15, "front": 0.85},
    "side": {"rear": 0.1, "side": 0.8, "front": 0.1},
}
"""For each value of `looks_like` that names a side, how much each side of a recorded vehicle counts."""
LEAST_SCORE = 0.45
"""Below this a built-in model looks better."""
NEARLY_AS_GOOD = 0.06
MOST_MISMATCH = 0.55


class SceneAssets:
    """A scene and its models, each opened when it is first drawn."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.light, self.entries = read_index(scene.folder / FOLDER)
        self.model = lru_cache(256)(lambda actor_id: read_model(scene.folder / FOLDER, self.entries[actor_id]))


@dataclass(frozen=True, eq=False)
class Asset:
    look: TintedModel
    recorded: RecordedActor | None = None
    """The actor that it copies."""
    entry: Entry | None = None


class AssetSelector:
    def __init__(self, scene: Scene, donors: Sequence[Scene]) -> None:
        self._scenes = (scene, *donors)
        self._asset = lru_cache(512)(self._choose)

    @cached_property
    def _sources(self) -> list[SceneAssets]:
        return [SceneAssets(scene) for scene in self._scenes]

    @property
    def light(self) -> Light:
        return self._sources[0].light

    def asset(self, actor: ActorState) -> Asset:
        return self._asset(actor.id, actor.kind, tuple(actor.size), actor.looks_like)

    def _choose(self, actor_id: str, kind: Kind, size: Size, looks_like: str | None) -> Asset:
        home = self._sources[0]
        if looks_like is not None:
            # Of equal names the scene's own wins, then the first donor's.
            named = {
                name: (source, recorded)
                for source in reversed(self._sources)
                for recorded in source.scene.actors.values()
                for name in (recorded.id, f"{source.scene.name}:{recorded.id}")
            }
            if looks_like in named:
                return self._copy(*named[looks_like])
            if looks_like not in (BUILT_IN, *SIDE_WEIGHTS):
                known = suggestion(looks_like, [BUILT_IN, *SIDE_WEIGHTS, *home.scene.actors, *named])
                raise InputError(f"actor {actor_id!r} is to look like {looks_like!r}, which no scene recorded. {known}")
        if actor_id in home.scene.actors and looks_like != BUILT_IN:
            return self._copy(home, home.scene.actors[actor_id])
        if kind.is_vehicle and looks_like != BUILT_IN and (best := self._best(kind, size, looks_like or "rear")):
            return self._copy(*best[draw_of(actor_id, "donor", len(best))])
        return Asset(builtin_model(actor_id, kind, size))

    def _best(self, kind: Kind, size: Size, side: str) -> list[tuple[SceneAssets, RecordedActor]]:
        scored = []
        for source in self._sources:
            for actor_id, entry in source.entries.items():
                recorded, mismatch = source.scene.actors[actor_id], size_mismatch(entry.size, size)
                # Some logs call every vehicle a car, so another class is passed over only if its size differs too.
                mismatch += 0.3 * (recorded.kind is not kind)
                score = (
                    sum(weight * entry.quality[name] for name, weight in SIDE_WEIGHTS[side].items()) - 0.3 * mismatch
                )
                if mismatch <= MOST_MISMATCH and score >= LEAST_SCORE:
                    scored.append((score, source, recorded))
        least = max((score for score, _, _ in scored), default=0) - NEARLY_AS_GOOD
        return [(source, recorded) for score, source, recorded in scored if score >= least]

    def _copy(self, source: SceneAssets, recorded: RecordedActor) -> Asset:
        if entry := source.entries.get(recorded.id):
            model = source.model(recorded.id)
            tone = self.light.levels[1] / source.light.levels[1] / np.array(entry.gain, np.float32)
            return Asset(TintedModel(model, np.tile(tone, (len(model.images), 1))), recorded, entry)
        look = builtin_model(recorded.id, recorded.kind, recorded.size)
        tints = look.tints.copy()
        if recorded.kind is Kind.OBSTACLE:
            look = TintedModel(obstacle("crate"), tints)
            _wear(tints, [0], recorded, source.light, (0.1, 1), look.model.images[0][..., :3].mean(axis=(0, 1)))
        elif not recorded.kind.is_vehicle:
            waist = 0.52 if recorded.kind is Kind.PEDESTRIAN else 0.6
            _wear(tints, [people.TOP, people.SLEEVES], recorded, source.light, (waist + 0.03, 0.82), 215)
            _wear(tints, [people.LEGS], recorded, source.light, (waist - 0.22, waist - 0.05), 215)
        return Asset(TintedModel(look.model, tints), recorded)


def _wear(
    tints: Array, charts: list[int], actor: RecordedActor, light: Light, band: tuple[float, float], base: Array | float
) -> None:
    """Tint images whose mean is `base` to the colour recorded between two shares of the actor's height."""
    share = actor.points["xyz"][:, 2] / actor.size[2]
    colours = actor.points["rgb"][actor.points["coloured"] & (share > band[0]) & (share < band[1])]
    if len(colours) >= 5:
        tints[charts] = np.clip(np.median(colours, axis=0) / light.levels[1], 20, 255) / base

"""Which model plays each actor. The answer depends on the scenes and the actor's own state, and on nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from reindrive_scene.assets import people
from reindrive_scene.assets.builtin import (
    UNTINTED,
    TintedModel,
    builtin_model,
    dressed,
    is_child,
    obstacle,
    size_mismatch,
    styles_for,
)
from reindrive_scene.assets.hull import Hull
from reindrive_scene.assets.light import Light
from reindrive_scene.assets.model_files import is_model_file, read_model_file
from reindrive_scene.assets.repaint import Paintwork
from reindrive_scene.assets.shapes import SHAPES
from reindrive_scene.assets.store import Entry, read_index, read_model
from reindrive_scene.assets.variety import PAINTS, Variety, seed_of
from reindrive_scene.geometry import Array, Size
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, Kind, Rgb
from reindrive_scene.storage import MODELS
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
NEARLY_AS_GOOD = 0.15
MOST_MISMATCH = 0.55
MOST_BORROWED = 16
LEAST_LOOKS = 18
_AS_IT_WAS = 5
"""For how many of its other colours a donor's vehicle's own paint counts."""


class SceneAssets:
    """A scene and its models, each opened when it is first drawn."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.light, self.entries = read_index(scene.folder / MODELS)
        self.model = lru_cache(256)(lambda actor_id: read_model(scene.folder / MODELS, self.entries[actor_id]))
        self.paintwork = lru_cache(256)(self._paintwork)

    def _paintwork(self, actor_id: str) -> Paintwork:
        model, entry = self.model(actor_id), self.entries[actor_id]
        hull = Hull.from_mesh(model.levels[0])
        if hull is None:
            raise InputError(f"{self.scene.folder}: the model of {actor_id!r} is no vehicle's. Build the scene again")
        return Paintwork(model, hull, self.light.levels[1] * entry.gain)


_Look = tuple[SceneAssets, RecordedActor, Rgb | None]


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
        colour = None if actor.colour is None else tuple(actor.colour)
        return self._asset(actor.id, actor.kind, tuple(actor.size), actor.looks_like, colour, actor.seed)

    def _choose(
        self, actor_id: str, kind: Kind, size: Size, looks_like: str | None, colour: Rgb | None, seed: int | None
    ) -> Asset:
        if colour is not None and not (len(colour) == 3 and all(0 <= part <= 255 for part in colour)):
            raise InputError(f"actor {actor_id!r}: a colour is red, green and blue from 0 to 255, not {colour}")
        home, variety = self._sources[0], Variety(seed_of(actor_id) if seed is None else seed)
        if looks_like in self._named:
            return self._copy(*self._named[looks_like], colour)
        if looks_like is not None and is_model_file(looks_like):
            if colour is not None:
                raise InputError(f"actor {actor_id!r}: a model file has its own colours, so it takes no colour")
            file = read_model_file(looks_like, kind)
            tints = np.ones((len(file.model.images), 3), np.float32)
            return Asset(TintedModel(file.model, tints, f"file:{file.files[0].name}"))
        if looks_like == BUILT_IN or looks_like in SHAPES:
            shape = None if looks_like == BUILT_IN else looks_like
            return Asset(builtin_model(kind, size, variety, shape=shape, colour=colour))
        if looks_like is not None and looks_like not in SIDE_WEIGHTS:
            known = suggestion(looks_like, [BUILT_IN, *SIDE_WEIGHTS, *SHAPES, *home.scene.actors, *self._named])
            raise InputError(f"actor {actor_id!r} is to look like {looks_like!r}, which no scene recorded. {known}")
        if actor_id in home.scene.actors:
            return self._copy(home, home.scene.actors[actor_id], colour)
        looks = self._looks(kind, size, looks_like or "rear", colour) if kind.is_vehicle else []
        # A seed asks for variety, so built-in vehicles make up for a scene that recorded too few.
        lacking = LEAST_LOOKS - len(looks) if seed is not None and colour is None else 0
        if not looks or (borrowed := variety.in_turn([*looks, *[None] * lacking])) is None:
            return Asset(builtin_model(kind, size, variety, colour=colour))
        source, recorded, paint = borrowed
        return self._copy(source, recorded, colour or (paint and variety.main_colour([paint])), variety.plate())

    @cached_property
    def _named(self) -> dict[str, tuple[SceneAssets, RecordedActor]]:
        """Of equal names the scene's own wins, then the first donor's."""
        return {
            name: (source, recorded)
            for source in reversed(self._sources)
            for recorded in source.scene.actors.values()
            for name in (recorded.id, f"{source.scene.name}:{recorded.id}")
        }

    def _looks(self, kind: Kind, size: Size, side: str, colour: Rgb | None) -> list[_Look]:
        """Well-seen vehicles in the paints they can take. The scene's own may be in sight, so never in their own."""
        looks: list[_Look] = []
        for source, recorded in self._best(kind, size, side):
            paintwork = source.paintwork(recorded.id)
            paints = [colour] if colour else [paint for paint in PAINTS if paintwork.differs_from(paint)]
            looks += [(source, recorded, paint) for paint in paints if paintwork.can_take(paint)]
            if colour is None and source.scene.name != self._scenes[0].name:
                looks += [(source, recorded, None)] * _AS_IT_WAS
        return looks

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
                if mismatch <= MOST_MISMATCH and score >= LEAST_SCORE and _may_play(recorded, kind):
                    scored.append((score, source, recorded))
        least = max((score for score, _, _ in scored), default=0) - NEARLY_AS_GOOD
        scored.sort(key=lambda each: -each[0])
        return [(source, recorded) for score, source, recorded in scored[:MOST_BORROWED] if score >= least]

    def _copy(
        self, source: SceneAssets, recorded: RecordedActor, colour: Rgb | None, plate: str | None = None
    ) -> Asset:
        if entry := source.entries.get(recorded.id):
            changed = colour is not None or plate is not None
            model = source.paintwork(recorded.id).repainted(colour, plate) if changed else source.model(recorded.id)
            tone = self.light.levels[1] / source.light.levels[1] / np.array(entry.gain, np.float32)
            tints, name = np.tile(tone, (len(UNTINTED), 1)), f"{source.scene.name}:{recorded.id}"
            return Asset(TintedModel(model, tints, name, source.model(recorded.id)), recorded, entry)
        kind, variety = recorded.kind, Variety(seed_of(recorded.id))
        if kind.is_vehicle:
            return Asset(builtin_model(kind, recorded.size, variety, colour=colour), recorded)
        if kind is Kind.OBSTACLE:
            look = TintedModel(obstacle("crate", colour), UNTINTED.copy(), "built-in:crate")
            if colour is None:
                base = look.model.images[0][..., :3].mean(axis=(0, 1))
                _wear(look.tints, [0], recorded, source.light, (0.1, 1), base)
            return Asset(look, recorded)
        look = dressed(kind, people.Build(age="child" if is_child(kind, recorded.size) else "adult"), variety, colour)
        waist = 0.52 if kind is Kind.PEDESTRIAN else 0.6
        if colour is None:
            _wear(look.tints, [people.TOP, people.SLEEVES], recorded, source.light, (waist + 0.03, 0.82), 215)
        _wear(look.tints, [people.LEGS], recorded, source.light, (waist - 0.22, waist - 0.05), 215)
        return Asset(look, recorded)


def _may_play(recorded: RecordedActor, kind: Kind) -> bool:
    """A truck is never a bus, nor a bus a truck. Where the log calls both cars, their size tells which."""
    heavy = {Kind.TRUCK, Kind.BUS}
    own = recorded.kind if recorded.kind in heavy else styles_for(recorded.kind, recorded.size)[0].kinds[0]
    return {kind, own} != heavy


def _wear(
    tints: Array, charts: list[int], actor: RecordedActor, light: Light, band: tuple[float, float], base: Array | float
) -> None:
    """Tint images whose mean is `base` to the colour recorded between two shares of the actor's height."""
    share = actor.points["xyz"][:, 2] / actor.size[2]
    colours = actor.points["rgb"][actor.points["coloured"] & (share > band[0]) & (share < band[1])]
    if len(colours) >= 5:
        tints[charts] = np.clip(np.median(colours, axis=0) / light.levels[1], 20, 255) / base

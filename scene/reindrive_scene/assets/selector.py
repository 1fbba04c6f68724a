"""Which model plays each actor. The answer depends on the scenes and the actor's own state, and on nothing else."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial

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
from reindrive_scene.assets.photographs import Photographs
from reindrive_scene.assets.repaint import Paintwork, can_take, differs, is_near_in_shade
from reindrive_scene.assets.shapes import BUILT_IN, SHAPES
from reindrive_scene.assets.store import Entry, read_index, read_model
from reindrive_scene.assets.variety import ALL_LOOKS, PAINTS, LookShare, Variety, commonness, is_plain, seed_of
from reindrive_scene.geometry import Array, Size
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, Kind, Rgb
from reindrive_scene.storage import MODELS
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.tracks import RecordedActor

SIDE_WEIGHTS = {
    "rear": {"rear": 0.85, "side": 0.15, "front": 0.0},
    "front": {"rear": 0.0, "side": 0.15, "front": 0.85},
    "side": {"rear": 0.1, "side": 0.8, "front": 0.1},
}
"""For each value of `looks_like` that names a side, how much each side of a recorded vehicle counts."""
_BEARINGS = {
    "rear": np.radians([150, 180]),
    "front": np.radians([0, 30]),
    "side": np.radians([60, 90, 120]),
    None: np.radians(np.arange(0, 181, 30)),
}
"""Likewise for a person, the angles from their heading at which they are to be seen."""
LEAST_SCORE = 0.45
"""Below this a built-in model looks better."""
NEARLY_AS_GOOD = 0.25
MOST_MISMATCH = 0.55
MOST_BORROWED = 16
LEAST_LOOKS = 20
_PLAINLY_DIFFERENT = 4
"""The most looks that one recorded actor counts for, as its darker paints are much alike."""
_AS_IT_WAS = 5
"""For how many of its other colours a donor's vehicle's own paint counts."""


class SceneAssets:
    """A scene and its models, each opened when it is first drawn."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.light, self.entries = read_index(scene.folder / MODELS)
        self.model = lru_cache(256)(lambda actor_id: read_model(scene.folder / MODELS, self.entries[actor_id]))
        self.paintwork = lru_cache(256)(self._paintwork)
        self.photographs = lru_cache(256)(lambda actor_id: Photographs.of(scene, scene.actors[actor_id]))

    def score(self, actor: RecordedActor, side: str | None) -> float:
        """From 0 to 1: how well it would stand in for an actor that is seen from that side."""
        if entry := self.entries.get(actor.id):
            return sum(weight * entry.quality[name] for name, weight in SIDE_WEIGHTS[side or "rear"].items())
        if actor.kind.is_deformable and not actor.parked and self.scene.gaussians:
            return float(self.photographs(actor.id).quality(_BEARINGS[side]).mean())
        return 0.0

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
    source: SceneAssets | None = None
    """The scene that recorded it, if that has photographs of it to cut out."""
    colour: Rgb | None = None
    """In place of the recorded one."""
    has_new_plate: bool = False
    stand_ins: "Callable[[], list[Asset]] | None" = None
    """Gives vehicles in the same paint, whose photographs show other sides."""

    def gap(self, eye: Array) -> float:
        """Radians from `eye` to its nearest photograph, and more if that is a poor one."""
        return self.source.photographs(self.recorded.id).gap(eye) if self.source and self.recorded else np.inf


class AssetSelector:
    def __init__(
        self,
        scene: Scene,
        donors: Sequence[Scene],
        share: LookShare = ALL_LOOKS,
        cuts_out_well: Callable[[SceneAssets, RecordedActor], bool] = lambda source, person: True,
    ) -> None:
        self._scenes, self._share, self._cuts_out_well = (scene, *donors), share, cuts_out_well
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
        home, variety = self._sources[0], Variety(seed_of(actor_id) if seed is None else seed, self._share)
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
        looks = (self._looks if kind.is_vehicle else self._people)(kind, size, looks_like, colour)
        if seed is None and not kind.is_vehicle:
            looks = [look for look in looks if look[2] == colour]
        elif seed is None:
            looks = [look for look in looks for _ in range(commonness(look[2]))] or looks
        # A seed asks for variety, so built-in models make up for a scene that recorded too few.
        distinct = sum(min(count, _PLAINLY_DIFFERENT) for count in Counter(look[1] for look in looks).values())
        lacking = LEAST_LOOKS - distinct if seed is not None and colour is None else 0
        lacking = round(lacking * len(looks) / max(distinct, 1))
        if not looks or (borrowed := variety.in_turn([*looks, *[None] * lacking])) is None:
            return Asset(builtin_model(kind, size, variety, colour=colour))
        source, recorded, paint = borrowed
        paint = colour or (paint and _muted(variety.main_colour([paint]), self._vividness))
        asset = self._copy(source, recorded, paint, variety.plate())
        # Whoever names a side knows what will be seen, and is better served by one vehicle throughout.
        if not kind.is_vehicle or looks_like is not None:
            return asset
        return replace(asset, stand_ins=cache(lambda: self._stand_ins(kind, size, asset, variety)))

    def _stand_ins(self, kind: Kind, size: Size, asset: Asset, variety: Variety) -> list[Asset]:
        """For each side, a vehicle that was seen well from it and can take the asset's paint."""
        assert asset.source and asset.recorded
        red, green, blue = (
            asset.colour or asset.source.paintwork(asset.recorded.id).colour.clip(0, 255).astype(int).tolist()
        )
        paint, chosen = (red, green, blue), []
        for side in SIDE_WEIGHTS:
            able = [
                each for each in self._best(kind, size, side) if can_take(each[0].paintwork(each[1].id).colour, paint)
            ]
            able = [each for each in able if each[0].paintwork(each[1].id).takes_paint] or able
            able = [each for each in able if is_near_in_shade(each[0].paintwork(each[1].id).colour, paint)] or able
            chosen += [variety.pick(side, able)] if able else []
        return [self._copy(source, recorded, paint, variety.plate()) for source, recorded in dict.fromkeys(chosen)]

    @cached_property
    def _vividness(self) -> float:
        """From 0 to 1: how strong the colours of traffic are to this scene's camera."""
        colours = [
            _colour_of(each, self.light, (0.35, 0.6))
            for each in self._scenes[0].actors.values()
            if each.kind.is_vehicle
        ]
        strengths = [np.ptp(each) / each.mean() for each in colours if each is not None]
        return float(np.clip(np.percentile(strengths, 95) / 0.9, 0.6, 1)) if len(strengths) >= 10 else 1.0

    @cached_property
    def _named(self) -> dict[str, tuple[SceneAssets, RecordedActor]]:
        """Of equal names the scene's own wins, then the first donor's."""
        return {
            name: (source, recorded)
            for source in reversed(self._sources)
            for recorded in source.scene.actors.values()
            for name in (recorded.id, _name_of(source, recorded))
        }

    def _looks(self, kind: Kind, size: Size, side: str | None, colour: Rgb | None) -> list[_Look]:
        """Well-seen vehicles in the paints they can take. The scene's own may be in sight, so never in their own."""
        looks: list[_Look] = []
        best = self._best(kind, size, side)
        repaintable = [each for each in best if each[0].paintwork(each[1].id).takes_paint] or best
        for source, recorded in best:
            own = source.paintwork(recorded.id).colour
            paints = [colour] if colour else [paint for paint in PAINTS if differs(own, paint)]
            paints = [paint for paint in paints if can_take(own, paint) and (source, recorded) in repaintable]
            near = [paint for paint in paints if is_near_in_shade(own, paint)]
            plain = [paint for paint in paints if is_plain(paint)]
            if not any(map(is_plain, near)):
                near += sorted(plain or paints, key=lambda paint: abs(np.log(np.mean(paint) / (own.mean() + 1))))[:1]
            looks += [(source, recorded, paint) for paint in dict.fromkeys(near)]
            if colour is None and source.scene.name != self._scenes[0].name:
                looks += [(source, recorded, None)] * _AS_IT_WAS
        return looks

    def _people(self, kind: Kind, size: Size, side: str | None, colour: Rgb | None) -> list[_Look]:
        """Well-seen people in their own clothes, and in two other tops."""
        looks: list[_Look] = []
        for source, recorded in self._best_people(kind, size, side):
            own = _top_of(recorded, source.light)
            tops = [
                top for top in ([colour] if colour else PAINTS) if can_take(own, top) and (colour or differs(own, top))
            ]
            looks += [(source, recorded, top) for top in ([] if colour else [None]) + tops[:2]]
        return looks

    def _best(self, kind: Kind, size: Size, side: str | None) -> list[tuple[SceneAssets, RecordedActor]]:
        scored = []
        for source in self._sources:
            for actor_id, entry in source.entries.items():
                recorded, mismatch = source.scene.actors[actor_id], size_mismatch(entry.size, size)
                # Some logs call every vehicle a car, so another class is passed over only if its size differs too.
                mismatch += 0.3 * (recorded.kind is not kind)
                score = source.score(recorded, side) - 0.3 * mismatch
                if mismatch <= MOST_MISMATCH and score >= LEAST_SCORE and _may_play(recorded, kind):
                    scored += [(score, source, recorded)] * self._may_borrow(source, recorded)
        return _nearly_best(scored) or (
            [] if side else self._best(kind, size, "front") or self._best(kind, size, "side")
        )

    def _best_people(self, kind: Kind, size: Size, side: str | None) -> list[tuple[SceneAssets, RecordedActor]]:
        """Those who were seen whole, from that side or from most sides, while they walked or rode."""
        scored = []
        for source in self._sources if kind.is_deformable else ():
            for recorded in source.scene.actors.values():
                is_alike = (
                    recorded.kind is kind
                    and abs(np.log(recorded.size[2] / size[2])) < 0.2
                    and is_child(kind, size) == is_child(kind, recorded.size)
                )
                if is_alike and self._may_borrow(source, recorded):
                    score = source.score(recorded, side)
                    scored += [(score, source, recorded)] * (
                        score >= LEAST_SCORE and self._cuts_out_well(source, recorded)
                    )
        return _nearly_best(scored) or ([] if side else self._best_people(kind, size, "rear"))

    def _may_borrow(self, source: SceneAssets, recorded: RecordedActor) -> bool:
        return source is self._sources[0] or self._share.holds(_name_of(source, recorded))

    def _copy(
        self, source: SceneAssets, recorded: RecordedActor, colour: Rgb | None, plate: str | None = None
    ) -> Asset:
        if entry := source.entries.get(recorded.id):
            changed = colour is not None or plate is not None
            paint = partial(source.paintwork(recorded.id).repainted, colour, plate) if changed else None
            tone = self.light.levels[1] / source.light.levels[1] / np.array(entry.gain, np.float32)
            tints, name = np.tile(tone, (len(UNTINTED), 1)), _name_of(source, recorded)
            return Asset(
                TintedModel(source.model(recorded.id), tints, name, paint),
                recorded,
                entry,
                source,
                colour,
                plate is not None,
            )
        kind, variety = recorded.kind, Variety(seed_of(recorded.id))
        if kind.is_vehicle:
            look = builtin_model(kind, recorded.size, variety, colour=colour)
            return Asset(replace(look, name=_name_of(source, recorded)), recorded)
        if kind is Kind.OBSTACLE:
            look = TintedModel(obstacle("crate", colour), UNTINTED.copy(), _name_of(source, recorded))
            if colour is None:
                base = look.model.images[0][..., :3].mean(axis=(0, 1))
                _wear(look.tints, [0], recorded, source.light, (0.1, 1), base)
            return Asset(look, recorded, source=source if colour is None else None)
        look = dressed(kind, people.Build(age="child" if is_child(kind, recorded.size) else "adult"), variety, colour)
        waist = 0.52 if kind is Kind.PEDESTRIAN else 0.6
        if colour is None:
            _wear(look.tints, [people.TOP, people.SLEEVES], recorded, source.light, (waist + 0.03, 0.82), 215)
        _wear(look.tints, [people.LEGS], recorded, source.light, (waist - 0.22, waist - 0.05), 215)
        look = replace(look, name=_name_of(source, recorded))
        return Asset(look, recorded, source=source, colour=colour)


def _name_of(source: SceneAssets, recorded: RecordedActor) -> str:
    return f"{source.scene.name}:{recorded.id}"


def _muted(colour: Rgb, vividness: float) -> Rgb:
    red, green, blue = (round(np.mean(colour) + vividness * (each - np.mean(colour))) for each in colour)
    return red, green, blue


def _nearly_best(scored: list[tuple[float, SceneAssets, RecordedActor]]) -> list[tuple[SceneAssets, RecordedActor]]:
    least = max((score for score, _, _ in scored), default=0) - NEARLY_AS_GOOD
    ranked = sorted(scored, key=lambda each: -each[0])
    return [(source, recorded) for score, source, recorded in ranked[:MOST_BORROWED] if score >= least]


def _may_play(recorded: RecordedActor, kind: Kind) -> bool:
    """A truck is never a bus, nor a bus a truck. Where the log calls both cars, their size tells which."""
    heavy = {Kind.TRUCK, Kind.BUS}
    own = recorded.kind if recorded.kind in heavy else styles_for(recorded.kind, recorded.size)[0].kinds[0]
    return {kind, own} != heavy


def _wear(
    tints: Array, charts: list[int], actor: RecordedActor, light: Light, band: tuple[float, float], base: Array | float
) -> None:
    """Tint images whose mean is `base` to the colour recorded between two shares of the actor's height."""
    if (colour := _colour_of(actor, light, band)) is not None:
        tints[charts] = colour / base


def _top_of(actor: RecordedActor, light: Light) -> Array:
    colour = _colour_of(actor, light, (0.6, 0.82))
    return np.full(3, 128) if colour is None else colour


def _colour_of(actor: RecordedActor, light: Light, band: tuple[float, float]) -> Array | None:
    share = actor.points["xyz"][:, 2] / actor.size[2]
    colours = actor.points["rgb"][actor.points["coloured"] & (share > band[0]) & (share < band[1])]
    return np.clip(np.median(colours, axis=0) / light.levels[1], 20, 255) if len(colours) >= 5 else None

"""How strongly a ray comes back from what it hit, and how likely it is to be lost.

Each is a sum of terms, from coarse to fine: what was hit and from how far, by which beam, on which body, and where on
it. A term that the log never showed adds nothing, so what was seen little or not at all behaves like its kind.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, invert, pose
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.scene import Scene
from reindrive_scene.state import USUAL_SIZE, ActorState, Kind, Lights
from reindrive_scene.support.threads import kernel
from reindrive_scene.tracks import RecordedActor

STRUCTURE, GROUND, VEHICLE, PERSON, OBSTACLE = range(5)
"""The surfaces. The first two are also bodies; an actor's body is its number plus one."""
NO_BODY = 0xFFFF
NO_BEAM = 0x7FF
"""Of any LiDAR but the log's, whose beams' strengths and blind spots it does not share."""
HIT = np.dtype(
    [("place", "<f4", 3), ("body", "<u2"), ("beam", "<u2"), ("surface", "u1"), ("range", "u1"), ("sector", "u1")]
)
"""A place is in the world, or on an actor of the usual size. The range and the sensor's sector are in steps."""
SECTORS = 180
_WHOLE = 1e9
"""The side of a cell that holds all of a body."""
_LEAST_CHANCE = 0.08
"""Of a drop. Less is the noise of counting, which would speckle a road that loses nothing."""
_WELL_SCANNED = 150
"""Points on its paint, for a vehicle to stand in for others."""
_PAINTED = 0.25, 0.55
"""The shares of a vehicle's height between which it is mostly paint."""


def hits_of(
    world_points: Array,
    ranges: Array,
    instances: Array,
    on_ground: Array,
    actors: Sequence[ActorState],
    stand_in: "StandIns",
) -> Array:
    """`HIT`s with no beam or sector. Instance i + 1 is the actor i."""
    hits = np.zeros(len(ranges), HIT)
    hits["place"], hits["beam"], hits["sector"] = world_points, NO_BEAM, SECTORS
    hits["place"][:, 2] *= ~on_ground
    hits["body"] = hits["surface"] = on_ground
    hits["range"] = range_steps(ranges)
    on_actors = np.flatnonzero(instances)
    for instance in np.unique(instances[on_actors]):
        actor, own = actors[instance - 1], on_actors[instances[on_actors] == instance]
        actor_from_world, surface = invert(actor.world_from_actor), _surface_of(actor.kind)
        usual = USUAL_SIZE[Kind.CAR if surface == VEHICLE else Kind.PEDESTRIAN]
        place = (world_points[own] @ actor_from_world[:3, :3].T + actor_from_world[:3, 3]) * np.divide(
            usual, actor.size
        )
        # One side tells of the other.
        place[:, 1] = np.abs(place[:, 1])
        hits["place"][own], hits["surface"][own] = place, surface
        hits["body"][own] = recorded.number + 1 if (recorded := stand_in.of(actor)) else NO_BODY
    return hits


def range_steps(metres: Array | float) -> Array:
    return np.asarray(6 * np.log2(np.clip(metres, 1, 250)), np.uint8)


def sectors_of(directions: Array, count: int) -> Array:
    """Anticlockwise from behind."""
    return ((np.arctan2(directions[:, 1], directions[:, 0]) / math.tau + 0.5) * count).astype(int) % count


def intensity_keys(hits: Array) -> Iterator[Array]:
    """Each term's key for every hit."""
    surface, steps, beam = (hits[name].astype(np.int64) for name in ("surface", "range", "beam"))
    terms = [np.zeros_like(surface), surface << 8 | steps, beam, beam << 8 | steps, _on_kind(hits, 0.4)]
    on_body = (_on_body(hits, side) for side in (_WHOLE, 1.6, 0.4, 0.2, 0.1))
    # The range stands in for the angle from which a place is seen. Its bits replace the highest of x.
    seen_from = _on_body(hits, 0.8) & ~(0xF << 39) | steps // 3 << 39
    for number, keys in enumerate(itertools.chain(terms, on_body, [seen_from])):
        yield keys | number << 59


def blind_spot_keys(hits: Array) -> Array:
    """The first term of the drops: where the ego's own body is in a beam's way."""
    return hits["beam"].astype(np.int64) << 8 | hits["sector"]


def drop_keys(hits: Array) -> Iterator[Array]:
    """Each further term's key for every hit."""
    surface, steps = hits["surface"].astype(np.int64), hits["range"]
    terms = [surface, surface << 8 | steps // 2, _on_kind(hits, 0.4), _on_body(hits, _WHOLE)]
    for number, keys in enumerate([*terms, _on_body(hits, 1.6), _on_body(hits, 0.4)], 1):
        yield keys | number << 59


def intensity_of(table: Array, hits: Array) -> Array:
    return np.clip(_sum(table, intensity_keys(hits), len(hits)), 0, 1)


def drop_chance_of(table: Array, hits: Array) -> Array:
    chance = _sum(table, drop_keys(hits), len(hits))
    return np.maximum(chance * (chance > _LEAST_CHANCE), _sum(table, [blind_spot_keys(hits)], len(hits)))


class StandIns:
    """Which recorded actor's response each actor has: its own, or that of the one most like it in shade."""

    def __init__(self, scene: Scene, actor_renderer: ActorRenderer) -> None:
        self._scene, self._actor_renderer = scene, actor_renderer
        self._chosen: dict[object, RecordedActor | None] = {}

    def of(self, actor: ActorState) -> RecordedActor | None:
        if actor.id in self._scene.actors and actor.colour is None and actor.looks_like in (None, actor.id):
            return self._scene.actors[actor.id]
        if not actor.kind.is_vehicle or not self._shades:
            return None
        looks = actor.id, actor.kind, *actor.size, actor.looks_like, *(actor.colour or ()), actor.seed
        if looks not in self._chosen:
            if len(self._chosen) > 4096:
                self._chosen.clear()
            shade, shades = self._drawn_shade(actor), self._shades
            self._chosen[looks] = min(shades, key=lambda each: abs(shades[each] - shade) + (each.kind != actor.kind))
        return self._chosen[looks]

    @cached_property
    def _shades(self) -> dict[RecordedActor, float]:
        shades = {}
        for actor in self._scene.actors.values():
            height = actor.points["xyz"][:, 2] / actor.size[2]
            paint = actor.points["rgb"][actor.points["coloured"] & (height > _PAINTED[0]) & (height < _PAINTED[1])]
            if actor.kind.is_vehicle and len(paint) >= _WELL_SCANNED:
                shades[actor] = _shade(paint)
        return shades

    def _drawn_shade(self, actor: ActorState) -> float:
        """From a strip of its side."""
        length, width, height = actor.size
        mount = pose(0, -width / 2 - length, height * sum(_PAINTED) / 2, yaw=math.pi / 2)
        camera = Camera.pinhole("shade", 96, 8, fov=0.6, mount=mount)
        canvas = Canvas.blank(camera, camera.ego_from_camera, colour=True)
        still = replace(actor, world_from_actor=np.eye(4), lights=Lights.NONE)
        self._actor_renderer.draw(canvas, [(1, still)], as_recorded=True, rough=True)
        assert canvas.rgb is not None
        return _shade(canvas.rgb[canvas.instances > 0]) if canvas.instances.any() else 0.0


def _shade(colours: Array) -> float:
    """By the brightest channel, as red and blue paints reflect infrared as pale ones do."""
    return math.log(float(np.median(colours.max(axis=1))) + 10)


def _surface_of(kind: Kind) -> int:
    return VEHICLE if kind.is_vehicle else OBSTACLE if kind is Kind.OBSTACLE else PERSON


def _on_body(hits: Array, side: float) -> Array:
    return _cells(hits["place"], 1 / side) | hits["body"].astype(np.int64) << 43


def _on_kind(hits: Array, side: float) -> Array:
    return _cells(hits["place"], 1 / side) * (hits["surface"] > GROUND) | hits["surface"].astype(np.int64) << 43


@kernel
def _cells(places: Array, scale: float) -> Array:
    """43 bits, which repeat after 13 km at the finest."""
    cells = np.empty(len(places), np.int64)
    for i in range(len(places)):
        x, y, z = places[i, 0] * scale + 0.5, places[i, 1] * scale + 0.5, places[i, 2] * scale + 0.5
        cells[i] = (math.floor(x) & 0x1FFFF) << 26 | (math.floor(y) & 0x1FFFF) << 9 | math.floor(z) & 0x1FF
    return cells


def _sum(table: Array, terms: Iterable[Array], count: int) -> Array:
    total = np.zeros(count, np.float32)
    for keys in terms:
        _add(table["key"], table["value"], keys, total)
    return total


@kernel
def _add(known: Array, values: Array, keys: Array, total: Array) -> None:
    at = 0
    for i in range(len(keys)):
        # Neighbouring rays mostly share a key.
        if i == 0 or keys[i] != keys[i - 1]:
            at = np.searchsorted(known, keys[i])
        if at < len(known) and known[at] == keys[i]:
            total[i] += values[at]

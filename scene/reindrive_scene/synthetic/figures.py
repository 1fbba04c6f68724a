"""Turn actors into parts: vehicles, and people whose limbs follow the distance that they have travelled."""

import math
import zlib
from collections.abc import Iterator
from functools import cache
from typing import TypeAlias

import numpy as np

from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import Array, Size, pose
from reindrive_scene.state import USUAL_SIZE, ActorState, Kind
from reindrive_scene.synthetic.meshes import Colour, Part, TracedMesh, ball, block, lathe, scaling, span
from reindrive_scene.synthetic.vehicles import BODIES, vehicle_mesh

_Piece: TypeAlias = tuple[TracedMesh, Array, Colour]
_PAINTS: tuple[Colour, ...] = (
    (0.9, 0.9, 0.9),
    (0.62, 0.64, 0.67),
    (0.13, 0.24, 0.5),
    (0.36, 0.39, 0.42),
    (0.15, 0.16, 0.18),
    (0.62, 0.09, 0.1),
    (0.18, 0.36, 0.33),
    (0.72, 0.66, 0.54),
)
_SHIRTS: tuple[Colour, ...] = ((0.8, 0.2, 0.15), (0.95, 0.72, 0.15), (0.2, 0.45, 0.7), (0.25, 0.55, 0.35))
_SKIN, _HAIR, _TROUSERS, _BLACK = (0.84, 0.64, 0.52), (0.2, 0.14, 0.1), (0.17, 0.22, 0.34), (0.1, 0.1, 0.1)


@cache
def _shapes() -> dict[str, TracedMesh]:
    around = np.linspace(0, math.tau, 5)
    return {
        "limb": lathe([(0, -0.08), (0.9, 0), (1, 0.3), (0.78, 1), (0, 1.08)], "cloth", sides=8),
        "torso": lathe([(0, -0.12), (0.92, 0), (0.86, 0.35), (1, 0.8), (0.85, 0.97), (0, 1.06)], "cloth"),
        "ball": ball(),
        "tyre": lathe(np.column_stack([0.31 + 0.025 * np.cos(around), 0.025 * np.sin(around)]), sides=18),
        "crate": block((-0.5, -0.5, 0), (0.5, 0.5, 1), "concrete"),
    }


def actor_meshes() -> list[TracedMesh]:
    return [*_shapes().values(), *map(vehicle_mesh, BODIES)]


def actor_parts(actor: ActorState, street_from_actor: Array, instance: int) -> list[Part]:
    """An actor fills its box. Its colours follow from its id, or from that of the actor which it looks like."""
    choice = zlib.crc32((actor.looks_like or actor.id).encode())
    size: Size = USUAL_SIZE[actor.kind]
    if actor.kind.is_vehicle:
        cars = (name for name in BODIES if name != "van")
        style = min(cars, key=lambda name: math.dist(BODIES[name].size, actor.size)) if actor.kind == "car" else "van"
        size, pieces = BODIES[style].size, [(vehicle_mesh(style), np.eye(4), _PAINTS[choice % len(_PAINTS)])]
    elif actor.kind == Kind.OBSTACLE:
        pieces = [(_shapes()["crate"], scaling(*size), (1.2, 0.55, 0.15))]
    elif actor.kind == Kind.PEDESTRIAN:
        pieces = list(_walker(actor.travelled, _SHIRTS[choice % len(_SHIRTS)]))
    else:
        size, pieces = USUAL_SIZE[Kind.CYCLIST], list(_rider(actor.travelled, _SHIRTS[choice % len(_SHIRTS)]))
    place = street_from_actor @ scaling(*np.divide(actor.size, size))
    return [Part(mesh, place @ at, paint, PixelClass[actor.kind.name], instance) for mesh, at, paint in pieces]


def _limb(start: Array | Size, end: Array | Size, radius: float, colour: Colour) -> _Piece:
    return _shapes()["limb"], span(start, end, radius), colour


def _upper_body(hip: Array, neck: Array, shirt: Colour, hair: Colour) -> Iterator[_Piece]:
    yield _shapes()["torso"], span(hip, neck, 0.12, 0.19), shirt
    yield _shapes()["ball"], pose(neck[0] + 0.02, 0, neck[2] + 0.14) @ scaling(0.095, 0.08, 0.125), _SKIN
    yield _shapes()["ball"], pose(neck[0] - 0.005, 0, neck[2] + 0.185) @ scaling(0.103, 0.09, 0.095), hair


def _leg(hip: Array, ankle: Array, bone: float) -> Iterator[_Piece]:
    """Two bones of this length, with the knee forward."""
    reach = ankle - hip
    length = math.hypot(*reach)
    knee = hip + reach / 2 + np.array([-reach[2], 0, reach[0]]) / length * math.sqrt(max(bone**2 - length**2 / 4, 0))
    yield _limb(hip, knee, 0.085, _TROUSERS)
    yield _limb(knee, ankle, 0.062, _TROUSERS)
    yield _shapes()["ball"], pose(ankle[0] + 0.03, ankle[1], ankle[2] - 0.03) @ scaling(0.11, 0.05, 0.045), _BLACK


def _arm(shoulder: Array, hand: Array, shirt: Colour) -> Iterator[_Piece]:
    elbow = (shoulder + hand) / 2 + (-0.04, 0, -0.02)
    yield _limb(shoulder, elbow, 0.052, shirt)
    yield _limb(elbow, hand, 0.04, _SKIN)


def _walker(travelled: float, shirt: Colour) -> Iterator[_Piece]:
    yield from _upper_body(np.array([0, 0, 0.92]), np.array([0.01, 0, 1.47]), shirt, _HAIR)
    for side in (-1, 1):
        phase = travelled / 1.3 * math.tau + side * math.pi / 2
        swing, lift = math.sin(phase), max(math.cos(phase), 0)
        ankle = np.array([0.19 * swing - 0.03, side * 0.09, 0.075 + 0.08 * lift])
        yield from _leg(np.array([0, side * 0.09, 0.92]), ankle, 0.43)
        yield from _arm(np.array([0, side * 0.21, 1.41]), np.array([0.04 - 0.17 * swing, side * 0.25, 0.84]), shirt)


def _rider(travelled: float, shirt: Colour) -> Iterator[_Piece]:
    rear, front, crank = (-0.55, 0, 0.335), (0.55, 0, 0.335), (-0.1, 0, 0.3)
    seat, stem = (-0.27, 0, 0.92), (0.38, 0, 0.98)
    for hub in (rear, front):
        yield _shapes()["tyre"], pose(*hub, roll=math.pi / 2), _BLACK
    for start, end in ((rear, crank), (rear, seat), (crank, seat), (crank, stem), (seat, stem), (stem, front)):
        yield _limb(start, end, 0.022, (0.1, 0.45, 0.6))
    yield _limb((0.38, -0.26, 1.0), (0.38, 0.26, 1.0), 0.018, _BLACK)
    yield from _upper_body(np.array([-0.27, 0, 1.0]), np.array([0.04, 0, 1.47]), shirt, (0.9, 0.9, 0.9))
    for side in (-1, 1):
        phase = travelled / 4.5 * math.tau + side * math.pi / 2
        ankle = np.array([-0.13 + 0.16 * math.sin(phase), side * 0.13, 0.37 + 0.16 * math.cos(phase)])
        yield from _leg(np.array([-0.26, side * 0.1, 0.99]), ankle, 0.42)
        yield from _arm(np.array([0, side * 0.2, 1.4]), np.array([0.38, side * 0.24, 1.02]), shirt)

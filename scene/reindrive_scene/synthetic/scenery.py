"""What stands still in the street: the ground, buildings, trees and lamps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import Array, pose, unit
from reindrive_scene.synthetic import textures
from reindrive_scene.synthetic.meshes import (
    Colour,
    Part,
    TracedMesh,
    ball,
    block,
    grid_uv,
    join,
    lathe,
    scaling,
    sheet,
    span,
    wall,
)
from reindrive_scene.synthetic.road import CROSSING_LENGTH, KERB_HEIGHT, PAVEMENT_WIDTH, SyntheticRoad
from reindrive_scene.synthetic.textures import BAY, GROUND_FLOOR, ROAD_REPEAT, STOREY

_DEPTH = 3 * BAY
_WALL_PAINTS: tuple[tuple[Colour, ...], ...] = (
    ((0.72, 0.42, 0.33), (0.62, 0.38, 0.32), (0.8, 0.58, 0.42)),
    ((1.0, 0.88, 0.62), (0.95, 0.74, 0.64), (0.78, 0.86, 0.86), (1.0, 0.97, 0.9)),
    ((0.92, 0.86, 0.74), (0.8, 0.77, 0.72)),
    ((0.88, 0.9, 0.92), (0.58, 0.62, 0.68)),
)
_STEEL = (0.3, 0.33, 0.35)


def scenery(road: SyntheticRoad, seed: int) -> list[Part]:
    parts = list(_ground(road))
    for side in (1, -1):
        # Each row draws from its own stream, so a longer street begins as the shorter one does.
        parts += _buildings(road, side, np.random.default_rng([seed, 1, side + 1]))
        parts += _furniture(road, side, np.random.default_rng([seed, 2, side + 1]))
    middle = (road.left_kerb + road.right_kerb) / 2
    for station, turn in ((road.start, 1), (road.end, -1)):
        place = road.pose(station, middle, upright=True) @ pose(yaw=turn * math.pi / 2)
        parts.append(Part(_building(14, 4, 2, 0), place, _WALL_PAINTS[2][0]))
    return parts


def trees() -> tuple[TracedMesh, ...]:
    return tuple(_tree(variant) for variant in range(3))


def _ground(road: SyntheticRoad) -> Iterator[Part]:
    reach = min(60.0, 0.9 / max(abs(road.curvature), 1e-9))
    for start in np.arange(road.start, road.end, ROAD_REPEAT):
        stations = np.linspace(0, ROAD_REPEAT, 25 if road.curvature else 2)[:, None] + start
        across = [0, 0.5, 1] if road.curvature else [0, 1]
        offsets = np.interp(across, [0, 1], [road.right_kerb, road.left_kerb])
        uv = grid_uv(stations / ROAD_REPEAT, across)[..., ::-1]
        strips = [sheet(road.points(stations, offsets), uv, "road")]
        for side, kerb in ((1, road.left_kerb), (-1, road.right_kerb)):
            for inner, outer, low, texture in (
                (0.0, 0.0, -0.02, "concrete"),
                (0.0, 0.2, KERB_HEIGHT, "concrete"),
                (0.2, PAVEMENT_WIDTH + 1, KERB_HEIGHT, "pavement"),
                (PAVEMENT_WIDTH + 1, max(reach - abs(kerb), PAVEMENT_WIDTH + 2), KERB_HEIGHT, "grass"),
            ):
                edges, heights = np.array([inner, outer])[::side], np.array([low, KERB_HEIGHT])[::side]
                uv = grid_uv(stations, edges + heights) / 4
                strips.append(sheet(road.points(stations, kerb + side * edges, heights), uv, texture))
        yield Part(join(strips), np.eye(4), pixel_class=PixelClass.GROUND)
    for station in road.crossings:
        stations = station + np.linspace(-0.5, 0.5, 3)[:, None] * CROSSING_LENGTH
        uv = grid_uv([0, 1, 2], [0, 0.25])
        bars = [
            sheet(road.points(stations, [offset, offset + 0.5], 0.003), uv, "concrete", (1.15, 1.15, 1.15))
            for offset in np.arange(road.right_kerb + 0.4, road.left_kerb - 0.7, 1.0)
        ]
        yield Part(join(bars), np.eye(4), pixel_class=PixelClass.GROUND)


def _buildings(road: SyntheticRoad, side: int, rng: np.random.Generator) -> Iterator[Part]:
    kerb = road.left_kerb if side > 0 else road.right_kerb
    station = road.start
    while station < road.end:
        bays, storeys, style = int(rng.choice([4, 4, 6])), int(rng.integers(1, 5)), int(rng.integers(4))
        offset = kerb + side * (PAVEMENT_WIDTH + rng.uniform(0, 0.9))
        # On the inside of a bend, a metre of frontage spans more than a metre of the lane.
        bend = float(road.heading(station + 9) - road.heading(station + 3)) / 6
        length = bays * BAY / max(1 - bend * offset, 0.3)
        place = road.pose(station + length / 2, offset, upright=True) @ pose(yaw=0.0 if side > 0 else math.pi)
        paints = _WALL_PAINTS[style]
        mesh = _building(bays, storeys, style, int(rng.integers(len(textures.SHOPS))))
        yield Part(mesh, place, paints[rng.integers(len(paints))])
        station += length + rng.choice([0.02, 0.02, 0.02, 4.0])


@cache
def _building(bays: int, storeys: int, style: int, first_shop: int) -> TracedMesh:
    """Its front is centred on the origin and faces -y."""
    half, top = bays * BAY / 2, GROUND_FLOOR + storeys * STOREY
    ring = [(-half, 0.0), (half, 0.0), (half, _DEPTH), (-half, _DEPTH)]
    shops = wall(ring[0], ring[1], (0.0, GROUND_FLOOR), "shops", (bays / 2 / len(textures.SHOPS), 1.0))
    pieces = [replace(shops, uv=shops.uv + np.array([first_shop / len(textures.SHOPS), 0]))]
    for index, start in enumerate(ring):
        end = ring[(index + 1) % 4]
        repeats = (math.dist(start, end) / BAY / textures.FACADE_BAYS, storeys / textures.FACADE_STOREYS)
        pieces.append(wall(start, end, (GROUND_FLOOR, top), f"facade{style}", repeats))
        pieces.append(wall(start, end, (-3.0, GROUND_FLOOR if index else 0.0), "concrete", (3.0, 2.0)))
    pieces.append(block((-half, -0.35, top), (half, _DEPTH, top + 0.45), "concrete", (1.15, 1.15, 1.15)))
    pieces.append(block((-half, -0.15, GROUND_FLOOR - 0.1), (half, 0.0, GROUND_FLOOR + 0.1), "concrete"))
    return join(pieces)


def _furniture(road: SyntheticRoad, side: int, rng: np.random.Generator) -> Iterator[Part]:
    offset = (road.left_kerb if side > 0 else road.right_kerb) + side * 0.8
    for index, station in enumerate(np.arange(road.start + 8 + 3 * side, road.end - 5, 11.0)):
        place = road.pose(station + rng.uniform(-1, 1), offset, KERB_HEIGHT - 0.05, upright=True)
        if index % 3 == 0:
            yield Part(_lamp(), place @ pose(yaw=-side * math.pi / 2))
        elif rng.random() < 0.7:
            size = rng.uniform(0.85, 1.15)
            place = place @ pose(yaw=rng.uniform(0, math.tau)) @ scaling(size, size, size)
            yield Part(trees()[rng.integers(3)], place, (rng.uniform(0.8, 1.2), rng.uniform(0.85, 1.05), 0.9))
        else:
            yield Part(_sign(), place @ pose(yaw=math.pi if side > 0 else 0.0))


@cache
def _lamp() -> TracedMesh:
    arm = lathe([(1, 0), (1, 1)], colour=_STEEL, sides=6).moved(span((0, 0, 6.9), (1.6, 0, 7.3), 0.045))
    post = lathe([(0.13, 0), (0.12, 1.0), (0.085, 1.1), (0.06, 7.0)], colour=_STEEL, sides=8)
    return join([post, arm, block((1.4, -0.15, 7.22), (2.2, 0.15, 7.36), colour=(0.6, 0.62, 0.64))])


@cache
def _sign() -> TracedMesh:
    blue, white = (0.1, 0.3, 0.7), (0.95, 0.95, 0.95)
    letter = [(0.08, 2.3, 0.15, 2.75), (-0.12, 2.68, 0.08, 2.75), (-0.12, 2.48, 0.08, 2.55), (-0.15, 2.52, -0.08, 2.71)]
    return join(
        [
            lathe([(0.04, 0), (0.04, 2.8)], colour=(0.6, 0.62, 0.64), sides=6),
            block((-0.07, -0.3, 2.2), (-0.04, 0.3, 2.85), colour=blue),
            *(wall((-0.073, y1), (-0.073, y0), (z0, z1), "plain", colour=white) for y0, z0, y1, z1 in letter),
        ]
    )


@cache
def _tree(variant: int) -> TracedMesh:
    rng = np.random.default_rng(variant)
    pieces = [lathe([(0.22, 0), (0.16, 0.6), (0.12, 4.6)], "bark", sides=7)]
    middle = np.array([0.0, 0.0, 5.2])
    clump = ball("leaves", (0.85, 0.85, 0.85), rings=4)
    for centre in [middle, *(middle + unit(rng.normal(size=(7, 3))) * (1.15, 1.15, 1.3))]:
        radius = 1.4 if centre is middle else rng.uniform(0.75, 1.05)
        pieces.append(clump.moved(pose(*centre, yaw=rng.uniform(0, 3)) @ scaling(radius, radius, radius)))
        outward = unit(rng.normal(size=(110, 3)))
        outward = outward[np.linalg.norm(centre + radius * outward - middle, axis=1) > 1.45]
        pieces.append(_sprigs(rng, centre + radius * outward, outward))
    return join(pieces)


def _sprigs(rng: np.random.Generator, places: Array, outward: Array) -> TracedMesh:
    """Loose triangles of leaves that break up a crown's outline."""
    count = len(places)
    corners = places[:, None] + 0.27 * unit(rng.normal(size=(count, 3, 3)))
    normals = unit(outward + rng.normal((0, 0, 0.3), 0.3, (count, 3)))[:, None].repeat(3, axis=1)
    colours = rng.uniform(0.75, 1.25, (count, 1)).repeat(3, axis=1)
    return TracedMesh(
        corners, normals, rng.uniform(0, 0.25, (count, 3, 2)), np.full(count, "leaves", dtype=object), colours
    )

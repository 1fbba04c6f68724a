"""Sort splats into tiles of the image, and blend each tile's from near to far."""

from typing import NamedTuple

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.render.splatting.footprints import (
    ALPHA,
    CONIC,
    INVERSE_DEPTH,
    LABEL,
    REACH,
    RGB,
    SLOPE,
    TILE,
    U,
    V,
)
from reindrive_scene.support.lanes import (
    BLOCK,
    Lanes,
    any_lane,
    every,
    floor,
    lane_numbers,
    load,
    most,
    prefetch,
    store,
    store_block,
    where,
)
from reindrive_scene.support.threads import inline_kernel, kernel, lean_kernel

RED, MEAN_DEPTH, CLEAR, MEDIAN_DEPTH, LABELS = 0, 3, 4, 5, 6
PLANES = 7
"""Of a drawing. Red, green, blue and the mean inverse depth are weighted by opacity, and `CLEAR` is the weight that is
left over. The last two are of the splat that takes a pixel past half opaque, or of the last one to touch it."""
SIDE = TILE // BLOCK
OPAQUE = 0.01
AHEAD = 8
"""Splats that are fetched before their turn, as near to far is no order in memory."""
_FIRST_KEY, _KEYS = 125 << 11, 18 << 11
"""Distances sort by their top bits, to one part in 2,000, from 0.25 m to past the sky."""


class TileLists(NamedTuple):
    starts: Array
    stops: Array
    """Blending moves these up to where a tile became opaque."""
    splats: Array
    columns: int


@kernel
def sort_into_tiles(distances: Array, tiles: Array, rows: int, columns: int) -> TileLists:
    bits = distances.view(np.int32)
    places, corners = np.zeros(_KEYS + 1, np.int32), np.zeros((rows + 1, columns + 1), np.int32)
    shown, count = np.empty(len(bits), np.int32), 0
    for splat in range(len(bits)):
        shown[count] = splat
        count += bits[splat] > 0
    for splat in shown[:count].view(np.uint32):
        places[_key(bits[splat]) + np.uint64(1)] += 1
        left, top, right, bottom = _unpacked(tiles[0, splat], tiles[1, splat])
        corners[top, left] += 1
        corners[top, right] -= 1
        corners[bottom, left] -= 1
        corners[bottom, right] += 1
    for bucket in range(_KEYS):
        places[bucket + 1] += places[bucket]
    ordered = np.empty(count, np.int64)
    for splat in shown[:count].view(np.uint32):
        key = _key(bits[splat])
        ordered[np.uint32(places[key])] = np.int64(splat) << 32 | tiles[0, splat] << 16 | tiles[1, splat]
        places[key] += 1

    starts, entries = np.empty(rows * columns, np.int32), 0
    for row in range(rows):
        covering = 0
        for column in range(columns):
            corners[row + 1, column] += corners[row, column]
            covering += corners[row, column]
            starts[row * columns + column] = entries
            entries += covering
    stops, splats = starts.copy(), np.empty(entries + AHEAD, np.uint32)
    splats[entries:] = 0
    for word in ordered:
        left, top, right, bottom = _unpacked(word >> 16 & 0xFFFF, word & 0xFFFF)
        down, across = top, left
        while down < bottom:
            tile = down * np.uint64(columns) + across
            splats[np.uint32(stops[tile])] = word >> 32
            stops[tile] += 1
            across += np.uint64(1)
            down, across = (down + np.uint64(1), left) if across == right else (down, across)
    return TileLists(starts, stops, splats, columns)


@inline_kernel
def _key(bits: int) -> np.uint64:
    return np.uint64(min(max((bits >> 12) - _FIRST_KEY, 0), _KEYS - 1))


@inline_kernel
def _unpacked(first: np.integer, last: np.integer) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    return np.uint64(first & 255), np.uint64(first >> 8), np.uint64((last & 255) + 1), np.uint64((last >> 8) + 1)


@inline_kernel
def blocks_under(splats: Array, splat: int, left: int, top: int) -> tuple[int, int, int, int]:
    """The first and last column of a tile's blocks that a splat touches, and its first and last row."""
    u, v = splats[splat, U] - np.float32(left), splats[splat, V] - np.float32(top)
    wide, tall = splats[splat, REACH], splats[splat, REACH + 1]
    zero, one, edge = np.float32(0), np.float32(1), np.float32(TILE - 1)
    first_column, last_column = int(min(max(u - wide + one, zero), edge)), int(min(max(u + wide, zero), edge))
    first_row, last_row = int(min(max(v - tall + one, zero), edge)), int(min(max(v + tall, zero), edge))
    return min(first_column, last_column) >> 2, last_column >> 2, min(first_row, last_row) >> 2, last_row >> 2


@inline_kernel
def block_offsets() -> tuple[Lanes, Lanes]:
    down = floor(lane_numbers() / BLOCK)
    return lane_numbers() - BLOCK * down, down


@inline_kernel
def falloff(splats: Array, splat: int, dx: Lanes, dy: Lanes) -> Lanes:
    """From 1 at the centre to 0 at the edge. Opacity follows its square."""
    xx, xy, yy = splats[splat, CONIC], splats[splat, CONIC + 1], splats[splat, CONIC + 2]
    return most(1 - dx * (xx * dx + (xy + xy) * dy) - yy * dy * dy, 0)


@lean_kernel
def blend_tiles(splats: Array, lists: TileLists, chosen: Array, labelled: bool, blocks: Array, planes: Array) -> None:
    """Draw the `chosen` tiles of `planes`, whose last two only if `labelled`. `blocks` is scratch for one tile."""
    across, down = block_offsets()
    for tile in chosen:
        left, top = tile % lists.columns * TILE, tile // lists.columns * TILE
        for block in range(SIDE * SIDE):
            for plane in range(PLANES):
                store(blocks, (block, plane), every(1 if plane == CLEAR else 0))
        for entry in range(lists.starts[tile], lists.stops[tile]):
            if entry & 63 == 0 and _is_opaque(blocks):
                lists.stops[tile] = entry
                break
            splat = lists.splats[np.uint64(entry)]
            prefetch(splats, lists.splats[np.uint64(entry + AHEAD)])
            first_column, last_column, row, last_row = blocks_under(splats, splat, left, top)
            from_left, from_top = across + left - splats[splat, U], down + top - splats[splat, V]
            column = first_column
            # One loop, as the end of a second would be mispredicted as often.
            while row <= last_row:
                block, dx, dy = row * SIDE + column, from_left + BLOCK * column, from_top + BLOCK * row
                clear, share = load(blocks, (block, CLEAR)), falloff(splats, splat, dx, dy)
                weight = clear * share * share * splats[splat, ALPHA]
                depth = splats[splat, INVERSE_DEPTH] + splats[splat, SLOPE] * dx + splats[splat, SLOPE + 1] * dy
                store(blocks, (block, CLEAR), clear - weight)
                store(blocks, (block, MEAN_DEPTH), load(blocks, (block, MEAN_DEPTH)) + weight * depth)
                for channel in range(3):
                    store(
                        blocks, (block, channel), load(blocks, (block, channel)) + weight * splats[splat, RGB + channel]
                    )
                if labelled:
                    decides = (clear > 0.5) & (weight > 0)
                    store(blocks, (block, MEDIAN_DEPTH), where(decides, depth, load(blocks, (block, MEDIAN_DEPTH))))
                    store(blocks, (block, LABELS), where(decides, splats[splat, LABEL], load(blocks, (block, LABELS))))
                row, column = (row + 1, first_column) if column == last_column else (row, column + 1)
        for plane in range(PLANES if labelled else CLEAR + 1):
            for block in range(SIDE * SIDE):
                corner = plane, top + block // SIDE * BLOCK, left + block % SIDE * BLOCK
                store_block(planes, corner, load(blocks, (block, plane)))


@inline_kernel
def _is_opaque(blocks: Array) -> bool:
    clearest = every(0)
    for block in range(SIDE * SIDE):
        clearest = most(clearest, load(blocks, (block, CLEAR)))
    return not any_lane(clearest > OPAQUE)

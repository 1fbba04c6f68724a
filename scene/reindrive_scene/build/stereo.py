"""Each view's depth: the LiDAR's where the neighbouring images agree with it, and their own where they do not.

It is a plane sweep with semi-global smoothing, in which one plane of each pixel is replaced by the LiDAR's depth.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.build.priors import BOX_MARGIN, Prior, box_span
from reindrive_scene.geometry import Array, invert
from reindrive_scene.projection import FAR, HEIGHT, WIDTH, project, unproject
from reindrive_scene.sampling import STILL, as_pixels, bilinear, carry
from reindrive_scene.threads import kernel
from reindrive_scene.views import STRAY, View

PLANES = 48
"""Spaced by the square root of inverse depth, which is between even steps in the image and even ratios of depth."""
WORST, UNSEEN = 80, 255
"""The most that a mismatch costs, and the mark of a plane that a neighbour cannot see."""
SMALL_STEP, LARGE_STEP = 10, 140
TRUST_GROUND, TRUST_POINTS, TRUST_GUESS, TRUST_SKY = 40, 14, 2, 5
"""What it costs to leave the prior."""
GROUND_CLEARANCE = 0.12


@dataclass(frozen=True, eq=False)
class Shot:
    """A view with its image in the form that is matched."""

    view: View
    image: Array
    features: Array
    """Colour at a common exposure, and fine detail."""

    @staticmethod
    def of(view: View) -> "Shot":
        image = view.image(view.map_camera)
        curves = np.clip(255 * (np.arange(256)[:, None] / 255 / view.gain / 1.3) ** 0.7, 0, 255).astype(np.uint8)
        levelled = cv2.LUT(image, curves[:, None])
        grey = cv2.cvtColor(levelled, cv2.COLOR_RGB2GRAY)
        detail = cv2.addWeighted(grey, 3, cv2.blur(grey, (7, 7)), -3, 128)
        return Shot(view, image, np.dstack([levelled, detail]))


def estimate_depth(shot: Shot, neighbours: Sequence[Shot], prior: Prior, own_body: Array) -> tuple[Array, Array]:
    """The inverse depth and the owner of each pixel of the view's maps."""
    view = shot.view
    points = unproject(view.map_camera, prior.inverse_depth, view.shutter)
    boxes, near, far = _boxes_by_pixel(view, prior, points)
    sky = _looks_like_sky(shot.image, prior)
    guess = np.where(sky, FAR, prior.inverse_depth)
    inverse_depth = guess
    if neighbours:
        standing = prior.inverse_depth[prior.measured & ~prior.on_ground & ~own_body]
        nearest = float(np.clip(np.quantile(standing, 0.995) * 1.1 if len(standing) else 0, 1 / 9, 1 / 2))
        planes = (FAR + nearest * np.linspace(0, 1, PLANES) ** 2).astype(np.float32)
        guessed = np.minimum(np.rint(np.sqrt(guess / nearest) * (PLANES - 1)), PLANES - 1).astype(np.uint8)
        trust = np.select([sky, ~prior.measured, prior.on_ground], [TRUST_SKY, TRUST_GUESS, TRUST_GROUND], TRUST_POINTS)
        trust[own_body | (prior.owners == STRAY)] = 2 * WORST
        points[3] = guess
        slots, movers = np.full(STRAY + 1, STILL, np.uint16), [actor for actor, _ in prior.boxes if not actor.parked]
        slots[[actor.number for actor in movers]] = STILL + 1 + np.arange(len(movers))
        costs = np.full((2, *guess.shape, PLANES), UNSEEN, np.uint8)
        for cost, other in zip(costs, neighbours, strict=False):
            moves = [np.eye(4)] * 2 + [
                each.pose_at(other.view.time) @ invert(each.pose_at(view.time)) for each in movers
            ]
            motions = (invert(view.world_from_camera) @ np.array(moves) @ view.world_from_camera).astype(np.float32)
            packed = other.view.projector(view.map_camera, view.world_from_camera)
            pictures = as_pixels(shot.features), as_pixels(other.features)
            _match(packed, *pictures, own_body, points, planes, guessed, slots[boxes], near, far, motions, cost)
        total = _smooth(
            _combine(costs, guessed, trust.astype(np.uint8), planes, prior.ground), shot.features[..., 1].copy()
        )
        inverse_depth = _choose(total, planes, guessed, guess, prior.measured | sky)
        inverse_depth = np.maximum(cv2.medianBlur(inverse_depth, 3), prior.ground)
    owners = np.where((inverse_depth <= near * 1.02) & (inverse_depth >= far * 0.98), boxes, 0).astype(np.uint16)
    owners[(inverse_depth <= prior.ground * 1.01) & (prior.owners != owners)] = 0
    owners[prior.owners == STRAY] = STRAY
    return inverse_depth, owners


def _boxes_by_pixel(view: View, prior: Prior, points: Array) -> tuple[Array, Array, Array]:
    """The actor that each pixel may show, and the inverse depths between which its ray is inside that box."""
    boxes = np.zeros(prior.owners.shape, np.uint16)
    near, far = np.zeros(boxes.shape, np.float32), np.ones(boxes.shape, np.float32)
    for actor, window in prior.boxes:
        enter, leave = box_span(view, actor, points[:, window[0], window[1]], BOX_MARGIN, GROUND_CLEARANCE)
        own = prior.owners[window] == actor.number
        enter = np.where(own, np.maximum(enter, prior.inverse_depth[window]), enter)
        leave = np.where(own, np.minimum(leave, prior.inverse_depth[window]), leave)
        taken = (boxes[window] > 0) & (boxes[window] == prior.owners[window])
        hit = (enter >= leave) & ~taken
        boxes[window][hit], near[window][hit], far[window][hit] = actor.number, enter[hit], leave[hit]
    return boxes, near, far


def _looks_like_sky(image: Array, prior: Prior) -> Array:
    """Smooth, bright or blue, with no LiDAR return, and reaching the top of the image."""
    red, green, blue = cv2.split(image)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    smooth = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 10
    coloured = (grey > 0.9 * np.quantile(grey[::4, ::4], 0.85)) | (blue > 1.25 * red.astype(np.float32) + 15) & (
        blue > 110
    )
    candidates = smooth & coloured & (blue >= 0.93 * green) & ~prior.measured & (prior.ground == 0)
    count, regions = cv2.connectedComponents(candidates.astype(np.uint8))
    open_above = np.zeros(count, bool)
    open_above[regions[: max(2, len(regions) // 20)]] = True
    open_above[regions[grey > 250]] = True
    return open_above[regions] & candidates


@kernel
def _match(
    packed: Array,
    here: Array,
    there: Array,
    own_body: Array,
    points: Array,
    planes: Array,
    guessed: Array,
    slots: Array,
    near: Array,
    far: Array,
    motions: Array,
    cost: Array,
) -> None:
    height, width = here.shape
    batch = 16
    rays, out = np.empty((4, batch * PLANES), np.float32), np.empty((3, batch * PLANES), np.float32)
    ray_slots = np.empty(batch * PLANES, np.uint16)
    right, bottom, byte = packed[WIDTH] - np.float32(1.01), packed[HEIGHT] - np.float32(1.01), np.uint64(255)
    for row in range(height):
        for start in range(0, width, batch):
            count = min(batch, width - start)
            for i in range(count):
                column = start + i
                for axis in range(3):
                    rays[axis, i * PLANES : (i + 1) * PLANES] = points[axis, row, column]
                for plane in range(PLANES):
                    rays[3, i * PLANES + plane] = planes[plane]
                rays[3, i * PLANES + guessed[row, column]] = points[3, row, column]
                ray_slots[i * PLANES : (i + 1) * PLANES] = STILL
                if slots[row, column] > STILL:
                    for at in range(i * PLANES, (i + 1) * PLANES):
                        if far[row, column] <= rays[3, at] <= near[row, column]:
                            ray_slots[at] = slots[row, column]
            carry(rays, ray_slots, motions, count * PLANES)
            project(packed, rays, out, count * PLANES)
            for i in range(count):
                own = np.uint64(here[row, start + i])
                a, b = np.int64(own & byte), np.int64(own >> np.uint64(16) & byte)
                c, d = np.int64(own >> np.uint64(8) & byte), np.int64(own >> np.uint64(24))
                for plane in range(PLANES):
                    at = np.uint64(i * PLANES + plane)
                    u, v = out[0, at], out[1, at]
                    if (
                        out[2, at] > 0
                        and 0 <= u < right
                        and 0 <= v < bottom
                        and not own_body[np.uint32(v), np.uint32(u)]
                    ):
                        lanes = bilinear(there, u, v)
                        difference = abs(np.int64(lanes & byte) - a) + abs(np.int64(lanes >> np.uint64(16) & byte) - b)
                        difference += abs(np.int64(lanes >> np.uint64(32) & byte) - c)
                        difference += abs(np.int64(lanes >> np.uint64(48)) - d)
                        cost[row, start + i, plane] = min(difference, WORST)


@kernel
def _combine(costs: Array, guessed: Array, trust: Array, planes: Array, ground: Array) -> Array:
    """One cost from both neighbours, leaning to the better: the other may be blocked."""
    _, height, width, _ = costs.shape
    combined = np.empty((height, width, PLANES), np.uint8)
    for row in range(height):
        for column in range(width):
            first, second, out = costs[0, row, column], costs[1, row, column], combined[row, column]
            guess, weight, floor = np.int32(guessed[row, column]), np.int32(trust[row, column]), ground[row, column]
            for plane in range(PLANES):
                low, high = np.int32(min(first[plane], second[plane])), np.int32(max(first[plane], second[plane]))
                low = WORST // 3 if low == UNSEEN else low
                high = low if high == UNSEEN else high
                away = min(abs(plane - guess), 2) * weight >> 1
                out[plane] = 255 if planes[plane] < floor and plane != guess else (3 * low + high >> 2) + away
    return combined


@kernel
def _smooth(cost: Array, grey: Array) -> Array:
    """Sum the cheapest paths that reach each plane of each pixel from the left, right, above and below."""
    height, width, _ = cost.shape
    total = np.zeros(cost.shape, np.int16)
    for direction in range(4):
        vertical, step = direction >= 2, 1 - 2 * (direction % 2)
        paths, lowest = np.zeros((width, PLANES + 2), np.int16), np.zeros(width, np.int16)
        paths[:, 0] = paths[:, -1] = 9999
        fresh = np.empty(PLANES, np.int16)
        for i in range(height):
            row = i if step > 0 else height - 1 - i
            if not vertical:
                paths[0, 1:-1] = lowest[0] = 0
            for j in range(width):
                column = j if step > 0 else width - 1 - j
                line = column if vertical else 0
                above = min(max(row - step, 0), height - 1) if vertical else row
                beside = column if vertical else min(max(column - step, 0), width - 1)
                contrast = abs(np.int32(grey[row, column]) - np.int32(grey[above, beside]))
                least = lowest[line]
                jump = np.int16(least + 2 * SMALL_STEP + (LARGE_STEP * 12) // (12 + contrast))
                path, own, summed = paths[line], cost[row, column], total[row, column]
                best = np.int16(9999)
                for plane in range(PLANES):
                    nearby = np.int16(min(path[plane], path[plane + 2]) + SMALL_STEP)
                    fresh[plane] = own[plane] + min(min(path[plane + 1], nearby), jump) - least
                for plane in range(PLANES):
                    path[plane + 1] = fresh[plane]
                    summed[plane] += fresh[plane]
                    best = min(best, fresh[plane])
                lowest[line] = best
    return total


@kernel
def _choose(total: Array, planes: Array, guessed: Array, guess: Array, exact: Array) -> Array:
    height, width, _ = total.shape
    inverse_depth = np.empty((height, width), np.float32)
    for row in range(height):
        for column in range(width):
            sums, key = total[row, column], np.int32(1 << 30)
            for plane in range(PLANES):
                key = min(key, np.int32(np.int32(sums[plane]) << 8 | plane))
            best = key & 255
            if best == guessed[row, column] and (exact[row, column] or best == PLANES - 1):
                inverse_depth[row, column] = guess[row, column]
            elif 0 < best < PLANES - 1:
                before, after = sums[best - 1] - sums[best], sums[best + 1] - sums[best]
                offset = 0.5 * (before - after) / max(before + after, 1)
                inverse_depth[row, column] = planes[best] + offset * 0.5 * (planes[best + 1] - planes[best - 1])
            else:
                inverse_depth[row, column] = planes[best]
    return inverse_depth

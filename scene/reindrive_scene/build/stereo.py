"""Each view's depth: the LiDAR's where the neighbouring images agree with it, and their own where they do not.

It is a plane sweep with semi-global smoothing, in which one plane of each pixel is replaced by the LiDAR's depth.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.build.alignment import warp_map
from reindrive_scene.build.priors import BOX_MARGIN, Prior, box_span
from reindrive_scene.build.sampling import STILL, as_pixels, carry
from reindrive_scene.geometry import Array, invert
from reindrive_scene.render.projection import FAR, project, unproject
from reindrive_scene.render.seeding.sky import SKY_DISTANCE
from reindrive_scene.support.threads import kernel
from reindrive_scene.views import UNLABELLED_MOVER as STRAY
from reindrive_scene.views import View

PLANES = 48
"""Spaced by the square root of inverse depth, which is between even steps in the image and even ratios of depth."""
WORST, UNSEEN = 80, 255
"""The most that a mismatch costs, and the mark of a plane that a neighbour cannot see."""
SMALL_STEP, LARGE_STEP = 10, 140
TRUST_GROUND, TRUST_POINTS, TRUST_GUESS, TRUST_SKY = 40, 14, 2, 5
"""What it costs to leave the prior."""
CONFIRMED = 22
DISTANT = 35.0
FARTHEST = 0.8 * SKY_DISTANCE
"""Metres at which whatever is solid and shows no parallax is put, so that it is not taken for sky."""
GROUND_CLEARANCE = 0.12


@dataclass(frozen=True, eq=False)
class StereoImage:
    """A view with its image in the form that is matched."""

    view: View
    image: Array
    features: Array
    """Colour at a common exposure, and fine detail."""
    finer: Array
    """The same at twice the size, so that looking up stands in for interpolating. Zero where it shows no street."""

    @staticmethod
    def of(view: View, own_body: Array) -> "StereoImage":
        image = view.image(view.map_camera)
        curves = np.clip(255 * (np.arange(256)[:, None] / 255 / view.gain / 1.3) ** 0.7, 0, 255).astype(np.uint8)
        levelled = cv2.LUT(image, curves[:, None])
        grey = cv2.cvtColor(levelled, cv2.COLOR_RGB2GRAY)
        detail = cv2.addWeighted(grey, 3, cv2.blur(grey, (7, 7)), -3, 128)
        features = cv2.merge([*cv2.split(levelled), np.maximum(detail, 1)])
        finer = as_pixels(cv2.resize(features, None, fx=2, fy=2))
        finer[own_body.repeat(2, axis=0).repeat(2, axis=1)] = finer[0, 0] = 0
        return StereoImage(view, image, features, finer)


def estimate_depth(
    shot: StereoImage, neighbours: Sequence[StereoImage], prior: Prior, own_body: Array
) -> tuple[Array, Array]:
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
        trust[prior.owners == STRAY] = 2 * WORST
        points[3] = guess
        slots, movers = np.full(STRAY + 1, STILL, np.uint16), [actor for actor, _ in prior.boxes if not actor.parked]
        slots[[actor.number for actor in movers]] = STILL + 1 + np.arange(len(movers))
        settled = _settled(shot, neighbours, points, prior, sky, slots[boxes] > STILL) | own_body
        costs = np.empty((len(neighbours), np.count_nonzero(~settled), PLANES), np.uint8)
        for cost, other in zip(costs, neighbours, strict=True):
            moves = [each.pose_at(other.view.time) @ invert(each.pose_at(view.time)) for each in movers]
            motions = invert(view.world_from_camera) @ np.array([np.eye(4)] * (STILL + 1) + moves)
            _match(
                other.view.projector(view.map_camera, view.world_from_camera),
                *(as_pixels(shot.features)[~settled], other.finer),
                *(
                    np.ascontiguousarray(points[:, ~settled]),
                    planes,
                    guessed[~settled],
                    slots[boxes[~settled]],
                    near[~settled],
                    far[~settled],
                ),
                (motions @ view.world_from_camera).astype(np.float32),
                cost,
            )
        cost = _combine(costs, guessed[~settled], trust[~settled].astype(np.uint8), planes, prior.ground[~settled])
        places = np.where(settled, -1, np.cumsum(~settled).reshape(settled.shape) - 1).astype(np.int32)
        total = _smooth(cost, places, guessed, shot.features[..., 1].copy())
        inverse_depth = guess.copy()
        exact = prior.measured | sky
        inverse_depth[~settled] = _choose(total, planes, guessed[~settled], guess[~settled], exact[~settled])
        inverse_depth = np.maximum(_calmed(cv2.medianBlur(inverse_depth, 3), ~exact), prior.ground)
    inverse_depth[(inverse_depth < 1 / FARTHEST) & _looks_solid(shot.image, sky)] = 1 / FARTHEST
    owners = np.where((inverse_depth <= near * 1.02) & (inverse_depth >= far * 0.98), boxes, 0).astype(np.uint16)
    owners[(inverse_depth <= prior.ground * 1.01) & (prior.owners != owners)] = 0
    owners[prior.owners == STRAY] = STRAY
    _make_vehicles_solid(inverse_depth, owners, prior)
    return inverse_depth, owners


def _settled(
    shot: StereoImage, neighbours: Sequence[StereoImage], points: Array, prior: Prior, sky: Array, moves: Array
) -> Array:
    """Where no search is needed: in open sky, on open ground, and within smooth surfaces that the images confirm."""
    mismatches = []
    for other in neighbours:
        u, v, _ = warp_map(points, shot.view, other.view, shot.view.map_camera)
        difference = cv2.absdiff(cv2.remap(other.features, u, v, cv2.INTER_LINEAR), shot.features)
        mismatches.append(cv2.blur(cv2.transform(difference, np.ones((1, 4))), (5, 5)))
    confirmed = np.min(mismatches, axis=0) < np.where(prior.on_ground, 2 * CONFIRMED, CONFIRMED)
    smooth = cv2.morphologyEx(points[3], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 0.08 * points[3]
    certain = sky | (prior.measured & confirmed & (smooth | prior.on_ground) & ~moves)
    return cv2.erode(certain.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0


def _make_vehicles_solid(inverse_depth: Array, owners: Array, prior: Prior) -> None:
    """Glass and paint show what is behind or mirrored in them, and stereo finds the depth of that."""
    for actor, window in prior.boxes:
        if actor.kind.is_vehicle:
            body = cv2.morphologyEx(
                (owners[window] == actor.number).view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8)
            )
            cv2.drawContours(
                body, cv2.findContours(body, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, 1, cv2.FILLED
            )
            holes = (body > 0) & (prior.owners[window] == actor.number) & (owners[window] != actor.number)
            holes &= inverse_depth[window] < prior.inverse_depth[window]
            inverse_depth[window][holes], owners[window][holes] = prior.inverse_depth[window][holes], actor.number


def _calmed(inverse_depth: Array, unmeasured: Array) -> Array:
    """Far things hardly move between neighbours, so their depth is noisy and takes a wide median."""
    steps = np.minimum(inverse_depth * np.float32(255 * DISTANT), 255).astype(np.uint8)
    wide = cv2.medianBlur(steps, 11)
    return np.where(
        unmeasured & (steps < 255) & (wide < 255), np.maximum(wide / np.float32(255 * DISTANT), FAR), inverse_depth
    )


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


def _looks_solid(image: Array, sky: Array) -> Array:
    """In blue, where clouds hardly show: sharp or far darker than the open `sky`, not thin, and with none beneath."""
    blue, square = image[..., 2], np.ones((5, 5), np.uint8)
    marked = (cv2.dilate(blue, None) - blue > 30) | (blue < 0.5 * (np.median(blue[sky]) if sky.any() else 0))
    solid = cv2.morphologyEx(cv2.morphologyEx(marked.view(np.uint8), cv2.MORPH_CLOSE, square), cv2.MORPH_OPEN, square)
    return np.asarray((solid > 0) & ~np.logical_or.accumulate(sky[::-1])[::-1])


@kernel
def _match(
    packed: Array,
    here: Array,
    there: Array,
    points: Array,
    planes: Array,
    guessed: Array,
    slots: Array,
    near: Array,
    far: Array,
    motions: Array,
    cost: Array,
) -> None:
    """The mismatch of each listed pixel at each plane."""
    batch = 16
    rays, out = np.empty((4, batch * PLANES), np.float32), np.empty((3, batch * PLANES), np.float32)
    ray_slots = np.empty(batch * PLANES, np.uint16)
    places, found, flat = np.empty(batch * PLANES, np.uint32), np.empty(batch * PLANES, np.uint32), there.ravel()
    right, bottom, stride = np.float32(there.shape[1]), np.float32(there.shape[0]), np.int32(there.shape[1])
    for start in range(0, len(here), batch):
        count, any_moves = min(batch, len(here) - start), False
        for i in range(count):
            pixel = start + i
            x, y, z = points[0, pixel], points[1, pixel], points[2, pixel]
            for plane in range(PLANES):
                at = np.uint64(i * PLANES + plane)
                rays[0, at], rays[1, at], rays[2, at], rays[3, at], ray_slots[at] = x, y, z, planes[plane], STILL
            rays[3, i * PLANES + guessed[pixel]] = points[3, pixel]
            if slots[pixel] > STILL:
                any_moves = True
                for place in range(i * PLANES, (i + 1) * PLANES):
                    if far[pixel] <= rays[3, place] <= near[pixel]:
                        ray_slots[place] = slots[pixel]
        if any_moves:
            carry(rays, ray_slots, motions, count * PLANES)
        project(packed, rays, out, count * PLANES)
        # Three short loops, of which the first and last vectorise.
        for i in range(count * PLANES):
            u, v = out[0, i] + out[0, i] + np.float32(1), out[1, i] + out[1, i] + np.float32(1)
            seen = (out[2, i] > 0) & (u >= 0) & (u < right) & (v >= 0) & (v < bottom)
            places[i] = np.int32(v) * stride + np.int32(u) if seen else 0
        for i in range(count * PLANES):
            found[i] = flat[places[i]]
        for i in range(count):
            own, index, first = here[start + i], np.uint64(start + i), np.uint64(i * PLANES)
            for depth in range(np.uint64(cost.shape[1])):
                other, difference = found[first + depth], np.int32(0)
                for shift in (0, 8, 16, 24):
                    difference = np.int32(difference + abs(np.int32((other >> shift & 255) - (own >> shift & 255))))
                cost[index, depth] = min(difference, np.int32(WORST)) if other else np.int32(UNSEEN)


@kernel
def _combine(costs: Array, guessed: Array, trust: Array, planes: Array, ground: Array) -> Array:
    """One cost from both neighbours, leaning to the better: the other may be blocked."""
    combined = np.empty(costs.shape[1:], np.uint8)
    for pixel in range(len(combined)):
        first, second, out = costs[0, pixel], costs[-1, pixel], combined[pixel]
        guess, weight, floor = np.int32(guessed[pixel]), np.int32(trust[pixel]), ground[pixel]
        for plane in range(PLANES):
            low, high = np.int32(min(first[plane], second[plane])), np.int32(max(first[plane], second[plane]))
            low = np.int32(WORST // 3) if low == UNSEEN else low
            high = low if high == UNSEEN else high
            away = np.int32(min(abs(np.int32(plane - guess)), np.int32(2)))
            out[plane] = 255 if (planes[plane] < floor) & (away > 0) else (3 * low + high >> 2) + (away * weight >> 1)
    return combined


@kernel
def _smooth(cost: Array, places: Array, guessed: Array, grey: Array) -> Array:
    """Sum the cheapest paths that reach each plane of each listed pixel from the left, right, above and below.

    `places` holds each pixel's row of `cost`, or -1 where it is settled, which starts a path from its guess.
    """
    height, width = places.shape
    total = np.zeros(cost.shape, np.int16)
    paths, fresh = np.empty((width, PLANES + 2), np.int16), np.empty(PLANES, np.int16)
    lowest, blocked = np.zeros(width, np.int16), np.int16(9999)
    for direction in range(4):
        vertical, step = direction >= 2, 1 - 2 * (direction % 2)
        for i in range(height):
            row = i if step > 0 else height - 1 - i
            for j in range(width):
                column = j if step > 0 else width - 1 - j
                if places[row, column] < 0:
                    continue
                line, is_first = (column, i == 0) if vertical else (0, j == 0)
                before = (row, column) if is_first else (row - step, column) if vertical else (row, column - step)
                path, own, summed = paths[line], cost[places[row, column]], total[places[row, column]]
                if is_first or places[before] < 0:
                    for plane in range(PLANES + 2):
                        path[plane] = 0 if is_first else blocked
                    path[guessed[before] + 1] = lowest[line] = 0
                least, contrast = lowest[line], abs(np.int32(grey[row, column]) - np.int32(grey[before]))
                jump = np.int16(least + 2 * SMALL_STEP + np.float32(LARGE_STEP * 12) / np.float32(12 + contrast))
                path[0] = path[PLANES + 1] = best = blocked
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
    inverse_depth = np.empty(len(total), np.float32)
    for pixel in range(len(total)):
        sums, key = total[pixel], np.int32(1 << 30)
        for plane in range(PLANES):
            key = min(key, np.int32(np.int32(sums[plane]) << 8 | plane))
        best = key & 255
        if best == guessed[pixel] and (exact[pixel] or best == PLANES - 1):
            inverse_depth[pixel] = guess[pixel]
        elif 0 < best < PLANES - 1:
            before, after = sums[best - 1] - sums[best], sums[best + 1] - sums[best]
            offset = 0.5 * (before - after) / max(before + after, 1)
            inverse_depth[pixel] = planes[best] + offset * 0.5 * (planes[best + 1] - planes[best - 1])
        else:
            inverse_depth[pixel] = planes[best]
    return inverse_depth

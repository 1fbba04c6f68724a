"""A model for the far end of a protocol. It drives by what it is sent, and keeps that to be held against the truth.

It follows a line on its map by the pose that it is told, and brakes for violet cars, which it finds in the pictures and
places by the calibration. Its frame is the rear axle's, with x forward and y left.
"""

import csv
import json
from dataclasses import dataclass

import cv2
import numpy as np
import pytest

from reindrive_scene.geometry import box_corners, invert, pose, transform_points

VIOLET = [110, 0, 255]
"""With red and blue swapped, it is not found."""
_SILL, _STOPPING_GAP, _BRAKING = 0.25, 7.0, 2.5


@dataclass(kw_only=True)
class Received:
    time: float
    """Seconds on the server's clock."""
    images: dict
    image_from_axle: dict
    """For each camera, a 3x4 projection."""
    world_from_axle: np.ndarray
    speed: float
    acceleration: float
    yaw_rate: float
    turn: str | None = None
    route: np.ndarray | None = None

    def __post_init__(self):
        self.violet = {name: _violet_pixels(image) for name, image in self.images.items()}
        self.images = None


class StandInModel:
    def __init__(self, line):
        """`line` is (N, 2), every half metre of the way on its map."""
        self.line = line
        self.episodes = []

    def reset(self):
        self.episodes.append([])

    def plan(self, received, times):
        self.episodes[-1].append(received)
        route = _line_ahead(self.line, received.world_from_axle) if received.route is None else received.route
        along = np.append(0, np.cumsum(np.hypot(*np.diff(route, axis=0).T)))
        room = max(_free_road(received, route, along) - _STOPPING_GAP, 1e-3)
        speed = received.speed
        braking = speed**2 / (2 * room)
        braking = braking if braking > _BRAKING / 2 or speed < self.episodes[-1][0].speed - 0.3 else 0.0
        moving = np.minimum(times, speed / braking) if braking else times
        metres = speed * moving - braking * moving**2 / 2
        return np.column_stack([np.interp(metres, along, column) for column in route.T])


def violet_cars(*places, ego, scene, **more):
    """Edits with only these cars, each at (along, left). The last is the target."""
    cars = {
        f"violet {number}": {
            "insert": "car",
            "looks_like": "saloon",
            "colour": VIOLET,
            "place": {"along": x, "left": y},
        }
        for number, (x, y) in enumerate(places)
    }
    return {"ego": ego, "actors": {name: {"remove": True} for name in scene.actors} | cars, **more}


def check_received(model, staging, folder, episode, *, rear_axle, fps):
    """All that the model was sent in the episode itself, against its trace. Returns the greatest errors."""
    received = model.episodes[0]
    with (folder / episode["folder"] / "trace.csv").open() as file:
        rows = list(csv.DictReader(file))
    trace = {key: np.array([float(row[key]) for row in rows]) for key in ("time", "x", "y", "yaw", "speed")}
    times = np.array([each.time for each in received]) - received[0].time
    assert times == pytest.approx(np.arange(episode["steps"]) / fps, abs=1e-5)
    x, y, yaw, speed = (np.interp(times, trace["time"], trace[key]) for key in ("x", "y", "yaw", "speed"))
    poses = np.array([each.world_from_axle for each in received])
    misplaced = np.hypot(poses[:, 0, 3] - x + rear_axle * np.cos(yaw), poses[:, 1, 3] - y + rear_axle * np.sin(yaw))
    assert misplaced.max() < 0.01
    assert np.abs(np.exp(1j * yaw) - np.exp(1j * np.arctan2(poses[:, 1, 0], poses[:, 0, 0]))).max() < 1e-3
    assert [each.speed for each in received] == pytest.approx(speed, abs=1e-3)
    for name, of in (("yaw_rate", "yaw"), ("acceleration", "speed")):
        lately = np.interp(times, trace["time"][1:], np.diff(trace[of]) / np.diff(trace["time"]))[1:]
        told = np.array([getattr(each, name) for each in received[1:]])
        # At the instant that it comes to rest, its rate has nothing to do with the one before.
        lately, told = lately[speed[1:] > 0], told[speed[1:] > 0]
        assert np.abs(lately).max() > 0.1 and np.abs(told - lately).mean() < 0.25 * np.abs(lately).mean(), name
    lines = [_line_ahead(model.line, each.world_from_axle) for each in received]
    for each, line in zip(received, lines, strict=True):
        if each.route is not None:
            near = each.route[1 : len(line) // 9]
            assert np.linalg.norm(near[:, None] - line, axis=2).min(axis=1).max(initial=0) < 0.5
        left = line[np.argmin(np.hypot(line[:, 0] - rear_axle - 3 * max(each.speed, 2), line[:, 1])), 1]
        if each.turn and abs(abs(left) - 2) > 0.5:
            assert each.turn == ("left" if left > 2 else "right" if left < -2 else "straight")
    cameras = json.loads((folder / episode["folder"] / "episode.json").read_text())["sensors"]["cameras"]
    for name, camera in cameras.items():
        drawn_with = camera["matrix"] @ invert(pose(rear_axle) @ camera["ego_from_camera"])[:3]
        assert received[-1].image_from_axle[name] == pytest.approx(drawn_with, abs=1e-3), name
    astray = _pixels_astray(received, staging.planned_actors(staging.start_time))
    assert max(astray.values()) < 0.03, astray
    assert max(abs(float(row["offset"])) for row in rows) < 0.6
    return {"metres misplaced": misplaced.max(), "pixels astray": astray}


def _pixels_astray(received, cars):
    """For each camera, the share of its violet pixels outside the cars' true boxes. It is 1 if there are none."""
    corners = [box_corners(car.world_from_actor, car.size) for car in cars]
    solids = [np.random.default_rng(0).dirichlet([0.1] * 8, 2000) @ each for each in corners]
    counts = {name: np.zeros(2) for name in received[0].violet}
    for each in received:
        for name, pixels in each.violet.items():
            is_inside = np.zeros(len(pixels), bool)
            for solid in solids:
                seen = np.pad(
                    transform_points(invert(each.world_from_axle), solid), ((0, 0), (0, 1)), constant_values=1
                )
                seen = seen @ each.image_from_axle[name].T
                if (ahead := seen[:, 2] > 0.1).sum() > 3:
                    hull = cv2.convexHull((seen[ahead, :2] / seen[ahead, 2:]).astype(np.float32))
                    is_inside |= np.array([cv2.pointPolygonTest(hull, tuple(p), True) > -1.5 for p in pixels], bool)
            counts[name] += np.count_nonzero(~is_inside), len(pixels)
    return {name: float(outside / total) if total else 1.0 for name, (outside, total) in counts.items()}


def _violet_pixels(image):
    """(N, 2): the column and row of up to 300, evenly picked."""
    red, green, blue = image.astype(int).transpose(2, 0, 1)
    rows, columns = np.nonzero((blue > 2 * green + 30) & (blue > red + 15) & (red > green + 12))
    return np.column_stack([columns, rows])[:: -(len(rows) // 300 + 1)].astype(float)


def _line_ahead(line, world_from_axle):
    seen = transform_points(invert(world_from_axle), np.column_stack([line, np.full(len(line), world_from_axle[2, 3])]))
    return seen[min(np.argmin(np.hypot(*seen[:, :2].T)), len(line) - 2) :, :2]


def _free_road(received, route, along):
    """Metres along the route to the nearest violet sill on it."""
    free = np.inf
    dense = np.arange(0, along[-1], 0.5)
    way = np.column_stack([np.interp(dense, along, column) for column in route.T])
    for name, pixels in received.violet.items():
        image_from_sill = received.image_from_axle[name] @ [[1, 0, 0], [0, 1, 0], [0, 0, _SILL], [0, 0, 1]]
        places = np.linalg.solve(image_from_sill, np.pad(pixels, ((0, 0), (0, 1)), constant_values=1).T).T
        places = places[places[:, 2] > 1e-6]
        apart = np.linalg.norm((places[:, :2] / places[:, 2:])[:, None] - way, axis=2)
        # A car beside the route hides road too, but only with its upper parts, which seem to lie far away.
        free = min(free, dense[(apart < 0.8).any(axis=0) & (dense < 20)].min(initial=np.inf))
    return free

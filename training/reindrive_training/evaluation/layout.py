"""NTA-IoU and NTL-IoU, as DriveDreamer4D defines them: are the vehicles and the lane lines where they should be?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, box_corners, invert, pose, transform_points
from reindrive_scene.logs import MapFeature
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError
from reindrive_training.detector import Detection, box_iou
from reindrive_training.evaluation.clips import EvaluationClip

AGENT_SIZE, LANE_SIZE = (480, 320), (640, 360)
_MATCH_PIXELS = 10
_LEAST_RETURNS = 10
_TOP_LIDAR = Lidar(
    ego_from_lidar=pose(z=2.18), elevations=tuple(np.radians(np.linspace(2.4, -17.6, 64))), columns=2650, max_range=75.0
)
"""Waymo's. Scenes keep no count of each frame's returns, so the scan is simulated."""
_LINE_WIDTH = 20 / 1280
"""Of the image's height."""
_LINE_DISTANCE, _LINE_HEIGHT, _LEAST_DEPTH = 75.0, 10.0, 1e-3


def _pixels(camera: Camera, points: Array) -> Array:
    """The benchmark projects its truth through an ideal lens, even from behind the camera."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return points[:, :2] / points[:, 2:] * (camera.fx, camera.fy) + (camera.cx, camera.cy)


def without_hidden_actors(renderer: Renderer, state: WorldState) -> WorldState:
    """Keeps those with enough returns in the LiDAR's scan from where the ego really was."""
    recorded = replace(state, world_from_ego=renderer.scene.state_at(state.time).world_from_ego)
    returns = np.bincount(renderer.lidar(_TOP_LIDAR, recorded).instances, minlength=len(state.actors) + 1)[1:]
    return replace(state, actors=tuple(compress(state.actors, returns >= _LEAST_RETURNS)))


def vehicle_boxes(camera: Camera, state: WorldState) -> Array:
    """(N, 4) rectangles, in whole pixels at `AGENT_SIZE`, around the vehicles that are wholly inside the picture."""
    camera_from_world = invert(state.world_from_ego @ camera.ego_from_camera)
    boxes = []
    for actor in state.actors:
        corners = box_corners(camera_from_world @ actor.world_from_actor, actor.size)
        pixels = np.trunc(_pixels(camera, corners) * AGENT_SIZE / (camera.width, camera.height))
        if actor.kind.is_vehicle and corners[:, 2].max() > 0 and ((pixels >= 0) & (pixels <= AGENT_SIZE)).all():
            boxes.append([pixels.min(0), pixels.max(0)])
    return np.reshape(boxes, (-1, 4))


def matched_ious(truths: Array, detections: Sequence[Detection]) -> Iterator[float]:
    """Each true box takes the detection of any class whose centre is nearest, if one is within ten pixels."""
    found = np.trunc([detection.box for detection in detections]).reshape(-1, 4)
    for truth in truths:
        gaps = np.linalg.norm((found - truth).reshape(-1, 2, 2).mean(1), axis=1)
        yield box_iou(truth, found[gaps.argmin()]) if gaps.min(initial=np.inf) < _MATCH_PIXELS else 0.0


def nta_iou(detect: Callable[[Array], Sequence[Detection]], clip: EvaluationClip) -> float:
    ious: list[float] = []
    renderer = Renderer(clip.scene)
    for state, image in zip(clip.states, clip.images, strict=True):
        if len(truths := vehicle_boxes(clip.scene.cameras[0], without_hidden_actors(renderer, state))):
            ious += matched_ious(truths, detect(cv2.resize(image, AGENT_SIZE)))
    if not ious:
        raise InputError("no vehicle is wholly inside the picture")
    return float(np.mean(ious))


def painted_lines(features: Sequence[MapFeature]) -> list[Array]:
    """Road lines, road edges, and of each four-sided crosswalk a long side and the one opposite."""
    lines = [feature.points for feature in features if feature.kind in ("road_line", "road_edge")]
    for corners in (each.points for each in features if each.kind == "crosswalk" and len(each.points) == 4):
        longest = np.argsort(np.square(np.diff(corners, axis=0)).sum(1))[-1]
        lines += list(np.roll(corners, -(longest % 2), axis=0).reshape(2, 2, 3))
    return lines


def lane_mask(lines: Sequence[Array], camera: Camera, state: WorldState) -> Array:
    """bool, at `LANE_SIZE`. Only the map's own points are joined, where they are near and ahead."""
    camera_from_world = invert(state.world_from_ego @ camera.ego_from_camera)
    mask = np.zeros((camera.height, camera.width), np.uint8)
    for line in lines:
        local = transform_points(camera_from_world, line)
        near = np.flatnonzero((np.linalg.norm(local, axis=1) < _LINE_DISTANCE) & (np.abs(local[:, 1]) < _LINE_HEIGHT))
        for part in np.split(local[near], np.flatnonzero(np.diff(near) > 1) + 1):
            pixels = _pixels(camera, part[part[:, 2] > _LEAST_DEPTH]).astype(np.int32)
            cv2.polylines(mask, [pixels], False, 255, max(int(_LINE_WIDTH * camera.height), 1))
    return cv2.resize(mask, LANE_SIZE) > 1


def two_class_iou(truth: Array, found: Array) -> float:
    """The mean of the lines' and the background's, so finding nothing scores nearly a half."""
    return float(np.mean([np.sum(a & b) / (np.sum(a | b) or 1) for a, b in ((truth, found), (~truth, ~found))]))


def ntl_iou(find_lanes: Callable[[Array], Array], clip: EvaluationClip) -> float:
    """From 0 to 100, as the paper's table has it."""
    lines = painted_lines(clip.scene.map_features)
    truths = [lane_mask(lines, clip.scene.cameras[0], state) for state in clip.states]
    if not any(truth.any() for truth in truths):
        raise InputError("the log's map has no road line in view")
    found = (find_lanes(cv2.resize(image, LANE_SIZE)) for image in clip.images)
    return 100 * float(np.mean([two_class_iou(*pair) for pair in zip(truths, found, strict=True)]))


def open_lane_finder(model: str) -> Callable[[Array], Array]:
    """TwinLiteNet as its own export script writes it: an ONNX file whose output `ll` scores background and lane."""
    if not Path(model).is_file():
        raise InputError(f"{model}: no such file. Export TwinLiteNet to ONNX, and pass --judge ntl_iou=FILE")

    def find_lanes(image: Array) -> Array:
        network.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
        background, lane = network.forward("ll").reshape(2, *image.shape[:2])
        return np.asarray(lane > background)

    try:
        network = cv2.dnn.readNetFromONNX(model)
        find_lanes(np.zeros((*LANE_SIZE[::-1], 3), np.uint8))
    except (cv2.error, ValueError) as error:
        raise InputError(f"{model}: is not an ONNX model from 1x3x360x640 to a 1x2x360x640 `ll`") from error
    return find_lanes

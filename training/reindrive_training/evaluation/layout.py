"""NTA-IoU and NTL-IoU, as DriveDreamer4D defines them: are the vehicles and the lane lines where they should be?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import shapely

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, box_corners, invert, transform_points
from reindrive_scene.logs import MapFeature
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError
from reindrive_training.detector import Detection, box_iou
from reindrive_training.evaluation.clips import EvaluationClip

AGENT_SIZE, LANE_SIZE = (480, 320), (640, 360)
_MATCH_PIXELS = 10
_LINE_WIDTH = 20 / 1920
_LINE_AHEAD, _LINE_ASIDE, _LINE_STEP = 75.0, 10.0, 0.5


def _without_distortion(camera: Camera) -> Camera:
    """The benchmark projects its truth through an ideal lens."""
    return replace(camera, distortion=(0.0,) * 5)


def vehicle_boxes(camera: Camera, state: WorldState) -> Array:
    """(N, 4) rectangles at `AGENT_SIZE` around the vehicles wholly inside the picture, hidden or not."""
    lens = _without_distortion(camera)
    camera_from_world = invert(state.world_from_ego @ camera.ego_from_camera)
    boxes = []
    for actor in state.actors:
        corners = lens.project(box_corners(camera_from_world @ actor.world_from_actor, actor.size))
        if actor.kind.is_vehicle and ((corners >= 0) & (corners < (camera.width, camera.height))).all():
            boxes.append(np.array([corners.min(0), corners.max(0)]) * AGENT_SIZE / (camera.width, camera.height))
    return np.floor(boxes).reshape(-1, 4)


def matched_ious(truths: Array, detections: Sequence[Detection]) -> Iterator[float]:
    """Each true box takes the detection of any class whose centre is nearest, if one is within ten pixels."""
    found = np.array([detection.box for detection in detections]).reshape(-1, 4)
    for truth in truths:
        gaps = np.linalg.norm((found - truth).reshape(-1, 2, 2).mean(1), axis=1)
        yield box_iou(truth, found[gaps.argmin()]) if gaps.min(initial=np.inf) < _MATCH_PIXELS else 0.0


def nta_iou(detect: Callable[[Array], Sequence[Detection]], clip: EvaluationClip) -> float:
    ious: list[float] = []
    for state, image in zip(clip.states, clip.images, strict=True):
        if len(truths := vehicle_boxes(clip.scene.cameras[0], state)):
            ious += matched_ious(truths, detect(cv2.resize(image, AGENT_SIZE)))
    if not ious:
        raise InputError("no vehicle is wholly inside the picture")
    return float(np.mean(ious))


def painted_lines(features: Sequence[MapFeature]) -> list[Array]:
    """Road lines, road edges and the two longest sides of each crosswalk, in short steps."""
    lines = [feature.points for feature in features if feature.kind in ("road_line", "road_edge")]
    for corners in (feature.points for feature in features if feature.kind == "crosswalk"):
        sides = np.stack([corners, np.roll(corners, -1, axis=0)], axis=1)
        lines += list(sides[np.argsort(-np.linalg.norm(sides[:, 0] - sides[:, 1], axis=1))[:2]])
    stepped = (shapely.LineString(line).segmentize(_LINE_STEP) for line in lines if np.any(line[:, :2] != line[:1, :2]))
    return [shapely.get_coordinates(line, include_z=True) for line in stepped]


def lane_mask(lines: Sequence[Array], camera: Camera, state: WorldState) -> Array:
    """bool, at `LANE_SIZE`."""
    lens = _without_distortion(camera)
    camera_from_world = invert(state.world_from_ego @ camera.ego_from_camera)
    mask = np.zeros((camera.height, camera.width), np.uint8)
    for line in lines:
        local = transform_points(camera_from_world, line)
        near = (local[:, 2] > _LINE_STEP) & (local[:, 2] < _LINE_AHEAD) & (np.abs(local[:, 0]) < _LINE_ASIDE)
        if (drawn := near[:-1] & near[1:]).any():
            pixels = lens.project(local)
            steps = np.rint(np.stack([pixels[:-1], pixels[1:]], axis=1)[drawn]).astype(np.int32)
            cv2.polylines(mask, steps, False, 255, max(round(_LINE_WIDTH * camera.width), 1))
    return cv2.resize(mask, LANE_SIZE) > 127


def two_class_iou(truth: Array, found: Array) -> float:
    """The mean of the lines' and the background's, so finding nothing scores nearly a half."""
    unions = [(np.sum(a & b), np.sum(a | b)) for a, b in ((truth, found), (~truth, ~found))]
    return float(np.mean([shared / either for shared, either in unions if either]))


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

"""An example of a policy that sees RGB alone: emergency braking with a pretrained object detector."""

import cv2
import numpy as np

from reindrive.driving.policies.emergency import EmergencyBraking
from reindrive.driving.records import Observation
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import transform_points
from reindrive_scene.support.errors import InputError
from reindrive_training.detector import DEFAULT_DETECTOR, Detection, Detector

_USUAL_SIZE = {
    "car": (1.8, 1.5),
    "truck": (2.2, 2.4),
    "bus": (2.5, 3.1),
    "person": (0.55, 1.7),
    "bicycle": (0.6, 1.05),
    "motorcycle": (0.8, 1.2),
}
"""Width and height in metres, by COCO's names."""


class DetectorBrake(EmergencyBraking):
    """`model` is any detector that `transformers` loads. Pictures wider than `width` are shrunk for it."""

    def __init__(
        self,
        speed: float | None = None,
        margin: float = 4.0,
        model: str = DEFAULT_DETECTOR,
        threshold: float = 0.7,
        width: int = 832,
    ) -> None:
        super().__init__(speed, margin)
        if not (isinstance(width, int) and width >= 32 and isinstance(threshold, int | float) and 0 <= threshold <= 1):
            raise InputError(f"width must be 32 pixels or more and threshold 0 to 1, not {width!r} and {threshold!r}")
        self._detector = Detector(model, threshold=threshold, resize=False)
        self._width = width

    def gap(self, observation: Observation) -> float | None:
        camera = self.camera
        image = observation["rgb"][self.camera.name]
        if camera.width > self._width:
            camera = camera.stretched(self._width, max(camera.height * self._width // camera.width, 1))
            image = cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        length, width, _ = self.size
        route = observation["route"]
        gaps = []
        for found in self._detector.detect(image):
            if found.label in _USUAL_SIZE and (position := locate(camera, found)):
                nearest = int(np.argmin(np.hypot(*(route[:-1] - position).T)))
                (east, north), (x, y) = route[nearest + 1] - route[nearest], position - route[nearest]
                station = nearest + east * x + north * y
                offset = east * y - north * x
                # Ranges from one picture are rough, so a good part of it has to be in the way.
                in_the_way = abs(offset) < width / 2 + _USUAL_SIZE[found.label][0] / 4
                if in_the_way and length / 2 < station < 1.2 * self.reach(observation):
                    gaps.append(float(station) - length / 2)
        return min(gaps, default=None)


def locate(camera: Camera, found: Detection) -> tuple[float, float] | None:
    """Where a box's object stands, in the ego's axes; None for the ego's own bonnet.

    Its width, its height and the row of its foot each give a range, and each can be fooled: by a side view, by a tall
    van, by a hill. The middle one is taken.
    """
    left, top, right, bottom = found.box
    if top > camera.cy + 0.2 * camera.fy or right - left < 1 or bottom - top < 1:
        return None
    width, height = _USUAL_SIZE[found.label]
    ray = np.array([((left + right) / 2 - 0.5 - camera.cx) / camera.fx, (bottom - 0.5 - camera.cy) / camera.fy, 1.0])
    descent = -float(camera.ego_from_camera[2, :3] @ ray)
    by_foot = camera.ego_from_camera[2, 3] / max(descent, 1e-3)
    ranges = sorted([camera.fx * width / (right - left), camera.fy * height / (bottom - top), by_foot])
    is_cut_off = bottom > camera.height - 2
    x, y, _ = transform_points(camera.ego_from_camera, ray * ranges[0 if is_cut_off else 1])
    return float(x), float(y)

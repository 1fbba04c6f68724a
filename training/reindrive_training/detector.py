"""The project's one object detector: any model that `transformers` can load for object detection."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reindrive_scene.errors import InputError, require_extra
from reindrive_scene.geometry import Array

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
VEHICLE_LABELS = frozenset({"car", "truck", "bus"})
"""COCO's names for what `Kind.is_vehicle` covers. Detectors call a van either a car or a truck."""


@dataclass(frozen=True)
class Detection:
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in pixels from the image's top left corner."""
    label: str
    """The model's own name for the class, in lower case."""
    score: float


class Detector:
    """Finds objects in uint8 RGB images."""

    def __init__(
        self, model: str = DEFAULT_DETECTOR, *, threshold: float = 0.5, resize: bool = True, device: str | None = None
    ) -> None:
        """`model` is a hub name or a folder. Without `resize`, images go in at their own size, not the model's."""
        require_extra("detect", "torch", "transformers", "timm")
        import torch
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        self.threshold = threshold
        self._resize = resize
        self._device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        try:
            self._processor = AutoImageProcessor.from_pretrained(model)
            self._model = AutoModelForObjectDetection.from_pretrained(model).to(self._device).eval()
        except (OSError, ValueError) as error:
            raise InputError(f"{model}: cannot be loaded as an object detector ({error})") from error

    def __call__(self, images: Sequence[Array]) -> list[list[Detection]]:
        """Each image's detections, best first. Images go through one at a time, so none affects another's result."""
        return [self.detect(image) for image in images]

    def detect(self, image: Array) -> list[Detection]:
        import torch

        if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
            raise InputError(f"the detector takes (height, width, 3) uint8 images, got {image.shape} {image.dtype}")
        inputs = self._processor(
            images=np.array(image), do_resize=self._resize, input_data_format="channels_last", return_tensors="pt"
        )
        with torch.inference_mode():
            outputs = self._model(**inputs.to(self._device))
        (found,) = self._processor.post_process_object_detection(
            outputs, threshold=self.threshold, target_sizes=[image.shape[:2]]
        )
        height, width = image.shape[:2]
        boxes = np.clip(found["boxes"].cpu().numpy(), 0, [width, height, width, height]).tolist()
        labels = [self._model.config.id2label[label].lower() for label in found["labels"].tolist()]
        detections = map(Detection, map(tuple, boxes), labels, found["scores"].tolist())
        return sorted(detections, key=lambda detection: -detection.score)


def box_iou(first: Sequence[float], second: Sequence[float]) -> float:
    """Intersection over union of two boxes given as left, top, right and bottom."""
    width = max(min(first[2], second[2]) - max(first[0], second[0]), 0.0)
    height = max(min(first[3], second[3]) - max(first[1], second[1]), 0.0)
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)) - width * height
    return width * height / union if union > 0 else 0.0

"""The project's one object detector: any model that `transformers` can load for object detection, or YOLO."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError, require_extra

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


_Found = tuple[Any, list[str], list[float]]
"""Boxes as a tensor, their labels and their scores."""


class Detector:
    """Finds objects in uint8 RGB images."""

    def __init__(
        self, model: str = DEFAULT_DETECTOR, *, threshold: float = 0.5, resize: bool = True, device: str | None = None
    ) -> None:
        """`model` is a hub name, a folder, or ultralytics' weights such as yolo26x.pt.

        Without `resize`, images go in at their own size, not the model's.
        """
        self._is_yolo = model.lower().endswith(".pt")
        require_extra(*(("yolo", "ultralytics") if self._is_yolo else ("detect", "torch", "transformers", "timm")))
        import torch

        self.threshold = threshold
        self._resize = resize
        self._device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        if self._is_yolo:
            self._model = _open_yolo(model)
        else:
            self._processor, network = _open_transformer(model)
            self._model = network.to(self._device).eval()

    def __call__(self, images: Sequence[Array]) -> list[list[Detection]]:
        """Each image's detections, best first. Images go through one at a time, so none affects another's result."""
        return [self.detect(image) for image in images]

    def detect(self, image: Array) -> list[Detection]:
        import torch

        if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
            raise InputError(f"the detector takes (height, width, 3) uint8 images, got {image.shape} {image.dtype}")
        # In a training run's bfloat16, a box's edges would be pixels out.
        with torch.inference_mode(), torch.autocast(torch.device(self._device).type, enabled=False):
            found, labels, scores = (self._run_yolo if self._is_yolo else self._run_transformer)(image)
        height, width = image.shape[:2]
        boxes = np.clip(found.cpu().numpy(), 0, [width, height, width, height]).tolist()
        detections = map(Detection, map(tuple, boxes), map(str.lower, labels), scores)
        return sorted(detections, key=lambda detection: -detection.score)

    def _run_transformer(self, image: Array) -> _Found:
        inputs = self._processor(
            images=np.array(image), do_resize=self._resize, input_data_format="channels_last", return_tensors="pt"
        )
        (found,) = self._processor.post_process_object_detection(
            self._model(**inputs.to(self._device)), threshold=self.threshold, target_sizes=[image.shape[:2]]
        )
        labels = [self._model.config.id2label[label] for label in found["labels"].tolist()]
        return found["boxes"], labels, found["scores"].tolist()

    def _run_yolo(self, image: Array) -> _Found:
        import torch

        size = {} if self._resize else {"imgsz": [-(-side // 32) * 32 for side in image.shape[:2]]}
        bgr = np.ascontiguousarray(image[..., ::-1])
        threads = torch.get_num_threads()
        (result,) = self._model.predict(bgr, conf=self.threshold, device=self._device, verbose=False, **size)
        torch.set_num_threads(threads)  # on a CPU, ultralytics sets its own
        found = result.boxes
        return found.xyxy, [result.names[int(label)] for label in found.cls.tolist()], found.conf.tolist()


def _open_transformer(model: str) -> tuple[Any, Any]:
    """Its image processor and its network."""
    from safetensors import SafetensorError
    from transformers import AutoImageProcessor, AutoModelForObjectDetection, logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it prints a table of DETR's unused counters
    try:
        processor = AutoImageProcessor.from_pretrained(model)
        network, report = AutoModelForObjectDetection.from_pretrained(model, dtype="float32", output_loading_info=True)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{model}: cannot be loaded as an object detector ({error})") from error
    finally:
        logging.set_verbosity(verbosity)
    if missing := report["missing_keys"]:  # they would be left random
        raise InputError(f"{model}: is not a trained object detector: it lacks {min(missing)}")
    return processor, network


def _open_yolo(model: str) -> Any:
    """ultralytics unpickles the file, so it must be one that the user trusts."""
    # It reads these as it is imported. Offline, it sends no analytics or crash reports, and still fetches weights.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    threads = cv2.getNumThreads()
    from ultralytics import YOLO
    from ultralytics.utils.events import events

    cv2.setNumThreads(threads)  # the import turns them off
    events.enabled = False  # in case it was imported before
    path = Path(model).expanduser()
    if path.name == model and not path.exists():  # it would download into the working directory
        path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reindrive" / "yolo" / model
    try:
        return YOLO(path, task="detect")
    except Exception as error:  # its downloader and its unpickler raise many kinds
        raise InputError(f"{model}: cannot be loaded as a YOLO detector ({error})") from error


def box_iou(first: Sequence[float], second: Sequence[float]) -> float:
    """Intersection over union of two boxes given as left, top, right and bottom."""
    width = max(min(first[2], second[2]) - max(first[0], second[0]), 0.0)
    height = max(min(first[3], second[3]) - max(first[1], second[1]), 0.0)
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)) - width * height
    return width * height / union if union > 0 else 0.0

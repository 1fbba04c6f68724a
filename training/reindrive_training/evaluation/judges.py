"""The models behind the metrics. One that cannot be loaded makes its metric unavailable; none is ever swapped."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from reindrive_scene.support.errors import InputError, suggestion
from reindrive_training.detector import Detector
from reindrive_training.evaluation import layout, realism
from reindrive_training.evaluation.clips import EvaluationClip

Measure = Callable[[EvaluationClip, EvaluationClip], dict[str, float]]
"""From the generated and the recorded clip to `value`, and `recorded` where the recording can be scored alike."""


def _both(score: Callable[[EvaluationClip], float]) -> Measure:
    def measure(generated: EvaluationClip, recorded: EvaluationClip) -> dict[str, float]:
        figures = {"value": score(generated)}
        try:
            return figures | ({"recorded": score(recorded)} if len(recorded.images) == len(generated.images) else {})
        except InputError:  # what the edit brought into view is not in the recording
            return figures

    return measure


def _nta_iou(model: str) -> Measure:
    return _both(partial(layout.nta_iou, Detector(model, threshold=0.5).detect))


def _ntl_iou(model: str) -> Measure:
    return _both(partial(layout.ntl_iou, layout.open_lane_finder(model)))


def _fid(model: str) -> Measure:
    embed = realism.open_fid_features(model)

    def measure(generated: EvaluationClip, recorded: EvaluationClip) -> dict[str, float]:
        if len(recorded.images) != len(generated.images):
            raise InputError("the log lacks some of the clip's images, and FID depends on how many there are")
        return {"value": realism.frechet_distance(embed(generated.images), embed(recorded.images))}

    return measure


def _image_quality(model: str) -> Measure:
    score = realism.open_image_quality(model)
    return _both(lambda clip: score(clip.images))


def _background_consistency(model: str) -> Measure:
    embed = realism.open_background_features(model)
    return _both(lambda clip: realism.background_consistency(embed(clip.images)))


def _motion_smoothness(model: str) -> Measure:
    between = realism.open_interpolator(model)
    return _both(lambda clip: realism.motion_smoothness(between, clip.images))


METRICS: Mapping[str, tuple[str, Callable[[str], Measure]]] = {
    "nta_iou": ("yolo11x.pt", _nta_iou),
    "ntl_iou": ("twinlitenet.onnx", _ntl_iou),
    "fid": (realism.INCEPTION, _fid),
    "image_quality": (realism.MUSIQ, _image_quality),
    "background_consistency": (realism.CLIP, _background_consistency),
    "motion_smoothness": (realism.AMT, _motion_smoothness),
}
"""Each one's published model, and how to open a model for it."""


def checked_metric(name: str) -> str:
    if (key := name.strip().lower().replace("-", "_")) not in METRICS:
        raise InputError(f"unknown metric {name!r}. {suggestion(key, METRICS)}")
    return key


def _cause(error: Exception, what: str) -> str:
    """On one line. Our own errors say enough; another's follows `what` went wrong."""
    said = " ".join(str(error).split())
    return said if isinstance(error, InputError) else f"{what} ({type(error).__name__}: {said[:200]})"


@dataclass(frozen=True)
class Judge:
    model: str
    measure: Measure | str
    """Or why there is none."""

    @classmethod
    def open(cls, metric: str, model: str | None) -> "Judge":
        published, opener = METRICS[metric]
        model = model or published
        try:
            return cls(model, opener(model))
        except Exception as error:  # downloaders, unpicklers and other people's imports raise many kinds
            return cls(model, _cause(error, f"{model}: cannot be loaded"))

    def __call__(self, generated: EvaluationClip, recorded: EvaluationClip) -> dict[str, Any]:
        if isinstance(self.measure, str):
            return {"model": self.model, "value": None, "unavailable": self.measure}
        try:
            with torch.inference_mode():
                figures = self.measure(generated, recorded)
            if not all(map(math.isfinite, figures.values())):
                raise InputError("the model's output is not finite")
        except (InputError, RuntimeError, MemoryError) as error:  # no model's failure may cost the generated frames
            cause = _cause(error, f"{self.model} failed")
            return {"model": self.model, "value": None, "unavailable": f"{generated.scene.name}: {cause}"}
        return {"model": self.model, **figures}

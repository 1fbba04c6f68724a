"""The paper's two protocols: the ego changes lane (4.3.1), or another vehicle is shifted sideways (4.3.2)."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from reindrive_generator.frames import render_frames
from reindrive_generator.generator import Generator
from reindrive_generator.registry import open_generator
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError
from reindrive_training.evaluation import clips
from reindrive_training.evaluation.judges import Judge, checked_metric
from reindrive_training.evaluation.results import OnFrame, summary

Scenes = Sequence[Scene | str | os.PathLike[str]]
_Edit = tuple[Scene, list[WorldState], dict[str, Any]]
"""The states to show, and what to record about them."""


def evaluate_lane_change(
    scenes: Scenes,
    *,
    generator: Generator | str = "reproject",
    generator_options: Mapping[str, Any] | None = None,
    shift: float = 4.0,
    start: int = 0,
    length: int = 40,
    metrics: Collection[str] | None = None,
    judges: Mapping[str, str] = {},
    seed: int = 0,
    on_frame: OnFrame = lambda clip, number, image: None,
) -> dict[str, Any]:
    """Move the ego left by `shift / length` metres a frame. `judges` gives a metric another model than its own."""
    clips.check_shift(shift)
    chosen = _chosen(metrics or ("nta_iou", "ntl_iou", "fid"), judges)
    edits = [
        (scene, clips.lane_change(clips.recorded_states(scene, start, length), shift), {"shift": shift})
        for scene in _scenes(scenes)
    ]
    generator = open_generator(generator, **generator_options or {})
    return summary("lane-change", generator, seed, _scored(edits, generator, start, chosen, seed, on_frame))


def evaluate_vehicle_shift(
    scenes: Scenes,
    *,
    generator: Generator | str = "reproject",
    generator_options: Mapping[str, Any] | None = None,
    shift: float = 5.0,
    actors: Sequence[str] = (),
    start: int = 0,
    length: int = 40,
    metrics: Collection[str] | None = None,
    judges: Mapping[str, str] = {},
    seed: int = 0,
    on_frame: OnFrame = lambda clip, number, image: None,
) -> dict[str, Any]:
    """Move one vehicle in each scene `shift` metres sideways: the one in `actors`, or else the best in view."""
    clips.check_shift(shift)
    chosen = _chosen(metrics or ("motion_smoothness", "background_consistency", "image_quality", "fid"), judges)
    if actors and len(actors) != len(scenes):
        raise InputError(f"give --actor once for each scene, or not at all: got {len(actors)} for {len(scenes)}")
    edits = []
    for number, scene in enumerate(_scenes(scenes)):
        states = clips.recorded_states(scene, start, length)
        target, side = clips.choose_vehicle(Renderer(scene), states, shift, actors[number] if actors else None)
        edits.append((scene, clips.vehicle_shift(scene, states, target, side), {"actor": target, "shift": side}))
    generator = open_generator(generator, **generator_options or {})
    return summary("vehicle-shift", generator, seed, _scored(edits, generator, start, chosen, seed, on_frame))


def _scenes(scenes: Scenes) -> list[Scene]:
    if not scenes or isinstance(scenes, str):
        raise InputError(f"expected a list of one or more scenes, got {scenes!r}")
    return [scene if isinstance(scene, Scene) else Scene.open(scene) for scene in scenes]


def _chosen(metrics: Collection[str], judges: Mapping[str, str]) -> dict[str, str | None]:
    """A metric that is given a model is measured, whether or not it is listed."""
    return dict.fromkeys(map(checked_metric, metrics)) | {checked_metric(key): model for key, model in judges.items()}


def _scored(
    edits: Sequence[_Edit],
    generator: Generator,
    start: int,
    chosen: Mapping[str, str | None],
    seed: int,
    on_frame: OnFrame,
) -> list[dict[str, Any]]:
    judges = {metric: Judge.open(metric, model) for metric, model in chosen.items()}
    scored = []
    for place, (scene, states, facts) in enumerate(edits):
        camera = scene.cameras[0]
        numbers = scene.frame_numbers[start : start + len(states)].tolist()
        images, observed = [], []
        frames = render_frames(Renderer(scene), generator, camera, states, seed=seed)
        for number, frame in zip(numbers, frames, strict=True):
            on_frame(place, number, frame.rgb)
            images.append(frame.rgb)
            observed.append(frame.observed)
        generated = clips.EvaluationClip(scene, states, images)
        recorded = clips.recorded_clip(scene, start, len(states))
        scored.append(
            {
                "scene": scene.name,
                "terms": scene.terms,
                "camera": camera.name,
                "frames": numbers,
                **facts,
                "observed": sum(observed) / len(observed),
                "metrics": {metric: judge(generated, recorded) for metric, judge in judges.items()},
            }
        )
    return scored

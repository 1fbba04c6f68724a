"""Out-of-distribution conditions: the named corner cases, staged on the scenes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from reindrive_generator.vace.options import Conditioning
from reindrive_scenarios.editing.corner_cases import CORNER_CASES
from reindrive_scenarios.staging import FitError, Staging, stage
from reindrive_scene.conditions import Channel
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.support.yaml_files import OneOrMore
from reindrive_training.core.run import random_source
from reindrive_training.data.clips import (
    OR_NONE,
    Clip,
    FramedStills,
    middle,
    photograph,
    pseudo_still,
    rendered_still,
    training_camera,
)
from reindrive_training.data.footage import chosen_cameras
from reindrive_training.trainable.base import GeneratorSettings

_TRIES = 8


def _corner_case(name: str) -> str:
    if name not in CORNER_CASES:
        raise ValueError(f"{name!r} is no corner case. {suggestion(name, CORNER_CASES)}")
    return name


class ConditionSettings(GeneratorSettings):
    conditions: int = Field(20, ge=1, le=1000)
    cases: OneOrMore[Annotated[str, AfterValidator(_corner_case)]] = Field(
        ["spin", "left-turn", "right-turn", "rollover", "ego-lane-change"], min_length=1
    )
    distance: Annotated[Annotated[float, Field(ge=0.5, le=100)] | None, OR_NONE] = None
    """Metres from the ego to the action. Without it, each case chooses."""


def _clip(
    staging: Staging, settings: ConditionSettings, conditioning: Conditioning, random: np.random.Generator
) -> Clip:
    """A clip shorter than the case shows some part of its second two thirds, where the action is."""
    scene = staging.scene
    states = staging.states()
    spare = max(len(states) - settings.frames, 0)
    start = int(random.integers(spare // 3, spare + 1))
    camera = training_camera(chosen_cameras(scene, settings.cameras)[0], settings.size, settings.crop)
    renderer = Renderer(scene, completion=settings.completion)
    shown = [states[min(start + frame, len(states) - 1)] for frame in range(settings.frames)]
    still_of = partial(pseudo_still, truth=Channel.REPROJECTED) if conditioning == "pseudo" else rendered_still
    stills = [still_of(renderer, camera, state) for state in shown]
    reference = photograph(renderer, camera, shown[0])
    boxes = stills[len(stills) // 2].boxes
    subject = max(boxes, key=lambda box: (box.actor in staging.actor_ids, box.area), default=None)
    return FramedStills(stills, reference, middle(subject) if subject else np.zeros(2)).clip(settings.crop)


def staged_condition(
    folders: Sequence[Path], settings: ConditionSettings, conditioning: Conditioning, index: int
) -> tuple[str, Clip]:
    """A case's name and its clip. Cases and scenes take turns, and one that shows no vehicle gives way to the next."""
    random = random_source(settings.seed, "condition", index)
    reason = "no vehicle is in view"
    parameters = {} if settings.distance is None else {"distance": settings.distance}
    for tried in range(_TRIES * len(settings.cases)):
        case = settings.cases[(index + tried // _TRIES) % len(settings.cases)]
        scene = Scene.open(folders[(index + index // (len(settings.cases) * len(folders)) + tried) % len(folders)])
        try:
            staging = stage(scene, case, parameters=parameters, seed=int(random.integers(2**31)))
            clip = _clip(staging, settings, conditioning, random)
        except FitError as error:
            reason = error.reason
            continue
        if clip.boxes:
            return case, clip
    raise InputError(f"{folders[0]}: none of {', '.join(settings.cases)} can be staged on these scenes: {reason}")

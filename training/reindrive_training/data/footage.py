"""The recorded drives as clips to learn from, and others held out."""

import functools
import gc
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from reindrive_generator.vace.options import PAPER_SIZE, Conditioning
from reindrive_generator.vace.retoucher import DRAWN, UNKNOWN
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, invert
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.yaml_files import OneOrMore
from reindrive_training.core.run import random_source
from reindrive_training.core.settings import Settings
from reindrive_training.data.clips import (
    Clip,
    Crop,
    FramedStills,
    Frames,
    Size,
    Still,
    VehicleBox,
    middle,
    photograph,
    pseudo_still,
    rendered_still,
    training_camera,
)
from reindrive_training.data.redrawing import WITH_INSERTED, WITHHELD_FRAMES, every_other_stretch, lot, redrawn

LOGS_TO_SPLIT = 3
"""With fewer, each log is split by frames."""
_CACHED_STILLS = 1024
"""About 3 GB at the paper's size."""
_TRIES = 20
_LARGE_BOX = 96 * 64
"""Pixels. A larger vehicle is chosen no more often."""


class ClipSettings(Settings):
    frames: Frames = 49
    size: Size = PAPER_SIZE
    crop: Crop = None
    """Clips are windows of this size around vehicles, not whole frames."""
    cameras: OneOrMore[str] = Field(default_factory=list)
    """Without any, those that face forwards."""
    held_out: float = Field(0.05, ge=0, le=0.5)
    """The share of the logs, or of each log's frames, that is kept for evaluation."""
    completion: bool = True
    """Whether pseudo-images show the vehicles' completed surfaces."""


@dataclass(frozen=True)
class Reel:
    """Consecutive images of one camera, by their places among the scene's views."""

    folder: Path
    log: str
    views: tuple[int, ...]


def scene_folders(scenes: Iterable[str | os.PathLike[str] | Scene]) -> list[Path]:
    """In an order that does not depend on how a shell lists them."""
    folders = sorted({(each.folder if isinstance(each, Scene) else Path(each)).resolve() for each in scenes})
    if not folders:
        raise InputError("training needs at least one scene")
    for folder in folders:
        Scene.open(folder)
    return folders


def chosen_cameras(scene: Scene, names: Sequence[str]) -> list[Camera]:
    forwards = [camera for camera in scene.cameras if camera.ego_from_camera[0, 2] > math.cos(math.radians(70))]
    return [scene.camera(name) for name in names] or forwards or [scene.cameras[0]]


def held_out_names(names: Iterable[str], share: float) -> set[str]:
    ranked = sorted(set(names), key=lot)
    return set(ranked[: math.ceil(share * len(ranked))])


def _reels(scene: Scene, names: Sequence[str]) -> Iterable[tuple[Reel, list[int]]]:
    """Each with its frames. A missing image ends a reel."""
    for camera in chosen_cameras(scene, names):
        shown = sorted((view.frame, at) for at, view in enumerate(scene.views) if view.camera.name == camera.name)
        pairs = np.array(shown, int).reshape(-1, 2)
        for part in np.split(pairs, np.flatnonzero(np.diff(pairs[:, 0]) > 1) + 1):
            yield Reel(scene.folder, scene.name, tuple(part[:, 1].tolist())), scene.frame_numbers[part[:, 0]].tolist()


class Footage:
    """Frames are rendered as they are asked for, so a thousand logs need no more disk than their scenes."""

    def __init__(
        self,
        folders: Sequence[Path],
        settings: ClipSettings,
        conditioning: Conditioning,
        *,
        turned: float = 0.0,
        inserted: bool = False,
    ) -> None:
        self.settings, self.conditioning = settings, conditioning
        self.turned, self.variants = turned, WITH_INSERTED if inserted else WITHHELD_FRAMES
        reels = [each for folder in folders for each in _reels(Scene.open(folder), settings.cameras)]
        logs: dict[str, set[int]] = {}
        for reel, numbers in reels:
            logs.setdefault(reel.log, set()).update(numbers)
        self.split_by_log = len(logs) >= LOGS_TO_SPLIT
        held_logs = held_out_names(logs, settings.held_out)
        self.training: list[Reel] = []
        self.held_out: list[Reel] = []
        for reel, numbers in reels:
            if self.split_by_log or not settings.held_out:
                cut = 0 if reel.log in held_logs else len(numbers)
            else:
                # At the same frame in every camera, since their views overlap.
                ordered = sorted(logs[reel.log])
                held = ordered[-max(settings.frames, round(settings.held_out * len(ordered))) :]
                cut = int(np.searchsorted(numbers, held[0]))
            for side, views in ((self.training, reel.views[:cut]), (self.held_out, reel.views[cut:])):
                if len(views) >= settings.frames:
                    side.append(replace(reel, views=views))
        if not self.training or (settings.held_out and not self.held_out):
            raise InputError(
                f"{folders[0]}: the longest run of images in these scenes has {max(len(n) for _, n in reels)} frames, "
                f"too few for clips of {settings.frames} to train on"
                f"{' and others to hold out' if settings.held_out else ''}. Lower `frames` in --config, or add scenes"
            )
        self._make_caches()

    def _make_caches(self) -> None:
        self._is_prepared = False
        self._scene = functools.lru_cache(4)(Scene.open)
        self._renderer = functools.lru_cache(5)(self._open)  # one scene, whole and halved in four ways
        # A crop costs as much to render as its whole frame, and far less to learn from.
        self._still = functools.lru_cache(_CACHED_STILLS if self.settings.crop else 0)(self._render)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_caches()

    def _open(self, folder: Path, *stretch: int) -> Renderer:
        gc.collect()  # A renderer that was dropped refers to itself, and holds hundreds of megabytes.
        scene = every_other_stretch(self._scene(folder), *stretch) if stretch else self._scene(folder)
        return Renderer(scene, completion=self.settings.completion)

    def _render(self, folder: Path, index: int, variant: int) -> Still:
        scene = self._scene(folder)
        view = scene.views[index]
        # Each camera fires at its own moment, from its own pose.
        world_from_ego = view.world_from_camera @ invert(view.camera.ego_from_camera)
        state = replace(scene.state_at(view.time), world_from_ego=world_from_ego)
        camera = training_camera(view.camera, self.settings.size, self.settings.crop)
        if self.conditioning == "pseudo":
            return pseudo_still(self._renderer(folder), camera, state)
        frames = min(self.variants[variant], len(scene.times) // 2)
        stretch = (frames, (view.frame // frames + 1) % 2) if frames else ()
        drawn = redrawn(scene, state, variant, self.turned, inserted=not self.variants[variant])
        still = rendered_still(self._renderer(folder, *stretch), camera, *drawn)
        return replace(still, recorded=photograph(self._renderer(folder), camera, state))

    def prepare(self, samples: int) -> None:
        """Render all the pairs now, if they can be kept and most will be used. At random it is far slower."""
        if self._is_prepared:
            return
        self._is_prepared = True
        reels, variants = self.training + self.held_out, range(len(self.variants))
        stills = len(variants) * sum(len(reel.views) for reel in reels)
        if (
            self.conditioning == "rendered"
            and self.settings.crop
            and stills <= min(samples * self.settings.frames, _CACHED_STILLS)
        ):
            # Renderers hold most of the memory, so only those of one scene and variant are kept at a time.
            for folder, variant in itertools.product(dict.fromkeys(reel.folder for reel in reels), variants):
                for view in (view for reel in reels if reel.folder == folder for view in reel.views):
                    self._still(folder, view, variant)
                self._renderer.cache_clear()
            gc.collect()

    def draw(
        self, reels: Sequence[Reel], random: np.random.Generator, *, reference_reach: int = 0, on_vehicle: bool = True
    ) -> tuple[Reel, FramedStills]:
        """A random take, whose reference is a recorded frame within `reference_reach` of its first."""
        frames, crop = self.settings.frames, self.settings.crop
        is_rendered = self.conditioning == "rendered"
        starts = np.array([len(reel.views) - frames + 1 for reel in reels])
        for _ in range(_TRIES if crop and on_vehicle else 1):
            reel = reels[random.choice(len(reels), p=starts / starts.sum())]
            start = int(random.integers(len(reel.views) - frames + 1))
            variant = int(random.integers(len(self.variants))) if is_rendered else 0
            stills = [self._still(reel.folder, view, variant) for view in reel.views[start : start + frames]]
            if boxes := stills[frames // 2].boxes:
                break
        offset = int(np.clip(random.integers(-reference_reach, reference_reach + 1), -start, frames - 1))
        reference = stills[offset] if offset >= 0 else self._still(reel.folder, reel.views[start + offset], variant)
        centre = random.random(2) * reference.recorded.shape[1::-1]
        if crop and on_vehicle and boxes:
            areas = np.minimum([box.area for box in boxes], min(math.prod(crop), _LARGE_BOX))
            box = boxes[random.choice(len(boxes), p=areas / areas.sum())]
            centre = (
                _following(box, stills, crop, random)
                if is_rendered
                else middle(box) + random.uniform(-0.2, 0.2, 2) * crop
            )
        elif crop and (masks := stills[frames // 2].masks) is not None:
            marked = np.argwhere(masks[::8, ::8, UNKNOWN] | masks[::8, ::8, DRAWN])
            centre = 8 * random.choice(marked)[::-1] if len(marked) else centre
        return reel, FramedStills(stills, reference.recorded, centre)


def _following(box: VehicleBox, stills: Sequence[Still], crop: tuple[int, int], random: np.random.Generator) -> Array:
    """For each still, the same place on one vehicle. It is the vehicle's middle, unless the crop cannot hold it."""
    spare = np.maximum(np.subtract((box.right - box.left, box.bottom - box.top), crop), 0)
    own = [next((each for each in still.boxes if each.actor == box.actor), box) for still in stills]
    return np.array(list(map(middle, own))) + random.uniform(-0.5, 0.5, 2) * spare


def held_out_clip(footage: Footage, index: int) -> Clip:
    """The same in every run, whatever its seed."""
    return footage.draw(footage.held_out, random_source(0, "held out", index))[1].clip(footage.settings.crop)

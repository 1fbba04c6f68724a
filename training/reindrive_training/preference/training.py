"""Training the preference model, and the pointwise baseline beside it on the same pairs (paper, appendices B and C)."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from safetensors.torch import load_file, save_file
from torch import Tensor

from reindrive_generator.vace.options import PAPER_SIZE
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import new_file
from reindrive_training.core.folder import preset_for
from reindrive_training.core.loader import Batch, micro_batches
from reindrive_training.core.loop import Task, fit, progress_bar
from reindrive_training.core.run import TrainingRun, open_run
from reindrive_training.core.settings import Config, Count, Schedule, Settings, settle
from reindrive_training.data.clips import Frames
from reindrive_training.data.footage import Footage, scene_folders
from reindrive_training.features import Backbone
from reindrive_training.preference.model import Heads, PreferenceCard
from reindrive_training.preference.pairs import KINDS, PairMaker, PairSettings
from reindrive_training.trainable.models import (
    SMALL_POLICY,
    Family,
    check_trainable,
    family_of,
    fine_tuned_card,
    model_name,
    open_policy,
    run_inputs,
)
from reindrive_training.vehicles import INSTANCES, VehicleFinder

_CLIPS_IN_A_FILE = 10


class PreferenceSettings(PairSettings):
    frames: Annotated[Frames, Field(ge=5)] = 49
    epochs: int = Field(15, ge=1, le=10_000)
    """They set the number of steps, unless that is given."""
    only_photographs: bool = False
    """Learn from the `photograph_pairs` alone. The other kinds are still scored."""
    schedule: Schedule = "cosine"
    warmup: float = Field(0.1, ge=0, le=1)
    weight_decay: float = Field(0.05, ge=0)
    save_every: Count = 5000
    evaluate_every: Count = 5000
    hidden: int = Field(1024, ge=2, le=16384)

    @model_validator(mode="after")
    def _has_pairs(self) -> "PreferenceSettings":
        if self.only_photographs and not self.photograph_pairs:
            raise ValueError("only_photographs needs photograph_pairs of 1 or more")
        return self


SMALL_PSEUDO_PREFERENCE = SMALL_POLICY | {
    "frames": 5,
    "clips": 400,
    "crops_per_clip": 2,
    "augmented_pairs": 2,
    "every_frame": False,
    "sampling_steps": 2,
    "detector": INSTANCES,
    "backbone": "facebook/dinov2-small",
    "side": 56,
    "hidden": 256,
    "learning_rate": 5e-4,
    "evaluate_every": 200,
}
SMALL_PREFERENCE = SMALL_PSEUDO_PREFERENCE | {
    "crop": (192, 128),
    "clips": 200,
    "turned": 0.15,
    "inserted": True,
    "blurred_pairs": 1,
    "sharpened_pairs": 1,
    "photograph_pairs": 1,
    "every_frame": True,
    "side": 84,
    "layers": 6,
    "hidden": 128,
    "epochs": 10,
}
_PRESETS: dict[Family, Mapping[str, Any]] = {
    "wan": {},
    "small transformer": SMALL_PSEUDO_PREFERENCE,
    "retoucher": SMALL_PREFERENCE,
}


def _gathered_pairs(run: TrainingRun, settings: PairSettings, footage: Footage, inputs: Mapping[str, Any]) -> Batch:
    """Generating them is nearly all of the stage's time, so they are kept, and a stopped run makes only the rest."""
    named = set(PairSettings.model_fields) - set(Settings.model_fields) | {"seed"}
    # Where these are off, the pairs of earlier releases are found.
    optional = ("layers", "turned", "inserted", "blurred_pairs", "sharpened_pairs", "photograph_pairs")
    named -= {name for name in optional if not getattr(settings, name)}
    digest = hashlib.sha256(f"{inputs}{settings.model_dump_json(include=named)}".encode()).hexdigest()[:12]
    starts = range(0, settings.clips, _CLIPS_IN_A_FILE)
    paths = {start: run.folder / "pairs" / f"{digest}-{start:06d}.safetensors" for start in starts}
    missing = [start for start in starts if not paths[start].exists()]
    run.accelerator.wait_for_everyone()
    if missing:
        footage.prepare(len(run.share(missing)) * _CLIPS_IN_A_FILE)
        with run.accelerator.local_main_process_first():  # one of them downloads
            finder = VehicleFinder(settings.detector, str(run.device))
        backbone = Backbone(settings.backbone, side=settings.side, layers=settings.layers, device=run.device)
        make = PairMaker(settings, footage, open_policy(run, inputs["model"]), finder, backbone)
        with progress_bar(run) as progress, run.autocast():
            for start in progress.track(run.share(missing), description="making pairs"):
                clips = range(start, min(start + _CLIPS_IN_A_FILE, settings.clips))
                with new_file(paths[start], overwrite=True) as partial:
                    save_file(make([run.random("pairs", clip) for clip in clips]), partial)
    run.accelerator.wait_for_everyone()
    parts = [part for part in map(load_file, paths.values()) if part]
    if not any((part["rows"][:, 3] == 0).any() for part in parts):
        raise InputError(
            f"{inputs['model']}: no vehicle to train on was found in {settings.clips} of its clips. "
            f"Add scenes or clips, or set `detector: {INSTANCES}`"
        )
    rows = []
    before = 0
    for part in parts:
        rows.append(part["rows"] + torch.tensor([before, before, 0, 0, 0]))
        before += len(part["vectors"])
    return {"vectors": torch.cat([part["vectors"] for part in parts]), "rows": torch.cat(rows)}


class Preference(Task):
    def __init__(self, run: TrainingRun, heads: Heads, pairs: Batch, *, only_photographs: bool = False) -> None:
        self._run = run
        self._vectors = pairs["vectors"].to(run.device)
        self.network = self._heads = heads.to(run.device)
        rows = pairs["rows"].to(run.device)
        self.training = rows[rows[:, 3] == 0]
        if only_photographs:
            self.training = self.training[self.training[:, 2] == KINDS.index("photograph")]
        self.held_out = rows[rows[:, 3] == 1]
        self._orders: dict[int, Any] = {}

    def _place(self, number: int) -> int:
        epoch, place = divmod(number, len(self.training))
        if epoch not in self._orders:
            self._orders = {epoch: self._run.random("epoch", epoch).permutation(len(self.training))}
        return int(self._orders[epoch][place])

    def _batch(self, rows: Tensor) -> Batch:
        return {"better": self._vectors[rows[:, 0]].float(), "worse": self._vectors[rows[:, 1]].float()}

    def batches(self, step: int) -> Iterator[Batch]:
        for numbers in micro_batches(self._run, step):
            yield self._batch(self.training[list(map(self._place, numbers))])

    def _logits(self, batch: Batch) -> Tensor:
        pair = batch["better"], batch["worse"]
        return torch.stack([self._heads.pairwise_logit(*pair), self._heads.pointwise_logit(*pair)], dim=1)

    def losses(self, batch: Batch) -> Tensor:
        # Both heads are antisymmetric, so the better crop can always come first.
        return -F.logsigmoid(self._logits(batch)).sum(1)

    def evaluate(self, step: int) -> Mapping[str, float]:
        sets = {kind: self.held_out[self.held_out[:, 2] == index] for index, kind in enumerate(KINDS)}
        figures = {"held_out_vehicles": float(len(self.held_out[:, 4].unique()))}
        for name, rows in (sets | {"training": self.training[:: len(self.training) // 10_000 + 1]}).items():
            if len(rows):
                right = torch.cat([self._logits(self._batch(part)) > 0 for part in rows.split(4096)])
                figures[f"pairwise_{name}"], figures[f"pointwise_{name}"] = right.float().mean(0).tolist()
                figures[f"pairs_{name}"] = len(rows)
        return figures

    def export(self, folder: Path) -> None:
        self._heads.save(folder)


def train_preference(
    scenes: Iterable[str | os.PathLike[str] | Scene],
    output: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str],
    config: Config = None,
    steps: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train on pairs that the fine-tuned `model` generates, or continue the run in `output`. Returns its results."""
    folders, name = scene_folders(scenes), model_name(model)
    card = fine_tuned_card(name)
    usual = {**_PRESETS[family_of(name, card.conditioning)], "size": card.size or PAPER_SIZE}
    preset = preset_for(Path(output), "preference", usual, overwrite=overwrite)
    settings = settle(PreferenceSettings, config, preset=preset, steps=steps, seed=seed)
    footage = Footage(folders, settings, card.conditioning, turned=settings.turned, inserted=settings.inserted)
    inputs = run_inputs(name, folders)
    check_trainable(name, output)
    with open_run(output, "preference", settings, inputs, overwrite=overwrite) as run:
        pairs = _gathered_pairs(run, settings, footage, inputs)
        width = pairs["vectors"].shape[1]
        heads_card = PreferenceCard(
            backbone=model_name(settings.backbone),
            side=settings.side,
            layers=settings.layers,
            width=width,
            hidden=settings.hidden,
        )
        torch.manual_seed(settings.seed)  # whether or not the pairs had to be made
        task = Preference(run, Heads(heads_card), pairs, only_photographs=settings.only_photographs)
        if "steps" not in settings.model_fields_set:
            steps = math.ceil(settings.epochs * len(task.training) / settings.batch_size)
            run.settings = settings.model_copy(update={"steps": steps})
        return fit(run, task)

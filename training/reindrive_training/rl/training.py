"""DiffusionNFT on video: sample groups with the old policy, rank their vehicles, and move a LoRA towards the best."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from reindrive_generator.vace.options import PAPER_SIZE
from reindrive_scene.geometry import Array
from reindrive_scene.scene import Scene
from reindrive_training.core import flow
from reindrive_training.core.folder import preset_for
from reindrive_training.core.loader import Batch
from reindrive_training.core.loop import Task, fit, progress_bar
from reindrive_training.core.run import TrainingRun, draw_seed, open_run
from reindrive_training.core.settings import BatchSize, Config, Count, settle
from reindrive_training.data.clips import Clip, VehicleBox, psnr, vehicle_psnr
from reindrive_training.data.footage import Footage, held_out_clip, scene_folders
from reindrive_training.features import Backbone
from reindrive_training.preference.model import WEIGHTS_FILE, Heads
from reindrive_training.rl.conditions import ConditionSettings, staged_condition
from reindrive_training.rl.objective import by_area, centred, nft_errors, win_rates
from reindrive_training.trainable.base import TrainableGenerator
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
from reindrive_training.vehicles import INSTANCES, PAPER_DETECTOR, VehicleFinder, at_most


class RlSettings(ConditionSettings):
    steps: Count = 500
    batch_size: BatchSize = 64
    """Candidates in one update: a whole number of groups."""
    micro_batch: BatchSize = 1
    weight_decay: float = Field(1e-4, ge=0)
    save_every: Count = 5
    evaluate_every: Count = 5
    group: int = Field(16, ge=2, le=256)
    reward: Literal["pairwise", "pointwise", "shuffled"] = "pairwise"
    """`shuffled` deals each group's pairwise rewards out at random, as a control."""
    threshold: float = Field(0.85, ge=0.5, lt=1)
    detector: str = PAPER_DETECTOR
    crops_per_clip: int = Field(0, ge=0)
    """Vehicle boxes that a group is judged by; 0 takes all."""
    sampling_steps: int = Field(10, ge=1, le=1000)
    trained_steps: int = Field(9, ge=1)
    """How many of its noise levels each candidate is trained at."""
    beta: float = Field(1.0, gt=0)
    old_decay_rate: float = Field(0.001, ge=0)
    old_decay_limit: float = Field(0.5, ge=0, le=1)
    """After each update, the old policy keeps min(rate x step, limit) of itself."""
    anchor_weight: float = Field(1e-4, ge=0)
    """Of the squared distance from the fine-tuned model's velocity."""
    lora_rank: int = Field(32, ge=1, le=1024)
    lora_alpha: float = Field(64, gt=0)
    evaluation_clips: int = Field(4, ge=0, le=10_000)
    """Held-out recorded clips, whose PSNR shows harm that the reward cannot see."""

    @model_validator(mode="after")
    def _whole_groups(self) -> "RlSettings":
        if self.batch_size % self.group:
            raise ValueError(f"batch_size {self.batch_size} must be a multiple of group {self.group}")
        return self


SMALL_PSEUDO_RL = SMALL_POLICY | {
    "steps": 50,
    "frames": 5,
    "distance": 14,
    "batch_size": 32,
    "micro_batch": 8,
    "learning_rate": 1e-3,
    "detector": INSTANCES,
    "crops_per_clip": 2,
    "sampling_steps": 2,
    "trained_steps": 1,
    "anchor_weight": 0,
    "lora_rank": 8,
    "lora_alpha": 16,
    "evaluate_every": 25,
    "evaluation_clips": 32,
}
SMALL_RL = SMALL_PSEUDO_RL | {
    "steps": 30,
    "conditions": 12,
    "learning_rate": 4e-4,
    "frames": 1,
    "crop": (256, 160),
    "micro_batch": 16,
    "crops_per_clip": 1,
    "sampling_steps": 1,
    "threshold": 0.6,
    "evaluate_every": 15,
}
_PRESETS: dict[Family, Mapping[str, Any]] = {"wan": {}, "small transformer": SMALL_PSEUDO_RL, "retoucher": SMALL_RL}
_DRAWN_CASES = ["spin", "left-turn", "right-turn", "rollover"]
"""In a rendered picture, the ego's lane change leaves every vehicle a photograph."""
_EVALUATION_SEED = 0


@dataclass(frozen=True)
class RlCondition:
    case: str
    clip: Clip
    control: Tensor


@dataclass(frozen=True)
class RewardJudge:
    finder: VehicleFinder
    backbone: Backbone
    heads: Heads

    def vectors(self, videos: Sequence[Array], boxes: Sequence[VehicleBox]) -> Tensor:
        """(videos, units, width). The backbone sees each crop once, however many pairs it is in."""
        return self.backbone([box.cut(video) for video in videos for box in boxes]).unflatten(0, (len(videos), -1))


def _areas(boxes: Sequence[VehicleBox], device: torch.device) -> Tensor:
    return torch.tensor([box.area for box in boxes], dtype=torch.float32, device=device)


class Rl(Task):
    def __init__(
        self,
        run: TrainingRun,
        settings: RlSettings,
        policy: TrainableGenerator,
        judge: RewardJudge,
        conditions: Sequence[RlCondition],
        recorded: Sequence[Clip] = (),
    ) -> None:
        self._run = run
        self._settings = settings
        self._policy = policy
        self._judge = judge
        self._conditions, self._recorded = conditions, recorded
        self.network = policy.denoiser
        self._weights = {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}
        self._old = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._sft = {name: torch.zeros_like(weight) for name, weight in self._old.items()}
        self._levels = policy.levels(settings.sampling_steps)

    @contextmanager
    def _as(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Run the old or the fine-tuned policy, which differ from the trained one only in the LoRA."""
        own = {name: weight.data for name, weight in self._weights.items()}
        try:
            for name, weight in self._weights.items():
                weight.data = weights[name]
            with torch.no_grad():
                yield
        finally:
            for name, weight in self._weights.items():
                weight.data = own[name]

    def _condition(self, number: int) -> RlCondition:
        turn, place = divmod(number, len(self._conditions))
        return self._conditions[self._run.random("order", turn).permutation(len(self._conditions))[place]]

    def _rewards(self, number: int, vectors: Tensor, boxes: Sequence[VehicleBox]) -> Tensor | None:
        """A group's, from its (candidates, units, width) vectors."""
        settings = self._settings
        heads = self._judge.heads
        units = vectors.transpose(0, 1)
        pointwise = settings.reward == "pointwise"
        scores = heads.score(units) if pointwise else win_rates(heads.all_pairs(units), settings.threshold)
        rewards = by_area(scores, _areas(boxes, vectors.device))
        if settings.reward == "shuffled":
            rewards = rewards[self._run.random("shuffle", number).permutation(settings.group).tolist()]
        return centred(rewards)

    def _rollout(self, step: int) -> list[tuple[int, Tensor, float]]:
        """This process's candidates that have something to teach: group, latents and reward."""
        run, settings, policy = self._run, self._settings, self._policy
        groups = settings.batch_size // settings.group
        wanted = [(step * groups + group, place) for group in range(groups) for place in range(settings.group)]
        latents: dict[tuple[int, int], Tensor] = {}
        videos: dict[tuple[int, int], Array] = {}
        found = []
        for number, members in groupby(run.share(wanted), key=lambda key: key[0]):
            condition = self._condition(number)
            keys = list(members)
            for start in range(0, len(keys), settings.micro_batch):
                part = keys[start : start + settings.micro_batch]
                seeds = [draw_seed(run.random("candidate", *key)) for key in part]
                sampled = policy.sample(condition.control, seeds, steps=settings.sampling_steps)
                latents |= dict(zip(part, sampled, strict=True))
                videos |= dict(zip(part, policy.decode(sampled, condition.control), strict=True))
            if (number, 0) in videos:
                boxes = self._judge.finder(videos[number, 0], condition.clip)
                found.append((number, at_most(boxes, settings.crops_per_clip, run.random("boxes", number))))
        taught, spreads = [], []
        boxes_of = {number: boxes for number, boxes in run.gather(found) if boxes}
        own = {number: [key for key in videos if key[0] == number] for number in boxes_of}
        vectors = run.gather(
            [
                (number, self._judge.vectors([videos[key] for key in keys], boxes_of[number]).cpu())
                for number, keys in own.items()
                if keys
            ]
        )
        for number, boxes in boxes_of.items():
            whole = torch.cat([part for owner, part in vectors if owner == number]).to(run.device)
            if (rewards := self._rewards(number, whole, boxes)) is not None:
                taught += [(number, latents[key], float(rewards[key[1]])) for key in own[number]]
                spreads.append(float(rewards.std()))
        run.log(step + 1, {"groups/ranked": len(spreads) / groups, "groups/reward_spread": sum(spreads) / groups})
        return taught

    def batches(self, step: int) -> Iterator[Batch]:
        settings = self._settings
        device = self._run.device
        with self._as(self._old), self._run.autocast():
            candidates = self._rollout(step)
        for number, members in groupby(candidates, key=lambda candidate: candidate[0]):
            # A group shares its noise. Its rewards are centred, so all but the candidates' differences then cancels.
            random = self._run.random("levels", number)
            draws = [(level, draw_seed(random)) for level in random.permutation(self._levels).tolist()]
            rows = [
                (latents, reward, *draw) for _, latents, reward in members for draw in draws[: settings.trained_steps]
            ]
            for start in range(0, len(rows), settings.micro_batch):
                clean, rewards, sigmas, seeds = zip(*rows[start : start + settings.micro_batch], strict=True)
                yield {
                    "clean": torch.stack(clean),
                    "control": self._condition(number).control,
                    "reward": torch.tensor(rewards, device=device),
                    "sigma": torch.tensor(sigmas, device=device),
                    "seed": torch.tensor(seeds),
                }

    def losses(self, batch: Batch) -> Tensor:
        policy = self._policy
        settings = self._settings
        clean = batch["clean"]
        sources = list(map(policy.noise, batch["seed"].tolist()))
        sigmas = batch["sigma"][:, None]
        frames = clean.shape[2]
        if policy.card.causal:
            pairs = zip(sigmas.expand(-1, frames), sources, strict=True)
            sigmas = torch.stack([flow.streamed(levels, frames, policy.card.chunk, source) for levels, source in pairs])
        noise = flow.noise_like(clean, sources)
        inputs = (flow.noised(clean, noise, sigmas), sigmas, batch["control"])
        with self._as(self._old):
            old = policy.velocity(*inputs)
        with self._as(self._sft):
            anchor = policy.velocity(*inputs) if settings.anchor_weight else old
        velocity = policy.velocity(*inputs)
        errors = nft_errors(velocity, old, noise - clean, batch["reward"], settings.beta)
        return flow.over_noisy_frames(errors + settings.anchor_weight * (velocity - anchor).square(), sigmas)

    def after_update(self, step: int) -> None:
        kept = min(self._settings.old_decay_rate * step, self._settings.old_decay_limit)
        for name, old in self._old.items():
            old.lerp_(self._weights[name].detach(), 1 - kept)

    def extra_state(self) -> Mapping[str, Tensor]:
        return self._old

    def _video(self, condition: RlCondition) -> Array:
        return self._policy.generate(condition.clip, _EVALUATION_SEED, steps=self._settings.sampling_steps)

    @cached_property
    def _baselines(self) -> list[tuple[int, Array, list[VehicleBox], Tensor]]:
        """For this process's conditions that show vehicles: the fine-tuned model's video, boxes and vectors."""
        baselines = []
        with self._as(self._sft):
            for index in self._run.share(range(len(self._conditions))):
                video = self._video(self._conditions[index])
                if boxes := self._judge.finder(video, self._conditions[index].clip):
                    baselines.append((index, video, boxes, self._judge.vectors([video], boxes)))
        return baselines

    def evaluate(self, step: int) -> Mapping[str, float]:
        run = self._run
        rows = []
        for index, baseline, boxes, before in self._baselines:
            condition = self._conditions[index]
            video = self._video(condition)
            chances = self._judge.heads.pairwise_logit(self._judge.vectors([video], boxes), before)[0].sigmoid()
            score = float(by_area(chances, _areas(boxes, run.device)))
            rows += [("preference", score), (f"preference_{condition.case}", score)]
            rows.append(("psnr_drawn_vehicles", vehicle_psnr(video, condition.clip)))
            if index < len(self._settings.cases):
                run.show(f"condition{index}", step, list(np.dstack([condition.clip.picture, baseline, video])))
        for clip in self._recorded:
            video = self._policy.generate(clip, _EVALUATION_SEED, steps=self._settings.sampling_steps)
            first = len(video) > 1  # the first of several frames is the reference
            rows.append(("psnr", psnr(video[first:], clip.recorded[first:])))
            boxes = [box for box in clip.boxes if box.frame >= first]
            rows += [("psnr_vehicles", psnr(box.cut(video), box.cut(clip.recorded))) for box in boxes]
        return run.means(rows)

    def export(self, folder: Path) -> None:
        self._policy.export(folder)


def _conditions(
    run: TrainingRun, settings: RlSettings, policy: TrainableGenerator, folders: Sequence[Path]
) -> list[RlCondition]:
    staged = []
    with progress_bar(run) as progress:
        for index in progress.track(run.share(range(settings.conditions)), description="staging corner cases"):
            case, clip = staged_condition(folders, settings, policy.card.conditioning, index)
            staged.append((case, replace(clip, inverse_depth=None)))
    return [RlCondition(case, clip, policy.clip_control(clip)) for case, clip in run.gather(staged)]


def train_rl(
    scenes: Iterable[str | os.PathLike[str] | Scene],
    output: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str],
    reward: str | os.PathLike[str],
    config: Config = None,
    steps: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a LoRA on the fine-tuned `model`, or continue the run in `output`, which `render --model` then loads."""
    folders = scene_folders(scenes)
    name = model_name(model)
    heads = Heads.load(reward)
    card = fine_tuned_card(name)
    cases = {"cases": _DRAWN_CASES} if card.conditioning == "rendered" else {}
    usual = {**cases, **_PRESETS[family_of(name, card.conditioning)], "size": card.size or PAPER_SIZE}
    preset = preset_for(Path(output), "rl", usual, overwrite=overwrite)
    settings = settle(RlSettings, config, preset=preset, steps=steps, seed=seed)
    footage = Footage(folders, settings, card.conditioning) if settings.held_out and settings.evaluation_clips else None
    check_trainable(name, output, Path(reward))
    digest = hashlib.sha256((Path(reward) / WEIGHTS_FILE).read_bytes()).hexdigest()[:12]
    inputs = run_inputs(name, folders) | {"reward_weights": digest}
    with open_run(output, "rl", settings, inputs, overwrite=overwrite) as run:
        backbone = Backbone(heads.card.backbone, side=heads.card.side, layers=heads.card.layers, device=run.device)
        with run.accelerator.local_main_process_first():  # one of them downloads
            judge = RewardJudge(VehicleFinder(settings.detector, str(run.device)), backbone, heads.to(run.device))
        policy = open_policy(run, name)
        policy.unfreeze("lora", rank=settings.lora_rank, alpha=settings.lora_alpha)
        recorded = (
            [held_out_clip(footage, each) for each in run.share(range(settings.evaluation_clips))] if footage else []
        )
        return fit(run, Rl(run, settings, policy, judge, _conditions(run, settings, policy, folders), recorded))

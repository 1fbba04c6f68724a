"""From a job to its list of runs. A run's id is a digest of all that decides its output, and of nothing else."""

import hashlib
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from reindrive.datasets.classes import MAPPABLE
from reindrive.datasets.export import EXPORTERS
from reindrive.datasets.splits import assign_splits, share_looks, unfilled
from reindrive.ego_vehicle import VehicleSpec
from reindrive.jobs import digests, inputs
from reindrive.jobs.inputs import PolicyInput, ScenarioInput, SceneInput
from reindrive.jobs.job import Job, ScenarioEntry, load_job
from reindrive.jobs.values import MAX_RUNS, Scalar, Values
from reindrive.rig import Rig, load_rig
from reindrive.spec import RunSpec
from reindrive_generator.registry import device_of
from reindrive_scenarios.openscenario.distributions import Distribution, read_distribution
from reindrive_scenarios.spec import REPLAY
from reindrive_scene.assets.variety import ALL_LOOKS, LookShare
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.support.yaml_files import load_yaml


class JobRun(NamedTuple):
    id: str
    scene: SceneInput
    scenario: ScenarioInput
    permutation: int | None
    parameters: Mapping[str, Scalar]
    shift: float
    ego_speed: float | None
    seed: int
    policy: PolicyInput | None
    """None for a dataset's clip."""
    policy_fault: str | None = None
    """Set once the policy has hung or crashed its worker in this run."""
    looks: LookShare = ALL_LOOKS
    """Of a clip's split."""

    def spec(self, settings: "WorkerSettings") -> RunSpec:
        varied = {
            "parameters": dict(self.parameters),
            "index": self.permutation,
            "shift": self.shift,
            "ego_speed": self.ego_speed,
            "seed": self.seed,
        }
        return settings.spec.model_copy(update=dict(self.scenario.spec) | varied)

    @property
    def title(self) -> str:
        details = [f"{name}={value}" for name, value in self.parameters.items()]
        if self.permutation is not None:
            values = _varied(self.scenario, self.permutation, self.seed)
            details.append(f"index {self.permutation}: {values}" if values else f"index {self.permutation}")
        varied = {"shift": self.shift or None, "ego_speed": self.ego_speed}
        details += [f"{name} {value:.10g}" for name, value in varied.items() if value is not None]
        if weather := self.scenario.spec.weather:
            details.append(str(weather.weather()) or "clear")
        details.append(f"seed {self.seed}")
        driver = f" with {self.policy.name}" if self.policy else ""
        return f"{self.scenario.name} on {self.scene.folder.name}{driver} ({', '.join(details)})"


def _varied(scenario: ScenarioInput, index: int, seed: int) -> str:
    distribution = _distribution(scenario.spec.source, scenario.digest, seed)
    return distribution.varied(index) if distribution and index < len(distribution) else ""


@lru_cache(256)
def _distribution(source: str, digest: str, seed: int) -> Distribution | None:
    """`digest` only keeps a changed file from the cache. One that cannot be read has runs that say so."""
    try:
        return read_distribution(Path(source), seed=seed) if source.lower().endswith(".xosc") else None
    except InputError:
        return None


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    """What every worker needs besides its runs."""

    job: Job
    base: Path
    spec: RunSpec
    """What all runs share."""
    rig: Rig
    clip_rig: Rig
    weights: str | None
    donors: Sequence[SceneInput]
    detector: str
    for_clips: Mapping[str, Any]
    for_episodes: Mapping[str, Any]
    """The settings that each kind of run depends on, with no paths. They go into its id and its run.json."""

    @property
    def device(self) -> str | None:
        """Where the generator's model runs, if a worker runs one."""
        return device_of(self.spec.generator, self.spec.generator_options)


@dataclass(frozen=True, kw_only=True)
class JobPlan:
    settings: WorkerSettings
    runs: list[JobRun]
    """Scene by scene, so that a worker seldom opens another."""
    splits: Mapping[str, str]
    """By log."""

    @property
    def dataset_notes(self) -> list[str]:
        job = self.settings.job
        notes = unfilled(job.splits, self.splits)
        if job.ignore is None and not self.settings.for_clips["ignore"] and any(run.scene.is_real for run in self.runs):
            notes.append("Far road users that the logs never labelled count as background. Add the detect extra.")
        return notes

    def with_splits(self, splits: Mapping[str, str]) -> "JobPlan":
        """Each clip takes its looks from its log's split, which shows in its id if it may have inserted actors."""
        job, runs = self.settings.job, []
        shares = share_looks(job.splits, splits)
        for run in self.runs:
            if run.policy or (looks := shares[splits[run.scene.log]]) == run.looks:
                runs.append(run)
                continue
            start, digest = run.id.rsplit("_", 1)
            change = _mark(run.looks) ^ _mark(looks) if job.scatter or run.scenario.spec.source != REPLAY else 0
            runs.append(run._replace(id=f"{start}_{int(digest, 16) ^ change:016x}", looks=looks))
        return replace(self, runs=runs, splits=splits)

    def shard(self, index: int, count: int) -> list[JobRun]:
        """Every `count`th run. Ids start with the scene, the scenario and the policy, so shards are alike."""
        if not 0 <= index < count:
            raise InputError(f"there is no shard {index} of {count}: they count from 0, so I must be less than N")
        return sorted(self.runs, key=lambda run: run.id)[index::count]


@lru_cache
def _mark(looks: LookShare) -> int:
    return 0 if looks == ALL_LOOKS else int(digests.of_value(looks), 16)


def plan_job(job: Job | str | os.PathLike[str]) -> JobPlan:
    """Check a job and list its runs. The paths in a `Job` that has no file start from the working folder."""
    if isinstance(job, Job):
        return _plan(job, Path.cwd())
    loaded = load_job(job)
    try:
        return _plan(loaded, Path(job).absolute().parent)
    except InputError as error:
        raise InputError(f"{job}: {error}") from None


def _plan(job: Job, base: Path) -> JobPlan:
    rig = job.rig if isinstance(job.rig, Rig) else load_rig(job.rig, folder=base)
    scenes = inputs.find_scenes(job.scenes, base, rig)
    settings = _settings(job, base, rig, scenes)
    scenarios = [(entry, *found) for entry in job.scenarios for found in inputs.find_scenarios(entry, base)]
    known = [*MAPPABLE, *sorted({name for _, scenario, _ in scenarios for name in scenario.own_classes})]
    for name in job.classes:
        if name not in known:
            raise InputError(f"classes: unknown name {name!r}. {suggestion(name, known)}")
    policies = inputs.find_policies(job, base) if job.policies else []
    drivers: list[PolicyInput | None] = [None, *policies] if job.formats else [*policies]
    cases = sum(len(chosen) * math.prod(each.count for each in _axes(job, entry)) for entry, _, chosen in scenarios)
    if (count := cases * len(scenes) * job.seeds.count * len(drivers)) > MAX_RUNS:
        shown = f"{count:,}" if count < 10**18 else "countless"
        raise InputError(f"it has {shown} runs, and the limit is {MAX_RUNS:,}. Give large distributions a `sample`")
    kinds = [digests.of_value([settings.for_episodes, each.digest] if each else settings.for_clips) for each in drivers]
    seeds = [int(float(str(seed))) for seed in job.seeds.swept()]
    runs: dict[str, JobRun] = {}
    for scene, (entry, scenario, permutations) in itertools.product(scenes, scenarios):
        names = (scene.log[-30:], scenario.name)
        starts = ["_".join(map(_slug, (*names, each.name) if each else names)) for each in drivers]
        for case in _cases(job, entry, f"{scene.log}/{scenario.name}", permutations, seeds):
            text = repr((scene.digest, scenario.name, scenario.digest, case))
            for driver, start, kind in zip(drivers, starts, kinds, strict=True):
                name = f"{start}_{hashlib.blake2b((text + kind).encode(), digest_size=8).hexdigest()}"
                runs[name] = JobRun(name, scene, scenario, *case, driver)
    plan = JobPlan(settings=settings, runs=list(runs.values()), splits={})
    return plan.with_splits(_splits(job, scenes, settings.donors)) if job.formats else plan


def _axes(job: Job, entry: ScenarioEntry) -> list[Values]:
    speeds = [entry.ego_speed] if entry.ego_speed else []
    return [*(entry.parameters[name] for name in sorted(entry.parameters)), entry.shift or job.shift, *speeds]


def _cases(
    job: Job, entry: ScenarioEntry, pair: str, permutations: Sequence[int | None], seeds: list[int]
) -> Iterator[tuple[int | None, dict[str, Scalar], float, float | None, int]]:
    """A drawn value depends on the pair's names, the seed and its own name, so policies and sweeps share it."""
    names = sorted(entry.parameters)
    keys = [*(f"parameters.{name}" for name in names), "shift", "ego_speed"]
    swept = [axis.swept() for axis in _axes(job, entry)]
    for permutation, *point, seed in itertools.product(permutations, *swept, seeds):
        values: list[Any] = [
            value.draw(f"{pair}/{seed}/{key}") if isinstance(value, Values) else value
            for key, value in zip(keys, point, strict=False)
        ]
        speed = max(float(values[-1]), 0.0) if entry.ego_speed else None
        yield permutation, dict(zip(names, values, strict=False)), float(values[len(names)]) + 0.0, speed, seed  # type: ignore[misc]


def _settings(job: Job, base: Path, rig: Rig, scenes: Sequence[SceneInput]) -> WorkerSettings:
    clip_rig = rig
    if any(EXPORTERS[name].needs_lidar for name in job.formats):
        # These formats have no place for a lens's distortion either.
        clip_rig = rig.with_lidar().without_distortion()
    vehicle = job.vehicle
    if isinstance(vehicle, str):
        vehicle = load_yaml(base / os.path.expanduser(vehicle), VehicleSpec)
    # Left out while they have their defaults, which keeps the ids of stored runs.
    judging: dict[str, Any] = {"vehicle": vehicle.model_dump(exclude_defaults=True), "criteria": job.criteria}
    judging |= {"allow_unseen": sorted(job.allow_unseen), "warm_up": job.warm_up}
    judging = {key: value for key, value in judging.items() if value not in (None, [], {})}
    generator = inputs.find_generator(job, base)
    donors = inputs.find_scenes(job.donors, base)
    detector, surveys = inputs.find_detector(job, base, scenes) if job.formats else ("", False)
    detector_name = (
        f"{Path(detector).name} {digests.of_files([Path(detector)])}" if os.path.isabs(detector) else detector
    )
    shared = {
        "reindrive": version("reindrivegen"),
        "generator": generator.label,
        "generator_options": generator.identity,
        "donors": [donor.digest for donor in donors],
        "fps": job.fps,
    }
    for_clips: dict[str, Any] = {
        "rig": _described(clip_rig),
        "images": job.image_format,
        "channels": sorted(set(map(str, job.channels))),
        "ignore": detector_name if surveys else None,
        "check": detector_name if job.check else None,
    }
    if job.scatter:  # Left out otherwise, which keeps the ids of stored runs.
        for_clips["scatter"] = {name: entry.model_dump(mode="json") for name, entry in job.scatter.items()}
    return WorkerSettings(
        job=job,
        base=base,
        spec=RunSpec(
            rig=rig,
            fps=job.fps,
            vehicle=vehicle,
            criteria=job.criteria,
            allow_unseen=job.allow_unseen,
            warm_up=job.warm_up,
            generator=generator.source,
            generator_options=generator.options,
            donors=tuple(str(donor.folder) for donor in donors),
        ),
        rig=rig,
        clip_rig=clip_rig,
        weights=generator.weights,
        donors=donors,
        detector=detector,
        for_clips=shared | for_clips,
        for_episodes=shared | {"rig": _described(rig), "video": job.video} | judging,
    )


def _described(rig: Rig) -> dict[str, Any]:
    """The cameras' order matters, which a digest of a mapping would not see."""
    described = rig.model_dump(mode="json", exclude_defaults=True)
    return described | {"cameras": [list(camera) for camera in described.get("cameras", {}).items()]}


def _splits(job: Job, scenes: Sequence[SceneInput], donors: Sequence[SceneInput]) -> dict[str, str]:
    folders = Counter(scene.folder.name for scene in scenes)
    names = {scene.folder.name: scene.log for scene in scenes if folders[scene.folder.name] == 1}
    names |= {scene.log: scene.log for scene in scenes}
    splits = assign_splits(names, job.splits)
    for donor in donors:
        if donor.log in splits and len(set(splits.values())) > 1:
            raise InputError(
                f"the donor {donor.folder.name} is from a log in {splits[donor.log]}, so its vehicles would leak into "
                "the other splits. Take donors from logs that are not among the scenes"
            )
    return splits


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "x"

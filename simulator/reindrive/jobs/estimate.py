"""The dry run: what a job would do, found by staging a spread of its runs and rendering a little."""

import itertools
import os
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from reindrive.datasets.classes import ClassMap
from reindrive.datasets.clips import StoredClip
from reindrive.datasets.export import CARD, export
from reindrive.datasets.preview import PREVIEW
from reindrive.jobs.folder import JobFolder
from reindrive.jobs.inputs import working_in
from reindrive.jobs.job import Job
from reindrive.jobs.local import usual_workers
from reindrive.jobs.plan import JobPlan, JobRun, plan_job
from reindrive.jobs.worker import Worker
from reindrive.machine import core_count
from reindrive.simulator import sensors_on
from reindrive.status import NOT_APPLICABLE, reason_of
from reindrive_generator.registry import kind_of
from reindrive_scenarios.staging import Staging
from reindrive_scene.support.errors import InputError
from reindrive_scene.views import View

FIRST_LOOK_SECONDS = 15.0
"""For staging one run of each pair."""
SECOND_LOOK_SECONDS = 3.0
_TIMED_FRAMES = 4


@dataclass(kw_only=True)
class Pair:
    """The runs of one scenario on one scene, for clips or for policies."""

    scene: str
    scenario: str
    closed_loop: bool
    runs: int
    checked: int = 0
    refused: int = 0
    errors: int = 0
    reason: str | None = None
    """For the first run that does not fit or that fails."""


@dataclass(frozen=True, kw_only=True)
class Estimate:
    runs: int
    finished: int
    pairs: list[Pair]
    """Of the runs that are still to do, as are the time and the space."""
    workers: int
    seconds: float | None
    bytes: int | None
    free_bytes: int
    notes: list[str]

    @property
    def text(self) -> str:
        finished = f", of which {self.finished} are finished" if self.finished else ""
        lines = [f"{counted(self.runs, 'run')}{finished}."]
        checked = sum(pair.checked for pair in self.pairs)
        total = self.runs - self.finished
        if checked < total:
            pairs = f"{sum(pair.checked > 0 for pair in self.pairs)} of {len(self.pairs)} pairs of scene and scenario"
            lines.append(f"Staged {checked} of them, from {pairs}. --thorough stages them all.")
        for pair in (pair for pair in self.pairs if pair.reason):
            verdict = "gives an error on" if pair.errors else "does not fit"
            where = f"{pair.scene} in closed loop" if pair.closed_loop else pair.scene
            share = f"{pair.errors or pair.refused} of {pair.checked} staged"
            lines.append(f"{pair.scenario} {verdict} {where} ({share}): {pair.reason}")
        if checked and not any(pair.reason for pair in self.pairs):
            lines.append("Every run that was staged fits.")
        if self.seconds is not None and self.bytes is not None:
            lines.append(f"Time: about {spoken_duration(self.seconds)} on this machine, with {self.workers} worker(s).")
            lines.append(f"Disk: about {_spoken_size(self.bytes)}, of {_spoken_size(self.free_bytes)} free.")
        return "\n".join([*lines, *self.notes])


@dataclass
class _Tally:
    """What staging has shown of a pair."""

    pair: Pair
    runs: list[JobRun]
    seconds: list[float] = field(default_factory=list)
    work: list[float] = field(default_factory=list)
    """Pixels to render in each run that was staged; zero for one that will not be rendered."""


def dry_run(
    job: Job | JobPlan | str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    shard: tuple[int, int] | None = None,
    thorough: bool = False,
) -> Estimate:
    """Count a job's runs, find those that do not fit, and time a sample. Nothing is written to `output`."""
    plan = job if isinstance(job, JobPlan) else plan_job(job)
    runs = plan.shard(*shard) if shard else plan.runs
    notes = plan.dataset_notes if plan.settings.job.formats else []
    finished = set()
    if output is not None:
        folder = JobFolder(output)
        folder.check()
        finished = folder.finished()
        try:
            folder.refuse_foreign(plan)
        except InputError as error:
            notes.append(str(error))
    missing = [run for run in runs if run.id not in finished]
    groups = defaultdict(list)
    for run in missing:
        groups[run.scene.folder, run.scenario.name, run.scenario.digest, bool(run.policy)].append(run)
    tallies = [
        _Tally(Pair(scene=scene.name, scenario=name, closed_loop=closed_loop, runs=len(own)), own)
        for (scene, name, _, closed_loop), own in groups.items()
    ]
    workers = workers or usual_workers(plan.settings)
    with (
        tempfile.TemporaryDirectory() as scratch,
        working_in(plan.settings.base),
        closing(Worker(plan.settings, Path(scratch), surveys=False)) as worker,
    ):
        trial = _RunSampler(plan, worker, Path(scratch), min(workers, max(len(missing), 1)))
        (trial.stage_all if thorough else trial.stage_a_spread)(tallies)
        try:
            seconds, size = trial.totals(tallies)
        except InputError as error:
            seconds, size = None, None
            notes.append(f"Time and disk are not known, as no run could be tried here: {error}")
    if trial.unseen:
        notes.append(
            f"Under `min_observed` of what {', '.join(trial.unseen)} saw was ever recorded, in every frame that was "
            "tried. Such images are left out, and are blank in nuScenes' samples."
        )
    if trial.survey_seconds and seconds is not None:
        notes.append(
            f"About {spoken_duration(trial.survey_seconds)} of that time is the detector's search of recorded images "
            "for unlabelled road users, which later jobs do not repeat."
        )
    place = Path(output or ".").absolute()
    return Estimate(
        runs=len(runs),
        finished=len(runs) - len(missing),
        pairs=[tally.pair for tally in tallies],
        workers=workers,
        seconds=seconds,
        bytes=size,
        free_bytes=shutil.disk_usage(next(each for each in (place, *place.parents) if each.exists())).free,
        notes=notes,
    )


class _RunSampler:
    def __init__(self, plan: JobPlan, worker: Worker, scratch: Path, workers: int) -> None:
        self._settings = plan.settings
        self._worker = worker
        self._scratch = scratch
        self._workers = workers
        self._samples: dict[bool, tuple[JobRun, Staging]] = {}
        self._is_plain_generator = not (plan.settings.device or kind_of(plan.settings.spec.generator).is_remote)
        self._has_remote_policy = any(run.policy.is_remote for run in plan.runs if run.policy)
        self._unsurveyed: dict[Path, int] = {}
        """By scene, the recorded images that the detector has yet to search."""
        self._unsurveyed_view: View | None = None
        self.survey_seconds = 0.0
        self.unseen: list[str] = []
        """The cameras whose images would all be left out."""

    def stage_a_spread(self, tallies: Sequence[_Tally]) -> None:
        """One run of each pair, and then more of each in turn, until the time is up."""
        deadline = time.thread_time() + FIRST_LOOK_SECONDS
        for turn in itertools.count():
            if not (tallies := [tally for tally in tallies if turn < len(tally.runs)]):
                return
            if turn == 1:
                deadline = time.thread_time() + SECOND_LOOK_SECONDS
            for tally in tallies:
                # A large prime strides through the runs, so that the first few are far apart.
                self._stage(tally, tally.runs[turn * 2_147_483_647 % len(tally.runs)])
                if time.thread_time() > deadline:
                    return

    def stage_all(self, tallies: Sequence[_Tally]) -> None:
        for tally in tallies:
            for run in tally.runs:
                self._stage(tally, run)

    def totals(self, tallies: Sequence[_Tally]) -> tuple[float, int]:
        """Seconds and bytes. Pairs that were not staged are taken to be like those that were."""
        staged = [tally for tally in tallies if tally.pair.checked]
        if not staged:
            return 0.0, 0
        work: Counter[str] = Counter()
        policies = {}
        for tally in staged:
            for name, runs in itertools.groupby(sorted(tally.runs, key=_policy_name), _policy_name):
                policies[name] = (own := list(runs))[0].policy
                work[name] += round(fmean(tally.work) * len(own))
        # The first staging on a scene also surveys its street.
        seconds = sum(fmean(each.seconds[1:] or each.seconds) * each.pair.runs for each in staged) / self._cores
        size = 0.0
        for name, pixels in (+work).items():
            run, staging = self._samples[bool(name)]
            measured = (
                self._time_episode(run._replace(policy=policies[name]), staging)
                if name
                else self._time_clip(run, staging)
            )
            seconds = seconds + measured[0] * pixels
            size = size + measured[1] * pixels
        scale = sum(tally.pair.runs for tally in tallies) / sum(tally.pair.runs for tally in staged)
        self.survey_seconds = self._time_survey(len({each.runs[0].scene.folder for each in tallies}))
        return seconds * scale + self.survey_seconds, round(size * scale)

    @property
    def _cores(self) -> int:
        return min(core_count(), self._workers)

    def _stage(self, tally: _Tally, run: JobRun) -> None:
        pair = tally.pair
        start = time.thread_time()
        work = 0.0
        try:
            staging = self._worker.stage(run)
            work = self._pixels(run, staging) * len(self._worker.states(run, staging))
            self._samples.setdefault(pair.closed_loop, (run, staging))
            if not pair.closed_loop and run.scene.folder not in self._unsurveyed:
                views = self._worker.left_to_survey(run)
                self._unsurveyed[run.scene.folder] = len(views)
                self._unsurveyed_view = views[0] if views else self._unsurveyed_view
        except NOT_APPLICABLE as error:
            pair.reason = pair.reason or reason_of(error)
            pair.refused += 1
        except InputError as error:
            pair.reason = pair.reason if pair.errors else reason_of(error)
            pair.errors += 1
        pair.checked += 1
        tally.seconds.append(time.thread_time() - start)
        tally.work.append(work)

    def _pixels(self, run: JobRun, staging: Staging) -> int:
        spec = self._settings.spec
        if run.policy:
            from reindrive.driving.protocols import defaults_of

            spec = defaults_of(run.policy.spec).applied_to(spec)
        cameras = sensors_on(staging.scene, spec, main_only=bool(run.policy)).cameras
        return sum(camera.width * camera.height for camera in cameras)

    def _time_clip(self, run: JobRun, staging: Staging) -> tuple[float, float]:
        """Seconds and bytes for each pixel."""
        settings = self._settings
        states = self._worker.states(run, staging)
        if self._is_plain_generator:  # A video model takes as long for a few frames as for a whole clip.
            middle = max(len(states) // 2 - _TIMED_FRAMES, 1)
            self._worker.write_clip(run, staging, states[middle - 1 : middle], self._new_folder())
            states = states[min(middle, len(states) - 1) :][:_TIMED_FRAMES]
        self._worker.generator  # noqa: B018 - loads it before the clock starts
        folder, start = self._new_folder(), self._clock()
        self._worker.write_clip(run, staging, states, folder)
        seconds = self._clock() - start
        pixels = self._pixels(run, staging) * len(states)
        record = dict(self._worker.record(run))
        clip = StoredClip(
            folder=folder,
            run=record,
            scene_folder=run.scene.folder,
            split="all",
            min_observed=0,
            classes=ClassMap(own=staging.own_classes),
        )
        export(folder, [clip], set(settings.job.formats), ["all"], clip.classes)
        self.unseen = [
            camera.name
            for camera in clip.cameras
            if all(
                each["images"][camera.name]["observed"] < settings.job.min_observed for each in clip.labels["frames"]
            )
        ]
        return seconds / pixels, _size(folder) / pixels

    def _time_survey(self, scenes: int) -> float:
        """Each worker loads the detector, and they share the images out."""
        if self._unsurveyed_view is None:
            return 0.0
        start = time.thread_time()
        detector = self._worker.detector
        loading, image = time.thread_time() - start, self._unsurveyed_view.image()
        detector.detect(image)  # The first call is slower than the rest.
        start = time.process_time()
        detector.detect(image)
        return loading + (time.process_time() - start) / core_count() * fmean(self._unsurveyed.values()) * scenes

    def _time_episode(self, run: JobRun, staging: Staging) -> tuple[float, float]:
        self._worker.warm_up(run, staging)
        folder, start = self._new_folder(), self._clock()
        self._worker.write_episode(run, staging, folder)
        pixels = self._pixels(run, staging) * len(self._worker.states(run, staging))
        return (self._clock() - start) / pixels, _size(folder) / pixels

    def _clock(self) -> float:
        """Runs on the CPU share the cores, and those that wait for a GPU or a server overlap."""
        if self._is_plain_generator and not self._has_remote_policy:
            return time.process_time() / core_count()
        return time.monotonic() / self._workers

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))


def _policy_name(run: JobRun) -> str:
    return run.policy.name if run.policy else ""


def _size(folder: Path) -> int:
    """Of what grows with the frames: a card or a map is written once, and a linked file takes its space once."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.parent.name != "maps"]
    files = [path for path in files if path.name not in (CARD, PREVIEW)]
    return sum({path.stat().st_ino: path.stat().st_size for path in files}.values())


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def spoken_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def _spoken_size(size: int) -> str:
    unit, scale = next((each for each in (("TB", 1e12), ("GB", 1e9)) if size >= each[1]), ("MB", 1e6))
    return f"{size / scale:.1f} {unit}"

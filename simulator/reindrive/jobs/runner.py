"""Running a job, or what is missing of it."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reindrive.jobs import cluster
from reindrive.jobs.collect import collect
from reindrive.jobs.dispatch import Dispatcher
from reindrive.jobs.estimate import counted, spoken_duration
from reindrive.jobs.folder import JobFolder
from reindrive.jobs.job import Job
from reindrive.jobs.kept_splits import keeping_splits, remember_splits
from reindrive.jobs.local import LocalPool
from reindrive.jobs.plan import JobPlan, JobRun, plan_job
from reindrive.jobs.worker import Reply
from reindrive.status import Status
from reindrive_generator.registry import kind_of
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import NO_ROOM

Report = Callable[[str], object]

_SURVEY_NOTE = (
    "A detector first searches each scene's recorded images for unlabelled road users. The first time, that downloads "
    "its weights and takes minutes on a CPU. `ignore: geometry` does without it."
)


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Of the runs that were asked for: the job's, or one shard's."""

    runs: int
    new: int
    """Those that this call finished. The others were there already, or ended in an error."""
    refused: list[tuple[str, str]]
    """The title of each run that does not fit, and the reason."""
    errors: list[tuple[str, str]]
    collected: Mapping[str, Any] | None
    """What summary.json holds, or None while other shards have runs to do."""


def run_job(
    job: Job | JobPlan | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    workers: int | None = None,
    shard: tuple[int, int] | None = None,
    ray: str | None = None,
    prune: bool = False,
    overwrite: bool = False,
    progress: Report = lambda text: None,
    warn: Report = lambda text: None,
) -> Summary:
    """Do the runs that `output` lacks, and then write the job's datasets and results.

    `shard` is an index, from 0, and a count; the last shard to end writes the datasets and results. `ray` is the
    address of a running cluster. Output of another job is refused, unless `prune` deletes what differs or `overwrite`
    deletes it all. `warn` is told of each error as it happens, and of a long wait that the job did not ask for.
    """
    if workers is not None and workers < 1:
        raise InputError(f"there must be at least one worker, not {workers}")
    if shard and (prune or overwrite):
        raise InputError("a shard cannot --prune or --overwrite, as it would delete under the others. Use a new folder")
    plan = job if isinstance(job, JobPlan) else plan_job(job)
    plan = keeping_splits(plan, Path(output))
    runs = plan.shard(*shard) if shard else plan.runs
    folder = JobFolder(output)
    folder.check()
    try:
        with contextlib.ExitStack() as stack:
            if ray is not None:
                stack.enter_context(cluster.connected(ray))
            if not stack.enter_context(folder.locked(shared=bool(shard))):
                raise InputError(f"{folder.path}: another batch is writing to it")
            if not (prune or overwrite):
                folder.refuse_foreign(plan)
            if not shard:
                remember_splits(plan, folder.path)
                folder.remove(folder.everything() if overwrite else folder.foreign(plan))
            new = _do(plan, runs, folder, workers, ray is not None, progress, warn)
            progress("Collecting the runs")
            collected = None if shard else collect(plan, folder)
        if shard:
            collected = _collect_if_last(plan, folder)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        kept = f"The {len(folder.finished())} finished runs are kept"
        raise InputError(
            f"{folder.path}: the disk is full. {kept}. Make room, and run the same command again"
        ) from None
    finished = folder.finished()
    records = ((run, folder.record(run.id)) for run in runs if run.id in finished)
    return Summary(
        runs=len(runs),
        new=new,
        refused=[(run.title, record["reason"]) for run, record in records if record["status"] == Status.REFUSED],
        errors=[(run.title, folder.failure(run.id)) for run in runs if run.id not in finished],
        collected=collected,
    )


def _do(
    plan: JobPlan,
    runs: Sequence[JobRun],
    folder: JobFolder,
    workers: int | None,
    on_ray: bool,
    progress: Report,
    warn: Report,
) -> int:
    finished = folder.finished()
    missing = [run for run in runs if run.id not in finished]
    if not missing:
        return 0
    folder.check_outputs()  # They will be replaced, which is better refused now than after the last run.
    if plan.settings.job.ignore is None and plan.settings.for_clips["ignore"]:
        warn(_SURVEY_NOTE)
    counts: Counter[object] = Counter()
    start = time.monotonic()

    def on_result(run: JobRun, reply: Reply) -> None:
        counts[reply.kind] += 1
        if reply.kind is Status.ERROR:
            warn(f"{run.title}: error: {reply.text}")
        left = len(missing) - counts.total()
        remaining = spoken_duration((time.monotonic() - start) / counts.total() * left)
        errors = counted(counts[Status.ERROR], "error")
        progress(f"{len(runs) - left} of {len(runs)} runs, {errors}, about {remaining} left")

    # A local generator's name may hold paths, and its weights are in the runs' ids already.
    earlier = next((run.id for run in plan.runs if run.id in finished), None)
    is_remote = kind_of(plan.settings.spec.generator).is_remote
    generator = folder.record(earlier)["generator"] if earlier and is_remote else None
    with folder.scratch() as scratch:
        kind = cluster.RayPool if on_ray else LocalPool
        pool = kind(plan.settings, scratch, workers=workers, runs=len(missing))
        progress(f"{len(missing)} of {len(runs)} runs to do, on {counted(pool.size, 'worker')}")
        timeout = plan.settings.job.timeout
        Dispatcher(pool, folder, scratch, generator=generator, timeout=timeout, on_result=on_result).do(missing)
    return counts.total() - counts[Status.ERROR]


def _collect_if_last(plan: JobPlan, folder: JobFolder) -> dict[str, Any] | None:
    """A shard that still holds the folder will try again when it ends."""
    with folder.locked(shared=False) as is_alone:
        if not is_alone or {run.id for run in plan.runs} - folder.finished() - folder.failed():
            return None
        folder.refuse_foreign(plan)
        remember_splits(plan, folder.path)
        folder.remove(folder.foreign(plan))
        return collect(plan, folder)

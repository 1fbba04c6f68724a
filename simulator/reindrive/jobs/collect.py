"""Once every run has been tried: the datasets, the policies' results and summary.json."""

from collections import Counter
from pathlib import Path
from typing import Any

from reindrive.datasets.classes import ClassMap
from reindrive.datasets.clips import StoredClip
from reindrive.datasets.export import export
from reindrive.jobs import digests
from reindrive.jobs.folder import FORMAT_VERSION, RESULTS, SUMMARY, JobFolder
from reindrive.jobs.plan import JobPlan
from reindrive.status import Status
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.inventory import differences


def collect(plan: JobPlan, folder: JobFolder) -> dict[str, Any]:
    """Returns the summary, which is written last. If it stands already for the same runs, nothing is written."""
    job, finished = plan.settings.job, folder.finished()
    folder.tidy(plan)
    entries = []
    for run in plan.runs:
        record = (
            folder.record(run.id) if run.id in finished else {"status": Status.ERROR, "reason": folder.failure(run.id)}
        )
        entries.append({"id": run.id, "run": run.title, "status": record["status"], "reason": record["reason"]})
    formats = sorted(set(job.formats))
    # The classes' order gives their numbers.
    settings = [list(job.splits), plan.splits, job.min_observed, *([list(job.classes.items())] if formats else [])]
    digest = digests.of_value([entries, formats, *settings])
    has_results = not job.policies or all((folder.path / name).exists() for name in RESULTS)
    earlier = folder.summary()
    if earlier.get("digest") == digest and has_results and all(_is_whole(folder.path / name) for name in formats):
        return earlier

    (folder.path / SUMMARY).unlink(missing_ok=True)
    counts = Counter(entry["status"] for entry in entries)
    summary: dict[str, Any] = {"format_version": FORMAT_VERSION, "digest": digest}
    summary |= {status.value: counts[status] for status in (Status.DONE, Status.REFUSED, Status.ERROR)}
    summary["dataset"] = _export(plan, folder, entries, formats) if formats else None
    with folder.writing_results():
        summary["policies"] = _write_results(plan, folder, entries) if job.policies else None
    folder.write_summary(summary := summary | {"runs": entries})
    return summary


def _is_whole(dataset: Path) -> bool:
    """One that has lost files can be written again. A changed file may be damage, or may be the user's correction."""
    found = differences(dataset)
    if found.changed:
        raise InputError(
            f"{dataset / found.changed[0]}: is damaged or edited. Delete it, or move it away if the edit is yours, and "
            "run the job again to restore it"
        )
    return dataset.exists() and not found.missing


def _undamaged(run: Path) -> Path:
    """Its images are linked into the datasets unread, and share whatever has happened to their links there."""
    found = differences(run)
    for name in (*found.changed, *found.missing):
        if not name.endswith(".json"):
            raise InputError(f"{run / name}: missing or damaged. Delete {run}, and run the job again")
    return run


def _export(plan: JobPlan, folder: JobFolder, entries: list[dict[str, Any]], formats: list[str]) -> dict[str, Any]:
    job = plan.settings.job
    done = [run for run, entry in zip(plan.runs, entries, strict=True) if entry["status"] == Status.DONE]
    own = (pair for run in done for pair in folder.record(run.id).get("own_classes", ()))
    classes = ClassMap(job.classes, own)
    clips = (
        StoredClip(
            folder=_undamaged(folder.runs / run.id),
            run=folder.record(run.id),
            scene_folder=run.scene.folder,
            split=plan.splits[run.scene.log],
            min_observed=job.min_observed,
            classes=classes,
        )
        for run in done
        if not run.policy
    )
    counts = export(folder.path, clips, formats, list(job.splits), classes)
    return counts | {"notes": plan.dataset_notes}


def _write_results(plan: JobPlan, folder: JobFolder, entries: list[dict[str, Any]]) -> dict[str, dict[str, int]]:
    """Returns how many of each policy's episodes had each outcome."""
    from reindrive.driving import NotRun, write_results

    episodes, not_run = [], []
    for run, entry in zip(plan.runs, entries, strict=True):
        if run.policy and entry["status"] == Status.DONE:
            episodes.append(folder.runs / run.id)
        elif run.policy:
            why = {"scenario": run.scenario.name, "reason": entry["reason"], "status": Status(entry["status"])}
            not_run.append(NotRun(scene=run.scene.log, spec=run.spec(plan.settings), policy=run.policy.name, **why))
    outcomes: dict[str, Counter[str]] = {}
    for episode in write_results(folder.path, episodes, not_run=not_run)["episodes"]:
        outcomes.setdefault(episode["policy"], Counter())[episode["status"]] += 1
    return {policy: dict(sorted(counts.items())) for policy, counts in outcomes.items()}

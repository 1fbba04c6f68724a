"""Keeping the splits of a dataset that release 0.1.0 wrote, as it divided the logs by another rule."""

import json
from pathlib import Path

from typing_extensions import TypedDict

from reindrive.jobs import digests
from reindrive.jobs.plan import JobPlan
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.stored import read_stored, write_stored

_FILE = ".splits.json"


class _Kept(TypedDict):
    format_version: int
    shares: str
    """A digest of the job's shares. Whoever changes them means the logs to move."""
    logs: dict[str, str]


def keeping_splits(plan: JobPlan, folder: Path) -> JobPlan:
    """The plan, with each log that the job does not list in the split that it has had in this folder."""
    if not plan.settings.job.formats:
        return plan
    shares, kept = _shares(plan), _kept(plan, folder)
    if kept["shares"] != digests.of_value(shares):
        return plan
    own = {log: split for log, split in kept["logs"].items() if split in shares and plan.splits.get(log) in shares}
    return plan.with_splits({**plan.splits, **own})


def remember_splits(plan: JobPlan, folder: Path) -> None:
    """Before the datasets that tell them are replaced."""
    if plan.settings.job.formats and not (folder / _FILE).exists():
        write_stored(folder / _FILE, _kept(plan, folder))


def _shares(plan: JobPlan) -> dict[str, float]:
    return {split: share for split, share in plan.settings.job.splits.items() if not isinstance(share, list)}


def _kept(plan: JobPlan, folder: Path) -> _Kept:
    if (folder / _FILE).exists():
        return read_stored(folder / _FILE, _Kept, newest=1, remedy="Delete it")
    return _Kept(format_version=1, shares=digests.of_value(_shares(plan)), logs=_exported_splits(folder))


def _exported_splits(folder: Path) -> dict[str, str]:
    for path in (folder / "kitti/samples.jsonl", folder / "nuscenes/samples.jsonl", folder / "coco/annotations.json"):
        if path.is_file():
            try:
                with path.open("rb") as file:
                    samples = json.load(file)["images"] if path.suffix == ".json" else map(json.loads, file)
                    return {sample["scene"]: sample["split"] for sample in samples}
            except (ValueError, KeyError) as error:
                raise InputError(f"{path}: is damaged. Delete it, and run the job again to restore it") from error
    return {}

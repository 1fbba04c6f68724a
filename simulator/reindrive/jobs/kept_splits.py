"""Keeping the splits of a dataset that release 0.1.0 wrote, as it divided the logs by another rule."""

import json
from dataclasses import replace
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
    job = plan.settings.job
    if not job.formats:
        return plan
    shares = {split: share for split, share in job.splits.items() if not isinstance(share, list)}
    if not (folder / _FILE).exists():
        first = _Kept(format_version=1, shares=digests.of_value(shares), logs=_exported_splits(folder))
        write_stored(folder / _FILE, first)
    kept = read_stored(folder / _FILE, _Kept, newest=1, remedy="Delete it")
    if kept["shares"] != digests.of_value(shares):
        return plan
    own = {log: split for log, split in kept["logs"].items() if split in shares and plan.splits.get(log) in shares}
    return replace(plan, splits={**plan.splits, **own})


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

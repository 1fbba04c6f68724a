"""A job's output folder. A run exists once its folder has been renamed into `runs`, and never in part."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reindrive.jobs.job import FORMATS
from reindrive.jobs.plan import JobPlan
from reindrive.status import Status
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import check_holds_only_ours, new_file

FORMAT_VERSION = 1
MARKER = "batch.json"
SUMMARY = "summary.json"
RUN_FILE = "run.json"
RESULTS = ("results.json", "junit.xml", "report.html")
_LEFTOVERS = (".partial-", ".replaced-")


class JobFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.runs, self.failures = self.path / "runs", self.path / "failed"

    def check(self) -> None:
        """Refuse a folder that is neither new, empty, nor a job's."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: is a file, and the output is a folder")
        names = set(_names(self.path)) - {"lost+found"}
        if names and MARKER not in names:
            raise InputError(
                f"{self.path}: already holds other files (it has no {MARKER}). Choose a new or empty folder"
            )
        if names and (self.path / MARKER).read_text(errors="replace") not in ("", _marker_text()):
            raise InputError(f"{self.path}: was written in another format than {FORMAT_VERSION}. Choose another folder")

    @contextmanager
    def locked(self, *, shared: bool) -> Iterator[bool]:
        """Shards hold the folder together. Yields whether it could be had; a shard waits until it can."""
        self.path.mkdir(parents=True, exist_ok=True)
        with open(os.open(self.path / MARKER, os.O_RDWR | os.O_CREAT, 0o666), "r+") as marker:
            try:
                fcntl.flock(marker, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
                return
            except OSError as error:
                raise InputError(f"{self.path}: its file system cannot lock files ({error.strerror})") from error
            if not marker.read():
                os.pwrite(marker.fileno(), _marker_text().encode(), 0)
            if not shared:
                for name in _names(self.path):
                    if name.startswith(_LEFTOVERS):
                        _delete(self.path / name)
            yield True

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = self.path / f".partial-{secrets.token_hex(8)}"
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def finished(self) -> set[str]:
        return {name for name in _names(self.runs) if not name.startswith(".")}

    def failed(self) -> set[str]:
        return {name.removesuffix(".json") for name in _names(self.failures)}

    def record(self, run: str) -> dict[str, Any]:
        path = self.runs / run / RUN_FILE
        try:
            record = dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise InputError(f"{path}: missing or damaged. Delete {path.parent}, and run the job again") from None
        if record.get("status") == "skipped":  # Release 0.1.0's word for it.
            record["status"] = Status.REFUSED
        return record

    def failure(self, run: str) -> str:
        return str(json.loads((self.failures / f"{run}.json").read_bytes())["reason"])

    def commit(self, run: str, written: Path) -> None:
        self.runs.mkdir(exist_ok=True)
        (self.path / SUMMARY).unlink(missing_ok=True)
        try:
            written.rename(self.runs / run)
        except OSError:
            if not (self.runs / run / RUN_FILE).exists():  # Else the same shard was started twice.
                raise
        (self.failures / f"{run}.json").unlink(missing_ok=True)

    def fail(self, run: str, record: dict[str, str], scratch: Path) -> None:
        self.failures.mkdir(exist_ok=True)
        (scratch / "failure").write_text(json.dumps(record, indent=1))
        os.replace(scratch / "failure", self.failures / f"{run}.json")

    def write_summary(self, summary: dict[str, Any]) -> None:
        with new_file(self.path / SUMMARY, overwrite=True) as partial:
            partial.write_text(json.dumps(summary, indent=1))

    def summary(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / SUMMARY).read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def foreign(self, plan: JobPlan) -> list[Path]:
        """What an earlier job left that this one would not make."""
        job, wanted = plan.settings.job, {run.id for run in plan.runs}
        names = [name for name in FORMATS if name not in job.formats] + [*RESULTS] * (not job.policies)
        runs = [self.runs / name for name in sorted(self.finished() - wanted)]
        return runs + [self.path / name for name in names if (self.path / name).exists()]

    def refuse_foreign(self, plan: JobPlan) -> None:
        for path in (foreign := self.foreign(plan)):
            if path.parent != self.runs:
                cause = f"{path.name} is no longer asked for"
            elif (record := self.record(path.name))["status"] == "done":
                cause = (
                    f"{sum(each.parent == self.runs for each in foreign)} of its runs differ: {_change(record, plan)}"
                )
            else:
                continue
            raise InputError(
                f"{self.path}: holds the output of another job ({cause}). Choose another folder, pass --prune to "
                "delete only what this job would not make, or pass --overwrite to start again"
            )

    def check_exports(self) -> None:
        """Users' tools put their own files beside a dataset, such as an index, and these are not ours to delete."""
        for name in FORMATS:
            check_holds_only_ours(self.path / name)

    def remove(self, paths: list[Path]) -> None:
        """The exports go first, as they may hold what is removed."""
        if not paths:
            return
        self.check_exports()
        with self.scratch() as bin_:
            for place, path in enumerate([*(self.path / name for name in (SUMMARY, *RESULTS, *FORMATS)), *paths]):
                if os.path.lexists(path):
                    path.rename(bin_ / str(place))

    def tidy(self, plan: JobPlan) -> None:
        """Forget the failures of runs that have since finished, or that are not in the plan."""
        for name in self.failed() - ({run.id for run in plan.runs} - self.finished()):
            _delete(self.failures / f"{name}.json")
        if self.failures.exists() and not _names(self.failures):
            self.failures.rmdir()


def flush(folder: Path) -> None:
    """Put its files on the disk, so that a power cut cannot leave a finished run empty."""
    for parent, _, names in os.walk(folder):
        for name in names:
            descriptor = os.open(os.path.join(parent, name), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _change(record: dict[str, Any], plan: JobPlan) -> str:
    """The likeliest reason why a finished run is not among the plan's."""
    now = plan.settings.for_episodes if record["policy"] else plan.settings.for_clips
    if keys := [key for key, value in now.items() if record["settings"].get(key) != value]:
        return f"`{keys[0]}` was {json.dumps(record['settings'].get(keys[0]))} and is {json.dumps(now[keys[0]])}"
    for part in ("scene", "scenario", "policy"):
        if record[part] and all(
            getattr(getattr(run, part), "digest", None) != record[f"{part}_digest"] for run in plan.runs
        ):
            return f"the {part} {record[part]!r} has changed or gone"
    return f"{record['scenario']!r} no longer has seed {record['seed']} with the same values"


def _marker_text() -> str:
    return json.dumps({"format_version": FORMAT_VERSION})


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)

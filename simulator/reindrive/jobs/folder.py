"""A job's output folder. A run exists once its folder has been renamed into `runs`, and never in part."""

import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from reindrive.jobs.job import FORMATS
from reindrive.jobs.plan import JobPlan
from reindrive.jobs.provenance import Provenance
from reindrive.status import Status
from reindrive_scene.assets.variety import ALL_LOOKS
from reindrive_scene.support.checksums import checksum
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import clear_scratch, place_to_keep, scratch_path
from reindrive_scene.support.inventory import INVENTORY, check_holds_only_ours
from reindrive_scene.support.locks import locked
from reindrive_scene.support.stored import read_stored, write_stored

FORMAT_VERSION = 1
MARKER = "batch.json"
SUMMARY = "summary.json"
RUN_FILE = "run.json"
RESULTS = ("results.json", "junit.xml", "report.html")
_RESULT_CHECKSUMS = ".results.json"
_RUN_ID = re.compile(r"[a-z0-9_-]+_[0-9a-f]{16}")


class _Marker(TypedDict):
    format_version: int


class _StoredRun(TypedDict):
    """The keys of run.json that decide whether a run is kept."""

    status: str
    reason: str | None
    policy: str | None
    settings: dict[str, Any]


class _Checksums(TypedDict):
    checksums: dict[str, str]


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
        if names and (self.path / MARKER).stat().st_size:
            read_stored(self.path / MARKER, _Marker, newest=FORMAT_VERSION, remedy="Choose another folder")

    @contextmanager
    def locked(self, *, shared: bool) -> Iterator[bool]:
        """Shards hold the folder together. Yields whether it could be had; a shard waits until it can."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / MARKER, shared=shared) as is_held:
            if is_held and not (self.path / MARKER).stat().st_size:
                with (self.path / MARKER).open("r+") as marker:  # In place, as the lock is on this file.
                    json.dump(_Marker(format_version=FORMAT_VERSION), marker)
            if is_held and not shared:
                clear_scratch(self.path)
            yield is_held

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = scratch_path(self.path)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def finished(self) -> set[str]:
        return set(filter(_RUN_ID.fullmatch, _names(self.runs)))

    def failed(self) -> set[str]:
        names = (name.removesuffix(".json") for name in _names(self.failures) if name.endswith(".json"))
        return set(filter(_RUN_ID.fullmatch, names))

    def record(self, run: str) -> dict[str, Any]:
        remedy = f"Delete {self.runs / run}, and run the job again"
        record = read_stored(self.runs / run / RUN_FILE, _StoredRun, newest=FORMAT_VERSION, remedy=remedy)
        if record["status"] == "skipped":  # Release 0.1.0's word for it.
            record["status"] = Status.REFUSED
        return dict(record)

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
        write_stored(self.path / SUMMARY, summary)

    def summary(self) -> dict[str, Any]:
        """Empty unless the job is complete."""
        with suppress(InputError):
            return dict(read_stored(self.path / SUMMARY, _Marker, newest=FORMAT_VERSION))
        return {}

    @contextmanager
    def writing_results(self) -> Iterator[None]:
        """Remember the files of `RESULTS` as the block leaves them, so that an edit to one is never overwritten."""
        self._check_results()
        (self.path / _RESULT_CHECKSUMS).unlink(missing_ok=True)
        yield
        checksums = {name: checksum(self.path / name) for name in RESULTS if (self.path / name).is_file()}
        write_stored(self.path / _RESULT_CHECKSUMS, {"format_version": FORMAT_VERSION, "checksums": checksums})

    def everything(self) -> list[Path]:
        failures = [self.failures / f"{name}.json" for name in sorted(self.failed())]
        outputs = [self.path / name for name in (*RESULTS, *FORMATS) if (self.path / name).exists()]
        return [self.runs / name for name in sorted(self.finished())] + failures + outputs

    def foreign(self, plan: JobPlan) -> list[Path]:
        """What an earlier job left that this one would not make."""
        return [self.runs / name for name in self._foreign_runs(plan)] + self._unwanted_outputs(plan)

    def refuse_foreign(self, plan: JobPlan) -> None:
        foreign = self._foreign_runs(plan)
        causes = (
            f"{len(foreign)} of its runs differ: {change or _change(record, plan)}"
            for name, change in foreign.items()
            if (record := self.record(name))["status"] == Status.DONE
        )
        unwanted = [f"{path.name} is no longer asked for" for path in self._unwanted_outputs(plan)]
        for cause in itertools.chain(causes, unwanted):
            raise InputError(
                f"{self.path}: holds the output of another job ({cause}). Choose another folder, pass --prune to "
                "delete only what this job would not make, or pass --overwrite to start again"
            )

    def check_outputs(self) -> None:
        """Refuse to go on if writing the datasets and results again would cost the user a file or an edit."""
        self._check_results()
        for name in FORMATS:
            check_holds_only_ours(self.path / name)

    def remove(self, paths: list[Path]) -> None:
        """The datasets and results go too, and first, as they may hold what is removed."""
        if not paths:
            return
        self._check_results()
        outputs = [self.path / name for name in (SUMMARY, *RESULTS, *FORMATS) if os.path.lexists(self.path / name)]
        doomed = list(dict.fromkeys([*outputs, *paths]))
        unlisted = {path for path in doomed if path.is_dir() and not self._is_all_ours(path)}
        old_runs = place_to_keep(self.runs) if any(path.parent == self.runs for path in unlisted) else self.runs
        with self.scratch() as bin_:
            for number, path in enumerate(doomed):
                if path not in unlisted:
                    path.rename(bin_ / str(number))
                elif path.parent == self.runs:
                    old_runs.mkdir(exist_ok=True)
                    path.rename(old_runs / path.name)
                else:
                    path.rename(place_to_keep(path))
        (self.path / _RESULT_CHECKSUMS).unlink(missing_ok=True)

    def tidy(self, plan: JobPlan) -> None:
        """Forget the failures of runs that have since finished, or that are not in the plan."""
        for name in self.failed() - ({run.id for run in plan.runs} - self.finished()):
            (self.failures / f"{name}.json").unlink(missing_ok=True)
        if self.failures.exists() and not _names(self.failures):
            self.failures.rmdir()

    def _foreign_runs(self, plan: JobPlan) -> dict[str, str | None]:
        """Those that are not in the plan, and those whose inputs have changed, with what did."""
        finished, provenance = self.finished(), Provenance(plan.settings)
        changes = {run.id: provenance.change(run, self.runs / run.id) for run in plan.runs if run.id in finished}
        return {name: changes.get(name) for name in sorted(finished) if name not in changes or changes[name]}

    def _unwanted_outputs(self, plan: JobPlan) -> list[Path]:
        job = plan.settings.job
        wanted = [*job.formats, *(RESULTS if job.policies else ())]
        return [self.path / name for name in (*FORMATS, *RESULTS) if name not in wanted and (self.path / name).exists()]

    def _is_all_ours(self, folder: Path) -> bool:
        """False for what release 0.1.0 wrote, which did not list every file. The user's additions are refused."""
        if folder.parent == self.runs and not (folder / INVENTORY).exists():
            return False
        return check_holds_only_ours(folder).complete

    def _check_results(self) -> None:
        if not (self.path / _RESULT_CHECKSUMS).exists():
            return
        written = read_stored(self.path / _RESULT_CHECKSUMS, _Checksums, newest=FORMAT_VERSION, remedy="Delete it")
        for name in RESULTS:
            if (self.path / name).is_file() and checksum(self.path / name) != written["checksums"].get(name):
                raise InputError(f"{self.path / name}: is not as the job wrote it. Move it away, or delete it")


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
    looks = ", or its split has other looks" * any(run.looks != ALL_LOOKS for run in plan.runs)
    return f"{record['scenario']!r} no longer has seed {record['seed']} with the same values{looks}"


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []

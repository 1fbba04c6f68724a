"""Gathering episodes into results.json, junit.xml and report.html."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from reindrive.driving.comparison import compare, summarise
from reindrive.driving.junit import junit_xml
from reindrive.driving.parameters import parameters_of, variant_text
from reindrive.driving.records import FORMAT_VERSION, RESULTS_FILE, EpisodeRow, EpisodeTask, NotRunRow, Results
from reindrive.driving.report import report_html
from reindrive.driving.stored import read_episode, read_results
from reindrive.spec import RunSpec
from reindrive.status import Status
from reindrive_bridge.redaction import scrubbed
from reindrive_generator.registry import kind_of
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import new_file, new_folder

_OLD_PASS = "Release 0.1.0 passed this episode without a twin run. Drive it again to be sure."
_LEFT_IN_THE_EPISODE = ("format_version", "sensors", "fit")


@dataclass(frozen=True, kw_only=True)
class NotRun:
    """An episode that was refused, or lost to an error."""

    scene: str
    spec: RunSpec
    policy: str
    status: Status
    reason: str
    scenario: str | None = None
    """Its name in the results, if not the spec's."""

    @property
    def row(self) -> NotRunRow:
        parameters, variant = parameters_of(self.spec)
        is_own_generator = kind_of(self.spec.generator).is_users_code
        return {
            "policy": self.policy,
            "scene": self.scene,
            "scenario": self.scenario or self.spec.name,
            "seed": self.spec.seed,
            "variant": variant,
            "parameters": parameters,
            "status": self.status,
            "reason": scrubbed(self.reason, self.spec.generator_options) if is_own_generator else self.reason,
            "recipe": self.spec.stored(),
        }


def write_results(folder: Path, episodes: Iterable[Path], *, not_run: Iterable[NotRun] = ()) -> Results:
    """Write the three files into `folder`, replacing earlier ones, and return what results.json holds.

    The report links to the files in the `episodes` folders, so those must stay where they are.
    """
    return _write(folder, [_row(Path(episode), folder) for episode in episodes], [each.row for each in not_run])


def compare_runs(
    runs: Sequence[str | os.PathLike[str]], output: str | os.PathLike[str], *, overwrite: bool = False
) -> Results:
    """One report for earlier runs' folders. A policy that is in several is named after each folder."""
    folders = [Path(run).resolve() for run in runs]
    output = Path(output)
    if any(folder.is_relative_to(output.resolve()) for folder in folders):
        raise InputError(f"{output}: holds one of the runs. Choose another folder for the comparison")
    if len(set(folders)) < len(folders):
        raise InputError("one run is given twice")
    stored = [read_results(Path(run)) for run in runs]
    parent = Path(os.path.commonpath([folder.parent for folder in folders]))
    episodes, missing = [], []
    for folder, results in zip(folders, stored, strict=True):
        shared = {name for other in stored if other is not results for name in other["summary"]}
        names = {name: f"{name} ({folder.relative_to(parent)})" for name in shared}
        tasks: list[EpisodeTask] = [*results["episodes"], *results["not_run"]]
        for task in tasks:
            task["policy"] = names.get(task["policy"], task["policy"])
        for episode in results["episodes"]:
            episode["folder"] = _link(folder / episode["folder"], output)
        episodes += results["episodes"]
        missing += results["not_run"]
    if (output / "episodes").exists() or (output / "runs").exists():
        raise InputError(f"{output}: holds a run's episodes. Choose another folder for the comparison")
    with new_folder(output, marker=RESULTS_FILE, overwrite=overwrite) as partial:
        return _write(partial, episodes, missing)


def _write(folder: Path, episodes: list[EpisodeRow], not_run: list[NotRunRow]) -> Results:
    for episode in episodes:
        if episode["status"] == Status.PASSED and "finding" not in episode and _OLD_PASS not in episode["notes"]:
            episode["notes"].append(_OLD_PASS)
    results: Results = {
        "format_version": FORMAT_VERSION,
        "summary": summarise(episodes, not_run),
        "comparisons": compare(episodes),
        "episodes": episodes,
        "not_run": not_run,
    }
    files = {
        "junit.xml": junit_xml(results),
        "report.html": report_html(results).encode(),
        RESULTS_FILE: (json.dumps(results, indent=1, allow_nan=False) + "\n").encode(),
    }
    for name, content in files.items():
        with new_file(Path(folder) / name, overwrite=True) as partial:
            partial.write_bytes(content)
    return results


def _row(episode: Path, folder: Path) -> EpisodeRow:
    record = read_episode(episode)
    kept = {key: value for key, value in record.items() if key not in _LEFT_IN_THE_EPISODE}
    if "variant" not in kept:
        kept["variant"] = _variant_of_release_1(record["recipe"])
    return cast(EpisodeRow, {"folder": _link(episode, folder), **kept})


def _link(episode: Path, folder: Path) -> str:
    return Path(os.path.relpath(episode.resolve(), Path(folder).resolve())).as_posix()


def _variant_of_release_1(recipe: Mapping[str, Any]) -> str:
    """Its episodes kept no values of a distribution."""
    settings = {"index": recipe["index"], **recipe["parameters"], "shift": recipe["shift"] or None}
    settings["ego_speed"] = recipe["ego_speed"]
    return variant_text({key: value for key, value in settings.items() if value is not None})

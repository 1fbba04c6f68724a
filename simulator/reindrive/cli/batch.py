"""`reindrive batch`."""

import json
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reindrive.cli.options import (
    JsonOption,
)
from reindrive.cli.progress import status_line
from reindrive_scene.support.errors import InputError

if TYPE_CHECKING:
    from reindrive.jobs import Summary

_LOG_SECONDS = 60
_MAX_REASONS = 10


def batch(
    job: Annotated[Path, typer.Argument(metavar="JOB.yaml", help="See docs/batch.md.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="A new folder, or this job's to resume.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count the runs, find what does not fit, and estimate time and disk.")
    ] = False,
    thorough: Annotated[bool, typer.Option("--thorough", help="A dry run that stages every run.")] = False,
    as_json: JsonOption = False,
    workers: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="[default: one for each core, or each GPU with vace]")
    ] = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Do only part I of N, counting from 0.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A running Ray cluster: HOST:PORT or auto.")
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete earlier output that this job would not make.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Delete all earlier output.")] = False,
) -> None:
    """Make a labelled dataset, or evaluate policies, over many scenes, scenarios and seeds.

    The exit code is 1 if a run ends in an error, if none fits, or if a dataset has no image. A policy's collision is a
    result, not an error.
    """
    from reindrive import jobs

    if dry_run or thorough:
        resumed = None if overwrite else output
        estimate = jobs.dry_run(job, resumed, workers=workers, shard=_parse_shard(shard), thorough=thorough)
        typer.echo(json.dumps(asdict(estimate), indent=1) if as_json else estimate.text)
        return
    if output is None:
        raise InputError("give the output folder with -o DIR")
    with _progress() as show:
        summary = jobs.run_job(
            job,
            output,
            workers=workers,
            shard=_parse_shard(shard),
            ray=ray,
            prune=prune,
            overwrite=overwrite,
            progress=show,
            warn=lambda text: print(text, file=sys.stderr),
        )
    typer.echo(json.dumps(vars(summary), indent=1) if as_json else "\n".join(_lines(summary, output)))
    dataset = summary.collected and summary.collected["dataset"]
    is_empty = dataset and not any(dataset["images"].values())
    if summary.errors or is_empty or (len(summary.refused) == summary.runs and not shard):
        raise typer.Exit(1)


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)):
        raise InputError(f"--shard {text}: write it as I/N, such as 0/8")
    return int(match[1]), int(match[2])


@contextmanager
def _progress() -> Iterator[Callable[[str], object]]:
    """A scheduler's log gets a line now and then."""
    last = time.monotonic()

    def log(text: str) -> None:
        nonlocal last
        if time.monotonic() - last > _LOG_SECONDS:
            last = time.monotonic()
            print(text, file=sys.stderr)

    with status_line() as show:
        yield show if sys.stderr.isatty() else log


def _lines(summary: "Summary", output: Path) -> Iterator[str]:
    from reindrive.jobs.estimate import counted

    done = summary.runs - len(summary.refused) - len(summary.errors)
    counts = f"{done} done, {len(summary.refused)} refused, {counted(len(summary.errors), 'error')}"
    earlier = summary.runs - len(summary.errors) - summary.new
    yield f"{counted(summary.runs, 'run')}: {counts}. {earlier} were there already."
    yield from _reasons("Refused", summary.refused)
    yield from _reasons("Error", summary.errors)
    if summary.errors:
        yield f"{output / 'failed'} has the details. The same command tries those runs again."
    if summary.collected is None:
        yield "The last shard to end collects the runs. So does the same command without --shard."
        return
    if dataset := summary.collected["dataset"]:
        splits = ", ".join(f"{count} in {split}" for split, count in dataset["images"].items())
        yield f"{output}: {sum(dataset['images'].values())} images ({splits}) with {dataset['boxes']} boxes."
        yield from (f"{count} images were left out, as {why}." for why, count in dataset["dropped"].items())
        yield from dataset["notes"]
    if (policies := summary.collected["policies"]) is not None:
        for policy, outcomes in policies.items():
            yield f"{policy}: " + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        yield f"Report: {output / 'report.html'}"


def _reasons(heading: str, reasons: list[tuple[str, str]]) -> Iterator[str]:
    titles = defaultdict(list)
    for title, reason in reasons:
        titles[reason].append(title)
    for reason, (first, *others) in list(titles.items())[:_MAX_REASONS]:
        yield f"{heading}: {first}{f' and {len(others)} more' if others else ''}: {reason}"
    if len(titles) > _MAX_REASONS:
        yield f"summary.json has {len(titles) - _MAX_REASONS} more reasons."

"""`reindrive drive`, `reindrive replay` and `reindrive compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from reindrive.cli.options import (
    OutputOption,
    OverwriteOption,
    RunOptions,
    SceneArgument,
    choose_generator,
    parse_names,
    parse_pairs,
    with_groups,
)
from reindrive.cli.progress import status_line

NOT_PASSED = 3
"""The exit code under --strict. Bad input gives 1, and a wrong command line 2."""


@with_groups
def drive(
    scene: SceneArgument,
    *,
    output: OutputOption,
    policy: Annotated[
        list[str],
        typer.Option(
            metavar="NAME|MODULE:CLASS",
            help="cruise, brake, detector, reference, MODULE:CLASS, FILE.py:CLASS, or a server: tcp://HOST:PORT, "
            "NeuroNCAP's http://HOST:PORT or AlpaSim's grpc://HOST:PORT. Repeatable.",
        ),
    ],
    spec: RunOptions,
    policy_option: Annotated[
        list[str] | None,
        typer.Option("--policy-option", "-p", metavar="KEY=VALUE", help="For each policy's constructor. Repeatable."),
    ] = None,
    episodes: Annotated[int, typer.Option(help="For each policy, on seeds that count up from --seed.")] = 1,
    jitter: Annotated[
        float, typer.Option(metavar="METRES", help="Move each seed's route sideways, at random, by up to this.")
    ] = 0.0,
    fps: Annotated[
        float | None, typer.Option(help="How many times a second the policy sees and acts.  [default: 10; http: 2]")
    ] = None,
    warm_up: Annotated[
        float | None,
        typer.Option(metavar="S", help="It only watches for this long.  [default: 0; http: 1; grpc: 1.7]"),
    ] = None,
    depth: Annotated[bool, typer.Option("--depth", help="Give depth even to a policy that does not ask.")] = False,
    allow_unseen: Annotated[
        str | None, typer.Option(metavar="NAME,...", help="Cameras that may face what the log never saw.")
    ] = None,
    vehicle: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE|FILE", help="Your vehicle, such as friction=0.5 or latency=0.2. Repeatable."),
    ] = None,
    criteria: Annotated[
        list[str] | None,
        typer.Option("--criterion", metavar="RULE", help="Also needed to pass, such as 'min_gap>=1'. Repeatable."),
    ] = None,
    video: Annotated[bool, typer.Option(help="Keep each camera's video.")] = True,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 3 unless every episode passed.")] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Let a policy drive through a scenario, and score it."""
    from reindrive import driving
    from reindrive.driving import summaries

    policy_options = {key.replace("-", "_"): value for key, value in parse_pairs("--policy-option", policy_option)}
    with status_line() as show:
        results = driving.drive(
            scene,
            output,
            policy=policy,
            policy_options=policy_options,
            scenario=spec,
            episodes=episodes,
            jitter=jitter,
            fps=fps,
            warm_up=warm_up,
            depth=depth,
            allow_unseen=parse_names(allow_unseen) or (),
            vehicle=_vehicle(vehicle),
            criteria=criteria or (),
            video=video,
            isolate=True,
            overwrite=overwrite,
            progress=show,
        )
    every: list[Mapping[str, Any]] = [*results["episodes"], *results["not_run"]]
    for note in dict.fromkeys(note for episode in results["episodes"] for note in episode["notes"]):
        typer.echo(f"note: {note}", err=True)
    for row in every:
        typer.echo(summaries.episode_line(row))
    if len(every) > 1:
        typer.echo(f"\n{summaries.results_text(results)}")
    typer.echo(f"Open {output / 'report.html'}")
    if any(episode["status"] == "error" for episode in every):
        raise typer.Exit(1)
    if strict and any(episode["status"] != "passed" for episode in every):
        raise typer.Exit(NOT_PASSED)


def replay(
    episode: Annotated[Path, typer.Argument(help="One episode's folder, such as DIR/episodes/0000.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Keep the new run, with its video.")
    ] = None,
    scene: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the scene is, if it has moved.")] = None,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where the scenario is, if it has moved.")
    ] = None,
    generator: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of the recorded one. Needed if that is MODULE:CLASS.")
    ] = None,
    generator_options: Annotated[
        list[str] | None, typer.Option("--generator-option", "-g", metavar="KEY=VALUE", help="May be repeated.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Drive an episode again from its recorded actions. The exit code is 1 if any pose or pixel differs."""
    from reindrive import driving
    from reindrive.driving import summaries

    again = driving.replay(
        episode,
        output=output,
        scene=scene,
        scenario=scenario,
        generator=generator,
        generator_options=choose_generator(generator_options=generator_options)["generator_options"],
        overwrite=overwrite,
    )
    typer.echo(summaries.episode_line(again.episode))
    if again.difference:
        typer.echo(f"The replay differs: {again.difference}.", err=True)
        raise typer.Exit(1)
    typer.echo(f"The replay is exact: every pose and every pixel of {again.episode['steps']} steps.")


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders written by `drive` or `batch`.")],
    output: OutputOption,
    overwrite: OverwriteOption = False,
) -> None:
    """Put earlier closed-loop runs in one report, and compare their policies on the episodes that they share."""
    from reindrive import driving
    from reindrive.driving import summaries

    typer.echo(summaries.results_text(driving.compare_runs(runs, output, overwrite=overwrite)))
    typer.echo(f"Open {output / 'report.html'}")


def _vehicle(given: list[str] | None) -> Any:
    """Files and KEY=VALUE pairs, of which a later one wins."""
    from reindrive.ego_vehicle import VehicleSpec
    from reindrive_scene.support.yaml_files import load_yaml

    values: dict[str, Any] = {}
    for text in given or ():
        if "=" in text and not Path(text).is_file():
            values |= {key.replace("-", "_"): value for key, value in parse_pairs("--vehicle", [text])}
        else:
            values |= load_yaml(text, VehicleSpec).model_dump(exclude_unset=True)
    return values

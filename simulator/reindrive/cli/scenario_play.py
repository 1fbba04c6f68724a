"""`reindrive scenario play`, and the options that every command which loads a scenario shares."""

from pathlib import Path
from typing import Annotated

import typer

from reindrive_scene.errors import InputError

SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set a parameter. May be repeated.")
]
RoadOption = Annotated[
    Path | None,
    typer.Option(metavar="XODR", help="The OpenDRIVE file to use, or a folder that holds the one the file names."),
]
CatalogsOption = Annotated[
    list[Path] | None, typer.Option(metavar="DIR", help="Another folder of catalogs. May be repeated.")
]
IndexOption = Annotated[int | None, typer.Option(help="Which permutation of a parameter distribution, from 0.")]
EgoOption = Annotated[str | None, typer.Option(metavar="NAME", help="The entity that is the ego.")]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    values = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise InputError(f"--set {assignment}: write it as NAME=VALUE")
        values[name.strip()] = value
    return values


def play(
    file: Annotated[Path, typer.Argument(help="An OpenSCENARIO file, a parameter distribution or a CARLA recording.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TRACE.csv", help="Where to write the trace.")],
    step: Annotated[float, typer.Option(help="Seconds between rows.")] = 0.05,
    until: Annotated[float | None, typer.Option(help="Stop at this many seconds.  [default: 600]")] = None,
    assignments: SetOption = None,
    road: RoadOption = None,
    catalogs: CatalogsOption = None,
    index: IndexOption = None,
    seed: Annotated[int, typer.Option(min=0, help="Settles stochastic distributions and random routes.")] = 0,
    ego: EgoOption = None,
    ego_speed: Annotated[
        float | None, typer.Option(help="Drive an ego that waits for a driver along its lane, at this many m/s.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the trace if it exists.")] = False,
) -> None:
    """Play a scenario on its own road, and write where every entity is at each step."""
    from reindrive_scenarios.playback import TIME_LIMIT, load_scenario
    from reindrive_scenarios.trace import write_trace

    parameters = parse_assignments(assignments)
    scenario = load_scenario(
        file, parameters=parameters, road=road, catalogs=catalogs or (), seed=seed, index=index, ego=ego
    )
    if output.exists() and output.samefile(file):
        raise InputError(f"{output}: is the scenario itself. Choose another name for the trace")
    notes = list(scenario.notes)
    if scenario.ego_needs_driver and ego_speed is None:
        notes.append(f"{scenario.ego} waits for a driver. Give --ego-speed to drive it along its lane.")
    elif ego_speed is not None and not scenario.ego_needs_driver:
        notes.append(f"--ego-speed is not used, as the file itself says how {scenario.ego} moves.")
    for note in notes:
        typer.echo(f"note: {note}", err=True)
    playback, limit = scenario.start(ego_speed=ego_speed), TIME_LIMIT if until is None else until
    write_trace(playback, output, step=step, until=limit, overwrite=overwrite)
    if playback.done:
        typer.echo(f"{output}: the scenario ended at {playback.time:g} s")
    else:
        typer.echo(f"{output}: stopped at the limit of {limit:g} s, before the scenario ended. --until sets the limit")

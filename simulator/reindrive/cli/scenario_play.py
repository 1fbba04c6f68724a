"""`reindrive scenario play`."""

from pathlib import Path
from typing import Annotated

import typer

from reindrive.cli.options import (
    LoadingOptions,
    OverwriteOption,
    with_groups,
)
from reindrive_scene.support.errors import InputError


@with_groups
def play(
    file: Annotated[Path, typer.Argument(help="An OpenSCENARIO file, a parameter distribution or a CARLA recording.")],
    *,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TRACE.csv", help="Where to write the trace.")],
    step: Annotated[float, typer.Option(help="Seconds between rows.")] = 0.05,
    until: Annotated[float | None, typer.Option(help="Stop at this many seconds.  [default: 600]")] = None,
    loading: LoadingOptions,
    ego_speed: Annotated[
        float | None, typer.Option(help="Drive an ego that waits for a driver along its lane, at this many m/s.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Play a scenario on its own road, and write where every entity is at each step."""
    from reindrive_scenarios.playback import load_scenario
    from reindrive_scenarios.scenario import TIME_LIMIT
    from reindrive_scenarios.trace import write_trace

    scenario = load_scenario(file, **loading)
    if output.exists() and output.samefile(file):
        raise InputError(f"{output}: is the scenario itself. Choose another name for the trace")
    notes = list(scenario.notes)
    if scenario.ego_needs_driver and ego_speed is None:
        notes.append(f"{scenario.ego} waits for a driver. Give --ego-speed to drive it along its lane.")
    elif ego_speed is not None and not scenario.takes_ego_speed:
        notes.append(f"--ego-speed is not used, as the file itself says how {scenario.ego} moves.")
    for note in notes:
        typer.echo(f"note: {note}", err=True)
    playback = scenario.start(ego_speed=ego_speed)
    limit = TIME_LIMIT if until is None else until
    write_trace(playback, output, step=step, until=limit, overwrite=overwrite)
    if playback.done and (unstarted := playback.never_started()):
        typer.echo(f"note: These events never start: {', '.join(unstarted)}.", err=True)
    if playback.done:
        typer.echo(f"{output}: the scenario ended at {playback.time:g} s")
    else:
        typer.echo(f"{output}: stopped at the limit of {limit:g} s, before the scenario ended. --until sets the limit")

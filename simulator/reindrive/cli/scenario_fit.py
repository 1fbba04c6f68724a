"""The `reindrive scenario` commands that involve a scene."""

import json
from pathlib import Path
from typing import Annotated

import typer

from reindrive.cli.options import (
    DonorsOption,
    GeneratorOptions,
    JsonOption,
    OutputOption,
    OverwriteOption,
    ScenarioArgument,
    SceneArgument,
    SeedOption,
    StagingOptions,
    with_groups,
)


def list_corner_cases() -> None:
    """List the named corner cases and NeuroNCAP's scenarios, which work on any scene."""
    from reindrive_scenarios.editing.named import NAMED_SCENARIOS

    for name, description in NAMED_SCENARIOS.items():
        typer.echo(f"{name:22}{description}")


@with_groups
def check(
    scenario: ScenarioArgument,
    scenes: Annotated[list[Path] | None, typer.Argument(metavar="[SCENE]...", help="Scenes to rank by fit.")] = None,
    *,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="TOP.png", help="Where to draw the fits.  [default: a new NAME-top.png]"
        ),
    ] = None,
    as_json: JsonOption = False,
    closed_loop: Annotated[bool, typer.Option("--closed-loop", help="Demand room to react and stop.")] = False,
    staging: StagingOptions,
    overwrite: OverwriteOption = False,
) -> None:
    """Say what a scenario uses, rank scenes by how well it fits them, and draw it from above.

    The exit code is 1 if it fits none of them.
    """
    from reindrive_scenarios.check import check_scenario

    result = check_scenario(scenario, scenes or (), closed_loop=closed_loop, **staging)
    picture = result.write_top_views(output, overwrite=overwrite) if result.fits else None
    if as_json:
        typer.echo(json.dumps(result.report | {"top_view": picture and str(picture)}, indent=1))
    else:
        typer.echo(result.text + (f"\nTop view: {picture}" if picture else ""))
    if scenes and not result.fits:
        raise typer.Exit(1)


@with_groups
def export(
    scenario: ScenarioArgument,
    *,
    scene: Annotated[Path, typer.Option(help="The scene to fit it to.")],
    output: OutputOption,
    staging: StagingOptions,
    overwrite: OverwriteOption = False,
) -> None:
    """Fit a scenario to a scene, and write it as OpenSCENARIO 1.0 with the scene's road as OpenDRIVE."""
    from reindrive_scenarios.export.openscenario import export_scenario
    from reindrive_scenarios.staging import stage
    from reindrive_scene.scene import Scene

    staged = stage(Scene.open(scene), scenario, closed_loop=True, **staging)
    typer.echo(export_scenario(staged, output, overwrite=overwrite))


@with_groups
def sheet(
    scene: SceneArgument,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SHEET.png", help="A PNG or JPEG file to write.")],
    case: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this case. May be repeated.")] = None,
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="[default: the main camera]")] = None,
    width: Annotated[int, typer.Option(min=160, max=2000, help="Of each picture, in pixels.")] = 640,
    generator: GeneratorOptions,
    donors: DonorsOption = None,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a contact sheet of every named corner case on a scene."""
    from reindrive.outputs.contact_sheet import write_contact_sheet
    from reindrive.spec import RunSpec
    from reindrive_scene.scene import Scene

    opened = Scene.open(scene)
    spec = RunSpec.of("scenario sheet", None, {**generator, "seed": seed, "donors": donors})
    refusals = write_contact_sheet(
        opened, output, spec=spec, cases=case, camera=camera, width=width, overwrite=overwrite
    )
    for name, reason in refusals.items():
        typer.echo(f"{name} does not fit: {reason}", err=True)
    typer.echo(output)

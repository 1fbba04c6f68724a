"""The `reindrive scenario` commands that involve a scene, and the options of every command that stages a scenario."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reindrive.cli.generator_options import GeneratorName, GeneratorOptions, Model, Seed, Steps, generator_arguments
from reindrive.cli.scenario_play import CatalogsOption, EgoOption, IndexOption, RoadOption, SetOption, parse_assignments
from reindrive.cli.scene import OverwriteOption, SceneArgument
from reindrive_scene.errors import InputError

if TYPE_CHECKING:
    from reindrive_scenarios.staging import Placement

_WHAT = "A corner case's name, a YAML edit file, an OpenSCENARIO file or a CARLA recording."
ScenarioArgument = Annotated[str, typer.Argument(metavar="FILE_OR_NAME", help=_WHAT)]
ScenarioOption = Annotated[str | None, typer.Option(metavar="FILE_OR_NAME", help=_WHAT)]
ShiftOption = Annotated[float, typer.Option(metavar="METRES_LEFT", help="Move the ego sideways; negative is right.")]
WindowOption = Annotated[
    str | None, typer.Option(metavar="START:END", help="Show these seconds of the scenario.  [default: searched]")
]
PlaceOption = Annotated[
    str | None,
    typer.Option(
        metavar="ALONG[:LEFT]",
        help="Start the ego this many metres along the drive, and left of it.  [default: searched]",
    ),
]
EgoSpeedOption = Annotated[
    float | None, typer.Option(help="m/s of an ego that its file leaves to a controller.  [default: 8]")
]


def parse_window(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        start, end = text.split(":")
        return float(start or 0), float(end)
    except ValueError:
        raise InputError(f"--window {text}: write it as START:END in seconds, such as 2:6.5") from None


def parse_placement(text: str | None) -> "Placement | None":
    if text is None:
        return None
    from reindrive_scenarios.staging import Placement

    along, _, left = text.partition(":")
    try:
        return Placement(along=float(along), left=float(left or 0))
    except ValueError:
        raise InputError(f"--place {text}: write it as ALONG or ALONG:LEFT in metres, such as 10:-1.5") from None


def list_corner_cases() -> None:
    """List the named corner cases, which work on any scene."""
    from reindrive_scenarios.corner_cases import CORNER_CASES

    for name, case in CORNER_CASES.items():
        typer.echo(f"{name:21}{case.description}")


def check(
    scenario: ScenarioArgument,
    scenes: Annotated[list[Path] | None, typer.Argument(metavar="[SCENE]...", help="Scenes to rank by fit.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="TOP.png", help="Where to draw the fits.  [default: a new NAME-top.png]"
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    closed_loop: Annotated[bool, typer.Option("--closed-loop", help="Demand room to react and stop.")] = False,
    assignments: SetOption = None,
    road: RoadOption = None,
    catalogs: CatalogsOption = None,
    index: IndexOption = None,
    seed: Seed = 0,
    ego: EgoOption = None,
    ego_speed: EgoSpeedOption = None,
    window: WindowOption = None,
    place: PlaceOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Say what a scenario uses, rank scenes by how well it fits them, and draw it from above.

    The exit code is 1 if it fits none of them.
    """
    from reindrive_scenarios.check import check_scenario

    options = staging_options(assignments, road, catalogs, index, seed, ego, ego_speed, window, place)
    result = check_scenario(scenario, scenes or (), closed_loop=closed_loop, **options)
    picture = result.write_top_views(output, overwrite=overwrite) if result.fits else None
    if as_json:
        typer.echo(json.dumps(result.report | {"top_view": picture and str(picture)}, indent=1))
    else:
        typer.echo(result.text + (f"\nTop view: {picture}" if picture else ""))
    if scenes and not result.fits:
        raise typer.Exit(1)


def export(
    scenario: ScenarioArgument,
    scene: Annotated[Path, typer.Option(help="The scene to fit it to.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    assignments: SetOption = None,
    road: RoadOption = None,
    catalogs: CatalogsOption = None,
    index: IndexOption = None,
    seed: Seed = 0,
    ego: EgoOption = None,
    ego_speed: EgoSpeedOption = None,
    window: WindowOption = None,
    place: PlaceOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Fit a scenario to a scene, and write it as OpenSCENARIO 1.0 with the scene's road as OpenDRIVE."""
    from reindrive_scenarios.export import export_scenario
    from reindrive_scenarios.staging import stage
    from reindrive_scene.scene import Scene

    options = staging_options(assignments, road, catalogs, index, seed, ego, ego_speed, window, place)
    staging = stage(Scene.open(scene), scenario, closed_loop=True, **options)
    typer.echo(export_scenario(staging, output, overwrite=overwrite))


def sheet(
    scene: SceneArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SHEET.png", help="A PNG or JPEG file to write.")],
    case: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this case. May be repeated.")] = None,
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="[default: the main camera]")] = None,
    width: Annotated[int, typer.Option(min=160, max=2000, help="Of each picture, in pixels.")] = 640,
    generator: GeneratorName = "reproject",
    model: Model = None,
    steps: Steps = None,
    seed: Seed = 0,
    generator_option: GeneratorOptions = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a contact sheet of every named corner case on a scene."""
    from reindrive.contact_sheet import write_contact_sheet
    from reindrive_generator.registry import open_generator
    from reindrive_scene.scene import Scene

    opened = Scene.open(scene)
    painter = open_generator(generator, **generator_arguments(model, steps, generator_option))
    refusals = write_contact_sheet(
        opened, output, generator=painter, cases=case, camera=camera, width=width, seed=seed, overwrite=overwrite
    )
    for name, reason in refusals.items():
        typer.echo(f"{name} does not fit: {reason}", err=True)
    typer.echo(output)


def staging_options(
    assignments: list[str] | None,
    road: Path | None,
    catalogs: list[Path] | None,
    index: int | None,
    seed: int,
    ego: str | None,
    ego_speed: float | None,
    window: str | None,
    place: str | None,
) -> dict[str, Any]:
    loading = {"parameters": parse_assignments(assignments), "road": road, "catalogs": catalogs or (), "index": index}
    fitting = {"ego_speed": ego_speed, "window": parse_window(window), "placement": parse_placement(place)}
    return {**loading, "seed": seed, "ego": ego, **fitting}

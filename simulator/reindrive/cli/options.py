"""The arguments and options that several commands share. Each has the name of the Python keyword that it fills."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import typer

from reindrive_scene.support.errors import InputError

if TYPE_CHECKING:
    from reindrive.spec import RunKeywords, RunSpec
    from reindrive_scenarios.spec import ScenarioKeywords

_SCENARIO = "A corner case's name, a YAML edit file, an OpenSCENARIO file or a CARLA recording."

SceneArgument = Annotated[Path, typer.Argument(help="A folder that `scene build` wrote.")]
ScenesArgument = Annotated[list[Path], typer.Argument(metavar="SCENE...", help="Folders that `scene build` wrote.")]
ScenarioArgument = Annotated[str, typer.Argument(metavar="FILE_OR_NAME", help=_SCENARIO)]
ScenarioOption = Annotated[str | None, typer.Option(metavar="FILE_OR_NAME", help=_SCENARIO)]
OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output of this command.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SeedOption = Annotated[
    int, typer.Option(min=0, max=2**63 - 1, metavar="N", help="The same seed gives the same output.")
]
FramesOption = Annotated[
    str | None, typer.Option(metavar="A:B", help="Only the log's frames from A up to, but not, B.")
]
CamerasOption = Annotated[str | None, typer.Option(metavar="NAME,...", help="Only these cameras.")]
DonorsOption = Annotated[
    list[Path] | None,
    typer.Option("--donor", metavar="SCENE", help="A scene or library to borrow actors from too. May be repeated."),
]


def with_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Let a command take groups of options.

    A group is a parameter of type `Annotated[T, function]`. Typer sees the function's parameters in its place, and the
    command gets what the function makes of them.
    """
    groups = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        group = getattr(parameter.annotation, "__metadata__", [None])[0]
        if inspect.isfunction(group):
            groups[parameter.name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**given: Any) -> Any:
        for name, group in groups.items():
            given[name] = group(**{key: given.pop(key) for key in inspect.signature(group).parameters})
        return command(**given)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    vars(call)["__signature__"] = signature
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def parse_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def parse_pairs(option: str, texts: Sequence[str] | None, form: str = "KEY=VALUE") -> list[tuple[str, str]]:
    pairs = []
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{option} {text}: write it as {form}")
        pairs.append((key.strip(), value))
    return pairs


def parse_frames(text: str | None) -> range | None:
    if text is None:
        return None
    try:
        first, stop = text.split(":")
        return range(int(first or 0), int(stop or 1 << 62))
    except ValueError:
        raise InputError(f"--frames {text}: write it as A:B, such as 100:150, 100: or :150") from None


def _parse_window(text: str) -> tuple[float, float]:
    try:
        start, end = text.split(":")
        return float(start or 0), float(end)
    except ValueError:
        raise InputError(f"--window {text}: write it as START:END in seconds, such as 2:6.5") from None


def _parse_placement(text: str) -> tuple[float, float]:
    along, _, left = text.partition(":")
    try:
        return float(along), float(left or 0)
    except ValueError:
        raise InputError(f"--placement {text}: write it as ALONG or ALONG:LEFT in metres, such as 10:-1.5") from None


class _LoadingKeywords(TypedDict):
    """Those of `load_scenario`."""

    parameters: dict[str, Any]
    road: Path | None
    catalogs: Sequence[Path]
    index: int | None
    ego: str | None
    seed: int


def _loading(
    parameters: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set a parameter. May be repeated.")
    ] = None,
    road: Annotated[
        Path | None,
        typer.Option(metavar="XODR", help="The OpenDRIVE file to use, or a folder that holds the one the file names."),
    ] = None,
    catalogs: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Another folder of catalogs. May be repeated.")
    ] = None,
    index: Annotated[
        int | None, typer.Option(metavar="N", help="Which permutation of a parameter distribution, from 0.")
    ] = None,
    ego: Annotated[str | None, typer.Option(metavar="NAME", help="The entity that is the ego.")] = None,
    seed: SeedOption = 0,
) -> _LoadingKeywords:
    values = dict(parse_pairs("--set", parameters, "NAME=VALUE"))
    return {"parameters": values, "road": road, "catalogs": catalogs or (), "index": index, "ego": ego, "seed": seed}


LoadingOptions = Annotated[_LoadingKeywords, _loading]


@with_groups
def _staging(
    loading: LoadingOptions,
    shift: Annotated[
        float, typer.Option(metavar="METRES_LEFT", help="Move the ego sideways; negative is right.")
    ] = 0.0,
    ego_speed: Annotated[
        float | None, typer.Option(metavar="M/S", help="Of an ego that its file leaves to a controller.  [default: 8]")
    ] = None,
    window: Annotated[
        str | None, typer.Option(metavar="START:END", help="Show these seconds of the scenario.  [default: searched]")
    ] = None,
    placement: Annotated[
        str | None,
        typer.Option(
            metavar="ALONG[:LEFT]",
            help="Start the ego this many metres along the drive, and left of it.  [default: searched]",
        ),
    ] = None,
    lead_time: Annotated[
        float | None,
        typer.Option(metavar="S", help="Start this long before a file's critical moment.  [default: 4 in closed loop]"),
    ] = None,
    ignore_environment: Annotated[
        bool, typer.Option("--ignore-environment", help="Show the scene's own light and weather, whatever a file asks.")
    ] = False,
    visibility: Annotated[float | None, typer.Option(metavar="METRES", help="Add fog, in place of any file's.")] = None,
    rain: Annotated[float | None, typer.Option(metavar="MM/H", help="Add rain, in place of any file's.")] = None,
    drivable_area: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="OpenDRIVE or GeoJSON: where the ego may drive.  [default: from the scene]"),
    ] = None,
) -> "ScenarioKeywords":
    return {
        **loading,
        "drivable_area": drivable_area,
        "lead_time": lead_time,
        "ignore_environment": ignore_environment,
        "weather": None if visibility is None and rain is None else {"visibility": visibility, "rain": rain},
        "shift": shift,
        "ego_speed": ego_speed,
        "window": None if window is None else _parse_window(window),
        "placement": None if placement is None else _parse_placement(placement),
    }


StagingOptions = Annotated["ScenarioKeywords", _staging]
"""The keywords of `stage`."""


def _sensors(
    cameras: CamerasOption = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="Of every image.  [default: the camera's own]")
    ] = None,
    rig: Annotated[
        Path | None,
        typer.Option(metavar="NAME_OR_FILE", help="nuscenes, waymo, leaderboard, alpasim or your own."),
    ] = None,
    lidar: Annotated[bool, typer.Option("--lidar", help="Add the log's LiDAR, if the rig has none.")] = False,
) -> "RunKeywords":
    return {"cameras": parse_names(cameras), "size": size, "rig": rig, "lidar": lidar}


class GeneratorKeywords(TypedDict):
    generator: str
    generator_options: dict[str, Any]


def choose_generator(
    generator: Annotated[
        str, typer.Option(metavar="NAME", help="reproject (needs no weights), vace, MODULE:CLASS or tcp://HOST:PORT.")
    ] = "reproject",
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME_OR_DIR", help="VACE weights: a Hugging Face name, or a folder laid out so."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Denoising steps.  [default: the checkpoint's]")
    ] = None,
    generator_options: Annotated[
        list[str] | None,
        typer.Option(
            "--generator-option",
            "-g",
            metavar="KEY=VALUE",
            help="A further option of the generator, such as guidance=3 (see docs/vace.md). May be repeated.",
        ),
    ] = None,
) -> GeneratorKeywords:
    """A repeated key gives a list. The generator checks the names and the values."""
    values: dict[str, list[Any]] = {}
    for key, value in [("model", model), ("steps", steps), *parse_pairs("--generator-option", generator_options)]:
        if value is not None:
            values.setdefault(key.replace("-", "_"), []).append(value)
    if "name" in values:
        raise InputError("--generator-option has no key 'name'. Choose the generator with --generator")
    options = {key: found[0] if len(found) == 1 else found for key, found in values.items()}
    return {"generator": generator, "generator_options": options}


GeneratorOptions = Annotated[GeneratorKeywords, choose_generator]


@with_groups
def _run_spec(
    *,
    scenario: ScenarioOption = None,
    sensors: Annotated["RunKeywords", _sensors],
    donors: DonorsOption = None,
    generator: GeneratorOptions,
    staging: StagingOptions,
) -> "RunSpec":
    from reindrive.spec import RunSpec

    return RunSpec.of("the options", scenario, {**sensors, "donors": donors, **generator, **staging})


RunOptions = Annotated["RunSpec", _run_spec]

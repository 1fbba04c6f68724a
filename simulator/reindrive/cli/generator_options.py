"""The options of every command that opens a generator."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from reindrive_scene.errors import InputError

GeneratorName = Annotated[
    str, typer.Option("--generator", metavar="NAME", help="reproject (needs no weights), vace or tcp://HOST:PORT.")
]
Model = Annotated[
    str | None,
    typer.Option("--model", metavar="NAME_OR_DIR", help="VACE weights: a Hugging Face name, or a folder laid out so."),
]
Steps = Annotated[int | None, typer.Option("--steps", min=1, help="Denoising steps. [default: the checkpoint's]")]
Seed = Annotated[int, typer.Option("--seed", min=0, max=2**63 - 1, help="The same seed gives the same frames.")]
GeneratorOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--generator-option",
        "-g",
        metavar="KEY=VALUE",
        help="A further option of the generator, such as guidance=3 (see docs/vace.md). May be repeated.",
    ),
]


def generator_arguments(model: str | None, steps: int | None, options: Sequence[str] | None) -> dict[str, Any]:
    """The keywords for `open_generator`. A repeated key gives a list; the generator checks names and values."""
    values: dict[str, list[Any]] = {}
    for key, given in (("model", model), ("steps", steps)):
        if given is not None:
            values[key] = [given]
    for option in options or ():
        key, equals, value = option.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--generator-option takes KEY=VALUE, got {option!r}")
        values.setdefault(key.strip().replace("-", "_"), []).append(value)
    if "name" in values:
        raise InputError("--generator-option has no key 'name'. Choose the generator with --generator")
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}

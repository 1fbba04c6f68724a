"""The `reindrive` command. Its modules import the library inside each command, which keeps `--help` quick."""

import signal
import sys
from typing import Annotated

import typer

from reindrive.cli import batch, drive, evaluate, render, scenario_fit, scenario_play, scene, serve, train
from reindrive_scene.support.errors import InputError

app = typer.Typer(
    help="A driving simulator that sees like a real camera.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(render.demo)
app.command()(render.render)
scene_app = typer.Typer(help="Build, inspect and export scenes.", no_args_is_help=True)
app.add_typer(scene_app, name="scene")
for command in (scene.build, scene.fit, scene.info, scene.view, scene.export, scene.library):
    scene_app.command()(command)
for closed_loop in (drive.drive, drive.replay, drive.compare):
    app.command()(closed_loop)
app.command()(batch.batch)
app.command()(serve.serve)
app.command()(serve.keys)
scenario_app = typer.Typer(help="Play, check and export scenarios.", no_args_is_help=True)
app.add_typer(scenario_app, name="scenario")
scenario_app.command("list")(scenario_fit.list_corner_cases)
scenario_app.command()(scenario_play.play)
scenario_app.command()(scenario_fit.check)
scenario_app.command()(scenario_fit.export)
scenario_app.command()(scenario_fit.sheet)
train_app = typer.Typer(help="Train the generator, its reward and the vehicle completer.", no_args_is_help=True)
app.add_typer(train_app, name="train")
for stage in (train.sft, train.preference, train.rl, train.completion):
    train_app.command()(stage)
evaluate_app = typer.Typer(help="Score a generator's frames, as the paper does.", no_args_is_help=True)
app.add_typer(evaluate_app, name="evaluate")
for protocol in (evaluate.lane_change, evaluate.vehicle_shift, evaluate.held_out):
    evaluate_app.command()(protocol)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("reindrivegen"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None: ...


def main() -> None:
    # A scheduler's SIGTERM then cleans up partial output, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except InputError as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory. Choose smaller images, fewer cameras or fewer frames")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")

"""The `reindrive` command. Its modules import the library inside each command, which keeps `--help` quick."""

import signal
import sys

import typer

from reindrive.cli import scenario_play, serve
from reindrive_scene.errors import InputError

app = typer.Typer(
    help="A driving simulator that sees like a real camera.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(serve.serve)
app.command()(serve.keys)
scenario_app = typer.Typer(help="Play, check and export scenarios.", no_args_is_help=True)
app.add_typer(scenario_app, name="scenario")
scenario_app.command()(scenario_play.play)


def main() -> None:
    # A scheduler's SIGTERM then cleans up partial output, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")

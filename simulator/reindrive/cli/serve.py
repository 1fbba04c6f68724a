"""`reindrive serve` and `reindrive keys`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from reindrive.cli.options import (
    DonorsOption,
    GeneratorOptions,
    OverwriteOption,
    with_groups,
)


@with_groups
def serve(
    scenes: Annotated[
        list[Path] | None, typer.Argument(metavar="SCENE...", help="Scene folders. With none, only the generator.")
    ] = None,
    *,
    bind: Annotated[
        str, typer.Option(metavar="tcp://HOST:PORT", help="Anything but loopback needs --keys. Port 0 picks one.")
    ] = "tcp://127.0.0.1:5555",
    keys: Annotated[Path | None, typer.Option(metavar="FILE", help="server.key from `reindrive keys`.")] = None,
    generator: GeneratorOptions,
    donors: DonorsOption = None,
    idle_timeout: Annotated[float, typer.Option(help="Seconds after which a silent client's state is freed.")] = 600,
    max_clients: Annotated[int, typer.Option(min=1, help="Each remote camera counts as a client.")] = 64,
) -> None:
    """Serve scenes and a generator over ZeroMQ, to CARLA and to other commands."""
    from reindrive.server import serving

    log = logging.getLogger("reindrive.bridge")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    serving.serve(
        scenes or (),
        bind=bind,
        **generator,
        donors=donors or (),
        keys=keys,
        idle_timeout=idle_timeout,
        max_clients=max_clients,
        on_listening=lambda service: typer.echo(f"Listening on {service.address}"),
    )


def keys(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    overwrite: OverwriteOption = False,
) -> None:
    """Make the CURVE keys that serving off loopback needs."""
    from reindrive.server.keys import make_keys

    make_keys(folder, overwrite=overwrite)
    typer.echo(f"Serve with --keys {folder / 'server.key'}")
    typer.echo(f"Copy {folder / 'client.key'} to each client, and set REINDRIVE_KEYS to its path.")

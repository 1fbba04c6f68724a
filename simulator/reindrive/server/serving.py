"""Starting the server, and making its keys."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reindrive.server.scenes import served_scenes
from reindrive.server.session import SimulatorSession
from reindrive_bridge.security import DEFAULT_ADDRESS, write_keys
from reindrive_bridge.service import IDLE_TIMEOUT, MAX_CLIENTS, Service, log
from reindrive_generator.bridging import bridge_errors_as_input_errors
from reindrive_generator.generator import Generator
from reindrive_generator.registry import open_generator
from reindrive_scene.scene import Scene
from reindrive_scene.support.files import new_folder


def serve(
    scenes: Sequence[Scene | str | os.PathLike[str]] = (),
    *,
    bind: str = DEFAULT_ADDRESS,
    generator: str | Generator = "reproject",
    generator_options: Mapping[str, Any] | None = None,
    keys: str | os.PathLike[str] | None = None,
    idle_timeout: float = IDLE_TIMEOUT,
    max_clients: int = MAX_CLIENTS,
    on_listening: Callable[[Service], object] | None = None,
) -> None:
    """Serve scenes and a generator until interrupted. With no scene, only the generator is served.

    `on_listening` is given the service, for its `address` and `stop`. A generator named here is loaded after that,
    while clients wait.
    """
    served = served_scenes(scenes)
    with bridge_errors_as_input_errors():
        service = Service(bind, keys=keys, idle_timeout=idle_timeout, max_clients=max_clients)
    with service:
        if on_listening:
            on_listening(service)
        opened = open_generator(generator, **generator_options or {})
        log.info("Ready. Scenes: %s. Generator: %s.", ", ".join(served) or "none", opened.name)
        service.run(lambda: SimulatorSession(served, opened))


def make_keys(folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write `server.key` and `client.key`, which a server off loopback and its clients need."""
    with new_folder(Path(folder), marker="server.key", overwrite=overwrite) as partial:
        write_keys(partial)

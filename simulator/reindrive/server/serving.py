"""Starting the server."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from reindrive.server.scenes import ServedScene, named_scenes
from reindrive.server.session import SimulatorSession
from reindrive.simulator import Simulator
from reindrive.spec import RunSpec
from reindrive_bridge.security import DEFAULT_ADDRESS
from reindrive_bridge.service import IDLE_TIMEOUT, MAX_CLIENTS, Service, log
from reindrive_generator.bridging import bridge_errors_as_input_errors
from reindrive_generator.generator import Generator
from reindrive_scene.scene import Scene


def serve(
    scenes: Sequence[Scene | str | os.PathLike[str]] = (),
    *,
    bind: str = DEFAULT_ADDRESS,
    generator: str | Generator = "reproject",
    generator_options: Mapping[str, Any] | None = None,
    donors: Sequence[Scene | str | os.PathLike[str]] = (),
    keys: str | os.PathLike[str] | None = None,
    idle_timeout: float = IDLE_TIMEOUT,
    max_clients: int = MAX_CLIENTS,
    on_listening: Callable[[Service], object] | None = None,
) -> None:
    """Serve scenes and a generator until interrupted. With no scene, only the generator is served.

    `on_listening` is given the service, for its `address` and `stop`. A generator named here is loaded after that,
    while clients wait.
    """
    spec = RunSpec.of("serve", None, {"generator": generator, "generator_options": generator_options, "donors": donors})
    named = named_scenes(scenes)
    with bridge_errors_as_input_errors():
        service = Service(bind, keys=keys, idle_timeout=idle_timeout, max_clients=max_clients)
    with service:
        if on_listening:
            on_listening(service)
        spec = Simulator.preloaded(spec)
        opened = cast(Generator, spec.generator)
        served = {name: ServedScene(name, Simulator(scene, spec)) for name, scene in named.items()}
        for each in served.values():
            each.simulator.load()
        log.info("Ready. Scenes: %s. Generator: %s.", ", ".join(served) or "none", opened.name)
        service.run(lambda: SimulatorSession(served, opened))

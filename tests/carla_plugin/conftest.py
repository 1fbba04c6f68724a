import gc

import pytest

from reindrive_scene.render.renderer import Renderer
from support.bridge import serving
from support.carla_worlds import TESTS, standin_command, write_towns
from support.processes import started


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    import carla

    with started(*standin_command(write_towns(tmp_path_factory.mktemp("maps"))), cwd=TESTS) as (_, address):
        client = carla.Client("127.0.0.1", int(address.rpartition(":")[2]))
        client.set_timeout(30.0)
        yield client
        del client
        gc.collect()


@pytest.fixture(scope="module")
def server(scene):
    with serving([scene]) as address:
        yield address


@pytest.fixture
def world(client, server):
    from reindrive_bridge.plugin import SceneWorld
    from support.carla_scripts import in_lockstep

    with SceneWorld.load(client, server=server, parked=False) as world:
        yield in_lockstep(world)


@pytest.fixture
def drawn(monkeypatch):
    """Each camera and state that the server renders."""
    drawn, conditions = [], Renderer.conditions
    monkeypatch.setattr(Renderer, "conditions", lambda *given: drawn.append(given[1:3]) or conditions(*given))
    return drawn

"""What the bridge adds to an 832x480 frame on loopback, and how it holds up under eight clients.

    python benchmarks/bridge.py SCENE [--frames 500] [--requests 10000]

The server runs in its own process. Its renderer and generator hand back one finished frame at once, so a round trip
is all overhead: checking the request, copying, the sockets, and in CARLA's case reading the snapshot and making the
image. The load test renders for real, at 32x24, and checks every reply against its own request.
"""

import argparse
import math
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from reindrive.server.keys import make_keys
from reindrive.server.serving import serve
from reindrive_bridge.client import Actor, Client, pinhole
from reindrive_generator.registry import open_generator
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import pose
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene

WIDTH, HEIGHT, FOV = 832, 480, math.radians(60)
MOUNT = pose(1.0, 0.0, 1.7)
ACTORS = 30
CAR = (4.5, 1.8, 1.5)


def finished_conditions(scene: Scene) -> Any:
    return Renderer(scene).conditions(Camera.pinhole("front", WIDTH, HEIGHT, fov=FOV, mount=MOUNT), scene.state_at(0))


def run_server(folder: Path, keys: Path | None, instant: bool, addresses: Any) -> None:
    scene, generator = Scene.open(folder), open_generator()
    if instant:
        conditions = finished_conditions(scene)
        Renderer.conditions = lambda *_: conditions
        type(generator.stream()).step = lambda *_: conditions.reprojected
    listening = lambda service: addresses.put(service.address)  # noqa: E731
    serve([scene], bind="tcp://127.0.0.1:0", generator=generator, keys=keys, on_listening=listening)


@contextmanager
def server(scene: Scene, *, keys: Path | None = None, instant: bool = True) -> Iterator[tuple[str, psutil.Process]]:
    context = multiprocessing.get_context("spawn")
    addresses = context.Queue()
    process = context.Process(target=run_server, args=(scene.folder, keys, instant, addresses))
    process.start()
    try:
        yield addresses.get(timeout=300), psutil.Process(process.pid)
    finally:
        process.kill()


def report(
    name: str, call: Callable[[], object], frames: int, other: psutil.Process, before: Callable[[], object] = tuple
) -> None:
    seconds, own_cpu = [], 0.0
    for frame in range(-20, frames):
        if frame == 0:
            seconds, own_cpu, other_cpu = [], 0.0, sum(other.cpu_times()[:2])
        before()
        started, cpu = time.perf_counter(), time.process_time()
        call()
        seconds.append(time.perf_counter() - started)
        own_cpu += time.process_time() - cpu
    median, slow = np.percentile(seconds, [50, 95]) * 1e3
    both = (own_cpu + sum(other.cpu_times()[:2]) - other_cpu) / frames * 1e3
    print(f"{name:52} median {median:5.2f} ms   95% {slow:5.2f} ms   CPU of both sides {both:5.2f} ms")


def overheads(scene: Scene, frames: int, keys: Path | None) -> None:
    ego, suffix = scene.world_from_ego[0], ", with keys" if keys else ""
    actors = [Actor(id=str(i), kind="car", world_from_actor=ego @ pose(6.0 * i + 8), size=CAR) for i in range(ACTORS)]
    with server(scene, keys=keys) as (address, process), Client(address, keys=keys) as client:
        client.open_sensors([pinhole("front", WIDTH, HEIGHT, fov=FOV, mount=MOUNT, outputs=["bgra"])])
        report(
            f"state with {ACTORS} actors in, BGRA out{suffix}", lambda: client.render(0, ego, actors), frames, process
        )
        stream, conditions = open_generator(address, keys=keys).stream(), finished_conditions(scene)
        report(f"conditions in, RGB out{suffix}", lambda: stream.step(conditions), frames, process)
        if not keys and find_spec("carla"):
            carla_overhead(address, frames, process)


def carla_overhead(address: str, frames: int, process: psutil.Process) -> None:
    import carla

    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from reindrive_bridge.plugin import SceneWorld
    from support.carla_worlds import TESTS, standin_command, write_towns
    from support.processes import started

    with (
        tempfile.TemporaryDirectory() as maps,
        started(*standin_command(write_towns(Path(maps))), cwd=TESTS) as (_, at),
    ):
        client = carla.Client("127.0.0.1", int(at.rpartition(":")[2]))
        with SceneWorld.load(client, server=address, parked=False) as world:
            world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
            library = world.get_blueprint_library()
            for number in range(ACTORS, -1, -1):
                spot = carla.Transform(world.start.location + carla.Location(x=6.0 * number), world.start.rotation)
                ego = world.spawn_actor(library.find("vehicle.audi.tt"), spot)
                ego.enable_constant_velocity(carla.Vector3D(x=0.1))  # A car that stands costs less.
            blueprint = library.find("sensor.camera.rgb")
            blueprint.set_attribute("image_size_x", str(WIDTH))
            blueprint.set_attribute("image_size_y", str(HEIGHT))
            world.spawn_actor(blueprint, carla.Transform(carla.Location(z=1.7)), ego).listen(len)
            with world._lock:  # Keeps the world's own thread from serving the ticks that are being timed.
                name = f"CARLA snapshot with {ACTORS} actors in, carla.Image out"
                report(name, world.deliver, frames, process, before=world.carla_world.tick)


def load(scene: Scene, requests: int) -> None:
    """Each request puts a box at a distance of its own, which the depth that comes back must show."""
    ego = scene.world_from_ego[0]

    def run(client: Client, count: int, seed: int) -> int:
        right = 0
        for gap in np.random.default_rng(seed).uniform(2, 5, count):
            box = Actor(id="box", kind="obstacle", world_from_actor=ego @ pose(2 + gap, z=1), size=(2, 2, 1.5))
            depth = client.render(0, ego, [box])["sensors"]["front"]["depth"]
            right += bool(abs(depth[12, 16] - gap) < 0.01)
        return right

    with server(scene, instant=False) as (address, process), ThreadPoolExecutor(8) as pool:
        clients = [Client(address) for _ in range(8)]
        for client in clients:
            client.open_sensors([pinhole("front", 32, 24, fov=FOV, mount=MOUNT, outputs=["rgb", "depth"])])
        share, right, memory = requests // 80, 0, []
        for tenth in range(10):
            right += sum(pool.map(run, clients, [share] * 8, range(8 * tenth, 8 * tenth + 8)))
            memory.append(process.memory_info().rss / 2**20)
    print(f"8 clients: {right} of {80 * share} replies show their own request")
    print(f"server memory after each tenth, MiB: {' '.join(f'{each:.1f}' for each in memory)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Scene.open)
    parser.add_argument("--frames", type=int, default=500)
    parser.add_argument("--requests", type=int, default=10_000, help="0 skips the load test")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        make_keys(folder)
        for keys in (None, Path(folder)):
            overheads(options.scene, options.frames, keys)
    if options.requests:
        load(options.scene, options.requests)


if __name__ == "__main__":
    main()

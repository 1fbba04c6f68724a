"""Time and peak memory of every command and main call, on a usual input and on one ten times as large.

Usage: python benchmarks/growth.py FOLDER [--only WORD]... [--seed N]

The inputs are synthetic, and `--seed` draws another street. FOLDER keeps them between runs. `build` makes the scenes
that the other groups need. Run it twice on a new install, since first runs compile.
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from measuring import REINDRIVE, Cost, command, peak_megabytes

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

SCALES = (1, 10)
FRAMES = 25
WIDTH, HEIGHT = 832, 480
STAND_IN_JUDGE = "facebook/dinov2-small"


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Call it in a new process. This one stays small, since a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_log(path: Path, frames: int, seed: int) -> None:
    from reindrive_scene.synthetic import Street, write_waymo_tfrecord

    street = Street(seed=seed, frames=frames, rate=5.0, curvature=0.002, image_size=(320, 200), lidar=(64, 600))
    write_waymo_tfrecord(street, path)


def write_traffic(folder: Path, vehicles: int) -> Path:
    from support import xosc

    lines = (xosc.polyline([(k / 10, 5.0 * i + k / 4, -1.75) for k in range(200)]) for i in range(vehicles))
    return xosc.write(folder, {f"car{i}": xosc.follow(line) for i, line in enumerate(lines)}, stop=xosc.after(19))


def write_meshes(folder: Path, count: int) -> None:
    from trimesh.creation import box

    folder.mkdir(exist_ok=True)
    for number in range(count):
        cabin = box((2 + number / count, 1.4, 0.6)).apply_translation((-0.4, 0, 0.7))
        (box((4, 1.8, 0.8)) + cabin).subdivide_to_size(0.1).export(folder / f"{number}.stl")


def time_calls(scene_folder: Path) -> dict[str, Cost]:
    """Median milliseconds of each call, and the process's peak memory after it."""
    import gymnasium

    import reindrive

    costs = {}

    def measure(name: str, call: Callable[[int], object]) -> None:
        milliseconds = []
        for tick in range(20):
            begun = time.perf_counter()
            call(tick)
            milliseconds.append(1000 * (time.perf_counter() - begun))
        costs[name] = Cost(statistics.median(milliseconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)

    scene = reindrive.Scene.open(scene_folder)
    measure("`Scene.open`", lambda _: reindrive.Scene.open(scene_folder))
    measure("`Scene.state_at`", lambda tick: scene.state_at(tick / 10))
    measure("`stage`, `cut-in`", lambda _: reindrive.stage(scene, "cut-in"))
    renderer, states = reindrive.Renderer(scene), [scene.state_at(tick / 10) for tick in range(20)]
    camera = reindrive.Camera.pinhole("front", WIDTH, HEIGHT, fov=0.87, mount=reindrive.pose(1.2, 0.0, 1.7))
    measure("`Renderer.conditions`", lambda tick: renderer.conditions(camera, states[tick]).depth)
    measure("`Renderer.lidar`", lambda tick: renderer.lidar(reindrive.Lidar(), states[tick]))
    live = reindrive.LiveCamera(renderer, reindrive.open_generator(), camera)
    measure("`LiveCamera.step`", lambda tick: live.step(states[tick]))
    env = gymnasium.make("reindrive.driving:ReinDrive-v0", scene=scene, scenario="cut-in", size=(WIDTH, HEIGHT))
    measure("Gymnasium's `reset`", lambda tick: env.reset(seed=tick))
    measure("Gymnasium's `step`", lambda _: env.step([0.0, 0.0]))
    return costs


def request_frames(address: str, frames: int) -> float:
    """Seconds for that many frames through the bridge, in laps of the scene's first 20 m."""
    import numpy as np

    from reindrive_bridge.client import Client, pinhole

    def moved(x: float, z: float = 0.0) -> Any:
        return np.array([[1, 0, 0, x], [0, 1, 0, 0], [0, 0, 1, z], [0, 0, 0, 1]])

    begun = time.perf_counter()
    with Client(address) as client:
        start = client.road()["start"]
        client.open_sensors([pinhole("front", WIDTH, HEIGHT, fov=0.87, mount=moved(1.2, 1.7))])
        for tick in range(frames):
            client.render(tick / 20, start @ moved(tick % 40 / 2), [])
    return time.perf_counter() - begun


class Table:
    """Each public method but `row` is a group of rows."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.seed = folder, seed

    def row(self, label: str, size: int, unit: str, arguments: Callable[[int], tuple]) -> None:
        """`arguments` gives the command for a scale."""
        _print(label, size, unit, [command(*arguments(scale)) for scale in SCALES])

    def _out(self, name: str = "out") -> tuple:
        return "-o", self.folder / name, "--overwrite"

    def _scene(self, scale: int = 1) -> Path:
        return self.folder / f"street-{scale}"

    def _log(self, scale: int) -> Path:
        path = self.folder / f"street-{self.seed}-{scale}.tfrecord"
        if not path.exists():
            apart(write_log, path, FRAMES * scale, self.seed)
        return path

    def _yaml(self, **keys: object) -> Path:
        (self.folder / "given.yaml").write_text(json.dumps(keys))
        return self.folder / "given.yaml"

    def _on_scenes(self, label: str, before: str, *after: object) -> None:
        self.row(label, FRAMES, "frames", lambda scale: (*before.split(), self._scene(scale), *after))

    def build(self) -> None:
        arguments = lambda scale: ("scene", "build", self._log(scale), *self._out(self._scene(scale).name))  # noqa: E731
        self.row("`scene build`", FRAMES, "frames", arguments)

    def scenes(self) -> None:
        self._on_scenes("`scene info`", "scene info")
        self._on_scenes("`scene view -o`", "scene view", *self._out("scene.rrd"))
        self._on_scenes("`render`, replay", "render", *self._out())
        self._on_scenes("`render`, `cut-in`", "render", "--scenario", "cut-in", *self._out())

    def scenarios(self) -> None:
        def play(scale: int) -> tuple:
            return "scenario", "play", apart(write_traffic, self.folder, 10 * scale), *self._out("trace.csv")

        _print("`scenario list`", 0, "", [command("scenario", "list")])
        self.row("`scenario play`", 10, "vehicles", play)
        self._on_scenes("`scenario check`", "scenario check cut-in", *self._out("top.png"))
        self._on_scenes("`scenario export`", "scenario export cut-in --scene", *self._out("export"))
        self._on_scenes("`scenario sheet`", "scenario sheet", *self._out("sheet.png"))

    def driving(self) -> None:
        def drive(scale: int) -> tuple:
            options = "--scenario", "cut-in", "--policy", "brake"
            return "drive", self._scene(), *options, "--episodes", scale, *self._out(f"drive-{scale}")

        def drive_the_street(scale: int) -> tuple:
            return "drive", self._scene(scale), "--policy", "cruise", *self._out(f"street-drive-{scale}")

        self.row("`drive`, `cut-in`", 1, "episode", drive)
        self.row("`drive`, the whole street", FRAMES, "frames", drive_the_street)
        self.row("`replay`", FRAMES, "frames", lambda n: ("replay", self.folder / f"street-drive-{n}/episodes/0000"))
        self.row("`compare`", 1, "episode", lambda n: ("compare", self.folder / f"drive-{n}", *self._out("compared")))

    def jobs(self) -> None:
        def job(runs: int) -> Path:
            seeds = {"range": [1, runs]}
            return self._yaml(scenes=[self._scene().name], scenarios=["cut-in"], seeds=seeds, formats=["coco"])

        self.row("`batch`", 4, "runs", lambda scale: ("batch", job(4 * scale), *self._out("dataset")))
        self.row("`batch --dry-run`", 10_000, "runs", lambda scale: ("batch", job(10_000 * scale), "--dry-run"))

    def bridge(self) -> None:
        def served(frames: int) -> Cost:
            begun = time.perf_counter()
            words = [REINDRIVE, "serve", self._scene(), "--bind", "tcp://127.0.0.1:0"]
            server = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
            try:
                address = server.stdout.readline().split()[-1]
                seconds = time.perf_counter() - begun + apart(request_frames, address, frames)
            finally:
                server.terminate()
            return Cost(seconds, peak_megabytes(server))

        _print("`keys`", 0, "", [command("keys", self.folder / "keys", "--overwrite")])
        _print("`serve`, and `Client.render`", 50, "requests", [served(50 * scale) for scale in SCALES])

    def training(self) -> None:
        def train(stage: str, scale: int, *options: object, **settings: object) -> tuple:
            config = "--config", self._yaml(**settings), "--steps", 2 * scale
            return "train", stage, self._scene(), *options, *config, *self._out(f"{stage}-{scale}")

        def complete(scale: int) -> tuple:
            meshes = self.folder / f"meshes-{scale}"
            apart(write_meshes, meshes, 2 * scale)
            return "train", "completion", meshes, "--model", "small", "--steps", 2 * scale, *self._out("completer")

        sft, reward = ("--model", self.folder / "sft-1"), ("--reward", self.folder / "preference-1")
        self.row("`train sft`", 2, "steps", lambda n: train("sft", n, "--model", "small", evaluation_clips=2))
        self.row("`train preference`", 10, "clips", lambda n: train("preference", n, *sft, clips=10 * n))
        self.row("`train rl`", 2, "steps", lambda n: train("rl", n, *sft, *reward, conditions=2, evaluation_clips=2))
        self.row("`train completion`", 2, "meshes", complete)

    def evaluation(self) -> None:
        def protocol(name: str) -> Callable[[int], tuple]:
            options = "--metrics", "fid", "--judge", f"fid={STAND_IN_JUDGE}", *self._out("scores")
            return lambda scale: ("evaluate", name, self._scene(10), "--length", 4 * scale, *options)

        def held_out(scale: int) -> tuple:
            return "evaluate", "held-out", self._log(scale), *self._out("scores")

        for name in ("lane-change", "vehicle-shift"):
            self.row(f"`evaluate {name}`", 4, "frames", protocol(name))
        self.row("`evaluate held-out`", FRAMES, "frames", held_out)

    def calls(self) -> None:
        usual, large = (apart(time_calls, self._scene(scale)) for scale in SCALES)
        print("\n| Call | Usual scene: ms | MB | Ten times as long: ms | MB |\n|---|---|---|---|---|")
        for name in usual:
            print(f"| {name} | {usual[name]} | {large[name]} |")


def _print(label: str, size: int, unit: str, costs: list[Cost]) -> None:
    cells = [f"{size:,} {unit}" if size else "", *map(str, costs), *[""] * (2 * len(SCALES) - 2 * len(costs))]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    groups = [name for name in vars(Table) if not name.startswith("_") and name != "row"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=groups)
    parser.add_argument("--seed", type=int, default=41)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    table = Table(arguments.folder.resolve(), arguments.seed)
    print("| Command | Usual size | Seconds | MB | Ten times: seconds | MB |\n|---|---|---|---|---|---|")
    for name in arguments.only or groups:
        getattr(table, name)()


if __name__ == "__main__":
    main()

"""How long a step with nuScenes' six cameras takes, and what NeuroNCAP's and AlpaSim's protocols add to it.

    python benchmarks/six_cameras.py SCENE [--sizes 800x450 1600x900] [--fps 2] [--steps 8]

A step is the scenario and the six pictures, in `neuroncap-stationary`. At the default, NeuroNCAP's two steps a
second, each needs new recorded views; with `--fps 10`, most steps share them. A protocol's time is that
of one call to the policy with those pictures: encoding them, sending them over loopback, and reading the plan. The
servers are in a process of their own. They read all that is sent and decode none of it, as that is the policy's work.
`drive` also encodes a video for each camera, unless told not to, while the policy works.
Figures are medians, by the clock on the wall and, in brackets, in this process's CPU time.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import grpc

from reindrive import DrivingEnv, Scene
from reindrive.driving import open_policy
from reindrive.driving.alpasim_messages import MESSAGES, METHODS, SERVICE
from reindrive.named_rigs import NAMED_RIGS
from reindrive.outputs.video import VideoWriter
from reindrive_scene.support.threads import threaded


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"trajectory": [[step, 0] for step in range(1, 7)]}).encode())

    def log_message(self, *_: object) -> None:
        pass


def serve(ports: Connection) -> None:
    poses = [{"timestamp_us": 10**9 + 10**5 * step, "pose": {"vec": {"x": step}}} for step in range(64)]
    plan = MESSAGES["Plan"](trajectory={"poses": poses}).SerializeToString()
    handlers = dict.fromkeys(METHODS, grpc.unary_unary_rpc_method_handler(lambda *_: b""))
    handlers["drive"] = grpc.unary_unary_rpc_method_handler(lambda *_: plan)
    driver = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(SERVICE, handlers)])
    port = driver.add_insecure_port("127.0.0.1:0")
    driver.start()
    model = HTTPServer(("127.0.0.1", 0), Handler)
    ports.send((model.server_port, port))
    model.serve_forever()


def write_video(pictures: list[Any]) -> None:
    with VideoWriter(Path(os.devnull), 2) as video:
        for picture in pictures:
            video.write(picture)


def measure(scene: Scene, size: str, fps: float, steps: int, http_port: int, grpc_port: int) -> None:
    cameras = list(NAMED_RIGS["nuscenes"]["cameras"])
    env = DrivingEnv(scene, "neuroncap-stationary", rig="nuscenes", size=size, fps=fps, allow_unseen=cameras)
    _, info = env.reset(seed=0)
    policies = {
        "NeuroNCAP, tensors": open_policy(f"http://127.0.0.1:{http_port}", {"images": "tensor"}),
        "NeuroNCAP, PNG": open_policy(f"http://127.0.0.1:{http_port}", {"images": "png"}),
        "AlpaSim": open_policy(f"grpc://127.0.0.1:{grpc_port}"),
    }
    seen = []
    times = defaultdict(list)

    def timed(name: str, call: Callable[[], Any]) -> Any:
        wall, cpu = time.perf_counter(), time.process_time()
        result = call()
        times[name].append((time.perf_counter() - wall, time.process_time() - cpu))
        return result

    for policy in policies.values():
        policy.reset(info["setup"])
    for _ in range(steps):
        observation, _, terminated, truncated, _ = timed("step", partial(env.step, [0.0, 0.0]))
        for name, policy in policies.items():
            timed(name, partial(policy.policy.act, observation))
        seen.append(observation["rgb"])
        if terminated or truncated:
            break
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in times.items()}
    timed("videos", lambda: list(threaded(write_video, ([each[name] for each in seen] for name in cameras))))
    medians["`drive`'s videos"] = [total / len(seen) for total in times["videos"][0]]
    step_wall, step_cpu = medians.pop("step")
    print(f"{size}: a step takes {1000 * step_wall:.0f} ms ({1000 * step_cpu:.0f} ms)")
    for name, (wall, cpu) in medians.items():
        print(
            f"  {name:19} adds {1000 * wall:.0f} ms, {wall / step_wall:.1%} ({1000 * cpu:.0f} ms, {cpu / step_cpu:.1%})"
        )
    for policy in policies.values():
        policy.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--sizes", nargs="+", default=["800x450", "1600x900"])
    parser.add_argument("--fps", type=float, default=2)
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=[theirs], daemon=True).start()
    ports, scene = ours.recv(), Scene.open(options.scene)
    for size in options.sizes:
        measure(scene, size, options.fps, options.steps, *ports)


if __name__ == "__main__":
    main()

"""Workers as actors on a Ray cluster. Every node needs the same installation, and the job's files at the same paths."""

import contextlib
import logging
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reindrive.jobs.local import THREAD_VARIABLES, WORKER_MEMORY
from reindrive.jobs.plan import JobRun, WorkerSettings
from reindrive.jobs.pool import Pool
from reindrive.jobs.worker import Reply, Worker, WorkerEvent
from reindrive_scene.support.errors import InputError, require_extra

CORES_PER_GPU = 4


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Join a running cluster. None is ever started here: Ray would let anyone on the network run code on it."""
    # Ray reads RAY_ADDRESS in place of `auto`, and takes `local` as an order to start a cluster.
    meant = (os.environ.get("RAY_ADDRESS") or address) if address == "auto" else address
    if not re.fullmatch(r"auto|[^/\s]+:[0-9]{1,5}", meant):
        given = repr(address) if meant == address else f"RAY_ADDRESS={meant}"
        raise InputError(f"--ray takes a running cluster's HOST:PORT, or auto, not {given}. One machine needs none")
    require_extra("ray", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Under `uv run`, Ray would send the whole working folder, scenes and output too, to every node.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"--ray {address}: no cluster can be joined there ({str(error).splitlines()[0]})") from None
    try:
        yield
    finally:
        ray.shutdown()


class _RayWorker(Worker):
    def start(self) -> Reply:
        with contextlib.suppress(OSError):  # `start` reports a node that lacks the shared folders.
            os.chdir(self._settings.base)
        sys.stdout = sys.stderr  # Ray passes what a policy prints on to the command's own output.
        sys.path.insert(0, str(self._settings.base))
        return super().start()


class RayPool(Pool):
    """A worker that waits for room is given no run, so losing a node costs only the runs that it was doing."""

    def __init__(self, settings: WorkerSettings, scratch: Path, *, workers: int | None, runs: int) -> None:
        import ray

        self._ray = ray
        self._arguments = (settings, scratch)
        resources = ray.cluster_resources()
        cores, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        uses_gpu = settings.device not in (None, "cpu")
        if uses_gpu:
            # A worker's cores must be on its GPU's own node.
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            shares = [int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")]
            usual = gpus
            threads = max(min([*shares, CORES_PER_GPU]), 1)
        else:
            usual = min(cores, max(int(resources.get("memory", 0)) // WORKER_MEMORY, 1))
            threads = 1
        if not (usual or workers):
            lacks = "GPU. Add `device: cpu` to generator_options, or give" if uses_gpu else "CPU. Give"
            raise InputError(f"the Ray cluster has no {lacks} --workers N to wait for nodes")
        self.size = min(workers or usual, runs)
        variables = dict.fromkeys(THREAD_VARIABLES, str(threads))
        options = {"num_cpus": threads, "num_gpus": int(uses_gpu), "runtime_env": {"env_vars": variables}}
        self._remote: Any = ray.remote(**options)(_RayWorker)
        self._actors: dict[int, Any] = {}
        self._calls: dict[int, Any] = {}

    def start(self, place: int) -> None:
        self._actors[place] = self._remote.remote(*self._arguments)
        self._calls[place] = self._actors[place].start.remote()

    def send(self, place: int, run: JobRun) -> None:
        self._calls[place] = self._actors[place].run.remote(run)

    def replies(self, timeout: float) -> list[tuple[int, Reply]]:
        places = {call: place for place, call in self._calls.items()}
        replies = []
        for call in self._ray.wait(list(places), timeout=timeout)[0]:
            del self._calls[places[call]]
            try:
                replies.append((places[call], self._ray.get(call)))
            except self._ray.exceptions.RayError as error:
                replies.append(
                    (
                        places[call],
                        Reply(WorkerEvent.LOST, f"its worker was lost: {str(error).strip().splitlines()[-1]}"),
                    )
                )
        return replies

    def stop(self, place: int, *, idle: bool = False) -> None:
        self._calls.pop(place, None)
        if (actor := self._actors.pop(place, None)) is not None:
            if idle:
                self._ray.wait([actor.close.remote()], timeout=10)
            self._ray.kill(actor)

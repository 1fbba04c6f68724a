"""Workers as processes on this machine. Each runs `work`."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

from reindrive.jobs.inputs import working_in
from reindrive.jobs.plan import JobRun, WorkerSettings
from reindrive.jobs.pool import Pool
from reindrive.jobs.worker import Reply, Worker, WorkerEvent
from reindrive.machine import core_count, memory_bytes
from reindrive_scene.support.errors import InputError

WORKER_MEMORY, _LEAST_WORKER_MEMORY = 2 * 2**30, 2**28
_SECONDS_TO_EXIT = 10
THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
# Unlike `multiprocessing`, this never runs the user's script again, and sets threads and GPUs before any import.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from reindrive.jobs.local import work; work(int(sys.argv[1]))"


def gpus_for(settings: WorkerSettings) -> list[str]:
    """The GPUs that the generator would use, as CUDA_VISIBLE_DEVICES names them."""
    if settings.device != "cuda":
        return []
    import torch

    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else list(map(str, range(count))))[:count]


def usual_workers(settings: WorkerSettings) -> int:
    if settings.device:
        return max(len(gpus_for(settings)), 1)
    return max(min(core_count(), memory_bytes() // WORKER_MEMORY), 1)


class LocalPool(Pool):
    def __init__(self, settings: WorkerSettings, scratch: Path, *, workers: int | None, runs: int) -> None:
        self.size = min(workers or usual_workers(settings), runs)
        if self.size > (most := max(memory_bytes() // _LEAST_WORKER_MEMORY, 1)):
            raise InputError(f"--workers {workers}: this machine's memory cannot hold more than {most}")
        self._arguments = (settings, scratch)
        self._gpus = gpus_for(settings)
        self._workers: dict[int, tuple[subprocess.Popen[bytes], Connection]] = {}

    def start(self, place: int) -> None:
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(max(core_count() // self.size, 1)))
        environment.setdefault("TRANSFORMERS_VERBOSITY", "error")
        if self._gpus:
            environment["CUDA_VISIBLE_DEVICES"] = self._gpus[place % len(self._gpus)]
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(os.path.abspath, sys.path)]
            # In a group of its own, so that Ctrl-C reaches the runner alone.
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, env=environment, pass_fds=[theirs.fileno()], start_new_session=True
            )
        self._workers[place] = process, ours
        self._send(place, self._arguments)

    def send(self, place: int, run: JobRun) -> None:
        self._send(place, run)

    def replies(self, timeout: float) -> list[tuple[int, Reply]]:
        ready = wait([connection for _, connection in self._workers.values()], timeout)
        replies = []
        for place, (process, connection) in self._workers.items():
            if connection in ready:
                try:
                    replies.append((place, connection.recv()))
                except (EOFError, OSError):
                    replies.append((place, Reply(WorkerEvent.LOST, _death(_end(process, _SECONDS_TO_EXIT)))))
            elif process.poll() is not None:  # Whatever its policy forked holds the connection open.
                replies.append((place, Reply(WorkerEvent.LOST, _death(process.returncode))))
        return replies

    def stop(self, place: int, *, idle: bool = False) -> None:
        if place not in self._workers:
            return
        process, connection = self._workers.pop(place)
        connection.close()
        _end(process, _SECONDS_TO_EXIT if idle else 0)

    def _send(self, place: int, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `replies` reports its death.
            self._workers[place][1].send(message)


def _end(process: subprocess.Popen[bytes], patience: float) -> int:
    """Kill a worker, and any process that its policy started. Returns its exit code."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(patience)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    if process.stdin:
        process.stdin.close()
    return process.wait()


def _death(code: int) -> str:
    if code >= 0:
        return f"its worker exited with code {code}"
    hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
    return f"its worker was killed ({signal.strsignal(-code)}){hint}"


def work(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    os.dup2(2, 1)  # What a policy prints stays out of the command's own output.
    # The runner holds the other end of standard input, so it closes however the runner dies.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def die_with_the_runner() -> None:
        os.read(lifeline, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=die_with_the_runner, daemon=True).start()
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        settings, scratch = connection.recv()
        with working_in(settings.base), contextlib.closing(Worker(settings, scratch)) as worker:
            connection.send(worker.start())
            while True:
                connection.send(worker.run(connection.recv()))

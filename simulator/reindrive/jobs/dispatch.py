"""Handing runs to workers, and keeping what comes back."""

import errno
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from pathlib import Path

from reindrive.jobs.blame import seconds_inside_policy
from reindrive.jobs.folder import JobFolder
from reindrive.jobs.plan import JobRun
from reindrive.jobs.pool import Pool
from reindrive.jobs.worker import Reply, WorkerEvent
from reindrive.status import Status
from reindrive_scene.support.errors import InputError

ATTEMPTS = 3
"""For a run whose worker dies. One that raises an error is tried once, and again when the job is next run."""
_HANG_SHARE = 0.1
"""A policy has hung if one call has taken this share of the timeout when that runs out."""


class Dispatcher:
    def __init__(
        self,
        pool: Pool,
        folder: JobFolder,
        scratch: Path,
        *,
        generator: str | None,
        timeout: float | None,
        on_result: Callable[[JobRun, Reply], object],
    ) -> None:
        """`generator` is the name of the one that made the finished runs, if there are any."""
        self._pool = pool
        self._folder = folder
        self._scratch = scratch
        self._generator = generator
        self._timeout = timeout
        self._on_result = on_result
        self._waiting: deque[JobRun] = deque()
        self._queued: defaultdict[str, deque[JobRun]] = defaultdict(deque)
        """By address, the runs whose turn came while their policy's server had another."""
        self._busy: dict[int, tuple[JobRun, float]] = {}
        self._idle: list[int] = []
        self._deaths: Counter[str | int] = Counter()
        """By run, and by place for those that died as they started."""

    def do(self, runs: Sequence[JobRun]) -> None:
        self._waiting.extend(runs)
        try:
            for place in range(self._pool.size):
                self._pool.start(place)
            while self._waiting or self._busy or any(self._queued.values()):
                while self._idle and (run := self._next_run()):
                    place = self._idle.pop()
                    self._busy[place] = run, time.monotonic()
                    self._pool.send(place, run)
                for place, reply in self._pool.replies(1.0):
                    self._take(place, reply)
                self._stop_overdue()
        finally:
            for place in range(self._pool.size):
                self._pool.stop(place, idle=place in self._idle)

    def _next_run(self) -> JobRun | None:
        """None if all that are left must wait for a server."""
        taken = {run.policy.spec for run, _ in self._busy.values() if run.policy and run.policy.has_one_session}
        for address, queue in self._queued.items():
            if queue and address not in taken:
                return queue.popleft()
        while self._waiting:
            run = self._waiting.popleft()
            if run.policy is None or run.policy.spec not in taken:
                return run
            self._queued[run.policy.spec].append(run)
        return None

    def _take(self, place: int, reply: Reply) -> None:
        if reply.kind is WorkerEvent.UNUSABLE:
            raise InputError(reply.text)
        if reply.kind is WorkerEvent.DISK_FULL:
            raise OSError(errno.ENOSPC, reply.text)
        if reply.kind is WorkerEvent.LOST:
            self._replace(place, reply)
            return
        if reply.kind is WorkerEvent.READY:
            self._check_generator(reply.text)
            self._deaths[place] = 0
        else:
            self._finish(self._busy.pop(place)[0], reply)
        if reply.details:  # After an unforeseen error, such as a GPU's, the worker might fail every later run.
            self._pool.stop(place)
            self._pool.start(place)
        else:
            self._idle.append(place)

    def _finish(self, run: JobRun, reply: Reply) -> None:
        if reply.folder:
            self._folder.commit(run.id, reply.folder)
        else:
            record = {"run": run.title, "reason": reply.text, "traceback": reply.details}
            self._folder.fail(run.id, record, self._scratch)
        self._on_result(run, reply)

    def _replace(self, place: int, reply: Reply) -> None:
        self._pool.stop(place)
        if place in self._idle:
            self._idle.remove(place)
        run = self._busy.pop(place)[0] if place in self._busy else None
        self._deaths[run.id if run else place] += 1
        if run is None and self._deaths[place] >= ATTEMPTS:
            raise InputError(f"the job cannot start: {reply.text}")
        if run:
            was_in_policy = seconds_inside_policy(self._scratch, run.id) is not None
            if self._deaths[run.id] < ATTEMPTS:
                self._waiting.appendleft(run)
            else:
                self._give_up(run, f"{reply.text}, in each of {ATTEMPTS} tries", blame_policy=was_in_policy)
        self._pool.start(place)

    def _stop_overdue(self) -> None:
        for place, (run, since) in list(self._busy.items()):
            if self._timeout and time.monotonic() - since > self._timeout:
                self._pool.stop(place)
                del self._busy[place]
                waited = seconds_inside_policy(self._scratch, run.id) or 0.0
                reason = f"it was stopped after the job's timeout of {self._timeout:g} s"
                self._give_up(run, reason, blame_policy=waited > _HANG_SHARE * self._timeout)
                self._pool.start(place)

    def _give_up(self, run: JobRun, reason: str, *, blame_policy: bool) -> None:
        """A policy's fault is a result: the run is sent once more, to be recorded as a failed episode."""
        if blame_policy and not run.policy_fault:
            self._waiting.appendleft(run._replace(policy_fault=f"it never answered: {reason}"))
        else:
            self._finish(run, Reply(Status.ERROR, reason))

    def _check_generator(self, name: str) -> None:
        """A server at the same address may have been given other weights."""
        if name != (self._generator or name):
            raise InputError(
                f"{self._folder.path}: its runs were made by {self._generator!r}, and the generator is now {name!r}. "
                "Choose another folder, or pass --overwrite to start again"
            )
        self._generator = name

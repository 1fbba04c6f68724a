"""What the runner needs of its workers, wherever they are."""

from abc import ABC, abstractmethod

from reindrive.jobs.plan import JobRun
from reindrive.jobs.worker import Reply


class Pool(ABC):
    """Numbered places for workers. Each `start` and each `send` is answered by one reply."""

    size: int

    @abstractmethod
    def start(self, place: int) -> None: ...

    @abstractmethod
    def send(self, place: int, run: JobRun) -> None: ...

    @abstractmethod
    def replies(self, timeout: float) -> list[tuple[int, Reply]]:
        """Wait that many seconds at most for some."""

    @abstractmethod
    def stop(self, place: int, *, idle: bool = False) -> None:
        """End its worker, if it has one. An idle one may first close its policies."""

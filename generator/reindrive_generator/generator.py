"""The contract that every generator meets."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.geometry import Array


class Stream(ABC):
    """One camera's frames in lockstep: each picture shows the conditions it answers."""

    @abstractmethod
    def step(self, conditions: Conditions) -> Array:
        """The (height, width, 3) uint8 RGB picture for one tick."""

    def close(self) -> None:  # noqa: B027 - most streams hold nothing
        """Release what the stream holds."""


class Generator(ABC):
    """Turns conditions into pictures. It never sees a scene, so it can run behind the bridge."""

    name: str
    """What to record as the source of its pictures, weights included."""
    channels: frozenset[Channel]
    """The conditions it needs."""

    @abstractmethod
    def stream(self, *, seed: int = 0) -> Stream:
        """Start one camera's lockstep stream, with state of its own."""

    def clip(self, conditions: Iterable[Conditions], *, seed: int = 0) -> Iterator[Array]:
        """One picture for each of a camera's conditions. It may read ahead, so it is for open loop only."""
        stream = self.stream(seed=seed)
        try:
            yield from map(stream.step, conditions)
        finally:
            stream.close()

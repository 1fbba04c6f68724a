"""The requests that `reindrive serve` answers, and what it keeps for one connection."""

from typing import Any, TypeVar

from pydantic import ValidationError, validate_call

from reindrive.server.clips import FedClip
from reindrive.server.messages import ConditionsMessage, Seed
from reindrive_bridge import wire
from reindrive_bridge.errors import Refused, StateLost
from reindrive_bridge.service import Session
from reindrive_bridge.wire import Fields
from reindrive_generator.generator import Generator, Stream
from reindrive_scene.errors import InputError
from reindrive_scene.geometry import Array

Opened = TypeVar("Opened")


class SimulatorSession(Session):
    """A connection has one thing open at a time: a stream or a clip."""

    methods = ("info", "open_stream", "generate", "open_clip", "feed")

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self._open: Stream | FedClip | None = None

    def handle(self, method: str, arguments: Fields) -> Any:
        try:
            return super().handle(method, arguments)
        except InputError as error:
            raise Refused(str(error)) from None
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise Refused(f"{method}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None

    def close(self) -> None:
        opened, self._open = self._open, None
        if opened:
            opened.close()

    def info(self) -> Fields:
        return {
            "version": wire.VERSION,
            "generator": {"name": self._generator.name, "channels": sorted(self._generator.channels)},
        }

    @validate_call
    def open_stream(self, seed: Seed = 0) -> Fields:
        self.close()
        self._open = self._generator.stream(seed=seed)
        return {"name": self._generator.name}

    @validate_call
    def generate(self, conditions: ConditionsMessage) -> Array:
        stream = self._opened(Stream, "stream")  # type: ignore[type-abstract]
        return stream.step(conditions.conditions(self._generator.channels))

    @validate_call
    def open_clip(self, seed: Seed = 0) -> Fields:
        self.close()
        self._open = FedClip(self._generator, seed)
        return {"name": self._generator.name}

    @validate_call
    def feed(self, conditions: ConditionsMessage | None = None, end: bool = False) -> Fields:
        clip = self._opened(FedClip, "clip")
        return clip.feed(conditions.conditions(self._generator.channels) if conditions else None, end)

    def _opened(self, kind: type[Opened], name: str) -> Opened:
        if not isinstance(self._open, kind):
            raise StateLost(
                f"the server has no {name} open for this connection. It restarted, the connection broke, "
                "or the client was idle for longer than the server's --idle-timeout"
            )
        return self._open

"""Feeds a generator's clip, which pulls its conditions, from requests, which push them."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Literal

from reindrive_bridge.errors import Refused
from reindrive_bridge.wire import Fields
from reindrive_generator.generator import Generator
from reindrive_scene.conditions import Conditions
from reindrive_scene.geometry import Array

REPLY_BYTES = 16 << 20
Wants = Literal["conditions", "collecting", "nothing"]


class _Abandoned(BaseException):
    """Unwinds a clip whose client has gone."""


class FedClip:
    """The clip runs on a thread of its own, but only while `feed` waits for it: the generator is never shared."""

    def __init__(self, generator: Generator, seed: int) -> None:
        self._to_clip: SimpleQueue[Conditions | _Abandoned | None] = SimpleQueue()
        self._from_clip: SimpleQueue[Wants | Exception] = SimpleQueue()
        self._frames: list[Array] = []
        self._thread = threading.Thread(target=self._run, args=(generator, seed), name="clip", daemon=True)
        self._wants: Wants = "nothing"
        self._thread.start()
        self._wait()

    def feed(self, conditions: Conditions | None, end: bool) -> Fields:
        """Run on until the clip asks for more, ends, or has made a reply's worth of frames."""
        gives = "conditions" if conditions or end else "collecting"
        if gives != self._wants or (conditions and end):
            raise Refused(f"the clip wants {self._wants}. Send conditions, the end, or neither to collect frames")
        self._to_clip.put(conditions)
        self._wait()
        frames = self._frames
        self._frames = []
        return {"frames": frames, "wants": self._wants}

    def close(self) -> None:
        if self._wants != "nothing":
            self._to_clip.put(_Abandoned())
            self._thread.join()

    def _wait(self) -> None:
        self._wants = "nothing"  # If a signal ends the wait, `close` must not wait for the generator again.
        answer = self._from_clip.get()
        if isinstance(answer, Exception):
            raise answer
        self._wants = answer

    def _run(self, generator: Generator, seed: int) -> None:
        try:
            with suppress(_Abandoned):
                for frame in generator.clip(self._conditions(), seed=seed):
                    self._frames.append(frame.copy())
                    if len(self._frames) * frame.nbytes >= REPLY_BYTES:
                        self._pause("collecting")
            self._from_clip.put("nothing")
        except Exception as error:
            self._from_clip.put(error)

    def _conditions(self) -> Iterator[Conditions]:
        while conditions := self._pause("conditions"):
            yield conditions

    def _pause(self, wants: Wants) -> Conditions | None:
        self._from_clip.put(wants)
        given = self._to_clip.get()
        if isinstance(given, _Abandoned):
            raise given
        return given

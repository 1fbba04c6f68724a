"""A generator in another process, behind `reindrive serve`."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from reindrive_bridge.connection import Connection
from reindrive_bridge.wire import Fields
from reindrive_generator.bridging import bridge_errors_as_input_errors, connection_options
from reindrive_generator.generator import Generator, Stream
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError


def open_remote(address: str, **options: Any) -> Generator:
    """The generator served at `tcp://HOST:PORT`. The options are a `Connection`'s, and may be given as text."""
    with bridge_errors_as_input_errors():
        parsed = connection_options(options, whose="generator")
        return RemoteGenerator(lambda: Connection(address, **parsed))


class RemoteGenerator(Generator):
    """Each stream and clip has a connection, and so a state on the server, of its own."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        with connect() as connection:
            served = connection.call("info")["generator"]
        self.name = served["name"]
        self.channels = frozenset(map(Channel, served["channels"]))

    def stream(self, *, seed: int = 0) -> Stream:
        with bridge_errors_as_input_errors():
            return _RemoteStream(self._open("open_stream", seed), self.channels)

    def clip(self, conditions: Iterable[Conditions], *, seed: int = 0) -> Iterator[Array]:
        source = iter(conditions)
        with bridge_errors_as_input_errors(), self._open("open_clip", seed) as connection:
            wants = "conditions"
            while wants != "nothing":
                if wants == "collecting":
                    reply = connection.call("feed")
                elif (item := next(source, None)) is None:
                    reply = connection.call("feed", end=True)
                else:
                    reply = connection.call("feed", conditions=_fields(item, self.channels))
                yield from reply["frames"]
                wants = reply["wants"]

    def _open(self, method: str, seed: int) -> Connection:
        connection = self._connect()
        served = connection.call(method, seed=seed)["name"]
        if served != self.name:
            connection.close()
            raise InputError(f"{connection.address} served {self.name} when we began, and now serves {served}")
        return connection


class _RemoteStream(Stream):
    def __init__(self, connection: Connection, channels: frozenset[Channel]) -> None:
        self._connection, self._channels = connection, channels

    def step(self, conditions: Conditions) -> Array:
        with bridge_errors_as_input_errors():
            return self._connection.call("generate", conditions=_fields(conditions, self._channels))

    def close(self) -> None:
        self._connection.close()


def camera_fields(camera: Camera) -> Fields:
    return dataclasses.asdict(camera) | {"ego_from_camera": camera.ego_from_camera.tolist()}


def _fields(conditions: Conditions, channels: frozenset[Channel]) -> Fields:
    return {
        "camera": camera_fields(conditions.camera),
        "time": conditions.time,
        "actor_ids": conditions.actor_ids,
        "channels": {channel.value: getattr(conditions, channel) for channel in channels},
    }

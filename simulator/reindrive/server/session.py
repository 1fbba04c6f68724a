"""The requests that `reindrive serve` answers, and what it keeps for one connection."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError, validate_call

from reindrive.server.clips import FedClip
from reindrive.server.messages import Buffer, ConditionsMessage, Name, Seed, SensorMessage, Side, StateMessage, explain
from reindrive.server.scenes import ServedScene
from reindrive.server.sensors import MAX_SENSORS, ServerSensors
from reindrive_bridge import wire
from reindrive_bridge.errors import Refused, StateLost
from reindrive_bridge.service import Session
from reindrive_bridge.wire import Fields
from reindrive_generator.generator import Generator, Stream
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError, suggestion

Opened = TypeVar("Opened")


class SimulatorSession(Session):
    """A connection has one thing open at a time: a stream, a clip, or an ego's sensors."""

    methods = ("info", "road", "fit", "open_sensors", "render", "open_stream", "generate", "open_clip", "feed")

    def __init__(self, scenes: Mapping[str, ServedScene], generator: Generator) -> None:
        self._scenes, self._generator = scenes, generator
        self._open: Stream | FedClip | ServerSensors | None = None

    def handle(self, method: str, arguments: Fields) -> Any:
        try:
            return super().handle(method, arguments)
        except InputError as error:
            raise Refused(str(error)) from None
        except ValidationError as error:
            raise Refused(f"{method}: {explain(error)}") from None

    def close(self) -> None:
        opened = self._open
        self._open = None
        if opened:
            opened.close()

    def info(self) -> Fields:
        return {
            "version": wire.VERSION,
            "generator": {"name": self._generator.name, "channels": sorted(self._generator.channels)},
            "scenes": [scene.description() for scene in self._scenes.values()],
        }

    @validate_call
    def road(self, scene: Name | None = None) -> Fields:
        return self._scene(scene).road

    @validate_call
    def fit(self, route: Buffer, scene: Name | None = None, lane_width: Side = 3.5) -> Fields:
        return self._scene(scene).fit(route, lane_width)

    @validate_call
    def open_sensors(
        self,
        sensors: Annotated[list[SensorMessage], Field(max_length=MAX_SENSORS)],
        scene: Name | None = None,
        ego_size: tuple[Side, Side, Side] | None = None,
        seed: Seed = 0,
    ) -> Fields:
        served = self._scene(scene)
        opened = ServerSensors(served, sensors, ego_size or served.scene.ego_size, seed)
        if isinstance(self._open, ServerSensors):
            opened.take_streams_from(self._open)
        self.close()
        self._open = opened
        return {"scene": served.name, "log": served.scene.name, "generator": self._generator.name}

    @validate_call
    def render(
        self, state: StateMessage, sensors: list[Name] | None = None, rays: dict[Name, Buffer] | None = None
    ) -> Fields:
        return self._opened(ServerSensors, "sensors").render(state.state(), sensors, rays or {})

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

    def _scene(self, name: str | None) -> ServedScene:
        if not self._scenes:
            raise Refused("this server has only a generator. Start it with: reindrive serve SCENE")
        if name is None and len(self._scenes) > 1:
            raise Refused(
                f"several scenes are served, so name one (--scene, or scene= in Python): {', '.join(self._scenes)}"
            )
        if name is not None and name not in self._scenes:
            raise Refused(f"the scene {name!r} is not served. {suggestion(name, self._scenes)}")
        return self._scenes[name or next(iter(self._scenes))]

    def _opened(self, kind: type[Opened], name: str) -> Opened:
        if not isinstance(self._open, kind):
            raise StateLost(
                f"the server has no {name} open for this connection. It restarted, the connection broke, "
                "or the client was idle for longer than the server's --idle-timeout"
            )
        return self._open

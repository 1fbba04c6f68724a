"""The one loop from world states to frames."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from reindrive_generator.generator import Generator
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.geometry import Array
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.render.weather import WEATHER_CHANNELS, with_weather, without_hidden
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    """One camera's output for one instant."""

    state: WorldState
    rgb: Array
    """(height, width, 3) uint8."""
    conditions: Conditions
    """Holds the channels that were asked for, such as depth and the masks."""

    @property
    def camera(self) -> Camera:
        return self.conditions.camera

    @property
    def observed(self) -> float:
        """The share of the street's pixels that a recorded camera really saw."""
        return self.conditions.observed


def _frame(renderer: Renderer, state: WorldState, rgb: Array, conditions: Conditions) -> Frame:
    """A user's generator may return anything."""
    shape = (conditions.camera.height, conditions.camera.width, 3)
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape != shape:
        got = f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else f"a {type(rgb).__name__}"
        raise InputError(f"the generator must return a uint8 array of shape {shape}, not {got}")
    if not state.weather.is_clear:
        rgb = with_weather(renderer.scene, state, rgb, conditions)
    return Frame(state=state, rgb=rgb, conditions=conditions)


def _needed(generator: Generator, channels: Collection[Channel]) -> frozenset[Channel]:
    return generator.channels | {*channels, Channel.UNKNOWN, Channel.EDITED}


def _conditions(renderer: Renderer, camera: Camera, state: WorldState, channels: frozenset[Channel]) -> Conditions:
    return renderer.conditions(camera, state, channels if state.weather.is_clear else channels | WEATHER_CHANNELS)


def render_frames(
    renderer: Renderer,
    generator: Generator,
    camera: Camera,
    states: Iterable[WorldState],
    *,
    channels: Collection[Channel] = (),
    seed: int = 0,
) -> Iterator[Frame]:
    """Open loop: a frame for each state. The generator may read states ahead of the frame it is making."""
    waiting: deque[tuple[WorldState, Conditions]] = deque()

    def conditions() -> Iterator[Conditions]:
        for state in states:
            waiting.append((state, _conditions(renderer, camera, state, _needed(generator, channels))))
            yield waiting[-1][1]

    for rgb in generator.clip(conditions(), seed=seed):
        state, shown = waiting.popleft()
        yield _frame(renderer, state, rgb, shown if state.weather.is_clear else without_hidden(shown, state.weather))


class LiveCamera:
    """Closed loop: each frame shows the state that it answers."""

    def __init__(
        self,
        renderer: Renderer,
        generator: Generator,
        camera: Camera,
        *,
        channels: Collection[Channel] = (),
        seed: int = 0,
    ) -> None:
        self.camera = camera
        self._renderer = renderer
        self._channels = _needed(generator, channels)
        self._stream = generator.stream(seed=seed)

    def step(self, state: WorldState) -> Frame:
        conditions = _conditions(self._renderer, self.camera, state, self._channels)
        return _frame(self._renderer, state, self._stream.step(conditions), conditions)

    def close(self) -> None:
        self._stream.close()

"""The one loop from world states to frames."""

import itertools
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reindrive_generator.generator import Generator
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.geometry import Array, angles_of, invert
from reindrive_scene.optics import ImperfectCamera
from reindrive_scene.render.masks import MASKS, needed_for
from reindrive_scene.render.optics import optics_of
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.render.weather import WEATHER_CHANNELS, with_weather, without_hidden
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.threads import threaded

_SIDE_BY_SIDE = 4
"""Fewer cameras than this are drawn one after another, each on all threads."""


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


def _frame(
    renderer: Renderer, state: WorldState, rgb: Array, conditions: Conditions, channels: Collection[Channel]
) -> Frame:
    """A user's generator may return anything."""
    shape = (conditions.camera.height, conditions.camera.width, 3)
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape != shape:
        got = f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else f"a {type(rgb).__name__}"
        raise InputError(f"the generator must return a uint8 array of shape {shape}, not {got}")
    if not state.weather.is_clear:
        rgb = with_weather(renderer.scene, state, rgb, conditions)
    # Only now, so that the picture does not depend on whether masks were asked for.
    if not MASKS.isdisjoint(channels):
        conditions = renderer.tightened(conditions, state)
    return Frame(state=state, rgb=rgb, conditions=conditions)


def _needed(generator: Generator, channels: Collection[Channel]) -> frozenset[Channel]:
    return generator.channels | needed_for(channels) | {Channel.UNKNOWN, Channel.EDITED}


def _conditions(renderer: Renderer, camera: Camera, state: WorldState, channels: frozenset[Channel]) -> Conditions:
    return renderer.conditions(camera, state, channels if state.weather.is_clear else channels | WEATHER_CHANNELS)


class _Lens:
    """Joins the frames of an imperfect camera's faces, so that generators see only pinhole cameras."""

    def __init__(self, camera: ImperfectCamera) -> None:
        self.optics = optics_of(camera)
        self._before: WorldState | None = None

    def frame(self, faces: Sequence[Frame]) -> Frame:
        state, yaw_rate = faces[0].state, 0.0
        if (before := self._before) and state.time > before.time:
            yaw_rate = angles_of(invert(before.world_from_ego) @ state.world_from_ego)[0] / (state.time - before.time)
        self._before = state
        seen, pictures = [each.conditions for each in faces], [each.rgb for each in faces]
        conditions, rgb = self.optics.combine(state, seen, pictures, yaw_rate)
        assert rgb is not None
        return Frame(state=state, rgb=rgb, conditions=conditions)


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
    if isinstance(camera, ImperfectCamera):
        lens = _Lens(camera)
        copies, wanted = itertools.tee(states, len(lens.optics.faces)), {*channels, *lens.optics.needs}
        faces = (
            render_frames(renderer, generator, face, copy, channels=wanted, seed=seed)
            for face, copy in zip(lens.optics.faces, copies, strict=True)
        )
        yield from map(lens.frame, zip(*faces, strict=True))
        return
    waiting: deque[tuple[WorldState, Conditions]] = deque()

    def conditions() -> Iterator[Conditions]:
        for state in states:
            waiting.append((state, _conditions(renderer, camera, state, _needed(generator, channels))))
            yield waiting[-1][1]

    for rgb in generator.clip(conditions(), seed=seed):
        state, shown = waiting.popleft()
        frame = _frame(renderer, state, rgb, shown, channels)
        yield (
            frame
            if state.weather.is_clear
            else replace(frame, conditions=without_hidden(frame.conditions, state.weather))
        )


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
        self._lens = _Lens(camera) if isinstance(camera, ImperfectCamera) else None
        self._wanted = {*channels, *(self._lens.optics.needs if self._lens else ())}
        self._channels = _needed(generator, self._wanted)
        faces = self._lens.optics.faces if self._lens else [camera]
        self._streams = {face: generator.stream(seed=seed) for face in faces}

    def step(self, state: WorldState) -> Frame:
        return self._generate(state, self._draw(state))

    @staticmethod
    def step_all(cameras: Sequence["LiveCamera"], state: WorldState) -> list[Frame]:
        """As `step` gives them. A third of a frame's drawing keeps only one thread busy, so many are drawn at once.

        The generator is still called from this thread alone.
        """
        draw = partial(LiveCamera._draw, state=state)
        drawn = threaded(draw, cameras) if len(cameras) >= _SIDE_BY_SIDE else map(draw, cameras)
        return [live._generate(state, faces) for live, faces in zip(cameras, drawn, strict=True)]

    def _draw(self, state: WorldState) -> list[Conditions]:
        return [_conditions(self._renderer, face, state, self._channels) for face in self._streams]

    def _generate(self, state: WorldState, faces: Sequence[Conditions]) -> Frame:
        frames = [
            _frame(self._renderer, state, stream.step(conditions), conditions, self._wanted)
            for stream, conditions in zip(self._streams.values(), faces, strict=True)
        ]
        return self._lens.frame(frames) if self._lens else frames[0]

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close()

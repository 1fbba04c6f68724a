"""The one way from a request to frames. `render`, `drive`, Gymnasium, the server and jobs each open a `Simulator`."""

import statistics
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from reindrive.bounds import USUAL_PLACES, Bounds, ViewWatch, viewpoint_of
from reindrive.machine import process_memory_bytes
from reindrive.rig import Sensors, choose_sensors
from reindrive.spec import RunSpec
from reindrive_generator.frames import Frame, LiveCamera, render_frames
from reindrive_generator.generator import Generator
from reindrive_generator.registry import check_generator, open_generator
from reindrive_scenarios.road.street import street_of
from reindrive_scenarios.spec import FilePath
from reindrive_scenarios.staging import Staging, stage
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel
from reindrive_scene.donors import is_library, open_donors
from reindrive_scene.geometry import Size
from reindrive_scene.logs import Log
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError

BYTES_PER_PIXEL = 100
"""Of memory, for the image that is being rendered."""
_REMEMBERED_VIEWPOINTS = 256


class Simulator:
    """A scene, with the generator and the donors that `spec` asks for. Each is opened when it is first needed.

    Keep it between runs, and use it from one thread.
    """

    def __init__(self, scene: Scene | FilePath, spec: RunSpec | None = None) -> None:
        self.spec = spec or RunSpec()
        check_generator(self.spec.generator)
        self.scene = _opened(scene)
        self._usual: dict[object, float] = {}

    @staticmethod
    def preloaded(spec: RunSpec) -> RunSpec:
        """The spec with its generator and donors open, for the simulators of several scenes to share."""
        donors = tuple(open_donors(spec.donors))
        generator = open_generator(spec.generator, **spec.generator_options)
        return spec.model_copy(update={"generator": generator, "generator_options": {}, "donors": donors})

    @cached_property
    def generator(self) -> Generator:
        return open_generator(self.spec.generator, **self.spec.generator_options)

    @cached_property
    def donors(self) -> list[Scene]:
        return open_donors(self.spec.donors)

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.scene, donors=self.donors)

    def load(self) -> None:
        """Open the donors and the generator now, so that a fault in either shows before any run."""
        _ = self.renderer, self.generator

    @property
    def terms(self) -> list[str]:
        """Of all the data that its pictures are made from."""
        return list(dict.fromkeys(scene.terms for scene in (self.scene, *self.donors) if scene.terms))

    def sensors(self, *, main_only: bool = False) -> Sensors:
        """The spec's. `main_only` makes a rig that names no camera mean the scene's first, not all of them."""
        return sensors_on(self.scene, self.spec, main_only=main_only)

    def stage(self, spec: RunSpec | None = None, *, closed_loop: bool = False) -> Staging:
        """Put the scenario of `spec`, or else its own, onto the scene."""
        return stage(self.scene, spec or self.spec, closed_loop=closed_loop)

    def frames(
        self, camera: Camera, states: Iterable[WorldState], *, channels: Collection[Channel] = (), seed: int = 0
    ) -> Iterator[Frame]:
        """Open loop: the generator may read states ahead."""
        check_memory(camera)
        return render_frames(self.renderer, self.generator, camera, states, channels=channels, seed=seed)

    def live_camera(self, camera: Camera, *, channels: Collection[Channel] = (), seed: int = 0) -> LiveCamera:
        """Closed loop: each frame shows the state that it answers."""
        return LiveCamera(self.renderer, self.generator, camera, channels=channels, seed=seed)

    def bounds(self, ego_size: Size) -> Bounds:
        """Says when an ego stands outside the scene."""
        return Bounds(street_of(self.scene), ego_size)

    def watch(self, cameras: Iterable[Camera], *, allow_unseen: Collection[str] = ()) -> ViewWatch:
        """Says when an ego's cameras look outside the scene, but for those that are allowed to by name."""
        usual = {}
        for camera in cameras:
            check_memory(camera)
            if (viewpoint := viewpoint_of(camera)) not in self._usual:
                if len(self._usual) >= _REMEMBERED_VIEWPOINTS:
                    self._usual.clear()
                self._usual[viewpoint] = self._usually_observed(camera)
            usual[camera] = self._usual[viewpoint]
        return ViewWatch(usual, lambda camera, state: self.renderer.observed_share(camera, state), allow_unseen)

    def _usually_observed(self, camera: Camera) -> float:
        states = (self.scene.state_at(share * self.scene.duration) for share in USUAL_PLACES)
        return statistics.median(self.renderer.observed_share(camera, state) for state in states)


def sensors_on(source: Scene | Log, spec: RunSpec, *, main_only: bool = False) -> Sensors:
    """A log will do, so that a mistake shows before its scene is built."""
    sensors = choose_sensors(
        source, cameras=spec.cameras, size=spec.size, rig=spec.rig, lidar=spec.lidar, main_only=main_only
    )
    for camera in sensors.cameras:
        check_memory(camera)
    return sensors


def check_memory(camera: Camera) -> None:
    needed = camera.width * camera.height * BYTES_PER_PIXEL
    allowed = process_memory_bytes()
    if needed > allowed:
        raise InputError(
            f"the camera {camera.name!r} needs {needed / 1e9:.1f} GB of memory at {camera.width}x{camera.height}, "
            f"and this process may use {allowed / 1e9:.1f} GB. Choose a smaller size"
        )


def _opened(scene: Scene | FilePath) -> Scene:
    folder = scene.folder if isinstance(scene, Scene) else Path(scene)
    if is_library(folder) or is_library(folder.parent):
        raise InputError(f"{folder}: a library of actors has no street to show. Give it as a donor")
    return scene if isinstance(scene, Scene) else Scene.open(scene)

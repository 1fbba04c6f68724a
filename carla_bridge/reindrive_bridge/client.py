"""World state in, sensor frames out. Metres and radians; x forward, y left, z up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from reindrive_bridge.connection import PATIENCE, TIMEOUT, Connection, log
from reindrive_bridge.errors import Refused, StateLost
from reindrive_bridge.security import DEFAULT_ADDRESS, FilePath
from reindrive_bridge.wire import Array, Fields

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@dataclass(eq=False)
class Actor:
    """Its origin is the centre of its box's bottom face. An id that the scene recorded has that actor's looks."""

    id: str
    kind: str
    world_from_actor: ArrayLike
    size: Sequence[float]
    speed: float = 0.0
    travelled: float = 0.0


def pinhole(
    name: str, width: int, height: int, *, fov: float, mount: ArrayLike, outputs: Sequence[str] = ("rgb",)
) -> Fields:
    """A camera that looks along the x axis of `mount` (ego from mount), with horizontal field of view `fov`."""
    lens = {"width": width, "height": height, "fov": fov}
    return {"type": "pinhole", "name": name, **lens, "mount": _rows(mount), "outputs": list(outputs)}


def lidar(name: str, *, elevations: ArrayLike, columns: int, max_range: float, mount: ArrayLike) -> Fields:
    """A spinning LiDAR with one beam at each elevation, which fires `columns` times a turn."""
    beams = {"elevations": _rows(elevations), "columns": columns, "max_range": max_range}
    return {"type": "lidar", "name": name, **beams, "mount": _rows(mount)}


def _rows(values: ArrayLike) -> object:
    return np.asarray(values, np.float64).tolist()


class Client(Connection):
    """One ego's sensors on one served scene. docs/bridge.md lists the fields of each answer."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        keys: FilePath | None = None,
        timeout: float = TIMEOUT,
        patience: float = PATIENCE,
    ) -> None:
        super().__init__(address, keys=keys, timeout=timeout, patience=patience)
        self._opened: tuple[Fields, Fields] | None = None

    def info(self) -> Fields:
        """The scenes being served, and the generator with the conditions it needs."""
        return self.call("info")

    def road(self, scene: str | None = None) -> Fields:
        """The scene's road as OpenDRIVE, where the drive began, and the parked actors. One scene needs no name."""
        return self.call("road", scene=scene)

    def fit(self, route: ArrayLike, *, scene: str | None = None, lane_width: float = 3.5) -> Fields:
        """The rigid transform that lays a town's (N, 3) route along the scene, and how much of the route fits."""
        return self.call("fit", scene=scene, route=np.asarray(route, np.float64), lane_width=lane_width)

    def open_sensors(
        self,
        sensors: Sequence[Fields],
        *,
        scene: str | None = None,
        ego_size: Sequence[float] | None = None,
        seed: int = 0,
    ) -> None:
        """Set the ego's sensors. Cameras that were already there, unchanged, keep their generator's memory."""
        request = {"scene": scene, "sensors": list(sensors), "ego_size": ego_size, "seed": seed}
        self._opened = request, self.call("open_sensors", **request)

    def render(
        self,
        time: float,
        world_from_ego: ArrayLike,
        actors: Sequence[Actor] = (),
        *,
        ego_speed: float = 0.0,
        visibility: float | None = None,
        rain: float = 0.0,
        sensors: Sequence[str] | None = None,
    ) -> Fields:
        """What all the sensors, or the named ones, see. Only the actors given are drawn.

        `visibility` in metres adds fog, and `rain` is in mm/h.
        """
        if self._opened is None:
            raise Refused("call open_sensors before render")
        state = {"time": time, "world_from_ego": _rows(world_from_ego), "ego_speed": ego_speed, **_columns(actors)}
        if visibility is not None or rain:  # Left out otherwise, as not every server of protocol 1 knows them.
            state.update(visibility=visibility, rain=rain)
        try:
            return self.call("render", state=state, sensors=sensors)
        except StateLost:
            request, served = self._opened
            now = self.call("open_sensors", **request)
            if now != served:
                self.close()
                raise StateLost(f"{self.address} served {served} when we began, and now serves {now}") from None
            log.warning("The server had lost our sensors, so the generator's streams begin again.")
            return self.call("render", state=state, sensors=sensors)


def _columns(actors: Sequence[Actor]) -> dict[str, list[object] | Array]:
    if not actors:
        return {}
    try:
        poses = np.array([actor.world_from_actor for actor in actors], np.float64)
        sizes = np.array([actor.size for actor in actors], np.float64)
    except ValueError:
        raise Refused("each actor needs a 4x4 world_from_actor and a size of three numbers") from None
    return {
        "ids": [actor.id for actor in actors],
        "kinds": [actor.kind for actor in actors],
        "world_from_actors": poses,
        "sizes": sizes,
        "speeds": [actor.speed for actor in actors],
        "travelled": [actor.travelled for actor in actors],
    }

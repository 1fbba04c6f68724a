"""World state in, sensor frames out. Metres and radians; x forward, y left, z up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntFlag
from typing import TYPE_CHECKING

import numpy as np

from reindrive_bridge.connection import PATIENCE, TIMEOUT, Connection, log
from reindrive_bridge.errors import Refused, StateLost
from reindrive_bridge.security import DEFAULT_ADDRESS, FilePath
from reindrive_bridge.wire import Fields

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Lamp(IntFlag):
    """The bits of an actor's `lights`."""

    BRAKE = 1
    LEFT = 2
    RIGHT = 4
    HEAD = 8
    REVERSE = 16


@dataclass(eq=False)
class Actor:
    """Its origin is the centre of its box's bottom face. An id that the scene recorded has that actor's looks."""

    id: str
    kind: str
    world_from_actor: ArrayLike
    size: Sequence[float]
    speed: float = 0.0
    travelled: float = 0.0
    lights: int = 0
    """The lamps that are lit at this instant."""


def pinhole(
    name: str,
    width: int,
    height: int,
    *,
    fov: float,
    mount: ArrayLike,
    outputs: Sequence[str] = ("rgb",),
    allow_unseen: bool = False,
) -> Fields:
    """A camera that looks along the x axis of `mount` (ego from mount), with horizontal field of view `fov`."""
    lens = {"width": width, "height": height, "fov": fov}
    allowance = {"allow_unseen": True} if allow_unseen else {}
    return {"type": "pinhole", "name": name, **lens, "mount": _rows(mount), "outputs": list(outputs), **allowance}


def lidar(
    name: str, *, elevations: ArrayLike, columns: int, max_range: float, mount: ArrayLike, learned_drops: bool = True
) -> Fields:
    """A spinning LiDAR with one beam at each elevation, which fires `columns` times a turn."""
    beams = {"elevations": _rows(elevations), "columns": columns, "max_range": max_range}
    if not learned_drops:
        beams["learned_drops"] = False
    return {"type": "lidar", "name": name, **beams, "mount": _rows(mount)}


def ray_caster(name: str, *, mount: ArrayLike) -> Fields:
    """A sensor that casts whichever rays `render` gives it."""
    return {"type": "rays", "name": name, "mount": _rows(mount)}


def _rows(values: ArrayLike) -> object:
    return np.asarray(values, np.float64).tolist()


class Client(Connection):
    """One ego's sensors on one served scene. docs/protocol.md lists the fields of each answer."""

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
        rays: Mapping[str, ArrayLike] | None = None,
    ) -> Fields:
        """What all the sensors, or the named ones, see. Only the actors given are drawn.

        `visibility` in metres adds fog, and `rain` is in mm/h.
        `rays` has (N, 3) directions for each ray caster, in its own axes.
        """
        if self._opened is None:
            raise Refused("call open_sensors before render")
        state = {"time": time, "world_from_ego": _rows(world_from_ego), "ego_speed": ego_speed, **_columns(actors)}
        if visibility is not None or rain:  # Left out otherwise, as not every server of protocol 1 knows them.
            state.update(visibility=visibility, rain=rain)
        arguments: Fields = {"state": state, "sensors": sensors}
        if rays:
            arguments["rays"] = {name: np.asarray(directions, np.float32) for name, directions in rays.items()}
        try:
            return self.call("render", **arguments)
        except StateLost:
            request, served = self._opened
            now = self.call("open_sensors", **request)
            if now != served:
                self.close()
                raise StateLost(f"{self.address} served {served} when we began, and now serves {now}") from None
            log.warning("The server had lost our sensors, so the generator's streams begin again.")
            return self.call("render", **arguments)


def _columns(actors: Sequence[Actor]) -> Fields:
    if not actors:
        return {}
    try:
        poses = np.array([actor.world_from_actor for actor in actors], np.float64)
        sizes = np.array([actor.size for actor in actors], np.float64)
    except ValueError:
        raise Refused("each actor needs a 4x4 world_from_actor and a size of three numbers") from None
    lights = [int(actor.lights) for actor in actors]
    return {
        "ids": [actor.id for actor in actors],
        "kinds": [actor.kind for actor in actors],
        "world_from_actors": poses,
        "sizes": sizes,
        "speeds": [actor.speed for actor in actors],
        "travelled": [actor.travelled for actor in actors],
        **({"lights": lights} if any(lights) else {}),
    }

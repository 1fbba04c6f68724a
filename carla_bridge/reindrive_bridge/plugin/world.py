"""The plugin for plain CARLA scripts."""

from __future__ import annotations

import atexit
import functools
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import carla

from reindrive_bridge.axes import transform_of
from reindrive_bridge.client import Client
from reindrive_bridge.connection import TIMEOUT, log
from reindrive_bridge.plugin.parked import park
from reindrive_bridge.plugin.placement import Placement, fit_town, lane_ahead, load_road, turn_lights_green
from reindrive_bridge.plugin.sensing import SensingWorld
from reindrive_bridge.security import DEFAULT_ADDRESS, FilePath

SPAWN_LIFT = 0.3


class SceneWorld(SensingWorld):
    """Use it as the `carla.World` of a script. Cameras, LiDARs and radars that it spawns see the recorded street.

    `tick` calls the listeners before it returns. Ticks made elsewhere, or by an asynchronous server, are served from
    a thread, which skips those that it is too slow for.
    """

    start: Any
    """The `carla.Transform` at which to spawn the ego."""

    def __init__(
        self,
        client: Any,
        placement: Placement,
        connect: Callable[[], Client],
        seed: int,
        allow_unseen: Collection[str],
        start: Any,
    ) -> None:
        names = allow_unseen.split(",") if isinstance(allow_unseen, str) else allow_unseen
        super().__init__(client, placement, connect, seed, names)
        self.start = carla.Transform(start.location + carla.Location(z=SPAWN_LIFT), start.rotation)
        self._failure: Exception | None = None
        self._closed = False
        self._ticked = ticked = threading.Event()
        self._listener = self.carla_world.on_tick(lambda _: ticked.set())
        threading.Thread(target=self._follow, name="reindrive-sensors", daemon=True).start()
        atexit.register(self._stop_following)

    @classmethod
    def load(
        cls,
        client: Any,
        *,
        scene: str | None = None,
        parked: bool = True,
        server: str = DEFAULT_ADDRESS,
        keys: FilePath | None = None,
        timeout: float = TIMEOUT,
        seed: int = 0,
        allow_unseen: Collection[str] = (),
    ) -> SceneWorld:
        """Have a `carla.Client` load the scene's road, with its parked cars, in place of the current world."""
        connect = functools.partial(Client, server, keys=keys, timeout=timeout)
        with connect() as connection:
            road = connection.road(scene)
        load_road(client, road)
        loaded = cls(
            client, Placement(scene=road["scene"], road=road), connect, seed, allow_unseen, transform_of(road["start"])
        )
        loaded._parked = park(client, road) if parked else []
        return loaded

    @classmethod
    def fit(
        cls,
        client: Any,
        route: Any | Sequence[Any],
        *,
        scene: str | None = None,
        server: str = DEFAULT_ADDRESS,
        keys: FilePath | None = None,
        timeout: float = TIMEOUT,
        seed: int = 0,
        allow_unseen: Collection[str] = (),
    ) -> SceneWorld:
        """Keep a `carla.Client`'s world, and lay part of its town on the scene, or refuse.

        `route` is the ego's `carla.Location`s, a metre or two apart. One location alone means the lane ahead of it.
        """
        world = client.get_world()
        town = world.get_map()
        if isinstance(route, carla.Vector3D):
            route = [waypoint.transform.location for waypoint in lane_ahead(town, route)]
        connect = functools.partial(Client, server, keys=keys, timeout=timeout)
        with connect() as connection:
            placement = fit_town(world, connection, scene, route, whole=False)
        turn_lights_green(world)
        return cls(client, placement, connect, seed, allow_unseen, town.get_waypoint(route[0]).transform)

    def tick(self, seconds: float = 0.0) -> int:
        """As CARLA's. It raises `LeftScene`, and calls no listener, when the picture would no longer be true."""
        with self._lock:
            self._raise_failure()
            frame: int = self.carla_world.tick(seconds)
            self.deliver()
        return frame

    def wait_for_tick(self, seconds: float = 0.0) -> Any:
        self._raise_failure()
        return self.carla_world.wait_for_tick(seconds)

    def close(self) -> None:
        atexit.unregister(self._stop_following)
        self._stop_following()
        super().close()

    def __enter__(self) -> SceneWorld:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self) -> None:
        while self._ticked.wait():
            self._ticked.clear()
            with self._lock:
                if self._closed:
                    return
                try:
                    if not self._failure:
                        self.deliver()
                except Exception as error:
                    log.error("The scene's sensors have stopped: %s", error)
                    self._failure = error

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _stop_following(self) -> None:
        """CARLA's threads must not call into Python while it shuts down."""
        with self._lock:
            # Listeners are numbered afresh in each world that is loaded, so ours may by now be another's number.
            if not self._closed and self._carla.get_world().id == self.carla_world.id:
                self.carla_world.remove_on_tick(self._listener)
            self._closed = True
        self._ticked.set()

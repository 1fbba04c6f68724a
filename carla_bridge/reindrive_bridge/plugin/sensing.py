"""A CARLA world whose cameras, LiDARs and radars are the scene's."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from typing import Any

import carla

from reindrive_bridge.axes import pose_of, transform_of
from reindrive_bridge.client import Client
from reindrive_bridge.connection import log
from reindrive_bridge.errors import Refused
from reindrive_bridge.plugin.actors import ActorBody, destroy, kind_of
from reindrive_bridge.plugin.gnss import GNSS, GeoReference, GnssSensor, agreeing_with_gnss
from reindrive_bridge.plugin.placement import Placement
from reindrive_bridge.plugin.ranging import LidarSensor, RadarSensor, SemanticLidarSensor
from reindrive_bridge.plugin.rig import AttachedSensors, sees_parent
from reindrive_bridge.plugin.sensors import CAMERA_OUTPUTS, CameraSensor, Sensor, ServedSensor
from reindrive_bridge.plugin.tracker import Tracker
from reindrive_bridge.plugin.weather import fog_and_rain
from reindrive_bridge.wire import Fields

SERVED: dict[str, Callable[[Any, Any, str], ServedSensor]] = {
    **dict.fromkeys(CAMERA_OUTPUTS, CameraSensor),
    "sensor.lidar.ray_cast": LidarSensor,
    "sensor.lidar.ray_cast_semantic": SemanticLidarSensor,
    "sensor.other.radar": RadarSensor,
}
IMU = "sensor.other.imu"
_OF_THE_EGO = (GNSS, IMU, "sensor.other.collision", "sensor.other.lane_invasion")
"""These sense the ego's motion and what it touches, which are the same in CARLA and in the picture."""
_RANGING = ("sensor.lidar.", "sensor.other.radar")


def check_servable(type_id: str) -> None:
    if type_id.startswith("sensor.") and type_id not in (*SERVED, *_OF_THE_EGO):
        raise Refused(
            f"{type_id} cannot be served from a recorded scene, and CARLA's own would sense another street. "
            f"These are served: {', '.join(SERVED)}"
        )


class SceneSensor(carla.ServerSideSensor):
    """CARLA's own sensor actor, given this class, so that it still works wherever an actor is expected."""

    served: Sensor
    remount: Callable[[Any], None]

    def listen(self, callback: Callable[[Any], object]) -> None:
        self.served.callback = callback

    def stop(self) -> None:
        self.served.callback = None

    def is_listening(self) -> bool:
        return self.served.callback is not None

    def set_transform(self, transform: Any) -> None:
        self.remount(transform)
        super().set_transform(transform)

    def set_location(self, location: Any) -> None:
        self.set_transform(carla.Transform(location, transform_of(self.served.mount).rotation))

    def listen_to_gbuffer(self, *_: Any) -> None:
        raise Refused("a recorded scene has no G-buffer")


class SensingWorld:
    """Stands in for a `carla.World`. Its sensors measure a snapshot when `deliver` is called."""

    def __init__(
        self,
        carla_client: Any,
        placement: Placement,
        connect: Callable[[], Client],
        seed: int,
        allow_unseen: Collection[str],
    ) -> None:
        self.carla_world = carla_client.get_world()
        self._carla, self._placement = carla_client, placement
        self._connect, self._seed = connect, seed
        self._tracker = Tracker(carla_client, placement)
        self._rigs: dict[tuple[int, bool], AttachedSensors] = {}
        self._reference = GeoReference.of(self.carla_world.get_map())
        self._receivers: list[GnssSensor] = []
        self._allow_unseen = allow_unseen
        self._allowed: list[CameraSensor] = []
        self.was_night = False
        self._ours: set[int] = set()
        self._lock = threading.RLock()
        self._delivered = -1
        self._started: float | None = None
        self._parked: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.carla_world, name)

    @property
    def unseen(self) -> dict[str, float]:
        """For each camera that may face what was never seen: the least share of its view that was recorded, so far."""
        return {camera.name: camera.least_observed for camera in self._allowed if camera.least_observed is not None}

    def get_map(self) -> Any:
        return agreeing_with_gnss(self.carla_world.get_map(), self._reference)

    def spawn_actor(
        self,
        blueprint: Any,
        transform: Any,
        attach_to: Any = None,
        attachment_type: Any = carla.AttachmentType.Rigid,
        bone: str = "",
    ) -> Any:
        """As CARLA's, but a camera, LiDAR or radar sees the scene, and a sensor that cannot is refused."""
        check_servable(blueprint.id)
        if blueprint.id not in SERVED:
            named = {"bone": bone} if bone else {}  # Clients before 0.9.16 do not take it.
            actor = self.carla_world.spawn_actor(blueprint, transform, attach_to, attachment_type, **named)
            return self._as_receiver(actor, transform) if blueprint.id == GNSS else actor
        if attach_to is None or not kind_of(attach_to.type_id, {}):
            raise Refused(f"{blueprint.id} must be attached to a vehicle, a walker or a prop")
        if attachment_type != carla.AttachmentType.Rigid or bone:
            raise Refused(f"{blueprint.id} must be attached rigidly: spring arms and bones are not served")
        with self._lock:
            rig = self._rig(attach_to, transform)
            actor = self.carla_world.spawn_actor(blueprint, transform, attach_to)
            try:
                sensor = SERVED[blueprint.id](actor, transform, self._name(actor))
                if isinstance(sensor, CameraSensor) and sensor.name in self._allow_unseen:
                    sensor.allow_unseen = True
                    self._allowed.append(sensor)
                self._attach(rig, sensor)
            except BaseException:
                destroy(self._carla, [actor])
                raise
            self._ours.add(actor.id)
        actor.__class__ = SceneSensor
        actor.served = sensor
        actor.remount = lambda moved: self._remount(rig, sensor, moved)
        return actor

    def try_spawn_actor(self, blueprint: Any, *placing: Any, **named: Any) -> Any:
        """A refused sensor raises here too: None would hide the reason."""
        spawn = self.spawn_actor if blueprint.id.startswith("sensor.") else self.carla_world.try_spawn_actor
        return spawn(blueprint, *placing, **named)

    def deliver(self) -> None:
        """Call the listeners with the latest snapshot's measurements, once."""
        with self._lock:
            snapshot = self.carla_world.get_snapshot()
            if snapshot.frame <= self._delivered or not (self._rigs or self._receivers):
                return
            self._delivered = snapshot.frame
            seconds = snapshot.timestamp.elapsed_seconds
            self._started = seconds if self._started is None else self._started
            actors = self._tracker.actors(snapshot)
            weather = self._weather()
            self._check_no_town_sensors()
            self._receivers = [receiver for receiver in self._receivers if not receiver.is_gone(snapshot)]
            captured: list[tuple[Sensor, Any]] = [
                (each, each.measure(snapshot, self._reference)) for each in self._receivers if each.is_due(snapshot)
            ]
            for key, rig in list(self._rigs.items()):
                captured += rig.capture(snapshot, seconds - self._started, actors, self._tracker.velocities, weather)
                if not rig.sensors:
                    self._rigs.pop(key).close()
            for sensor, measurement in captured:
                if sensor.callback:
                    sensor.callback(measurement)

    def close(self) -> None:
        """Remove the served sensors and the parked cars from CARLA."""
        with self._lock:
            while self._rigs:
                self._rigs.popitem()[1].close()
            destroy(self._carla, self._parked)
            self._parked = []
            self._receivers = []

    def _name(self, actor: Any) -> str:
        """What messages call a sensor. One that is allowed by its role name goes by that."""
        role = actor.attributes.get("role_name")
        is_taken = any(sensor.name == role for rig in self._rigs.values() for sensor in rig.sensors)
        if role in self._allow_unseen and is_taken:
            raise Refused(f"two sensors have the role_name {role!r}, which is allowed as unseen")
        return role if role in self._allow_unseen else f"{actor.type_id} {actor.id}"

    def _weather(self) -> Fields:
        weather = self.carla_world.get_weather()
        if weather.sun_altitude_angle < 0 and not self.was_night:
            self.was_night = True
            log.warning("It is night in CARLA, which is not drawn: the picture keeps the light of the recording.")
        return fog_and_rain(weather)

    def _attach(self, rig: AttachedSensors, sensor: ServedSensor) -> None:
        rig.set_sensors([*rig.sensors, sensor])

    def _as_receiver(self, actor: Any, transform: Any) -> Any:
        receiver = GnssSensor(actor, transform, GNSS)
        with self._lock:
            self._receivers.append(receiver)
        actor.__class__ = SceneSensor
        actor.served = receiver
        actor.remount = lambda moved: setattr(receiver, "mount", pose_of(moved))
        return actor

    def _rig(self, parent: Any, transform: Any) -> AttachedSensors:
        key = parent.id, sees_parent(ActorBody.of(parent), transform)
        if key not in self._rigs:
            server = self._connect()
            self._rigs[key] = AttachedSensors(
                self._carla, parent, server, self._placement, draws_parent=key[1], seed=self._seed
            )
        return self._rigs[key]

    def _remount(self, rig: AttachedSensors, sensor: Sensor, transform: Any) -> None:
        with self._lock:
            before = sensor.mount
            sensor.mount = pose_of(transform)
            try:
                rig.set_sensors(rig.sensors)
            except BaseException:
                sensor.mount = before
                raise

    def _check_no_town_sensors(self) -> None:
        """One that was spawned past us, by `actor.get_world()` or another client, would sense CARLA's town."""
        parents = {rig.parent_id for rig in self._rigs.values()}
        for id, sensor in self._tracker.sensors.items():
            foreign = id not in self._ours and sensor.type_id.startswith(_RANGING)
            if foreign and sensor.parent and sensor.parent.id in parents:
                raise Refused(f"{sensor.type_id} {id} on the ego senses CARLA's town, and not the scene in the picture")

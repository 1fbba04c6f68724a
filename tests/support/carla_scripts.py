"""What plain CARLA scripts do. It needs the `carla` client."""

from collections import deque

import carla
import numpy as np

ROOF = carla.Transform(carla.Location(x=1.0, z=1.7))


def in_lockstep(world):
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    return world


def spawn(world, name, transform, parent=None, **attributes):
    blueprint = world.get_blueprint_library().find(name)
    for key, value in attributes.items():
        blueprint.set_attribute(key, str(value))
    return world.spawn_actor(blueprint, transform, attach_to=parent)


def ahead(world, x, y=0.0, z=0.0, **angles):
    """A transform relative to the start, on the ground."""
    at = world.start.transform(carla.Location(x, y, z - 0.3))
    angles["yaw"] = angles.get("yaw", 0) + world.start.rotation.yaw
    return carla.Transform(carla.Location(at), carla.Rotation(**angles))


def spawn_ego(world, y=0.0):
    return spawn(world, "vehicle.lincoln.mkz_2017", ahead(world, 0, y))


def listening(world, kind, ego, size=(96, 64), mount=ROOF, **attributes):
    if "camera" in kind:
        attributes = {"image_size_x": size[0], "image_size_y": size[1], "fov": 60} | attributes
    inbox = deque()
    sensor = spawn(world, f"sensor.{kind}", mount, ego, **attributes)
    sensor.listen(inbox.append)
    return sensor, inbox


def pixels(image):
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4)


def metres(image):
    blue, green, red, _ = np.moveaxis(pixels(image).astype(float), 2, 0)
    return (red + 256 * green + 65536 * blue) / (2**24 - 1) * 1000


def actor_ids(image):
    return pixels(image)[..., 1] + 256 * pixels(image)[..., 0].astype(int)

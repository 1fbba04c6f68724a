"""Exact pictures and ranges of the street, from any viewpoint and with any actors in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import Array, Pose, invert
from reindrive_scene.state import ActorState
from reindrive_scene.synthetic.figures import actor_meshes, actor_parts
from reindrive_scene.synthetic.meshes import Part, scaling
from reindrive_scene.synthetic.rig import EGO_SIZE
from reindrive_scene.synthetic.road import SyntheticRoad
from reindrive_scene.synthetic.scenery import scenery, trees
from reindrive_scene.synthetic.textures import road_texture, street_textures
from reindrive_scene.synthetic.tracer import Atlas, MeshLibrary, Stage
from reindrive_scene.synthetic.vehicles import BODIES, vehicle_mesh, vehicle_textures


@dataclass(frozen=True, eq=False, kw_only=True)
class Truth:
    """What a grid of rays sees, in the terms of `Conditions`."""

    rgb: Array
    depth: Array
    """float32: along a camera's z axis, or a LiDAR's range. Infinite for the sky."""
    instances: Array
    """uint16: i + 1 is the state's actor i."""
    classes: Array


@cache
def _atlas(lanes: int) -> Atlas:
    return Atlas(street_textures() | vehicle_textures() | {"road": road_texture(SyntheticRoad(0.0, lanes, 0.0, 0.0))})


@lru_cache(maxsize=8)
def camera_directions(camera: Camera) -> Array:
    return np.dstack([*camera.rays, np.ones((camera.height, camera.width), np.float32)])


class SyntheticWorld:
    """The scenery. Poses are given in the log's world, and traced in the street's own axes to keep float32 exact."""

    def __init__(self, road: SyntheticRoad, seed: int, world_from_street: Pose) -> None:
        self._street_from_world = invert(world_from_street)
        self._scenery = scenery(road, seed)
        self._library = MeshLibrary([*(part.mesh for part in self._scenery), *actor_meshes()], _atlas(road.lanes))
        body = scaling(*np.divide(EGO_SIZE, BODIES["suv"].size))
        self._ego = Stage(self._library, [Part(vehicle_mesh("suv"), body, (0.75, 0.1, 0.45), PixelClass.EGO)])

    def stage(self, actors: Sequence[ActorState], *, with_trees: bool = True) -> Stage:
        left_out = () if with_trees else trees()
        parts = [part for part in self._scenery if part.mesh not in left_out]
        for instance, actor in enumerate(actors, 1):
            parts += actor_parts(actor, self._street_from_world @ actor.world_from_actor, instance)
        return Stage(self._library, parts)

    def look(
        self,
        stage: Stage,
        directions: Array,
        world_from_ego: Array,
        ego_from_sensor: Pose,
        *,
        spread: float = 0.0,
        ego_body: bool = False,
    ) -> Truth:
        """`world_from_ego` is one pose, or one for each column of `directions`."""
        truth = _truth(stage, directions, self._street_from_world @ world_from_ego @ ego_from_sensor, spread)
        if ego_body:
            body = _truth(self._ego, directions, ego_from_sensor, spread)
            hidden = body.depth < truth.depth
            for name, image in vars(truth).items():
                image[hidden] = getattr(body, name)[hidden]
        return truth


def _truth(stage: Stage, directions: Array, poses: Array, spread: float) -> Truth:
    hits = stage.cast(directions, poses, spread=spread)
    instances = np.array([*(part.instance for part in stage.parts), 0], np.uint16)
    classes = np.array([*(part.pixel_class for part in stage.parts), PixelClass.SKY], np.uint8)
    return Truth(
        rgb=hits.rgb, depth=hits.distance, instances=instances.take(hits.part), classes=classes.take(hits.part)
    )

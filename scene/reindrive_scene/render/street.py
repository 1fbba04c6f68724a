"""The recorded street, and the actors left as they were recorded, seen from any camera."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.cloud import DRAW_DISTANCE
from reindrive_scene.conditions import PixelClass, classes_by_instance
from reindrive_scene.gaussians import Gaussians, Role
from reindrive_scene.geometry import Array, Pose
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.backstop import backstop_of, fill_gaps
from reindrive_scene.render.bodies import PlacedBodies, near_view, placement_of, unedited_actors
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.detail import MODELLED, OBSERVED, UNKNOWN, Composition, compose
from reindrive_scene.render.selection import MAX_SOURCES, Selector
from reindrive_scene.render.sources import Exposure, Library, exposure_of
from reindrive_scene.render.splatting.footprints import ROLES
from reindrive_scene.render.splatting.rasteriser import ScratchPerThread, draw_gaussians, viewpoint_of
from reindrive_scene.render.splatting.tiles import CLEAR, LABELS, MEDIAN_DEPTH
from reindrive_scene.render.vacated import Vacated
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, WorldState
from reindrive_scene.support.threads import in_bands, start, threaded
from reindrive_scene.views import UNLABELLED_MOVER, View

SKY_DEPTH = 1000.0
UNCOVERED_SHARE, UNCOVERED_PIXELS = 0.35, 20

Numbered = list[tuple[int, ActorState]]


@dataclass(frozen=True, eq=False)
class StreetPicture:
    canvas: Canvas
    """Its instances count the state's actors from 1."""
    classes: Array
    unknown: Array
    observed: Array
    modelled: Array
    """Pixels of unedited actors that no camera saw, and which their completed shapes have coloured."""
    floor: Callable[[], Array]
    """Gives the inverse depth of the ground's smooth surface."""
    vacated: Vacated | None
    left_over: Numbered
    """The actors near its view that are not in it, with their instance values."""
    neighbours: list[tuple[View, float]]
    """The views that give it its exposure, with their shares."""
    exposure: Exposure


class StreetRenderer:
    def __init__(self, scene: Scene, model: Gaussians, actor_renderer: ActorRenderer) -> None:
        self._scene, self._model, self._actor_renderer = scene, model, actor_renderer
        self.selector, self.library = Selector(scene), Library(scene, model)
        self._scratch = ScratchPerThread()

    def draw(self, camera: Camera, state: WorldState, *, colour: bool, visibility: bool) -> StreetPicture:
        """`visibility` asks for the masks, which `colour` needs anyway."""
        scene, model = self._scene, self._model
        world_from_camera, time = state.world_from_ego @ camera.ego_from_camera, scene.held(state.time)
        backstop = start(lambda: backstop_of(scene, camera, world_from_camera))
        floor = functools.cache(lambda: cv2.resize(backstop()[0], (camera.width, camera.height)))
        nearest = self.selector.nearest(world_from_camera, time)
        kept = unedited_actors(scene, model, state, camera, nearest)
        shown = placement_of(model, time, kept)
        poses, magnification = (shown.bodies, shown.world_from_bodies), camera.fx / scene.views[0].map_camera.fx
        viewpoint = viewpoint_of(model, camera, world_from_camera, *poses, magnification=magnification)
        planes = draw_gaussians(model, viewpoint, self._scratch).planes
        fill_gaps(planes, camera.height, camera.width, *backstop())

        # The camera takes on the look of the recorded one that is mounted most like it.
        like = int(np.argmax([each.ego_from_camera[:3, 2] @ camera.ego_from_camera[:3, 2] for each in scene.cameras]))
        neighbours = self.selector.neighbours(scene.cameras[like], world_from_camera, time)
        gain = np.prod([view.gain**share for view, share in neighbours], axis=0)
        exposure = exposure_of(gain, scene.cameras[like], model.vignettes[like])
        crop, canvas = (slice(camera.height), slice(camera.width)), Canvas.blank(camera, world_from_camera)
        canvas.inverse_depth[:] = planes[MEDIAN_DEPTH][crop]
        support = np.full(canvas.instances.shape, OBSERVED, np.uint8)
        unedited = {actor.id for actor, _ in kept}
        left = Vacated.of(scene, canvas, time, unedited, lambda: self._actor_renderer.sun)
        if colour or visibility or left is not None:
            support = self._add_detail(canvas, planes, shown, exposure, left, colour=colour)
        instance_of, class_of = _meanings(scene, state, shown)
        if left is not None:
            of_street = instance_of.take(planes[LABELS][crop].astype(np.int32)) == 0
            unchecked = left.unchecked(canvas, floor(), support) & of_street
            support[unchecked], planes[CLEAR][crop][unchecked] = UNKNOWN, 1
            left.fill_gaps(planes, unchecked, *backstop())
            canvas.inverse_depth[:] = planes[MEDIAN_DEPTH][crop]
        labels = planes[LABELS][crop].astype(np.int32)
        canvas.instances, classes = instance_of.take(labels), class_of.take(labels)
        modelled = (support <= MODELLED) & (canvas.instances > 0)
        if uncovered := _uncovered(state, canvas.instances, modelled):
            modelled |= self._draw_over(canvas, uncovered, exposure)
        near = zip(enumerate(state.actors, 1), near_view(state, camera), strict=True)
        left_over = [(index, actor) for (index, actor), is_near in near if is_near and actor.id not in unedited]
        unknown = (support == UNKNOWN) & ~modelled
        return StreetPicture(
            canvas,
            classes,
            unknown,
            support == OBSERVED,
            modelled,
            floor,
            left,
            left_over,
            neighbours,
            exposure,
        )

    def _add_detail(
        self,
        canvas: Canvas,
        planes: Array,
        shown: PlacedBodies,
        exposure: Exposure,
        left: Vacated | None,
        *,
        colour: bool,
    ) -> Array:
        """Give the canvas its colours, if asked. Returns each pixel's support."""
        camera, world_from_camera = canvas.camera, canvas.world_from_camera
        chosen = self.selector.choose(
            camera, world_from_camera, canvas.inverse_depth, shown, left.nearest > 0 if left else None
        )
        focal = camera.fx if colour else None
        sources = list(threaded(lambda each: self.library.source(*each, shown, world_from_camera, focal), chosen))
        rgb, support = np.empty((3 * colour, *planes.shape[1:]), np.uint8), np.empty(planes.shape[1:], np.uint8)
        frame = Composition(_padded_rays(camera, *support.shape), planes, exposure, rgb, support)
        # Always as many, as each length of tuple would be compiled anew.
        padded = (*sources, *sources[:1] * (MAX_SOURCES - len(sources)))
        in_bands(lambda first, stop: compose(frame, padded, len(sources), first, stop), camera.height)
        if colour:
            canvas.rgb = cv2.merge(list(rgb[:, : camera.height, : camera.width]))
        return support[: camera.height, : camera.width]

    def _draw_over(self, canvas: Canvas, actors: Numbered, exposure: Exposure) -> Array:
        """Colour unedited actors from their meshes, over their own pictures. Returns where."""
        own = np.isin(canvas.instances, [instance for instance, _ in actors])
        meshes = replace(canvas, inverse_depth=canvas.inverse_depth * ~own, instances=np.zeros_like(canvas.instances))
        self._actor_renderer.draw(meshes, actors, gain=exposure, as_recorded=True)
        return meshes.instances > 0


def within_reach(state: WorldState, world_from_camera: Pose) -> Numbered:
    """The actors, with their instance values, that are no farther than the street's points are drawn."""
    eye = world_from_camera[:3, 3].tolist()
    numbered = enumerate(state.actors, 1)
    return [
        (index, actor) for index, actor in numbered if math.dist(actor.world_from_actor[:3, 3], eye) < DRAW_DISTANCE
    ]


def _meanings(scene: Scene, state: WorldState, shown: PlacedBodies) -> tuple[Array, Array]:
    """The instance and the class of each label of a drawing."""
    by_number = {scene.actors[each.id].number: i for i, each in enumerate(state.actors, 1) if each.id in scene.actors}
    instances = np.zeros((len(shown.actors) + 1, ROLES), np.uint16)
    instances[1:, [Role.SOLID, Role.COMPLETED]] = [[by_number.get(number, 0)] for number in shown.actors.tolist()]
    classes = classes_by_instance(state)[instances]
    classes[1:][shown.actors == UNLABELLED_MOVER] = PixelClass.UNLABELLED
    classes[:, [Role.GROUND, Role.SHADOW]], classes[:, Role.SKY] = PixelClass.GROUND, PixelClass.SKY
    return instances.ravel(), classes.ravel()


def _uncovered(state: WorldState, instances: Array, modelled: Array) -> Numbered:
    """The vehicles of which no source saw much, as when the one in front has been removed.

    Scraps of picture between patches of coarse model would not look like that vehicle, or like any one vehicle.
    """
    missing = np.bincount(instances[modelled])
    return [
        (instance, state.actors[instance - 1])
        for instance in np.flatnonzero(missing > UNCOVERED_PIXELS).tolist()
        if state.actors[instance - 1].kind.is_vehicle
        and missing[instance] > UNCOVERED_SHARE * np.count_nonzero(instances == instance)
    ]


@functools.lru_cache(16)
def _padded_rays(camera: Camera, height: int, width: int) -> Array:
    return np.pad(camera.rays, ((0, 0), (0, height - camera.height), (0, width - camera.width)), mode="edge")

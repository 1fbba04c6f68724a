"""The recorded street, and the actors left as they were recorded, seen from any camera."""

import math
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.cloud import DRAW_DISTANCE
from reindrive_scene.conditions import PixelClass, classes_by_instance
from reindrive_scene.geometry import Array, Pose
from reindrive_scene.render.actors import ActorRenderer as Cast
from reindrive_scene.render.blending import blend_weights, paint
from reindrive_scene.render.canvas import Canvas, draw_ground
from reindrive_scene.render.selection import Selector
from reindrive_scene.render.sources import Library, Roll, Source
from reindrive_scene.render.splats import draw_cloud
from reindrive_scene.render.surfaces import blank_layers, close_gaps, coarse_indices, enlarged, settle_depth, warp_layer
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, WorldState
from reindrive_scene.support.threads import start, threaded
from reindrive_scene.views import NUMBER, View
from reindrive_scene.views import UNLABELLED_MOVER as STRAY

SKY_DEPTH = 1000.0
GROUND_HEIGHT = 0.15
COARSE_PIXELS = 135_000
"""Depth and blend weights are found on a grid of at most this size, like the views' own maps."""
UNCOVERED_SHARE, UNCOVERED_PIXELS = 0.25, 20

Numbered = list[tuple[int, ActorState]]


@dataclass(frozen=True, eq=False)
class StreetPicture:
    canvas: Canvas
    """Its instances count the state's actors from 1."""
    classes: Array
    unknown: Array
    modelled: Array
    """Pixels of unedited actors that no source sees, and which their models have coloured."""
    left_over: Numbered
    """The actors that are not in it, with their instance values."""
    nearest: View
    gain: Array


class StreetRenderer:
    def __init__(self, scene: Scene, cast: Cast) -> None:
        self._scene, self._cast = scene, cast
        self.selector, self.library = Selector(scene), Library(scene)

    def draw(self, camera: Camera, state: WorldState, *, colour: bool, visibility: bool) -> StreetPicture:
        """`visibility` asks for the masks, which `colour` needs anyway."""
        world_from_camera = state.world_from_ego @ camera.ego_from_camera
        nearest = self.selector.nearest(world_from_camera, state.time)
        roll = Roll.call(self._scene, state, nearest, world_from_camera[:3, 3])
        numbers = {actor.id: number for number, (actor, _) in roll.kept.items()}
        instance_of = np.zeros(1 << 16, np.uint16)
        instance_of[list(numbers.values())] = [i for i, actor in enumerate(state.actors, 1) if actor.id in numbers]

        kept = [(numbers[each.id], each) for _, each in within_reach(state, world_from_camera) if each.id in numbers]
        rough = Canvas.blank(_coarse(camera, nearest), world_from_camera, colour=colour)
        floor, floor_seen = self._draw_rough(rough, kept, nearest.gain)
        chosen = self.selector.choose(rough, roll, [n for n, (actor, _) in roll.kept.items() if not actor.parked])
        layers = blank_layers(rough, len(chosen))

        def prepare(index: int) -> Source:
            view, handicap, weight = chosen[index]
            source = Source.of(view, self.library.geometry(view), roll, handicap, weight)
            warp_layer(source, rough, layers[index])
            return source

        images = [start(partial(self.library.pixels, view, camera.fx)) for view, _, _ in chosen if colour]
        sources = list(threaded(prepare, range(len(chosen))))
        coarse = Canvas.blank(rough.camera, world_from_camera)
        coarse.inverse_depth, coarse.instances = settle_depth(rough, sources, layers)
        close_gaps(coarse.inverse_depth, floor, floor_seen)
        canvas = Canvas.blank(camera, world_from_camera, colour=colour)
        canvas.inverse_depth, canvas.instances = enlarged(
            coarse.inverse_depth, coarse.instances, camera.width, camera.height
        )
        # A gain that followed the mix of sources would flicker with it; the recorded exposure changes smoothly.
        shares = np.array([source.handicap**-3 * (source.view.camera is nearest.camera) for source in sources])
        gain = np.exp(np.log([source.view.gain for source in sources]).T @ shares / shares.sum())

        unknown = modelled = np.zeros(canvas.instances.shape, bool)
        if colour or visibility:
            weights = blend_weights(coarse, sources)
            # Lone pixels that show in a hole are more often a foreground's fringe than a glimpse of what is behind.
            holes = (weights.max(axis=0) == 0).view(np.uint8)
            unseen = cv2.morphologyEx(holes, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)).view(bool)
            shown = rough.instances * (coarse.instances == rough.instances)
            uncovered = _uncovered(kept, shown, unseen)
            backed = unseen & (shown > 0)
            for number, _ in uncovered:
                backed &= shown != number
            unknown, modelled = (_finer(mask.view(np.uint8), camera).view(bool) for mask in (unseen & ~backed, backed))
            if canvas.rgb is not None:
                paint(canvas, sources, [image() for image in images], weights, gain)
                if backed.any():
                    _paste(rough, modelled, canvas.rgb)
            if uncovered:
                drawn = self._draw_over(canvas, uncovered, gain)
                unknown, modelled = unknown & ~drawn, modelled | drawn
        instances = instance_of.take(coarse.instances)
        canvas.instances = _finer(instances, camera)
        eye_level = max(world_from_camera[2, 3] - self._scene.ground.height(world_from_camera[:2, 3]), 0.3)
        classes = classes_by_instance(state).take(instances)
        on_ground = (floor > coarse.inverse_depth * np.float32(1 - GROUND_HEIGHT / eye_level)) & (instances == 0)
        np.putmask(classes, on_ground, PixelClass.GROUND)
        np.putmask(classes, (coarse.instances & NUMBER == STRAY) & ~on_ground, PixelClass.UNLABELLED)
        np.putmask(classes, coarse.inverse_depth < 1 / SKY_DEPTH, PixelClass.SKY)
        left_over = [(index, actor) for index, actor in enumerate(state.actors, 1) if actor.id not in numbers]
        return StreetPicture(canvas, _finer(classes, camera), unknown, modelled, left_over, nearest, gain)

    def _draw_over(self, canvas: Canvas, actors: Numbered, gain: Array) -> Array:
        """Colour kept actors from their models, over their own pictures. Returns where. Instances are owners."""
        behind = canvas.inverse_depth.copy()
        for number, _ in actors:
            np.putmask(behind, canvas.instances == number, 0)
        models = replace(canvas, inverse_depth=behind, instances=np.zeros_like(canvas.instances))
        self._cast.draw(models, actors, gain=gain, as_recorded=True)
        return models.instances > 0

    def _draw_rough(self, rough: Canvas, kept: Numbered, gain: Array) -> tuple[Array, Array]:
        """Draw the ground, points and kept actors' models, which back up the sources' depth.

        Returns the inverse depth of the ground alone, and where that was seen.
        """
        camera, world_from_camera = rough.camera, rough.world_from_camera
        floor = Canvas.blank(camera, world_from_camera)

        def street_depth() -> tuple[Array, Array]:
            seen = draw_ground(floor, self._scene.ground)
            half = Canvas.blank(camera.stretched(-(-camera.width // 2), -(-camera.height // 2)), world_from_camera)
            draw_cloud(half, self._scene.cloud, ground=False)
            closed = cv2.morphologyEx(half.inverse_depth, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
            return np.maximum(floor.inverse_depth, _finer(closed, camera)), seen

        street = start(street_depth)
        self._cast.draw(rough, kept, gain=gain, as_recorded=True, rough=True)
        inverse_depth, floor_seen = street()
        rough.instances *= rough.inverse_depth > inverse_depth
        rough.inverse_depth = np.maximum(rough.inverse_depth, inverse_depth)
        return floor.inverse_depth, floor_seen


def within_reach(state: WorldState, world_from_camera: Pose) -> Numbered:
    """The actors, with their instance values, that are no farther than the street's points are drawn."""
    eye = world_from_camera[:3, 3].tolist()
    numbered = enumerate(state.actors, 1)
    return [
        (index, actor) for index, actor in numbered if math.dist(actor.world_from_actor[:3, 3], eye) < DRAW_DISTANCE
    ]


def _uncovered(kept: Numbered, shown: Array, unseen: Array) -> Numbered:
    """The vehicles of which no source saw much, as when the one in front has been removed.

    Scraps of picture between patches of coarse model would not look like that vehicle, or like any one vehicle.
    """
    missing = np.bincount(shown[unseen])
    return [
        (number, actor)
        for number, actor in kept
        if actor.kind.is_vehicle
        and number < len(missing)
        and missing[number] > UNCOVERED_PIXELS
        and missing[number] > UNCOVERED_SHARE * np.count_nonzero(shown == number)
    ]


def _paste(rough: Canvas, mask: Array, rgb: Array) -> None:
    """Enlarge the models' colours into the mask."""
    assert rough.rgb is not None
    # Carried a pixel past their outlines, or the black around them would be blended in.
    colours = cv2.copyTo(rough.rgb, (rough.instances > 0).view(np.uint8), cv2.dilate(rough.rgb, None))
    cv2.copyTo(cv2.resize(colours, rgb.shape[1::-1]), mask.view(np.uint8), rgb)


def _coarse(camera: Camera, nearest: View) -> Camera:
    """No finer than the views' maps, which hold no more detail to find."""
    scale = min(1 / np.ceil(np.sqrt(camera.width * camera.height / COARSE_PIXELS)), nearest.map_camera.fx / camera.fx)
    scale = max(scale, min(0.25, np.sqrt(COARSE_PIXELS / camera.width / camera.height)))
    return camera.stretched(int(np.ceil(camera.width * scale)), int(np.ceil(camera.height * scale)))


def _finer(coarse: Array, camera: Camera) -> Array:
    columns = coarse.take(coarse_indices(camera.width, coarse.shape[1]), axis=1)
    return columns.take(coarse_indices(camera.height, len(coarse)), axis=0)

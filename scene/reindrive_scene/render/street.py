"""The recorded street, and the actors left as they were recorded, seen from any camera."""

from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.actors import Cast
from reindrive_scene.camera import Camera
from reindrive_scene.canvas import Canvas
from reindrive_scene.geometry import Array
from reindrive_scene.render.blending import blend_weights, paint
from reindrive_scene.render.selection import Selector
from reindrive_scene.render.sources import Library, Roll, Source
from reindrive_scene.render.surfaces import SAME_SURFACE, settle_depth, warp_layer
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, WorldState
from reindrive_scene.threads import threaded
from reindrive_scene.views import View

COARSE_PIXELS = 135_000
"""Depth and blend weights are found on a grid of at most this size, like the views' own maps."""


@dataclass(frozen=True, eq=False)
class StreetPicture:
    canvas: Canvas
    """Its instances count the state's actors from 1."""
    unknown: Array
    modelled: Array
    """Pixels of unedited actors that no source sees, and which their models have coloured."""
    left_over: list[tuple[int, ActorState]]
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
        roll = Roll.call(self._scene, state, nearest)
        numbers = {actor.id: number for number, (actor, _) in roll.kept.items()}
        instance_of = np.zeros(1 << 16, np.uint16)
        instance_of[list(numbers.values())] = [i for i, actor in enumerate(state.actors, 1) if actor.id in numbers]

        step = int(np.ceil(np.sqrt(camera.width * camera.height / COARSE_PIXELS)))
        coarse_camera = camera.stretched(-(-camera.width // step), -(-camera.height // step))
        rough = Canvas.blank(coarse_camera, world_from_camera, colour=colour)
        self._scene.ground.draw(rough)
        self._draw_structure(rough)
        self._cast.draw(
            rough,
            [(numbers[each.id], each) for each in state.actors if each.id in numbers],
            gain=nearest.gain,
            as_recorded=True,
        )
        chosen = self.selector.choose(
            rough, roll, [number for number, (each, _) in roll.kept.items() if not each.parked]
        )

        def prepare(task: tuple[int, bool]) -> object:
            view, handicap, weight = chosen[task[0]]
            if task[1]:
                return self.library.pixels(view, camera.fx)
            source = Source.of(view, self.library.geometry(view), roll, handicap, weight)
            return source, warp_layer(source, rough)

        tasks = [
            (index, is_image) for is_image in ((True, False) if colour else (False,)) for index in range(len(chosen))
        ]
        prepared: list = list(threaded(prepare, tasks))
        sources, layers = zip(*prepared[-len(chosen) :], strict=True)
        coarse = Canvas.blank(coarse_camera, world_from_camera)
        coarse.inverse_depth, coarse.instances = settle_depth(rough, sources, layers)

        canvas = Canvas.blank(camera, world_from_camera, colour=colour)
        canvas.inverse_depth, canvas.instances = (
            _finer_depth(coarse.inverse_depth, camera),
            _finer(coarse.instances, camera),
        )
        # A gain that followed the mix of sources would flicker with it; the recorded exposure changes smoothly.
        shares = np.array([source.handicap**-3 * (source.view.camera is nearest.camera) for source in sources])
        gain = np.exp(np.log([source.view.gain for source in sources]).T @ shares / shares.sum())
        unknown = modelled = np.zeros(coarse.instances.shape, bool)
        if colour or visibility:
            weights = blend_weights(coarse, sources)
            unseen = ~weights.any(axis=0)
            modelled = unseen & (coarse.instances == rough.instances) & (rough.instances > 0)
            unknown = unseen & ~modelled
        unknown, modelled = (_finer(mask.view(np.uint8), camera).view(bool) for mask in (unknown, modelled))
        if canvas.rgb is not None:
            paint(canvas, sources, prepared[: len(chosen)], weights, gain)
            if modelled.any():
                cv2.copyTo(cv2.resize(rough.rgb, (camera.width, camera.height)), modelled.view(np.uint8), canvas.rgb)
        canvas.instances = _finer(instance_of[coarse.instances], camera)
        left_over = [(index, actor) for index, actor in enumerate(state.actors, 1) if actor.id not in numbers]
        return StreetPicture(canvas, unknown, modelled, left_over, nearest, gain)

    def _draw_structure(self, rough: Canvas) -> None:
        """The points only back up the sources' own depth, so half the resolution serves."""
        camera = rough.camera
        half = Canvas.blank(camera.stretched(-(-camera.width // 2), -(-camera.height // 2)), rough.world_from_camera)
        self._scene.cloud.draw(half, ground=False)
        closed = cv2.morphologyEx(half.inverse_depth, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        np.maximum(rough.inverse_depth, _finer(closed, camera), out=rough.inverse_depth)


def _finer(coarse: Array, camera: Camera) -> Array:
    return cv2.resize(coarse, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)


def _finer_depth(coarse: Array, camera: Camera) -> Array:
    """Interpolated along surfaces, but never between them."""
    smooth, stepped = cv2.resize(coarse, (camera.width, camera.height)), _finer(coarse, camera)
    edges = cv2.compare(cv2.absdiff(smooth, stepped), stepped * np.float32(SAME_SURFACE / 2), cv2.CMP_GT)
    return cv2.copyTo(stepped, edges, smooth)

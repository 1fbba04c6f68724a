"""Recorded views, decoded and ready to lend a frame their detail."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.gaussians import Gaussians, Role
from reindrive_scene.geometry import Array, Pose, invert
from reindrive_scene.render.bodies import PlacedBodies, recorded_placement
from reindrive_scene.render.splatting.footprints import ROLES
from reindrive_scene.render.splatting.rasteriser import ScratchPerThread, draw_gaussians
from reindrive_scene.render.splatting.tiles import CLEAR, LABELS, MEDIAN_DEPTH
from reindrive_scene.render.splatting.vectors import Optics, optics_of
from reindrive_scene.scene import Scene
from reindrive_scene.support.threads import f32
from reindrive_scene.views import DISTANT_MOVER, EGO, HALO, NUMBER, SHADOW, UNLABELLED_MOVER, View

CACHED_VIEWS = 48
MODEL_WHITE = 160.0
"""The byte for a colour of 1 in a model's picture, which leaves room for what the photograph burnt out."""
UNMOVED = 0.03
FRINGE = 0.1
"""The worth of the street's pixels around an actor that has moved on since."""
SHADED = 0.5
"""Ground that is darker than this share of the lit ground in a view may be in an actor's shadow."""
SLOT_OWNER, SLOT_PENALTY = 12, 13
"""The columns of `Source.slots` after those of its pose."""
LIMB_PENALTY, BODY_PENALTY = 0.5, 0.03
"""For each second between a view and the frame, on an actor that changes shape and on one that only moves."""


class Exposure(NamedTuple):
    """How a camera turns the model's colours into its own."""

    gain: tuple[float, ...]
    first: tuple[float, ...]
    second: tuple[float, ...]
    """Each colour's terms of `Gaussians.vignettes`."""
    corner: float
    """The squared length of the farthest corner's ray, less 1."""

    def towards(self, point: Array) -> Array:
        """The gain where the camera shows a point of its own frame."""
        radius = min((point[0] ** 2 + point[1] ** 2) / max(point[2], 1e-3) ** 2 / self.corner, 1)
        return np.multiply(self.gain, 1 + radius * (np.add(self.first, np.multiply(radius, self.second))))


def exposure_of(gain: Array, camera: Camera, vignette: Array) -> Exposure:
    gains, first, second = (tuple(each.astype(np.float32)) for each in (gain, *vignette.T))
    return Exposure(gains, first, second, f32(camera.corner))


class Source(NamedTuple):
    """A view as it serves one frame."""

    optics: Optics
    """Of `photograph`."""
    exposure: Exposure
    photograph: Array
    modelled: Array
    """The model's picture from there. Like the photograph, it has a word for each pixel."""
    surfaces: Array
    """The model's inverse depth and then the index of the owner, for each pixel of `modelled`."""
    owners: Array
    """By index: the owner, and its worth for the street."""
    slots: Array
    """By the frame's slot: the 3x4 pose that takes the frame's camera to the view's, as that body sees it; the owner
    that shows it, or 0 for whatever stands still; and the penalty of the view."""


@dataclass(frozen=True, eq=False)
class ModelledView:
    colours: Array
    surfaces: Array
    owners: Array
    placement: PlacedBodies


class Library:
    """Decodes and draws views on demand, and keeps the recent ones."""

    def __init__(self, scene: Scene, model: Gaussians) -> None:
        self._scene, self._model = scene, model
        self._ageing = np.zeros(NUMBER + 1)
        """By number, an actor's penalty for each second. It is zero for whatever stands still."""
        self._ageing[UNLABELLED_MOVER] = LIMB_PENALTY
        for actor in scene.actors.values():
            if not actor.parked:
                self._ageing[actor.number] = LIMB_PENALTY if actor.kind.is_deformable else BODY_PENALTY
        self._scratch = ScratchPerThread()
        self.modelled = functools.lru_cache(CACHED_VIEWS)(self._modelled)
        self._pixels = functools.lru_cache(CACHED_VIEWS)(_pixels)

    def pixels(self, view: View, focal: float) -> tuple[Camera, Array]:
        """The image, halved as long as that keeps it nearly as sharp as a camera with this focal length."""
        return self._pixels(view, 2 ** int(np.clip(np.log2(1.2 * view.camera.fx / focal), 0, 4)))

    def source(
        self, view: View, penalty: float, now: PlacedBodies, world_from_camera: Pose, focal: float | None
    ) -> Source:
        """With no `focal`, it lends no colour, and its image is not decoded."""
        modelled = self.modelled(view)
        slots, unmoved, moved = self._slots(view, penalty, modelled.placement, now, world_from_camera)
        worth = np.ones(NUMBER + 1, np.float32)  # An actor that has no body is too small to tell from the street.
        worth[modelled.placement.actors] = worth[EGO] = 0
        worth[unmoved] = 1
        fringe = worth.copy()
        fringe[moved] = FRINGE
        numbers = modelled.owners & NUMBER
        worth = np.where(modelled.owners & HALO, fringe[numbers], worth[numbers])
        worth[modelled.owners == DISTANT_MOVER] = 1
        camera, photograph = self.pixels(view, focal) if focal else (view.map_camera, modelled.colours)
        vignette = self._model.vignettes[self._scene.cameras.index(view.camera)]
        return Source(
            optics_of(camera, view.shutter),
            exposure_of(view.gain, view.camera, vignette),
            photograph,
            modelled.colours,
            modelled.surfaces,
            np.column_stack([modelled.owners, worth]).astype(np.float32),
            slots,
        )

    def _slots(
        self, view: View, penalty: float, then: PlacedBodies, now: PlacedBodies, world_from_camera: Pose
    ) -> tuple[Array, Array, Array]:
        """`Source.slots`, and the actors of the view that still stand where they did, and that now stand elsewhere."""
        seconds = abs(view.time - now.time)
        numbers, before, after = np.intersect1d(then.actors, now.actors, return_indices=True)
        motions = np.tile(np.eye(4), (len(now.actors) + 1, 1, 1))
        motions[after + 1] = then.world_from_bodies[before] @ invert(now.world_from_bodies[after])
        shifts = np.abs(then.world_from_bodies[before] - now.world_from_bodies[after]).max(axis=(1, 2))
        has_moved = (shifts > UNMOVED) | ((numbers == UNLABELLED_MOVER) & (seconds > 0.01))
        slots = np.zeros((len(motions), 16), np.float32)
        slots[:, :SLOT_OWNER] = (invert(view.world_from_camera) @ motions @ world_from_camera)[:, :3].reshape(-1, 12)
        slots[1:, SLOT_OWNER] = now.actors * (self._ageing[now.actors] > 0)
        slots[:, SLOT_PENALTY] = penalty + seconds * self._ageing[np.append(0, now.actors)]
        return slots, numbers[~has_moved], numbers[has_moved]

    def _modelled(self, view: View) -> ModelledView:
        placement = recorded_placement(self._scene, self._model, view)
        height, width = view.owners.shape
        drawing = draw_gaussians(self._model, placement.seen_by(self._model, view), self._scratch)
        planes = drawing.planes[:, :height, :width]
        covered = 1 - planes[CLEAR]
        scale = MODEL_WHITE / np.maximum(covered, np.float32(0.02))
        colours = cv2.merge(
            [cv2.convertScaleAbs(plane * scale) for plane in planes[:3]] + [np.zeros_like(scale, np.uint8)]
        )
        # Where the model has no actor, the view's own map knows of fringes, shadows and the ego's body.
        drawn = np.repeat([0, *placement.actors], ROLES).astype(np.uint16).take(planes[LABELS].astype(np.int32))
        mapped = view.owners
        fringe = np.where(view.shows_actor, mapped | HALO, mapped)
        owners = np.where((drawn > 0) & (mapped != EGO), drawn, fringe)
        owners[self._bare_ground(planes, owners, colours)] = 0
        present = np.flatnonzero(np.bincount(owners.ravel()))
        indices = np.zeros(1 << 16, np.float32)
        indices[present] = np.arange(len(present))
        depth = np.where(covered > 0.3, planes[MEDIAN_DEPTH], view.inverse_depth)
        surfaces = cv2.merge([depth, indices.take(owners)]).reshape(height, -1)
        return ModelledView(_padded(colours), surfaces, present, placement)

    def _bare_ground(self, planes: Array, owners: Array, colours: Array) -> Array:
        """The ground round parked actors that their shade has not reached, and that can stay when they go."""
        numbers = owners & NUMBER
        on_ground = planes[LABELS].astype(np.int32) % ROLES == Role.GROUND
        near = on_ground & (numbers > 0) & (numbers < UNLABELLED_MOVER)
        if not near.any():
            return near
        near &= (
            cv2.dilate((~on_ground & (owners > 0) & (owners < SHADOW)).view(np.uint8), np.ones((3, 5), np.uint8)) == 0
        )
        grey = cv2.blur(colours[..., 1], (3, 3))
        lit = np.percentile(grey[::2, ::2][on_ground[::2, ::2]], 70) if on_ground[::2, ::2].any() else 0
        unshaded = cv2.erode((grey > SHADED * lit).view(np.uint8) | ~on_ground, np.ones((3, 5), np.uint8)) > 0
        near[near] = self._ageing[numbers[near]] == 0
        return np.asarray(near & unshaded)


def _pixels(view: View, reduction: int) -> tuple[Camera, Array]:
    camera = view.camera.stretched(max(view.camera.width // reduction, 2), max(view.camera.height // reduction, 2))
    return camera, _padded(cv2.cvtColor(view.image(camera), cv2.COLOR_RGB2RGBA))


def _padded(four_channels: Array) -> Array:
    """A word for each pixel, with the last row and column repeated so that every pixel has a next."""
    return cv2.copyMakeBorder(four_channels, 0, 1, 0, 1, cv2.BORDER_REPLICATE).view(np.uint32)[..., 0]

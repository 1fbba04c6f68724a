"""Conditions and LiDAR for any sensor in any world state."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import cv2
import numpy as np

from reindrive_scene.assets.variety import ALL_LOOKS, LookShare
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions, PixelClass, classes_by_instance
from reindrive_scene.geometry import Array
from reindrive_scene.optics import ImperfectCamera
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.camera_look import black_of
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.lidar import Lidar, LidarScan, Scanner
from reindrive_scene.render.masks import with_tight_masks
from reindrive_scene.render.optics import optics_of
from reindrive_scene.render.own_body import draw_own_body, reference_image
from reindrive_scene.render.road_surface import RoadSurface
from reindrive_scene.render.seeding import seed_gaussians
from reindrive_scene.render.splats import draw_cloud
from reindrive_scene.render.street import SKY_DEPTH, StreetPicture, StreetRenderer, within_reach
from reindrive_scene.render.vacated import lies_on, reach_of
from reindrive_scene.render.weather import scan_in_weather
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.threads import start

POINT_PIXELS = 3.0
"""Of the pseudo-image: points are thinned until their voxels are at most this wide."""
MAX_ACTORS = 10_000
SKY_WEIGHT = 0.05
_GROUND_SINKING = 0.87
_MASKS = frozenset({Channel.UNKNOWN, Channel.EDITED})
_SURFACES = _MASKS | {Channel.REPROJECTED, Channel.DEPTH, Channel.INSTANCES, Channel.CLASSES}


class Renderer:
    """Renders one scene. It caches decoded images, so keep it between frames; what it returns never depends on them.

    Inserted actors may borrow their looks from the `donors`, within the share `looks`. Without `completion`,
    pseudo-images leave out the surfaces of vehicles that no LiDAR point covers.
    """

    def __init__(
        self, scene: Scene, *, donors: Sequence[Scene] = (), looks: LookShare = ALL_LOOKS, completion: bool = True
    ) -> None:
        self.scene, self._completion = scene, completion
        self._black_of = lru_cache(256)(
            lambda view, focal: black_of(self._street.library.pixels(view, focal)[1][..., None].view(np.uint8))
        )
        self.actor_renderer = ActorRenderer(scene, donors, looks)
        self._scanner = Scanner(scene, self.actor_renderer)

    @cached_property
    def _street(self) -> StreetRenderer:
        model = self.scene.gaussians or seed_gaussians(self.scene)
        return StreetRenderer(self.scene, model, self.actor_renderer)

    def conditions(
        self, camera: Camera, state: WorldState, channels: Collection[Channel] = tuple(Channel)
    ) -> Conditions:
        """Only the `channels` asked for are computed."""
        _check(state)
        wanted = frozenset(map(Channel, channels))
        if isinstance(camera, ImperfectCamera):
            optics = optics_of(camera)
            return optics.combine(
                state, [self.conditions(face, state, wanted | optics.needs) for face in optics.faces]
            )[0]
        world_from_camera = state.world_from_ego @ camera.ego_from_camera
        if Channel.PSEUDO in wanted:
            points = Canvas.blank(camera, world_from_camera, colour=True)
            draw = partial(draw_cloud, points, self.scene.cloud, pixels=POINT_PIXELS)
            # Beside the surfaces, it fills the time in which they keep only one thread busy.
            finish_points = start(draw) if wanted & _SURFACES else draw
        images, observed = self._surfaces(camera, state, wanted) if wanted & _SURFACES else ({}, None)
        if Channel.PSEUDO in wanted:
            finish_points()
            self.actor_renderer.draw_points(
                points, within_reach(state, world_from_camera), time=state.time, completion=self._completion
            )
            images[Channel.PSEUDO] = points.rgb
        if Channel.REFERENCE in wanted:
            nearest = self._street.selector.nearest(world_from_camera, state.time)
            images[Channel.REFERENCE] = reference_image(camera, nearest, self._street.library)
        return Conditions(
            camera=camera,
            time=state.time,
            actor_ids=tuple(actor.id for actor in state.actors),
            observed_share=observed,
            **{channel.value: images[channel] for channel in wanted},
        )

    def tightened(self, conditions: Conditions, state: WorldState) -> Conditions:
        """With masks that are fit for labels. It needs the channels that `masks.needed_for` adds."""
        return with_tight_masks(conditions, state, self.scene, self.actor_renderer)

    def lidar(self, lidar: Lidar, state: WorldState) -> LidarScan:
        _check(state)
        return scan_in_weather(self._scanner, lidar, state)

    def observed_share(self, camera: Camera, state: WorldState) -> float:
        """What `Conditions.observed` would be, from a small copy of the camera."""
        small = camera.stretched(min(camera.width, 160), max(camera.height * min(camera.width, 160) // camera.width, 1))
        return self.conditions(small, state, _MASKS).observed

    def _surfaces(
        self, camera: Camera, state: WorldState, wanted: frozenset[Channel]
    ) -> tuple[dict[Channel, Array | None], float | None]:
        picture = self._street.draw(
            camera, state, colour=Channel.REPROJECTED in wanted, visibility=bool(wanted & _MASKS)
        )
        canvas, unknown, edited = picture.canvas, picture.unknown, picture.modelled
        paved = self._pave(picture)
        if picture.left_over:
            drawn = self._draw_left_over(picture)
            unknown, edited = unknown & ~drawn, edited | drawn
        own_body = draw_own_body(picture, self._street.library, self.scene.ego_size)
        if own_body is not None:
            unknown, edited = unknown & ~own_body, edited & ~own_body
        actors = edited
        if paved is not None:
            unknown, edited = unknown & ~paved, edited | (paved & unknown)
        if canvas.rgb is not None and unknown.any():
            cv2.copyTo(np.zeros_like(canvas.rgb), unknown.view(np.uint8), canvas.rgb)
        images = {
            Channel.REPROJECTED: canvas.rgb,
            Channel.INSTANCES: canvas.instances,
            Channel.UNKNOWN: unknown,
            Channel.EDITED: edited,
        }
        if Channel.DEPTH in wanted:
            depth = images[Channel.DEPTH] = 1 / canvas.inverse_depth
            np.putmask(depth, depth > SKY_DEPTH, np.inf)
        classes = images[Channel.CLASSES] = picture.classes
        if picture.left_over:
            classes[drawn] = classes_by_instance(state)[canvas.instances[drawn]]
        if own_body is not None:
            np.putmask(classes, own_body, PixelClass.EGO)
        return images, _observed_share(picture.observed, actors, classes) if wanted & _MASKS else None

    def _draw_left_over(self, picture: StreetPicture) -> Array:
        """Draw the edited actors and their shadows. Returns the mask of the actors."""
        canvas, street, exposure = picture.canvas, picture.canvas.inverse_depth.copy(), picture.exposure
        is_ground, black = picture.classes == np.uint8(PixelClass.GROUND), None
        if canvas.rgb is not None:
            # Noise in the ground's depth would fray a shadow.
            smooth = np.where(is_ground | lies_on(picture.floor(), street), picture.floor(), street)
            actors = [actor for _, actor in picture.left_over]
            black = sum(share * self._black_of(view, canvas.camera.fx) for view, share in picture.neighbours)
            ground = replace(canvas, inverse_depth=smooth)
            self.actor_renderer.draw_shadows(ground, actors, gain=exposure.gain, black=black)
        # It would also swallow tyres and feet, so only ground that is well in front hides them.
        np.multiply(street, np.float32(_GROUND_SINKING), out=canvas.inverse_depth, where=is_ground)
        sunk = canvas.inverse_depth.copy()
        self.actor_renderer.draw(canvas, picture.left_over, gain=exposure, black=black)
        drawn = canvas.inverse_depth > sunk
        np.copyto(canvas.inverse_depth, street, where=~drawn)
        return drawn

    def _pave(self, picture: StreetPicture) -> Array | None:
        """Make up the unseen ground where an actor stood, or where one's shadow is to fall. Returns where."""
        canvas, actors = picture.canvas, [actor for _, actor in picture.left_over]
        if picture.vacated is None and not actors:
            return None
        unseen = picture.unknown & (picture.classes == np.uint8(PixelClass.GROUND))
        if not unseen.any():
            return None
        wanted = reach_of(canvas, actors)
        paved = unseen & (wanted if picture.vacated is None else wanted | picture.vacated.reach)
        if canvas.rgb is not None and paved.any():
            shaded = None if picture.vacated is None else picture.vacated.other_shade
            self._road.pave(canvas, paved, unseen, shaded, picture.classes)
        return paved

    @cached_property
    def _road(self) -> RoadSurface:
        return RoadSurface.of(self.scene)


def _observed_share(observed: Array, edited: Array, classes: Array) -> float:
    """The sky looks right from anywhere, so it would hide a street that does not."""
    street = ~edited & (classes != np.uint8(PixelClass.EGO))
    sky = street & observed & (classes == np.uint8(PixelClass.SKY))
    discount = (1 - SKY_WEIGHT) * np.count_nonzero(sky)
    return float((np.count_nonzero(street & observed) - discount) / max(np.count_nonzero(street) - discount, 1e-6))


def _check(state: WorldState) -> None:
    if len(state.actors) > MAX_ACTORS:
        raise InputError(f"the world state has {len(state.actors)} actors, and the limit is {MAX_ACTORS}")
    for name, count in Counter(actor.id for actor in state.actors).most_common(1):
        if count > 1:
            raise InputError(f"the world state has {count} actors with the id {name!r}")
    if not (np.isfinite(state.world_from_ego).all() and np.isfinite(state.time)):
        raise InputError("the world state's time or ego pose is not finite")
    for actor in state.actors:
        if not np.isfinite(actor.world_from_actor).all() or not all(0 < side < 1000 for side in actor.size):
            raise InputError(f"actor {actor.id!r}: its pose must be finite and its size positive, got {actor.size}")

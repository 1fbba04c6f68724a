"""Draws actors, wherever they are, into a canvas."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from reindrive_scene.assets.selector import Asset, AssetSelector
from reindrive_scene.assets.variety import ALL_LOOKS, LookShare
from reindrive_scene.assets.wheels import RollingModel
from reindrive_scene.cloud import CLOUD_POINT, VOXEL
from reindrive_scene.geometry import Array, invert, transform_points
from reindrive_scene.render.camera_look import CameraLook
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.cutouts.album import Album
from reindrive_scene.render.cutouts.drawing import Collage, collage_of
from reindrive_scene.render.daylight import Daylight
from reindrive_scene.render.glow import draw_lamp
from reindrive_scene.render.lamps import lamps_of
from reindrive_scene.render.placing import in_view, level_of_detail, placed, posed_mesh, window_of
from reindrive_scene.render.raster import DrawTarget, draw_mesh
from reindrive_scene.render.reflections import mirrored_surroundings
from reindrive_scene.render.shading import Lighting, Material, MeshPlacement, PosedMesh
from reindrive_scene.render.shadows import Shadows, colour_under_vehicles
from reindrive_scene.render.sources import Exposure
from reindrive_scene.render.splats import draw_points
from reindrive_scene.render.sun import Sun, find_sun
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState, Kind
from reindrive_scene.support.threads import in_bands, threaded
from reindrive_scene.views import View

_FINELY_SMOOTHED_PIXELS = 8000
_THREADED_PIXELS = 30_000
_LEAST_FOR_UNEDITED = 30
"""Pixels to a metre. A farther vehicle that is only being patched up is not worth cutting out."""
_LEAST_DETAIL = 10
"""Likewise. Below it a vehicle's mesh looks as its cut-outs do, and no shadow's outline shows."""
_MIDDLE_GREY = 95
_SUN_LEANING = 0.42
_STAND_IN_GAPS = (0.7, 0.8)
"""Radians from its nearest photograph, between which a borrowed vehicle fades into one that was seen from there."""


class _Shown(NamedTuple):
    instance: int
    actor: ActorState
    asset: Asset
    pixels_per_metre: float
    exposure: Array
    black: float | None = None
    share: float = 1.0
    """Of the picture, while one look fades into another."""


class ActorRenderer:
    """The actors of one renderer. Inserted vehicles may borrow their looks from the scene or from `donors`."""

    def __init__(self, scene: Scene, donors: Sequence[Scene] = (), looks: LookShare = ALL_LOOKS) -> None:
        self._scene = scene
        self._selector = AssetSelector(
            scene, donors, looks, lambda source, person: self._album(source).cuts_out_well(person)
        )
        self._rolling = lru_cache(64)(RollingModel.of)
        self._album = lru_cache(None)(Album)
        self._daylight_in = lru_cache(512)(lambda recorded, view: self._daylight.on(recorded.state_at(view.time)))
        self._lamps = lru_cache(64)(lamps_of)
        self._clouds: weakref.WeakKeyDictionary[Asset, Array] = weakref.WeakKeyDictionary()

    @cached_property
    def sun(self) -> Sun | None:
        return find_sun(self._scene)

    @cached_property
    def _daylight(self) -> Daylight:
        return Daylight(self._scene, self.sun)

    @cached_property
    def _mirrored(self) -> Array:
        return mirrored_surroundings(self._selector.light, self.sun.direction if self.sun else None)

    @cached_property
    def _under_vehicles(self) -> Array:
        found = colour_under_vehicles(self._scene)
        return np.full(3, self.camera_look.black) if found is None else found

    @cached_property
    def camera_look(self) -> CameraLook:
        return CameraLook.of(self._scene)

    def copied(self, actor: ActorState) -> str | None:
        """The id of the recorded actor whose looks this one has, or None for a built-in model."""
        recorded = self._selector.asset(actor).recorded
        return recorded.id if recorded else None

    def look(self, actor: ActorState) -> str:
        """The name of the model that it is drawn with, such as "SCENE:ID" or "built-in:cone"."""
        return self._selector.asset(actor).look.name

    def shape(self, actor: ActorState, pixels_per_metre: float) -> tuple[Array, Array]:
        """Its model's vertices in the world, and their triangles, in enough detail for that scale."""
        asset = self._selector.asset(actor)
        model, (world_from_model, scale) = asset.look.model, placed(asset, actor)
        mesh = posed_mesh(model, level_of_detail(model, actor, pixels_per_metre), actor, scale[0])
        return transform_points(world_from_model, mesh.vertices * scale), mesh.triangles

    def draw(
        self,
        canvas: Canvas,
        actors: Sequence[tuple[int, ActorState]],
        *,
        gain: ArrayLike | Exposure = 1.0,
        black: float | None = None,
        as_recorded: bool = False,
        rough: bool = False,
    ) -> None:
        """Draw each actor with its instance number, filling its box.

        `black` is the darkest that anything is in the picture. `as_recorded` is for unedited actors: where no colour
        is wanted, their meshes stand for them.
        `rough` spends less detail on them, and does not smooth their edges.
        """
        only_shapes = rough or (as_recorded and canvas.rgb is None)
        wanted = []
        for instance, actor, pixels_per_metre in in_view(canvas, actors, margin=0.5):
            middle = transform_points(canvas.camera_from_world, actor.world_from_actor[:3, 3])
            if only_shapes or not _is_hidden(canvas, actor, middle[2]):
                exposure = np.full(3, gain.towards(middle) if isinstance(gain, Exposure) else gain, np.float32)
                looks = [(self._selector.asset(actor), 1.0)] if only_shapes else self._seen_as(canvas, actor)
                wanted.append(
                    [_Shown(instance, actor, asset, pixels_per_metre, exposure, black, share) for asset, share in looks]
                )
        if only_shapes:
            # Smoothed edges blend with what is behind them. Without them, near ones go first and save shading the rest.
            for (shown,) in wanted[::-1] if rough else wanted:
                self._draw_one(canvas, shown, None, as_recorded=as_recorded, rough=rough)
            return

        def prepared(looks: list[_Shown]) -> list[tuple[_Shown, Collage | None]]:
            least = _LEAST_FOR_UNEDITED if as_recorded else _LEAST_DETAIL * looks[0].actor.kind.is_vehicle
            return [(each, self._collage(canvas, each) if each.pixels_per_metre >= least else None) for each in looks]

        for (shown, collage), *fading in threaded(prepared, wanted):
            other = canvas.copy() if fading else canvas
            self._draw_one(canvas, shown, collage, as_recorded=as_recorded)
            # Depth and labels are those of the stronger look.
            for faint, its_collage in fading if canvas.rgb is not None else ():
                self._draw_one(other, faint, its_collage, as_recorded=as_recorded)
                cv2.addWeighted(canvas.planes[2], shown.share, other.planes[2], faint.share, 0, canvas.rgb)

    def _seen_as(self, canvas: Canvas, actor: ActorState) -> list[tuple[Asset, float]]:
        """Its own looks, and for a side of a borrowed vehicle that no camera saw a stand-in's, with their shares."""
        asset = self._selector.asset(actor)
        if not asset.stand_ins:
            return [(asset, 1.0)]
        eye = np.linalg.solve(actor.world_from_actor, canvas.world_from_camera[:, 3])[:3] - (0, 0, actor.size[2] / 2)
        own = asset.gap(eye)
        if own < _STAND_IN_GAPS[0]:
            return [(asset, 1.0)]
        other = min(asset.stand_ins(), key=lambda each: each.gap(eye), default=asset)
        share = float(np.interp(min(own, own - other.gap(eye) + 0.25), _STAND_IN_GAPS, (0, 1)))
        return sorted([each for each in ((asset, 1 - share), (other, share)) if each[1]], key=lambda each: -each[1])

    def _collage(self, canvas: Canvas, shown: _Shown) -> Collage | None:
        """None if no photograph shows it from there."""
        actor, asset = shown.actor, shown.asset
        if asset.source is None or asset.recorded is None:
            return None
        world_from_model, scale = placed(asset, actor)
        if not asset.entry:
            scale = np.full(3, actor.size[2] / asset.recorded.size[2])
        album = self._album(asset.source)
        return collage_of(canvas, window_of(canvas, actor), actor, asset, album, world_from_model * [*scale, 1])

    def _draw_one(
        self, canvas: Canvas, shown: _Shown, collage: Collage | None, *, as_recorded: bool, rough: bool = False
    ) -> None:
        actor, asset = shown.actor, shown.asset
        if collage is None:
            self._draw_mesh(canvas, shown, as_recorded=as_recorded, rough=rough)
        else:
            blur = 0 if canvas.rgb is None else self.camera_look.blur * canvas.camera.fx
            mesh = partial(self._draw_mesh, canvas, shown, beneath=True)
            collage.draw(canvas, shown.instance, partial(self._tone, shown), blur, mesh)
        if actor.lights and actor.kind.has_lights and canvas.rgb is not None:
            for kind, lamp in self._lamps(asset.look.model):
                if kind & actor.lights:
                    draw_lamp(canvas, kind, lamp, *placed(asset, actor))

    def _tone(self, shown: _Shown, view: View) -> Array:
        """The gains and offsets that take a photograph's colours to the actor's new light and camera."""
        source, recorded = shown.asset.source, shown.asset.recorded
        assert source and recorded
        album = self._album(source)
        then = self._daylight_in(recorded, view) if source.scene is self._scene else self._daylight.usual
        now = shown.exposure * self._selector.light.levels[1] * self._daylight.on(shown.actor)
        gain = now / (album.gain(recorded, view) * source.light.levels[1] * then)
        if shown.black is None:
            return np.array([gain, 0 * gain])
        # Black goes to black, while a middle grey keeps that gain.
        grey, black = _MIDDLE_GREY * float(view.gain.mean()), album.black(view)
        lift = np.clip((shown.black - black * gain) / max(grey - black, 20), -0.4 * gain, 0.4 * gain)
        return np.array([gain - lift, lift * grey])

    def _draw_mesh(
        self,
        canvas: Canvas,
        shown: _Shown,
        *,
        as_recorded: bool = False,
        rough: bool = False,
        beneath: bool = False,
        inset: float = 0.0,
    ) -> None:
        (instance, actor, asset, pixels_per_metre, exposure, *_), light = shown, self._selector.light
        # Finding the sun takes a while, and depth alone does not need it.
        mirrored = np.zeros((1, 1), np.uint32) if canvas.rgb is None else self._mirrored
        lighting = Lighting(light.levels * exposure, exposure, light.leaning, mirrored.ravel(), len(mirrored))
        model = asset.look.model if canvas.rgb is None else asset.look.painted
        world_from_model, scale = placed(asset, actor)
        if inset:
            scale = scale * (1 - np.divide((2 * inset, 2 * inset, inset), model.size))
        mesh = level_of_detail(model, actor, pixels_per_metre * (0.25 if rough else 1))
        posed = posed_mesh(model, mesh, actor, scale[0])
        rolls = actor.kind.is_vehicle and not as_recorded and (actor.speed or actor.travelled or actor.steering)
        if rolls and mesh is model.levels[0] and (rolling := self._rolling(model)):
            model, mesh = rolling.model, rolling.model.levels[0]
            moved = rolling.posed(math.copysign(actor.travelled, actor.speed) / scale[0], actor.steering)
            posed = PosedMesh(*moved, mesh.triangles, mesh.uv, mesh.charts)
        length, width, height = actor.size
        pixels = pixels_per_metre**2 * height * (length + width) / 2
        grid = 1 if canvas.rgb is None or rough else 4 if pixels < _FINELY_SMOOTHED_PIXELS and not beneath else 2
        in_street = canvas.rgb is not None and not as_recorded
        draw_rows = partial(
            draw_mesh,
            DrawTarget(canvas.projector(), *canvas.planes, int(instance), grid=grid),
            posed,
            MeshPlacement(canvas.camera_from_world @ world_from_model, world_from_model, scale),
            Material(*model.texture, asset.look.tints, model.photographed),
            self._lit_where_it_stands(lighting, asset, actor) if in_street else lighting,
        )
        if pixels > _THREADED_PIXELS:
            in_bands(draw_rows, canvas.camera.height)
        else:
            draw_rows(0, canvas.camera.height)
        if in_street and not rough:
            look, window = self.camera_look, window_of(canvas, actor)
            black = look.black * exposure if shown.black is None else np.full(3, shown.black)
            look.lift(canvas, window, instance, black, photographed=model.photographed)
            if not beneath:
                look.apply(canvas, window, instance, outline_only=model.photographed)

    def _lit_where_it_stands(self, lighting: Lighting, asset: Asset, actor: ActorState) -> Lighting:
        share, leaning = self._daylight.on(actor), lighting.leaning
        if asset.look.model.photographed:
            share = share / self._daylight.in_photographs(asset.recorded)
        if self.sun:
            leaning = leaning + self._daylight.sunshine(actor) * (_SUN_LEANING * self.sun.direction - leaning)
        # A photograph is lit by the ratio of these levels to themselves, so only its exposure can dim it.
        exposure = lighting.exposure * (share if asset.look.model.photographed else 1)
        return lighting._replace(
            levels=(lighting.levels * share).astype(np.float32),
            exposure=exposure.astype(np.float32),
            leaning=leaning.astype(np.float32),
        )

    def draw_shadows(
        self, canvas: Canvas, actors: Sequence[ActorState], *, gain: ArrayLike = 1.0, black: float = 0.0
    ) -> None:
        """Darken the ground that the canvas holds, under each actor and away from the sun. Call it before `draw`."""
        if not actors or canvas.rgb is None:
            return
        numbered, exposure = list(enumerate(actors)), float(np.mean(np.asarray(gain)))
        shadows = Shadows(canvas, self.sun, exposure, self._under_vehicles, black)
        if sun := self.sun:
            longest = max(actor.size[2] for actor in actors) / sun.direction[2]
            for _, actor, pixels_per_metre in in_view(canvas, numbered, margin=longest):
                if pixels_per_metre >= _LEAST_DETAIL:
                    shadows.cast(actor, *self.shape(actor, min(pixels_per_metre / 8, 20)))
        for _, actor, _ in in_view(canvas, numbered, margin=3.0):
            shadows.add_under(actor)
        shadows.draw(self.camera_look.blur * canvas.camera.fx)

    def draw_points(
        self, canvas: Canvas, actors: Sequence[tuple[int, ActorState]], *, time: float, completion: bool = True
    ) -> None:
        """The paper's pseudo-image: recorded points in their colours, and completed surfaces in black."""
        shown = [(*each, self._scene.is_unedited(each[1], time)) for each in in_view(canvas, actors, margin=0.5)]
        # Black points close enough to leave no holes are a black surface, which lies just under the recorded points.
        if completed := [each for each in shown if completion and self._selector.asset(each[1]).entry]:
            before = canvas.inverse_depth.copy()
            for instance, actor, pixels_per_metre, unedited in completed:
                black = _Shown(instance, actor, self._selector.asset(actor), pixels_per_metre, np.ones(3, np.float32))
                self._draw_mesh(replace(canvas, rgb=None), black, as_recorded=unedited, rough=True, inset=1.5 * VOXEL)
            if canvas.rgb is not None:
                cv2.copyTo(np.zeros_like(canvas.rgb), (canvas.inverse_depth > before).view(np.uint8), canvas.rgb)
        for instance, actor, pixels_per_metre, unedited in shown:
            asset = self._selector.asset(actor)
            recorded = asset.recorded
            # Recorded people can be shown only doing what they did, so edited ones are the jointed model's points.
            if recorded and not asset.entry and len(recorded.points) and (unedited or recorded.kind is Kind.OBSTACLE):
                scaled = actor.world_from_actor * [*np.divide(actor.size, recorded.size), 1]
                draw_points(canvas, recorded.points_at(time), scaled, instance)
                continue
            world_from_model, scale = placed(asset, actor)
            side = max(VOXEL if actor.kind.is_vehicle else VOXEL / 2, 2 / pixels_per_metre)
            share = min(1.5 * (VOXEL / side) ** 2, 1)
            points = self._recorded(asset, share) if asset.entry else self._sampled(asset, actor, scale[0], share)
            draw_points(canvas, points, world_from_model * [*scale, 1], instance, side * max(*scale, 1))

    def _recorded(self, asset: Asset, share: float) -> Array:
        """An even share of a vehicle's own points, in its model's frame."""
        if asset not in self._clouds:
            assert asset.recorded and asset.entry
            cloud = asset.recorded.points[np.random.default_rng(0).permutation(len(asset.recorded.points))]
            cloud["xyz"] = transform_points(invert(asset.entry.label_from_model), cloud["xyz"])
            self._clouds[asset] = cloud
        return self._clouds[asset][: int(len(self._clouds[asset]) * share) + 50]

    def _sampled(self, asset: Asset, actor: ActorState, scale: float, share: float) -> Array:
        model, mesh = asset.look.painted, asset.look.model.levels[0]
        faces, weights = model.samples
        if asset not in self._clouds:
            colours = model.colours_at(faces, weights) * asset.look.tints[mesh.charts[faces]]
            cloud = np.ones(len(faces), CLOUD_POINT)
            cloud["xyz"] = model.on_surface(mesh.vertices[-1], len(faces))
            cloud["rgb"] = np.minimum(
                colours * self._selector.light.on(mesh.normals[-1][mesh.triangles[faces, 0]]), 255
            )
            self._clouds[asset] = cloud
        points = self._clouds[asset][: int(len(faces) * share) + 50]
        if model.cycle:
            points = points.copy()
            points["xyz"] = model.on_surface(posed_mesh(model, mesh, actor, scale).vertices, len(points))
        return points


def _is_hidden(canvas: Canvas, actor: ActorState, depth: float) -> bool:
    farthest = canvas.inverse_depth[window_of(canvas, actor)].min(initial=1e6)
    return bool(farthest * max(depth - max(actor.size), 1e-3) > 1)

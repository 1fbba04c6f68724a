"""The cut-outs of a scene's actors, each made when it is first drawn."""

from functools import lru_cache

import cv2
import numpy as np

from reindrive_scene.assets.repaint import recoloured
from reindrive_scene.assets.selector import SceneAssets
from reindrive_scene.geometry import Array, invert
from reindrive_scene.render.bodies import recorded_placement
from reindrive_scene.render.camera_look import black_of
from reindrive_scene.render.cutouts.cutout import Cutout
from reindrive_scene.render.cutouts.figures import cut_out_figure
from reindrive_scene.render.cutouts.vehicles import cut_out_vehicle, with_lamps_off
from reindrive_scene.render.sources import exposure_of
from reindrive_scene.state import Rgb
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import View

_CACHED_CUTOUTS, _CACHED_IMAGES = 256, 12


class Album:
    def __init__(self, assets: SceneAssets) -> None:
        self._assets, self._scene = assets, assets.scene
        self.cutout = lru_cache(_CACHED_CUTOUTS)(self._cutout)
        self.altered = lru_cache(_CACHED_CUTOUTS)(self._altered)
        self.gain = lru_cache(_CACHED_CUTOUTS)(self._gain)
        self.black = lru_cache(_CACHED_CUTOUTS)(lambda view: black_of(self._image(view)))
        self._image = lru_cache(_CACHED_IMAGES)(View.image)

    def cuts_out_well(self, actor: RecordedActor) -> bool:
        """Whether a person can be told from the street, head to foot, in most of their photographs."""
        views = self._assets.photographs(actor.id).views
        found = [self.cutout(actor, view) is not None for view in views[:: len(views) // 8 + 1]]
        return sum(found) >= max(len(found) / 2, 1)

    def _gain(self, actor: RecordedActor, view: View) -> Array:
        """The view's exposure, where it shows the actor."""
        if (model := self._scene.gaussians) is None:
            return view.gain
        exposure = exposure_of(view.gain, view.camera, model.vignettes[self._scene.cameras.index(view.camera)])
        return exposure.towards((invert(view.world_from_camera) @ actor.pose_at(view.time))[:3, 3])

    def _altered(self, actor: RecordedActor, view: View, colour: Rgb | None, is_borrowed: bool) -> Cutout | None:
        """A borrowed vehicle does not brake when the recorded one did."""
        cutout = self.cutout(actor, view)
        if cutout and is_borrowed and actor.kind.is_vehicle:
            cutout = with_lamps_off(cutout, float(np.mean(self._assets.light.levels[1] * self.gain(actor, view))))
        if cutout and colour is not None:
            cutout = self._repainted(cutout, actor, view, colour)
        return cutout

    def _cutout(self, actor: RecordedActor, view: View) -> Cutout | None:
        assets, model = self._assets, self._scene.gaussians
        if entry := assets.entries.get(actor.id):
            return cut_out_vehicle(view, self._image(view), actor, entry.label_from_model, assets.paintwork(actor.id))
        if model is None:
            return None
        return cut_out_figure(view, self._image(view), actor, model, recorded_placement(self._scene, model, view))

    def _repainted(self, cutout: Cutout, actor: RecordedActor, view: View, colour: Rgb) -> Cutout:
        white = (self._assets.light.levels[1] * self.gain(actor, view)).astype(np.float32)
        # No paint is darker than the camera's flare.
        flare = np.minimum(cutout.pixels[..., :3], np.float32(self.black(view)))
        bare, paintable = (
            (cutout.pixels[..., :3] - flare) / white,
            cv2.resize(cutout.paintable(), cutout.pixels.shape[1::-1]),
        )
        if actor.id in self._assets.entries:
            own = self._assets.paintwork(actor.id).colour
            paint = np.maximum(own - self.black(view) / white, 0.7 * own)
        else:
            paint = np.median(np.vstack([bare[paintable * cutout.pixels[..., 3] > 200], [(128, 128, 128)]]), axis=0)
        return cutout.with_colours(recoloured(bare, paint, colour, paintable) * white + flare)

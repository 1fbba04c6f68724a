"""The grain of a scene's road, for ground that no camera saw."""

from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.geometry import Array, Pose, invert, pose, transform_points
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.holes import fill_unknown
from reindrive_scene.render.projection import project_points
from reindrive_scene.scene import Scene
from reindrive_scene.views import View

_CELL, _CELLS = 0.02, 128
_AHEAD = 5.5, 7.0, 9.0, 12.0
"""Metres from a camera at which a patch of road is looked for. The nearest that is in plain view serves."""
_VIEWS = 5
_BANDS = (0.0, 2.0, 6.0, 30.0)
"""The blurs, in cells, between which each band of the grain lies."""
_FEATHER = 5


@dataclass(frozen=True, eq=False)
class RoadSurface:
    grain: Array
    """(N, N, bands): by what share of its brightness a patch of road differs from its surroundings, fine to coarse."""
    patch_from_world: Pose

    @classmethod
    def of(cls, scene: Scene) -> "RoadSurface":
        views = [view for view in scene.views if view.camera.name == scene.cameras[0].name] or scene.views
        found = [patch for view in views[:: len(views) // _VIEWS + 1] if (patch := _patch(scene, view))]
        # Markings and shadows are coarser than asphalt.
        plain = cls(np.zeros((2, 2, len(_BANDS) - 1), np.float32), np.eye(4))
        return min(
            found, key=lambda patch: patch.grain[..., -1].std() / (patch.grain[..., 0].std() + 1e-3), default=plain
        )

    def pave(self, canvas: Canvas, wanted: Array, unseen: Array, shaded: Array | None, classes: Array) -> None:
        """Colour the `wanted` pixels from ground that is neither `unseen` nor `shaded`. The grain stays put."""
        assert canvas.rgb is not None
        square = np.ones((_FEATHER, _FEATHER), np.uint8)
        is_ground = classes == classes.flat[wanted.argmax()]
        rim = cv2.dilate(unseen.view(np.uint8), square).view(bool) & is_ground
        left, top, width, height = cv2.boundingRect(cv2.dilate(wanted.view(np.uint8), square))
        window = np.s_[top : top + height, left : left + width]
        smooth = fill_unknown(
            canvas.rgb, rim if shaded is None else rim | (shaded & is_ground), classes, canvas.camera
        )[window]
        depth = 1 / np.maximum(canvas.inverse_depth[window], np.float32(0.005))
        rays = canvas.camera.rays[:, *window]
        points = cv2.merge([rays[0] * depth, rays[1] * depth, depth])
        cells = cv2.transform(points, (self.patch_from_world @ canvas.world_from_camera)[:2] / _CELL)
        bands = cv2.split(
            cv2.remap(self.grain, cells % np.float32(2 * _CELLS), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        )
        # A band that is finer than the pixels would sparkle.
        footprint = depth * np.sqrt(depth / np.float32(1.6)) / np.float32(canvas.camera.fx * _CELL)
        grain = sum(
            band * np.minimum(np.float32(blur) / footprint, 1) for band, blur in zip(bands, _BANDS[1:], strict=True)
        )
        # Burnt-out road shows none.
        gain = 1 + grain * np.minimum((255 - smooth[..., 1]) / np.float32(25), 1)
        share = (
            np.maximum(cv2.blur(wanted[window].astype(np.float32), square.shape) * 1.6, wanted[window]).clip(0, 1)
            * rim[window]
        )
        paved = cv2.multiply(smooth, cv2.merge([gain] * 3), dtype=cv2.CV_8U)
        canvas.rgb[window] = cv2.blendLinear(paved, canvas.rgb[window], share, 1 - share)


def _patch(scene: Scene, view: View) -> RoadSurface | None:
    """The road just ahead of a view, from above."""
    forward, (x, y, _) = view.world_from_camera[:3, 2], view.world_from_camera[:3, 3]
    cells = np.dstack([*np.meshgrid(*[np.arange(_CELLS) * _CELL] * 2), np.zeros((_CELLS, _CELLS))]).reshape(-1, 3)
    for ahead in _AHEAD:
        world_from_patch = pose(x, y, yaw=np.arctan2(forward[1], forward[0])) @ pose(ahead, -_CELL * _CELLS / 2)
        points = transform_points(world_from_patch, cells)
        points[:, 2] = scene.ground.height(points[:, :2])
        u, v, inverse_depth = project_points(view.projector(view.map_camera), points)
        rows, columns = view.owners.shape
        inside = min(u.min(), v.min(), inverse_depth.min()) > 0 and u.max() < columns - 1 and v.max() < rows - 1
        if inside and not view.owners[v.astype(int), u.astype(int)].any():
            pixels = project_points(view.projector(view.camera), points).reshape(3, _CELLS, _CELLS)
            grey = cv2.remap(cv2.cvtColor(view.image(), cv2.COLOR_RGB2GRAY), pixels[0], pixels[1], cv2.INTER_LINEAR)
            level = np.log(grey + np.float32(8))
            blurred = [cv2.GaussianBlur(level, (0, 0), blur) if blur else level for blur in _BANDS]
            grain = -np.diff(np.dstack(blurred), axis=2)
            most = 3.5 * np.median(np.abs(grain), axis=(0, 1))
            return RoadSurface(np.clip(grain, -most, most), invert(world_from_patch))
    return None

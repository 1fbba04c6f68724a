"""One recorded image of a vehicle, with the fitted body lined up on the vehicle's outline in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from reindrive_scene.assets.hull import ROUNDNESS, Hull
from reindrive_scene.assets.mesh import Mesh
from reindrive_scene.build.vehicles.sightings import Sighting
from reindrive_scene.geometry import Array, invert, pose
from reindrive_scene.render.cutouts.lining_up import CLOCK_ERROR, colour_odds, line_up
from reindrive_scene.render.outlines import lifted
from reindrive_scene.render.projection import project_points
from reindrive_scene.tracks import RecordedActor


@dataclass(frozen=True, eq=False)
class Photo:
    image: Array
    gain: Array
    projector: Array
    """From the hull to the image, before `image_from_projected`."""
    image_from_projected: Array
    window_from_projected: Array
    """Both are a scale and an offset for each of u and v. The window is the grid of the two maps."""
    inverse_depth: Array
    trust: Array
    """From 0 to 1: the pixel shows this vehicle."""
    eye: Array
    focal: float
    wholeness: float
    half_size: tuple[float, float]
    slide: float
    """Metres that the body was moved forwards to line it up."""
    off_centre: float = 0.0
    """Metres to the left at which the middle of the nearer end shows."""

    def look(self, points: Array, normals: Array) -> tuple[Array, Array, Array, Array]:
        """For a grid of surface points: their places in the image, trust, pixels to a metre, and how they face it."""
        if self.off_centre:
            x, y = points[..., 0] * np.sign(self.eye[0]), points[..., 1] / self.half_size[1]
            points = points.copy()
            points[..., 1] += self.off_centre * (1 - y * y) * np.clip(x / self.half_size[0] * 4 - 1, 0, 1)
        u, v, inverse_depth = project_points(self.projector, points.reshape(-1, 3)).reshape(3, *points.shape[:2])
        in_window = _mapped(self.window_from_projected, u, v)
        trust = cv2.remap(self.trust, in_window, None, cv2.INTER_LINEAR)
        foremost = cv2.remap(self.inverse_depth, in_window, None, cv2.INTER_NEAREST)
        trust *= (inverse_depth > 0) & (foremost - inverse_depth < 0.15 * inverse_depth * foremost)
        towards = self.eye - points
        facing = np.einsum("hwk,hwk->hw", towards, normals) / np.sqrt(np.einsum("hwk,hwk->hw", towards, towards))
        return _mapped(self.image_from_projected, u, v), trust, self.focal * inverse_depth, np.maximum(facing, 0)


def _mapped(mapping: Array, u: Array, v: Array) -> Array:
    (su, du), (sv, dv) = mapping.tolist()
    return cv2.merge([u * su + du, v * sv + dv])


def photos_of(sightings: Sequence[Sighting], actor: RecordedActor, hull: Hull) -> list[Photo]:
    """In the order given. A label's lag shows best from the side, so the others start from what that view finds."""

    def side_on(sighting: Sighting) -> float:
        x, y, _ = (invert(sighting.world_from_hull) @ sighting.view.world_from_camera)[:3, 3]
        return float(np.arctan2(abs(y), abs(x)))

    mesh, photos, lag = hull.mesh(1), {}, None
    for sighting in sorted(sightings, key=side_on, reverse=True):
        ahead = sighting.world_from_hull @ pose((lag or 0) * sighting.speed)
        photos[sighting] = photo = photo_of(replace(sighting, world_from_hull=ahead), actor, hull, mesh)
        if lag is None and photo and abs(sighting.speed) > 2:
            lag = float(np.clip(photo.slide / sighting.speed, -CLOCK_ERROR, CLOCK_ERROR))
    return [photo for sighting in sightings if (photo := photos[sighting])]


def photo_of(sighting: Sighting, actor: RecordedActor, hull: Hull, mesh: Mesh) -> Photo | None:
    view = sighting.view
    lined = line_up(view, view.image(), actor, sighting.world_from_hull, mesh, speed=sighting.speed, twice=True)
    if lined is None:
        return None
    inverse_depth, clear, metre, slide = lined.inverse_depth, lined.clear, lined.metre, lined.slide
    body = inverse_depth > 0
    inwards = cv2.distanceTransform(body.view(np.uint8), cv2.DIST_L2, 3) / metre
    blur = 1 / lined.detail
    doubt = np.clip(-cv2.GaussianBlur(colour_odds(lined.small, body, metre, 0.1), (0, 0), 1) * 2.5, 0, 1)
    trust = np.clip((inwards - 0.015 - blur - 0.16 * doubt) / 0.03, 0, 1)
    open_view = cv2.copyMakeBorder((clear | ~body).view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    trust *= np.clip((cv2.distanceTransform(open_view, cv2.DIST_L2, 3)[1:-1, 1:-1] / metre - 0.06) / 0.1, 0, 1)
    photo = Photo(
        image=lined.image,
        gain=view.gain,
        projector=lined.projector,
        image_from_projected=lined.image_from_projected,
        window_from_projected=lined.window_from_projected,
        inverse_depth=cv2.erode(np.where(body, inverse_depth, np.float32(np.inf)), np.ones((3, 3), np.uint8)).clip(
            0, 10
        ),
        trust=trust * cv2.GaussianBlur(trust, (0, 0), 0.03 * metre),
        eye=(invert(sighting.world_from_hull @ pose(slide)) @ view.world_from_camera)[:3, 3].astype(np.float32),
        focal=view.camera.fx,
        wholeness=sighting.wholeness,
        slide=slide,
        half_size=(hull.size[0] / 2, hull.size[1] / 2),
    )
    return _centred(photo, hull)


def _centred(photo: Photo, hull: Hull) -> Photo:
    """With the nearer end shifted across until its plate and badge are in the middle."""
    end = int(np.sign(photo.eye[0]))
    ahead, aside = abs(photo.eye[0]) - photo.half_size[0], abs(photo.eye[1])
    if ahead <= 0.3 * aside:
        return photo
    step, window = 0.02, 20
    # Seen at a slant, an error in the end's depth shows as a larger one across it.
    reach = int(min(0.12 + 0.12 * aside / ahead, 0.34) / step)
    y, z = np.meshgrid(np.arange(-reach - window, reach + window + 1) * step, np.linspace(0.24, 0.7, 32) * hull.size[2])
    share = np.minimum(np.abs(y) / np.interp(z, hull.heights, hull.half_width), 1)
    inwards = hull.style.rounding[end > 0] * (1 - (1 - share**ROUNDNESS) ** (1 / ROUNDNESS))
    x = np.interp(z, hull.heights, hull.front if end > 0 else hull.rear) - end * inwards
    points = np.dstack([x, y, z]).astype(np.float32)
    at, trust, _, _ = photo.look(points, points)
    seen = cv2.remap(cv2.blur(lifted(photo.image), (3, 3)), at, None, cv2.INTER_LINEAR).astype(np.float32)
    slopes = np.gradient(cv2.GaussianBlur(seen, (0, 0), 2.5, sigmaY=0.8), axis=1) * trust[..., None]
    spans = np.lib.stride_tricks.sliding_window_view(np.tanh(slopes / 4), 2 * window + 1, axis=1)
    symmetry = -np.sum(spans * spans[..., ::-1], axis=(0, 2, 3)) / (np.sum(spans * spans, axis=(0, 2, 3)) + 20)
    symmetry -= 0.15 * np.linspace(-1, 1, 2 * reach + 1) ** 2
    return replace(photo, off_centre=float(symmetry.argmax() - reach) * step) if symmetry.max() > 0.15 else photo

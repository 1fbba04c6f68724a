"""One recorded image of a vehicle, with the fitted body lined up on the vehicle's outline in it.

Labels, clocks and calibration each put a body some centimetres off, and a fast one up to half a metre along its way.
"""

import itertools
from dataclasses import dataclass, replace

import cv2
import numpy as np

from reindrive_scene.actors.hull import ROUNDNESS, Hull
from reindrive_scene.actors.mesh import Mesh
from reindrive_scene.actors.sightings import Sighting, unhidden
from reindrive_scene.canvas import rasterize
from reindrive_scene.geometry import Array, invert, pose
from reindrive_scene.projection import project_points
from reindrive_scene.tracks import RecordedActor

WORKING_DETAIL = 45.0
"""Pixels to a metre at which outlines are found."""
SURROUND = 0.9
CLOCK_ERROR = 0.06
_BINS = 12


@dataclass(frozen=True, eq=False)
class Photo:
    image: Array
    gain: Array
    projector: Array
    """From the hull to the image, before `image_from_projected`."""
    image_from_projected: Array
    window_from_projected: Array
    """Both are a scale and an offset for each of u and v. The window is the grid of the two maps."""
    nearness: Array
    trust: Array
    """From 0 to 1: the pixel shows this vehicle."""
    eye: Array
    focal: float
    wholeness: float
    half_size: tuple[float, float]
    off_centre: float = 0.0
    """Metres to the left at which the middle of the nearer end shows."""

    def look(self, points: Array, normals: Array) -> tuple[Array, Array, Array, Array]:
        """For a grid of surface points: their places in the image, trust, pixels to a metre, and how they face it."""
        if self.off_centre:
            x, y = points[..., 0] * np.sign(self.eye[0]), points[..., 1] / self.half_size[1]
            points = points.copy()
            points[..., 1] += self.off_centre * (1 - y * y) * np.clip(x / self.half_size[0] * 4 - 1, 0, 1)
        u, v, nearness = project_points(self.projector, points.reshape(-1, 3)).reshape(3, *points.shape[:2])
        in_window = _mapped(self.window_from_projected, u, v)
        trust = cv2.remap(self.trust, in_window, None, cv2.INTER_LINEAR)
        foremost = cv2.remap(self.nearness, in_window, None, cv2.INTER_NEAREST)
        trust *= (nearness > 0) & (foremost - nearness < 0.15 * nearness * foremost)
        towards = self.eye - points
        facing = np.einsum("hwk,hwk->hw", towards, normals) / np.sqrt(np.einsum("hwk,hwk->hw", towards, towards))
        return _mapped(self.image_from_projected, u, v), trust, self.focal * nearness, np.maximum(facing, 0)


def _mapped(mapping: Array, u: Array, v: Array) -> Array:
    (su, du), (sv, dv) = mapping.tolist()
    return cv2.merge([u * su + du, v * sv + dv])


def photo_of(sighting: Sighting, actor: RecordedActor, hull: Hull, mesh: Mesh) -> Photo | None:
    view, vertices = sighting.view, mesh.vertices[0]

    def projector(slide: float) -> Array:
        return view.projector(view.camera, sighting.world_from_hull @ pose(slide))

    projected = project_points(projector(0), vertices)
    ahead = projected[:, projected[2] > 0]
    if not ahead.size:
        return None
    detail = view.camera.fx * float(np.median(ahead[2]))
    limits = np.array([view.camera.width, view.camera.height])
    low = np.clip(ahead[:2].min(axis=1) - SURROUND * detail, 0, limits).astype(int)
    high = np.clip(ahead[:2].max(axis=1) + SURROUND * detail, 0, limits).astype(int)
    shape = np.rint((high - low) * min(WORKING_DETAIL / detail, 2)).astype(int)
    if shape.min() < 8:
        return None
    zoom = shape / (high - low)
    window = np.stack([zoom, (0.5 - low) * zoom - 0.5], axis=1)
    image = _without_fringes(view.image()[low[1] : high[1], low[0] : high[0]])
    small = cv2.resize(image, tuple(shape.tolist()), interpolation=cv2.INTER_AREA if zoom[0] < 1 else cv2.INTER_CUBIC)
    metre = detail * float(zoom[0])

    def placed(slide: float, mapping: Array, points: Array = vertices) -> Array:
        points = project_points(projector(slide), points)
        points[:2] = points[:2] * mapping[:, :1] + mapping[:, 1:]
        return points

    def cover(slide: float, mapping: Array) -> tuple[Array, Array, Array]:
        nearness, faces = np.zeros(small.shape[:2], np.float32), np.zeros(small.shape[:2], np.int32)
        rasterize(placed(slide, mapping), mesh.triangles, nearness, faces)
        rows, columns = np.indices(nearness.shape)
        across, down = view.map_camera.width / limits[0], view.map_camera.height / limits[1]
        u, v = ((columns + 0.5) / zoom[0] + low[0]) * across - 0.5, ((rows + 0.5) / zoom[1] + low[1]) * down - 0.5
        near = cv2.dilate(nearness, np.ones((15, 15), np.uint8))
        hidden = ~unhidden(view, actor, u, v, near) & (near > 0)
        # Whatever really stands in front goes on past the outline. The rest is wrong depth on glass and paint.
        count, blobs = cv2.connectedComponents(hidden.view(np.uint8))
        real = (
            np.bincount(blobs[hidden & (cv2.dilate(nearness, np.ones((11, 11), np.uint8)) == 0)], minlength=count) > 0
        )
        return nearness, faces, ~real[blobs]

    slide, mapping = 0.0, window
    reach = 0.1 + CLOCK_ERROR * abs(sighting.speed)
    for _ in range(2):
        nearness, faces, clear = cover(slide, mapping)
        odds = _odds(small, nearness > 0, metre)
        outline = _outline(nearness > 0, clear)
        if outline is None:
            break
        pixels, normals = outline
        # Each point of the outline moves as the vertex nearest it does.
        anchors = vertices[mesh.triangles[faces[pixels[:, 1], pixels[:, 0]], 0]]
        # Beneath the sills a shadow hides the outline.
        weights = np.where((anchors[:, 2] < 0.45) & (normals[:, 1] > 0.5), 0.15, 1.0)
        drift = (placed(slide + 0.1, mapping, anchors) - placed(slide, mapping, anchors))[:2].T * 10
        step, stretch, shift = _line_up(small, odds, pixels, normals, weights, drift, reach, metre)
        slide += step
        mapping = np.stack([mapping[:, 0] * stretch, mapping[:, 1] * stretch + shift], axis=1)
        reach = 0.1
    nearness, _, clear = cover(slide, mapping)
    body = nearness > 0
    inwards = cv2.distanceTransform(body.view(np.uint8), cv2.DIST_L2, 3) / metre
    blur = 1 / detail
    doubt = np.clip(-cv2.GaussianBlur(_odds(small, body, metre), (0, 0), 1) * 2.5, 0, 1)
    trust = np.clip((inwards - 0.015 - blur - 0.16 * doubt) / 0.03, 0, 1)
    open_view = cv2.copyMakeBorder((clear | ~body).view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    trust *= np.clip((cv2.distanceTransform(open_view, cv2.DIST_L2, 3)[1:-1, 1:-1] / metre - 0.06) / 0.1, 0, 1)
    photo = Photo(
        image=image,
        gain=view.gain,
        projector=projector(slide),
        image_from_projected=np.stack([mapping[:, 0] / zoom, (mapping[:, 1] + 0.5) / zoom - 0.5], axis=1),
        window_from_projected=mapping,
        nearness=cv2.erode(np.where(body, nearness, np.float32(np.inf)), np.ones((3, 3), np.uint8)).clip(0, 10),
        trust=trust * cv2.GaussianBlur(trust, (0, 0), 0.03 * metre),
        eye=(invert(sighting.world_from_hull @ pose(slide)) @ view.world_from_camera)[:3, 3].astype(np.float32),
        focal=view.camera.fx,
        wholeness=sighting.wholeness,
        half_size=(hull.size[0] / 2, hull.size[1] / 2),
    )
    return _centred(photo, hull)


def _centred(photo: Photo, hull: Hull) -> Photo:
    """With the nearer end shifted across until its lamps, plate and badge are symmetric."""
    end = float(np.sign(photo.eye[0]))
    if abs(photo.eye[0]) - photo.half_size[0] < 0.8 * abs(photo.eye[1]):
        return photo
    y, z = np.meshgrid(np.linspace(-0.85, 0.85, 49), np.linspace(0.28, 0.72, 24) * hull.size[2])
    inwards = hull.style.rounding[end > 0] * (1 - (1 - np.abs(y) ** ROUNDNESS) ** (1 / ROUNDNESS))
    x = np.interp(z, hull.heights, hull.front if end > 0 else hull.rear) - end * inwards
    points = np.dstack([x, y * np.interp(z, hull.heights, hull.half_width), z]).astype(np.float32)
    grey = cv2.GaussianBlur(cv2.cvtColor(_lifted(photo.image), cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 1)

    def symmetry(shifted: Photo) -> float:
        at, trust, _, _ = shifted.look(points, points)
        seen = cv2.remap(grey, at, None, cv2.INTER_LINEAR)
        marks = (seen - cv2.blur(seen, (11, 1))) * trust * trust[:, ::-1]
        return float(np.sum(marks * marks[:, ::-1]) / (np.sum(marks * marks) + 2000)) - 3 * shifted.off_centre**2

    best = max((replace(photo, off_centre=shift) for shift in np.linspace(-0.18, 0.18, 19).tolist()), key=symmetry)
    return best if symmetry(best) > 0.25 else photo


def _without_fringes(image: Array) -> Array:
    """The false colours that a sensor's mosaic leaves on glints would be magnified with the vehicle."""
    planes = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
    planes[..., 1:] = cv2.medianBlur(planes, 5)[..., 1:]
    return cv2.cvtColor(planes, cv2.COLOR_YCrCb2RGB)


def _odds(image: Array, body: Array, metre: float) -> Array:
    """From -1 for a colour found only around the vehicle to 1 for one found only on it."""
    inside = cv2.distanceTransform(body.view(np.uint8), cv2.DIST_L2, 3) > 0.12 * metre
    outside = cv2.distanceTransform((~body).view(np.uint8), cv2.DIST_L2, 3)
    light, red, blue = cv2.split(cv2.cvtColor(_lifted(image), cv2.COLOR_RGB2YCrCb).astype(np.int32))
    tones = [np.clip((plane - 128) // 5 + _BINS // 2, 0, _BINS - 1) for plane in (red, blue)]
    bins = (light // 16 * _BINS + tones[0]) * _BINS + tones[1]
    # What lies around it differs from place to place: white may be road beside the wheels, but paint on the roof.
    left, top, width, height = cv2.boundingRect(body.view(np.uint8))
    rows = np.clip((np.arange(body.shape[0]) - top) * 3 // max(height, 1), 0, 2)
    zones = rows[:, None] * 2 + (np.arange(body.shape[1]) > left + width / 2)
    around, count = (outside > 0.06 * metre) & (outside < 0.5 * metre), 16 * _BINS**2
    on = np.bincount(bins[inside], minlength=count) / max(inside.sum(), 1)
    off = np.bincount((zones * count + bins)[around], minlength=6 * count).reshape(6, count)
    on, off = on[bins], off[zones, bins] / np.maximum(off.sum(axis=1), 1)[zones]
    return ((on - off) / (on + off + 1e-3)).astype(np.float32)


def _lifted(image: Array) -> Array:
    """Shadows spread out, so that a dark car differs from a dark wall."""
    return cv2.LUT(image, (255 * np.linspace(0, 1, 256) ** 0.6).astype(np.uint8))


def _outline(body: Array, clear: Array) -> tuple[Array, Array] | None:
    """Pixels on the visible outline, and the outward direction at each."""
    contours, _ = cv2.findContours(body.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return None
    pixels = max(contours, key=len)[:, 0]
    along = np.roll(pixels, -3, axis=0) - np.roll(pixels, 3, axis=0)
    normals = along[:, ::-1] * (-1, 1) / np.maximum(np.hypot(*along.T), 1e-6)[:, None]
    keep = clear[pixels[:, 1], pixels[:, 0]] & ((pixels > 1) & (pixels < np.array(body.shape[::-1]) - 2)).all(axis=1)
    picks = np.flatnonzero(keep)[:: max(keep.sum() // 100, 1)]
    return (pixels[picks], normals[picks]) if len(picks) >= 20 else None


def _line_up(
    image: Array, odds: Array, pixels: Array, normals: Array, weights: Array, drift: Array, reach: float, metre: float
) -> tuple[float, Array, Array]:
    """The slide along the vehicle's way, and the stretch and shift of the picture, that put its outline on edges."""
    half = int((reach + 0.4) * metre)
    offsets = np.arange(-half, half + 1) + 0.5
    across = (pixels[:, None] + normals[:, None] * offsets[:, None]).astype(np.float32)
    colours, odds = (
        cv2.remap(plane, across, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
        for plane in (_lifted(image), odds)
    )
    contrast = np.linalg.norm(np.gradient(colours, axis=1), axis=2)
    inner_minus_outer = np.float32([1, 1, 1, 1, 0, -1, -1, -1, -1])[None] / 8
    evidence = contrast / (contrast + 1 + 2 * np.median(contrast)) + cv2.filter2D(odds, -1, inner_minus_outer)
    evidence = cv2.GaussianBlur(evidence, (5, 1), 0.8) * weights[:, None] / weights.sum()

    centre = pixels.mean(axis=0)
    # How far each point of the outline moves outwards for a unit of: slide, shift in u and v, stretch in u and v.
    moves = np.column_stack([np.sum(drift * normals, axis=1), normals, normals * (pixels - centre)])
    spreads = np.array([reach * 0.7, 0.09 * metre, 0.07 * metre, 0.03, 0.03])
    rows, best = np.arange(len(pixels)), np.zeros(5)
    coarse = itertools.product(np.linspace(-1.5, 1.5, 13), np.linspace(-2, 2, 11), np.linspace(-2, 2, 9), [0], [0])
    fine = np.array(list(itertools.product((-1, 0, 1), repeat=5)))
    for steps in (np.array(list(coarse)), fine * 0.5, fine * 0.5, fine * 0.2):
        trials = best + steps
        at = np.clip(np.rint((trials * spreads) @ moves.T).astype(np.intp) + half, 0, 2 * half)
        best = trials[np.argmax(evidence[rows, at].sum(axis=1) - 0.02 * np.sum(trials**2, axis=1))]
    slide, shift, stretch = np.split(best * spreads, [1, 3])
    return float(slide[0]), 1 + stretch, shift - stretch * centre

"""A vehicle's fitted body, lined up on the vehicle's outline in one recorded image.

Labels, clocks and calibration each put a body some centimetres off, and a fast one up to half a metre along its way.
"""

import functools
import itertools
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.assets.mesh import Mesh
from reindrive_scene.assets.photographs import unhidden
from reindrive_scene.geometry import Array, Pose, pose
from reindrive_scene.render.canvas import rasterize
from reindrive_scene.render.outlines import lifted
from reindrive_scene.render.projection import project_points
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import View

WORKING_DETAIL = 45.0
"""Pixels to a metre at which outlines are found."""
SURROUND = 0.8
CLOCK_ERROR = 0.09
"""Seconds. A spinning LiDAR meets a vehicle at any time in its sweep."""
_BINS = 12


@dataclass(frozen=True, eq=False)
class LinedUp:
    image: Array
    """The part of the photograph round the vehicle."""
    detail: float
    """Its pixels to a metre."""
    small: Array
    """The same part on the grid of the maps below, which is called the window."""
    metre: float
    projector: Array
    """From the hull to the image, before one of the next two."""
    image_from_projected: Array
    window_from_projected: Array
    """Both are a scale and an offset for each of u and v."""
    inverse_depth: Array
    faces: Array
    clear: Array
    """Nothing stands in front."""
    slide: float
    """Metres that the body was moved forwards."""


def line_up(
    view: View, photograph: Array, actor: RecordedActor, world_from_hull: Pose, mesh: Mesh, *, speed: float, twice: bool
) -> LinedUp | None:
    """None if too little of the vehicle is in the picture."""
    vertices = mesh.vertices[0]
    length = float(np.ptp(vertices[:, 0]))

    def projector(slide: Array) -> Array:
        """With the rear and the front each slid forwards."""
        slid = pose(slide.mean())
        slid[0, 0] += (slide[1] - slide[0]) / length
        return view.projector(view.camera, world_from_hull @ slid)

    slide = np.zeros(2)
    projected = project_points(projector(slide), vertices)
    ahead = projected[:, projected[2] > 0]
    if not ahead.size:
        return None
    detail = view.camera.fx * float(np.median(ahead[2]))
    limits = np.array([view.camera.width, view.camera.height])
    reach = min(0.1 + CLOCK_ERROR * abs(speed), 2.0)
    surround = np.array([SURROUND + reach, SURROUND]) * detail
    low = np.clip(ahead[:2].min(axis=1) - surround, 0, limits).astype(int)
    high = np.clip(ahead[:2].max(axis=1) + surround, 0, limits).astype(int)
    shape = np.rint((high - low) * min(WORKING_DETAIL / detail, 2)).astype(int)
    if shape.min() < 8:
        return None
    zoom = shape / (high - low)
    window = np.stack([zoom, (0.5 - low) * zoom - 0.5], axis=1)
    image = _without_fringes(photograph[low[1] : high[1], low[0] : high[0]])
    small = cv2.resize(image, tuple(shape.tolist()), interpolation=cv2.INTER_AREA if zoom[0] < 1 else cv2.INTER_CUBIC)
    metre = detail * float(zoom[0])

    def placed(slide: Array, mapping: Array, points: Array = vertices) -> Array:
        points = project_points(projector(slide), points)
        points[:2] = points[:2] * mapping[:, :1] + mapping[:, 1:]
        return points

    def cover(slide: Array, mapping: Array) -> tuple[Array, Array, Array]:
        inverse_depth, faces = np.zeros(small.shape[:2], np.float32), np.zeros(small.shape[:2], np.int32)
        rasterize(placed(slide, mapping), mesh.triangles, inverse_depth, faces)
        rows, columns = np.indices(inverse_depth.shape)
        across, down = view.map_camera.width / limits[0], view.map_camera.height / limits[1]
        u, v = ((columns + 0.5) / zoom[0] + low[0]) * across - 0.5, ((rows + 0.5) / zoom[1] + low[1]) * down - 0.5
        near = cv2.dilate(inverse_depth, np.ones((15, 15), np.uint8))
        hidden = ~unhidden(view, actor, u, v, near) & (near > 0)
        # Whatever really stands in front goes on past the outline. The rest is wrong depth on glass and paint.
        count, blobs = cv2.connectedComponents(hidden.view(np.uint8))
        real = (
            np.bincount(blobs[hidden & (cv2.dilate(inverse_depth, np.ones((11, 11), np.uint8)) == 0)], minlength=count)
            > 0
        )
        return inverse_depth, faces, ~real[blobs]

    mapping = window
    for slack in (reach, 0.1)[: 1 + twice]:
        inverse_depth, faces, clear = cover(slide, mapping)
        odds = colour_odds(small, inverse_depth > 0, metre, slack)
        outline = _outline(inverse_depth > 0, clear)
        if outline is None:
            break
        pixels, normals = outline
        # Each point of the outline moves as the vertex nearest it does.
        anchors = vertices[mesh.triangles[faces[pixels[:, 1], pixels[:, 0]], 0]]
        # Beneath the sills a shadow hides the outline.
        weights = np.where((anchors[:, 2] < 0.45) & (normals[:, 1] > 0.5), 0.15, 1.0)
        drift = (placed(slide + 0.1, mapping, anchors) - placed(slide, mapping, anchors))[:2].T * 10
        forward = np.clip(anchors[:, 0] / length + 0.5, 0, 1)
        step, stretch, shift = _best_fit(
            edge_evidence(small, odds, pixels, normals, slack, metre) * (weights / weights.sum())[:, None],
            pixels,
            normals,
            np.sum(drift * normals, axis=1),
            forward,
            slack,
            metre,
        )
        slide = slide + step
        mapping = np.stack([mapping[:, 0] * stretch, mapping[:, 1] * stretch + shift], axis=1)
    inverse_depth, faces, clear = cover(slide, mapping)
    to_image = np.stack([mapping[:, 0] / zoom, (mapping[:, 1] + 0.5) / zoom - 0.5], axis=1)
    maps = inverse_depth, faces, clear
    return LinedUp(image, detail, small, metre, projector(slide), to_image, mapping, *maps, float(slide.mean()))


def _without_fringes(image: Array) -> Array:
    """The false colours that a sensor's mosaic leaves on glints would be magnified with the vehicle."""
    planes = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
    planes[..., 1:] = cv2.medianBlur(planes, 5)[..., 1:]
    return cv2.cvtColor(planes, cv2.COLOR_YCrCb2RGB)


def colour_odds(image: Array, body: Array, metre: float, slack: float) -> Array:
    """From -1 for a colour found only around the vehicle to 1 for one found only on it. `body` may be `slack` off."""
    inside = cv2.distanceTransform(body.view(np.uint8), cv2.DIST_L2, 3) > min(0.08 + 0.4 * slack, 0.4) * metre
    outside = cv2.distanceTransform((~body).view(np.uint8), cv2.DIST_L2, 3)
    light, red, blue = cv2.split(cv2.cvtColor(lifted(image), cv2.COLOR_RGB2YCrCb).astype(np.int32))
    tones = [np.clip((plane - 128) // 5 + _BINS // 2, 0, _BINS - 1) for plane in (red, blue)]
    bins = (light // 16 * _BINS + tones[0]) * _BINS + tones[1]
    # What lies around it differs from place to place: white may be road beside the wheels, but paint on the roof.
    left, top, width, height = cv2.boundingRect(body.view(np.uint8))
    rows = np.clip((np.arange(body.shape[0]) - top) * 3 // max(height, 1), 0, 2)
    zones = rows[:, None] * 2 + (np.arange(body.shape[1]) > left + width / 2)
    zones *= slack < 0.25
    around, count = (outside > 0.06 * metre) & (outside < (0.4 + slack) * metre), 16 * _BINS**2
    on = np.bincount(bins[inside], minlength=count) / max(inside.sum(), 1)
    off = np.bincount((zones * count + bins)[around], minlength=6 * count).reshape(6, count)
    on, off = on[bins], off[zones, bins] / np.maximum(off.sum(axis=1), 1)[zones]
    return ((on - off) / (on + off + 1e-3)).astype(np.float32)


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


def edge_evidence(image: Array, odds: Array, pixels: Array, normals: Array, reach: float, metre: float) -> Array:
    """For each point of an outline and each step across it, how much the image looks like a vehicle's edge."""
    half = int((reach + 0.4) * metre)
    offsets = np.arange(-half, half + 1) + 0.5
    across = (pixels[:, None] + normals[:, None] * offsets[:, None]).astype(np.float32)
    colours, odds = (
        cv2.remap(plane, across, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
        for plane in (lifted(image), odds)
    )
    contrast = np.linalg.norm(np.gradient(colours, axis=1), axis=2)
    inner_minus_outer = np.array([[1, 1, 1, 1, 0, -1, -1, -1, -1]], np.float32) / 8
    evidence = contrast / (contrast + 1 + 2 * np.median(contrast)) + cv2.filter2D(odds, -1, inner_minus_outer)
    return cv2.GaussianBlur(evidence, (5, 1), 0.8)


def _best_fit(
    evidence: Array, pixels: Array, normals: Array, drift: Array, forward: Array, reach: float, metre: float
) -> tuple[Array, Array, Array]:
    """The slides of the rear and the front, and the stretch and shift of the picture, that gather most evidence."""
    centre, half = pixels.mean(axis=0), evidence.shape[1] // 2
    # How far each point moves outwards for a unit of: slide, shift in u and v, slide of each end, stretch in u and v.
    moves = np.column_stack([drift, normals, drift * (1 - forward), drift * forward, normals * (pixels - centre)])
    spreads = np.array([reach * 0.7, 0.08 * metre, 0.07 * metre, 0.1, 0.1, 0.025, 0.025])
    rows, best = np.arange(len(pixels)), np.zeros(7)
    for steps in _searches():
        trials = best + steps
        at = np.clip(((trials * spreads) @ moves.T + (half + 0.5)).astype(np.intp), 0, 2 * half)
        best = trials[np.argmax(evidence[rows, at].sum(axis=1) - 0.015 * np.sum(trials**2, axis=1))]
    slide, shift, ends, stretch = np.split(best * spreads, [1, 3, 5])
    return slide + ends, 1 + stretch, shift - stretch * centre


@functools.cache
def _searches() -> list[Array]:
    """Steps to try, in spreads: first of the whole body, then of its ends, then small ones of any two or three."""

    def grid(*counts: int) -> Array:
        return np.array(list(itertools.product(*(np.arange(-count, count + 1) for count in counts))))

    near = grid(*[1] * 7)
    near = near[np.abs(near).sum(axis=1) <= 3]
    return [
        grid(7, 3, 3, 0, 0, 0, 0) * (0.22, 0.5, 0.5, 0, 0, 0, 0),
        grid(0, 0, 2, 4, 4, 0, 0) * 0.5,
        near * 0.5,
        near * 0.25,
    ]

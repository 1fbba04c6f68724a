"""Read the light of a scene from its images."""

import cv2
import numpy as np

from reindrive_scene.assets.light import GAMMA, SKY_RANGE, Light
from reindrive_scene.fill import fill_holes
from reindrive_scene.geometry import Array
from reindrive_scene.render.projection import project_homogeneous
from reindrive_scene.scene import Scene
from reindrive_scene.support.threads import threaded
from reindrive_scene.views import View

SIDE = 192
ROWS, COLUMNS = 96, 192
"""Of the panorama, from straight up to straight down and all the way round."""
VIEWS = 10


def light_of(scene: Scene) -> Light:
    panorama = _panorama(scene)
    elevations = _elevations()
    energy = (panorama**GAMMA).mean(axis=1)
    weights = np.array([np.maximum(-np.sin(elevations), 0), np.cos(elevations), np.maximum(np.sin(elevations), 0)])
    weights *= np.cos(elevations)
    below, level, above = (weights @ energy / weights.sum(axis=1, keepdims=True)) ** (1 / GAMMA)
    level = _white(scene, level)
    levels = np.maximum([np.minimum(below, level) * 0.6, level, np.clip(above, level * 1.15, level * 1.5)], 0.02)

    x, y = np.meshgrid(*[np.linspace(-1, 1, SIDE, dtype=np.float32)] * 2)
    rows = np.arccos(1 - 2 * np.minimum(x * x + y * y, 1)) / np.pi * (ROWS - 1)
    columns = np.arctan2(y, x) / (2 * np.pi) % 1 * COLUMNS
    disc = cv2.remap(panorama, columns, np.minimum(rows, ROWS - 1), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    disc = np.clip(disc * (255 / SKY_RANGE), 0, 255).astype(np.uint8)
    return Light(levels.astype(np.float32), cv2.cvtColor(disc, cv2.COLOR_RGB2RGBA))


def _white(scene: Scene, level: Array) -> Array:
    """Clipped skies and tone curves hide the true light, but the palest recorded vehicles show what white is."""
    palest = []
    for actor in scene.actors.values():
        height = actor.points["xyz"][:, 2] / actor.size[2]
        doors = actor.points["rgb"][actor.points["coloured"] & (height > 0.3) & (height < 0.62)]
        if actor.kind.is_vehicle and len(doors) > 100:
            palest.append(np.median(doors, axis=0) / 255)
    if len(palest) < 4:
        return 0.85 * level
    palest.sort(key=np.sum)
    white = np.mean(palest[-(len(palest) // 5 + 1) :], axis=0) / 0.8
    white *= np.clip(white.sum(), 0.6 * level.sum(), 2 * level.sum()) / max(white.sum(), 1e-3)
    return white**0.75 * (level * white.sum() / max(level.sum(), 1e-3)) ** 0.25


def _elevations() -> Array:
    return np.linspace(np.pi / 2, -np.pi / 2, ROWS, dtype=np.float32)


def _panorama(scene: Scene) -> Array:
    azimuth, elevation = np.meshgrid(np.linspace(0, 2 * np.pi, COLUMNS, endpoint=False), _elevations())
    flat = np.cos(elevation)
    directions = np.array([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation), 0 * flat], np.float32)

    def seen_by(view: View) -> tuple[Array, Array]:
        width = min(max(round(view.camera.width / view.camera.fx * COLUMNS / 4), 8), view.camera.width)
        small = view.camera.stretched(width, max(width * view.camera.height // view.camera.width, 2))
        u, v, behind = project_homogeneous(view.projector(small), directions)
        street = cv2.resize(
            (view.owners == 0).view(np.uint8), (small.width, small.height), interpolation=cv2.INTER_NEAREST
        )
        known = (behind >= 0) & (cv2.remap(street, u, v, cv2.INTER_NEAREST) > 0)
        colours = cv2.remap(view.image(small), u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) / np.float32(
            255
        )
        clipped_sky = np.clip(colours.min(axis=2) * 10 - 9, 0, 1) * (elevation > 0)
        return colours * (1 + 0.4 * clipped_sky[..., None]) / view.gain, known

    panorama, known = np.zeros((ROWS, COLUMNS, 3), np.float32), np.zeros((ROWS, COLUMNS), bool)
    middle_first = sorted(scene.views, key=lambda view: abs(view.time - scene.duration / 2))
    chosen = middle_first[: len(scene.cameras)] + middle_first[len(scene.cameras) :: len(middle_first) // VIEWS + 1]
    for colours, seen in threaded(seen_by, chosen):
        panorama[seen & ~known] = colours[seen & ~known]
        known |= seen
    if not known.any():
        return np.full_like(panorama, 0.7)
    # A street looks much the same in the directions that no camera faced.
    for turn in (2, 4, 8, 16):
        turned, was_known = (np.roll(array, COLUMNS // turn, axis=1) for array in (panorama, known))
        panorama[was_known & ~known] = turned[was_known & ~known]
        known |= was_known
    for unseen, near, share in ((elevation > 0.7, elevation > 0.05, 85), (elevation < -0.7, elevation < -0.1, 50)):
        if (near & known).any():
            panorama[unseen & ~known] = np.percentile(panorama[near & known], share, axis=0)
            known |= unseen
    return fill_holes(panorama, known)

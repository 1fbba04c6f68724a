"""The sun of a scene, found from the shadows of its recorded vehicles."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from reindrive_scene.geometry import Array, Pose, Size, invert, transform_points
from reindrive_scene.render.projection import project_points
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState
from reindrive_scene.support.threads import threaded
from reindrive_scene.views import View

VIEWS, VEHICLES_PER_VIEW = 16, 4
_RANGE = 28.0
"""Metres from the camera within which a vehicle's shadow is read."""
_REACH, _SPACING = 4.0, 0.3
"""Metres round a vehicle to which the ground is sampled, and between the samples."""
_BODY = ((0.94, 0.9, 0.15, 0.62), (0.6, 0.72, 0.62, 0.95))
"""Two boxes, each as shares of a label's length and width, and of its height at their bottom and top."""
_GLOOM_REACH = 0.25
_CLEAR_MATCH = 0.35
"""The correlation above which a patch of ground shows the shadow that a direction foretells."""
_LEAST_SHARE, _PALEST_SHADE = 0.15, 0.72
"""It is sunny if that share of the patches match, with shadows at least this dark."""
_LOWEST = 16
"""Degrees. A lower sun's shadows end beyond the patches, so a dark verge or parking bay would pass for them."""


@dataclass(frozen=True, eq=False)
class Sun:
    direction: Array
    """A unit vector towards it."""
    lit_road: float
    """The brightness of sunlit road, from 0 to 255 at a gain of 1."""
    shade: float
    """The share of that which is left in a shadow."""

    @property
    def road_levels(self) -> tuple[float, float]:
        """The brightness below which road is in shade, and that above which it is fully sunlit."""
        dark = self.lit_road * self.shade
        return dark + 0.15 * (self.lit_road - dark), dark + 0.65 * (self.lit_road - dark)


@dataclass(frozen=True, eq=False)
class _Patch:
    """The ground round one vehicle in one image."""

    points: Array
    brightness: Array
    """Its logarithm, at a gain of 1."""
    lines: Array
    """Each sample's distance to the left of the vehicle, in rising order."""
    pairs: Array
    """(2, N): samples that are a short step apart."""
    vehicles: list[ActorState]
    """That one, and its nearest neighbours."""

    def shadows(self, directions: Array) -> Array:
        """(directions, samples): where each would put the vehicles' shadows."""
        shaded = np.zeros((len(directions), len(self.points)), bool)
        for vehicle, xy in zip(self.vehicles, self._places, strict=True):
            local, size = directions @ vehicle.world_from_actor[:3, :3], np.array(vehicle.size, np.float32)
            rises = (np.maximum(local[:, 2:], 0.05) / (local[:, :2] + 1e-6)).astype(np.float32)
            # The heights at which a ray to the sun passes over the vehicle's middle lines.
            along, across = -xy[:, 0] * rises[:, :1], -xy[:, 1] * rises[:, 1:]
            for length, width, bottom, top in _BODY:
                spans = np.abs(rises) * size[:2] * np.array([length / 2, width / 2], np.float32)
                enters = np.maximum(np.maximum(along - spans[:, :1], across - spans[:, 1:]), bottom * size[2])
                shaded |= enters < np.minimum(np.minimum(along + spans[:, :1], across + spans[:, 1:]), top * size[2])
        return shaded

    def matches(self, directions: Array) -> Array:
        """How well each one's shadows and their edges agree with the ground, beyond the gloom round any vehicle."""
        beyond = (
            np.abs(xy) - np.divide(each.size[:2], 2) for each, xy in zip(self.vehicles, self._places, strict=True)
        )
        outside = np.min([np.linalg.norm(np.maximum(each, 0), axis=1) for each in beyond], axis=0)
        gloom = self._across_lines(np.exp(-outside / _GLOOM_REACH)[None])[0]
        gloom /= np.sqrt(np.sum(gloom**2) + 1e-9)
        rows = self._across_lines(np.vstack([-self.brightness, self.shadows(directions)]))
        rows -= np.einsum("dn,n->d", rows, gloom)[:, None] * gloom
        first, second = self.pairs
        return 0.3 * _correlation(rows) + 0.7 * _correlation(rows[:, first] - rows[:, second])

    def _across_lines(self, rows: Array) -> Array:
        """Less the mean of each line along the vehicle. Markings and kerbs run that way, and are no shadows."""
        _, starts, counts = np.unique(self.lines, return_index=True, return_counts=True)
        rows = rows.astype(np.float32)
        return rows - np.repeat(np.add.reduceat(rows, starts, axis=1) / counts.astype(np.float32), counts, axis=1)

    @cached_property
    def _places(self) -> list[Array]:
        frames = (invert(each.world_from_actor) for each in self.vehicles)
        return [transform_points(frame, self.points)[:, :2].astype(np.float32) for frame in frames]


def _correlation(rows: Array) -> Array:
    """Of the first row, which was seen, with each other one. A few samples or a faint stain count for little."""
    energies = np.einsum("dn,dn->d", rows, rows)
    seen = energies[0] + 0.05**2 * rows.shape[1] + 1e-9
    return np.einsum("dn,n->d", rows[1:], rows[0]) / np.sqrt((energies[1:] + 3) * seen)


def find_sun(scene: Scene) -> Sun | None:
    """None under cloud, or where no vehicle was seen to cast a shadow."""
    chosen = np.unique((np.arange(VIEWS) * 0.618034 % 1 * len(scene.views)).astype(int))
    found = threaded(lambda index: list(_patches(scene, scene.views[index])), chosen.tolist())
    patches = [patch for each in found for patch in each]
    if not patches:
        return None
    azimuth, elevation = 0.0, 45.0
    for turns, rises in (
        (np.arange(-180, 180, 12), np.arange(-28, 40, 9)),
        (np.arange(-12, 13, 3), np.arange(-8, 9, 2)),
    ):
        angles = np.reshape(np.meshgrid(azimuth + turns, elevation + rises), (2, -1))
        around, up = np.radians(angles)
        directions = np.stack([np.cos(around) * np.cos(up), np.sin(around) * np.cos(up), np.sin(up)], axis=1)
        matches = np.array([patch.matches(directions) for patch in patches])
        best = int(np.argmax(np.sum(matches * np.abs(matches), axis=0)))
        azimuth, elevation = angles[:, best]
    levels = []
    for patch, match in zip(patches, matches[:, best], strict=True):
        if match > _CLEAR_MATCH:
            shaded = patch.shadows(directions[best, None])[0]
            levels.append((np.percentile(patch.brightness[~shaded], 65), np.median(patch.brightness[shaded])))
    if len(levels) < max(3, _LEAST_SHARE * len(patches)) or elevation < _LOWEST:
        return None
    lit, shade = np.exp(np.median(levels, axis=0)).tolist()
    return Sun(directions[best], lit, shade / lit) if shade < _PALEST_SHADE * lit else None


def _patches(scene: Scene, view: View) -> Iterator[_Patch]:
    eye, actors = view.world_from_camera[:3, 3], scene.state_at(view.time).actors
    near = [each for each in actors if np.linalg.norm(each.world_from_actor[:3, 3] - eye) < _RANGE + _REACH]
    near.sort(key=lambda each: float(np.linalg.norm(each.world_from_actor[:3, 3] - eye)))
    camera, grey, count = view.map_camera, None, 0
    for actor in (each for each in near if each.kind.is_vehicle):
        halves = np.divide(actor.size[:2], 2)
        grid = np.meshgrid(*(np.arange(-half, half, _SPACING) for half in halves + _REACH))
        xy = np.reshape(grid, (2, -1)).T
        points = transform_points(actor.world_from_actor, np.column_stack([xy, 0 * xy[:, 0]]))
        points[:, 2] = scene.ground.height(points[:, :2])
        u, v, inverse_depth = project_points(view.projector(camera), points)
        seen = (inverse_depth > 1 / _RANGE) & (u > 0) & (u < camera.width - 1) & (v > 0) & (v < camera.height - 1)
        seen &= ~scene.ground.blocked(points[:, :2])
        for other in near:
            seen[seen] = ~_hides(other.world_from_actor, other.size, eye, points[seen])
        if seen.sum() < 60:
            continue
        if grey is None:
            grey = np.log((view.image(camera) / view.gain).mean(axis=2) + 3).astype(np.float32)
        brightness = cv2.remap(grey, u[None, seen], v[None, seen], cv2.INTER_LINEAR)[0]
        numbers = np.where(seen, np.cumsum(seen) - 1, -1).reshape(grid[0].shape)
        pairs = np.hstack([np.reshape([each[:-2], each[2:]], (2, -1)) for each in (numbers, numbers.T)])
        apart = {each: np.linalg.norm(each.world_from_actor[:3, 3] - actor.world_from_actor[:3, 3]) for each in near}
        vehicles = sorted((each for each in near if each.kind.is_vehicle and apart[each] < 9), key=apart.__getitem__)
        yield _Patch(points[seen], brightness, xy[seen, 1], pairs[:, pairs.min(axis=0) >= 0], vehicles[:3])
        if (count := count + 1) == VEHICLES_PER_VIEW:
            return


def _hides(world_from_box: Pose, size: Size, eye: Array, points: Array) -> Array:
    box_from_world = invert(world_from_box)
    start = transform_points(box_from_world, eye[None]) - (0, 0, size[2] / 2)
    rays = (points - eye) @ box_from_world[:3, :3].T + 1e-9
    middle, span = -start / rays, np.divide(size, 2) / np.abs(rays)
    return np.maximum((middle - span).max(axis=1), 0) < np.minimum((middle + span).min(axis=1), 1)

"""Gaussians from the pixels of the views' depth maps, each surface from the view that shows it best."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from reindrive_scene.gaussians import ROTATION, SCALE, STREET, GaussianList, Role, body_at, new_gaussians
from reindrive_scene.geometry import Array, invert, transform_points, unit
from reindrive_scene.ground import Ground
from reindrive_scene.render.projection import FAR, unproject
from reindrive_scene.render.seeding.agreement import KeyViews
from reindrive_scene.render.seeding.levels import farthest
from reindrive_scene.render.seeding.sky import SKY_DISTANCE
from reindrive_scene.scene import Scene
from reindrive_scene.support.threads import threaded
from reindrive_scene.views import DISTANT_MOVER, HALO, NUMBER, SHADOW, UNLABELLED_MOVER, View

STRIDE, ACTOR_STRIDE, FIGURE_STRIDE = 4, 2, 1
"""Map pixels from one seed to the next. A far person's head is one or two of them."""
GROUND_BAND = 0.12
LONGEST_DISC = 12.0
"""In spacings. Rows of pixels fall far apart on the ground."""


@dataclass(frozen=True, eq=False)
class PixelPoints:
    """Some pixels of a view, as points in the world."""

    points: Array
    """(4, N) homogeneous, with the inverse depth last."""
    colours: Array
    owners: Array
    on_ground: Array

    @property
    def positions(self) -> Array:
        return (self.points[:3] / self.points[3]).T

    def __getitem__(self, chosen: Array) -> "PixelPoints":
        return PixelPoints(self.points[:, chosen], self.colours[chosen], self.owners[chosen], self.on_ground[chosen])


def samples_of(
    view: View, image: Array, inverse_depth: Array, pixels: tuple[Array, Array], ground: Ground
) -> PixelPoints:
    """`image` is on the scale where the gain is 1, and `pixels` are rows and columns."""
    seen = unproject(view.map_camera, np.maximum(inverse_depth, FAR, dtype=np.float32), view.shutter)[:, *pixels]
    points = np.einsum("ij,jn->in", view.world_from_camera.astype(np.float32), seen)
    positions = (points[:3] / points[3]).T
    on_ground = np.abs(positions[:, 2] - ground.height(positions[:, :2])) < GROUND_BAND
    return PixelPoints(points, image[pixels], view.owners[pixels], on_ground)


def seeds_of_views(
    scene: Scene, keys: KeyViews, bodies: Array, seeded_by: Mapping[View, Sequence[int]]
) -> Iterator[GaussianList]:
    is_key, still, of_figure = set(keys.views), still_owners(scene), figure_owners(scene)

    def seeds(view: View) -> GaussianList:
        image = cv2.GaussianBlur(view.image(view.map_camera), (3, 3), 0) / (255 * view.gain).astype(np.float32)

        def sampled(wanted: Array, stride: int) -> PixelPoints:
            shift = view.frame % stride
            rows, columns = (stride * each + shift for each in np.nonzero(wanted[shift::stride, shift::stride]))
            return samples_of(view, image, view.inverse_depth, (rows, columns), scene.ground)

        stands, is_sure = still[view.owners], view.inside_actor | ~view.shows_actor
        moving = np.isin(view.owners & NUMBER, seeded_by.get(view, [])) & ~stands & is_sure
        figures = of_figure[view.owners]
        parts = [(sampled(moving & ~figures, ACTOR_STRIDE), ACTOR_STRIDE)]
        parts.append((sampled(moving & figures, FIGURE_STRIDE), FIGURE_STRIDE))
        if view in is_key:
            samples = sampled(stands & is_sure & ~figures, STRIDE)
            others = keys.agreement(view, samples.points)
            parts.append((samples[~others.better_seen & (others.confirmed | samples.on_ground)], STRIDE))
            if (standing := stands & is_sure & figures).any():
                samples = sampled(standing, FIGURE_STRIDE)
                parts.append((samples[~keys.agreement(view, samples.points).better_seen], FIGURE_STRIDE))
        return GaussianList.joined([gaussians_of(samples, view, scene, bodies, stride) for samples, stride in parts])

    return threaded(seeds, [view for view in scene.views if view in is_key or view in seeded_by])


def still_owners(scene: Scene) -> Array:
    """By owner, whether what it shows stays where it is."""
    still = np.zeros(1 << 16, bool)
    parked = [actor.number for actor in scene.actors.values() if actor.parked]
    still[np.bitwise_or.outer([0, *parked], [0, HALO, SHADOW])] = still[DISTANT_MOVER] = True
    return still


def figure_owners(scene: Scene) -> Array:
    """By owner, whether it is a person or a rider."""
    figures = np.zeros(1 << 16, bool)
    figures[[actor.number for actor in scene.actors.values() if actor.kind.is_deformable]] = True
    return figures


def gaussians_of(samples: PixelPoints, view: View, scene: Scene, bodies: Array, stride: int) -> GaussianList:
    """A Gaussian for each sample, in the body that it belongs to."""
    samples = samples[samples.points[3] > 1 / SKY_DISTANCE]
    actors, spacing = list(scene.actors.values()), stride / view.map_camera.fx
    numbers = np.where(samples.owners == DISTANT_MOVER, 0, samples.owners & NUMBER)
    parts = [_solid(samples[numbers < 0], view, spacing, STREET)]
    for number in np.unique(numbers[numbers <= UNLABELLED_MOVER]).tolist():
        own, body = samples[numbers == number], body_at(bodies, number, view.time) if number else STREET
        if body is None:
            continue
        if number in (0, UNLABELLED_MOVER):
            parts.append(_solid(own[~own.on_ground], view, spacing, body))
            parts += [_discs(own[own.on_ground], view, spacing, body, scene.ground)] * (number == 0)
            continue
        actor = actors[number - 1]
        # The ground around a parked car goes when the car does, as no image shows it unshaded.
        under = own.on_ground & (own.owners != number if actor.parked else own.owners & SHADOW > 0)
        discs = _discs(own[under], view, spacing, body, scene.ground, shadow=not actor.parked)
        placed = GaussianList.joined([_solid(own[own.owners == number], view, spacing, body), discs])
        actor_from_world = invert(actor.pose_at(view.time))
        placed.positions[:] = transform_points(actor_from_world, placed.positions)
        turns = Rotation.from_quat(placed.rows[:, ROTATION : ROTATION + 4], scalar_first=True)
        turns = Rotation.from_matrix(actor_from_world[:3, :3]) * turns
        placed.rows[:, ROTATION : ROTATION + 4] = turns.as_quat(scalar_first=True)
        parts.append(placed)
    return GaussianList.joined(parts)


def _solid(samples: PixelPoints, view: View, spacing: float, body: int) -> GaussianList:
    positions = samples.positions
    far = farthest(np.linalg.norm(positions - view.world_from_camera[:3, 3], axis=1))
    return new_gaussians(
        positions, spacing / samples.points[3], samples.colours, body=body, role=Role.SOLID, opacity=0.75, far=far
    )


def _discs(
    samples: PixelPoints, view: View, spacing: float, body: int, ground: Ground, *, shadow: bool = False
) -> GaussianList:
    """Flat on the ground, and as long as the gap to the next row of pixels."""
    positions = samples.positions
    offsets = positions - view.world_from_camera[:3, 3]
    distances = np.linalg.norm(offsets, axis=1)
    role, colours, opacity = (Role.SHADOW, 0 * samples.colours, 0.3) if shadow else (Role.GROUND, samples.colours, 0.95)
    discs = new_gaussians(
        positions, spacing / samples.points[3], colours, body=body, role=role, opacity=opacity, far=farthest(distances)
    )
    slopes = [
        ground.height(positions[:, :2] - step) - ground.height(positions[:, :2] + step) for step in 0.75 * np.eye(2)
    ]
    normals = unit(np.column_stack([*slopes, np.full(len(positions), 1.5)]))
    across = unit(np.cross(normals, offsets + 1e-4))
    axes = np.stack([np.cross(across, normals), across, normals], axis=-1)
    discs.rows[:, ROTATION : ROTATION + 4] = Rotation.from_matrix(axes, assume_valid=True).as_quat(scalar_first=True)
    discs.rows[:, SCALE] *= np.clip(
        distances / np.maximum(np.abs(np.sum(offsets * normals, axis=1)), 0.1), 1, LONGEST_DISC
    )
    discs.rows[:, SCALE : SCALE + 3] *= (1.15, 1.15, 0.05)
    return discs

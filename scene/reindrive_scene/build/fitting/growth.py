"""Add Gaussians where the model has a gap or is too coarse, and drop those that show nothing.

Adding them wherever an image disagrees with the model would fit that one image, and spoil every other viewpoint.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from reindrive_scene.build.fitting.adam import Moments
from reindrive_scene.build.fitting.loss import ANCHOR, USED, Target
from reindrive_scene.build.fitting.targets import CONFIRMED
from reindrive_scene.fill import fill_holes
from reindrive_scene.gaussians import (
    EVIDENCE,
    OPACITY,
    POSITION,
    ROTATION,
    SCALE,
    SPACING,
    GaussianList,
    Gaussians,
    Role,
    as_groups,
    as_rows,
    paged,
)
from reindrive_scene.geometry import Array
from reindrive_scene.render.seeding.levels import thinned
from reindrive_scene.render.seeding.pixels import STRIDE, gaussians_of, samples_of
from reindrive_scene.render.seeding.sky import SKY_DISTANCE
from reindrive_scene.render.splatting.tiles import CLEAR, MEDIAN_DEPTH
from reindrive_scene.scene import Scene
from reindrive_scene.views import NUMBER, View

FAINT = 0.04
BOX_SLACK = np.array([0.3, 0.25, 0.08])
UNUSED, WELL_USED, SKY_USED = 0.5, 10.0, 5.0
"""Pixels coloured since the last pruning."""
SPLIT = 0.15
"""The share of the well used that are split each time: those that the images pull about the most."""


def missing_gaussians(
    scene: Scene, model: Gaussians, view: View, target: Target, vignette: Array, planes: Array
) -> GaussianList:
    """For the pixels of a view that the model leaves clear."""
    crop = tuple(slice(side) for side in view.owners.shape)
    drawn, mapped, gap = planes[MEDIAN_DEPTH][crop], target.inverse_depth[crop], planes[CLEAR][crop] > 0.5
    shift, wanted = view.frame % STRIDE, gap & (target.pixels[USED][crop] > 0)
    rows, columns = (STRIDE * each + shift for each in np.nonzero(wanted[shift::STRIDE, shift::STRIDE]))
    # Where the map is only a guess, the likeliest depth is that of what stands beside the gap.
    beside = fill_holes(drawn, ~gap & (drawn > 1 / SKY_DISTANCE))
    is_known = (target.pixels[ANCHOR][crop] >= CONFIRMED) | (view.owners > 0) | (mapped < 1 / SKY_DISTANCE)
    radii = target.radii[crop][..., None]
    shading = view.gain.astype(np.float32) * (1 + radii * (vignette[:, 0] + radii * vignette[:, 1]))
    image = target.pixels[:USED, *crop].transpose(1, 2, 0) / (255 * shading)
    samples = samples_of(view, image, np.where(is_known, mapped, beside), (rows, columns), scene.ground)
    return gaussians_of(samples, view, scene, model.bodies, STRIDE)


def regrown(scene: Scene, model: Gaussians, moments: Moments, missing: list[GaussianList]) -> tuple[Gaussians, Moments]:
    """With nothing `missing`, not even an empty list from each view, it only prunes."""
    listed, places = model.listed()
    # Coarse levels and completed shapes are for viewpoints that no image has.
    unused = (listed.rows[:, EVIDENCE] < UNUSED) & (listed.near == 0) & (listed.role == Role.SOLID)
    unused |= (listed.rows[:, EVIDENCE] < SKY_USED) & (listed.role == Role.SKY)
    kept = (listed.rows[:, OPACITY] > FAINT) & ~unused
    if missing:  # There is still time for others to take their place.
        kept &= ~_strayed(scene, model, listed)
    listed, places = listed[kept], places[kept]
    if missing:
        strain = moments.second[:, POSITION : POSITION + 3].sum(axis=1).ravel()[places]
        strain[(listed.rows[:, EVIDENCE] < WELL_USED) | ~np.isin(listed.role, [Role.SOLID, Role.GROUND])] = 0
        halves = _split(listed, np.argsort(-strain, kind="stable")[: int(SPLIT * np.count_nonzero(strain))])
        listed = GaussianList.joined([listed, halves, thinned(GaussianList.joined(missing))])
    listed.rows[:, EVIDENCE] = 0
    pages, sources = paged(listed)
    earlier = np.concatenate([places, np.full(len(listed) - len(places) + 1, -1)])[sources]
    moments = Moments(*(as_groups(as_rows(each), earlier) for each in moments))
    return replace(model, groups=as_groups(listed.rows, sources), pages=pages), moments


def _strayed(scene: Scene, model: Gaussians, listed: GaussianList) -> Array:
    """Those of an actor that have left its box, to paint its shadow or what was always behind it."""
    limits = np.full((NUMBER + 1, 3), np.inf)
    for actor in scene.actors.values():
        limits[actor.number] = np.multiply(actor.size, (0.5, 0.5, 1)) + BOX_SLACK
    return (listed.role == Role.SOLID) & (np.abs(listed.positions) > limits[model.bodies["actor"]][listed.body]).any(
        axis=1
    )


def _split(listed: GaussianList, chosen: Array) -> GaussianList:
    """Halve each along its longest axis. One half takes its place, and the others are returned."""
    halves = listed[chosen]
    scales, each = halves.rows[:, SCALE : SCALE + 3], np.arange(len(halves))
    longest = scales.argmax(axis=1)
    axes = Rotation.from_quat(halves.rows[:, ROTATION : ROTATION + 4], scalar_first=True).as_matrix()
    offsets = 0.6 * axes[each, :, longest] * scales[each, longest, None]
    scales[each, longest] *= 0.65
    halves.rows[:, SPACING] *= 0.85
    listed.rows[chosen] = halves.rows
    listed.rows[chosen, :3] -= offsets
    halves.rows[:, :3] += offsets
    return halves

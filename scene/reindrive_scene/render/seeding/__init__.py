"""The Gaussians that fitting starts from, which are also what a scene that was never fitted is drawn with."""

import numpy as np

from reindrive_scene.gaussians import CORRECTION, SPACING, GaussianList, Gaussians, Role, as_groups, paged
from reindrive_scene.render.seeding.actors import bodies_of, completed_shapes
from reindrive_scene.render.seeding.agreement import KeyViews
from reindrive_scene.render.seeding.levels import thinned, with_coarser_levels
from reindrive_scene.render.seeding.pixels import seeds_of_views
from reindrive_scene.render.seeding.points import apart_by_body, neighbour_tree, seeds_of_points
from reindrive_scene.render.seeding.sky import sky_dome
from reindrive_scene.scene import Scene


def seed_gaussians(scene: Scene) -> Gaussians:
    bodies, seeded_by = bodies_of(scene)
    keys = KeyViews(scene.views)
    scanned = seeds_of_points(scene, keys.views, bodies)
    pictured = thinned(GaussianList.joined(list(seeds_of_views(scene, keys, bodies, seeded_by))))
    # The LiDAR places a surface better than stereo does.
    gaps = neighbour_tree(scanned).query(apart_by_body(pictured), distance_upper_bound=2)[0]
    is_new = (pictured.role != Role.SOLID) | (gaps > 1.5 * pictured.rows[:, SPACING])
    finest = GaussianList.joined([scanned, pictured[is_new], *completed_shapes(scene, bodies)])
    listed = GaussianList.joined([with_coarser_levels(finest, scene.views[0].map_camera.fx), sky_dome(scene.views)])
    pages, sources = paged(listed)
    return Gaussians(
        groups=as_groups(listed.rows, sources),
        pages=pages,
        bodies=bodies,
        corrections=np.zeros(0, CORRECTION),
        vignettes=np.zeros((len(scene.cameras), 3, 2), np.float32),
    )

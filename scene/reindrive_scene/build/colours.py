"""Colour each point from the nearest camera that can see it."""

import numpy as np

from reindrive_scene.build.points import StreetPoints
from reindrive_scene.build.priors import actors_in_view
from reindrive_scene.cloud import as_words
from reindrive_scene.geometry import Array
from reindrive_scene.render.splats import BATCH, project_batch
from reindrive_scene.support.threads import kernel, threaded
from reindrive_scene.tracks import DEFORMABLE_REACH
from reindrive_scene.views import HALO, SHADOW, View

REACH = 120.0


def colour_points(views: list[View], street: StreetPoints) -> None:
    cloud = street.cloud
    best = np.zeros(len(cloud.points), np.float32)
    best_of = {actor: np.zeros(len(actor.points), np.float32) for actor in street.actors}
    # A parked car's shade is part of the street. A passing one's is not.
    street_owners = np.zeros(1 << 16, bool)
    parked = np.array([actor.number for actor in street.actors if actor.parked], int)
    street_owners[np.concatenate([[0], parked | HALO, parked | SHADOW])] = True

    def load(view: View) -> tuple[View, Array, Array]:
        halved = view.camera.stretched(view.camera.width // 2, view.camera.height // 2)
        image = view.image(halved if halved.width > view.map_camera.width else None)
        return view, image, view.inverse_depth.astype(np.float32)

    for view, image, inverse_depth in threaded(load, views):
        runs = cloud.runs(view.map_camera, view.world_from_camera, pixels=0, distance=REACH)
        visible = np.where(street_owners[view.owners], inverse_depth, np.float32(np.inf))
        _colour(
            view.projector(view.map_camera), as_words(cloud.points), runs, visible, image, best, _bytes_of(cloud.points)
        )
        for actor, _ in actors_in_view(street.actors, view):
            start, stop = 0, len(actor.points)
            if actor.kind.is_deformable:
                frames = [view.frame - DEFORMABLE_REACH, view.frame + DEFORMABLE_REACH + 1]
                start, stop = np.searchsorted(actor.points["frame"], frames).tolist()
            if start < stop:
                packed = view.projector(view.map_camera, actor.pose_at(view.time))
                visible = np.where(view.owners == actor.number, inverse_depth, np.float32(np.inf))
                run = np.array([[start, stop - start, 0]])
                _colour(packed, as_words(actor.points), run, visible, image, best_of[actor], _bytes_of(actor.points))


def _bytes_of(points: Array) -> Array:
    return points.view(np.uint8).reshape(len(points), points.dtype.itemsize)


@kernel
def _colour(
    packed: Array, words: Array, runs: Array, visible: Array, image: Array, best: Array, records: Array
) -> None:
    """`visible` is the inverse depth of the surfaces that may give their colour, and infinite elsewhere."""
    height, width = visible.shape
    across, down = image.shape[1] / width, image.shape[0] / height
    scratch, out = np.empty((4, BATCH), np.float32), np.empty((3, BATCH), np.float32)
    for run in range(len(runs)):
        stop = runs[run, 0] + runs[run, 1]
        for start in range(runs[run, 0], stop, BATCH):
            count = min(BATCH, stop - start)
            project_batch(packed, words, start, count, scratch, out)
            for i in range(count):
                u, v, inverse_z = out[0, i] + 0.5, out[1, i] + 0.5, out[2, i]
                if inverse_z > best[start + i] and 0 <= u < width and 0 <= v < height:
                    surface = visible[int(v), int(u)]
                    if surface < 1e3 and abs(surface - inverse_z) < (0.05 + 0.25 * inverse_z) * inverse_z + 3e-4:
                        best[start + i] = inverse_z
                        for channel in range(3):
                            records[start + i, 12 + channel] = image[int(v * down), int(u * across), channel]
                        records[start + i, 15] = 1

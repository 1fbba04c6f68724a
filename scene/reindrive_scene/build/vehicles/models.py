"""Makes the models of a scene's recorded vehicles."""

from typing import Protocol

import numpy as np

from reindrive_scene.assets.mesh import ActorModel
from reindrive_scene.assets.store import Entry, write_index, write_model
from reindrive_scene.build.vehicles.bake import bake
from reindrive_scene.build.vehicles.fit import LEAST_POINTS, fit_hull
from reindrive_scene.build.vehicles.light import light_of
from reindrive_scene.build.vehicles.photo import photos_of
from reindrive_scene.build.vehicles.sightings import Sightings
from reindrive_scene.geometry import Array, Size, angles_of
from reindrive_scene.scene import Scene
from reindrive_scene.storage import MODELS
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.threads import threaded
from reindrive_scene.tracks import RecordedActor


class Completer(Protocol):
    """Completes a partly seen vehicle (paper, 3.1.2)."""

    def __call__(self, points: Array, size: Size) -> Array:
        """(M, 3) points on the whole surface, from (N, 3) seen ones. Both are in metres in the actor's own frame."""


def build_models(scene: Scene, *, completer: Completer | None = None) -> None:
    """Write the `models` folder of an otherwise complete scene. Bodies are fitted to a completer's points too."""
    folder = scene.folder / MODELS
    folder.mkdir(exist_ok=True)
    light, sightings = light_of(scene), Sightings(scene)

    def build(job: tuple[RecordedActor, Array]) -> tuple[str, Entry]:
        actor, points = job
        fit = fit_hull(points, actor.kind, actor.size)
        levels = [fit.hull.mesh(level) for level in range(3)]
        photos = photos_of(sightings.best(actor, fit), actor, fit.hull)
        doors = actor.points["coloured"] & (np.abs(actor.points["xyz"][:, 2] / actor.size[2] - 0.48) < 0.12)
        baked = bake(fit.hull, levels[0], photos, light, actor.points["rgb"][doors])
        entry = Entry(
            file=f"{actor.number}.npz",
            size=fit.hull.size,
            origin=tuple(fit.label_from_hull[:3, 3].tolist()),
            heading=angles_of(fit.label_from_hull)[0],
            gain=tuple(baked.gain.tolist()),
            quality=baked.quality,
        )
        write_model(folder / entry.file, ActorModel(levels=levels, images=baked.images, size=entry.size))
        return actor.id, entry

    # The generator runs on this thread, so a completer need not be thread-safe.
    jobs = ((actor, _points_of(actor, completer)) for actor in scene.actors.values() if actor.kind.is_vehicle)
    write_index(folder, light, dict(threaded(build, jobs)))


def _points_of(actor: RecordedActor, completer: Completer | None) -> Array:
    seen = np.array(actor.points["xyz"])
    if completer is None or len(seen) < LEAST_POINTS:
        return seen
    whole = np.asarray(completer(seen.copy(), actor.size), np.float32)
    if whole.ndim != 2 or whole.shape[1] != 3 or not np.isfinite(whole).all():
        raise InputError(f"the completer must return finite (N, 3) points, and gave {whole.shape} for {actor.id}")
    return np.vstack([seen, whole[np.abs(whole).max(axis=1) < 2 * max(actor.size)]])

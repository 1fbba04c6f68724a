"""Makes the models of a scene's recorded vehicles."""

from typing import Protocol

from reindrive_scene.actors.light import light_of
from reindrive_scene.actors.store import FOLDER, write_index
from reindrive_scene.geometry import Array, Size
from reindrive_scene.scene import Scene


class Completer(Protocol):
    """Completes a partly seen vehicle (paper, 3.1.2)."""

    def __call__(self, points: Array, size: Size) -> Array:
        """(M, 3) points on the whole surface, from (N, 3) seen ones. Both are in metres in the actor's own frame."""


def build_models(scene: Scene, *, completer: Completer | None = None) -> None:
    """Write the `models` folder of an otherwise complete scene."""
    folder = scene.folder / FOLDER
    folder.mkdir(exist_ok=True)
    write_index(folder, light_of(scene), {})

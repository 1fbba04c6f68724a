"""The generator that needs no weights: the reprojected image, with what no camera saw filled in."""

from reindrive_generator.generator import Generator, Stream
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.geometry import Array
from reindrive_scene.render.holes import fill_unknown
from reindrive_scene.support.errors import InputError


class Reproject(Generator, Stream):
    """It keeps no state, so it is its own stream."""

    name = "reproject"
    channels = frozenset({Channel.REPROJECTED, Channel.UNKNOWN, Channel.CLASSES})

    def stream(self, *, seed: int = 0) -> Stream:
        return self

    def step(self, conditions: Conditions) -> Array:
        assert conditions.reprojected is not None and conditions.unknown is not None and conditions.classes is not None
        return fill_unknown(conditions.reprojected, conditions.unknown, conditions.classes, conditions.camera)


def open_reproject(**options: object) -> Reproject:
    if options:
        raise InputError(f"the reproject generator takes no {' or '.join(options)}. Did you mean --generator vace?")
    return Reproject()

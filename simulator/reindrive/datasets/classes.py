"""The classes that actors are exported as."""

from collections.abc import Mapping, Sequence

from reindrive_scene.assets.builtin import obstacle_shape
from reindrive_scene.state import Kind

CONE, BARRIER = "cone", "barrier"
"""Obstacles that nuScenes has a class for. The other formats give them one only if the job maps them."""
MAPPABLE = (*map(str, Kind), CONE, BARRIER)
IGNORE = "ignore"
"""In a mapping: the actor becomes an ignore region."""


def finest_class(kind: str, size: Sequence[float]) -> str:
    if kind != Kind.OBSTACLE:
        return kind
    shape = obstacle_shape((size[0], size[1], size[2])).split()[0]
    return shape if shape in (CONE, BARRIER) else kind


class ClassMap:
    """A job's `classes`. A class that it does not name stays as it is."""

    def __init__(self, mapping: Mapping[str, str] | None = None) -> None:
        self._mapping = dict(mapping or {})
        kept = {self.of_kind(kind) for kind in Kind} | set(self._mapping.values())
        order = dict.fromkeys([*map(str, Kind), *self._mapping.values()])
        self.numbers = {name: number for number, name in enumerate(order, 1) if name in kept and name != IGNORE}
        """Of the classes that are exported. A kind keeps its number whatever else is mapped."""

    def of_kind(self, kind: str) -> str:
        return self._mapping.get(kind, str(kind))

    def of_actor(self, kind: str, size: Sequence[float]) -> str:
        return self._mapping.get(finest_class(kind, size), self.of_kind(kind))

    def of_region(self, kinds: Sequence[str]) -> list[str]:
        """The classes that a region may hold, if it may hold these kinds."""
        names = [self.of_kind(kind) for kind in kinds]
        if Kind.OBSTACLE in kinds:
            names += [self._mapping[name] for name in (CONE, BARRIER) if name in self._mapping]
        return [name for name in dict.fromkeys(names) if name != IGNORE]

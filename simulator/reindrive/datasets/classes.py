"""The classes that actors are exported as."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from reindrive_scene.assets.builtin import obstacle_shape
from reindrive_scene.state import Kind

CONE, BARRIER = "cone", "barrier"
"""Obstacles that nuScenes has a class for. The other formats give them one only if the job maps them."""
MAPPABLE = (*map(str, Kind), CONE, BARRIER)
IGNORE = "ignore"
"""In a mapping: the actor becomes an ignore region."""


def finest_class(actor: Mapping[str, Any]) -> str:
    """Of an actor in labels.json. The size of an obstacle decides, unless it was inserted as a built-in shape."""
    if actor["kind"] != Kind.OBSTACLE:
        return str(actor["kind"])
    library, _, model = (actor["look"] or "").partition(":")
    shape = model if library == "built-in" and actor["source"] == "inserted" else obstacle_shape(actor["size"])
    return next((name for name in (CONE, BARRIER) if shape.startswith(name)), Kind.OBSTACLE.value)


class ClassMap:
    """A job's `classes`. A class that it does not name stays as it is.

    `own` holds each `class_name` that an actor has, with that actor's kind.
    """

    def __init__(self, mapping: Mapping[str, str] | None = None, own: Iterable[Sequence[str]] = ()) -> None:
        self._mapping = dict(mapping or {})
        self._own = sorted({(self._mapping.get(name, name), kind) for name, kind in own})
        added = [*self._mapping.values(), *(name for name, _ in self._own)]
        kept = {self.of_kind(kind) for kind in Kind} | set(added)
        order = dict.fromkeys([*map(str, Kind), *added])
        self.numbers = {name: number for number, name in enumerate(order, 1) if name in kept and name != IGNORE}
        """Of the classes that are exported. A kind keeps its number whatever else is mapped."""

    def of_kind(self, kind: str) -> str:
        return self._mapping.get(kind, str(kind))

    def of_actor(self, actor: Mapping[str, Any]) -> str:
        if name := actor.get("class_name"):
            return str(self._mapping.get(name, name))
        return self._mapping.get(finest_class(actor), self.of_kind(actor["kind"]))

    def of_region(self, kinds: Sequence[str]) -> list[str]:
        """The classes that a region may hold, if it may hold these kinds."""
        names = [self.of_kind(kind) for kind in kinds]
        names += [name for name, kind in self._own if kind in kinds]
        if Kind.OBSTACLE in kinds:
            names += [self._mapping[name] for name in (CONE, BARRIER) if name in self._mapping]
        return [name for name in dict.fromkeys(names) if name != IGNORE]

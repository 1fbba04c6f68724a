"""Telling road users apart by their size, where no label does."""

from reindrive_scene.geometry import Size
from reindrive_scene.state import Kind


def vehicle_kind(size: Size) -> Kind:
    """For anything with an engine. The box includes the mirrors."""
    length, width, height = size
    if width < 1.3 and length < 3.2:
        return Kind.MOTORCYCLE
    if 9.5 < length < 19 and 2.7 < height < 3.7:
        return Kind.BUS
    if length > 7 or height > 2.9:
        return Kind.TRUCK
    return Kind.VAN if height > 2.0 else Kind.CAR


def kind_of_size(size: Size) -> Kind:
    """For a road user of any kind."""
    length, width, _ = size
    if width < 1.3 and length < 2.6:
        return Kind.PEDESTRIAN if length < 1.3 else Kind.CYCLIST
    return vehicle_kind(size)

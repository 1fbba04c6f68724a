"""What kind of thing a CARLA blueprint is."""

from reindrive_scene.state import Kind

_VEHICLES = {
    Kind.CYCLIST: ("crossbike", "century", "omafiets"),
    Kind.MOTORCYCLE: ("harley", "kawasaki", "vespa", "yamaha"),
    Kind.BUS: ("fusorosa", "fuso."),
    Kind.TRUCK: ("carlacola", "firetruck", "european_hgv"),
    Kind.VAN: ("ambulance", "sprinter", "volkswagen.t2"),
}


def is_flat(blueprint: str) -> bool:
    """Patches of dirt, which cars drive over at full speed."""
    return blueprint.startswith("static.prop.dirtdebris")


def blueprint_kind(blueprint: str) -> Kind | None:
    """None for a car, which most vehicles are, and for a name that is not known."""
    if blueprint.startswith("walker."):
        return Kind.PEDESTRIAN
    if blueprint.startswith("static."):
        return Kind.OBSTACLE
    if not blueprint.startswith("vehicle."):
        return None
    return next((kind for kind, words in _VEHICLES.items() if any(word in blueprint for word in words)), None)

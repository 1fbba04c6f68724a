"""The Entities section: vehicles, pedestrians, objects, their trailers, and selections of them."""

import difflib
import math

from reindrive_scenarios.carla.blueprints import blueprint_kind, is_flat
from reindrive_scenarios.openscenario.context import ParseContext
from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.openscenario.world import Couplings
from reindrive_scenarios.scenario import Entity
from reindrive_scene.assets.model_files import is_model_file
from reindrive_scene.state import USUAL_SIZE, Kind, checked_class_name
from reindrive_scene.support.errors import suggestion

MAX_ENTITIES = 500
OBJECT_TYPES = ("vehicle", "pedestrian", "miscellaneous", "external")
_TYPE_OF_TAG = {"Vehicle": "vehicle", "Pedestrian": "pedestrian", "MiscObject": "miscellaneous"}
_KIND_OF_CATEGORY = {
    **dict.fromkeys(("car", "other"), Kind.CAR),
    "van": Kind.VAN,
    **dict.fromkeys(("truck", "trailer", "semitrailer", "semiTractor", "heavyTruck", "workMachine"), Kind.TRUCK),
    **dict.fromkeys(("bus", "tram", "train"), Kind.BUS),
    **dict.fromkeys(("motorbike", "motorcycle"), Kind.MOTORCYCLE),
    **dict.fromkeys(("bicycle", "standupScooter", "micromobilityDevice"), Kind.CYCLIST),
}
_FLAT_CATEGORIES = ("crosswalk", "parkingSpace", "patch", "roadMark", "wind")
_PERFORMANCE = ("maxSpeed", "maxAcceleration", "maxDeceleration", "maxAccelerationRate", "maxDecelerationRate")


def read_entities(context: ParseContext, section: Node) -> list[str]:
    """Fill in the context's entities and selections. Returns the entities that are marked as the ego."""
    section.only_has("ScenarioObject", "EntitySelection")
    if (count := len(section.element.findall("ScenarioObject"))) > MAX_ENTITIES:
        raise section.fault(f"has {count} entities, and the limit is {MAX_ENTITIES}")
    marked: list[str] = []
    for node in section.all("ScenarioObject"):
        _read_object(context, node, node.text("name"), marked)
    towed: set[str] = set()
    for name, coupling in context.couplings.items():
        if coupling.trailer is not None:
            if coupling.trailer not in context.entities:
                hint = suggestion(coupling.trailer, context.entities)
                raise section.fault(f"gives {name} the unknown trailer {coupling.trailer!r}. {hint}")
            if coupling.trailer in towed:
                raise section.fault(f"has two vehicles tow {coupling.trailer}")
            towed.add(coupling.trailer)
    for node in section.all("EntitySelection"):
        members = [name for member in node.all("Members/EntityRef") for name in context.group(member)]
        for by_type in node.all("Members/ByType"):
            members += of_type(context, by_type)
        context.selections[node.text("name")] = list(dict.fromkeys(members))
    return marked


def of_type(context: ParseContext, node: Node) -> list[str]:
    wanted = node.choice("objectType" if node.has("objectType") else "type", OBJECT_TYPES)
    return [name for name, kind in context.types.items() if kind == wanted]


def controller_name(parent: Node) -> str:
    """The name of a controller, or ScenarioRunner's module for it. It is never run, so its catalog is not needed."""
    parent = parent.find("ObjectController") or parent
    if controller := parent.find("Controller"):
        module = controller.find("Properties/Property[@name='module']")
        return module.element.get("value", "") if module else controller.element.get("name", "")
    reference = parent.find("CatalogReference")
    return reference.text("entryName") if reference else ""


def _vehicle_kind(context: ParseContext, vehicle: Node) -> Kind:
    """A category only changes looks, and tools make up their own."""
    category = vehicle.text("vehicleCategory", "car").strip()
    for known, kind in _KIND_OF_CATEGORY.items():
        if known.lower() == category.lower():
            return kind
    if difflib.get_close_matches(category, _KIND_OF_CATEGORY, cutoff=0.7):
        raise vehicle.fault(f"has vehicleCategory={category!r}. {suggestion(category, _KIND_OF_CATEGORY)}")
    context.notes[f"The vehicleCategory {category!r} is not in the standard, and is taken to be a car."] = None
    return Kind.CAR


def _model_file(context: ParseContext, thing: Node) -> str | None:
    """Other tools have models in formats of their own, and keep them elsewhere. A scenario plays without them."""
    if not is_model_file(name := thing.text("model3d", "").strip()):
        return None
    path = thing.file("model3d").absolute()
    if path.is_file() or path.with_name(path.name.rpartition("#")[0] or path.name).is_file():
        return str(path)
    context.notes[f"The model {name!r} is not found, so another of its class is drawn."] = None
    return None


def _class_name(thing: Node) -> str | None:
    if (named := thing.find("Properties/Property[@name='class_name']")) is None:
        return None
    try:
        return checked_class_name(named.text("value").strip())
    except ValueError as error:
        raise named.fault(f"names a class, and {error}") from None


def _read_object(context: ParseContext, node: Node, name: str, marked: list[str]) -> None:
    if name in context.entities:
        raise node.fault(f"repeats the name {name!r}")
    if external := node.find("ExternalObjectReference"):
        raise external.fault("is not supported: the objects of a road file are not read")
    thing = context.catalogs.inline_or_entry(node, *_TYPE_OF_TAG)
    if thing.tag == "Vehicle":
        kind = _vehicle_kind(context, thing)
    else:
        kind = Kind.PEDESTRIAN if thing.tag == "Pedestrian" else Kind.OBSTACLE
    model = thing.text("model", "") or thing.text("name", "")
    box, middle = thing.find("BoundingBox/Dimensions"), thing.find("BoundingBox/Center")
    if context.for_runner:
        kind = blueprint_kind(model) or kind
    size = USUAL_SIZE[kind]
    # ScenarioRunner never reads the box, so files for it often give a bicycle or a barrier the box of a car.
    if box is not None and not (context.left_handed and kind is not Kind.CAR):
        length, width, height = (box.amount(side, 0.0) for side in ("length", "width", "height"))
        size = (length, width, height or size[2]) if length or width else size
    centre = (0.0, 0.0, size[2] / 2)
    if middle is not None and not context.left_handed:
        centre = (middle.number("x", 0.0), middle.number("y", 0.0), middle.number("z", centre[2]))
    performance = thing.find("Performance")
    # Exporters write 0 for a limit that they do not know.
    speed, acceleration, deceleration, acceleration_rate, deceleration_rate = (
        (abs(performance.number(limit, 0.0)) if performance else 0.0) or math.inf for limit in _PERFORMANCE
    )
    context.entities[name] = Entity(
        name=name,
        kind=kind,
        size=size,
        centre=centre,
        max_speed=speed,
        max_acceleration=acceleration,
        max_deceleration=deceleration,
        max_acceleration_rate=acceleration_rate,
        max_deceleration_rate=deceleration_rate,
        flat=is_flat(model) or thing.text("miscObjectCategory", "") in _FLAT_CATEGORIES,
        model=model,
        model_file=_model_file(context, thing),
        class_name=_class_name(thing),
    )
    context.types[name] = _TYPE_OF_TAG[thing.tag]
    if thing.find("Properties/Property[@name='type'][@value='ego_vehicle']"):
        marked.append(name)
    if node.find("ObjectController") and (controller := controller_name(node)):
        context.controllers[name] = controller
    trailer = None
    if reference := thing.find("Trailer/TrailerRef"):
        trailer = reference.text("entityRef", "") or None
    elif inline := thing.find("Trailer/Trailer"):
        trailer = f"{name}+"  # Its own name would repeat wherever a catalog's vehicle is used twice.
        _read_object(context, inline, trailer, marked)
    parts = thing.find("TrailerHitch"), thing.find("TrailerCoupler")
    hitch, coupler = (part.number("dx") if part else None for part in parts)
    context.couplings[name] = Couplings(hitch, coupler, trailer)

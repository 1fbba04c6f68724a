"""What is known while one scenario is being read: its road, entities and dialect, and what has been met so far."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from reindrive_scenarios.opendrive import RoadNetwork, load_road
from reindrive_scenarios.opendrive.reader import find_road
from reindrive_scenarios.openscenario.bodies import Body
from reindrive_scenarios.openscenario.catalogs import Catalogs
from reindrive_scenarios.openscenario.nodes import TYPES, Node
from reindrive_scenarios.openscenario.signals import read_controllers
from reindrive_scenarios.openscenario.vocabulary import check_vocabulary
from reindrive_scenarios.openscenario.world import Couplings, World
from reindrive_scenarios.scenario import Entity, ParameterValue
from reindrive_scene.support.errors import suggestion

T = TypeVar("T")
Late = Callable[[World, Body | None], T]
"""Something that is worked out during a run, for the entity that is acting, if any."""


class ParseContext:
    def __init__(
        self, root: Node, road: Path | None, catalogs: Sequence[Path], user_values: Mapping[str, ParameterValue]
    ) -> None:
        header = root.need("FileHeader")
        self.version = (header.integer("revMajor", 1), header.integer("revMinor", 0))
        # Some tools write 0.0, or a version of their own. A real 0.9 file calls its entities <Object>.
        odd_version = "{}.{}".format(*self.version) if self.version[0] != 1 else ""
        if odd_version and not root.find("Entities/ScenarioObject"):
            raise header.fault(f"gives version {odd_version}. Versions 1.0 to 1.3 are supported")
        if odd_version:
            self.version = (1, 0)
        self.description = header.element.get("description", "")
        self.left_handed = self.description.startswith("CARLA:")
        self.for_runner = self.left_handed or any(
            condition.get("name", "").startswith("criteria_") for condition in root.element.iter("Condition")
        )
        """The file is written for CARLA's ScenarioRunner, and relies on how that departs from the standard."""
        self._root = root
        self.features: set[str] = set()
        self.ignored: dict[str, None] = {}
        """What only changes looks, in the order met."""
        self.notes = dict.fromkeys(check_vocabulary(root))
        if odd_version:
            self.notes[f"OpenSCENARIO XML has no version {odd_version}, so the file is read as 1.x."] = None
        self.criteria: list[str] = []
        self.catalogs = Catalogs(root, catalogs)
        self.user_values = user_values
        self.entities: dict[str, Entity] = {}
        self.couplings: dict[str, Couplings] = {}
        self.selections: dict[str, list[str]] = {}
        self.types: dict[str, str] = {}
        """The object type of each entity, such as "vehicle"."""
        self.controllers: dict[str, str] = {}
        self.mentions: list[str] = []
        """Every reference to an entity so far. Reading something that adds none shows it to be fixed."""
        self.signal_controllers = read_controllers(root)
        self.signals_tested: dict[str, Node] = {}
        self.signals_set = {
            signal for cycle in self.signal_controllers.values() for phase in cycle.phases for signal in phase.states
        }
        self.values: dict[tuple[str, str], ParameterValue] = {}
        self.value_types: dict[tuple[str, str], str] = {}
        self._read_values(root)
        self.missing_road = ""
        self.network = self._read_road(root, road)
        self.names_road = bool(self.network or self.missing_road)
        self._empty_world = World({}, {}, self.network, 0)

    def _read_values(self, root: Node) -> None:
        for name, count in Counter(root.declared_names()).items():
            if count > 1:
                self.notes[f"The parameter {name} is declared {count} times, and the last declaration holds."] = None
        for name, declaration in root.scope.declarations.items():
            self.values["parameter", name] = root.scope.lookup(name)
            self.value_types["parameter", name] = declaration.choice("parameterType", TYPES, "string")
        for declaration in root.all("VariableDeclarations/VariableDeclaration"):
            key, kind = ("variable", declaration.name("name")), declaration.choice("variableType", TYPES)
            self.values[key] = declaration.typed("value", declaration.value("value"), kind)
            self.value_types[key] = kind

    def _read_road(self, root: Node, given: Path | None) -> RoadNetwork | None:
        if given is not None and not given.is_dir():
            return load_road(given)
        logic = root.find("RoadNetwork/LogicFile")
        if logic is None or not logic.text("filepath", "").strip():
            return None
        named = logic.file("filepath")
        found = find_road(named, beside=root.path.parent, folder=given)
        if found is None:
            self.missing_road = logic.text("filepath")
            effect = "so entities go straight where they would follow a lane. Give it with --road"
            self.notes[f"The road {self.missing_road!r} is not found, {effect}."] = None
            return None
        if found != named and given is None:
            self.notes[f"The road {logic.text('filepath')!r} is taken to be {os.path.normpath(found)}."] = None
        return load_road(found)

    @cached_property
    def used_in_stories(self) -> set[str]:
        """The parameters whose values are put into attributes of the stories."""
        elements = self._root.element.iterfind("Storyboard/Story//*")
        texts = (str(text) for element in elements for name, text in element.items() if name != "parameterRef")
        return {name for text in texts for name in re.findall(r"\$(\w+)", text)}

    def road(self, node: Node) -> RoadNetwork:
        """The network, for an element that cannot do without one."""
        if self.network is None or not self.network.roads:
            cause = f"{self.missing_road!r} is not found" if self.missing_road else "the file names none"
            cause = f"{self.network.path} holds none" if self.network else cause
            raise node.fault(f"needs a road, but {cause}. Give the OpenDRIVE file with --road")
        return self.network

    def group(self, node: Node, attribute: str = "entityRef") -> list[str]:
        """The entity or the selection of entities that an attribute names."""
        name = node.text(attribute)
        names = [name] if name in self.entities else self.selections.get(name)
        if names is None:
            known = [*self.entities, *self.selections]
            raise node.fault(f"refers to the unknown entity {name!r}. {suggestion(name, known)}")
        self.mentions += names
        return names

    def entity(self, node: Node, attribute: str = "entityRef") -> str:
        names = self.group(node, attribute)
        if len(names) != 1:
            raise node.fault(f"needs one entity, but {node.text(attribute)!r} selects {len(names)}")
        return names[0]

    def value_key(self, node: Node, kind: str) -> tuple[str, str]:
        """The key in `World.values` of the parameter or variable that an element refers to."""
        attribute = f"{kind}Ref"
        name = node.name(attribute)
        if (kind, name) not in self.values and kind == "parameter" and name in node.scope.names():
            # Declared by a story or a catalog entry, so each of those has its own.
            key = (kind, f"{name}#{node.scope.owner(name)}")
            self.values[key] = value = node.scope.lookup(name)
            self.value_types[key] = {bool: "boolean", int: "int", float: "double"}.get(type(value), "string")
            return key
        if (kind, name) not in self.values and name in node.scope.names():
            name = node.text(attribute)
        if (kind, name) not in self.values:
            known = [known for group, known in self.values if group == kind]
            raise node.fault(f"refers to the undeclared {kind} {name!r}. {suggestion(name, known)}")
        return kind, name

    def settled(self, read: Callable[[], Late[T]]) -> Late[T]:
        """What `read` returns, worked out now, and only once, if it depends on no entity."""
        mentioned = len(self.mentions)
        late = read()
        if len(self.mentions) > mentioned:
            return late
        value = late(self._empty_world, None)
        return lambda _world, _body: value

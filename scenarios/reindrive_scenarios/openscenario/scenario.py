"""Loading an OpenSCENARIO file into something that can be played any number of times."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reindrive_scenarios.openscenario.actions import AssignController, SetEnvironment, Teleport
from reindrive_scenarios.openscenario.distributions import read_distribution
from reindrive_scenarios.openscenario.entities import read_entities
from reindrive_scenarios.openscenario.following import FollowTrajectory
from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.openscenario.plans import Deed, read_init, read_stories
from reindrive_scenarios.openscenario.reading import Reading
from reindrive_scenarios.openscenario.run import Run
from reindrive_scenarios.playback import ParameterValue, Playback, Scenario, choose_ego
from reindrive_scene.errors import InputError

_SECTIONS = (
    *("FileHeader", "ParameterDeclarations", "VariableDeclarations", "MonitorDeclarations"),
    *("CatalogLocations", "RoadNetwork", "Entities", "Storyboard"),
)


class OpenScenario(Scenario):
    def __init__(self, path: Path, root: Node, reading: Reading, *, seed: int, ego: str | None) -> None:
        self.path, self.reading, self.seed = path, reading, seed
        self.description, self.road = reading.description, reading.network
        marked = read_entities(reading, root.need("Entities"))
        self.init = read_init(reading, root.need("Storyboard"))
        self.storyboard = read_stories(reading, root.need("Storyboard"))
        self.parameters = {name: root.scope.lookup(name) for name in root.scope.declarations}
        if "TimeOfDayCondition" in reading.features:
            in_stories = (deed for plan in self.storyboard.walk() for deed in plan.deeds)
            for deed in [*(deed for deed, _ in self.init), *in_stories]:
                if isinstance(deed.action, SetEnvironment):
                    deed.action.read_clock()
        deeds = self._deeds_by_actor()
        for deed, name in deeds:
            if isinstance(deed.action, AssignController) and deed.action.controller:
                reading.controllers[name] = deed.action.controller
        self.entities = {
            name: replace(entity, controller=reading.controllers.get(name)) for name, entity in reading.entities.items()
        }
        external = [name for name, controller in reading.controllers.items() if "external" in controller.lower()]
        self.ego = choose_ego(path, self.entities, ego, marked + external)
        placed = {name for deed, name in deeds if isinstance(deed.action, Teleport | FollowTrajectory)}
        placed |= {coupling.trailer or "" for coupling in reading.couplings.values()}
        if unplaced := [name for name in self.entities if name not in placed]:
            reading.notes[f"Nothing gives these a position, so they never appear: {', '.join(unplaced)}."] = None
        self.features, self.notes, self.missing_road = sorted(reading.features), self._notes(), reading.missing_road
        self.ego_needs_driver = not any(deed.action.propels for deed, name in deeds if name == self.ego) and (
            self.ego in reading.controllers or reading.for_runner or self._stands_still()
        )

    def _deeds_by_actor(self) -> list[tuple[Deed, str]]:
        found = [(deed, name) for deed, name in self.init if name is not None]
        for group in self.storyboard.walk():
            if group.kind == "maneuverGroup":
                actors = list(self.reading.entities) if group.adds_triggering and not group.actors else group.actors
                deeds = [deed for plan in group.walk() for deed in plan.deeds]
                found += [(deed, name) for deed in deeds for name in (actors if deed.private else deed.entities)]
        return found

    def _notes(self) -> list[str]:
        reading = self.reading
        notes = [*(reading.notes | reading.catalogs.notes), *(self.road.notes if self.road else ())]
        if reading.ignored:
            notes.append(f"Ignored, as they only change looks: {', '.join(reading.ignored)}.")
        if reading.controllers:
            pairs = ", ".join(f"{name} ({controller})" for name, controller in reading.controllers.items())
            notes.append(f"Controllers are not run, so these follow the file's actions alone: {pairs}.")
        if reading.criteria:
            notes.append(f"ScenarioRunner's criteria are not judged: {', '.join(reading.criteria)}.")
        for name, node in reading.signals_tested.items():
            if name not in reading.signals_set:
                notes.append(f"{node.where}: nothing in the file sets the signal {name!r}, so it shows no state.")
        return notes

    def _stands_still(self) -> bool:
        """Whether nothing moves in the first minute, which shows that the scenario waits for its ego to."""
        playback = Run(self, None).run(step=0.25, until=60.0)
        return not any(state.speed for _, states in playback for state in states.values())

    def start(self, *, ego_speed: float | None = None) -> Playback:
        if ego_speed is not None and not math.isfinite(ego_speed):
            raise InputError(f"the ego's speed must be a number of metres per second, not {ego_speed}")
        return Run(self, ego_speed if self.ego_needs_driver else None)


def load_openscenario(
    path: Path,
    *,
    parameters: Mapping[str, ParameterValue],
    road: Path | None,
    catalogs: Sequence[Path],
    seed: int,
    index: int | None,
    ego: str | None,
) -> OpenScenario:
    root = Node.read(path)
    distribution = read_distribution(path, seed=seed, root=root)
    count = len(distribution) if distribution else 1
    if index is None and count > 1:
        raise InputError(f"{path}: has {count} permutations. Choose one with --index, from 0 to {count - 1}")
    if not 0 <= (index or 0) < count:
        raise InputError(f"{path}: has no permutation {index}: they go from 0 to {count - 1}")
    parameters = {name.removeprefix("$"): value for name, value in parameters.items()}
    if distribution:
        parameters = {**distribution[index or 0], **parameters}
        base = distribution.scenario_file.file("filepath")
        if not base.is_file():
            raise distribution.scenario_file.fault(f"names {base}, which is not found")
        root = Node.read(base)
    for other, what in (("Catalog", "a catalog"), ("ParameterValueDistribution", "a parameter distribution")):
        if root.find(other):
            raise InputError(f"{root.path}: is {what}, where a scenario is needed")
    outside = {node.get("name") for node in root.element.iter("UserDefinedValueCondition")}
    outside -= set(root.declared_names())
    root = root.declare({name: value for name, value in parameters.items() if name not in outside})
    reading = Reading(root, road, catalogs, parameters)
    root.only_has(*_SECTIONS)
    return OpenScenario(path, root, reading, seed=seed, ego=ego)

"""Loading an OpenSCENARIO file into something that can be played any number of times."""

import cmath
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reindrive_scenarios.openscenario.actions import AssignController, SetEnvironment, Teleport
from reindrive_scenarios.openscenario.context import ParseContext
from reindrive_scenarios.openscenario.distributions import read_distribution
from reindrive_scenarios.openscenario.entities import read_entities
from reindrive_scenarios.openscenario.following import FollowTrajectory
from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.openscenario.run import OpenScenarioPlayback, ParsedScenario
from reindrive_scenarios.openscenario.specs import ActionSpec, read_init, read_stories
from reindrive_scenarios.scenario import EntityState, ParameterValue, Playback, Scenario, choose_ego
from reindrive_scene.support.errors import InputError

_SECTIONS = (
    *("FileHeader", "ParameterDeclarations", "VariableDeclarations", "MonitorDeclarations"),
    *("CatalogLocations", "RoadNetwork", "Entities", "Storyboard"),
)


class OpenScenario(Scenario):
    def __init__(self, path: Path, root: Node, context: ParseContext, *, seed: int, ego: str | None) -> None:
        self.path, self.context = path, context
        self.description, self.road = context.description, context.network
        self._scope_notes = root.scope.notes
        marked = read_entities(context, root.need("Entities"))
        self.init = read_init(context, root.need("Storyboard"))
        self.storyboard = read_stories(context, root.need("Storyboard"))
        self.parameters = {name: root.scope.lookup(name) for name in root.scope.declarations}
        self.variation = {name: self.parameters.get(name, value) for name, value in context.user_values.items()}
        if "TimeOfDayCondition" in context.features:
            in_stories = (action_spec for plan in self.storyboard.walk() for action_spec in plan.action_specs)
            for action_spec in [*(action_spec for action_spec, _ in self.init), *in_stories]:
                if isinstance(action_spec.action, SetEnvironment):
                    action_spec.action.read_clock()
        action_specs = self._actions_by_actor()
        for action_spec, name in action_specs:
            if isinstance(action_spec.action, AssignController) and action_spec.action.controller:
                context.controllers[name] = action_spec.action.controller
        self.entities = {
            name: replace(entity, controller=context.controllers.get(name)) for name, entity in context.entities.items()
        }
        external = [name for name, controller in context.controllers.items() if "external" in controller.lower()]
        self.ego = choose_ego(path, self.entities, ego, marked + external)
        self._parsed = ParsedScenario(
            context=context, entities=self.entities, ego=self.ego, init=self.init, storyboard=self.storyboard, seed=seed
        )
        placed = {
            name for action_spec, name in action_specs if isinstance(action_spec.action, Teleport | FollowTrajectory)
        }
        placed |= {coupling.trailer or "" for coupling in context.couplings.values()}
        if unplaced := [name for name in self.entities if name not in placed]:
            context.notes[f"Nothing gives these a position, so they never appear: {', '.join(unplaced)}."] = None
        self.features, self.notes, self.missing_road = sorted(context.features), self._notes(), context.missing_road
        on_ego = [action_spec.action for action_spec, name in action_specs if name == self.ego]
        if any(action.propels for action in on_ego):
            self.ego_needs_driver = self.takes_ego_speed = False
        elif self.ego in context.controllers or context.for_runner or any(action.guides for action in on_ego):
            self.ego_needs_driver = self.takes_ego_speed = True
        else:
            minute = [states for _, states in OpenScenarioPlayback(self._parsed, None).run(step=0.25, until=60.0)]
            # If nothing moves, the scenario waits for its ego to. If the ego is run into, it is meant to stand.
            self.ego_needs_driver = not any(state.speed for states in minute for state in states.values())
            self.takes_ego_speed = not any(map(self._is_ego_run_into, minute))

    def _actions_by_actor(self) -> list[tuple[ActionSpec, str]]:
        found = [(action_spec, name) for action_spec, name in self.init if name is not None]
        for group in self.storyboard.walk():
            if group.kind == "maneuverGroup":
                actors = list(self.context.entities) if group.adds_triggering and not group.actors else group.actors
                action_specs = [action_spec for plan in group.walk() for action_spec in plan.action_specs]
                found += [
                    (action_spec, name)
                    for action_spec in action_specs
                    for name in (actors if action_spec.private else action_spec.entities)
                ]
        return found

    def _notes(self) -> list[str]:
        context = self.context
        notes = [*(context.notes | context.catalogs.notes | self._scope_notes), *(self.road.notes if self.road else ())]
        if context.ignored:
            notes.append(f"Ignored, as they only change looks: {', '.join(context.ignored)}.")
        if context.controllers:
            pairs = ", ".join(f"{name} ({controller})" for name, controller in context.controllers.items())
            notes.append(f"Controllers are not run, so these follow the file's actions alone: {pairs}.")
        if context.criteria:
            notes.append(f"ScenarioRunner's criteria are not judged: {', '.join(context.criteria)}.")
        for name, node in context.signals_tested.items():
            if name not in context.signals_set:
                notes.append(f"{node.where}: nothing in the file sets the signal {name!r}, so it shows no state.")
        return notes

    def _is_ego_run_into(self, states: Mapping[str, EntityState]) -> bool:
        if (ego := states.get(self.ego)) is None:
            return False
        length, width, _ = self.entities[self.ego].size
        offsets = (
            complex(other.x - ego.x, other.y - ego.y) / cmath.rect(1, ego.heading)
            for other in states.values()
            if other.speed
        )
        return any(abs(offset.real) < length and abs(offset.imag) < width for offset in offsets)

    def start(self, *, ego_speed: float | None = None, continuous: bool = False) -> Playback:
        if ego_speed is not None and not math.isfinite(ego_speed):
            raise InputError(f"the ego's speed must be a number of metres per second, not {ego_speed}")
        return OpenScenarioPlayback(self._parsed, ego_speed if self.takes_ego_speed else None, continuous=continuous)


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
    is_chosen = index is not None and 0 <= index < count
    listing = f". {distribution.listing()}" if distribution and count > 1 and not is_chosen else ""
    if index is None and count > 1:
        raise InputError(f"{path}: has {count} permutations. Choose one with --index, from 0 to {count - 1}{listing}")
    if not 0 <= (index or 0) < count:
        raise InputError(f"{path}: has no permutation {index}: they go from 0 to {count - 1}{listing}")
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
    context = ParseContext(root, road, catalogs, parameters)
    root.only_has(*_SECTIONS)
    return OpenScenario(path, root, context, seed=seed, ego=ego)

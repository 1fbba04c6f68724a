"""Traffic signals: states set by actions, and controllers that cycle through phases."""

from collections.abc import Mapping
from typing import NamedTuple

from reindrive_scenarios.openscenario.nodes import EPSILON, Node
from reindrive_scene.support.errors import suggestion


class Phase(NamedTuple):
    name: str
    duration: float
    states: dict[str, str]


class Controller(NamedTuple):
    phases: list[Phase]
    start: float
    """When its first phase begins."""


def spelling(state: str) -> str:
    return state.replace(" ", "").lower()


def read_controllers(root: Node) -> dict[str, Controller]:
    nodes = {node.text("name"): node for node in root.all("RoadNetwork/TrafficSignals/TrafficSignalController")}
    controllers = {}
    for name, node in nodes.items():
        start, link, seen = node.number("delay", 0.0), node, {name}
        while reference := link.text("reference", ""):
            if reference not in nodes:
                raise link.fault(f"refers to the unknown controller {reference!r}. {suggestion(reference, nodes)}")
            if reference in seen:
                raise link.fault(f"is circular: it waits on {reference!r}, which waits on it")
            seen.add(reference)
            link = nodes[reference]
            start += link.number("delay", 0.0)
        phases = []
        for phase in node.all("Phase"):
            states = {state.text("trafficSignalId"): state.text("state") for state in phase.all("TrafficSignalState")}
            # The second is how the schema of version 1.2 spells it.
            if group := phase.find("TrafficSignalGroupState") or phase.find("TrafficeSignalGroupState"):
                states[name] = group.text("state")
            phases.append(Phase(phase.text("name"), phase.amount("duration"), states))
        controllers[name] = Controller(phases, start)
    return controllers


class Signals:
    def __init__(self, controllers: Mapping[str, Controller]) -> None:
        self.controllers = controllers
        self.states: dict[str, str] = {}
        self.phases: dict[str, Phase] = {}
        self._starts = {name: controller.start for name, controller in controllers.items()}

    def jump(self, name: str, phase: str, time: float) -> None:
        phases = self.controllers[name].phases
        index = [known.name for known in phases].index(phase)
        self._starts[name] = time - sum(earlier.duration for earlier in phases[:index])
        self.phases.pop(name, None)
        self.update(time)

    def update(self, time: float) -> None:
        """A state that an action set holds until the signal's controller next changes phase."""
        for name, controller in self.controllers.items():
            cycle = sum(phase.duration for phase in controller.phases)
            elapsed = (time - self._starts[name] + EPSILON) % cycle if cycle else -1.0
            for phase in controller.phases:
                elapsed -= phase.duration
                if elapsed < 0:
                    if self.phases.get(name) is not phase:
                        self.phases[name] = phase
                        self.states.update({signal: spelling(state) for signal, state in phase.states.items()})
                    break

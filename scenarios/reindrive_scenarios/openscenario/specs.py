"""The storyboard as the file gives it: Init, and the tree of stories, acts, maneuvers, events and actions."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from reindrive_scenarios.openscenario import actions, following, lateral, longitudinal
from reindrive_scenarios.openscenario.actions import Action
from reindrive_scenarios.openscenario.context import ParseContext
from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.openscenario.triggers import ElementReference, Groups, read_trigger
from reindrive_scene.support.errors import suggestion

_ACTIONS: dict[str, type[Action]] = {
    "AcquirePositionAction": actions.AcquirePosition,
    "ActivateControllerAction": Action,
    "AddEntityAction": actions.Add,
    "AnimationAction": actions.Looks,
    "AssignControllerAction": actions.AssignController,
    "AssignRouteAction": actions.AssignRoute,
    "ConnectTrailerAction": actions.ConnectTrailer,
    "CustomCommandAction": actions.CustomCommand,
    "DeleteEntityAction": actions.Delete,
    "DisconnectTrailerAction": actions.DisconnectTrailer,
    "EnvironmentAction": actions.SetEnvironment,
    "FollowTrajectoryAction": following.FollowTrajectory,
    "LaneChangeAction": lateral.ChangeLane,
    "LaneOffsetAction": lateral.ChangeLaneOffset,
    "LateralDistanceAction": lateral.KeepLateralDistance,
    "LightStateAction": actions.SetLights,
    "LongitudinalDistanceAction": longitudinal.KeepDistance,
    "OverrideControllerValueAction": actions.OverrideController,
    "ParameterAction": actions.SetValue,
    "RandomRouteAction": actions.RandomRoute,
    "SetMonitorAction": Action,
    "SpeedAction": longitudinal.ChangeSpeed,
    "SpeedProfileAction": longitudinal.FollowSpeedProfile,
    "SynchronizeAction": longitudinal.Synchronize,
    "TeleportAction": actions.Teleport,
    "TrafficSignalControllerAction": actions.SetSignalPhase,
    "TrafficSignalStateAction": actions.SetSignal,
    "TrafficStopAction": Action,
    "VariableAction": actions.SetValue,
    "VisibilityAction": actions.SetVisibility,
}
_WRAPPERS = {
    f"{word}Action"
    for word in (
        *("Global", "Private", "UserDefined", "Appearance", "Controller", "Entity", "Infrastructure"),
        *("Lateral", "Longitudinal", "Routing", "Traffic", "TrafficSignal", "Trailer"),
    )
}
_AMBIENT_TRAFFIC = ("TrafficSourceAction", "TrafficSinkAction", "TrafficSwarmAction", "TrafficAreaAction")
_PRIORITIES = ("override", "overwrite", "skip", "parallel")


@dataclass(frozen=True)
class ActionSpec:
    """One action of the file."""

    node: Node
    action: Action
    private: bool
    """It acts on the actors of its maneuver group."""
    entities: list[str]
    """Those that it names as its own to act on."""
    mentions: list[str]
    """Those that it is relative to."""

    def actors(self, of_group: list[str]) -> Sequence[str | None]:
        """Whom it is done to. An action on the world is done once, to None."""
        return list(dict.fromkeys(of_group)) if self.private else self.entities or (None,)


@dataclass(eq=False)
class ElementSpec:
    kind: str
    names: tuple[str, ...]
    """Its own name, after those of the elements around it."""
    children: list["ElementSpec"] = field(default_factory=list)
    start: Groups = field(default_factory=list)
    stop: Groups = field(default_factory=list)
    executions: int = 1
    priority: str = "parallel"
    actors: list[str] = field(default_factory=list)
    adds_triggering: bool = False
    action_specs: list[ActionSpec] = field(default_factory=list)
    index: int = -1

    def walk(self) -> Iterator["ElementSpec"]:
        yield self
        for child in self.children:
            yield from child.walk()


def _read_actions(
    context: ParseContext, node: Node, private: bool = False, own: list[str] | None = None
) -> Iterator[ActionSpec]:
    if node.tag in _AMBIENT_TRAFFIC:
        raise node.fault("is not supported: it makes random traffic. Remove it, or declare the vehicles as entities")
    if node.tag in _WRAPPERS:
        node.need("*")
        own = context.group(node) if node.tag == "EntityAction" else own
        for child in node.all():
            yield from _read_actions(context, child, private or node.tag == "PrivateAction", own)
        return
    if node.tag not in _ACTIONS:
        raise node.unknown([*_ACTIONS, *_WRAPPERS])
    kind = _ACTIONS[node.tag]
    needs_entity = kind.moves or kind in (actions.SetVisibility, actions.AssignController, actions.SetLights)
    if needs_entity and not private and own is None:
        raise node.fault("has no entity to act on: it belongs in a <PrivateAction> or an <EntityAction>")
    context.features.add(node.tag)
    mentioned = len(context.mentions)
    action = kind(context, node)
    yield ActionSpec(node, action, private, own or [], [name for name in context.mentions[mentioned:] if name])


def read_init(context: ParseContext, storyboard: Node) -> list[tuple[ActionSpec, str | None]]:
    """Init's actions with their actors, ordered so that each finds what it is relative to already in place."""
    listed: list[tuple[ActionSpec, str | None]] = []
    for node in storyboard.all("Init/Actions/*"):
        for part in node.all() if node.tag == "Private" else [node]:
            for action_spec in _read_actions(context, part):
                if action_spec.private and node.tag != "Private":
                    raise node.fault("belongs in a <Private> that names its entity")
                listed += [
                    (action_spec, name)
                    for name in action_spec.actors(context.group(node) if action_spec.private else [])
                ]
    teleported = {name for action_spec, name in listed if isinstance(action_spec.action, actions.Teleport)}

    def stage(action_spec: ActionSpec, name: str | None) -> int:
        if name is None or isinstance(action_spec.action, actions.AssignRoute | actions.AssignController):
            return 0
        if isinstance(action_spec.action, longitudinal.ChangeSpeed) and not action_spec.mentions:
            return 0
        if isinstance(action_spec.action, following.FollowTrajectory):
            return 3 if name in teleported else 1
        return {actions.Teleport: 1, actions.Add: 1, longitudinal.ChangeSpeed: 2, actions.Delete: 4}.get(
            type(action_spec.action), 3
        )

    stages = [stage(*item) for item in listed]
    by_actor: dict[str | None, list[int]] = {}
    for i, (_, name) in enumerate(listed):
        by_actor.setdefault(name, []).append(i)
    waiting = sorted(range(len(listed)), key=stages.__getitem__)
    needs = {
        i: [
            j
            for other in action_spec.mentions
            if other != name
            for j in by_actor.get(other, [])
            if 0 < stages[j] <= max(stages[i], 1)
        ]
        for i, (action_spec, name) in enumerate(listed)
    }
    done: dict[int, None] = {}
    for level in range(5):
        batch = [i for i in waiting if (stages[i] or (1 if needs[i] else 0)) == level]
        while batch:
            for i in batch:
                if all(j in done for j in needs[i]):
                    done[i] = None
            if not any(i in done for i in batch):
                if level == 1:
                    stuck = ", ".join(dict.fromkeys(str(listed[i][1]) for i in batch))
                    raise listed[batch[0]][0].node.fault(f"is circular: {stuck} are placed relative to each other")
                done[batch[0]] = None
            batch = [i for i in batch if i not in done]
    return [listed[i] for i in done]


def read_stories(context: ParseContext, node: Node) -> ElementSpec:
    node.only_has("Init", "Story", "StopTrigger")
    root = ElementSpec("storyboard", (), stop=read_trigger(context, node.find("StopTrigger"), ()))
    for story in map(Node.declare, node.all("Story")):
        story.only_has("ParameterDeclarations", "Act")
        names = (story.text("name", ""),)
        root.children.append(ElementSpec("story", names, [_read_act(context, act, names) for act in story.all("Act")]))
    plans = list(root.walk())
    by_name: dict[tuple[str, str], list[ElementSpec]] = {}
    for index, plan in enumerate(plans):
        plan.index = index
        by_name.setdefault((plan.kind, "".join(plan.names[-1:]).rpartition("::")[2]), []).append(plan)
    for plan in plans:
        for group in plan.start + plan.stop:
            for condition in group:
                if isinstance(condition.test, ElementReference):
                    _resolve(condition.test, by_name)
    return root


def _resolve(reference: ElementReference, by_name: dict[tuple[str, str], list[ElementSpec]]) -> None:
    """Find the element by the end of its `story::act::...` path. Of several, the nearest to the condition is meant."""
    namesakes = by_name.get((reference.kind, reference.name.rpartition("::")[2]), [])
    found = [plan for plan in namesakes if "::".join(("", *plan.names)).endswith(f"::{reference.name}")]
    if not found:
        known = [name for kind, name in by_name if kind == reference.kind]
        cause = f"refers to the unknown {reference.kind} {reference.name!r}. {suggestion(reference.name, known)}"
        raise reference.node.fault(cause)
    reference.index = max(found, key=lambda plan: list(map(operator.eq, plan.names, reference.scope))).index


def _read_act(context: ParseContext, node: Node, around: tuple[str, ...]) -> ElementSpec:
    node.only_has("ManeuverGroup", "StartTrigger", "StopTrigger")
    names = (*around, node.text("name", ""))
    groups = [_read_group(context, group, names) for group in node.all("ManeuverGroup")]
    start, stop = (read_trigger(context, node.find(tag), names) for tag in ("StartTrigger", "StopTrigger"))
    if context.for_runner:
        stop = [[condition] for group in stop for condition in group]  # There, any one condition stops an act.
    return ElementSpec("act", names, groups, start, stop)


def _read_group(context: ParseContext, node: Node, around: tuple[str, ...]) -> ElementSpec:
    node.only_has("Actors", "CatalogReference", "Maneuver")
    plan = ElementSpec(
        "maneuverGroup", (*around, node.text("name", "")), executions=node.integer("maximumExecutionCount", 1)
    )
    if actors := node.find("Actors"):
        actors.only_has("EntityRef")
        named = [actor for actor in actors.all() if actor.has("entityRef")]
        plan.actors = list(dict.fromkeys(name for actor in named for name in context.group(actor)))
        plan.adds_triggering = actors.flag("selectTriggeringEntities", False)
    for child in node.all():
        if child.tag != "Actors":
            maneuver = child.declare() if child.tag == "Maneuver" else context.catalogs.entry(child, ["Maneuver"])
            maneuver.only_has("ParameterDeclarations", "Event")
            names = (*plan.names, maneuver.text("name", ""))
            events = [_read_event(context, event, names) for event in maneuver.all("Event")]
            plan.children.append(ElementSpec("maneuver", names, events))
    return plan


def _read_event(context: ParseContext, node: Node, around: tuple[str, ...]) -> ElementSpec:
    node.only_has("Action", "StartTrigger")
    names = (*around, node.text("name", ""))
    priority = node.choice("priority", _PRIORITIES, "parallel")
    plan = ElementSpec("event", names, executions=node.integer("maximumExecutionCount", 1))
    plan.priority = "parallel" if context.for_runner else priority  # ScenarioRunner does not read priorities.
    for action in node.all("Action"):
        action_specs = [action_spec for child in action.all() for action_spec in _read_actions(context, child)]
        plan.children.append(ElementSpec("action", (*names, action.text("name", "")), action_specs=action_specs))
    plan.start = read_trigger(context, node.find("StartTrigger"), names)
    return plan

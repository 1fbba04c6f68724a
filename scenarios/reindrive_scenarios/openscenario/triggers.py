"""Triggers: groups of conditions, each with an edge and a delay."""

from collections import deque
from dataclasses import dataclass

from reindrive_scenarios.openscenario.conditions import VALUE_TESTS, Test, read_entity_condition
from reindrive_scenarios.openscenario.context import ParseContext
from reindrive_scenarios.openscenario.nodes import EPSILON, Node
from reindrive_scenarios.openscenario.world import World

ELEMENT_TYPES = ("story", "act", "maneuverGroup", "maneuver", "event", "action")
_STATES = ("standbyState", "runningState", "completeState")
_TRANSITIONS = ("startTransition", "endTransition", "stopTransition", "skipTransition")
_EDGES = ("none", "rising", "falling", "risingOrFalling")


@dataclass
class ElementReference:
    """A condition on a storyboard element, whose index is filled in once the whole storyboard is read."""

    node: Node
    kind: str
    name: str
    state: str
    scope: tuple[str, ...]
    """The names of the elements around the condition."""
    index: int = -1


@dataclass(frozen=True)
class Condition:
    test: Test | ElementReference
    edge: str
    delay: float
    latches: bool
    """Once true it stays true, as in ScenarioRunner."""


Groups = list[list[Condition]]


def read_trigger(context: ParseContext, node: Node | None, scope: tuple[str, ...]) -> Groups:
    if node is None:
        return []
    node.only_has("ConditionGroup")
    groups = []
    for group in node.all():
        group.only_has("Condition")
        conditions = []
        for condition in group.all():
            name = condition.element.get("name", "")
            if name.startswith("criteria_"):
                context.criteria.append(name.removeprefix("criteria_"))
            else:
                conditions.append(_read_condition(context, condition, scope))
        if conditions:
            groups.append(conditions)
    return groups


def _read_condition(context: ParseContext, node: Node, scope: tuple[str, ...]) -> Condition:
    by = node.one_of(("ByEntityCondition", "ByValueCondition"))
    test: Test | ElementReference
    if by.tag == "ByEntityCondition":
        test = read_entity_condition(context, by)
    else:
        inner = by.one_of([*VALUE_TESTS, "StoryboardElementStateCondition"])
        context.features.add(inner.tag)
        if inner.tag in VALUE_TESTS:
            test = VALUE_TESTS[inner.tag](context, inner)
        else:
            kind = inner.choice("storyboardElementType", ELEMENT_TYPES)
            state = inner.choice("state", _STATES + _TRANSITIONS)
            test = ElementReference(inner, kind, inner.text("storyboardElementRef"), state, scope)
    edge = node.choice("conditionEdge", _EDGES, "none")
    if context.for_runner and edge == "rising":
        edge = "none"
    return Condition(test, edge, node.amount("delay", 0.0), context.for_runner)


class _Watch:
    """A condition, and what it remembers during a run."""

    def __init__(self, condition: Condition, world: World) -> None:
        self._condition = condition
        self._reference = condition.test if isinstance(condition.test, ElementReference) else None
        self.test: Test = self._element_test if isinstance(condition.test, ElementReference) else condition.test
        self.remembers = bool(condition.edge != "none" or condition.delay or condition.latches or self._reference)
        self.entities: list[str] = []
        self._seen = 0 if condition.latches else world.recent
        self._previous: bool | None = None
        self._pending: deque[tuple[float, bool]] = deque()
        self._queued = self._delayed = self._latched = False

    def _element_test(self, world: World) -> bool:
        """A transition counts once, and so does a state that came and went between two tests."""
        assert self._reference is not None
        index, state = self._reference.index, self._reference.state
        seen, self._seen = self._seen, world.change_count
        return world.states.get(index) == state or world.changes.get((index, state), 0) > seen

    def holds(self, world: World) -> bool:
        if self._latched:
            return True
        condition = self._condition
        world.triggering = []
        value = self.test(world)
        if value:
            self.entities = world.triggering
        if condition.edge != "none":
            previous, self._previous = self._previous, value
            changed = previous is not None and previous != value
            value = changed and condition.edge != ("falling" if value else "rising")
        if condition.delay:
            if value != self._queued:
                self._queued = value
                self._pending.append((world.time + condition.delay - EPSILON, value))
            value = self._delayed and not (self._pending and self._pending[0][0] < world.time)
            while self._pending and self._pending[0][0] < world.time:
                self._delayed = self._pending.popleft()[1]
                value = value or self._delayed
        self._latched = value and condition.latches
        return value


class Trigger:
    """A trigger from the moment that its element begins to wait on it."""

    def __init__(self, groups: Groups, world: World) -> None:
        self._groups = [[_Watch(condition, world) for condition in group] for group in groups]
        self.entities: list[str] = []
        """The entities that made it fire."""

    def fires(self, world: World) -> bool:
        fired = False
        for group in self._groups:
            holds = True
            for watch in group:
                if holds or watch.remembers:
                    holds = watch.holds(world) and holds
            if holds:
                fired = True
                self.entities = [name for watch in group for name in watch.entities]
        return fired

"""The storyboard's state machine: each element stands by, runs and completes."""

from reindrive_scenarios.openscenario.specs import ElementSpec
from reindrive_scenarios.openscenario.triggers import Trigger
from reindrive_scenarios.openscenario.world import RunningAction, World
from reindrive_scenarios.scenario import StoryboardEvent

INITIAL, STANDBY, RUNNING, COMPLETE = "initState", "standbyState", "runningState", "completeState"
_LOGGED = {"startTransition": "start", "endTransition": "end", "stopTransition": "stop"}


class Element:
    def __init__(
        self, plan: ElementSpec, world: World, parent: "Element | None" = None, *, lenient: bool = False
    ) -> None:
        """If `lenient`, an element that is stopped also counts as having ended, as in ScenarioRunner."""
        self.plan, self.world, self.parent, self._lenient = plan, world, parent, lenient
        self.children = [Element(child, world, self, lenient=lenient) for child in plan.children]
        self.state = INITIAL
        self.trigger: Trigger | None = None
        """What it waits on now: its start trigger in standby, and its stop trigger while running."""
        self._executions = 0
        self._actors: list[str] = []
        self._triggering: list[str] = []
        self._running: list[RunningAction] = []
        self._interrupted = False

    def _change(self, transition: str | None, state: str) -> None:
        world, plan = self.world, self.plan
        was_running, self.state = self.state == RUNNING, state
        world.states[plan.index] = state
        world.change_count += 1
        for name in (state, transition, "endTransition" if self._lenient and was_running else None):
            if name:
                world.changes[plan.index, name] = world.change_count
        groups = plan.start if state == STANDBY else plan.stop if state == RUNNING else None
        self.trigger = Trigger(groups, world) if groups else None
        if plan.kind in ("event", "action") and transition in _LOGGED and (was_running or state == RUNNING):
            self._log(_LOGGED[transition])

    def _log(self, change: str) -> None:
        plan = self.plan
        action_specs = [action_spec for part in plan.walk() for action_spec in part.action_specs]
        actors = tuple(
            dict.fromkeys(
                name
                for action_spec in action_specs
                for name in (self._actors if action_spec.private else action_spec.entities)
            )
        )
        action = plan.action_specs[0].node.tag if plan.action_specs else ""
        moves = bool(actors) and any(action_spec.action.moves for action_spec in action_specs)
        event = StoryboardEvent(self.world.time, change, plan.kind, plan.names[-1], action, actors, moves)  # type: ignore[arg-type]
        self.world.log.append(event)

    def enter(self) -> None:
        """Its parent has started."""
        self._executions = 0
        self._change(None, STANDBY)
        if self.trigger is None:
            self._start()

    def test_triggers(self) -> None:
        trigger = self.trigger
        if self.state == STANDBY:
            if trigger is not None and not trigger.fires(self.world):
                return
            self._triggering = trigger.entities if trigger else []
            self._start()
        elif trigger is not None and self.parent is not None and trigger.fires(self.world):
            self.stop()
        if self.state == RUNNING and self.plan.kind != "event":
            for child in self.children:
                if child.state != COMPLETE and not (child.state == RUNNING and child.plan.kind == "event"):
                    child.test_triggers()

    def _start(self) -> None:
        plan, parent = self.plan, self.parent
        if parent is not None:
            self._actors = parent._actors
            if plan.kind == "maneuverGroup":
                self._actors = plan.actors + (parent._triggering if plan.adds_triggering else [])
            elif plan.kind == "event" and not self._actors and parent.parent and parent.parent.plan.adds_triggering:
                self._actors = self._triggering
        rivals = [] if parent is None or plan.priority == "parallel" else parent.children
        rivals = [rival for rival in rivals if rival.state == RUNNING]
        if rivals and plan.priority == "skip":
            self.world.change_count += 1
            self.world.changes[plan.index, "skipTransition"] = self.world.change_count
            return
        for rival in rivals:
            rival.stop()
        self._executions += 1
        self._change("startTransition", RUNNING)
        for child in self.children:
            child._reset()
        for child in self.children:
            child.enter()
        if plan.kind == "action":
            self._begin_actions()
        elif plan.kind == "event" and not self.children:
            self._end()

    def _reset(self) -> None:
        self.state = self.world.states[self.plan.index] = INITIAL
        for child in self.children:
            child._reset()

    def _begin_actions(self) -> None:
        self._running, self._interrupted = [], False
        begun = [
            self.world.begin(action_spec.action, actor, self.plan.index)
            for action_spec in self.plan.action_specs
            for actor in action_spec.actors(self._actors)
        ]
        self._running = [action for action in begun if action in self.world.running]
        for action in self._running:
            action.owner = self
        if not self._running:
            self._end()

    def action_over(self, action: RunningAction, *, stopped: bool) -> None:
        """An action on several actors is over when it is over for all of them."""
        self._running.remove(action)
        self._interrupted |= stopped
        if not self._running:
            self.stop() if self._interrupted else self._end()

    def _end(self) -> None:
        again = self._executions < self.plan.executions
        self._change("endTransition", STANDBY if again else COMPLETE)
        self._tell_parent()

    def stop(self) -> None:
        if self.state == COMPLETE:
            return
        self._change("stopTransition", COMPLETE)
        for action in self._running:
            action.owner = None
            self.world.finish(action, stopped=True)
        self._running = []
        for child in self.children:
            child.stop()
        self._tell_parent()

    def _tell_parent(self) -> None:
        parent = self.parent
        # The storyboard itself ends only by its stop trigger.
        running = parent is not None and parent.state == RUNNING and parent.parent is not None
        if parent and running and all(child.state == COMPLETE for child in parent.children):
            parent._end()

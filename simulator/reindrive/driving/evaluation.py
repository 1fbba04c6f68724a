"""`reindrive drive`: policies through one scenario on one scene."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Unpack

import numpy as np

from reindrive.driving.policy import OpenPolicy
from reindrive.driving.protocols import check_policy, defaults_of, open_policy
from reindrive.driving.recording import run_episode
from reindrive.driving.records import EPISODE_FILE, RESULTS_FILE, Results
from reindrive.driving.results import NotRun, write_results
from reindrive.driving.simulation import fps_of
from reindrive.simulator import Simulator, sensors_on
from reindrive.spec import ClosedLoopKeywords, RunSpec, ScenarioSource
from reindrive.status import NOT_APPLICABLE, Status, reason_of, status_of
from reindrive_bridge.user_classes import is_signal
from reindrive_scenarios.spec import FilePath
from reindrive_scenarios.staging import Staging
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import check_folder_is_free, new_folder

log = logging.getLogger(__name__)

MAX_EPISODES = 10_000
MAX_JITTER = 3.0


class Acts(Protocol):
    def act(self, observation: Any, /) -> Any: ...


PolicySource = str | type | Acts | OpenPolicy


def drive(
    scene: Scene | FilePath,
    output: FilePath,
    *,
    policy: PolicySource | Sequence[PolicySource],
    policy_options: Mapping[str, Any] | None = None,
    scenario: RunSpec | ScenarioSource = None,
    episodes: int = 1,
    jitter: float = 0.0,
    video: bool = True,
    isolate: bool = False,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda text: None,
    **options: Unpack[ClosedLoopKeywords],
) -> Results:
    """Drive, score and report, and return what results.json holds.

    `policy` is what `open_policy` takes or gives, or a list of such to compare. Each drives `episodes` episodes, on
    consecutive seeds; `jitter` moves each seed's route up to that many metres sideways. `scenario` and the `options`
    make a `RunSpec`, or `scenario` is one. If no episode can run, the first one's error is raised. An interruption is
    raised after the finished episodes have been written. With `isolate`, as on the command line, a policy that is given
    as MODULE:CLASS or FILE.py:CLASS runs in a process of its own, so that a crash fails only its episode.
    """
    spec = RunSpec.of("drive", scenario, options)
    fps_of(spec)
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be 1 to {MAX_EPISODES}, not {episodes}. For more, write a batch job")
    if not 0 <= jitter <= MAX_JITTER:
        raise InputError(f"jitter must be 0 to {MAX_JITTER:g} m, not {jitter}")
    sources = list(policy) if isinstance(policy, list | tuple) else [policy]
    if not sources:
        raise InputError("no policy is given")
    for source in sources:
        check_policy(source, policy_options)
    check_folder_is_free(Path(output), marker=RESULTS_FILE, overwrite=overwrite)
    simulator = Simulator(scene, spec)
    for source in sources:
        sensors_on(simulator.scene, defaults_of(source).applied_to(spec), main_only=True)
    specs = [_jittered(spec, seed, jitter) for seed in range(spec.seed, spec.seed + episodes)]
    with contextlib.ExitStack() as stack:
        policies = _open_all(sources, partial(open_policy, options=policy_options, isolate=isolate), stack)
        simulator.load()
        folder = stack.enter_context(new_folder(Path(output), marker=RESULTS_FILE, overwrite=overwrite))
        session = _Evaluation(simulator, folder, video, progress)
        interruption = session.drive_all(specs, policies)
        if not session.finished:
            raise interruption or session.errors[0]
        results = write_results(folder, session.finished, not_run=session.not_run)
    if interruption:
        raise interruption
    return results


@dataclass
class _Evaluation:
    """The episodes of one call."""

    simulator: Simulator
    folder: Path
    video: bool
    progress: Callable[[str], object]
    finished: list[Path] = field(default_factory=list)
    not_run: list[NotRun] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)
    _staged: tuple[RunSpec, Staging] | None = None

    def drive_all(self, specs: list[RunSpec], policies: list[OpenPolicy]) -> BaseException | None:
        """Returns the signal that cut it short, if one did."""
        tasks = [(spec, policy) for spec in specs for policy in policies]
        try:
            for spec, policy in tasks:
                self._drive(spec, policy)
                if policy.interruption:
                    raise policy.interruption
        except BaseException as error:
            if not is_signal(error):
                raise
            for spec, policy in tasks[len(self.finished) + len(self.not_run) :]:
                self._note(spec, policy, Status.ERROR, "the run was interrupted")
            return error
        return None

    def _drive(self, spec: RunSpec, policy: OpenPolicy) -> None:
        folder = self.folder / "episodes" / f"{len(self.finished):04d}"
        try:
            if self._staged is None or self._staged[0] is not spec:
                self._staged = spec, self.simulator.stage(spec, closed_loop=True)
            with new_folder(folder, marker=EPISODE_FILE) as unfinished:
                run_episode(
                    unfinished,
                    self.simulator,
                    spec,
                    policy,
                    staging=self._staged[1],
                    video=self.video,
                    progress=self.progress,
                )
        except Exception as error:
            if self._staged is None and not isinstance(error, NOT_APPLICABLE):
                raise  # A fault in the scenario's file or its options would only repeat.
            if not isinstance(error, InputError):
                log.error("The simulator failed.", exc_info=error)
            self.errors.append(error)
            self._note(spec, policy, status_of(error), reason_of(error))
        else:
            self.finished.append(folder)

    def _note(self, spec: RunSpec, policy: OpenPolicy, status: Status, reason: str) -> None:
        scene = self.simulator.scene.name
        self.not_run.append(NotRun(scene=scene, spec=spec, policy=policy.name, status=status, reason=reason))


def _jittered(spec: RunSpec, seed: int, jitter: float) -> RunSpec:
    drawn = round(jitter * np.random.default_rng(seed).uniform(-1, 1), 3)
    return spec.with_seed(seed, shift=spec.shift + drawn)


def _open_all(
    sources: Sequence[object], open_one: Callable[[object], OpenPolicy], stack: contextlib.ExitStack
) -> list[OpenPolicy]:
    """Each with a name of its own. Those that are opened here are closed with the stack."""
    policies = []
    uses: Counter[str] = Counter()
    for source in sources:
        policy = source if isinstance(source, OpenPolicy) else open_one(source)
        if policy is not source:
            stack.callback(policy.close)
        uses[policy.name] += 1
        name = policy.name if uses[policy.name] == 1 else f"{policy.name} #{uses[policy.name]}"
        policies.append(replace(policy, name=name))
    return policies

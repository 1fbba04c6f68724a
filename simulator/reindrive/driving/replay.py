"""Driving an episode again from its recorded actions, and checking that nothing differs."""

import contextlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reindrive.driving.policy import OpenPolicy
from reindrive.driving.recording import run_episode
from reindrive.driving.records import (
    EPISODE_FILE,
    RESULTS_FILE,
    Action,
    EpisodeRecord,
    Observation,
    Setup,
)
from reindrive.driving.sensing import read_sensors
from reindrive.driving.stored import read_actions, read_episode
from reindrive.simulator import Simulator
from reindrive.spec import RunSpec
from reindrive_bridge.policy import PolicyFailure
from reindrive_generator.generator import Generator
from reindrive_generator.registry import kind_of
from reindrive_scenarios.spec import FilePath
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import new_folder
from reindrive_scene.support.yaml_files import validated

_VERDICT = ("status", "end", "collision", "at_fault", "impact_speed", "progress", "neuroncap", "hd_score")
_POSES, _PIXELS = 0, 1
"""The halves of a step's checksum."""


@dataclass(frozen=True)
class Replay:
    episode: EpisodeRecord
    """The new run's record."""
    difference: str | None
    """How it departs from the old one; None if every pose, every pixel and the verdict are the same."""


def replay(
    episode: FilePath,
    *,
    output: FilePath | None = None,
    scene: FilePath | None = None,
    scenario: FilePath | None = None,
    generator: Generator | str | None = None,
    generator_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Replay:
    """Needs no policy. `output` keeps the new run, with video. `scene` and `scenario` are for files that moved.

    `generator` replaces the recorded one. One of your own must be given, since a stored file never runs code.
    """
    folder = Path(episode)
    if (folder / RESULTS_FILE).exists():
        raise InputError(f"{folder}: holds a whole run. Name one episode's folder, as {RESULTS_FILE} lists them")
    if output is not None and folder.resolve().is_relative_to(Path(output).resolve()):
        raise InputError(f"{output}: holds the episode itself. Choose another folder")
    record = read_episode(folder)
    log = read_actions(folder)
    spec = _spec_of(record, folder / EPISODE_FILE, scenario, generator, generator_options)
    simulator = Simulator(record["scene_folder"] if scene is None else scene, spec)
    with contextlib.ExitStack() as stack:
        if output is None:
            target = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            target = stack.enter_context(new_folder(Path(output), marker=EPISODE_FILE, overwrite=overwrite))
        recorded = _RecordedPolicy(log["actions"], log["failure"], log.get("twin_actions"))
        policy = OpenPolicy(record["policy"], recorded, record["policy_options"])
        sensors = read_sensors(record["sensors"])
        again = run_episode(target, simulator, spec, policy, sensors=sensors, video=output is not None)
        checksums = read_actions(target)["checksums"]
    return Replay(again, _difference(record, again, log["checksums"], checksums))


def _spec_of(
    record: EpisodeRecord,
    path: Path,
    scenario: FilePath | None,
    generator: Generator | str | None,
    generator_options: Mapping[str, Any] | None,
) -> RunSpec:
    keys = record["recipe"] | {"fps": record["sensors"]["fps"], "depth": record["sensors"]["depth"]}
    if scenario is not None:
        keys["scenario"] = os.fspath(scenario)
    if generator is not None:
        keys |= {"generator": generator, "generator_options": {}}
    spec = validated(keys, RunSpec, str(path))
    if generator is None and kind_of(spec.generator).is_users_code:
        raise InputError(
            f"{path}: its pictures were made by {spec.generator!r}, and a replay runs no code that a file names. "
            "Give that with --generator, and its options with -g"
        )
    return spec.model_copy(update={"generator_options": spec.generator_options | dict(generator_options or {})})


class _RecordedPolicy:
    """Does as another once did."""

    needs = ()

    def __init__(self, actions: list[Action], failure: str | None, twin_actions: list[Action] | None = None) -> None:
        self._actions = iter(actions)
        self._failure = failure
        self._twin_actions = twin_actions

    def reset(self, setup: Setup) -> None:
        pass

    def act(self, observation: Observation) -> Action:
        for action in self._actions:
            return action
        raise PolicyFailure(self._failure or "the recorded actions ran out")

    def for_twin(self) -> "_RecordedPolicy | None":
        return None if self._twin_actions is None else _RecordedPolicy(self._twin_actions, self._failure)

    def close(self) -> None:
        pass


def _difference(old: Mapping[str, Any], new: Mapping[str, Any], recorded: list[str], replayed: list[str]) -> str | None:
    """Poses, the verdict and pixels are told apart: another release may draw the same drive differently."""
    differences = []
    if (step := _first_mismatch(recorded, replayed, _POSES)) is not None:
        differences.append(f"at step {step}, the ego or an actor is somewhere else")
    elif len(recorded) != len(replayed):
        differences.append(f"it took {len(replayed) - 1} steps, not {len(recorded) - 1}")
    if changed := [key for key in _VERDICT if old.get(key) != new[key]]:
        differences.append(f"{changed[0]} was {old.get(changed[0])} and is {new[changed[0]]}")
    if not differences and (step := _first_mismatch(recorded, replayed, _PIXELS)) is not None:
        return (
            f"every pose and the verdict are the same, but from step {step} the sensors show something else, "
            "as they do with another release, generator or machine"
        )
    return "; ".join(differences) or None


def _first_mismatch(recorded: list[str], replayed: list[str], half: int) -> int | None:
    for step, (old, new) in enumerate(zip(recorded, replayed, strict=False)):
        if old.split(":")[half] != new.split(":")[half]:
            return step
    return None

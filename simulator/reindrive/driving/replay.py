"""Driving an episode again from its recorded actions, and checking that nothing differs."""

import contextlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reindrive.driving.drivers import Driver
from reindrive.driving.recipe import Recipe
from reindrive.driving.recording import ACTIONS_FILE, EPISODE_FILE, read_stored, run_episode
from reindrive.driving.sensing import read_sensors
from reindrive_bridge.policy import PolicyFailure
from reindrive_generator.registry import open_generator
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import new_folder
from reindrive_scene.support.yaml_files import validated


@dataclass(frozen=True)
class Replay:
    episode: dict[str, Any]
    """The new run's record."""
    difference: str | None
    """Where it first departs from the old one; None if every pose and every pixel is the same."""


def replay(
    episode: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    scene: str | os.PathLike[str] | None = None,
    scenario: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Replay:
    """Needs no policy. `output` keeps the new run, with video. `scene` and `scenario` are for files that moved."""
    folder = Path(episode)
    if (folder / "results.json").exists():
        raise InputError(f"{folder}: holds a whole run. Name one episode's folder, as results.json lists them")
    if output is not None and folder.resolve().is_relative_to(Path(output).resolve()):
        raise InputError(f"{output}: holds the episode itself. Choose another folder")
    record = read_stored(folder / EPISODE_FILE, "policy", "policy_options", "scene_folder", "recipe", "sensors")
    log = read_stored(folder / ACTIONS_FILE, "actions", "checksums", "failure")
    moved = {} if scenario is None else {"scenario": os.fspath(scenario)}
    recipe = validated(record["recipe"] | moved, Recipe, str(folder / EPISODE_FILE))
    opened = Scene.open(record["scene_folder"] if scene is None else scene)
    with contextlib.ExitStack() as stack:
        if output is None:
            target = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            target = stack.enter_context(new_folder(Path(output), marker=EPISODE_FILE, overwrite=overwrite))
        again = run_episode(
            target,
            renderer=Renderer(opened, donors=[Scene.open(donor) for donor in recipe.donors]),
            generator=open_generator(recipe.generator, **recipe.generator_options),
            staging=recipe.stage(opened),
            recipe=recipe,
            policy=Driver(record["policy"], _Recorded(log), record["policy_options"]),
            rig=read_sensors(record["sensors"]),
            fps=record["sensors"]["fps"],
            depth=record["sensors"]["depth"],
            video=output is not None,
        )
        checksums = read_stored(target / ACTIONS_FILE)["checksums"]
    return Replay(again, _first_difference(log["checksums"], checksums) or _changed_score(record, again))


class _Recorded:
    """The policy that does as another once did."""

    needs = ()

    def __init__(self, log: dict[str, Any]) -> None:
        self._log = log

    def reset(self, setup: dict[str, Any]) -> None:
        self._actions = iter(self._log["actions"])

    def act(self, observation: dict[str, Any]) -> Any:
        for action in self._actions:
            return action
        raise PolicyFailure(self._log["failure"] or "the recorded actions ran out")

    def close(self) -> None:
        pass


def _first_difference(recorded: list[str], replayed: list[str]) -> str | None:
    for part, what in enumerate(("the ego or an actor is somewhere else", "the sensors show something else")):
        for step, (old, new) in enumerate(zip(recorded, replayed, strict=False)):
            if old.split(":")[part] != new.split(":")[part]:
                return f"at step {step}, {what}"
    if len(recorded) != len(replayed):
        return f"it took {len(replayed) - 1} steps, not {len(recorded) - 1}"
    return None


def _changed_score(record: dict[str, Any], again: dict[str, Any]) -> str | None:
    for key in ("status", "end", "collision", "at_fault", "impact_speed", "progress", "neuroncap", "hd_score"):
        if record.get(key) != again[key]:
            return f"{key} is {again[key]}, not {record.get(key)}"
    return None

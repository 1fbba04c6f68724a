"""`reindrive drive`: policies through one scenario on one scene."""

import contextlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reindrive.driving.drivers import Driver, check_policy, open_policy
from reindrive.driving.recipe import Recipe
from reindrive.driving.recording import EPISODE_FILE, run_episode
from reindrive.driving.results import RESULTS_FILE, NotRun, write_results
from reindrive.driving.simulation import DEFAULT_FPS, check_fps
from reindrive.not_applicable import NOT_APPLICABLE, reason_of
from reindrive.rig import Rig, choose_sensors
from reindrive_generator.registry import open_generator
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import check_folder_is_free, new_folder
from reindrive_scene.support.yaml_files import validated

log = logging.getLogger(__name__)

MAX_EPISODES, MAX_JITTER = 10_000, 3.0


def drive(
    scene: Scene | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    policy: Any,
    policy_options: Mapping[str, Any] | None = None,
    episodes: int = 1,
    jitter: float = 0.0,
    rig: Rig | str | os.PathLike[str] | None = None,
    cameras: str | Sequence[str] | None = None,
    size: str | tuple[int, int] | None = None,
    lidar: bool = False,
    depth: bool = False,
    fps: float = DEFAULT_FPS,
    video: bool = True,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda text: None,
    **options: Any,
) -> dict[str, Any]:
    """Drive, score and report, and return what results.json holds.

    `policy` is what `open_policy` takes or gives, or a list of such to compare. Each drives `episodes` episodes, on
    consecutive seeds; `jitter` moves each seed's route up to that many metres sideways. The other `options`, such as
    `scenario`, `seed` and `generator`, are a `Recipe`'s. If no episode can run, the first one's error is raised.
    """
    base, output = validated(options, Recipe, "drive"), Path(output)
    check_fps(fps)
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be 1 to {MAX_EPISODES}, not {episodes}. For more, write a batch job")
    if not 0 <= jitter <= MAX_JITTER:
        raise InputError(f"jitter must be 0 to {MAX_JITTER:g} m, not {jitter}")
    policies = list(policy) if isinstance(policy, list | tuple) else [policy]
    if not policies:
        raise InputError("no policy is given")
    for each in policies:
        check_policy(each)
    check_folder_is_free(output, marker=RESULTS_FILE, overwrite=overwrite)
    opened = scene if isinstance(scene, Scene) else Scene.open(scene)
    sensors = choose_sensors(opened, cameras=cameras, size=size, rig=rig, lidar=lidar, main_only=True)
    renderer = Renderer(opened, donors=[Scene.open(donor) for donor in base.donors])
    with contextlib.ExitStack() as stack:
        drivers = _open_all(policies, policy_options, stack)
        generator = open_generator(base.generator, **base.generator_options)
        partial = stack.enter_context(new_folder(output, marker=RESULTS_FILE, overwrite=overwrite))
        finished: list[Path] = []
        lost: list[tuple[NotRun, Exception]] = []
        for seed in range(base.seed, base.seed + episodes):
            shift = base.shift + round(jitter * np.random.default_rng(seed).uniform(-1, 1), 3)
            recipe, staging = base.model_copy(update={"seed": seed, "shift": shift}), None
            for driver in drivers:
                folder = partial / "episodes" / f"{len(finished):04d}"
                try:
                    staging = staging or recipe.stage(opened)
                    with new_folder(folder, marker=EPISODE_FILE) as scratch:
                        run_episode(
                            scratch,
                            renderer=renderer,
                            generator=generator,
                            staging=staging,
                            recipe=recipe,
                            policy=driver,
                            rig=sensors,
                            fps=fps,
                            depth=depth,
                            video=video,
                            progress=progress,
                        )
                except Exception as error:
                    if staging is None and not finished and not isinstance(error, NOT_APPLICABLE):
                        raise  # A fault in the scenario's file or its options would only repeat.
                    lost.append((_not_run(opened, recipe, driver, error), error))
                    continue
                finished.append(folder)
        if not finished:
            raise lost[0][1]
        return write_results(partial, finished, not_run=[each for each, _ in lost])


def _open_all(policies: list[Any], options: Mapping[str, Any] | None, stack: contextlib.ExitStack) -> list[Driver]:
    drivers = []
    names: Counter[str] = Counter()
    for each in policies:
        driver = each if isinstance(each, Driver) else open_policy(each, options)
        if driver is not each:
            stack.callback(driver.close)
        names[driver.name] += 1
        is_taken = names[driver.name] > 1
        drivers.append(replace(driver, name=f"{driver.name} #{names[driver.name]}") if is_taken else driver)
    return drivers


def _not_run(scene: Scene, recipe: Recipe, driver: Driver, error: Exception) -> NotRun:
    if not isinstance(error, InputError):
        log.error("The simulator failed.", exc_info=error)
    refused = isinstance(error, NOT_APPLICABLE)
    return NotRun(scene=scene.name, recipe=recipe, policy=driver.name, reason=reason_of(error), refused=refused)

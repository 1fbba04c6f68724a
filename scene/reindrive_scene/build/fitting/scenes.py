"""Fit a scene's model, as the last step of a build or later without the log."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from reindrive_scene.build.fitting.fitter import Fitter
from reindrive_scene.build.saving import copy_recording, write_fit
from reindrive_scene.render.seeding import seed_gaussians
from reindrive_scene.scene import Scene
from reindrive_scene.storage import new_scene_folder
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.progress import Share

STEPS, FEWEST_PASSES, MOST_PASSES = 4500, 12, 120
"""At a quality of 1: the images drawn in all, within these limits for each one."""
MAX_QUALITY = 20.0


def fit_scene(
    scene: Scene | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    quality: float = 1.0,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda step: None,
) -> Scene:
    """Fit a scene that has no model, or go on fitting one that has. `folder` may be its own, with `overwrite`."""
    check_quality(quality)
    scene = scene if isinstance(scene, Scene) else Scene.open(scene)
    with new_scene_folder(Path(folder), overwrite=overwrite) as partial, threadpool_limits(1, user_api="blas"):
        copy_recording(scene, partial)
        write_fit(replace(fitted(scene, quality, progress), folder=partial))
    return Scene.open(folder)


def check_quality(quality: float) -> None:
    if not 0 <= quality <= MAX_QUALITY:
        raise InputError(f"the quality must be from 0 to {MAX_QUALITY:.0f}, got {quality}")


def fitted(scene: Scene, quality: float, progress: Callable[[str], object]) -> Scene:
    progress("Placing the Gaussians")
    model = scene.gaussians or seed_gaussians(scene)
    passes = int(np.ceil(quality * np.clip(STEPS / len(scene.views), FEWEST_PASSES, MOST_PASSES)))
    if not passes:
        return replace(scene, gaussians=model)
    return Fitter(scene, model).run(passes, lambda done: progress(Share("Fitting the images", done)))

"""One picture of every named corner case on a scene."""

import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from reindrive.simulator import Simulator
from reindrive.spec import RunSpec
from reindrive_scenarios.editing.corner_cases import CORNER_CASES
from reindrive_scenarios.staging import FitError, Staging
from reindrive_scenarios.top_view import check_picture_path, write_picture
from reindrive_scene.geometry import Array
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError, suggestion

_COLUMNS = 4
_GUTTER, _CAPTION = 4, 26
_PAPER, _INK = 24, (235, 235, 235)


def write_contact_sheet(
    scene: Scene,
    path: str | os.PathLike[str],
    *,
    spec: RunSpec | None = None,
    cases: Sequence[str] | None = None,
    camera: str | None = None,
    width: int = 640,
    overwrite: bool = False,
) -> dict[str, str]:
    """Write a row of four moments for each case. Returns the reason for each case that does not fit, and has no row.

    `spec` gives the generator, the donors and the seed.
    """
    check_picture_path(Path(path), overwrite=overwrite)
    for name in cases or ():
        if name not in CORNER_CASES:
            raise InputError(f"there is no corner case {name!r}. {suggestion(name, CORNER_CASES)}")
    recorded = scene.cameras[0] if camera is None else scene.camera(camera)
    view = recorded.resized(width, max(round(width * min(recorded.height / recorded.width, 9 / 16)), 1))
    simulator = Simulator(scene, spec)
    seed = simulator.spec.seed
    rows, refusals = [], {}
    for name in cases or CORNER_CASES:
        try:
            staging = simulator.stage(RunSpec(scenario=name, seed=seed))
        except FitError as error:
            refusals[name] = error.reason
            rows.append(_caption(f"{name} does not fit: {error.reason}", width))
            continue
        times = _moments(staging)
        # Each is a clip of its own, as a video model would blur moments that are a second apart.
        frames = [next(simulator.frames(view, [staging.state_at(t)], seed=seed)) for t in times]
        shown = ", ".join(f"{time - staging.start_time:.1f}" for time in times)
        rows.append(_caption(f"{name}   {CORNER_CASES[name].description}   At {shown} s.", width))
        margins = ((0, 0), (_GUTTER, 0), (0, 0))
        rows.append(np.hstack([np.pad(frame.rgb, margins, constant_values=_PAPER) for frame in frames]))
    rows.append(_caption(f"{scene.name}. {scene.terms}", width))
    write_picture(np.vstack(rows), Path(path), overwrite=overwrite)
    return refusals


def _moments(staging: Staging) -> list[float]:
    start, end = staging.start_time, staging.end_time
    critical = min(staging.critical_time or end, start + 0.8 * (end - start))
    return [start + 0.3 * (critical - start), start + 0.7 * (critical - start), critical, min(critical + 1.2, end)]


def _caption(text: str, width: int) -> Array:
    strip = np.full((_CAPTION, _COLUMNS * (width + _GUTTER), 3), _PAPER, np.uint8)
    cv2.putText(strip, text, (_GUTTER + 2, _CAPTION - 7), cv2.FONT_HERSHEY_SIMPLEX, 0.55, _INK, 1, cv2.LINE_AA)
    return strip

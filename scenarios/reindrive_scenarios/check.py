"""What a scenario uses, and which scenes it fits."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from reindrive_scenarios.editing.corner_cases import CORNER_CASES
from reindrive_scenarios.retarget.rollout import EGO_SPEED
from reindrive_scenarios.scenario import Scenario
from reindrive_scenarios.staging import FitError, Staging, load, stage
from reindrive_scenarios.top_view import top_view, write_picture
from reindrive_scene.scene import Scene

_MAX_TOP_VIEWS = 8
_ABSENT = {
    "removed": "recorded actors removed",
    "left_out": "too far off to be in the scene",
    "passed_over_or_under": "left out, as the ego passes over or under them",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Check:
    uses: dict[str, Any]
    fits: list[Staging]
    """The best first."""
    refusals: list[tuple[Scene, str]]

    @property
    def report(self) -> dict[str, Any]:
        fits = [{"folder": str(staging.scene.folder), **staging.report} for staging in self.fits]
        refusals = [{"folder": str(scene.folder), "scene": scene.name, "reason": why} for scene, why in self.refusals]
        return {**self.uses, "fits": fits, "refusals": refusals}

    @property
    def text(self) -> str:
        lines = [
            f"{key.replace('_', ' ').capitalize():13}{value if isinstance(value, str) else ', '.join(value)}"
            for key, value in self.uses.items()
            if value and key != "notes"
        ]
        lines += [f"{'Note':13}{note}" for note in self.uses.get("notes", ())]
        for rank, staging in enumerate(self.fits, 1):
            lines += [
                "",
                f"{rank}. {staging.scene.folder}: fits",
                *(f"   {line}" for line in _described(staging.report)),
            ]
        for scene, reason in self.refusals:
            lines += ["", f"-  {scene.folder}: does not fit", f"   {reason}"]
        return "\n".join(lines)

    def write_top_views(self, path: Path | None = None, *, overwrite: bool = False) -> Path:
        """Draw the best fits, one under another. By default the file is a new one, named after the scenario."""
        if path is None:
            endings = (f"-{number}" if number > 1 else "" for number in itertools.count(1))
            names = (Path(f"{self.fits[0].name}-top{ending}.png") for ending in endings)
            path = next(name for name in names if overwrite or not name.exists())
        views = [top_view(staging) for staging in self.fits[:_MAX_TOP_VIEWS]]
        for rank, (view, staging) in enumerate(zip(views, self.fits, strict=False), 1):
            title = f"{rank}. {staging.scene.name}"
            cv2.putText(view, title, (470, len(view) - 30), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
        write_picture(np.vstack(views), path, overwrite=overwrite)
        return path


def check_scenario(
    scenario: str | os.PathLike[str], scenes: Sequence[Scene | str | os.PathLike[str]] = (), **options: Any
) -> Check:
    """Stage a scenario on each scene, with the options of `stage`, and rank the scenes."""
    loaded = load(scenario, **options)
    uses: dict[str, Any] = {"scenario": os.fspath(scenario)}
    if isinstance(loaded, Scenario):
        speed = EGO_SPEED if options.get("ego_speed") is None else options["ego_speed"]
        driven = f", left to a controller, so driven along its lane at up to {speed:g} m/s"
        uses |= {
            "description": loaded.description,
            "ego": loaded.ego + driven * loaded.ego_needs_driver,
            "actors": [f"{name} ({entity.kind})" for name, entity in loaded.entities.items() if name != loaded.ego],
            "road": loaded.road and str(loaded.road.path),
            "parameters": [f"{name}={value}" for name, value in loaded.parameters.items()],
            "uses": list(loaded.features),
            "notes": list(loaded.notes),
        }
    elif isinstance(loaded, str):
        uses["description"] = CORNER_CASES[loaded].description
    elif loaded is not None:
        uses["actors"] = list(loaded.actors)
    fits, refusals = [], []
    for given in scenes:
        scene = given if isinstance(given, Scene) else Scene.open(given)
        try:
            fits.append(stage(scene, scenario, **options))
        except FitError as error:
            refusals.append((scene, error.reason))
    return Check(uses=uses, fits=sorted(fits, key=lambda staging: staging.report.get("cost", 0)), refusals=refusals)


def _described(report: dict[str, Any]) -> list[str]:
    (start, end), critical = report["window"], report["critical"]
    lines = [f"window {start:.2f} to {end:.2f} s"]
    if report.get("onset") is not None and report["onset"] < start:
        lines[0] += f" (the manoeuvre begins earlier, at {report['onset']:.2f} s)"
    if critical["kind"] != "none":
        other = f" with {critical['with']}" if critical["with"] else ""
        lines[0] += f"; {critical['kind']}{other} at {critical['time']:.2f} s"
    if place := report.get("placement"):
        driven = "" if report["driven_at"] is None else f", driven at {report['driven_at']:g} m/s"
        lines += [
            f"the ego starts {place['along']:.1f} m along the drive{driven}, and keeps within "
            f"{report['path_error']:.2f} m of the recorded path",
            f"errors: minimum gap {report['gap_error']:.2f} m, time to collision "
            f"{report['time_to_collision_error']:.2f} s, speed {report['speed_error']:.2f} m/s; "
            f"added lateral acceleration {report['added_lateral_acceleration']:.2f} m/s²",
        ]
        if report["share_off_road"]:
            lines.append(f"a vehicle is beside the road for {report['share_off_road']:.0%} of the time")
    for key, label in _ABSENT.items():
        if report.get(key):
            lines.append(f"{label}: {', '.join(report[key])}")
    return lines

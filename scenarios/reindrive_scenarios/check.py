"""What a scenario uses, and which scenes it fits."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import cv2
import numpy as np

from reindrive_scenarios.editing.named import NAMED_SCENARIOS
from reindrive_scenarios.edits import Edits
from reindrive_scenarios.expressions import as_text
from reindrive_scenarios.report import FitReport
from reindrive_scenarios.retarget.rollout import EGO_SPEED
from reindrive_scenarios.spec import FilePath, ScenarioKeywords, ScenarioSpec
from reindrive_scenarios.staging import FitError, Staging, load, spec_of, stage
from reindrive_scenarios.top_view import top_view, write_picture
from reindrive_scene.scene import Scene

_MAX_TOP_VIEWS = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Check:
    uses: dict[str, str | list[str] | None]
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
        lines += [f"{'Note':13}{note}" for note in self.uses.get("notes") or ()]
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
    scenario: ScenarioSpec | FilePath,
    scenes: Sequence[Scene | FilePath] = (),
    *,
    closed_loop: bool = False,
    **options: Unpack[ScenarioKeywords],
) -> Check:
    """Stage a scenario on each scene, with the options of `stage`, and rank the scenes."""
    spec = spec_of(scenario, **options)
    uses = _uses(spec)
    fits, refusals = [], []
    for given in scenes:
        scene = given if isinstance(given, Scene) else Scene.open(given)
        try:
            fits.append(stage(scene, spec, closed_loop=closed_loop))
        except FitError as error:
            refusals.append((scene, error.reason))
    return Check(uses=uses, fits=sorted(fits, key=lambda staging: staging.report.get("cost", 0)), refusals=refusals)


def _uses(spec: ScenarioSpec) -> dict[str, str | list[str] | None]:
    loaded = load(spec)
    if loaded is None:
        return {"scenario": spec.source}
    if isinstance(loaded, str):
        return {"scenario": spec.source, "description": NAMED_SCENARIOS[loaded]}
    if isinstance(loaded, Edits):
        values = [f"{name}={as_text(value)}" for name, value in loaded.parameters.items()]
        return {"scenario": spec.source, "actors": list(loaded.actors), **({"parameters": values} if values else {})}
    ego = loaded.ego
    if loaded.ego_needs_driver:
        speed = EGO_SPEED if spec.ego_speed is None else spec.ego_speed
        ego += f", left to a controller, so driven along its lane at up to {speed:g} m/s"
    return {
        "scenario": spec.source,
        "description": loaded.description,
        "ego": ego,
        "actors": [f"{name} ({entity.kind})" for name, entity in loaded.entities.items() if name != loaded.ego],
        "road": None if loaded.road is None else str(loaded.road.path),
        "parameters": [f"{name}={value}" for name, value in loaded.parameters.items()],
        "uses": list(loaded.features),
        "notes": list(loaded.notes),
    }


def _described(report: FitReport) -> list[str]:
    (start, end), critical = report["window"], report["critical"]
    lines = [f"window {start:.2f} to {end:.2f} s"]
    if (onset := report.get("onset")) is not None and onset < start:
        lines[0] += f" (the manoeuvre begins earlier, at {onset:.2f} s)"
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
    if weather := report.get("weather"):
        lines.append(f"weather: {weather}")
    absent = {
        "recorded actors removed": report["removed"],
        "too far off to be in the scene": report.get("left_out"),
        "left out, as the ego passes over or under them": report.get("passed_over_or_under"),
    }
    return lines + [f"{label}: {', '.join(names)}" for label, names in absent.items() if names]

"""Doing runs, one after another, with the generator, the policies and the current scene kept open."""

import errno
import json
import secrets
import shutil
import traceback
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from reindrive.datasets.detection import survey, views_to_survey
from reindrive.datasets.writer import ClipWriter
from reindrive.jobs import digests
from reindrive.jobs.folder import FORMAT_VERSION, RUN_FILE, flush
from reindrive.jobs.inputs import SceneInput
from reindrive.jobs.plan import JobRun, WorkerSettings
from reindrive.not_applicable import NOT_APPLICABLE, reason_of
from reindrive_generator.generator import Generator
from reindrive_generator.registry import open_generator
from reindrive_scenarios.playback import load_permutations
from reindrive_scenarios.staging import Staging, stage
from reindrive_scene.conditions import Channel
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError
from reindrive_training.detector import Detector

if TYPE_CHECKING:  # A job that only makes a dataset never imports the closed loop.
    from reindrive.driving import Driver, Recipe

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class Reply(NamedTuple):
    kind: Literal["ready", "done", "skipped", "failed", "lost", "full", "unusable"]
    """`unusable`: no run can work. `lost` comes from a pool, about a worker that died."""
    text: str = ""
    """The generator's name when ready, and otherwise the reason."""
    folder: Path | None = None
    """What was written, for the runner to rename. A worker that outlives its runner can then do no harm."""
    details: str = ""


class Worker:
    def __init__(self, settings: WorkerSettings, scratch: Path, *, surveys: bool = True) -> None:
        """Without `surveys`, the detector is kept from the recorded images, whatever the job says."""
        self._settings, self._scratch, self._surveys = settings, scratch, surveys
        self._open: _OpenScene | None = None
        self._drivers: dict[str, Driver] = {}

    @cached_property
    def generator(self) -> Generator:
        return open_generator(self._settings.job.generator, **self._settings.generator_options)

    @cached_property
    def detector(self) -> Detector:
        return Detector(self._settings.detector)

    @cached_property
    def _donors(self) -> list[Scene]:
        return [Scene.open(donor.folder) for donor in self._settings.donors]

    def start(self) -> Reply:
        try:
            if not self._scratch.is_dir():
                raise InputError(
                    f"{self._scratch.parent}: a worker cannot see it. All nodes must share the output folder"
                )
            if self._settings.job.check and self._settings.job.formats:
                self.detector  # noqa: B018 - loads it
            return Reply("ready", self.generator.name)
        except Exception as error:
            return _failure(error)._replace(kind="unusable")

    def run(self, run: JobRun) -> Reply:
        folder = self._scratch / secrets.token_hex(8)
        try:
            folder.mkdir()
            record = self._write(run, folder)
            (folder / RUN_FILE).write_text(json.dumps(record, indent=1))
            flush(folder)
        except Exception as error:
            shutil.rmtree(folder, ignore_errors=True)
            return _failure(error)
        return Reply(record["status"], record["reason"] or "", folder)

    def record(self, run: JobRun) -> dict[str, Any]:
        """What run.json says of it."""
        settings, parameters = self._settings, dict(run.parameters)
        if run.permutation is not None and run.scenario.source and Path(run.scenario.source).suffix.lower() == ".xosc":
            parameters = {**load_permutations(run.scenario.source, seed=run.seed)[run.permutation], **parameters}
        return {
            "format_version": FORMAT_VERSION,
            "id": run.id,
            "status": "done",
            "reason": None,
            "scene": run.scene.log,
            "scene_digest": run.scene.digest,
            "terms": list(dict.fromkeys(each.terms for each in (self._scene(run.scene).scene, *self._donors))),
            "scenario": run.scenario.name,
            "scenario_digest": run.scenario.digest,
            "index": run.permutation,
            "parameters": parameters,
            "shift": run.shift,
            "ego_speed": run.ego_speed,
            "seed": run.seed,
            "policy": run.policy and run.policy.name,
            "policy_digest": run.policy and run.policy.digest,
            "generator": self.generator.name,
            "weights": settings.weights,
            "settings": settings.for_episodes if run.policy else settings.for_clips,
        }

    def stage(self, run: JobRun) -> Staging:
        scene = self._scene(run.scene).scene
        staging = stage(scene, run.scenario.source, closed_loop=bool(run.policy), **_stage_options(run))
        staging.name = run.scenario.name
        return staging

    def states(self, staging: Staging) -> Sequence[WorldState]:
        return staging.states(1 / fps if (fps := self._settings.job.fps) else None)

    def write_clip(self, run: JobRun, staging: Staging, states: Sequence[WorldState], folder: Path) -> None:
        opened, settings = self._scene(run.scene), self._settings
        if opened.clips is None:
            sensors, detections = settings.clip_rig.on(opened.scene), {}
            if settings.for_clips["ignore"] and self._surveys:
                key = digests.of_value([run.scene.digest, settings.for_clips["ignore"]])
                views = views_to_survey(opened.scene, sensors.cameras)
                detections = survey(opened.scene, views, lambda rgb: self.detector.detect(rgb), key)
            opened.clips = ClipWriter(
                opened.renderer,
                sensors,
                donors=self._donors,
                images=settings.for_clips["images"],
                channels=[Channel(name) for name in settings.for_clips["channels"]],
                detections=detections,
                check=self.detector.detect if settings.job.check else None,
            )
        opened.clips.write(folder, self.generator, states, edited=staging.actor_ids, seed=run.seed)

    def write_episode(self, run: JobRun, staging: Staging, folder: Path) -> None:
        from reindrive.driving import run_episode
        from reindrive.driving.simulation import DEFAULT_FPS

        settings = self._settings
        run_episode(
            folder,
            renderer=self._scene(run.scene).renderer,
            generator=self.generator,
            staging=staging,
            recipe=recipe_of(run, settings),
            policy=self._driver(run),
            rig=settings.rig,
            fps=settings.job.fps or DEFAULT_FPS,
            video=settings.job.video,
        )

    def warm_up(self, run: JobRun, staging: Staging) -> None:
        """Load all that an episode needs."""
        self._driver(run)
        self._scene(run.scene).renderer.conditions(
            staging.scene.cameras[0], staging.states()[0], self.generator.channels
        )

    def close(self) -> None:
        for driver in self._drivers.values():
            driver.close()

    def _driver(self, run: JobRun) -> "Driver":
        from reindrive.driving import open_policy

        policy = run.policy
        assert policy is not None
        if policy.name not in self._drivers:
            self._drivers[policy.name] = open_policy(policy.spec, dict(policy.options), name=policy.name)
        return self._drivers[policy.name]

    def _scene(self, wanted: SceneInput) -> "_OpenScene":
        if self._open is None or self._open.source != wanted:
            self._open = None
            if digests.of_files([wanted.folder]) != wanted.digest:
                raise InputError(f"{wanted.folder}: has changed or gone since the job started")
            self._open = _OpenScene(wanted, self._donors)
        return self._open

    def _write(self, run: JobRun, folder: Path) -> dict[str, Any]:
        run.scenario.check_unchanged()
        record = self.record(run)
        try:
            staging = self.stage(run)
            if run.policy:
                self.write_episode(run, staging, folder)
            else:
                self.write_clip(run, staging, self.states(staging), folder)
        except NOT_APPLICABLE as error:
            shutil.rmtree(folder)
            folder.mkdir()
            return record | {"status": "skipped", "reason": reason_of(error)}
        return record | {"fit": staging.report}


class _OpenScene:
    def __init__(self, source: SceneInput, donors: Sequence[Scene]) -> None:
        self.source, self.scene, self._donors = source, Scene.open(source.folder), donors
        self.clips: ClipWriter | None = None

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.scene, donors=self._donors)


def recipe_of(run: JobRun, settings: WorkerSettings) -> "Recipe":
    from reindrive.driving import Recipe

    return Recipe(
        scenario=run.scenario.source,
        generator=settings.job.generator,
        generator_options=dict(settings.generator_options),
        donors=tuple(str(donor.folder) for donor in settings.donors),
        **_stage_options(run),
    )


def _stage_options(run: JobRun) -> dict[str, Any]:
    varied = {"parameters": dict(run.parameters), "index": run.permutation, "seed": run.seed, "shift": run.shift}
    return {**run.scenario.options, **varied, "ego_speed": run.ego_speed}


def _failure(error: Exception) -> Reply:
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return Reply("full", error.strerror or "")
    details = "" if isinstance(error, InputError) else "".join(traceback.format_exception(error))
    return Reply("failed", reason_of(error), details=details)

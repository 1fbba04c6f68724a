"""Doing runs, one after another, with the generator, the policies and the current scene kept open."""

import json
import secrets
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NotRequired, TypedDict

from reindrive.datasets.detection import survey, unsurveyed, views_to_survey
from reindrive.datasets.scatter import scattered
from reindrive.datasets.writer import ClipWriter
from reindrive.jobs import digests
from reindrive.jobs.blame import inside_policy
from reindrive.jobs.folder import FORMAT_VERSION, RUN_FILE
from reindrive.jobs.inputs import PolicyInput, SceneInput
from reindrive.jobs.plan import JobRun, WorkerSettings
from reindrive.jobs.provenance import Provenance
from reindrive.simulator import Simulator, sensors_on
from reindrive.spec import RunSpec
from reindrive.status import NOT_APPLICABLE, Status, reason_of
from reindrive_bridge.redaction import scrubbed
from reindrive_generator.generator import Generator
from reindrive_generator.registry import kind_of
from reindrive_scenarios.playback import load_permutations
from reindrive_scenarios.report import FitReport
from reindrive_scenarios.scenario import ParameterValue
from reindrive_scenarios.staging import Staging
from reindrive_scene.assets.variety import ALL_LOOKS
from reindrive_scene.conditions import Channel
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.files import NO_ROOM, flush
from reindrive_scene.support.inventory import write_inventory
from reindrive_scene.views import View
from reindrive_training.detector import Detector

if TYPE_CHECKING:  # A job that only makes a dataset never imports the closed loop.
    from reindrive.driving import OpenPolicy


class WorkerEvent(Enum):
    """What a worker reports that is no run's status."""

    READY = auto()
    UNUSABLE = auto()
    """No run can work."""
    DISK_FULL = auto()
    LOST = auto()
    """It died, as its pool reports."""


class Reply(NamedTuple):
    kind: Status | WorkerEvent
    text: str = ""
    """The generator's name when ready, and otherwise the reason."""
    folder: Path | None = None
    """What was written, for the runner to rename. A worker that outlives its runner can then do no harm."""
    details: str = ""


class JobRunRecord(TypedDict):
    """A job's runs/ID/run.json."""

    format_version: int
    id: str
    status: Status
    reason: str | None
    scene: str
    scene_digest: str
    terms: list[str]
    scenario: str
    scenario_digest: str
    index: int | None
    parameters: dict[str, ParameterValue]
    shift: float
    ego_speed: float | None
    seed: int
    policy: str | None
    policy_digest: str | None
    generator: str
    weights: str | None
    settings: dict[str, Any]
    fit: NotRequired[FitReport]
    own_classes: NotRequired[list[tuple[str, str]]]


class Worker:
    def __init__(self, settings: WorkerSettings, scratch: Path, *, surveys: bool = True) -> None:
        """Without `surveys`, the detector is kept from the recorded images, whatever the job says."""
        self._settings = settings
        self._scratch = scratch
        self._surveys = surveys
        self._open: _OpenScene | None = None
        self._policies: dict[str, OpenPolicy] = {}
        self._provenance = Provenance(settings)

    @property
    def generator(self) -> Generator:
        assert isinstance(self._loaded_spec.generator, Generator)
        return self._loaded_spec.generator

    @cached_property
    def detector(self) -> Detector:
        return Detector(self._settings.detector)

    @cached_property
    def _loaded_spec(self) -> RunSpec:
        with self._provenance.generator.loading():
            return Simulator.preloaded(self._settings.spec)

    def start(self) -> Reply:
        try:
            if not self._scratch.is_dir():
                raise InputError(
                    f"{self._scratch.parent}: a worker cannot see it. All nodes must share the output folder"
                )
            if self._settings.job.check and self._settings.job.formats:
                self.detector  # noqa: B018 - loads it
            return Reply(WorkerEvent.READY, self.generator.name)
        except Exception as error:
            return self._failure(error)._replace(kind=WorkerEvent.UNUSABLE)

    def run(self, run: JobRun) -> Reply:
        folder = self._scratch / secrets.token_hex(8)
        try:
            folder.mkdir()
            with self._provenance.policy(run.policy).running():
                record = self._write(run, folder)
            (folder / RUN_FILE).write_text(json.dumps(record, indent=1))
            self._provenance.write(run, folder)
            write_inventory(folder)
            flush(folder)
        except Exception as error:
            shutil.rmtree(folder, ignore_errors=True)
            return self._failure(error)
        return Reply(record["status"], record["reason"] or "", folder)

    def record(self, run: JobRun) -> JobRunRecord:
        settings = self._settings
        parameters = dict(run.parameters)
        source = run.scenario.spec.source
        if run.permutation is not None and Path(source).suffix.lower() == ".xosc":
            parameters = {**load_permutations(source, seed=run.seed)[run.permutation], **parameters}
        return {
            "format_version": FORMAT_VERSION,
            "id": run.id,
            "status": Status.DONE,
            "reason": None,
            "scene": run.scene.log,
            "scene_digest": run.scene.digest,
            "terms": self.simulator(run).terms,
            "scenario": run.scenario.name,
            "scenario_digest": run.scenario.digest,
            "index": run.permutation,
            "parameters": parameters,
            "shift": run.shift,
            "ego_speed": run.ego_speed,
            "seed": run.seed,
            "policy": run.policy.name if run.policy else None,
            "policy_digest": run.policy.digest if run.policy else None,
            "generator": self.generator.name,
            "weights": settings.weights,
            "settings": dict(settings.for_episodes if run.policy else settings.for_clips),
        }

    def simulator(self, run: JobRun) -> Simulator:
        """Of the run's scene, with the worker's generator loaded."""
        opened = self._scene(run.scene)
        if opened.simulator.spec is not self._loaded_spec:
            opened.simulator = Simulator(opened.simulator.scene, self._loaded_spec)
        return opened.simulator

    def stage(self, run: JobRun) -> Staging:
        """It loads no generator, so a dry run can stage where none could run."""
        staging = self._scene(run.scene).simulator.stage(run.spec(self._settings), closed_loop=bool(run.policy))
        staging.name = run.scenario.name
        return staging

    def states(self, run: JobRun, staging: Staging) -> Sequence[WorldState]:
        fps = self._settings.job.fps
        states = staging.states(1 / fps if fps else None)
        return states if run.policy else scattered(staging, states, self._settings.job.scatter, run.seed)

    def write_clip(self, run: JobRun, staging: Staging, states: Sequence[WorldState], folder: Path) -> None:
        opened = self._scene(run.scene)
        opened.clips = opened.clips or self._clip_writer(run)
        opened.clips.write(folder, self.generator, states, edited=staging.actor_ids, seed=run.seed)

    def left_to_survey(self, run: JobRun) -> list[View]:
        """The recorded images that the detector has yet to search before this clip."""
        if run.policy or not self._settings.for_clips["ignore"]:
            return []
        scene = self._scene(run.scene).simulator.scene
        views = views_to_survey(scene, self._settings.clip_rig.on(scene).cameras)
        return [scene.views[index] for index in unsurveyed(views, self._survey_key(run))]

    def write_episode(self, run: JobRun, staging: Staging, folder: Path) -> None:
        from reindrive.driving import OpenPolicy, run_episode
        from reindrive.driving.policy import FailedPolicy

        assert run.policy is not None
        if run.policy_fault:
            self._provenance.policy(run.policy).assume_neighbours()
            policy = OpenPolicy(run.policy.name, FailedPolicy(run.policy_fault), run.policy.options, is_users_code=True)
        else:
            policy = replace(self._policy(run.policy), while_busy=partial(inside_policy, self._scratch, run.id))
        spec = run.spec(self._settings)
        run_episode(folder, self.simulator(run), spec, policy, staging=staging, video=self._settings.job.video)

    def warm_up(self, run: JobRun, staging: Staging) -> None:
        """Load all that an episode needs."""
        assert run.policy is not None
        self._policy(run.policy)
        renderer = self.simulator(run).renderer
        renderer.conditions(staging.scene.cameras[0], staging.states()[0], self.generator.channels)

    def close(self) -> None:
        for policy in self._policies.values():
            policy.close()

    def _failure(self, error: Exception) -> Reply:
        """It goes into files that are made for sharing, and the user's own code may have quoted a secret option."""
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            return Reply(WorkerEvent.DISK_FULL, error.strerror or "")
        spec = self._settings.spec
        options = {"policies": [entry.options for entry in self._settings.job.policies]}
        if kind_of(spec.generator).is_users_code:
            options["generator"] = [spec.generator_options]
        details = "" if isinstance(error, InputError) else "".join(traceback.format_exception(error))
        return Reply(Status.ERROR, scrubbed(reason_of(error), options), details=scrubbed(details, options))

    def _clip_writer(self, run: JobRun) -> ClipWriter:
        simulator = self.simulator(run)
        settings = self._settings
        sensors = sensors_on(simulator.scene, RunSpec(rig=settings.clip_rig))
        # Only a lens that the rig describes keeps its distortion, so every format shows a recorded camera alike.
        calibrated = {name for name, entry in (settings.clip_rig.cameras or {}).items() if entry.intrinsics}
        cameras = (
            each if each.name in calibrated else replace(each, distortion=(0.0,) * 5) for each in sensors.cameras
        )
        sensors, detections = replace(sensors, cameras=tuple(cameras)), {}
        if settings.for_clips["ignore"] and self._surveys:
            views = views_to_survey(simulator.scene, sensors.cameras)
            detections = survey(simulator.scene, views, lambda rgb: self.detector.detect(rgb), self._survey_key(run))
        is_shared = run.looks == ALL_LOOKS
        return ClipWriter(
            simulator.renderer if is_shared else Renderer(simulator.scene, donors=simulator.donors, looks=run.looks),
            sensors,
            images=settings.for_clips["images"],
            channels=[Channel(name) for name in settings.for_clips["channels"]],
            detections=detections,
            check=self.detector.detect if settings.job.check else None,
        )

    def _survey_key(self, run: JobRun) -> str:
        return digests.of_value([run.scene.digest, self._settings.for_clips["ignore"]])

    def _policy(self, wanted: PolicyInput) -> "OpenPolicy":
        from reindrive.driving import open_policy

        if wanted.name not in self._policies:
            with self._provenance.policy(wanted).loading():
                self._policies[wanted.name] = open_policy(wanted.spec, dict(wanted.options), name=wanted.name)
        return self._policies[wanted.name]

    def _scene(self, wanted: SceneInput) -> "_OpenScene":
        if self._open is None or self._open.source != wanted:
            self._open = None
            if digests.of_files([wanted.folder]) != wanted.digest:
                raise InputError(f"{wanted.folder}: has changed or gone since the job started")
            self._open = _OpenScene(wanted, Simulator(wanted.folder))
        return self._open

    def _write(self, run: JobRun, folder: Path) -> JobRunRecord:
        run.scenario.check_unchanged()
        record = self.record(run)
        try:
            staging = self.stage(run)
            if run.policy:
                self.write_episode(run, staging, folder)
            else:
                self.write_clip(run, staging, self.states(run, staging), folder)
            record["fit"] = staging.report
            if staging.own_classes:
                record["own_classes"] = staging.own_classes
        except NOT_APPLICABLE as error:
            shutil.rmtree(folder)
            folder.mkdir()
            record["status"] = Status.REFUSED
            record["reason"] = reason_of(error)
        return record


@dataclass
class _OpenScene:
    source: SceneInput
    simulator: Simulator
    clips: ClipWriter | None = None

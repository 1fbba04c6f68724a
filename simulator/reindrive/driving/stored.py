"""Reading closed loop's files back. Each is checked for the keys that every release has written and that we rely on."""

from pathlib import Path
from typing import Any, cast

from typing_extensions import TypedDict

from reindrive.driving.records import (
    ACTIONS_FILE,
    EPISODE_FILE,
    FORMAT_VERSION,
    RESULTS_FILE,
    ActionLog,
    EpisodeRecord,
    Results,
)
from reindrive.status import Status
from reindrive_scene.support.stored import read_stored


class _TaskKeys(TypedDict):
    policy: str
    scene: str
    scenario: str
    seed: int
    status: Status
    reason: str
    recipe: dict[str, Any]


class _DrivenKeys(_TaskKeys):
    end: str
    collision: bool
    pairing: str
    checksum: str
    notes: list[str]


class _EpisodeKeys(_DrivenKeys):
    policy_options: dict[str, Any]
    scene_folder: str
    sensors: dict[str, Any]


class _RowKeys(_DrivenKeys):
    folder: str


class _ResultsKeys(TypedDict):
    summary: dict[str, Any]
    episodes: list[_RowKeys]
    not_run: list[_TaskKeys]


class _ActionKeys(TypedDict):
    actions: list[dict[str, Any]]
    checksums: list[str]
    failure: str | None


def read_episode(folder: Path) -> EpisodeRecord:
    return cast(EpisodeRecord, read_stored(folder / EPISODE_FILE, _EpisodeKeys, newest=FORMAT_VERSION))


def read_actions(folder: Path) -> ActionLog:
    return cast(ActionLog, read_stored(folder / ACTIONS_FILE, _ActionKeys, newest=FORMAT_VERSION))


def read_results(folder: Path) -> Results:
    remedy = "Name a folder that `drive` or a job of policies wrote"
    return cast(Results, read_stored(folder / RESULTS_FILE, _ResultsKeys, newest=FORMAT_VERSION, remedy=remedy))

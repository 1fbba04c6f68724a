"""Closed-loop evaluation of driving policies, with no CARLA needed. docs/driving.md is the manual."""

from reindrive.driving.env import DrivingEnv
from reindrive.driving.evaluation import drive
from reindrive.driving.policy import OpenPolicy
from reindrive.driving.protocols import check_policy, open_policy
from reindrive.driving.recording import run_episode
from reindrive.driving.replay import Replay, replay
from reindrive.driving.results import NotRun, compare_runs, write_results

__all__ = [
    "DrivingEnv",
    "NotRun",
    "OpenPolicy",
    "Replay",
    "check_policy",
    "compare_runs",
    "drive",
    "open_policy",
    "replay",
    "run_episode",
    "write_results",
]

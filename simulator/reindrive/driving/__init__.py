"""Closed-loop evaluation of driving policies, with no CARLA needed. docs/driving.md is the manual."""

from reindrive.driving.drivers import Driver, check_policy, open_policy
from reindrive.driving.env import DrivingEnv
from reindrive.driving.evaluation import drive
from reindrive.driving.recipe import Recipe
from reindrive.driving.recording import run_episode
from reindrive.driving.replay import Replay, replay
from reindrive.driving.results import NotRun, compare_runs, write_results

__all__ = [
    "Driver",
    "DrivingEnv",
    "NotRun",
    "Recipe",
    "Replay",
    "check_policy",
    "compare_runs",
    "drive",
    "open_policy",
    "replay",
    "run_episode",
    "write_results",
]

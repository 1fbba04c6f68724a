"""A driving simulator that sees like a real camera. docs/python.md lists these names."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reindrive.driving import DrivingEnv as DrivingEnv
    from reindrive.driving import compare_runs as compare_runs
    from reindrive.driving import drive as drive
    from reindrive.driving import replay as replay
    from reindrive.jobs import Job as Job
    from reindrive.jobs import dry_run as dry_run
    from reindrive.jobs import run_job as run_job
    from reindrive.rendering import render as render
    from reindrive.rig import Rig as Rig
    from reindrive.server import serve as serve
    from reindrive.simulator import Simulator as Simulator
    from reindrive.spec import RunSpec as RunSpec
    from reindrive.status import Status as Status
    from reindrive_generator.frames import Frame as Frame
    from reindrive_generator.frames import LiveCamera as LiveCamera
    from reindrive_generator.frames import render_frames as render_frames
    from reindrive_generator.generator import Generator as Generator
    from reindrive_generator.generator import Stream as Stream
    from reindrive_generator.registry import open_generator as open_generator
    from reindrive_scenarios.edits import Edits as Edits
    from reindrive_scenarios.staging import FitError as FitError
    from reindrive_scenarios.staging import stage as stage
    from reindrive_scene.build import build_scene as build_scene
    from reindrive_scene.camera import Camera as Camera
    from reindrive_scene.conditions import Channel as Channel
    from reindrive_scene.conditions import Conditions as Conditions
    from reindrive_scene.conditions import PixelClass as PixelClass
    from reindrive_scene.geometry import pose as pose
    from reindrive_scene.render.lidar import Lidar as Lidar
    from reindrive_scene.render.renderer import Renderer as Renderer
    from reindrive_scene.scene import Scene as Scene
    from reindrive_scene.state import ActorState as ActorState
    from reindrive_scene.state import Kind as Kind
    from reindrive_scene.state import WorldState as WorldState
    from reindrive_scene.support.errors import InputError as InputError
    from reindrive_training.completion.training import train_completion as train_completion
    from reindrive_training.evaluation.held_out import evaluate_held_out as evaluate_held_out
    from reindrive_training.evaluation.protocols import evaluate_lane_change as evaluate_lane_change
    from reindrive_training.evaluation.protocols import evaluate_vehicle_shift as evaluate_vehicle_shift
    from reindrive_training.preference.training import train_preference as train_preference
    from reindrive_training.rl.training import train_rl as train_rl
    from reindrive_training.sft.training import train_sft as train_sft

# Imported on first use, so that the command line starts quickly and only training needs PyTorch.
_HOMES = {
    "reindrive.driving": ("DrivingEnv", "compare_runs", "drive", "replay"),
    "reindrive.jobs": ("Job", "dry_run", "run_job"),
    "reindrive.rendering": ("render",),
    "reindrive.rig": ("Rig",),
    "reindrive.server": ("serve",),
    "reindrive.simulator": ("Simulator",),
    "reindrive.spec": ("RunSpec",),
    "reindrive.status": ("Status",),
    "reindrive_generator.frames": ("Frame", "LiveCamera", "render_frames"),
    "reindrive_generator.generator": ("Generator", "Stream"),
    "reindrive_generator.registry": ("open_generator",),
    "reindrive_scenarios.edits": ("Edits",),
    "reindrive_scenarios.staging": ("FitError", "stage"),
    "reindrive_scene.build": ("build_scene",),
    "reindrive_scene.camera": ("Camera",),
    "reindrive_scene.conditions": ("Channel", "Conditions", "PixelClass"),
    "reindrive_scene.support.errors": ("InputError",),
    "reindrive_scene.geometry": ("pose",),
    "reindrive_scene.render.lidar": ("Lidar",),
    "reindrive_scene.render.renderer": ("Renderer",),
    "reindrive_scene.scene": ("Scene",),
    "reindrive_scene.state": ("ActorState", "Kind", "WorldState"),
    "reindrive_training.completion.training": ("train_completion",),
    "reindrive_training.evaluation.held_out": ("evaluate_held_out",),
    "reindrive_training.evaluation.protocols": ("evaluate_lane_change", "evaluate_vehicle_shift"),
    "reindrive_training.preference.training": ("train_preference",),
    "reindrive_training.rl.training": ("train_rl",),
    "reindrive_training.sft.training": ("train_sft",),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""A driving simulator that sees like a real camera. docs/python.md introduces these names."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reindrive.jobs import run_job
    from reindrive.rendering import render
    from reindrive_generator.frames import Frame, LiveCamera, render_frames
    from reindrive_generator.registry import open_generator
    from reindrive_scenarios.staging import FitError, stage
    from reindrive_scene.build import build_scene
    from reindrive_scene.camera import Camera
    from reindrive_scene.conditions import Channel, Conditions, PixelClass
    from reindrive_scene.errors import InputError
    from reindrive_scene.geometry import pose
    from reindrive_scene.render import Lidar, Renderer
    from reindrive_scene.scene import Scene
    from reindrive_scene.state import ActorState, Kind, WorldState

__all__ = [
    "ActorState",
    "Camera",
    "Channel",
    "Conditions",
    "FitError",
    "Frame",
    "InputError",
    "Kind",
    "Lidar",
    "LiveCamera",
    "PixelClass",
    "Renderer",
    "Scene",
    "WorldState",
    "build_scene",
    "open_generator",
    "pose",
    "render",
    "render_frames",
    "run_job",
    "stage",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "reindrive.jobs": ("run_job",),
    "reindrive.rendering": ("render",),
    "reindrive_generator.frames": ("Frame", "LiveCamera", "render_frames"),
    "reindrive_generator.registry": ("open_generator",),
    "reindrive_scenarios.staging": ("FitError", "stage"),
    "reindrive_scene.build": ("build_scene",),
    "reindrive_scene.camera": ("Camera",),
    "reindrive_scene.conditions": ("Channel", "Conditions", "PixelClass"),
    "reindrive_scene.errors": ("InputError",),
    "reindrive_scene.geometry": ("pose",),
    "reindrive_scene.render": ("Lidar", "Renderer"),
    "reindrive_scene.scene": ("Scene",),
    "reindrive_scene.state": ("ActorState", "Kind", "WorldState"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Building a scene from a log."""

from reindrive_scene.build.builder import build_scene
from reindrive_scene.build.fitting.scenes import fit_scene
from reindrive_scene.build.library import build_library
from reindrive_scene.build.vehicles.models import Completer

__all__ = ["Completer", "build_library", "build_scene", "fit_scene"]

"""Building a scene from a log."""

from reindrive_scene.build.builder import build_scene
from reindrive_scene.build.vehicles.models import Completer

__all__ = ["Completer", "build_scene"]

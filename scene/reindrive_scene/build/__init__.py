"""Building a scene from a log."""

from reindrive_scene.actors.build import Completer
from reindrive_scene.build.builder import build_scene

__all__ = ["Completer", "build_scene"]

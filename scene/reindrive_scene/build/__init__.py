"""Building a scene from a log."""

from reindrive_scene.build.builder import build_scene

__all__ = ["build_scene"]

"""Actors that can be drawn anywhere: recorded vehicles made whole, and built-in models of everything else."""

from reindrive_scene.actors.cast import Cast

__all__ = ["Cast"]

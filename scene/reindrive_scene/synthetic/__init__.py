"""A ray-traced street: the demo's drive, and exact ground truth for tests."""

from reindrive_scene.synthetic.street import Street
from reindrive_scene.synthetic.traffic import StreetActor
from reindrive_scene.synthetic.world import Truth

__all__ = ["Street", "StreetActor", "Truth"]

"""A ray-traced street: the demo's drive, and exact ground truth for tests.

It shares no model and no drawing code with the renderer, so that a fault in either shows as a difference.
"""

from reindrive_scene.synthetic.street import Street, demo_street
from reindrive_scene.synthetic.traffic import StreetActor
from reindrive_scene.synthetic.waymo_writer import write_waymo_tfrecord
from reindrive_scene.synthetic.world import Truth

__all__ = ["Street", "StreetActor", "Truth", "demo_street", "write_waymo_tfrecord"]

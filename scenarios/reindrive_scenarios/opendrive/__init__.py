"""OpenDRIVE road networks: road and lane coordinates to the world and back, and travel along lanes."""

from reindrive_scenarios.opendrive.network import RoadNetwork
from reindrive_scenarios.opendrive.reader import load_road
from reindrive_scenarios.opendrive.road import Road, RoadPoint

__all__ = ["Road", "RoadNetwork", "RoadPoint", "load_road"]

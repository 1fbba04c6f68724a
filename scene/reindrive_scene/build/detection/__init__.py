"""Find and track the road users that nobody labelled, from the scans alone."""

from reindrive_scene.build.detection.finding import find_road_users

__all__ = ["find_road_users"]

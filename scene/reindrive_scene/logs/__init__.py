"""Readers of driving logs, and the types with which to bring in your own."""

from reindrive_scene.logs.box_csv import with_boxes
from reindrive_scene.logs.checks import checked_frames, checked_map, chosen_cameras
from reindrive_scene.logs.formats import list_logs, open_log
from reindrive_scene.logs.log import Box, Image, Log, LogFrame, MapFeature, RollingShutter, Scan
from reindrive_scene.logs.scan_files import read_scan

__all__ = [
    "Box",
    "Image",
    "Log",
    "LogFrame",
    "MapFeature",
    "RollingShutter",
    "Scan",
    "checked_frames",
    "checked_map",
    "chosen_cameras",
    "list_logs",
    "open_log",
    "read_scan",
    "with_boxes",
]

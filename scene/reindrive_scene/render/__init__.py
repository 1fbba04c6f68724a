"""What sensors see of a scene."""

from reindrive_scene.render.lidar import Lidar, LidarScan
from reindrive_scene.render.renderer import Renderer

__all__ = ["Lidar", "LidarScan", "Renderer"]

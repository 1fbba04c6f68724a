"""Synthetic drives of the sizes that tests need. Any option of `Street` overrides a preset's."""

from reindrive_scene.geometry import pose
from reindrive_scene.synthetic import Street

FIVE_CAMERAS = ("front", "front_left", "front_right", "side_left", "side_right")
REMOTE_ORIGIN = pose(-25211.3, 42391.7, -161.2, yaw=2.1)
"""As far from the world's origin as Waymo's drives are, where float32 steps are 4 mm."""


def tiny_street(**options):
    """10 m, for tests of plumbing."""
    return Street(**{"frames": 6, "rate": 5.0, "image_size": (160, 96), "lidar": (32, 360)} | options)


def small_street(**options):
    """38 m, sharp enough to compare pictures and depth with the truth."""
    return Street(**{"frames": 20, "rate": 5.0, "image_size": (320, 192), "lidar": (64, 720)} | options)


def long_street(**options):
    """400 m at low resolution."""
    return tiny_street(**{"frames": 101, "speed": 20.0} | options)


def awkward_street(**options):
    """Everything that real logs do: a bend on a hill far from the origin, five LiDARs and five imperfect cameras."""
    awkward = {
        "curvature": 1 / 40,
        "slope": 0.05,
        "origin": REMOTE_ORIGIN,
        "cameras": FIVE_CAMERAS,
        "near_lidars": (20, 60),
        "second_returns": True,
        "rolling_shutter": True,
        "distortion": True,
    }
    return tiny_street(**awkward | options)

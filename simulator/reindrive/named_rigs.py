"""The cameras that well-known policies were trained on, as a rig's file would give them. docs/rigs.md lists them.

The figures are nominal: the cars of one fleet differ by a few centimetres and a degree or two.
"""

from typing import Any

NUSCENES_REAR_AXLE = 1.3
"""Metres behind the ego's centre. nuScenes measures from there."""


def _pair(left: str, right: str, x: float, y: float, z: float, yaw: float, lens: dict[str, Any]) -> dict[str, Any]:
    return {left: _camera(x, y, z, yaw, lens), right: _camera(x, -y, z, -yaw, lens)}


def _camera(x: float, y: float, z: float, yaw: float, lens: dict[str, Any]) -> dict[str, Any]:
    return {"mount": {"x": x, "y": y, "z": z, "yaw_deg": yaw}, **lens}


def _calibrated(size: str, focal: float, cx: float, cy: float) -> dict[str, Any]:
    return {"intrinsics": {"size": size, "fx": focal, "fy": focal, "cx": cx, "cy": cy}}


def _f_theta(fov_deg: float) -> dict[str, Any]:
    return {"model": "equidistant", "fov_deg": fov_deg}


_NUSCENES_LENS = _calibrated("1600x900", 1260, 810, 490)
_WAYMO_LENS = _calibrated("1920x1280", 2060, 960, 640)

NAMED_RIGS: dict[str, dict[str, Any]] = {
    "nuscenes": {
        "cameras": {
            "CAM_FRONT": _camera(0.4, 0, 1.5, 0, _NUSCENES_LENS),
            **_pair("CAM_FRONT_LEFT", "CAM_FRONT_RIGHT", 0.25, 0.5, 1.5, 55, _NUSCENES_LENS),
            "CAM_BACK": _camera(-1.27, 0, 1.57, 180, _calibrated("1600x900", 800, 830, 480)),
            **_pair("CAM_BACK_LEFT", "CAM_BACK_RIGHT", -0.27, 0.48, 1.57, 110, _NUSCENES_LENS),
        }
    },
    "waymo": {
        "cameras": {
            "FRONT": _camera(0.08, 0, 2.12, 0, _WAYMO_LENS),
            **_pair("FRONT_LEFT", "FRONT_RIGHT", 0.04, 0.1, 2.12, 45, _WAYMO_LENS),
            **_pair("SIDE_LEFT", "SIDE_RIGHT", -0.03, 0.12, 2.12, 90, _calibrated("1920x886", 2060, 960, 246)),
        }
    },
    # The CARLA Leaderboard lets each agent choose. These are the cameras of Bench2Drive's data and agents.
    "leaderboard": {
        "size": "1600x900",
        "cameras": {
            "CAM_FRONT": _camera(0.8, 0, 1.6, 0, {"fov_deg": 70}),
            **_pair("CAM_FRONT_LEFT", "CAM_FRONT_RIGHT", 0.27, 0.55, 1.6, 55, {"fov_deg": 70}),
            "CAM_BACK": _camera(-2.0, 0, 1.6, 180, {"fov_deg": 110}),
            **_pair("CAM_BACK_LEFT", "CAM_BACK_RIGHT", -0.32, 0.55, 1.6, 110, {"fov_deg": 70}),
        },
    },
    "alpasim": {
        "size": "1920x1080",
        "cameras": {
            "camera_front_wide_120fov": _camera(0.3, 0, 1.5, 0, _f_theta(120)),
            "camera_front_tele_30fov": _camera(0.3, 0, 1.5, 0, _f_theta(30)),
            **_pair("camera_cross_left_120fov", "camera_cross_right_120fov", 0.25, 0.15, 1.5, 55, _f_theta(120)),
        },
    },
}

import math

import cv2
import numpy as np
import pytest

from reindrive.driving.sensing import describe_sensors, read_sensors
from reindrive.rig import Rig, choose_sensors
from reindrive_scene.support.errors import InputError

RIG = """
size: 200x100
cameras:
  main:
  left: {mount: {x: 1, y: 0.5, z: 2, yaw_deg: 90}, fov_deg: 60, size: [64, 48]}
lidar: {beams: 3, upper_deg: 10, lower_deg: -10, columns: 8, max_range: 50, mount: {z: 2.5}}
"""
CALIBRATED = """
cameras:
  mine: {mount: {z: 1.5}, intrinsics: {size: 640x480, fx: 500, fy: 505, cx: 310, cy: 250, distortion: [TERMS]}}
"""


def saved(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "my rig.yaml"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_rig_file_gives_its_sensors(scene, tmp_path, encoding, newline):
    sensors = choose_sensors(scene, rig=saved(tmp_path, RIG.replace("\n", newline), encoding))
    main, left = sensors.cameras
    assert (main.name, main.lens) == (scene.cameras[0].name, scene.cameras[0].resized(200, 100).lens)
    assert (left.width, left.height) == (64, 48)
    assert left.fx == pytest.approx(32 / math.tan(math.radians(30)))
    assert np.allclose(left.ego_from_camera[:3, 2:].T, [[0, 1, 0], [1, 0.5, 2]])
    assert np.allclose(np.degrees(sensors.lidar.elevations), [10, 0, -10])
    assert (sensors.lidar.columns, sensors.lidar.max_range, sensors.lidar.ego_from_lidar[2, 3]) == (8, 50, 2.5)


def test_options_pick_from_the_rig_and_resize(scene, tmp_path):
    (camera,) = choose_sensors(scene, rig=saved(tmp_path, RIG), cameras="left", size="32X16").cameras
    assert (camera.name, camera.width, camera.height) == ("left", 32, 16)


def test_a_calibrated_camera_projects_as_opencv_does_at_any_size(scene, tmp_path):
    path = saved(tmp_path, CALIBRATED.replace("TERMS", "-0.2, 0.05, 0.001, 0.002"))
    (full,), (half,) = (choose_sensors(scene, rig=path, size=size).cameras for size in (None, "320x240"))
    point, matrix = np.array([[1.0, -0.6, 3.0]]), np.array([[500.0, 0, 310], [0, 505, 250], [0, 0, 1]])
    true = cv2.projectPoints(point, np.zeros(3), np.zeros(3), matrix, np.array([-0.2, 0.05, 0.001, 0.002]))[0][0]
    assert full.project(point) == pytest.approx(true) and half.project(point) == pytest.approx((true + 0.5) / 2 - 0.5)


def test_a_lidars_flaws_are_kept_for_a_replay(scene):
    flaws = {"range_noise": 0.02, "drop_rate": 0.1, "sweep_seconds": 0.05, "learned_drops": False}
    assert flaws.items() <= vars(read_sensors(describe_sensors(Rig(lidar=flaws).on(scene))).lidar).items()


def test_the_default_is_what_the_scene_recorded(scene):
    assert choose_sensors(scene).cameras == scene.cameras
    assert choose_sensors(scene, main_only=True).cameras == scene.cameras[:1]
    assert choose_sensors(scene).lidar is None
    assert len(Rig(lidar=True).on(scene).lidar.elevations) == 64
    nearer = Rig(lidar={"max_range": 20}).on(scene).lidar
    assert (nearer.elevations, nearer.max_range) == (scene.lidar.elevations, 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("camera: [front]", "Did you mean 'cameras'"),
        ("cameras: [frnt]", "Did you mean 'front'"),
        ("cameras: [main, front]", "same name"),
        ("cameras: {a: {fov_deg: 60}}", "both mount and fov_deg"),
        ("cameras: {../a: {fov_deg: 60, mount: {z: 1}}}", "no slash"),
        (CALIBRATED.replace("TERMS", "-0.9, 0, 0, 0"), "turns back"),
        ("size: 0x10", "WIDTHxHEIGHT"),
        ("lidar: {elevations_deg: [0], beams: 4}", "either"),
        ("lidar: {columns: 99999999}", "at most"),
        ("", "holds no"),
        (
            "a: &a [x, x, x, x]\n"
            + "".join(f"{'a' * n}: &{'a' * n} [{f'*{chr(97) * (n - 1)}, ' * 9}]\n" for n in range(2, 12)),
            "aliases",
        ),
    ],
)
def test_a_bad_rig_names_the_file_and_the_cause(scene, tmp_path, text, message):
    with pytest.raises(InputError, match=f"my rig.yaml.*{message}"):
        choose_sensors(scene, rig=saved(tmp_path, text))

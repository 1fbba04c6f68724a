import re

import numpy as np
import pytest

from reindrive_scene.logs import checked_frames, checked_map, list_logs, open_log
from reindrive_scene.support.errors import InputError
from support.py123d import NORTH, write_lidar, write_py123d, write_table

SOUTH = [*NORTH[:3], -NORTH[3]]
BOXES = [
    ("car", 18, (-3, 20, 51), (4.5, 1.9, 1.5)),
    ("stop sign", 21, (5, 9, 52), (0.3, 0.8, 3)),
    ("bicycle", 2, (2, 10, 50.5), (1.7, 0.5, 1)),
    ("its rider", 3, (2, 9.8, 51.2), (0.8, 0.7, 1.2)),
    ("parked bicycle", 2, (6, 10, 50.5), (1.7, 0.5, 1)),
]


def test_sensors_and_boxes(tmp_path):
    folder = write_py123d(tmp_path, boxes=BOXES)
    assert all(list_logs(path) == ["first"] for path in (folder, folder.parent, tmp_path / "logs", tmp_path))
    log = open_log(tmp_path)
    assert [(camera.name, any(camera.distortion)) for camera in log.cameras] == [("pcam_f0", False), ("fmcam_l", False)]
    assert (log.ego_center, log.terms[:11]) == ((1.4, 0), "Argoverse 2")
    first, second = checked_frames(log)
    assert second.images["pcam_f0"].world_from_camera[:3, 3] == pytest.approx((0, 3.2, 51))
    assert [(scan.origin, *scan.points.tolist()) for scan in first.scans] == [
        ((2, 0, 2), [9, 0, 0]),
        ((3, 0, 2), [8, 1, 0]),
    ]
    assert first.scans[0].intensity == pytest.approx([0.2])
    assert {box.id: box.kind for box in first.boxes} == {
        "car": "car",
        "bicycle": "cyclist",
        "parked bicycle": "obstacle",
    }
    car, cyclist, _ = first.boxes
    assert (*car.center, car.heading) == pytest.approx((20, 3, 1, 0))
    assert (*cyclist.center, *cyclist.size) == pytest.approx((10, -2, 0.9, 1.7, 0.7, 1.8))
    assert second.boxes == []


@pytest.mark.parametrize(("stored", "step"), [(NORTH, 20), (SOUTH, 20), (SOUTH, 0)])
def test_pandaset_s_cars_face_forwards_whichever_release_converted_them(tmp_path, stored, step):
    write_table(
        write_py123d(tmp_path, "pandaset") / "box_detections_se3.arrow",
        {"box_detection_label_class": "py123d.parser.registry.PandasetBoxDetectionLabel"},
        bounding_box_se3=[[[0, 9 + step * row / 5, 51, *stored, 4, 2, 1.5]] for row in range(6)],
        track_token=[["car"]] * 6,
        label=[[4]] * 6,
    )
    assert next(checked_frames(open_log(tmp_path))).boxes[0].heading == pytest.approx(0)


def test_scans_that_are_stored_as_recorded_are_deskewed(tmp_path):
    first, _ = checked_frames(open_log(write_py123d(tmp_path, "ncore")))
    assert first.scans[0].points[0] == pytest.approx((9.5, 0, 0), abs=1e-5)


def test_a_flat_city_map_is_cut_and_lifted_to_the_drive(tmp_path):
    lane, edge = checked_map(open_log(write_py123d(tmp_path)))
    assert (lane.kind, edge.kind) == ("lane", "road_edge")
    assert np.array([lane.points, edge.points]).tolist() == [[[x, 0, 50], [x, 30, 50]] for x in (0, 4)]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("camera.pcam_f0", lambda path: path.unlink(), "is missing"),
        ("ego_state_se3", lambda path: path.write_bytes(path.read_bytes()[:-20]), "truncated"),
        ("lidar.lidar_merged", lambda path: write_lidar(path.parent, "002/lidar/00.pkl.gz"), "lidar_codec=ipc_zstd"),
        ("lidar.lidar_merged", lambda path: write_lidar(path.parent, b"\xff" * 30), "corrupt"),
    ],
)
def test_damaged_logs(tmp_path, name, damage, cause):
    path = write_py123d(tmp_path) / f"{name}.arrow"
    damage(path)
    with pytest.raises(InputError, match=f"{re.escape(str(path))}: .*{cause}"):
        list(checked_frames(open_log(tmp_path)))

import json
import math
import re
import shutil

import numpy as np
import pytest

from reindrive_scene.logs import checked_frames, checked_map, list_logs, open_log
from reindrive_scene.support.errors import InputError
from support.nuscenes import START, write_nuscenes


@pytest.fixture
def root(tmp_path):
    return write_nuscenes(tmp_path / "my data", ["scene-0001", "scene-0002"])


def read(root):
    return list(checked_frames(open_log(root, "scene-0002")))


def test_sweeps_are_frames_and_each_image_has_its_own_time(root):
    assert list_logs(root) == list_logs(root / "v1.0-mini") == ["scene-0001", "scene-0002"]
    frames = read(root)
    images = [(frame, frame.images["CAM_FRONT"]) for frame in frames if frame.images]
    assert (len(frames), len(images)) == (21, 13)
    for frame, image in images:
        assert abs(image.time - frame.time) < 0.025
        assert image.world_from_camera[:3, 3] == pytest.approx((100, 2 + 10 * (image.time - START / 1e6), 1), abs=1e-4)
    (scan,) = frames[3].scans
    assert (*scan.points[0], *scan.intensity) == pytest.approx((6, 0, 0, 0.2), abs=1e-6)
    car, bike = frames[5].boxes
    assert (car.kind, car.size, bike.kind) == ("car", (4, 2, 1.5), "obstacle")
    assert (*car.center, car.heading) == pytest.approx((21 - 2.5, 3, 1, 0), abs=1e-4)


def test_sweeps_may_be_left_out_but_not_lost(root):
    lost = root / "sweeps/LIDAR_TOP/scene-0002-LIDAR_TOP-3"
    lost.unlink()
    with pytest.raises(InputError, match=re.escape(str(lost))):
        read(root)
    shutil.rmtree(root / "sweeps/LIDAR_TOP")
    assert [(len(frame.scans), len(frame.images)) for frame in read(root)] == [(n % 6 == 0, 1) for n in range(13)]
    shutil.rmtree(root / "sweeps")
    for unused in ("log", "attribute"):
        (root / f"v1.0-mini/{unused}.json").unlink()
    assert [(len(frame.scans), len(frame.images), len(frame.boxes)) for frame in read(root)] == [(1, 1, 2)] * 3


def test_tables_saved_another_way(root):
    times = [frame.time for frame in read(root)]
    for path in root.glob("v1.0-mini/*.json"):
        rows = json.loads(path.read_text())[::-1]
        path.write_text(json.dumps(rows, indent=2, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    assert [frame.time for frame in read(root)] == times


@pytest.mark.parametrize(
    ("table", "damage", "cause"),
    [
        ("ego_pose", None, "table is missing"),
        ("sample_annotation", None, "table is missing"),
        ("sample_data", lambda text: text[:-200], "truncated"),
        ("scene", lambda text: text[:-9], "schema"),
        ("ego_pose", lambda text: text.replace("scene-0002-CAM_FRONT-4", "lost"), "no row with the token"),
        ("ego_pose", lambda text: text.replace("rotation", "turn"), "no field 'rotation'"),
    ],
)
def test_damaged_tables(root, table, damage, cause):
    path = root / "v1.0-mini" / f"{table}.json"
    path.write_text(damage(path.read_text())) if damage else path.unlink()
    with pytest.raises(InputError, match=f"{re.escape(str(path))}: .*{cause}"):
        read(root)


def test_the_map_expansion_is_cut_to_the_drive(root):
    assert checked_map(open_log(root, "scene-0001")) == []
    corners = [(90, 0), (110, 0), (110, 900), (110, 5000), (90, 5000), (90, 900)]
    bend = {"start_pose": [100, 0, math.pi / 2], "shape": "LSR", "radius": 10, "segment_length": [5 * math.pi, 7, 0]}
    layers = {
        "node": [{"token": str(index), "x": x, "y": y} for index, (x, y) in enumerate(corners)],
        "line": [{"token": "near", "node_tokens": ["0", "1"]}, {"token": "far", "node_tokens": ["3", "4"]}],
        "polygon": [{"token": "road", "exterior_node_tokens": list("012345"), "holes": []}],
        "drivable_area": [{"polygon_tokens": ["road"]}],
        "road_divider": [{"token": "near", "line_token": "near"}],
        "lane_divider": [{"token": "far", "line_token": "far"}],
        "ped_crossing": [],
        "arcline_path_3": {"bend": [bend]},
    }
    (root / "maps/expansion").mkdir(parents=True)
    (root / "maps/expansion/town.json").write_text(json.dumps(layers))
    lane, line, *edges = checked_map(open_log(root, "scene-0001"))
    assert (lane.kind, line.id, [edge.kind for edge in edges]) == ("lane", "near", ["road_edge"] * 2)
    assert lane.points[-1] == pytest.approx((83, 10, 0))
    assert np.hypot(*(lane.points[:17, :2] - (90, 0)).T) == pytest.approx(10)
    assert max(edge.points[:, 1].max() for edge in edges) == 900


def test_real_scene(real_data):
    log = open_log(real_data / "nuscenes")
    frames = list(checked_frames(log))
    assert (log.name, log.cameras[0].name, len(frames)) == ("scene-0916", "CAM_FRONT", 41)
    assert {len(frame.images) for frame in frames} == {6}
    bus = min((box for box in frames[20].boxes if box.kind == "bus"), key=lambda box: np.hypot(*box.center[:2]))
    assert np.count_nonzero(np.linalg.norm(frames[20].scans[0].points - bus.center, axis=1) < bus.size[0] / 2) > 10

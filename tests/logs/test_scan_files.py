import numpy as np
import pytest

from reindrive_scene.geometry import pose
from reindrive_scene.logs import read_scan
from reindrive_scene.support.errors import InputError
from support.lyft import read_pcd

pytest.importorskip("open3d")

ROWS = np.array([[5, 0, -2, 51], [0, 3, 1, 255]], "<f4")
PCD = "FIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA {}\n"
PLY = "ply\nformat {} 1.0\nelement vertex 2\n" + "".join(f"property float {name}\n" for name in (*"xyz", "intensity"))
TEXT = b"5 0 -2 51\n0 3 1 255\n"
FILES = {
    "binary.pcd": PCD.format("binary").encode() + ROWS.tobytes(),
    "my text.PCD": (PCD.format("ascii").encode() + TEXT).replace(b"\n", b"\r\n"),
    "binary.ply": f"{PLY.format('binary_little_endian')}end_header\n".encode() + ROWS.tobytes(),
    "text.ply": f"{PLY.format('ascii')}end_header\n".encode() + TEXT,
}


@pytest.mark.parametrize("name", FILES)
def test_a_scan_is_read_whole_or_not_at_all(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(FILES[name])
    scan = read_scan(path, pose(1, 0, 2, yaw=np.pi / 2))
    assert scan.points == pytest.approx(np.array([[1, 5, 0], [-2, 0, 3]]), abs=1e-6)
    assert (*scan.origin, *scan.intensity) == pytest.approx((1, 0, 2, 0.2, 1))
    for damaged in (FILES[name][:-11], b"", b"<html>"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"{name}: is empty, truncated"):
            read_scan(path, pose())


def test_a_real_scan_with_packed_colours_and_padding(real_data):
    path = min(real_data.glob("lyft/LYFT/pointcloud/*.pcd"))
    assert read_scan(path, pose()).points.tolist() == read_pcd(path).tolist()

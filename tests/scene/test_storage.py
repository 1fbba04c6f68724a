"""A scene on a disk that fills, is damaged, or is shared with other threads."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from reindrive import InputError, Scene, build_scene
from support.jobs import contents
from support.streets import tiny_street


def test_damage_to_any_file_is_refused_by_its_name(scene, tmp_path):
    copy = shutil.copytree(scene.folder, tmp_path / "copy")
    files = [path for path in copy.rglob("[!.]*") if path.is_file() and path.name != "scene.json"]
    assert {"points.npy", "images.bin", "light.npz"} <= {path.name for path in files}
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        with pytest.raises(InputError, match=rf"{path.name}: missing, damaged, or from another scene"):
            Scene.open(copy)
        path.write_bytes(whole)
    (copy / "notes.txt").write_text("mine")
    assert Scene.open(copy).name == scene.name


def test_an_array_of_the_right_shape_from_elsewhere_is_refused(scene, tmp_path):
    copy = shutil.copytree(scene.folder, tmp_path / "copy")
    np.save(copy / "ground-heights.npy", scene.ground.heights + 1)
    with pytest.raises(InputError, match=r"ground-heights\.npy"):
        Scene.open(copy)


def test_the_threads_of_blas_do_not_change_a_scene(tmp_path):
    for threads in (1, 2):
        with threadpool_limits(threads, user_api="blas"):
            build_scene(tiny_street(drift=1.0, lidar=(64, 720)), tmp_path / str(threads))
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


FILL = """
import os, subprocess, sys
from reindrive import build_scene
from support.streets import tiny_street

disk = sys.argv[1]
for kilobytes in sys.argv[2:]:
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "tmpfs", disk], check=True)
    try:
        build_scene(tiny_street(frames=3, traffic=False, image_size=(320, 192), lidar=(16, 180)), f"{disk}/scene")
    except OSError as error:
        print(error.strerror, os.listdir(disk))
"""


def test_a_full_disk_is_named_wherever_the_build_meets_it(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(["env", *unshare, "true"], capture_output=True, timeout=60).returncode:
        pytest.skip("namespaces cannot be made here")
    sizes = ["50", "500", "1500"]  # It fills amid the log, the mapped depth, and the arrays.
    command = [*unshare, sys.executable, "-c", FILL, os.fspath(tmp_path), *sizes]
    said = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True, timeout=300)
    assert said.splitlines() == ["the disk is full. Make room, and run the same command again []"] * len(sizes)

import os
from pathlib import Path

import pytest
from filelock import FileLock

from reindrive_scene.scene import Scene
from support import streets

# OpenMP's threads wait by spinning, which makes PyTorch many times slower when the workers share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("REINDRIVE_TEST_DATA")
    if not folder:
        pytest.skip("REINDRIVE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """`built(name, log)` is that log's scene, built once for all tests and workers. Leave its folder as it is."""
    base = tmp_path_factory.getbasetemp()
    shelf = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "scenes"
    shelf.mkdir(exist_ok=True)

    def build_once(name, log):
        from reindrive_scene.build import build_scene

        with FileLock(shelf / f"{name}.lock"):
            return Scene.open(shelf / name) if (shelf / name).exists() else build_scene(log, shelf / name, quality=0.1)

    return build_once


@pytest.fixture(scope="session")
def street():
    """The synthetic drive behind `scene`, which knows the true picture for any camera and state."""
    return streets.small_street()


@pytest.fixture(scope="session")
def scene(built, street):
    """38 m of synthetic street with traffic."""
    return built("small street", street)


@pytest.fixture(scope="session")
def long_scene(built):
    """400 m of synthetic street, at a low resolution."""
    return built("long street", streets.long_street())


@pytest.fixture(scope="session")
def kitti_drive(real_data):
    return real_data / "kitti" / "2011_09_26" / "2011_09_26_drive_0005_sync"


@pytest.fixture(scope="session")
def kitti_scene(built, kitti_drive):
    return built("kitti", kitti_drive)


@pytest.fixture(scope="session")
def lyft_scene(built, real_data):
    from support.lyft import LyftLog

    return built(
        "lyft",
        LyftLog(
            real_data / "lyft",
        ),
    )

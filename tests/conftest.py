import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("REINDRIVE_TEST_DATA")
    if not folder:
        pytest.skip("REINDRIVE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def street():
    """The synthetic drive behind `scene`, which knows the true picture for any camera and state."""
    from support.streets import small_street

    return small_street()


@pytest.fixture(scope="session")
def scene(street, tmp_path_factory):
    """38 m of synthetic street with traffic. Shared by all tests, so leave its folder as it is."""
    from reindrive_scene.build import build_scene

    return build_scene(street, tmp_path_factory.mktemp("scenes") / "small street")


@pytest.fixture(scope="session")
def long_scene(tmp_path_factory):
    """400 m of synthetic street, at a low resolution."""
    from reindrive_scene.build import build_scene
    from support.streets import long_street

    return build_scene(long_street(), tmp_path_factory.mktemp("scenes") / "long street")


@pytest.fixture(scope="session")
def kitti_drive(real_data):
    return real_data / "kitti" / "2011_09_26" / "2011_09_26_drive_0005_sync"


@pytest.fixture(scope="session")
def kitti_scene(kitti_drive, tmp_path_factory):
    from reindrive_scene.build import build_scene

    return build_scene(kitti_drive, tmp_path_factory.mktemp("scenes") / "kitti")

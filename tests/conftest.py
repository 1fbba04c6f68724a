import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("REINDRIVE_TEST_DATA")
    if not folder:
        pytest.skip("REINDRIVE_TEST_DATA is not set")
    return Path(folder)

"""What users stored with a release must open in every later one.

`format-1.tar.xz` was written by release 0.1.0, from an empty synthetic street and networks with random weights. Never
write it again: a new format gets a new archive beside it. Its keys guard nothing.
"""

import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The working folder of a user of format 1."""
    folder = tmp_path / "stored"
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace("/FOLDER", str(folder)))
    monkeypatch.chdir(folder)
    return folder

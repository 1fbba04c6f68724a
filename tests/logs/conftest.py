import copy

import pytest

from reindrive_scene.synthetic.waymo_writer import waymo_frames
from support.streets import awkward_street


@pytest.fixture(scope="session")
def street():
    return awkward_street(frames=4)


@pytest.fixture(scope="session")
def written_messages(street):
    return list(waymo_frames(street))


@pytest.fixture
def messages(written_messages):
    """The street's Waymo frames, free to edit."""
    return copy.deepcopy(written_messages)

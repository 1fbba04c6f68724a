from dataclasses import replace

import numpy as np
import pytest

from reindrive_scene.geometry import invert
from reindrive_scene.logs import LogFrame, checked_frames, open_log
from reindrive_scene.support.errors import InputError
from support.streets import tiny_street
from support.truth import changed_frames


def unposed(frame, **changes):
    images = {name: replace(image, world_from_camera=None) for name, image in frame.images.items()}
    return LogFrame(**{"number": frame.number, "time": frame.time, "scans": frame.scans, "images": images} | changes)


def errors(log, change, numbers=None):
    truth = np.array([frame.world_from_ego for frame in log.frames(numbers, [])])
    found = np.array([frame.world_from_ego for frame in checked_frames(changed_frames(log, change), numbers)])
    return np.linalg.norm((invert(truth[0]) @ truth - invert(found[0]) @ found)[:, :3, 3], axis=1)


@pytest.mark.parametrize("speed", [0.0, 25.0])
def test_a_drive_may_start_at_any_speed_and_lack_some_scans(speed):
    street = tiny_street(frames=7, rate=10.0, speed=speed, curvature=1 / 80, image_size=(16, 16))
    assert (
        errors(street, lambda frame: unposed(frame, scans=() if frame.number in (0, 4) else frame.scans)).max() < 0.15
    )


def test_a_real_drive(real_data):
    assert errors(open_log(real_data / "kitti_odometry"), unposed, range(6)).max() < 0.05


def scrambled(frame):
    noise = np.random.default_rng(0).uniform((-40, -40, 20), (40, 40, 60), (5000, 3))
    return unposed(frame, scans=[replace(frame.scans[0], points=noise)]) if frame.number == 2 else unposed(frame)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame if frame.number else unposed(frame), "frames 0 and 1: only one has a pose"),
        (lambda frame: unposed(frame, scans=()), "no poses, and no LiDAR scan"),
        (scrambled, "frame 2: .* does not fit"),
    ],
)
def test_poses_that_cannot_be_found(change, cause):
    with pytest.raises(InputError, match=cause):
        list(checked_frames(changed_frames(tiny_street(frames=3, traffic=False, image_size=(16, 16)), change)))

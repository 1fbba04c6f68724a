import re

import numpy as np
import pytest

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import pose
from reindrive_scene.logs import Log, LogFrame, checked_frames, with_boxes
from reindrive_scene.support.errors import InputError

HEADER = "frame,id,kind,x,y,z,length,width,height,heading\n"
ROWS = "1,007,car,10,2,0.8,4.5,1.9,1.6,0.1\n3,007,car,12,2,0.8,4.5,1.9,1.6,0.1\n"


class Northwards(Log):
    name, cameras = "north", (Camera.pinhole("front", 8, 8, fov=1),)

    def frames(self, numbers=None, cameras=None):
        return (LogFrame(number=n, time=100 + n / 10, world_from_ego=pose(5, n, yaw=np.pi / 2)) for n in range(5))


def boxes(path, text, **saving):
    path.write_text(text, **saving)
    frames = checked_frames(with_boxes(Northwards(), path))
    return [(f.number, b.id, b.kind, *np.round([*b.center, *b.size, b.heading], 4)) for f in frames for b in f.boxes]


def test_boxes_by_frame_however_they_were_saved(tmp_path):
    expected = [(number, "007", "car", x, 2, 0.8, 4.5, 1.9, 1.6, 0.1) for number, x in ((1, 10), (3, 12))]
    assert boxes(tmp_path / "a.csv", HEADER + ROWS) == expected
    saved = (HEADER.title() + "\n" + ROWS.upper().replace("10", "1e1") + ",,,\n").replace(",", ", ")
    assert boxes(tmp_path / "my boxes.csv", saved, encoding="utf-8-sig", newline="\r\n") == expected


def test_a_part_of_the_log_may_have_no_boxes(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + ROWS)
    assert [frame.boxes for frame in checked_frames(with_boxes(Northwards(), tmp_path / "a.csv"), range(1))] == [[]]


def test_boxes_by_time_in_the_world(tmp_path):
    text = "time,id,kind,world_x,world_y,world_z,length,width,height,heading,score\n"
    text += "100.32,a,van,3,16.4,1,5,2,2,1.570796,0.9\n100.12,a,van,3,12.4,1,5,2,2,1.570796,0.8\n"
    found = boxes(tmp_path / "a.csv", text)
    assert [(box[0], *box[3:5], box[-1]) for box in found] == [(1, 11.4, 2, 0), (2, 12, 2, 0), (3, 13, 2, 0)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER, "holds no boxes"),
        ((HEADER + ROWS).replace(",", ";"), "between commas"),
        (HEADER.replace("heading", "yaw") + ROWS, "commas: heading"),
        (HEADER + ROWS.replace("0.8", "0,8"), "line 2: has 11 cells"),
        (HEADER + ROWS.replace("12", "far"), "line 3, x"),
        (HEADER + ROWS.replace("car", "cars"), "Did you mean 'car'"),
        (HEADER + ROWS.replace("0.1", "90"), "radians"),
        (HEADER + ROWS + ROWS, "line 4: .* one box in a frame"),
        (HEADER.replace("frame", "time") + ROWS, "times are 1 to 3, and the log's 100 to 100.4"),
    ],
)
def test_files_that_cannot_be_used(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"{re.escape(str(tmp_path / 'a.csv'))}.*{cause}"):
        boxes(tmp_path / "a.csv", text)

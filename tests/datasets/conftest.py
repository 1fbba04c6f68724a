from types import SimpleNamespace

import pytest

from reindrive.jobs import run_job
from support.jobs import write_job

EDITS = """
end: 0.4
actors:
  truck: {insert: truck, place: {along: 16}}
  hidden: {insert: pedestrian, place: {along: 21}}
  half hidden: {insert: car, place: {along: 28, left: 2.6, yaw_deg: 20}}
  cut off: {insert: car, place: {along: 10, left: 4.9}, rotate: {roll_deg: 90}}
  cone: {insert: obstacle, size: [0.4, 0.4, 0.7], place: {along: 10, left: -1.6}}
"""
RIG = {
    "size": "320x192",
    "cameras": {"front": {}, "high": {"mount": {"x": 1, "z": 2.2, "pitch_deg": 8, "roll_deg": 4}, "fov_deg": 55}},
    "lidar": {"beams": 32, "columns": 720, "mount": {"z": 1.9, "yaw_deg": 90}},
}


@pytest.fixture(scope="session")
def dataset(scene, tmp_path_factory):
    """A replay and an edit, with two cameras, in every format."""
    folder = tmp_path_factory.mktemp("dataset")
    (folder / "edits.yaml").write_text(EDITS)
    scenarios = [{"scenario": "replay", "window": [0.4, 1.0]}, {"scenario": "edits.yaml", "name": "<b>A|B</b>"}]
    formats = ["coco", "kitti", "nuscenes", "yolo"]
    job = write_job(folder, scene, scenarios=scenarios, seeds=[7], rig=RIG, formats=formats)
    summary = run_job(job, folder / "out", workers=1)
    assert summary.collected["done"] == 2, summary
    return SimpleNamespace(job=job, folder=folder / "out", summary=summary)

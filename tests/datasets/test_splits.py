import json
import shutil
from dataclasses import replace

import pytest

from reindrive import ActorState, Kind, Renderer, pose
from reindrive.datasets.splits import share_looks
from reindrive.jobs import plan_job, run_job
from reindrive_scene.state import USUAL_SIZE
from support.jobs import write_job


@pytest.fixture
def two_logs(scene, tmp_path):
    """A job's keys for the scene and a twin of it, each in its own split."""
    twin = shutil.copytree(scene.folder, tmp_path / "twin")
    manifest = json.loads((twin / "scene.json").read_text())
    (twin / "scene.json").write_text(json.dumps(manifest | {"name": "twin"}))
    return {"scenes": [str(scene.folder), str(twin)], "splits": {"train": 1, "val": ["twin"]}}


def test_splits_divide_the_donors_actors_and_the_built_in_colours(scene, kitti_scene):
    shares = share_looks({"train": 0.5, "val": 0.5, "test": ["c"]}, {"a": "train", "b": "val", "c": "test"})
    donors, actors = (
        [replace(kitti_scene, name=f"donor {number}") for number in range(3)],
        [
            ActorState(id="new", kind=kind, size=USUAL_SIZE[kind], world_from_actor=pose(), seed=seed, looks_like=like)
            for kind, like in ((Kind.CAR, None), (Kind.PEDESTRIAN, "built-in"))
            for seed in range(6)
        ],
    )
    train, val = (
        set(map(Renderer(scene, donors=donors, looks=shares[split]).actor_renderer.look, actors))
        for split in ("train", "val")
    )
    assert all(look.startswith(scene.name) for look in train & val)
    assert all(any(look.startswith(start) for look in each) for each in (train, val) for start in ("donor", "built-in"))


def test_only_runs_with_inserted_actors_change_when_a_second_split_gets_a_log(scene, two_logs, tmp_path):
    one, two = (
        {run.id for run in plan_job(write_job(tmp_path, scene, scenarios=["replay", "cut-in"], **keys)).runs}
        for keys in (two_logs | {"splits": {"train": 1}}, two_logs)
    )
    assert len(one) == len(two) == 4 and ["_replay_" in name for name in one & two] == [True, True]


def test_a_job_shows_no_look_in_two_splits(scene, two_logs, tmp_path):
    keys = two_logs | {"rig": {"size": "320x192"}}
    run_job(write_job(tmp_path, scene, **keys, seeds=[0, 1], scatter={"pedestrian": 8}), tmp_path / "out", workers=1)
    card = (tmp_path / "out" / "coco" / "README.md").read_text()
    people = next(line.split("|") for line in card.splitlines() if line.startswith("| pedestrian"))
    assert int(people[-2]) >= 6 and "Looks in more than one split: none." in card


def test_the_detector_is_the_default_on_real_drives_alone(scene, kitti_scene, tmp_path):
    real, made_up = (plan_job(write_job(tmp_path, each, ignore=None)) for each in (kitti_scene, scene))
    assert (real.settings.for_clips["ignore"], made_up.settings.for_clips["ignore"]) == (
        "facebook/detr-resnet-50",
        None,
    )


def test_a_job_announces_the_detector_before_it_keeps_anyone_waiting(kitti_scene, tmp_path):
    def stop(text):
        raise KeyboardInterrupt(text)

    with pytest.raises(KeyboardInterrupt, match=r"takes minutes.*ignore: geometry"):
        run_job(write_job(tmp_path, kitti_scene, ignore=None), tmp_path / "out", warn=stop)
    assert not list(tmp_path.glob("out/runs/*"))

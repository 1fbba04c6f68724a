import itertools
import json
from collections import Counter

import numpy as np
import pytest

from reindrive.datasets.scatter import Scatter, scattered
from reindrive.jobs import plan_job, run_job
from reindrive_scenarios.road.boxes import overlaps
from reindrive_scenarios.road.track import poses2d_of
from reindrive_scenarios.staging import FitError, stage
from support.jobs import write_job

WANTED = {"car": 2, "pedestrian": {"count": 4, "scale": [0.7, 0.8]}, "cone": [1, 3]}


def scatter(scene, wanted, seed):
    staging = stage(scene)
    entries = {name: Scatter.model_validate(entry) for name, entry in wanted.items()}
    return staging, scattered(staging, staging.states(0.25), entries, seed)


@pytest.mark.parametrize("seed", range(3))
def test_actors_are_as_asked_and_clear_of_everything(scene, seed):
    staging, states = scatter(scene, WANTED, seed)
    for state in states:
        new = [actor for actor in state.actors if actor.id not in scene.actors]
        counts = Counter(actor.looks_like or actor.kind for actor in new)
        assert (counts["car"], counts["pedestrian"]) == (2, 4) and 1 <= counts["cone"] <= 3
        assert all(1.22 < actor.size[2] <= 1.4 for actor in new if actor.kind == "pedestrian")
        assert all(staging.street.on_road(actor.world_from_actor[:2, 3]) for actor in new if actor.kind == "car")
        for first, second in itertools.product(new, state.actors):
            boxes = [part for actor in (first, second) for part in (poses2d_of(actor.world_from_actor), actor.size)]
            assert first is second or not overlaps(*boxes)
            assert not overlaps(*boxes[:2], poses2d_of(state.world_from_ego), staging.ego_size)


def test_the_seed_decides_and_too_many_are_refused(scene):
    first, again, other = (scatter(scene, WANTED, seed)[1][0].actors[-1].world_from_actor for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.allclose(first, other)
    with pytest.raises(FitError, match="asks for 200 of bus, and there is room for"):
        scatter(scene, {"bus": 200}, 0)


def test_a_job_labels_what_it_scatters(scene, tmp_path):
    plain = plan_job(write_job(tmp_path, scene)).runs[0].id
    job = write_job(tmp_path, scene, scatter={"Van": 3}, rig={"size": "160x96"})
    assert plan_job(job).runs[0].id != plain
    run_job(job, tmp_path / "out", workers=1)
    annotations = json.loads((tmp_path / "out/coco/annotations.json").read_text())["annotations"]
    assert {each["category_id"] for each in annotations if each.get("source") == "inserted"} == {2}

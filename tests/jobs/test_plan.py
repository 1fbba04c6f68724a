import shutil
import statistics
import time
from pathlib import Path

import pytest

import reindrive.demo
from reindrive.datasets.splits import assign_splits
from reindrive.jobs import Job, dry_run, plan_job
from reindrive.jobs.worker import Worker
from reindrive.machine import core_count
from reindrive_scene.support.errors import InputError
from support.jobs import write_job

DISTRIBUTION = """<OpenSCENARIO>
<FileHeader revMajor="1" revMinor="1" date="2020-01-01T00:00:00" description="" author=""/>
<ParameterValueDistribution><ScenarioFile filepath="base/cut-in.xosc"/><Deterministic>
<DeterministicSingleParameterDistribution parameterName="Speed"><DistributionRange stepWidth="{step}">
<Range lowerLimit="5" upperLimit="9"/></DistributionRange></DeterministicSingleParameterDistribution>
</Deterministic></ParameterValueDistribution></OpenSCENARIO>"""


def ids(job):
    return [run.id for run in plan_job(job).runs]


@pytest.fixture
def distribution(tmp_path):
    (tmp_path / "base").mkdir()
    shutil.copy(Path(reindrive.demo.__file__).with_name("cut-in.xosc"), tmp_path / "base")
    (tmp_path / "base" / "road.xodr").write_text("<OpenDRIVE><header/></OpenDRIVE>")
    (tmp_path / "speeds.xosc").write_text(DISTRIBUTION.format(step=1))
    return tmp_path / "speeds.xosc"


def test_sweeps_multiply_and_ranges_reach_their_end(scene, tmp_path):
    parameters = {"distance": {"range": [4, 4.3, 0.1]}, "side": ["left", "right"]}
    scenarios = ["replay", {"scenario": "cut-in", "parameters": parameters, "shift": 0}]
    runs = plan_job(write_job(tmp_path, scene, scenarios=scenarios, seeds={"range": [1, 3]}, shift=[-1, 1])).runs
    assert len(runs) == len({run.id for run in runs}) == 3 * 2 + 3 * 4 * 2
    assert {run.parameters.get("distance") for run in runs} == {None, 4, 4.1, 4.2, 4.3}
    assert {(run.scenario.name, run.shift) for run in runs} == {("replay", -1), ("replay", 1), ("cut-in", 0)}
    assert {run.seed for run in runs} == {1, 2, 3}


def test_perturbations_follow_their_distributions_and_only_the_seed_changes_them(scene, tmp_path):
    drawn = {"a": {"uniform": [2, 4]}, "b": {"normal": [10, 3]}, "c": {"choice": ["x", "y"]}, "swept": [1, 2]}
    (tmp_path / "edits.yaml").write_text("parameters: {a: 0, b: 0, c: x, swept: 0}")
    scenarios = [{"scenario": "edits.yaml", "parameters": drawn}]
    job = write_job(tmp_path, scene, scenarios=scenarios, seeds={"range": [0, 1999]})
    runs = plan_job(job).runs
    a, b, c = ([run.parameters[name] for run in runs] for name in "abc")
    assert (a[:2000], b[:2000]) == (a[2000:], b[2000:])
    assert 2 <= min(a) < 2.01 and 3.99 < max(a) <= 4
    assert (statistics.fmean(b), statistics.stdev(b)) == pytest.approx((10, 3), abs=0.2)
    assert 0.45 < c.count("x") / len(c) < 0.55 and abs(statistics.correlation(a, b)) < 0.08
    alone = plan_job(write_job(tmp_path, scene, scenarios=scenarios, seeds=[7])).runs
    assert alone == [run for run in runs if run.seed == 7]


def test_a_distribution_gives_all_its_permutations_or_a_sample(scene, tmp_path, distribution):
    def chosen(**keys):
        job = write_job(tmp_path, scene, scenarios=[{"scenario": "spe*.xosc", **keys}])
        return [run.permutation for run in plan_job(job).runs]

    assert chosen() == [0, 1, 2, 3, 4] == chosen(sample=9)
    assert chosen(index=[3, 1]) == [3, 1]
    distribution.write_text(DISTRIBUTION.format(step=1e-9))
    assert set(chosen(sample=3)) < set(chosen(sample=4))
    with pytest.raises(InputError, match=r"4,000,000,001 runs.*sample"):
        chosen()


@pytest.mark.parametrize("changed", ["speeds.xosc", "base/cut-in.xosc", "base/road.xodr"])
def test_ids_follow_every_file_that_a_scenario_reads(scene, tmp_path, distribution, changed):
    job = write_job(tmp_path, scene, scenarios=["speeds.xosc"])
    before, path = ids(job), tmp_path / changed
    path.write_text(path.read_text())
    assert ids(job) == before
    path.write_text(path.read_text() + "<!-- edited -->")
    assert not set(ids(job)) & set(before)


def test_ids_follow_contents_and_not_places(scene, tmp_path):
    shutil.copytree(scene.folder, tmp_path / "copy")
    before = ids(write_job(tmp_path, scene))
    assert ids(write_job(tmp_path, scene, scenes=["cop?", str(scene.folder)], min_observed=0, timeout=9)) == before
    for keys in ({"fps": 5}, {"rig": {"size": "64x48"}}, {"channels": []}, {"images": "png"}, {"donors": ["copy"]}):
        assert ids(write_job(tmp_path, scene, **keys)) != before
    (tmp_path / "copy" / "scene.json").write_text((scene.folder / "scene.json").read_text().replace("Apache", "MIT"))
    assert ids(write_job(tmp_path, scene, scenes=["copy"])) != before


def test_ids_follow_the_weights(scene, tmp_path):
    pytest.importorskip("diffusers")
    (tmp_path / "model").mkdir()
    job = write_job(tmp_path, scene, generator="vace", generator_options={"model": "model", "lora": "a.bin:0.5"})
    seen = set()
    for model, lora in ((b"a", b"a"), (b"b", b"a"), (b"b", b"b")):
        (tmp_path / "model" / "weights.safetensors").write_bytes(bytes(10**6) + model * 10**5 + bytes(10**6))
        (tmp_path / "a.bin").write_bytes(lora)
        seen |= {plan_job(job).settings.weights, *ids(job)}
    assert len(seen) == 6
    assert plan_job(job).settings.spec.generator_options["lora"] == f"{tmp_path / 'a.bin'}:0.5"


def test_a_job_means_the_same_however_it_is_saved(scene, tmp_path):
    (tmp_path / "rig.yaml").write_text("size: 64x40")
    text = f"scenes: '{scene.folder}'\nseeds: [1.0, 02]\nshift: +1e0\nformats: COCO\nrig: rig.yaml\nignore: geometry\n"
    (tmp_path / "job.yml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    given = Job(
        scenes=[scene.folder], seeds=[1, 2], shift=1, formats=["coco"], rig={"size": (64, 40)}, ignore="geometry"
    )
    assert ids(tmp_path / "job.yml") == ids(given)


def test_shards_part_the_runs_evenly(scene, tmp_path):
    plan = plan_job(write_job(tmp_path, scene, scenarios=["replay", "spin"], seeds={"range": [0, 9]}))
    shards = [plan.shard(index, 2) for index in range(2)]
    assert sorted(run.id for shard in shards for run in shard) == sorted(run.id for run in plan.runs)
    assert [sum(run.scenario.name == "spin" for run in shard) for shard in shards] == [5, 5]
    with pytest.raises(InputError, match="count from 0"):
        plan.shard(2, 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seed": [1]}, "Did you mean 'seeds'"),
        ({"seeds": 10}, "give a list"),
        ({"seeds": [1.5]}, "not a whole number"),
        ({"seeds": {"range": [0, 10**12]}}, "more than"),
        ({"formats": ["nuscene"]}, "Did you mean 'nuscenes'"),
        ({"formats": []}, "give `formats`"),
        ({"formats": ["kitti"], "images": "jpg"}, "PNG"),
        ({"scenarios": ["cutin"]}, "Did you mean 'cut-in'"),
        ({"scenarios": ["absent.xosc"]}, "absent.xosc: not found"),
        ({"scenarios": []}, "at least 1"),
        ({"scenes": ["."]}, "not a scene"),
        ({"shift": {"uniform": [1, -1]}}, "above its last"),
        ({"shift": ["left"]}, "not a number"),
        ({"rig": {"cameras": ["frnt"]}}, "Did you mean 'front'"),
        ({"size": "8x8"}, "'size' belongs to the rig"),
        ({"rig": {"sise": "8x8"}}, "rig: unknown key 'sise'. Did you mean 'size'"),
        ({"scenarios": [{"scenario": "replay", "window": "1:2:3"}]}, "window.*'2:3'"),
        ({"splits": {"train": "80%"}}, "a share such as 0.8"),
        ({"policies": ["__main__:Mine"]}, "a file of its own"),
        ({"policies": ["no_such_module:Mine"]}, "neither beside the job nor installed"),
        ({"generator": "vaec"}, "Did you mean 'vace'"),
        ({"classes": {"cars": "van"}}, "Did you mean 'car'"),
        ({"classes": {"car": "big car"}}, "goes into label files"),
        ({"splits": {"../x": 1}}, "file names"),
        ({"splits": {"val": ["smal street"]}}, "Did you mean 'small street'"),
    ],
)
def test_a_bad_job_names_its_file_and_the_cause(scene, tmp_path, keys, message):
    with pytest.raises(InputError, match=f"my job.yaml.*{message}"):
        plan_job(write_job(tmp_path, scene, **keys))


def test_splits_keep_each_log_whole():
    logs = {f"scene {number}": f"log {number // 2}" for number in range(22)}
    splits = assign_splits(logs, {"train": 0.8, "val": 0.2, "test": ["scene 3"]})
    assert splits["log 1"] == "test" and set(splits.values()) == {"test", "train", "val"}
    with pytest.raises(InputError, match="'log 0' is in both"):
        assign_splits(logs, {"train": ["scene 0"], "val": ["scene 1"]})


def test_a_logs_split_does_not_depend_on_the_other_logs():
    logs = {f"log {number}": f"log {number}" for number in range(1000)}
    splits = assign_splits(logs, {"train": 0.8, "val": 0.2})
    assert all(assign_splits({log: log}, {"val": 1, "train": 4}) == {log: splits[log]} for log in logs)
    assert list(splits.values()).count("val") == pytest.approx(200, abs=30)


def test_a_dry_run_names_what_does_not_fit_and_writes_nothing(scene, tmp_path):
    (tmp_path / "broken.yaml").write_text("actors: [")
    scenarios = ["replay", {"scenario": "replay", "name": "far out", "shift": 60}, "broken.yaml"]
    estimate = dry_run(write_job(tmp_path, scene, scenarios=scenarios, seeds=[0, 1]), tmp_path / "out")
    assert [(pair.checked, pair.refused, pair.errors) for pair in estimate.pairs] == [
        (2, 0, 0),
        (2, 2, 0),
        (2, 0, 2),
    ]
    assert "6 runs" in estimate.text and "far out does not fit small street (2 of 2 staged): 60 m" in estimate.text
    assert "No log fell to val, as the job has only one" in estimate.text
    assert estimate.seconds > 0 and estimate.bytes > 0
    assert not (tmp_path / "out").exists()


def test_a_dry_run_counts_the_detectors_search_until_it_has_been_made(scene, tmp_path, monkeypatch):
    class SlowDetector:
        def __init__(self, name):
            pass

        def detect(self, image):
            looks.append(image)
            return []

    looks, clock = [], time.process_time
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("reindrive.jobs.worker.Detector", SlowDetector)
    monkeypatch.setattr(time, "process_time", lambda: clock() + 1000 * core_count() * len(looks))
    plan = plan_job(write_job(tmp_path, scene, ignore="detector"))
    before = dry_run(plan)
    looks.clear()
    assert Worker(plan.settings, tmp_path).run(plan.runs[0]).kind == "done"
    assert len(looks) > 1 and before.seconds == pytest.approx(1000 * len(looks), abs=100)
    assert "the detector's search" in before.text
    after = dry_run(plan)
    assert after.seconds < 100 and "the detector's search" not in after.text

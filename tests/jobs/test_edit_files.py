"""Jobs that vary an edit file's parameters, its weather and its classes."""

import json

import pytest
import yaml

from reindrive.jobs import run_job
from reindrive.jobs.plan import plan_job
from reindrive_scenarios.playback import load_scenario
from reindrive_scene.support.errors import InputError
from support import xosc
from support.jobs import write_job

EDITS = """
parameters: {fog: 500, gap: 30, name: Wheelie-bin}
end: 0.1
weather: {visibility: $fog}
actors:
  near: {insert: barrel, class_name: $name, place: {along: 8, left: 1}}
  far: {insert: truck, place: {along: $gap}}
  cone: {insert: cone, class_name: marker, place: {along: 8, left: -1}}
"""


def job_of(folder, scene, scenario="edits.yaml", parameters=None, **keys):
    (folder / "edits.yaml").write_text(EDITS)
    return write_job(folder, scene, scenarios=[{"scenario": scenario, "parameters": parameters}], **keys)


def test_own_classes_reach_every_format_and_nothing_in_the_fog_is_labelled(scene, tmp_path):
    job = job_of(
        tmp_path,
        scene,
        parameters={"fog": [500, 22, 12], "gap": {"uniform": [28, 30]}},
        formats=["coco", "kitti", "nuscenes", "yolo"],
        classes={"marker": "sign"},
        rig={"size": "240x144", "lidar": {"beams": 32, "columns": 360}},
    )
    out = tmp_path / "out"
    assert run_job(job, out, workers=1).collected["done"] == 3
    coco = json.loads((out / "coco" / "annotations.json").read_text())
    names = {each["id"]: each["name"] for each in coco["categories"]}
    fogs = {image["id"]: float(image["parameters"]["fog"]) for image in coco["images"]}
    boxes = {
        (fogs[each["image_id"]], each.get("actor") or each["found_by"], names[each["category_id"]])
        for each in coco["annotations"]
    }
    assert {box for box in boxes if box[2] == "truck" and box[1] in ("far", "fog")} == {
        (500, "far", "truck"),
        (22, "fog", "truck"),
    }
    assert {(12, "near", "Wheelie-bin"), (12, "cone", "sign")} <= boxes
    assert "Wheelie-bin " in (out / "kitti" / "training" / "label_2" / "000000.txt").read_text()
    yolo = yaml.safe_load((out / "yolo" / "data.yaml").read_text())["names"]
    lines = next((out / "yolo" / "labels").rglob("*.txt")).read_text().splitlines()
    assert {"Wheelie-bin", "sign"} <= {yolo[int(line.split()[0])] for line in lines}
    tables = {path.stem: json.loads(path.read_text()) for path in (out / "nuscenes").glob("v1*/*.json")}
    categories = {each["token"]: each["name"] for each in tables["category"]}
    used = [categories[each["category_token"]] for each in tables["instance"]]
    assert used.count("Wheelie-bin") == 3
    assert used.count("vehicle.truck") == 1  # Nor does its LiDAR see that far.


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"parameters": {"gaps": [1]}}, "has no parameter 'gaps'. Did you mean 'gap'"),
        ({"parameters": {"fog": [50, 0]}}, "with fog=0: weather.visibility"),
        ({"scenario": "cut-in", "parameters": {"distanse": 4}}, "no parameter 'distanse'. Did you mean 'distance'"),
        ({"scenario": "replay", "parameters": {"gap": 4}}, "takes no parameters"),
        ({"parameters": {"name": ["dog", "deer"]}, "classes": {"deeer": "animal"}}, "Did you mean 'deer'"),
    ],
)
def test_a_mistake_in_the_parameters_fails_the_plan(scene, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        plan_job(job_of(tmp_path, scene, **keys))


def test_a_permutation_is_named_by_its_values(scene, tmp_path):
    head = xosc.tag("ParameterDeclarations", xosc.declare(v=6, gap=80))
    xosc.write(tmp_path, {"Ego": xosc.driving(50, "$v")}, head=head)
    axes = [
        xosc.tag(
            "DeterministicSingleParameterDistribution",
            xosc.tag("DistributionSet", *(xosc.tag("Element", value=value) for value in values)),
            parameterName=name,
        )
        for name, values in (("v", (5, 7)), ("gap", (90,)))
    ]
    parts = xosc.tag("ScenarioFile", filepath="scenario.xosc"), xosc.tag("Deterministic", *axes)
    (tmp_path / "grid.xosc").write_text(xosc.tag("OpenSCENARIO/ParameterValueDistribution", *parts))
    runs = plan_job(job_of(tmp_path, scene, "grid.xosc")).runs
    assert [run.title.partition("(")[2] for run in runs] == ["index 0: v=5, seed 0)", "index 1: v=7, seed 0)"]
    with pytest.raises(InputError, match=r"Choose one with --index.*They are:\n  0: v=5\n  1: v=7"):
        load_scenario(tmp_path / "grid.xosc")
    with pytest.raises(InputError, match="Did you mean 'gap'"):
        plan_job(job_of(tmp_path, scene, "grid.xosc", {"gapp": 1}))


def test_episodes_in_different_weathers_are_different_tasks(scene, tmp_path):
    scenarios = [{"scenario": "replay", "window": [0.4, 0.6], "weather": [{}, {"visibility": 40}]}]
    job = write_job(tmp_path, scene, scenarios=scenarios, formats=[], policies=["cruise"], video=False)
    summary = run_job(job, tmp_path / "out", workers=1).collected
    assert [run["run"].partition("(")[2] for run in summary["runs"]] == ["clear, seed 0)", "fog (40 m), seed 0)"]
    episodes = json.loads((tmp_path / "out" / "results.json").read_text())["episodes"]
    assert {episode["variant"] for episode in episodes} == {"", "visibility=40"}
    assert len({episode["pairing"] for episode in episodes}) == len({episode["checksum"] for episode in episodes}) == 2

import csv
import json

import pytest

from reindrive_scenarios.edits import Edits
from reindrive_scenarios.opendrive import load_road
from reindrive_scenarios.playback import load_scenario
from reindrive_scenarios.spec import ScenarioKeywords, ScenarioSpec
from reindrive_scenarios.staging import stage
from reindrive_scenarios.trace import write_trace
from reindrive_scene.support.errors import InputError
from support import encounters, xosc
from support.bare_scenes import bare_scene


@pytest.fixture(scope="module")
def straight():
    return bare_scene()


def test_the_keywords_are_the_spec_s_options():
    assert {"scenario", *ScenarioKeywords.__annotations__} == set(ScenarioSpec.model_fields)


def test_a_stored_spec_stages_as_its_keywords_do(straight, tmp_path, monkeypatch):
    encounters.standing_target(tmp_path)
    monkeypatch.chdir(tmp_path)
    stored = ScenarioSpec(scenario="scenario.xosc", placement=(5, 0), shift=0.2).absolute().model_dump_json()
    expected = stage(straight, "scenario.xosc", placement=(5, 0), shift=0.4).report
    monkeypatch.chdir(tmp_path.parent)
    assert stage(straight, ScenarioSpec(**json.loads(stored)), shift=0.4).report == expected


@pytest.mark.parametrize("scenario", ["cut-in", "replay", None, Edits(), "edits.yaml"])
@pytest.mark.parametrize("option", [{"road": "a.xodr"}, {"catalogs": ["a"]}, {"index": 0}, {"ego_speed": 0}])
def test_an_option_that_the_scenario_cannot_use_is_refused(straight, tmp_path, monkeypatch, scenario, option):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edits.yaml").write_text("start: 0")
    with pytest.raises(InputError, match=f"takes no {next(iter(option))},"):
        stage(straight, scenario, **option)


@pytest.mark.parametrize("side", ["Left", " LEFT "])
def test_a_side_is_read_in_any_case(straight, side):
    assert stage(straight, "cut-in", parameters={"side": side}).report["parameters"]["side"] == "left"


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+1", "@SUM(1)", " =1"])
def test_no_name_is_a_formula_in_a_trace(tmp_path, name):
    path = encounters.standing_target(tmp_path, name=name)
    write_trace(load_scenario(path).start(), tmp_path / "trace.csv", until=0)
    with (tmp_path / "trace.csv").open() as file:
        assert [row["entity"] for row in csv.DictReader(file)] == ["Ego", f"'{name}"]


def test_too_many_entities_or_too_much_road_is_refused(tmp_path):
    crowd = xosc.write(tmp_path, {f"car {n}": xosc.driving(n, 1) for n in range(501)})
    with pytest.raises(InputError, match="has 501 entities, and the limit is 500"):
        load_scenario(crowd)
    (tmp_path / "long.xodr").write_text(xosc.xodr(*(xosc.road(n, length=1e6, y=50 * n) for n in range(100))))
    with pytest.raises(InputError, match="has 100,000 km of road, and the limit is 5,000 km"):
        load_road(tmp_path / "long.xodr")

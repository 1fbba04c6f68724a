import statistics

import pytest
from pytest import approx

from reindrive_scenarios.expressions import ExpressionError, evaluate
from reindrive_scenarios.playback import load_permutations, load_scenario
from reindrive_scenarios.scenario import ConstraintError
from reindrive_scene.support.errors import InputError
from support.xosc import (
    Played,
    act,
    after,
    at_lane,
    at_world,
    declare,
    driving,
    event,
    speed,
    tag,
    teleport,
    vehicle,
    when_element,
    write,
)

CAR = {"Car": driving(10, "$v")}
HEAD = tag("ParameterDeclarations", declare(v="${$kph / 3.6}", kph=36, other=0))


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 - 4 / 8", 6.5),
        ("10 - 4 - 3", 3),
        ("-$a * -(2 + 1)", 6),
        ("-7 % 4", -3),
        ("round(2.5) + round(-2.5) + floor(-0.5) + ceil(1.2)", 1),
        ("sqrt(pow(3, $a) + 4e0 * 4)", 5),
        ("max(sign(-3), min(abs(-.5), 2))", 0.5),
        ("sin(asin(0.5)) + cos(acos(0.25)) + tan(atan(2))", 2.75),
        ("not $no and true or false", True),
        ("not (true or $no)", False),
        ("$digits + 1", 5),
    ],
)
def test_expressions(expression, value):
    assert evaluate(expression, {"a": 2, "no": False, "digits": "4"}.__getitem__) == approx(value)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 / (2 - 2)", "divides by zero"),
        ("1 % 0", "divides by zero"),
        ("sqrt(-1)", "no finite value"),
        ("pow(9, pow(9, 9))", "no finite value"),
        ("sqr(4)", "Did you mean 'sqrt'"),
        ("__import__('os')", "unknown name"),
        ("(1 + 2", "lacks a"),
        ("1 2", "unexpected '2'"),
        ("(" * 500 + "1" + ")" * 500, "nested more than"),
    ],
)
def test_faulty_expressions(expression, cause):
    with pytest.raises(ExpressionError, match=cause):
        evaluate(expression, {}.__getitem__)


def test_parameters_may_come_in_any_order_and_be_set(tmp_path):
    path = write(tmp_path, CAR, head=HEAD)
    assert Played(path)[1, "Car"].speed == approx(10)
    assert load_scenario(path, parameters={"kph": "72"}).parameters == {"v": 20, "kph": 72, "other": 0}
    with pytest.raises(InputError, match="Did you mean 'kph'"):
        load_scenario(path, parameters={"kmph": 1})
    with pytest.raises(InputError, match="kph='7,5', which is not a number"):
        load_scenario(path, parameters={"kph": "7,5"})


def test_one_constraint_group_must_hold_whole(tmp_path):
    def group(*rules):
        return tag("ConstraintGroup", *(tag("ValueConstraint", rule=rule, value=value) for rule, value in rules))

    groups = group(("greaterThan", 0), ("lessThan", "${2 * 5}")), group(("equalTo", 50))
    head = tag("ParameterDeclarations/ParameterDeclaration", *groups, name="v", parameterType="double", value=5)
    path = write(tmp_path, CAR, head=head)
    assert load_scenario(path, parameters={"v": 50}).parameters == {"v": 50}
    with pytest.raises(ConstraintError, match="v is 20, but must be greaterThan 0 and lessThan 10, or equalTo 50"):
        load_scenario(path, parameters={"v": 20})


def with_catalog(folder, entries, reference):
    (folder / "my catalogs").mkdir()
    (folder / "my catalogs" / "things.xosc").write_text(tag("OpenSCENARIO", tag("Catalog", entries, name="Things")))
    (folder / "my catalogs" / "broken.xosc").write_text("<OpenSCENARIO>")
    head = HEAD + tag("CatalogLocations/VehicleCatalog/Directory", path=".\\my catalogs")
    return write(folder, CAR, head=head, objects={"Car": reference})


def test_a_catalog_entry_takes_parameters_from_where_it_is_used(tmp_path):
    entry = vehicle("van", tag("ParameterDeclarations", declare(kph=4))).replace('length="4"', 'length="$kph"')
    assignment = tag("ParameterAssignments/ParameterAssignment", parameterRef="kph", value="${$kph / 6}")
    path = with_catalog(tmp_path, entry, tag("CatalogReference", assignment, catalogName="Things", entryName="van"))
    assert load_scenario(path).entities["Car"].size == (6, 2, 1.5)


def test_a_missing_entry_suggests_a_name_and_tells_what_could_not_be_read(tmp_path):
    path = with_catalog(tmp_path, vehicle("lorry"), tag("CatalogReference", catalogName="Things", entryName="lory"))
    with pytest.raises(InputError, match=r"Did you mean 'lorry'.*broken.xosc"):
        load_scenario(path)


def test_circular_catalogs_are_refused(tmp_path):
    def towing(name):
        return tag("CatalogReference", catalogName="Things", entryName=name)

    entries = "".join(vehicle(a, tag("Trailer/Trailer", towing(b), name=b)) for a, b in ("ab", "ba"))
    with pytest.raises(InputError, match="is circular: a -> b -> a"):
        load_scenario(with_catalog(tmp_path, entries, towing("a")))


def beside(name):
    return teleport(tag("Position/RelativeObjectPosition", entityRef=name, dx=5, dy=0))


SWARM = tag("GlobalAction/TrafficAction/TrafficSwarmAction")
THROTTLE = tag("PrivateAction/ControllerAction/OverrideControllerValueAction/Throttle", active=True, value=1)


@pytest.mark.parametrize(
    ("init", "options", "cause"),
    [
        (CAR, {"head": tag("ParameterDeclarations", declare(v="$w", w="${$v + 1}"))}, "is circular: v -> w -> v"),
        (CAR, {"head": tag("ParameterDeclarations", declare(v="${1 / 0}"))}, "divides by zero"),
        (CAR, {}, "undeclared parameter 'v'"),
        ({"Car": driving(10, "NaN")}, {}, "not a number"),
        ({"A": beside("B"), "B": beside("A")}, {}, "A, B are placed relative to each other"),
        ({"Car": beside("Cat")}, {}, "Did you mean 'Car'"),
        ({"Car": teleport(at_lane(5, -4))}, {}, "needs lane -4 of road 1"),
        ({"Car": driving(10, 1)}, {"network": ""}, "<LanePosition> needs a road.*--road"),
        ({"Car": SWARM}, {}, "<TrafficSwarmAction> is not supported"),
        ({"Car": THROTTLE}, {}, "<Throttle> in an OverrideControllerValueAction is not supported"),
        ({"Car": tag("PrivateAction/LongitudinalAction/SpedAction")}, {}, "Did you mean 'SpeedAction'"),
        ({"Car": driving(10, 1)}, {"stop": after(1, "greater")}, "Did you mean 'greaterThan'"),
        ({"Car": driving(10, 1)}, {"stop": when_element("go", "completeState")}, "unknown event 'go'"),
    ],
)
def test_refusals_come_at_loading_with_file_line_and_cause(tmp_path, init, options, cause):
    with pytest.raises(InputError, match=rf"scenario.xosc:\d+: .*{cause}"):
        load_scenario(write(tmp_path, init, **options))


def test_entities_are_never_expanded_or_fetched(tmp_path):
    (tmp_path / "secret.txt").write_text("hunter2")
    laughs = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{i} "{f"&e{i - 1};" * 10}">' for i in range(1, 12))
    for entities in (laughs, f'<!ENTITY e11 SYSTEM "{(tmp_path / "secret.txt").as_uri()}">'):
        for body in ("<FileHeader>&e11;</FileHeader>", '<FileHeader description="&e11;"/>'):
            (tmp_path / "x.xosc").write_text(f"<!DOCTYPE OpenSCENARIO [{entities}]><OpenSCENARIO>{body}</OpenSCENARIO>")
            with pytest.raises(InputError, match="declares XML entities") as refusal:
                load_scenario(tmp_path / "x.xosc")
            assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("<OpenSCENARIO>\n<A>\n</OpenSCENARIO>", ":3: is not well-formed XML"),
        ("scenario top:", "not well-formed XML"),
        ("<OpenDRIVE/>", "root element is <OpenDRIVE>"),
        ("<OpenSCENARIO><Catalog/></OpenSCENARIO>", "is a catalog"),
        ('<OpenSCENARIO><FileHeader revMajor="0" revMinor="9"/></OpenSCENARIO>', "version 0.9"),
    ],
)
def test_files_that_are_no_scenario(tmp_path, text, cause):
    (tmp_path / "x.xosc").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_scenario(tmp_path / "x.xosc")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ('\n <?xml version="1.0" encoding="ISO-8859-1"?>' + text).encode("latin-1"),
        lambda text: text.replace("<OpenSCENARIO>", '<OpenSCENARIO xmlns="urn:x"><!-- a -- b -->').encode(),
        lambda text: text.replace('laneId="-1"', 'laneId=" -1.0 "').replace('"step"', '"Step"').encode(),
    ],
)
def test_files_as_tools_save_them(tmp_path, save):
    path = write(tmp_path, {"Göta": driving(10, 5)})
    path.write_bytes(save(path.read_text(encoding="utf-8")))
    assert Played(path)[2, "Göta"][:2] == approx((20, -1.75))


def test_a_road_that_is_not_needed_may_be_missing_and_looks_are_noted_once(tmp_path):
    light = tag("PrivateAction/AppearanceAction/LightStateAction")
    path = write(tmp_path, {"Car": teleport(at_world(0, 0, h=0.5)) + speed(2) + light}, act("Car", event("on", light)))
    (tmp_path / "road.xodr").unlink()
    run = Played(path)
    assert run[5, "Car"][:2] == approx((8.7758, 4.7943), abs=1e-3)
    assert [("is not found" in note, note.count("LightStateAction")) for note in run.scenario.notes] == [
        (True, 0),
        (False, 1),
    ]


def distribution(folder, definition):
    write(folder, CAR, head=HEAD)
    parts = tag("ScenarioFile", filepath="scenario.xosc"), definition
    (folder / "runs.xosc").write_text(tag("OpenSCENARIO/ParameterValueDistribution", *parts))
    return folder / "runs.xosc"


def stepped(name, low, high, step):
    inner = tag("DistributionRange", tag("Range", lowerLimit=low, upperLimit=high), stepWidth=step)
    return tag("DeterministicSingleParameterDistribution", inner, parameterName=name)


def test_permutations_are_counted_and_indexed_without_being_listed(tmp_path):
    path = distribution(tmp_path, tag("Deterministic", stepped("kph", 0, 1e9, 1), stepped("other", 0.1, 0.3, 0.1)))
    permutations = load_permutations(path)
    assert len(permutations) == 3 * (10**9 + 1)
    assert (permutations[4], permutations[-1]) == ({"kph": 1, "other": 0.2}, {"kph": 1e9, "other": 0.3})
    assert load_scenario(path, index=3 * 72).parameters["v"] == approx(20)
    with pytest.raises(InputError, match="Choose one with --index"):
        load_scenario(path)
    assert load_permutations(tmp_path / "scenario.xosc") == [{}]


def limits(low, high):
    return tag("Range", lowerLimit=low, upperLimit=high)


@pytest.mark.parametrize(
    ("inner", "mean", "variance"),
    [
        (tag("UniformDistribution", limits(2, 8)), 5, 3),
        (tag("NormalDistribution", expectedValue=5, variance=4), 5, 4),
        (tag("NormalDistribution", limits(0, 99), expectedValue=0, variance=1), 0.798, 0.363),
        (tag("LogNormalDistribution", expectedValue=5, variance=2), 5, 2),
        (tag("PoissonDistribution", expectedValue=3), 3, 3),
        (tag("Histogram", tag("Bin", limits(0, 1), weight=1), tag("Bin", limits(1, 4), weight=3)), 2, 4 / 3),
        (tag("ProbabilityDistributionSet", tag("Element", value=1, weight=3), tag("Element", value=5, weight=1)), 2, 3),
    ],
)
def test_stochastic_distributions(tmp_path, inner, mean, variance):
    draws = tag("StochasticDistribution", inner, parameterName="kph")
    path = distribution(tmp_path, tag("Stochastic", draws, numberOfTestRuns=3000, randomSeed=7))
    values = [float(permutation["kph"]) for permutation in load_permutations(path)]
    assert (statistics.fmean(values), statistics.variance(values)) == approx((mean, variance), rel=0.1)
    assert load_scenario(path, index=11).parameters["kph"] == values[11]

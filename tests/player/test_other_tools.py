"""What other tools write, and the corners of the standards that few files use."""

import itertools
import math

import pytest
from pytest import approx

from reindrive_scenarios.playback import load_scenario
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError
from support.xosc import (
    Played,
    act,
    at_lane,
    at_world,
    condition,
    driving,
    event,
    follow,
    lane,
    polyline,
    road,
    section,
    speed,
    tag,
    teleport,
    vehicle,
    write,
    xodr,
)


def changed(folder, old, new):
    path = write(folder, {"Car": teleport(at_lane(10, -1, tag("Orientation", h=0), offset=1)) + speed(5)})
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


@pytest.mark.parametrize(("right", "wrong"), [("offset", "ofset"), ("Orientation", "Orientaton"), ("car", "carr")])
def test_a_misspelt_optional_part_is_refused(tmp_path, right, wrong):
    with pytest.raises(InputError, match=rf"xosc:\d+: .*{wrong}.*Did you mean '{right}'"):
        load_scenario(changed(tmp_path, right, wrong))


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [("offset=", 'layer="2" offset=', "'layer' in <LanePosition>"), ('Category="car', 'Category="EgoCar', "EgoCar")],
)
def test_a_tool_s_own_additions_are_noted(tmp_path, old, new, note):
    run = Played(changed(tmp_path, old, new), until=1)
    assert (run[1, "Car"][:2], run.scenario.entities["Car"].kind) == (approx((15, -0.75)), Kind.CAR)
    assert [note in each for each in run.scenario.notes] == [True]


def test_a_version_left_at_zero_is_read_as_the_first(tmp_path):
    assert Played(changed(tmp_path, 'revMajor="1"', 'revMajor="0"'), until=1)[1, "Car"].x == approx(15)


@pytest.mark.parametrize(("name", "cause"), [("a.osc", "DSL"), ("a.yaml", "with a scene")])
def test_other_languages_are_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        load_scenario(tmp_path / name)


def test_a_catalog_location_may_be_the_file_itself(tmp_path):
    (tmp_path / "models.xosc").write_text(tag("OpenSCENARIO/Catalog", vehicle("small"), name="Cars"))
    head = tag("CatalogLocations/VehicleCatalog/Directory", path="models.xosc")
    objects = {"Car": tag("CatalogReference", catalogName="Cars", entryName="small")}
    assert (
        load_scenario(write(tmp_path, {"Car": driving(10, 1)}, head=head, objects=objects)).entities["Car"].size[0] == 4
    )


def test_a_closed_trajectory_with_times_goes_round_and_round(tmp_path):
    three_sides = polyline([(0, 0, 0), (1, 10, 0), (2, 10, 10), (3, 0, 10)])
    run = Played(write(tmp_path, {"Car": follow(three_sides, closed=True)}, network=""))
    assert [run[time, "Car"][:2] for time in (3.5, 4.5, 9.5)] == [approx((0, 5)), approx((5, 0)), approx((10, 5))]
    assert [state.speed for state in run.track("Car")] == approx([10] * 201)


def test_an_open_curve_is_closed_by_a_straight_line(tmp_path):
    half_circle = tag("Clothoid", at_world(0, 0, h=0), curvature=0.1, length=10 * math.pi)
    run = Played(write(tmp_path, {"Car": speed(10) + follow(half_circle, timed=False, closed=True)}, network=""))
    assert run[4, "Car"][:2] == approx((0, 20 - (40 - 10 * math.pi)), abs=0.01)


def test_a_spline_s_first_time_and_later_headings_may_be_left_out(tmp_path):
    def segment(start, **more):
        start = start.replace("Position>", "PositionStart>").replace("WorldPositionStart", "WorldPosition")
        return tag("ClothoidSplineSegment", start, curvatureStart=0, curvatureEnd=0, length=10, **more)

    spline = tag(
        "ClothoidSpline", segment(at_world(0, 0, h=math.pi / 2)), segment(at_world(0, 10), timeStart=1), timeEnd=3
    )
    run = Played(write(tmp_path, {"Car": follow(spline)}, network=""), until=3)
    assert (run[0.5, "Car"][:2], run[2, "Car"][:2]) == (approx((0, 5)), approx((0, 15)))


def profile(*parts, mode="position"):
    return tag("PrivateAction/LongitudinalAction/SpeedProfileAction", *parts, followingMode=mode)


def test_a_speed_with_no_time_is_reached_as_fast_as_the_vehicle_can(tmp_path):
    faster = profile(tag("EntityRef", entityRef="Lead"), tag("SpeedProfileEntry", speed=15))
    run = Played(write(tmp_path, {"Lead": driving(90, 5), "Car": driving(10, 0) + faster}), until=3)
    assert (run[1, "Car"].speed, run[3, "Car"].speed) == approx((10, 20))


def test_a_followed_profile_keeps_to_the_vehicle_s_jerk(tmp_path):
    gentle = vehicle().replace("maxSpeed", 'maxAccelerationRate="2" maxDecelerationRate="2" maxSpeed')
    init = {"Car": driving(10, 0) + profile(tag("SpeedProfileEntry", speed=10, time=6), mode="follow")}
    assert Played(write(tmp_path, init, objects={"Car": gentle}), until=1)[0.5, "Car"].speed == approx(0.25, abs=0.01)


def test_a_car_put_back_at_the_road_s_very_end_keeps_its_speed(tmp_path):
    again = event("again", teleport(at_lane(0)), condition(tag("EndOfRoadCondition", duration=0), by="Car"))
    assert Played(write(tmp_path, {"Car": driving(990, 10)}, act("Car", again)), until=2)[2, "Car"].speed == 10


def test_a_reversed_lane_runs_the_other_way(tmp_path):
    network = xodr().replace('id="-2" type', 'id="-2" direction="reversed" type')
    run = Played(write(tmp_path, {"With": driving(50, 5), "Against": driving(50, 5, -2)}, network=network), until=2)
    assert (run[2, "With"].x, run[2, "Against"].x) == approx((60, 40))


def test_a_car_whose_lane_ends_does_not_take_to_the_pavement(tmp_path):
    lanes = section(right=[lane(-1, after=-1), lane(-2)]) + section(20, right=[lane(-1), lane(-2, kind="sidewalk")])
    run = Played(write(tmp_path, {"Car": driving(10, 10, -2)}, network=xodr(road(lanes=lanes))), until=5)
    assert run[5, "Car"].y == approx(-1.75)
    assert max(abs(b.y - a.y) for a, b in itertools.pairwise(run.track("Car"))) < 0.06


def test_virtual_junctions_and_temporary_lanes_are_noted_and_not_misread(tmp_path):
    midway = tag("link/successor", elementType="road", elementId=2, elementS=500, elementDir="+")
    works = tag("lanes", section(right=[lane(-1, width=1)]), layer="temporary")
    network = xodr(road(length=20, extra=midway).replace("</road>", f"{works}</road>"), road(2, x=-480))
    run = Played(write(tmp_path, {"Car": driving(10, 10)}, network=network), until=2)
    assert run[2, "Car"][:2] == approx((20, -1.75))
    assert len(run.scenario.notes) == 2

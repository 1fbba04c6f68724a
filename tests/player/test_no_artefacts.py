"""Files from other tools, and roads with flaws, in which nobody may jump, spin, slide or stay parked by accident."""

import itertools
import math

import pytest
from pytest import approx

from reindrive_scenarios.playback import load_scenario
from support.xosc import (
    Played,
    act,
    after,
    at_lane,
    at_world,
    crossroads,
    declare,
    driving,
    event,
    follow,
    lane,
    lane_change,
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

WALKER = tag("Pedestrian", name="walker", pedestrianCategory="pedestrian")


def longest_step(run, name):
    return max(math.dist(a[:2], b[:2]) for a, b in itertools.pairwise(run.track(name)))


def go_to(position):
    return tag("PrivateAction/RoutingAction/AcquirePositionAction", position)


def replaced(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


def test_adding_an_entity_keeps_the_trajectory_begun_in_that_step(tmp_path):
    path = polyline([(2, 50, -5), (4, 70, -5), (8, 70, -5)])
    add = tag("GlobalAction", tag("EntityAction", tag("AddEntityAction", at_world(50, -5)), entityRef="X"))
    story = act("X", event("drive", follow(path, domain="absolute"), after(2)), event("appear", add, after(2)))
    run = Played(write(tmp_path, {"Ego": driving(20, 10)}, story, objects={"X": vehicle()}), until=6)
    assert [run[time, "X"].x for time in (3, 4, 6)] == approx([60, 70, 70])


@pytest.mark.parametrize("stories", [[], [act("Ego", event("goal", go_to(at_lane(300))))]])
def test_an_ego_that_nothing_moves_takes_the_speed_asked_for(tmp_path, stories):
    run = Played(write(tmp_path, {"Ego": teleport(at_lane(20)), "X": driving(45, 3)}, *stories), ego_speed=8)
    assert run[4, "Ego"].x == approx(52)
    assert run.scenario.ego_needs_driver == bool(stories)


@pytest.mark.parametrize("mode", ["follow", "position"])
def test_noise_does_not_turn_a_waiting_car(tmp_path, mode):
    noise = [(1 + n / 5, 55 + 0.01 * (-1) ** n, -5 + 0.01 * (n % 3 - 1)) for n in range(1, 10)]
    story = act("X", event("go", follow(polyline([(0, 50, -5), (1, 55, -5), *noise, (4, 60, -5)]), mode=mode)))
    run = Played(write(tmp_path, {"X": teleport(at_world(50, -5))}, story), until=4)
    assert max(abs(state.heading) for state in run.track("X")) < 0.01


def test_a_densely_sampled_walk_still_turns_its_corner(tmp_path):
    points = [(n / 50, 50 + min(n, 100) / 50, -5 + max(n - 100, 0) / 50) for n in range(200)]
    run = Played(write(tmp_path, {"X": teleport(at_world(50, -5))}, act("X", event("go", follow(polyline(points))))))
    assert (run[1.5, "X"].heading, run[2.5, "X"].heading) == approx((0, math.pi / 2), abs=0.01)


def test_a_tool_s_own_version_is_read_with_a_note(tmp_path):
    path = replaced(write(tmp_path, {"X": driving(10, 8)}), 'revMajor="1"', 'revMajor="2"')
    run = Played(path)
    assert run[5, "X"].x == approx(50)
    assert "no version 2.3" in run.scenario.notes[0]


def test_an_attribute_in_another_case_is_read_with_a_note(tmp_path):
    run = Played(replaced(write(tmp_path, {"X": teleport(at_lane(10, offset=1))}), "offset=", "Offset="), until=0)
    assert run[0, "X"].y == approx(-0.75)
    assert run.scenario.notes == ["'Offset' in <LanePosition> is read as 'offset'."]


def test_a_fraction_in_an_integer_parameter_is_kept_with_a_note(tmp_path):
    head = tag("ParameterDeclarations", declare("integer", s=330.9))
    run = Played(write(tmp_path, {"X": teleport(at_lane("$s"))}, head=head), until=0)
    assert run[0, "X"].x == approx(330.9)
    assert "s is declared as integer" in run.scenario.notes[0]


def test_catalogs_are_found_in_subfolders(tmp_path):
    (tmp_path / "Catalogs/Vehicles").mkdir(parents=True)
    (tmp_path / "Catalogs/Vehicles/Cars.xosc").write_text(tag("OpenSCENARIO", tag("Catalog", vehicle(), name="Cars")))
    reference = tag("CatalogReference", catalogName="Cars", entryName="car")
    path = write(tmp_path, {"X": driving(10, 8)}, objects={"X": reference})
    assert load_scenario(path, catalogs=[tmp_path / "Catalogs"]).entities["X"].size == (4, 2, 1.5)


def two_roads(second, lanes=None):
    link = tag("link/successor", elementType="road", elementId=2, contactPoint="start")
    return xodr(road(1, length=60, extra=link, lanes=lanes), second)


def test_a_link_to_the_wrong_end_of_a_road_is_turned(tmp_path):
    network = two_roads(road(2, length=100, x=160, hdg=math.pi), section(right=[lane(-1, after=1)]))
    run = Played(write(tmp_path, {"X": driving(40, 10)}, network=network), until=3)
    assert run[2.1, "X"][:2] == approx((61, -1.75))
    assert "the successor of road 1, road 2, has the wrong contactPoint" in run.scenario.notes[0]


def test_a_junction_s_wrong_contact_point_is_turned(tmp_path):
    network = crossroads().replace('connectingRoad="11" contactPoint="start"', 'connectingRoad="11" contactPoint="end"')
    run = Played(write(tmp_path, {"X": driving(90, 10)}, network=network), until=4)
    assert longest_step(run, "X") < 0.51
    assert run[4, "X"][:2] == approx((130, -1.75))


def test_a_link_between_roads_that_do_not_meet_is_a_dead_end(tmp_path):
    run = Played(write(tmp_path, {"X": driving(40, 10)}, network=two_roads(road(2, x=300))), until=3)
    assert run[3, "X"].x == approx(60)
    assert "is 240 m away" in run.scenario.notes[0]


def test_a_walker_whose_pavement_ends_keeps_its_line(tmp_path):
    wide = section(right=[lane(-1), lane(-2), lane(-3, width=2, kind="sidewalk")])
    network = two_roads(road(2, x=60, lanes=section(right=[lane(-1)])), wide)
    run = Played(write(tmp_path, {"X": driving(57, 1.5, -3)}, objects={"X": WALKER}, network=network), until=8)
    assert run[8, "X"][:2] == approx((69, -8))
    assert longest_step(run, "X") < 0.08


@pytest.mark.parametrize("stories", [[], [act("X", event("cross", go_to(at_world(60, 8))))]])
def test_a_walker_goes_the_way_it_faces(tmp_path, stories):
    init = {"X": teleport(at_world(60, -8, h=math.pi / 2)) + speed(1.5)}
    assert Played(write(tmp_path, init, *stories, objects={"X": WALKER}))[4, "X"][:2] == approx((60, -2))


def test_in_a_continuous_run_the_road_s_end_stops_nobody(tmp_path):
    story = act("X", event("change", lane_change(-2), after(1)))
    path = write(tmp_path, {"X": driving(40, 10)}, story, network=xodr(road(length=60)))
    *_, (_, last) = load_scenario(path).start(continuous=True).run(until=6)
    assert last["X"][:4] == approx((100, -5.25, 0, 0), abs=0.5)
    assert last["X"].speed == 10


def test_in_a_continuous_run_a_lane_that_tapers_is_left_smoothly(tmp_path):
    network = xodr(road(lanes=section(right=[lane(-1), lane(-2, widening=-0.1)])))
    playback = load_scenario(write(tmp_path, {"X": driving(10, 10, -2)}, network=network)).start(continuous=True)
    lefts = [states["X"].y for _, states in playback.run(until=8)]
    assert lefts[-1] == approx(-1.75)
    assert max(abs(b - a) for a, b in itertools.pairwise(lefts)) < 0.06

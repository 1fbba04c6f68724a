import cmath
import math
import random

import pytest
from scipy.integrate import quad

from reindrive_scenarios.opendrive import load_road
from reindrive_scenarios.opendrive.curves import clothoid
from reindrive_scenarios.opendrive.geography import from_geographic
from reindrive_scenarios.opendrive.routes import RouteWaypoint, plan_route, separation
from reindrive_scenarios.opendrive.travel import advance
from reindrive_scene.support.errors import InputError
from support.xosc import crossroads, lane, road, section, tag, xodr

SHAPES = {
    "line": "<line/>",
    "arc": tag("arc", curvature=-0.02),
    "spiral": tag("spiral", curvStart=0.01, curvEnd=-0.03),
    "poly3": tag("poly3", a=0, b=0, c=0.004, d=-0.00002),
    "paramPoly3": tag("paramPoly3", aU=0, bU=60, cU=36, dU=0, aV=0, bV=0, cV=26.2, dV=0, pRange="normalized"),
}


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "road.xodr").write_text(text)
        return load_road(tmp_path / "road.xodr")

    return load


@pytest.mark.parametrize("shape", SHAPES)
def test_s_is_arc_length_and_heading_and_curvature_fit_the_curve(load, shape):
    curve = load(xodr(road(1, SHAPES[shape], length=100, x=5, y=-3, hdg=0.7))).roads["1"]
    assert curve.reference(0)[:3] == pytest.approx((5, -3, 0.7))
    for s in range(1, 99, 7):
        before, here, after = (curve.reference(s + ds) for ds in (-0.5, 0, 0.5))
        assert math.dist(before[:2], after[:2]) == pytest.approx(1, abs=0.005)
        assert math.atan2(after[1] - before[1], after[0] - before[0]) == pytest.approx(here[2], abs=1e-3)
        assert after[2] - before[2] == pytest.approx(here[3], abs=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_locating_undoes_placing(load, shape):
    slopes = tag("elevationProfile/elevation", s=0, a=2, b=0.05, c=0, d=0)
    slopes += tag("lateralProfile/superelevation", s=0, a=0.1, b=0.001, c=0, d=0)
    network, dice = load(xodr(road(1, SHAPES[shape], length=100, hdg=2, extra=slopes))), random.Random(1)
    for _ in range(40):
        number, s, offset = dice.choice([-2, -1, 1, 2]), dice.uniform(0, 100), dice.uniform(-1.5, 1.5)
        found = network.locate(*network.lane_world(1, number, s, offset))
        assert (found.lane, found.s, found.offset) == pytest.approx((number, s, offset), abs=1e-3)


def test_elevation_and_superelevation_tilt_the_surface(load):
    slopes = tag("elevationProfile/elevation", s=0, a=2, b=0.1, c=0, d=0)
    slopes += tag("lateralProfile/superelevation", s=0, a=0.2, b=0, c=0, d=0)
    hill = load(xodr(road(extra=slopes))).roads["1"]
    assert hill.world(10, 5)[:3] == pytest.approx((10, 5 * math.cos(0.2), 3 + 5 * math.sin(0.2)))
    assert hill.tilt(10, 0) == pytest.approx((-math.atan(0.1), 0.2))
    assert hill.tilt(10, math.pi) == pytest.approx((math.atan(0.1), -0.2))


def test_lane_offsets_widths_and_borders(load):
    by_border = tag("lane", tag("border", sOffset=0, a=5, b=0, c=0, d=0), id=1, type="driving")
    lanes = tag("laneOffset", s=10, a=1, b=0, c=0, d=0) + section(
        left=[by_border], right=[lane(-1, widening=0.1), lane(-2)]
    )
    street = load(xodr(road(lanes=lanes))).roads["1"]
    assert street.lane_centre(-2, 0) == pytest.approx(-5.25)
    assert street.lane_centre(-2, 20) == pytest.approx(1 - 5.5 - 1.75)
    assert street.lane_centre(1, 20) == pytest.approx(3.5)
    assert (street.lane_at(20, -4), street.lane_at(20, 6.5)) == (-1, None)


def test_a_lane_is_followed_when_its_id_changes(load):
    first = section(right=[lane(-1, after=-2)])
    second = section(50, right=[lane(-1, width=0, widening=0.05), lane(-2, before=-1)])
    network = load(xodr(road(lanes=first + second)))
    there, _, _ = advance(network, network.roads["1"].lane_point(-1, 40, 0.3), 30)
    assert (there.lane, there.s, there.offset) == (-2, 70, 0.3)
    assert advance(network, there, -30)[0].lane == -1


@pytest.mark.parametrize("order", [(-1, -2), (-2, -1)])
def test_where_a_lane_splits_traffic_goes_straight_on(load, order):
    splitting = lane(-1, after=order[0]).replace("</link>", tag("successor", id=order[1]) + "</link>")
    second = section(50, right=[lane(-1, width=0, widening=0.05), lane(-2)])
    network = load(xodr(road(lanes=section(right=[splitting]) + second)))
    assert advance(network, network.roads["1"].lane_point(-1, 40), 30)[0].lane == -2


def test_traffic_keeps_left_where_the_road_says_so(load):
    assert load(xodr(road(rule="LHT"))).lane_world(1, 1, 10)[3] == 0
    assert abs(load(xodr(road(rule="RHT", length=999))).lane_world(1, 1, 10)[3]) == pytest.approx(math.pi)


def test_a_junction_is_crossed_straight_on_and_a_dead_end_blocks(load):
    network = load(crossroads())
    start = network.roads["1"].lane_point(-1, 90)
    there, flipped, blocked = advance(network, start, 50)
    assert (there.road.id, there.s, flipped, blocked) == ("2", pytest.approx(20), False, False)
    assert advance(network, there, -50)[0][:2] == (start.road, pytest.approx(90))
    assert advance(network, there, 500)[2]


def test_routes_and_distances_cross_onto_a_road_that_runs_the_other_way(load):
    network = load(crossroads())
    start, goal = network.roads["1"].lane_point(-1, 90), network.roads["3"].lane_point(1, 80, 0.5)
    route = plan_route(network, [RouteWaypoint(start, True), RouteWaypoint(goal, False)])
    assert [(leg.road.id, leg.forward) for leg in route.legs] == [("1", True), ("12", True), ("3", False)]
    assert separation(network, start, goal) == pytest.approx((30 + 5 * math.pi, -0.5, True))
    assert route.separation(start, goal, 0) == pytest.approx(separation(network, start, goal))


def test_a_direct_junction_links_lanes_both_ways(load):
    def meets(end):
        return tag("link", tag(end, elementType="junction", elementId=5))

    way = tag("connection", tag("laneLink", from_=-2, to=-1), incomingRoad=1, linkedRoad=2, contactPoint="start")
    ramp = road(2, length=50, x=100, y=-3.5, extra=meets("predecessor"))
    network = load(xodr(road(1, length=100, extra=meets("successor")), ramp, tag("junction", way, id=5, type="direct")))
    there = advance(network, network.roads["1"].lane_point(-2, 95), 10)[0]
    assert (there.road.id, there.lane) == ("2", -1)
    assert advance(network, there, -10)[0].lane == -2


def test_height_tells_a_bridge_from_the_road_below(load):
    raised = tag("elevationProfile/elevation", s=0, a=6, b=0, c=0, d=0)
    network = load(xodr(road(1), road(2, x=50, y=-500, hdg=math.pi / 2, extra=raised)))
    assert [network.locate(51, -1, z).road.id for z in (0, 6)] == ["1", "2"]


def test_geographic_positions_match_a_published_utm_coordinate(load):
    network = load(xodr(road(), header=tag("geoReference", "+proj=utm +zone=17 +datum=WGS84")))
    # The CN Tower, the usual example of UTM: 17T 630084 4833438.
    assert from_geographic(network, 43 + 38 / 60 + 33.24 / 3600, -(79 + 23 / 60 + 13.7 / 3600)) == pytest.approx(
        (630084, 4833438), abs=1
    )


def test_a_fault_names_the_line(load):
    with pytest.raises(InputError, match=r"road.xodr:\d+: <geometry> has hdg='1,5', which is not a number"):
        load(xodr(road(hdg="1,5")))


@pytest.mark.parametrize("town", ["Town01", "Town10HD"])
def test_lanes_agree_with_carla(real_data, town):
    carla = pytest.importorskip("carla")
    path = real_data / "carla" / "maps" / f"{town}.xodr"
    network, waypoints = load_road(path), carla.Map(town, path.read_text()).generate_waypoints(15)
    assert len(waypoints) > 400
    for waypoint in waypoints:
        x, y, z, heading = network.lane_world(waypoint.road_id, waypoint.lane_id, waypoint.s)
        place, yaw = waypoint.transform.location, math.radians(waypoint.transform.rotation.yaw)
        assert (x, y, z) == pytest.approx((place.x, -place.y, place.z), abs=1e-3)
        assert math.remainder(heading + yaw, math.tau) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("start", [0.0, 1e-7, 0.01, -0.2])
@pytest.mark.parametrize("change", [2e-12, -1e-7, 0.03, -0.5])
def test_a_spiral_is_the_integral_of_its_heading_however_near_to_an_arc(start, change):
    spiral = clothoid(5.0, -3.0, 0.7, start, start + change, 80.0)
    for distance in (0.0, 11.0, 80.0):
        way, _ = quad(lambda s: cmath.rect(1, 0.7 + s * (start + s * change / 160)), 0, distance, complex_func=True)
        assert spiral.at(distance)[:2] == pytest.approx((5 + way.real, -3 + way.imag), abs=1e-6)

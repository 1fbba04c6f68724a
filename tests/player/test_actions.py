import itertools
import math

import pytest
from pytest import approx

from support.xosc import (
    Played,
    act,
    after,
    at_lane,
    at_world,
    crossroads,
    driving,
    event,
    follow,
    lane_change,
    polyline,
    road,
    speed,
    tag,
    teleport,
    trajectory,
    vehicle,
    write,
    xodr,
)


@pytest.fixture
def acting(tmp_path):
    """Car does an action at 1 s, from s = 100 at 10 m/s. Lead is 50 m ahead at the same speed."""

    def play(action, *, until=12, car=None, lead=None, **options):
        init = {"Car": car or driving(100, 10), "Lead": lead or driving(150, 10)}
        return Played(write(tmp_path, init, act("Car", event("go", action, after(1))), **options), until=until)

    return play


def longitudinal(name, *children, **attributes):
    return tag(f"PrivateAction/LongitudinalAction/{name}", *children, **attributes)


def lateral(name, *children, **attributes):
    return tag(f"PrivateAction/LateralAction/{name}", *children, **attributes)


def rates(values, step=0.05):
    return [(b - a) / step for a, b in itertools.pairwise(values)]


@pytest.mark.parametrize(
    ("shape", "value", "dimension", "duration", "at_quarter"),
    [
        ("linear", 4, "time", 4, 12.5),
        ("linear", 2.5, "rate", 4, 12.5),
        ("linear", 60, "distance", 4, 12.5),
        ("cubic", 3.75, "rate", 4, 11.5625),
        ("sinusoidal", 4, "time", 4, 15 - 5 * math.sqrt(0.5)),
        ("linear", 0.2, "time", 1, 12.5),  # Slowed to the vehicle's 10 m/s².
    ],
)
def test_speed_changes(acting, shape, value, dimension, duration, at_quarter):
    run = acting(speed(20, shape, value, dimension))
    assert run[1 + duration / 4, "Car"].speed == approx(at_quarter)
    assert run[1 + duration, "Car"].speed == approx(20)
    assert run.times("go", "end") == [approx(1 + duration, abs=0.051)]


def test_a_continuous_relative_speed_tracks_and_never_ends(acting):
    target = tag("RelativeTargetSpeed", entityRef="Lead", value=0.5, speedTargetValueType="factor", continuous=True)
    run = acting(speed(target), lead=driving(150, 10) + speed(30, "linear", 10))
    assert (run[5, "Car"].speed, run[12, "Car"].speed) == approx((10, 15))
    assert not run.times("go", "end")


def test_a_speed_profile_passes_through_its_entries(acting):
    entries = [tag("SpeedProfileEntry", time=time, speed=value) for time, value in ((2, 14), (3, 5))]
    run = acting(longitudinal("SpeedProfileAction", *entries, followingMode="position"))
    assert [run[time, "Car"].speed for time in (2, 3, 4, 6, 9)] == approx([12, 14, 11, 5, 5])


@pytest.mark.parametrize("entries", [[(6, 18)], [(0.1, 18)], [(None, 2)], [(4, 16), (4, 8), (3, 12)]])
def test_a_followed_speed_profile_keeps_to_its_limits(acting, entries):
    limits = tag(
        "DynamicConstraints", maxAcceleration=3, maxDeceleration=3, maxAccelerationRate=2, maxDecelerationRate=2
    )
    parts = [tag("SpeedProfileEntry", speed=value, **({"time": time} if time else {})) for time, value in entries]
    run = acting(longitudinal("SpeedProfileAction", limits, *parts, followingMode="follow"), until=15)
    accelerations = rates([state.speed for state in run.track("Car")])
    assert max(map(abs, accelerations)) < 3.01
    assert max(map(abs, rates(accelerations))) < 2.05
    assert run[15, "Car"].speed == entries[-1][1]


@pytest.mark.parametrize(
    ("options", "gap"),
    [
        ({"distance": 20, "freespace": False}, 20),
        ({"distance": 20, "freespace": True}, 24),
        ({"timeGap": 1.5, "freespace": False, "coordinateSystem": "road"}, 15),
        ({"distance": 5, "freespace": True, "displacement": "leadingReferencedEntity"}, -9),
    ],
)
@pytest.mark.parametrize("limits", ["", tag("DynamicConstraints", maxAcceleration=4, maxDeceleration=6, maxSpeed=25)])
def test_longitudinal_distance(acting, options, gap, limits):
    run = acting(
        longitudinal("LongitudinalDistanceAction", limits, entityRef="Lead", continuous=True, **options), until=20
    )
    assert run[20, "Lead"].x - run[20, "Car"].x == approx(gap, abs=0.05)
    assert max(rates([state.speed for state in run.track("Car")])) < 4.01


@pytest.mark.parametrize("limits", ["", tag("DynamicConstraints", maxAcceleration=3, maxSpeed=1)])
@pytest.mark.parametrize("system", ["entity", "road"])
def test_lateral_distance(acting, limits, system):
    options = {"distance": 1, "freespace": True, "displacement": "rightToReferencedEntity", "coordinateSystem": system}
    run = acting(lateral("LateralDistanceAction", limits, entityRef="Lead", continuous=False, **options))
    assert run[12, "Car"].y == approx(-1.75 - 3, abs=0.02)
    assert run.times("go", "end")
    assert not limits or min(rates([state.y for state in run.track("Car")])) > -1.001


@pytest.mark.parametrize(
    ("shape", "value", "dimension", "duration"),
    [("sinusoidal", 3, "time", 3), ("cubic", 40, "distance", 4), ("linear", 1.75, "rate", 2)],
)
def test_lane_changes_keep_the_speed_along_the_path(acting, shape, value, dimension, duration):
    run = acting(lane_change(-2, shape, value, dimension))
    assert run[1 + duration / 2, "Car"].y == approx(-3.5, abs=0.02)
    assert run[1 + duration / 2, "Car"].heading < -0.1
    assert run[1.1 + duration, "Car"][1:4] == approx((-5.25, 0, 0))
    assert all(math.dist(a[:2], b[:2]) == approx(0.5, abs=0.002) for a, b in itertools.pairwise(run.track("Car")))


@pytest.mark.parametrize(("number", "count", "y"), [(-1, 1, 1.75), (1, -1, 5.25), (1, 1, -1.75), (-2, -3, -5.25)])
def test_a_relative_lane_is_counted_to_the_left_of_the_other_entity(acting, number, count, y):
    run = acting(lane_change(tag("RelativeTargetLane", entityRef="Lead", value=count)), lead=driving(500, 10, number))
    assert run[5, "Car"].y == approx(y)


def test_a_lane_offset_peaks_at_its_lateral_acceleration(acting):
    shape = tag("LaneOffsetActionDynamics", dynamicsShape="sinusoidal", maxLateralAcc=0.5)
    run = acting(
        lateral("LaneOffsetAction", shape, tag("LaneOffsetTarget/AbsoluteTargetLaneOffset", value=1), continuous=False)
    )
    assert run[12, "Car"].y == approx(-0.75)
    assert max(rates(rates([state.y for state in run.track("Car")]))) == approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("target", "final"),
    [
        (250, ""),
        (250, tag("AbsoluteSpeed", value=8)),
        (170, tag("AbsoluteSpeed", value=12)),
        (135, tag("AbsoluteSpeed", value=10)),  # It must stop and wait.
        (200, tag("AbsoluteSpeed", tag("TargetTimeSteadyState", time=2), value=5)),
        (
            200,
            tag(
                "RelativeSpeedToMaster",
                tag("TargetDistanceSteadyState", distance=9),
                value=1,
                speedTargetValueType="delta",
            ),
        ),
    ],
)
def test_synchronised_entities_arrive_together(acting, target, final):
    places = tag("TargetPositionMaster/LanePosition", roadId=1, laneId=-1, s=250)
    places += tag("TargetPosition/LanePosition", roadId=1, laneId=-1, s=target)
    run = acting(
        tag("PrivateAction/SynchronizeAction", places, final and tag("FinalSpeed", final), masterEntityRef="Lead")
    )
    assert run[10, "Car"].x == approx(target, abs=0.1)
    assert run.times("go", "end") == [approx(10, abs=0.11)]
    assert max(map(abs, rates([state.speed for state in run.track("Car")]))) < 10


def test_synchronising_allows_for_a_master_that_turns_off_the_road_s_direction(acting):
    turn = tag("Clothoid", at_world(150, -1.75, h=0), curvature=0.015, length=120)
    places = tag("TargetPositionMaster/TrajectoryPosition", trajectory(turn), s=100)
    places += tag("TargetPosition/LanePosition", roadId=1, laneId=-1, s=180)
    final = tag("FinalSpeed/AbsoluteSpeed", tag("TargetDistanceSteadyState", distance=20), value=8)
    action = tag("PrivateAction/SynchronizeAction", places, final, masterEntityRef="Lead")
    assert acting(action, lead=speed(10) + follow(turn, timed=False))[10, "Car"].x == approx(180, abs=0.1)


@pytest.mark.parametrize(
    ("timing", "time"), [({}, 3), ({"domain": "absolute"}, 2), ({"scale": 2}, 5), ({"offset": 1.5}, 4.5)]
)
def test_a_timed_polyline_is_at_its_vertex_on_time(acting, timing, time):
    run = acting(follow(polyline([(0, 0, 0), (2, 20, 0), (4, 20, 10)]), **timing))
    assert run[time, "Car"][:2] == approx((20, 0))
    assert run[time + 1, "Car"].speed == approx(5 / timing.get("scale", 1))
    assert run[time + 1, "Car"].heading == approx(math.pi / 2)


def test_a_dense_followed_polyline_does_not_swing_in_speed(acting):
    run = acting(follow(polyline([(i / 10, i * 1.5, 0) for i in range(60)]), mode="follow"))
    assert all(run[time / 20, "Car"].speed == approx(15) for time in range(22, 130))


def test_an_untimed_closed_polyline_loops_at_the_entity_s_speed(acting):
    run = acting(follow(polyline([(0, 0, 0), (0, 10, 0), (0, 10, 10), (0, 0, 10)]), timed=False, closed=True))
    assert run[2.5, "Car"][:2] == approx((10, 5)) == run[6.5, "Car"][:2]


def test_a_reversing_entity_backs_along_its_trajectory(acting):
    run = acting(
        follow(polyline([(0, 100, 0), (0, 50, 0)]), timed=False, initialDistanceOffset=5), car=driving(100, -2)
    )
    assert run[3, "Car"][:4] == approx((91, 0, 0, 0))


QUARTER = 10 * math.pi
CIRCLES = {
    "clothoid": tag("Clothoid", at_world(20, 0, h=math.pi / 2), curvature=0.05, curvaturePrime=0, length=QUARTER),
    "spline": tag(
        "ClothoidSpline",
        tag(
            "ClothoidSplineSegment",
            tag("PositionStart/WorldPosition", x=20, y=0, h=math.pi / 2),
            curvatureStart=0.05,
            curvatureEnd=0.05,
            length=10,
        ),
        tag("ClothoidSplineSegment", curvatureStart=0.05, curvatureEnd=0.05, length=QUARTER - 10),
    ),
    "nurbs": tag(
        "Nurbs",
        *(tag("ControlPoint", at_world(x, y), weight=w) for x, y, w in ((20, 0, 1), (20, 20, 0.5**0.5), (0, 20, 1))),
        *(tag("Knot", value=knot) for knot in (0, 0, 0, 1, 1, 1)),
        order=3,
    ),
}


@pytest.mark.parametrize("shape", CIRCLES)
def test_curved_trajectories_draw_a_quarter_circle(acting, shape):
    run = acting(follow(CIRCLES[shape], timed=False))
    for time, angle in ((2, 0.5), (3, 1), (4, 1.5)):
        assert run[time, "Car"][:2] == approx((20 * math.cos(angle), 20 * math.sin(angle)), abs=0.005)
        assert run[time, "Car"].heading == approx(angle + math.pi / 2, abs=0.002)


ROUTE = tag(
    "Route", *(tag("Waypoint", p, routeStrategy="shortest") for p in (at_lane(0), at_lane(50, 1, road=3))), closed=False
)


@pytest.mark.parametrize(
    ("routing", "place"),
    [
        ("", (170, -1.75)),
        (tag("AssignRouteAction", ROUTE), (111.75, 80 - 11.75 * math.pi / 2)),
        (tag("AcquirePositionAction", at_world(111.75, 90, h=0)), (111.75, 80 - 11.75 * math.pi / 2)),
    ],
)
def test_routes_choose_the_way_through_a_junction(acting, routing, place):
    action = tag("PrivateAction/RoutingAction", routing) if routing else speed(10)
    run = acting(action, car=driving(50, 10), lead=driving(10, 0), network=crossroads())
    assert run[12, "Car"][:2] == approx(place, abs=0.1)


def test_a_random_route_depends_only_on_the_seed(tmp_path):
    init = {"Car": driving(80, 10) + tag("PrivateAction/RoutingAction/RandomRouteAction")}
    path = write(tmp_path, init, network=crossroads())
    turned = [[Played(path, until=6, seed=seed)[6, "Car"].y > 0 for seed in range(8)] for _ in range(2)]
    assert turned[0] == turned[1]
    assert set(turned[0]) == {True, False}


def test_speed_is_along_the_lane_on_a_bend_and_a_dead_end_stops(tmp_path):
    run = Played(
        write(tmp_path, {"Car": driving(0, 10, -2)}, network=xodr(road(1, tag("arc", curvature=0.02), length=50)))
    )
    assert run[2, "Car"].heading == approx(20 / 55.25)
    assert (run[10, "Car"].heading, run[10, "Car"].speed) == approx((1, 0))


def test_entities_are_deleted_added_and_hidden(tmp_path):
    def entity_action(inner):
        return tag("GlobalAction/EntityAction", inner, entityRef="Car")

    events = (
        event("hide", tag("PrivateAction/VisibilityAction", graphics=False, traffic=True, sensors=True), after(1)),
        event("delete", entity_action("<DeleteEntityAction/>"), after(2)),
        event("add", entity_action(tag("AddEntityAction", at_lane(500))), after(3)),
    )
    run = Played(write(tmp_path, {"Car": driving(0, 10)}, act("Car", *events)))
    assert (run[0.5, "Car"].visible, run[1.5, "Car"].visible, run.frames[2.5]) == (True, False, {})
    assert run[4, "Car"].x == approx(510)


def test_a_trailer_follows_its_hitch(tmp_path):
    trailer = tag("Trailer/Trailer", vehicle("trailer", tag("TrailerCoupler", dx=5)), name="trailer")
    tractor = vehicle("tractor", tag("TrailerHitch", dx=-1), trailer)
    run = Played(write(tmp_path, {"Car": driving(50, 10) + lane_change(-2)}, objects={"Car": tractor}))
    assert run[0, "Car+"][:2] == approx((44, -1.75))
    assert run[1, "Car"].heading < run[1, "Car+"].heading < 0
    assert run[10, "Car+"].y == approx(-5.25, abs=0.01)


TURNED = tag("Orientation", type="relative", h=0.5)


@pytest.mark.parametrize(
    ("position", "pose"),
    [
        (tag("RelativeWorldPosition", entityRef="Other", dx=3, dy=4), (53, 5.75, math.pi)),
        (tag("RelativeObjectPosition", TURNED, entityRef="Other", dx=3, dy=4), (47, -2.25, 0.5 - math.pi)),
        (tag("RoadPosition", TURNED, roadId=1, s=20, t=-3), (20, -3, 0.5)),
        (tag("RelativeRoadPosition", entityRef="Other", ds=10, dt=-2), (60, -0.25, 0)),
        (
            tag("LanePosition", tag("Orientation", type="absolute", h=1), roadId=1, laneId=2, s=9, offset=1),
            (9, 6.25, 1),
        ),
        (tag("RelativeLanePosition", entityRef="Other", dLane=-1, ds=5, offset=0.25), (55, -1.5, 0)),
        (tag("RelativeLanePosition", entityRef="Other", dLane=0, dsLane=5), (45, 1.75, math.pi)),
        (tag("TrajectoryPosition", trajectory(polyline([(0, 0, 0), (0, 0, 30)])), s=12, t=2), (-2, 12, math.pi / 2)),
        (
            tag(
                "RoutePosition",
                tag("RouteRef", ROUTE),
                tag("InRoutePosition/FromLaneCoordinates", pathS=110 + 5 * math.pi, laneId=1),
            ),
            (111.75, 20, math.pi / 2),
        ),
    ],
)
def test_positions_even_relative_to_an_entity_placed_later(tmp_path, position, pose):
    init = {"Car": teleport(tag("Position", position)), "Other": teleport(at_lane(50, 1))}
    state = Played(write(tmp_path, init, network=crossroads()), until=0)[0, "Car"]
    assert (state.x, state.y, math.remainder(state.heading - pose[2], math.tau)) == approx((*pose[:2], 0), abs=1e-6)


def test_a_geographic_position(tmp_path):
    network = xodr(road(), header=tag("geoReference", "+proj=tmerc +lat_0=0 +lon_0=9"))
    place = teleport(tag("Position/GeoPosition", latitudeDeg=0, longitudeDeg=9.001))
    assert Played(write(tmp_path, {"Car": place}, network=network), until=0)[0, "Car"][:2] == approx(
        (111.3195, 0), abs=1e-3
    )

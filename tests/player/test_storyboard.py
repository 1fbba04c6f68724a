import pytest
from pytest import approx

from reindrive_scenarios.playback import load_scenario
from reindrive_scenarios.scenario import EntityState
from reindrive_scene.support.errors import InputError
from support.xosc import (
    Played,
    act,
    after,
    at_lane,
    at_world,
    condition,
    declare,
    driving,
    event,
    lane_change,
    speed,
    tag,
    teleport,
    when_element,
    write,
)

NOTHING = tag("PrivateAction/VisibilityAction", graphics=True, traffic=True, sensors=True)


def fired(folder, start, *others, init=None, count=1, until=12, **options):
    """When an event with this start trigger started. Ego is at 20 m/s, and Lead 104 m ahead at 10 m/s."""
    init = {"Ego": driving(100, 20), "Lead": driving(204, 10)} | (init or {})
    probe = act("Ego", event("probe", NOTHING, start, count=count), name="probing")
    return Played(write(folder, init, *others, probe, **options), until=until).times("probe")


def ego(name, /, *children, **attributes):
    return condition(tag(name, *children, **attributes), by="Ego")


TO_LEAD = {"entityRef": "Lead", "rule": "lessOrEqual"}
LEAD_AS_TARGET = tag("TimeToCollisionConditionTarget/EntityRef", entityRef="Lead")


@pytest.mark.parametrize(
    ("start", "time"),
    [
        (ego("RelativeDistanceCondition", value=50, freespace=True, relativeDistanceType="longitudinal", **TO_LEAD), 5),
        (
            ego(
                "RelativeDistanceCondition",
                value=50,
                freespace=False,
                relativeDistanceType="euclidianDistance",
                **TO_LEAD,
            ),
            5.4,
        ),
        (
            ego(
                "RelativeDistanceCondition",
                value=50,
                freespace=True,
                relativeDistanceType="cartesianDistance",
                **TO_LEAD,
            ),
            5,
        ),
        (ego("TimeHeadwayCondition", value=2, freespace=True, alongRoute=True, **TO_LEAD), 6),
        (ego("TimeToCollisionCondition", LEAD_AS_TARGET, value=3, freespace=True, rule="lessOrEqual"), 7),
        (ego("CollisionCondition", tag("EntityRef", entityRef="Lead")), 10),
        (ego("CollisionCondition", tag("ByType", type="vehicle")), 10),
        (ego("CollisionCondition", tag("ByType", type="pedestrian")), None),
        (ego("ReachPositionCondition", at_lane(150), tolerance=10), 2),
        (ego("DistanceCondition", at_world(163, -1.75), value=20, freespace=True, rule="lessOrEqual"), 2),
        (ego("TraveledDistanceCondition", value=70), 3.5),
        (ego("RelativeSpeedCondition", entityRef="Lead", value=10, rule="equalTo"), 0),
        (ego("RelativeSpeedCondition", entityRef="Lead", value=1, rule="greaterThan", direction="lateral"), None),
        (ego("RelativeAngleCondition", entityRef="Lead", angleType="heading", angle=0, angleTolerance=0.1), 0),
        (condition(tag("TraveledDistanceCondition", value=70), by="Ego Lead", rule="all"), 7),
        (after(2, "greaterThan"), 2.05),
        (after(2.02, "equalTo"), 2.05),
        (after(2, delay=1.5), 3.5),
        (after(0, edge="rising"), None),
        (after(3, "lessThan", edge="falling"), 3),
        (after(2) + after(4), 4),
        (after(2, edge="rising") + after(4), None),
        (after(2, edge="rising", delay=2) + after(4), 4),
    ],
)
def test_when_a_condition_fires(tmp_path, start, time):
    assert fired(tmp_path, start) == ([] if time is None else [approx(time)])


@pytest.mark.parametrize(
    ("action", "start", "time"),
    [
        (speed(0, "linear", 2), ego("StandStillCondition", duration=1.5), 4.5),
        (speed(0, "linear", 2), ego("SpeedCondition", value=10, rule="lessOrEqual"), 2),
        (speed(0, "linear", 2), ego("AccelerationCondition", value=-9, rule="lessThan"), 1.05),
        (speed(0, "linear", 2), ego("AccelerationCondition", value=1, rule="greaterThan", direction="lateral"), None),
        (lane_change(1, "linear"), ego("AngleCondition", angleType="heading", angle=0.09, angleTolerance=0.01), 1.05),
        (teleport(at_lane(980)), ego("EndOfRoadCondition", duration=2), 4.1),
        (teleport(at_lane(500, -2, offset=-3)), ego("OffroadCondition", duration=2), 3.05),
    ],
)
def test_conditions_on_a_manoeuvre_at_one_second(tmp_path, action, start, time):
    times = fired(tmp_path, start, act("Ego", event("go", action, after(1))))
    assert times == ([] if time is None else [approx(time)])


def test_clearance_waits_until_the_next_lane_is_free(tmp_path):
    lanes = tag("RelativeLaneRange", from_=-1, to=-1)
    clear = ego(
        "RelativeClearanceCondition",
        lanes,
        oppositeLanes=False,
        distanceForward=30,
        distanceBackward=10,
        freeSpace=True,
    )
    assert fired(tmp_path, clear, init={"Lead": driving(110, 10, -2)}) == [approx(2.4, abs=0.051)]


def test_repeats_follow_edges_and_the_execution_count(tmp_path):
    assert fired(tmp_path, after(1), count=3) == approx([1, 1.05, 1.1])
    assert fired(tmp_path, after(1, edge="rising"), count=3) == approx([1])
    run = Played(write(tmp_path, {"Ego": driving(0, 10)}, act("Ego", event("go", speed(10, "linear", 1)), count=3)))
    assert len(run.times("go")) == 3


@pytest.mark.parametrize(
    ("priority", "second_starts", "first_stops"), [("parallel", 2, []), ("override", 2, [2]), ("skip", 5, [])]
)
def test_priorities(tmp_path, priority, second_starts, first_stops):
    events = (
        event("first", speed(30, "linear", 4), after(1)),
        event("second", lane_change(-2), after(2), priority=priority),
    )
    run = Played(write(tmp_path, {"Ego": driving(0, 10)}, act("Ego", *events)))
    assert (run.times("second"), run.times("first", "stop")) == ([second_starts], first_stops)


@pytest.mark.parametrize(
    ("name", "kind", "state", "time"),
    [
        ("first", "event", "standbyState", 0),
        ("first", "event", "startTransition", 1),
        ("first action", "action", "runningState", 1),
        ("first action", "action", "stopTransition", 2),
        ("first action", "action", "endTransition", None),
        ("story::act::group::maneuver::second", "event", "endTransition", 3),
        ("act", "act", "completeState", 3),
    ],
)
def test_element_states_when_one_action_takes_over_from_another(tmp_path, name, kind, state, time):
    events = event("first", speed(30, "linear", 4), after(1)), event("second", speed(20, "linear", 1), after(2))
    assert fired(tmp_path, when_element(name, state, kind), act("Ego", *events)) == ([] if time is None else [time])


def test_a_stopped_act_stops_its_actions_and_the_stop_trigger_ends_the_run(tmp_path):
    stopped = act("Ego", event("go", speed(30, "linear", 10)), start=after(1), stop=after(3))
    run = Played(write(tmp_path, {"Ego": driving(0, 10)}, stopped, stop=after(5)))
    assert (run[5, "Ego"].speed, run.playback.time, run.playback.done) == (approx(14), 5, True)


def test_selections_and_triggering_entities_become_actors(tmp_path):
    everyone = tag("EntitySelection", tag("Members/ByType", objectType="vehicle"), name="All")
    fast = condition(tag("SpeedCondition", value=15, rule="greaterThan"), by="All")
    init = {"A": driving(0, 10), "B": driving(50, 20)}
    run = Played(
        write(tmp_path, init, act("", event("halt", speed(0)), start=fast, triggering=True), entities=everyone)
    )
    assert (run[1, "A"].speed, run[1, "B"].speed) == (10, 0)
    assert [(h.actors, h.action, h.moves) for h in run.playback.log][1] == (("B",), "SpeedAction", True)


@pytest.mark.parametrize("kind", ["Variable", "Parameter"])
def test_values_are_modified_and_tested(tmp_path, kind):
    name = {f"{kind.lower()}Ref": "n"}
    head = tag(f"{kind}Declarations/{kind}Declaration", name="n", value=1, **{f"{kind.lower()}Type": "int"})
    double = tag(f"GlobalAction/{kind}Action", tag("ModifyAction/Rule/MultiplyByValue", value=2), **name)
    start = condition(tag(f"{kind}Condition", value=8, rule="equalTo", **name))
    assert fired(tmp_path, start, act("", event("double", double, after(1), count=9)), head=head) == [approx(1.1)]


def test_signal_controllers_cycle_and_can_be_switched(tmp_path):
    phases = [
        tag("Phase", tag("TrafficSignalState", trafficSignalId=7, state=state), name=name, duration=duration)
        for name, duration, state in (("stop", 3, "on;off"), ("go", 2, "off;on"))
    ]
    signals = tag("TrafficSignals/TrafficSignalController", *phases, name="lights")
    green = condition(tag("TrafficSignalCondition", name=7, state="off;on"), edge="rising")
    assert fired(tmp_path, green, count=9, signals=signals) == approx([3, 8])
    phase = {"trafficSignalControllerRef": "lights", "phase": "go"}
    switch = tag("GlobalAction/InfrastructureAction/TrafficSignalAction/TrafficSignalControllerAction", **phase)
    going = condition(tag("TrafficSignalControllerCondition", **phase), edge="rising")
    assert fired(tmp_path, going, act("", event("switch", switch, after(1))), count=9, signals=signals) == approx(
        [1, 6, 11]
    )


def test_the_time_of_day_runs_if_animated(tmp_path):
    clock = tag("GlobalAction/EnvironmentAction/Environment/TimeOfDay", animation=True, dateTime="2024-05-01T11:59:56")
    noon = condition(tag("TimeOfDayCondition", dateTime="2024-05-01T12:00:00", rule="greaterOrEqual"))
    assert fired(tmp_path, noon, act("", event("clock", clock))) == [approx(4)]


def test_a_user_defined_value_must_be_given(tmp_path):
    path = write(
        tmp_path,
        {"Ego": driving(0, 1)},
        stop=condition(tag("UserDefinedValueCondition", name="k", value=2, rule="equalTo")),
    )
    with pytest.raises(InputError, match="--set k=VALUE"):
        load_scenario(path)
    assert [load_scenario(path, parameters={"k": k}).start().done for k in ("2", "3")] == [True, False]


@pytest.fixture
def cut_in(tmp_path):
    near = ego("RelativeDistanceCondition", value=20, freespace=False, relativeDistanceType="longitudinal", **TO_LEAD)
    init = {"Ego": driving(100, 20) + speed(25, "linear", 30), "Lead": driving(160, 10, -2)}
    return write(
        tmp_path,
        init,
        act("Lead", event("cut", lane_change(-1), near)),
        act("Ego", event("own", speed(20, "linear", 3)), name="b"),
    )


@pytest.mark.parametrize(("velocity", "time"), [(20, 4), (15, 8)])
def test_triggers_react_to_an_outside_ego_whose_own_actions_still_end(cut_in, velocity, time):
    playback = load_scenario(cut_in).start()
    for i in range(1, 101):
        playback.step(0.1, EntityState(100 + velocity * i / 10, -1.5, speed=velocity))
    assert playback.states()["Ego"][:2] == approx((100 + velocity * 10, -1.5))
    times = {(happening.name, happening.change): happening.time for happening in playback.log}
    assert (times["cut", "start"], times["own", "end"]) == approx((time, 2.95))


def test_a_long_step_gives_the_same_run_and_runs_do_not_share_state(cut_in):
    scenario = load_scenario(cut_in)
    fine, coarse = (dict(scenario.start().run(step=step, until=10)) for step in (0.05, 1))
    assert all(coarse[time]["Lead"] == approx(fine[time]["Lead"]) for time in coarse)
    assert coarse[10]["Lead"].y == approx(-1.75)


def test_only_an_ego_that_waits_for_a_driver_is_driven(tmp_path):
    waiting = {"Ego": teleport(at_lane(10)), "Other": teleport(at_lane(90))}
    assert Played(write(tmp_path, waiting), ego_speed=7)[10, "Ego"].x == approx(80)
    struck_from_behind = {"Ego": teleport(at_lane(90)), "Other": driving(10, 10)}
    assert Played(write(tmp_path, struck_from_behind), ego_speed=7)[10, "Ego"].x == approx(90)
    assert Played(write(tmp_path, {"Ego": driving(10, 3)}), ego_speed=7)[10, "Ego"].x == approx(40)


def test_scenario_runner_s_dialect(tmp_path):
    criterion = condition(
        tag("ParameterCondition", parameterRef="", value="", rule="lessThan"), name="criteria_CollisionTest"
    )
    init = {
        "hero": teleport(at_world(500, -1.75, z=0.5, h=3.141592653589793)),
        "other": teleport(at_world(10, 1.75, h=0)),
    }
    start = after(0, "equalTo", edge="rising") + condition(
        tag("TraveledDistanceCondition", value=10), by="hero", edge="rising"
    )
    held = act("other", event("go", speed("$v", "step", 20, "distance")), start=start)
    head = tag("ParameterDeclarations", declare(v=4))
    run = Played(write(tmp_path, init, held, stop=criterion, head=head, description="CARLA:test"), ego_speed=5)
    assert run[2, "hero"][:3] == approx((490, 1.75, 0))
    assert run[3, "other"][:2] == approx((14, -1.75))
    assert (run.playback.done, run.playback.time) == (True, approx(7.05))
    assert run.scenario.entities["hero"].centre[0] == 0
    assert any("CollisionTest" in note for note in run.scenario.notes)

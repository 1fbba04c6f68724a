"""A closed-loop staging is the test that its file describes, or it is refused."""

import numpy as np
import pytest

from reindrive_scenarios.edits import ActorEdit, Edits, Place
from reindrive_scenarios.staging import FitError, stage
from reindrive_scene.state import CLEAR, Kind, Weather
from support import encounters
from support.bare_scenes import Lane, bare_scene, by_id, drive
from support.xosc import (
    act,
    after,
    at_lane,
    declare,
    driving,
    event,
    lane_change,
    road,
    speed,
    tag,
    teleport,
    write,
    xodr,
)


@pytest.fixture(scope="module")
def straight():
    return bare_scene()


def test_a_speed_set_in_the_first_step_is_no_near_miss(straight, tmp_path):
    story = act("X", event("go", speed(10), after(0, "greaterThan")), event("swerve", lane_change(-2), after(10)))
    path = write(tmp_path, {"Ego": driving(20, 10), "X": teleport(at_lane(45))}, story, stop=after(16))
    start, end = stage(straight, path).report["window"]
    assert start < 10 < 12 < end


def test_the_end_of_the_file_s_road_is_not_the_critical_moment(straight, tmp_path):
    story = act("Ego", event("change", lane_change(-2, value=3), after(4)))
    path = write(tmp_path, {"Ego": driving(20, 10)}, story, stop=after(30), network=xodr(road(length=200)))
    start, end = stage(straight, path).report["window"]
    assert start < 4 < 7 <= end < 10


def test_an_event_that_never_starts_is_named(straight, tmp_path):
    story = act("X", event("cutIn", lane_change(-1), after(0, edge="rising")), event("slow", speed(9), after(1)))
    path = write(tmp_path, {"Ego": driving(20, 10), "X": driving(45, 10, -2)}, story, stop=after(8))
    assert stage(straight, path).report["notes"] == ["These events never start: cutIn."]


@pytest.mark.parametrize(("time", "closed_loop"), [(6.45, False), (6.0, True)])
def test_a_refusal_names_the_jump_that_causes_it(straight, tmp_path, time, closed_loop):
    story = act("X", event("hop", lane_change(-1, "step", 0), after(time)))
    path = write(tmp_path, {"Ego": driving(20, 10), "X": driving(50, 6, -2)}, story, stop=after(10))
    with pytest.raises(FitError, match=rf"'X' jumps 3\.5 m at {time:.2f} s"):
        stage(straight, path, closed_loop=closed_loop)


def test_a_target_that_takes_minutes_to_reach_is_still_the_test(straight, tmp_path):
    path = write(tmp_path, {"Ego": driving(5, 4), "Target": driving(500, 0)}, stop=after(140))
    critical = stage(straight, path, closed_loop=True).report["critical"]
    assert critical == {"kind": "contact", "time": pytest.approx(491 / 4, abs=0.01), "with": "Target"}


def test_a_test_in_which_the_ego_meets_nobody_is_refused(straight, tmp_path):
    path = write(tmp_path, {"Ego": driving(5, 4), "Target": driving(500, 0)}, stop=after(20))
    assert stage(straight, path).report["left_out"] == ["Target"]
    with pytest.raises(FitError, match=r"meets none of its actors: from 1\.0 to 5\.5 s 'Target' stays 473 m.*--set"):
        stage(straight, path, closed_loop=True)


def test_the_lead_time_is_the_same_on_every_street_that_is_not_refused(straight, tmp_path):
    path, short = encounters.standing_target(tmp_path, velocity=14, gap=84), bare_scene(seconds=3)
    for scene in (straight, bare_scene(seconds=5), bare_scene(seconds=20)):
        assert stage(scene, path, closed_loop=True).report["window"] == pytest.approx([2, 6], abs=0.06)
    with pytest.raises(FitError, match=r"needs 5[67] m of street.*--lead-time [\d.]+ or less") as refusal:
        stage(short, path, closed_loop=True)
    stage(short, path, closed_loop=True, lead_time=float(refusal.value.reason.split()[-3]))
    assert stage(short, path, closed_loop=True, lead_time=2.5).report["window"] == pytest.approx([3.5, 6], abs=0.06)
    with pytest.raises(FitError, match=r"only 6\.0 s before"):
        stage(straight, path, closed_loop=True, lead_time=7)


def with_weather(folder, *changes):
    """Each change is a time and the children of an <Environment>. Contact comes at 8 s."""
    events = [
        event(f"weather {time}", tag("GlobalAction/EnvironmentAction/Environment", parts), after(time))
        for time, parts in changes
    ]
    return write(folder, {"Ego": driving(50, 6), "Target": driving(102, 0)}, act("Ego", *events), stop=after(60))


NIGHT, NOON = (tag("Weather/Sun", elevation=1.1, illuminance=lux) for lux in (0.1, 1e5))
RAIN = tag("Weather/Precipitation", precipitationType="rain", intensity=0.2)
SNOW = tag("Weather/Precipitation", precipitationType="snow", precipitationIntensity=2)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ([(0, NIGHT)], "night"),
        ([(0, tag("Weather/Sun", elevation=-0.4, intensity=1))], "night"),
        ([(0, tag("TimeOfDay", dateTime="2020-01-01T23:00:00"))], "night"),
        ([(0, SNOW), (1, NOON)], "snow"),
        ([(0, SNOW), (1, RAIN)], None),
        ([(0, NOON), (6, NIGHT)], "night"),
        ([(0, NIGHT), (1, NOON)], None),
        ([(0, NOON), (30, NIGHT)], None),
        ([(0, tag("Weather", tag("Sun", elevation=0, illuminance=0), tag("Fog", visualRange=0)))], None),
    ],
)
def test_weather_that_cannot_be_shown_is_no_test(straight, tmp_path, changes, named):
    path = with_weather(tmp_path, *changes)
    if named:
        with pytest.raises(FitError, match=f"asks for {named},.*--ignore-environment"):
            stage(straight, path, closed_loop=True)
    notes = stage(straight, path, closed_loop=True, ignore_environment=bool(named)).report["notes"]
    assert any("asks for" in note for note in notes) == bool(named)


def test_a_file_s_fog_and_rain_come_when_it_says_unless_the_caller_chooses(straight, tmp_path):
    path = with_weather(tmp_path, (0, RAIN), (6, tag("Weather/Fog", visualRange=50)))
    staging = stage(straight, path, closed_loop=True)
    assert staging.report["weather"] == "rain (5 mm/h), then fog (50 m) and rain (5 mm/h)"
    stepper = staging.start()
    for states in (staging.states(0.25), [stepper.state, *(stepper.step(0.25) for _ in range(15))]):
        for state in states:
            if abs(late := state.time - staging.critical_time + 2) > 0.15:
                assert state.weather == Weather(rain=5, visibility=50 if late > 0 else None)
    assert staging.without_actors().start().state.weather == Weather(rain=5)
    for option, expected in (({"ignore_environment": True}, CLEAR), ({"weather": {"rain": 1}}, Weather(rain=1))):
        staging = stage(straight, path, closed_loop=True, **option)
        assert {staging.states()[-1].weather, staging.start().step(3).weather} == {expected}


def test_a_variation_s_values_are_exposed_in_their_types(straight, tmp_path):
    head = tag("ParameterDeclarations", declare(v=6, gap=80, other=1))
    write(tmp_path, {"Ego": driving(50, "$v"), "Target": driving("$gap", 0)}, head=head, stop=after(60))
    values = tag("DistributionSet", tag("Element", value=5), tag("Element", value=7))
    axis = tag("Deterministic", tag("DeterministicSingleParameterDistribution", values, parameterName="v"))
    file = tag("OpenSCENARIO/ParameterValueDistribution", tag("ScenarioFile", filepath="scenario.xosc"), axis)
    (tmp_path / "varied.xosc").write_text(file)
    staging = stage(straight, tmp_path / "varied.xosc", index=1, parameters={"gap": "90"})
    assert staging.parameters == {"v": 7.0, "gap": 90.0}


def slow_lead(folder):
    return write(folder, {"Ego": driving(50, 8), "Lead": driving(70, 4)}, stop=after(60))


@pytest.mark.parametrize("kind", ["file", "edits"])
def test_an_actor_stays_where_the_ground_ends(tmp_path, kind):
    lead = Edits(actors={"Lead": ActorEdit(insert=Kind.CAR, place=Place(along=20), speed=4)})
    scene = bare_scene(speed=8, seconds=4.5, beyond=6)
    staging = stage(scene, slow_lead(tmp_path) if kind == "file" else lead, closed_loop=True)
    states = drive(staging, Lane(), lambda time: 8 - 3 * time)
    ahead = [by_id(state)["Lead"].world_from_actor[0, 3] for state in states]
    assert np.diff(ahead) == pytest.approx(0.4, abs=0.01)
    assert staging.street.free_distance(np.array([ahead[-1], 0])) == 0


def test_a_threat_from_inside_a_wall_cannot_be_judged(tmp_path):
    wall = [(52 + along / 2, left / 2) for along in range(12) for left in range(-10, 18)]
    staging = stage(bare_scene(speed=8, seconds=5, posts=wall), slow_lead(tmp_path), placement=(0, 0), closed_loop=True)
    for speed_at, faulty in ((lambda time: 8 - 3 * time, False), (lambda time: 4 if time < 7 else 10, True)):
        stepper, along = staging.start(), 0.0
        for time in np.arange(0, 9, 0.1):
            along += 0.1 * max(speed_at(time), 0)
            stepper.step(0.1, (Lane().pose(along), max(speed_at(time), 0)))
        assert bool(stepper.fault) == faulty
    assert "'Lead' is inside a wall 5" in stepper.fault


def test_the_twin_differs_only_by_the_scenario_s_actors(scene):
    for name in ("cut-in", "vehicle-shift"):
        staging = stage(scene, name, closed_loop=True)
        twin = staging.without_actors()
        assert by_id(twin.start().state).keys() == by_id(staging.start().state).keys() - set(staging.actor_ids)
        assert np.array_equal(twin.route, staging.route)
        assert (twin.plan.horizon, twin.actor_ids) == (staging.plan.horizon, ())

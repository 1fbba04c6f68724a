import json
import math
import pickle

import numpy as np
import pytest

from reindrive_scenarios.staging import FitError, stage
from reindrive_scene.geometry import angles_of
from reindrive_scene.support.errors import InputError
from support import encounters
from support.bare_scenes import Lane, bare_scene, by_id, gap_to_ego, outline, recorded
from support.xosc import act, after, at_lane, at_world, driving, event, road, speed, tag, teleport, write, xodr

BEND = Lane(curvature=1 / 40, slope=0.04)


@pytest.fixture(scope="module")
def straight():
    return bare_scene()


@pytest.fixture(scope="module")
def bend():
    return bare_scene(BEND, speed=6, seconds=7, beyond=40)


def test_a_scenario_follows_the_bend_and_ends_at_contact(bend, tmp_path):
    staging = stage(bend, encounters.standing_target(tmp_path))
    states = list(staging.states())
    assert np.diff([state.time for state in states]) == pytest.approx(0.1)
    assert staging.end_time - staging.start_time == pytest.approx(4.0, abs=0.1)
    assert gap_to_ego(states[-1], staging.ego_size, "Target") < 0.02
    assert gap_to_ego(states[-2], staging.ego_size, "Target") > 0.5
    for state in states:
        assert BEND.where(state.world_from_ego)[1] == pytest.approx(0, abs=0.15)
        assert state.ego_speed == pytest.approx(6, abs=0.05)
        for x, _, z in (state.world_from_ego[:3, 3], state.actors[0].world_from_actor[:3, 3]):
            assert z == pytest.approx(0.04 * x, abs=0.02)
    report = json.loads(json.dumps(staging.report, allow_nan=False))
    assert report["collision"] == {"with": "Target", "ego_side": "front", "other_side": "rear"}


def test_no_policy_passes_a_scenario_that_misses_its_actor_for_want_of_its_road(straight, tmp_path):
    def without_road(left):
        cars = {"Ego": teleport(at_world(0, 0)) + speed(5), "Other": teleport(at_world(30, left))}
        path = write(tmp_path, cars, stop=after(8))
        (tmp_path / "road.xodr").unlink()
        return path

    notes = stage(straight, without_road(0), ego_speed=3, closed_loop=True).report["notes"]
    assert "is not found" in notes[0] and "--ego-speed is not used" in notes[-1]
    assert stage(straight, without_road(3.5)).actor_ids == ("Other",)
    for left, closed_loop in ((3.5, True), (500, False)):
        with pytest.raises(FitError, match=r"road\.xodr' is not found"):
            stage(straight, without_road(left), closed_loop=closed_loop)


def test_a_fast_scenario_is_not_bent_beyond_two_metres_per_second_squared(bend, tmp_path):
    states = stage(bend, encounters.standing_target(tmp_path, velocity=13, gap=60)).states(0.05)
    yaws = np.unwrap([angles_of(state.world_from_ego)[0] for state in states])
    assert 13 * np.abs(np.diff(yaws)).max() / 0.05 <= 2.0
    assert 2.0 <= states[-1].time - states[0].time < 60 / 13


def test_a_near_miss_keeps_its_gap_and_its_time_to_collision(bend, tmp_path):
    staging = stage(bend, encounters.near_miss(tmp_path))
    assert min(gap_to_ego(state, staging.ego_size, "Lead") for state in staging.states(0.05)) == pytest.approx(
        4, abs=0.25
    )
    assert staging.report["time_to_collision"]["scene"] == pytest.approx(1.0, abs=0.1)
    assert staging.report["collision"] is None
    assert 0.5 <= staging.end_time - staging.critical_time <= 2


def test_a_curved_test_track_is_straightened_onto_the_street(straight, tmp_path):
    track = xodr(road(shape=tag("arc", curvature=1 / 100), length=300))
    staging = stage(straight, encounters.standing_target(tmp_path, velocity=10, gap=46, network=track))
    assert staging.end_time - staging.start_time > 4.5
    assert max(abs(state.world_from_ego[1, 3]) for state in staging.states()) < 0.3


def test_the_window_holds_the_whole_manoeuvre(straight, tmp_path):
    staging = stage(straight, encounters.cut_in(tmp_path))
    start, end = staging.report["window"]
    assert 2 < start < 4.4
    assert end == pytest.approx(7.9, abs=0.1)
    first, last = (by_id(staging.states()[index])["Other"] for index in (0, -1))
    assert last.world_from_actor[1, 3] - first.world_from_actor[1, 3] == pytest.approx(3.5, abs=0.05)
    assert last.speed == pytest.approx(7, abs=0.05)
    assert last.travelled - first.travelled == pytest.approx(7 * (end - start), abs=1)


def test_the_ego_moves_over_when_the_other_lane_is_on_its_other_side(tmp_path):
    lane = Lane(left=6, right=1.9)
    for state in stage(bare_scene(lane), encounters.cut_in(tmp_path)).states():
        assert state.world_from_ego[1, 3] > 2
        assert all(map(lane.is_inside, state.actors))


def test_the_map_says_where_vehicles_belong(tmp_path):
    scene = bare_scene(mapped={0: 1, 3.5: 1})
    first = stage(scene, encounters.cut_in(tmp_path)).states()[0]
    assert by_id(first)["Other"].world_from_actor[1, 3] > -2.1


def test_a_crossing_is_put_where_the_roadside_is_clear(tmp_path):
    posts = [(along, left) for along in range(-10, 100, 2) for left in (-3, 3) if not 46 < along < 54]
    scene = bare_scene(Lane(right=8), posts=posts)
    other = by_id(stage(scene, encounters.crossing(tmp_path)).states()[0])["Other"]
    assert 47 < other.world_from_actor[0, 3] < 53


@pytest.mark.parametrize(
    ("scene", "scenario", "reason"),
    [
        ({"speed": 5, "seconds": 4}, encounters.cut_in, r"needs 4\d m of street.* the drive is 20 m long"),
        ({"lane": Lane(left=2, right=2)}, encounters.cut_in, "would be in a wall"),
        (
            {"lane": Lane(curvature=1 / 22, left=4.5, right=4.5), "speed": 8, "beyond": 4},
            encounters.cut_in,
            "lateral acc|wall",
        ),
    ],
)
def test_what_does_not_fit_is_refused_with_the_reason(scene, scenario, reason, tmp_path):
    with pytest.raises(FitError, match=rf"scenario\.xosc: does not fit bare street: .*({reason})") as raised:
        stage(bare_scene(**scene), scenario(tmp_path))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_window_and_placement_by_hand(straight, tmp_path):
    path = encounters.standing_target(tmp_path)
    states = stage(straight, path, window=(1, 3), placement=(30, 2)).states()
    assert len(states) == 21
    assert states[0].world_from_ego[:2, 3] == pytest.approx((30, 2), abs=0.02)
    assert gap_to_ego(states[0], (4, 2, 1.5), "Target") == pytest.approx(18, abs=0.02)
    assert stage(straight, path, placement=(12, 0)).states(0.01)[0].world_from_ego[0, 3] == pytest.approx(12, abs=0.1)
    with pytest.raises(FitError, match="leave the stretch that was recorded"):
        stage(straight, path, placement=(300, 0))
    with pytest.raises(InputError, match=r"ends at 60\.00 s"):
        stage(straight, path, window=(70, 75))


def test_recorded_traffic_stays_unless_it_conflicts(tmp_path):
    actors = {
        "lead": recorded(15, 0, 3),
        "oncoming": recorded(70, 3.5, 8, yaw=math.pi),
        "parked": recorded(20, -3.5),
        "Target": recorded(40, -3.5),
    }
    staging = stage(bare_scene(actors=actors), encounters.standing_target(tmp_path), placement=(5, 0))
    assert staging.report["removed"] == ["lead"]
    (target,) = staging.actor_ids
    assert target not in actors
    for state in staging.states():
        assert by_id(state).keys() == {target, "oncoming", "parked", "Target"}
        assert not any(outline(actor).intersects(outline(state.actors[0])) for actor in state.actors[1:])


def test_the_window_starts_after_a_teleport(straight, tmp_path):
    jump = act("Target", event("jump", teleport(at_lane(85)), after(2)))
    path = write(tmp_path, {"Ego": driving(50, 6), "Target": driving(500, 0)}, jump, stop=after(20))
    staging = stage(straight, path)
    assert staging.report["window"][0] >= 2
    assert all(len(state.actors) == 1 for state in staging.states())


def test_an_ego_left_to_a_controller_is_driven(straight, tmp_path):
    path = write(tmp_path, {"Ego": teleport(at_lane(50)), "Target": driving(90, 0)}, stop=after(30))
    assert stage(straight, path).report["driven_at"] == 8
    assert stage(straight, path, ego_speed=5).states()[3].ego_speed == pytest.approx(5, abs=0.01)


def test_a_scenario_with_no_encounter_or_end_shows_its_manoeuvre(straight, tmp_path):
    brake = act("Ego", event("brake", speed(3, "linear", 2), after(20)))
    states = stage(straight, write(tmp_path, {"Ego": driving(50, 9)}, brake)).states()
    assert (states[0].ego_speed, states[-1].ego_speed) == pytest.approx((9, 3), abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenario": "cutin"}, "Did you mean 'cut-in'"),
        ({"scenario": "missing.yaml"}, "missing.yaml: No such file"),
        ({"shift": math.nan}, "shift"),
        ({"window": (3, 1)}, "window"),
        ({"parameters": {"a": 1}}, "takes no parameters"),
        ({"scenario": "spin", "placement": (0, 0)}, "takes no placement"),
        ({"scenario": "spin", "parameters": {"distence": 1}}, "Did you mean 'distance'"),
        ({"scenario": "spin", "parameters": {"distance": "far"}}, "distance must be"),
    ],
)
def test_bad_options_are_named(straight, options, message):
    with pytest.raises(InputError, match=message):
        stage(straight, **options)


@pytest.mark.parametrize(
    ("category", "z", "hit"), [("obstacle", 0.5, True), ("patch", 0.5, False), ("gantry", 6, False)]
)
def test_what_the_ego_passes_over_or_under_is_not_hit(straight, tmp_path, category, z, hit):
    box = tag("BoundingBox", tag("Center", x=0, y=0, z=z), tag("Dimensions", length=1, width=2, height=1))
    thing = tag("MiscObject", box, name="thing", miscObjectCategory=category)
    report = stage(straight, encounters.standing_target(tmp_path, objects={"Target": thing})).report
    assert (bool(report["collision"]), report["passed_over_or_under"]) == (hit, [] if hit else ["Target"])


@pytest.mark.parametrize(("place", "hit"), [(at_lane(48, road=2), False), (at_world(80, -1.75, z=-5), True)])
def test_a_bridge_is_another_level_and_a_careless_height_is_not(straight, tmp_path, place, hit):
    raised = tag("elevationProfile/elevation", s=0, a=6, b=0, c=0, d=0)
    network = xodr(road(), road(2, x=78, y=-50, hdg=math.pi / 2, length=100, extra=raised))
    path = write(tmp_path, {"Ego": driving(50, 6), "Other": teleport(place)}, network=network, stop=after(8))
    assert bool(stage(straight, path).report["collision"]) == hit


def test_replay_is_also_a_name_and_takes_no_ego_speed(straight):
    assert stage(straight, "replay").report == stage(straight).report
    with pytest.raises(InputError, match="takes no ego_speed"):
        stage(straight, "replay", ego_speed=5)

import math

import numpy as np
import pytest

from reindrive_scenarios.edits import ActorEdit, Edits, Move, Place, load_edits
from reindrive_scenarios.staging import FitError, stage
from reindrive_scene.geometry import angles_of, box_corners
from reindrive_scene.state import Kind, Weather
from reindrive_scene.support.errors import InputError
from support.bare_scenes import Lane, bare_scene, by_id, gap_to_ego, recorded

BEND = Lane(curvature=1 / 150, slope=0.03)


@pytest.fixture(scope="module")
def scene():
    actors = {"van_0": recorded(15, 3.5, 6, kind=Kind.VAN), "car_3": recorded(30, -3.5), "007": recorded(45, -3.5)}
    return bare_scene(BEND, speed=8, seconds=6, rate=5, actors=actors)


@pytest.fixture
def edited(scene, tmp_path):
    def edited(text, **options):
        (tmp_path / "my edits.yaml").write_text(text)
        return stage(scene, tmp_path / "my edits.yaml", **options)

    return edited


def where(staging, name, time):
    return BEND.where(by_id(staging.state_at(time))[name].world_from_actor)


def test_a_replay_is_the_recording(scene):
    states = stage(scene).states()
    assert [state.time for state in states] == scene.times.tolist()
    for state, world_from_ego in zip(states, scene.world_from_ego, strict=True):
        assert np.array_equal(state.world_from_ego, world_from_ego)
        assert by_id(state).keys() == scene.actors.keys()
    assert [state.time for state in stage(scene, window=(1, 2)).states()[::5]] == [1, 2]


def test_a_drive_of_one_frame_replays():
    assert len(stage(bare_scene(seconds=0)).states()) == 1


def test_shift_moves_the_ego_left_and_clears_its_way(scene):
    staging = stage(scene, shift=-3)
    assert len(staging.states()) == len(scene.times)
    for state in staging.states():
        assert BEND.where(state.world_from_ego) == pytest.approx((8 * state.time, -3), abs=0.01)
        assert state.world_from_ego[2, 3] == pytest.approx(0.03 * state.world_from_ego[0, 3], abs=0.005)
        assert by_id(state).keys() == {"van_0"}
    with pytest.raises(FitError, match="12 m to the left, the ego would be in walls"):
        stage(scene, shift=12)


def test_move_remove_clone_and_insert(edited):
    staging = edited("""
actors:
  van_0: {move: {ahead: 20, left: 1}}
  007: {remove: yes}
  twin: {clone: car_3, move: {ahead: 8}}
  walker: {insert: pedestrian, place: {along: 55, left: 2, yaw_deg: 90}, speed: 1.5}
""")
    assert staging.step == 0.1
    assert staging.actor_ids == ("van_0", "twin", "walker")
    assert where(staging, "van_0", 2) == pytest.approx((47.5, 4.5), abs=0.2)
    assert where(staging, "twin", 2) == pytest.approx((38, -3.5), abs=0.1)
    assert where(staging, "walker", 2) == pytest.approx((55, 5), abs=0.1)
    now = by_id(staging.state_at(2))
    assert now.keys() == {"van_0", "car_3", "twin", "walker"}
    assert (now["twin"].looks_like, now["van_0"].kind) == ("car_3", Kind.VAN)
    assert (now["walker"].speed, now["walker"].travelled) == pytest.approx((1.5, 3), abs=0.01)
    assert BEND.is_inside(by_id(staging.states()[-1])["walker"])


def test_python_says_the_same_as_yaml(tmp_path):
    text = "actors:\n  a: {insert: bus, place: {along: 1e1}, move: {left: .5}}\n"
    expected = Edits(actors={"a": ActorEdit(insert=Kind.BUS, place=Place(along=10), move=[Move(left=0.5)])})
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "edits.yaml").write_text(text, encoding=encoding, newline="\r\n")
        assert load_edits(tmp_path / "edits.yaml") == expected


VARIED = """
parameters: {gap: 20, what: cone, gone: '007', fog: 80}
weather: {visibility: $fog}
actors:
  $gone: {remove: true}
  near: {insert: $what, place: {along: $gap, left: 2}}
  far: {insert: barrier, colour: yellow, class_name: roadworks, place: {along: "${$gap * 2 + 1}", left: 2}}
"""


def test_parameters_have_defaults_and_can_be_set(edited):
    usual, other = edited(VARIED), edited(VARIED, parameters={"gap": "12.5", "what": "pedestrian", "gone": "car_3"})
    assert [where(each, "far", 0)[0] for each in (usual, other)] == pytest.approx([41, 26], abs=0.1)
    assert [each.report["removed"] for each in (usual, other)] == [["007"], ["car_3"]]
    assert other.parameters == {"gap": 12.5, "what": "pedestrian", "gone": "car_3", "fog": 80}
    state = usual.start().step(0.1)
    near, far = by_id(state)["near"], by_id(state)["far"]
    assert (near.kind, near.looks_like, near.class_name) == (Kind.OBSTACLE, "cone", None)
    assert (far.looks_like, far.colour, far.class_name) == ("barrier", (208, 174, 44), "roadworks")
    assert state.weather == usual.state_at(1).weather == Weather(visibility=80)
    assert edited("actors: {$5: {insert: cone, place: {along: 20, left: 2}}}").actor_ids == ("$5",)


@pytest.mark.parametrize(
    ("text", "parameters", "message"),
    [
        (VARIED, {"gapp": 1}, "has no parameter 'gapp'. Did you mean 'gap'"),
        ("end: 1", {"gap": 1}, "has no parameter 'gap'. It declares none"),
        (VARIED, {"fog": -1}, "with fog=-1: weather.visibility"),
        (VARIED, {"gap": "far"}, "actors.far.place.along: .*'far', which is no number"),
        (VARIED, {"gone": "near"}, "two of its keys the same"),
        ("parameters: {gap: 1}\nend: $gaps", {}, "end: .*unknown parameter 'gaps'. Did you mean 'gap'"),
        ("parameters: {gap: 1}\nend: $gap + 1", {}, "Write a sum in quotes"),
        ("parameters: {gap: [1, 2]}", {}, "parameters.gap: needs one number or word"),
        ("parameters: [gap]", {}, "give each a name and its default"),
        ("actors: {van_0: {class_name: a b}}", {}, "goes into label files"),
    ],
)
def test_mistakes_in_parameters_name_the_place(edited, text, parameters, message):
    with pytest.raises(InputError, match=rf"my edits\.yaml.*{message}"):
        edited(text, parameters=parameters)


def test_speeds(edited):
    assert where(edited("actors: {van_0: {speed_factor: 2}}"), "van_0", 5)[0] == pytest.approx(75, abs=0.5)
    braking = edited("actors: {van_0: {speed_change: {to: 0, start: 1, duration: 2}}}")
    assert where(braking, "van_0", 5)[0] == pytest.approx(27, abs=0.1)
    assert where(edited("actors: {'007': {speed: 2}}"), "007", 5) == pytest.approx((55, -3.5), abs=0.1)


def test_a_lane_change_steers_and_a_path_faces_its_way(edited):
    staging = edited("""
ego: {move: {left: 3, start: 1, duration: 3}}
actors:
  van_0: {remove: true}
  bike: {insert: cyclist, path: [{time: 0, along: 60, left: -4}, {time: 6, along: 66, left: 2}]}
""")
    assert BEND.where(staging.state_at(5).world_from_ego)[1] == pytest.approx(3, abs=0.02)
    before, now, after = (staging.state_at(time) for time in (2.4, 2.5, 2.6))
    for pose_of in (lambda state: state.world_from_ego, lambda state: by_id(state)["bike"].world_from_actor):
        east, north = (pose_of(after) - pose_of(before))[:2, 3]
        assert angles_of(pose_of(now))[0] == pytest.approx(math.atan2(north, east), abs=0.02)


def test_a_rolling_car_rests_on_the_ground(edited):
    staging = edited("actors: {car_3: {rotate: {roll_deg: 180, pitch_deg: 20, yaw_deg: 30, duration: 3}}}")
    for state in staging.states()[::4]:
        car = by_id(state)["car_3"]
        x, _, z = box_corners(car.world_from_actor, car.size).T
        assert (z - 0.03 * x).min() == pytest.approx(0, abs=0.01)
    assert car.world_from_actor[2, 2] < -0.9


def test_edits_end_at_contact_unless_given_an_end(edited):
    text = "actors: {cone: {insert: obstacle, size: [1, 1, 1], place: {along: 26.9}}}"
    staging = edited(text)
    assert staging.critical_time == pytest.approx(3, abs=0.01)
    assert gap_to_ego(staging.states()[-1], staging.ego_size, "cone") < 0.02
    assert edited(f"end: 5\n{text}").states()[-1].time == pytest.approx(5)


def test_a_faster_ego_ends_with_the_street(edited):
    assert 48 <= BEND.where(edited("ego: {speed_factor: 2}").states()[-1].world_from_ego)[0] + 1.6 < 52


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("actors: {van0: {remove: true}}", "has no actor 'van0'. Did you mean 'van_0'"),
        ("actors: {van_0: {rotat: {}}}", "actors.van_0: unknown key 'rotat'. Did you mean 'rotate'"),
        ("actors: {van_0: {move: {left: far}}}", "actors.van_0.move.0.left: .*number.*'far'"),
        ("actors: {van_0: {speed: .nan}}", "actors.van_0.speed"),
        ("actors:\n  van_0: {}\n  van_0: {}", "line 3: .*given twice"),
        ("actors: {car_3: {insert: car, place: {along: 1}}}", "needs another id"),
        ("actors: {new: {insert: car}}", "needs a place or a path"),
        ("actors: {new: {insert: tank, place: {along: 1}}}", "unknown kind 'tank'.*pedestrian"),
        ("actors: {new: {insert: car, place: {along: 30, left: 14}}}", "'new' would be in a wall"),
        ("actors: {van_0: {remove: true, speed: 1}}", "no other edit"),
        ("ego: {move: {left: 15, start: 2, duration: 2}}", "the ego would be in a wall"),
        ("end: 20", "the ego would leave the recorded stretch at 7.[01] s"),
        ("actors: {a: {insert: Pedestrain, place: {along: 20}}}", "Did you mean 'pedestrian'"),
        ("version: 2", "version"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(edited, text, message):
    with pytest.raises(InputError, match=rf"my edits\.yaml.*{message}"):
        edited(text)

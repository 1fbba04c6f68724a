import itertools
import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from lxml import etree

from reindrive_scenarios.carla.town import fit_route
from reindrive_scenarios.edits import ActorEdit, Edits, Place
from reindrive_scenarios.export.cues import DECISION, cue_for
from reindrive_scenarios.export.opendrive import opendrive_text, road_layout
from reindrive_scenarios.export.openscenario import export_scenario
from reindrive_scenarios.export.spawns import BLUEPRINTS, Spawns
from reindrive_scenarios.playback import load_scenario
from reindrive_scenarios.road.boxes import overlaps
from reindrive_scenarios.road.street import street_of
from reindrive_scenarios.scenario import EntityState
from reindrive_scenarios.staging import FitError, stage
from reindrive_scene.geometry import angles_of, pose, transform_points
from reindrive_scene.state import Kind, Lights, Weather
from reindrive_scene.support.errors import InputError
from support import encounters
from support.bare_scenes import Lane, bare_scene, by_id, recorded
from support.carla_standin.blueprints import LIBRARY

BEND = Lane(curvature=1 / 120, slope=0.03, right=8)
ODD_NAME = '$car <1.5> & "two"'


@pytest.fixture(scope="module")
def scene():
    actors = {
        ODD_NAME: recorded(30, 7),
        "hero": recorded(95, 3.5, 7, yaw=math.pi),
        "follower": recorded(-30, 0, 10),
        "walker": recorded(60, -6.8, 1.2, kind=Kind.PEDESTRIAN),
    }
    return bare_scene(BEND, actors=actors)


@pytest.fixture(scope="module")
def exports(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    scenarios = {"cut in": encounters.cut_in(folder / "a"), "crossing": encounters.crossing(folder / "b")}
    stagings = {name: stage(scene, each, closed_loop=True) for name, each in (scenarios | {"roll": "rollover"}).items()}
    return {name: (staging, export_scenario(staging, folder / name)) for name, staging in stagings.items()}


@pytest.mark.parametrize("name", ["cut in", "crossing", "roll"])
def test_an_export_replays_to_the_same_trajectories(exports, name):
    staging, path = exports[name]
    exported = load_scenario(path)
    assert {*staging.actor_ids, "hero", "walker", ODD_NAME.replace("$", "_")} <= exported.entities.keys()
    assert "follower" not in exported.entities
    playback = exported.start()
    for time, states in playback.run(until=60):
        if staging.start_time + time <= staging.end_time:
            state = staging.state_at(staging.start_time + time)
            poses = {actor: each.world_from_actor for actor, each in by_id(state).items() if actor in states}
            for actor, wanted in (poses | {exported.ego: state.world_from_ego}).items():
                x, y, z, yaw, pitch, roll, *_ = states[actor]
                assert pose(x, y, z, yaw=yaw, pitch=pitch, roll=roll) == pytest.approx(wanted, abs=0.06), (actor, time)
    assert playback.done


@pytest.mark.parametrize(("name", "slower"), [("cut in", 9), ("crossing", 5)])
def test_a_slower_ego_delays_the_exported_manoeuvre(exports, name, slower):
    staging, path = exports[name]
    exported = load_scenario(path)
    along, left = BEND.where(staging.start().state.world_from_ego)

    def run(speed):
        playback, rows = exported.start(), []
        while not playback.done:
            ego = BEND.pose(along + speed * (playback.time + 0.05), left)
            playback.step(0.05, EntityState(*ego[:3, 3], angles_of(ego)[0], speed=speed))
            if (other := playback.states()["Other"]).z > -100:
                rows.append((playback.time, *BEND.locate(np.array(other[:2])), math.dist(other[:2], ego[:2, 3])))
        times, stations, lefts, distances = np.transpose(rows)
        assert np.hypot(np.diff(stations), np.diff(lefts)).max() < 0.45
        onset = np.argmax(np.abs(lefts - lefts[0]) > 0.1)
        return times[onset], distances[onset], lefts[onset + 38]

    on_time, late = run(staging.ego_speed), run(slower)
    assert late[0] > on_time[0] + 0.4
    assert late[1] == pytest.approx(on_time[1], abs=1.5)
    assert late[2] == pytest.approx(on_time[2], abs=0.1)


def test_crowded_actors_spawn_apart_and_are_in_place_after_a_tick(tmp_path):
    actors = {f"car {number}": recorded(30 + 4.0 * number, 7) for number in range(4)}
    actors |= {f"late {number}": recorded(60, 7, during=(2 + 3 * number, 4 + 3 * number)) for number in range(2)}
    actors["walker"] = recorded(30, 6.2, kind=Kind.PEDESTRIAN)
    path = export_scenario(stage(bare_scene(actors=actors), "rollover"), tmp_path / "export")
    file, sizes, boxes = etree.parse(path), dict(itertools.chain(*map(dict.items, BLUEPRINTS.values()))), {}
    for entity in file.find("Entities"):
        (at,) = file.xpath("//Init//Private[@entityRef=$name]//WorldPosition", name=entity.get("name"))
        boxes[entity.get("name")] = np.array([float(at.get(key)) for key in "xyhz"]), sizes[entity[0].get("name")]
    assert actors.keys() <= boxes.keys()
    for (a, size_a), (b, size_b) in itertools.combinations(boxes.values(), 2):
        assert abs(a[3] - b[3]) > 5 or not overlaps(a[:3], size_a, b[:3], size_b)
    playback = load_scenario(path).start()
    playback.step(0.05)
    for name, actor in actors.items():
        if not name.startswith("late"):
            assert playback.states()[name][:3] == pytest.approx((actor["along"], actor["left"], 0), abs=0.05)


@pytest.mark.parametrize(
    ("apart", "spawn"),
    [(6, ("vehicle.seat.leon", 0)), (4.3, ("vehicle.citroen.c3", 0)), (3.5, ("vehicle.seat.leon", -200))],
)
def test_a_car_takes_a_slightly_smaller_blueprint_before_it_goes_underground(apart, spawn):
    spawns, size = Spawns(), (4.15, 1.8, 1.5)
    assert spawns.claim(Kind.CAR, size, 0, 0, 0, 0) == ("vehicle.seat.leon", 0)
    assert spawns.claim(Kind.CAR, size, apart, 0, 0, 0) == spawn


def test_the_stand_in_has_every_exported_blueprint():
    """For one that it lacks, ScenarioRunner spawns a random vehicle, which may not fit."""
    assert {model for models in BLUEPRINTS.values() for model in models} <= LIBRARY.keys()


def test_story_elements_have_names_that_scenario_runner_can_track(exports):
    story = etree.parse(exports["cut in"][1]).find(".//Story")
    assert not [name for name in story.xpath(".//@name") if "." in name]
    events = story.xpath(".//Event/@name")
    assert len(set(events)) == len(events) > 20


def test_exports_follow_the_schemas(exports):
    if not (folder := os.environ.get("REINDRIVE_SCHEMAS")):
        pytest.skip("REINDRIVE_SCHEMAS does not name a folder with OpenSCENARIOv1.0.xsd and OpenDRIVE_1.4H.xsd")
    for schema, file in (("OpenSCENARIOv1.0.xsd", "scenario.xosc"), ("OpenDRIVE_1.4H.xsd", "road.xodr")):
        checker = etree.XMLSchema(file=Path(folder) / schema)
        for _, path in exports.values():
            checker.assertValid(etree.parse(path.with_name(file)))


def test_an_export_never_overwrites_unasked_and_repeats_exactly(exports):
    staging, path = exports["crossing"]
    before = path.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        export_scenario(staging, path.parent)
    assert export_scenario(staging, path.parent, overwrite=True).read_bytes() == before
    assert path.with_name("road.xodr").read_text() == opendrive_text(staging.scene)


@pytest.mark.parametrize(
    ("options", "ego_lane"),
    [({"lane": BEND}, -1), ({"lane": Lane(), "mapped": {0: 1, 3.5: 1, 7: -1}}, -2), ({"lane": Lane(), "speed": 0}, -1)],
)
def test_carla_finds_the_ego_s_lane_under_the_recorded_drive(options, ego_lane):
    carla = pytest.importorskip("carla")
    scene = bare_scene(**options)
    town = carla.Map("scene", opendrive_text(scene))
    assert road_layout(street_of(scene)).ego_lane == ego_lane
    assert ego_lane in {start.lane_id for start, _ in town.get_topology()}
    for recorded_pose in scene.world_from_ego[::5]:
        x, y, z = recorded_pose[:3, 3]
        lane = town.get_waypoint(carla.Location(x, -y, z))
        at = lane.transform.location
        assert (lane.lane_id, at.x, -at.y, at.z) == pytest.approx((ego_lane, x, y, z), abs=0.06)
        turn = math.radians(-lane.transform.rotation.yaw) - angles_of(recorded_pose)[0]
        assert math.remainder(turn, math.tau) == pytest.approx(0, abs=0.02)


def test_a_kerb_is_the_road_s_edge():
    scene = bare_scene()
    scene.ground.heights[scene.ground.centres()[..., 1] < -2.5] += 0.12
    on_road = street_of(scene).on_road(np.array([[20, -2.0], [20, -3.5], [20, 7.0], [20, 11.0]]))
    assert on_road.tolist() == [True, False, True, False]


def town_route(lane, length):
    points = np.array([lane.pose(along)[:3, 3] for along in range(length)]) * (1, 1, 0)
    return transform_points(pose(300, -80, 5, yaw=2.0), points)


def test_a_town_route_is_laid_rigidly_on_the_drive(scene):
    fit = fit_route(scene, town_route(BEND, 300))
    assert fit.length > 80
    placed = transform_points(fit.scene_from_town, town_route(BEND, int(fit.length)))
    assert np.abs(BEND.locate(placed)[1]).max() < 0.2
    assert placed[:, 2] == pytest.approx(0.03 * placed[:, 0], abs=0.1)
    assert fit.scene_from_town[:3, :3] @ fit.scene_from_town[:3, :3].T == pytest.approx(np.eye(3))


def test_a_route_of_another_shape_is_cut_short_or_refused(scene):
    fit = fit_route(scene, town_route(Lane(), 300)[:, :2])
    assert 25 < fit.length < 45
    assert fit.error <= 0.8
    with pytest.raises(FitError, match="to the side of the recorded path"):
        fit_route(scene, town_route(Lane(curvature=-1 / 10), 30))
    with pytest.raises(InputError, match="finite"):
        fit_route(scene, [[0, 0], [math.nan, 1]])


def test_an_actor_takes_no_cue_before_it_has_entered():
    scene = bare_scene()
    staging = stage(scene, Edits(actors={"car": ActorEdit(insert=Kind.CAR, place=Place(along=90, left=3.5), speed=-8)}))
    track = staging.plan.actors[0]
    cue = cue_for(staging.street, staging.plan, replace(track, present=track.times > 2), 3.0)
    assert min(manoeuvre.times[0] for manoeuvre in cue.manoeuvres) > 2 + DECISION[0]


def lit_times(path, actor, lamp, until, ego=lambda time: None):
    playback, times = load_scenario(path).start(), []
    while playback.time < until:
        playback.step(0.05, ego(playback.time + 0.05))
        times += [playback.time] * bool(playback.switches().get(actor, (0, 0))[1] & lamp)
    return np.array(times)


def test_lights_are_in_a_second_file_and_wait_for_the_cue(scene, exports, tmp_path):
    lights = [{"name": "left", "start": 0.5, "duration": 2}]
    slowing = {
        "insert": "car",
        "place": {"along": 60},
        "speed": 8,
        "speed_change": {"to": 4, "start": 1, "duration": 1},
    }
    staging = stage(scene, Edits(actors={"car": slowing | {"lights": lights}}, end=4), closed_loop=True)
    path = export_scenario(staging, tmp_path / "edits")
    assert "LightState" not in path.read_text()
    path = path.with_name("scenario-1.3.xosc")
    for lamp in (Lights.LEFT, Lights.BRAKE):
        planned = [time for time in np.arange(0, 4, 0.05) if by_id(staging.state_at(time))["car"].lights & lamp]
        played = lit_times(path, "car", lamp, 4)
        assert (played[0], played[-1], len(played) / 20) == pytest.approx(
            (planned[0], planned[-1], len(planned) / 20), abs=0.11
        )
    assert not exports["crossing"][1].with_name(path.name).exists()

    staging = stage(scene, "cut-in", closed_loop=True)
    path, name = export_scenario(staging, tmp_path / "cut-in").with_name(path.name), staging.actor_ids[0]

    def late(time):
        x, y, heading = staging.plan.ego.pose2d_at(staging.start_time + 0.95 * time)
        return EntityState(x, y, heading=heading, speed=0.95 * staging.ego_speed)

    usual, delayed = (lit_times(path, name, Lights.HAZARD, 8, *ego) for ego in ((), (late,)))
    assert len(usual) > 10
    assert delayed[-1] > usual[-1] + 0.2


def test_an_export_keeps_its_weather_and_its_classes(scene, tmp_path):
    cone = {"insert": "cone", "class_name": "marker", "place": {"along": 40, "left": 2}}
    staging = stage(scene, Edits(actors={"cone": cone}, weather={"visibility": 70, "rain": 5}), closed_loop=True)
    state = stage(scene, export_scenario(staging, tmp_path / "out"), window=(0, 1)).states()[0]
    assert (state.weather, by_id(state)["cone"].class_name) == (Weather(visibility=70, rain=5), "marker")

"""Finding the road users that nobody labelled, on synthetic drives whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from reindrive import Kind
from reindrive_scene.build.boxes import gather_tracks
from reindrive_scene.build.detection import find_road_users
from reindrive_scene.build.detection.outlines import best_yaw, clusters_of, turned
from reindrive_scene.build.recording import spool_log
from reindrive_scene.geometry import footprint
from reindrive_scene.scene import Scene
from reindrive_scene.synthetic import StreetActor
from support.streets import tiny_street
from support.truth import changed_frames

TRAFFIC = [
    StreetActor(id="ahead", kind=Kind.VAN, station=14.0, speed=9.0),
    StreetActor(id="oncoming", station=26.0, offset=7.0, speed=10.0, oncoming=True),
    StreetActor(id="parked", station=12.0, offset=-4.4),
    StreetActor(id="cyclist", kind=Kind.CYCLIST, station=1.0, offset=-2.5, speed=4.0),
    StreetActor(id="walker", kind=Kind.PEDESTRIAN, station=8.0, offset=3.5, speed=1.4),
]


@pytest.fixture(scope="module")
def drive():
    street = tiny_street(frames=12, speed=8.0, image_size=(16, 16), lidar=(48, 900), traffic=False, actors=TRAFFIC)
    frames = list(street.frames())
    street.frames = lambda numbers=None, cameras=None: iter(frames)
    return street


def tracks_with(street, folder, is_labelled):
    def relabelled(frame):
        return replace(frame, boxes=[box for box in frame.boxes if is_labelled(box.id, frame.number)])

    recording = spool_log(changed_frames(street, relabelled), folder, None, None)
    find_road_users(recording)
    return gather_tracks(recording)


def overlap(track, true, time):
    """The IoU from above."""
    found = shapely.Polygon(footprint(track.pose_at(time), track.size))
    real = shapely.Polygon(footprint(true.world_from_actor, true.size))
    return found.intersection(real).area / found.union(real).area


def test_with_no_labels_everyone_is_found_and_nothing_else(drive, tmp_path):
    tracks = tracks_with(drive, tmp_path, lambda name, number: False)
    assert len(tracks) == len(TRAFFIC) and all(track.found for track in tracks)
    for time in (0.2, 1.0, 2.0):
        for true in drive.state_at(time).actors:
            track = max(tracks, key=lambda each: overlap(each, true, time))
            assert overlap(track, true, time) > 0.5, (true.id, time)
            assert (track.kind, track.parked) == (true.kind, true.id == "parked")
            assert track.state_at(time).speed == pytest.approx(true.speed, abs=0.5)
            assert track.pose_at(time)[:3, 0] @ true.world_from_actor[:3, 0] > 0.97


def test_labels_are_left_as_they_are(drive, tmp_path):
    tracks = tracks_with(drive, tmp_path, lambda name, number: True)
    assert sorted((track.id, track.found) for track in tracks) == sorted((each.id, False) for each in TRAFFIC)


@pytest.mark.parametrize("labelled", [(5,), (4, 5, 6)])
def test_an_actor_with_few_labels_is_one_actor_for_the_whole_drive(drive, tmp_path, labelled):
    tracks = {each.id: each for each in tracks_with(drive, tmp_path, lambda name, number: number in labelled)}
    assert tracks.keys() == {each.id for each in TRAFFIC}
    assert [name for name, track in tracks.items() if track.parked or track.found] == ["parked"]
    for time in (0.2, 2.0):
        for true in drive.state_at(time).actors:
            assert tracks[true.id].present[0] < time < tracks[true.id].present[1]
            assert overlap(tracks[true.id], true, time) > 0.5, (true.id, time)


def test_a_car_that_waits_ahead_of_a_standing_ego_is_found(tmp_path):
    street = tiny_street(
        frames=2,
        speed=0.0,
        image_size=(16, 16),
        lidar=(64, 900),
        traffic=False,
        actors=[StreetActor(id="waiting", station=9.0)],
    )
    (track,) = tracks_with(street, tmp_path, lambda name, number: False)
    assert overlap(track, street.state_at(0).actors[0], 0) > 0.7


def test_a_scene_remembers_who_was_found(built):
    actors = [StreetActor(id="ahead", station=12.0, speed=9.0, labelled=False), TRAFFIC[2]]
    scene = Scene.open(built("one unlabelled", tiny_street(traffic=False, actors=actors, lidar=(48, 720))).folder)
    assert {actor.id: actor.found for actor in scene.actors.values()} == {
        "parked": False,
        "found_car_0": True,
    }
    assert len(scene.actors["found_car_0"].points) > 100


@pytest.mark.parametrize("seed", range(5))
def test_a_corner_is_one_cluster_with_its_own_heading(seed):
    random = np.random.default_rng(seed)
    yaw, place = random.uniform(0.1, 1.4), random.uniform(-3000, 3000, 2)
    side = np.linspace(0, 1, 60)[:, None]
    corner = turned(np.vstack([side * (4.4, 0), side * (0, 1.8)]), -yaw) + place
    assert best_yaw(corner, np.radians(np.arange(90))) == pytest.approx(yaw, abs=0.02)
    clusters = clusters_of(np.vstack([corner, corner - turned(np.array([0.9, 0.9]), -yaw)]), 0.3)
    assert set(clusters[:120]) | set(clusters[120:]) == {0, 1} and len(set(clusters[:120])) == 1

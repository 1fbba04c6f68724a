"""What real drives bring, each on the smallest synthetic log that shows it."""

from dataclasses import replace

import numpy as np
import pytest

from reindrive import Channel, Kind, Renderer, pose
from reindrive_scene.build.boxes import gather_tracks
from reindrive_scene.build.odometry import register_sweeps
from reindrive_scene.build.points import sort_points
from reindrive_scene.build.recording import spool_log
from reindrive_scene.logs import Box
from reindrive_scene.synthetic import StreetActor
from support.streets import tiny_street
from support.truth import changed_frames


def recorded(folder, change=lambda frame: frame, **options):
    street = tiny_street(**{"traffic": False, "image_size": (16, 16)} | options)
    return spool_log(changed_frames(street, change), folder, None, None)


def with_points(change):
    return lambda frame: replace(frame, scans=[replace(scan, points=change(scan.points)) for scan in frame.scans])


@pytest.mark.parametrize("labelled", [True, False])
def test_the_road_is_found_from_inside_a_queue(tmp_path, labelled):
    queue = [StreetActor(id=str(x), kind=Kind.VAN, station=x, labelled=labelled) for x in (-6.5, 6.5)]
    recording = recorded(tmp_path, frames=1, speed=0.0, actors=queue, lidar_fov=(-0.31, 0.04))
    assert recording.world_from_log[2, 3] == pytest.approx(0, abs=0.05)


def test_an_open_highway_does_not_spoil_good_poses(tmp_path):
    random = np.random.default_rng(0)

    def road_alone(points):
        road = points[points[:, 2] < 0.3]
        return road + random.normal(0, 0.015, road.shape)

    recording = recorded(
        tmp_path, with_points(road_alone), speed=30.0, rate=10.0, lidar=(64, 660), lidar_fov=(-0.31, 0.04)
    )
    register_sweeps(recording)
    assert recording.sweeps[-1].world_from_ego[:3, 3] == pytest.approx([15, 0, 0], abs=0.03)


def test_a_three_point_turn_is_not_taken_for_wrong_axes(tmp_path):
    poses = [pose()]
    for forwards in np.repeat([1.0, -2.0, 1.0], 4):
        poses.append(poses[-1] @ pose(-1.4) @ pose(forwards, yaw=np.pi / 12) @ pose(1.4))
    recording = recorded(
        tmp_path, lambda frame: replace(frame, world_from_ego=poses[frame.number]), frames=13, lidar=(16, 90)
    )
    assert recording.sweeps[-1].world_from_ego[0, 0] == pytest.approx(-1)


def test_little_of_120_raindrops_becomes_street_or_traffic(tmp_path):
    random = np.random.default_rng(0)
    rain = with_points(lambda points: np.vstack([points, random.uniform((4, 1.5, 0.5), (15, 6, 1.8), (20, 3))]))
    recording = recorded(tmp_path, rain, speed=0.0)
    street = sort_points(recording, [])
    points = np.concatenate([street.cloud.points, *street.strays.values()])["xyz"]
    assert np.all((points > (4, 1.5, 0.5)) & (points < (15, 6, 1.8)), axis=1).sum() < 15


def test_what_stands_stays_only_while_its_place_is_free(tmp_path):
    places = {
        "parked": dict.fromkeys((4, 5), (10, -4)),
        "old id": dict.fromkeys((0, 1, 2), (20, -4)),
        "new id": dict.fromkeys((6, 7, 8), (20, -4)),
        "waiting": dict.fromkeys((2, 3), (10, 4)),
        "passing": {number: (2 * number - 8, 4) for number in range(10)},
        "pulling away": {number: (30 + 0.3 * max(number - 7, 0), 0) for number in range(10)},
    }

    def labelled(frame):
        boxes = [
            Box(id=name, kind=Kind.CAR, center=(*track[frame.number], 0.75), size=(4, 2, 1.5), heading=0)
            for name, track in places.items()
            if frame.number in track
        ]
        return replace(frame, boxes=boxes)

    tracks = {
        each.id: each for each in gather_tracks(recorded(tmp_path, labelled, frames=10, speed=0.0, lidar=(16, 90)))
    }
    assert tracks["parked"].present == pytest.approx((-0.2, 2))
    assert "new id" not in tracks and tracks["old id"].present == pytest.approx((-0.2, 2))
    assert tracks["waiting"].present == pytest.approx((-0.2, 0.7))
    assert not tracks["pulling away"].parked


@pytest.mark.parametrize("numbers", [(5,), (4, 5, 6)])
def test_the_scans_say_whether_a_briefly_labelled_car_is_parked(tmp_path, numbers):
    def briefly(frame):
        boxes = [replace(box, center=np.add(box.center, (0.15 * (frame.number - 5), 0, 0))) for box in frame.boxes]
        return replace(frame, boxes=boxes if frame.number in numbers else [])

    actors = [
        StreetActor(id="parked", station=16.0, offset=-4.0),
        StreetActor(id="driving", station=8.0, offset=3.5, speed=6.0),
    ]
    recording = recorded(tmp_path, briefly, frames=11, speed=5.0, actors=actors, lidar=(32, 540))
    tracks = {each.id: each for each in gather_tracks(recording)}
    assert tracks["parked"].parked and not tracks["driving"].parked
    street = sort_points(recording, list(tracks.values())).cloud.points["xyz"]
    left_behind = np.abs(street - tracks["parked"].world_from_actor[0, :3, 3] - (0, 0, 0.9)) < (2.3, 1, 0.5)
    assert left_behind.all(axis=1).sum() < 5


def test_a_standing_ego_sees_behind_traffic_and_a_hidden_car_is_drawn_whole(built):
    actors = [
        StreetActor(id="leaving", station=9.0, speed=4.0),
        StreetActor(id="near", kind=Kind.VAN, station=11.0, offset=-3.0),
        StreetActor(id="hidden", station=20.0, offset=-4.0),
    ]
    scene = built("standing", tiny_street(speed=0.0, rate=1.0, traffic=False, actors=actors))
    renderer, camera, state = Renderer(scene), scene.cameras[0], scene.state_at(0)
    before = renderer.conditions(camera, state, [Channel.INSTANCES])
    after = renderer.conditions(camera, replace(state, actors=state.actors[2:]))
    assert after.unknown[before.instances == 1].mean() < 0.4
    hidden = after.instances == 1
    assert (before.instances == 3).sum() > 10 and after.edited[hidden & (before.instances == 3)].mean() > 0.6

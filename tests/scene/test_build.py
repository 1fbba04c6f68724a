import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from reindrive import Channel, InputError, Renderer, Scene, build_scene, pose
from reindrive_scene.geometry import invert, transform_points
from reindrive_scene.state import Kind
from reindrive_scene.synthetic import StreetActor
from reindrive_scene.views import EGO
from support.streets import awkward_street, small_street, tiny_street
from support.truth import changed_frames, frame_of, true_state


def standing_points(scene):
    points = scene.cloud.points["xyz"]
    above = points[:, 2] - scene.ground.height(points)
    return points[(above > 0.3) & (above < 2.0)]


def points_in_corridor(scene):
    points = standing_points(scene)
    inside = np.zeros(len(points), bool)
    for world_from_ego in scene.world_from_ego:
        x, y, _ = transform_points(invert(world_from_ego), points).T
        inside |= (np.abs(x) < scene.ego_size[0] / 2) & (np.abs(y) < scene.ego_size[1] / 2)
    return int(inside.sum())


@pytest.fixture(scope="module")
def troubled_street():
    oncoming = StreetActor(id="no box", station=45.0, offset=7.0, speed=-8.0, labelled=False)
    return small_street(frames=14, traffic=False, unlabelled=True, bonnet=True, drift=3.0, actors=[oncoming])


@pytest.fixture(scope="module")
def troubled(built, troubled_street):
    return built("troubled", troubled_street)


def test_the_ground_is_where_the_road_is(scene, street):
    places = [street.pose_on_road(station, offset) for station in range(0, 50, 3) for offset in (-1.5, 0, 3, 6)]
    truth = transform_points(scene.world_from_log, np.array(places)[:, :3, 3])
    assert np.abs(scene.ground.height(truth) - truth[:, 2]).max() < 0.05
    assert scene.ground.seen(truth).all() and not scene.ground.blocked(truth).any()
    assert not scene.ground.seen(np.array([[0.0, 60], [1e4, 0]])).any()


def test_tracks_follow_the_truth_and_know_what_is_parked(scene, street):
    truth = {actor.id: actor for actor in street.state_at(1.5).actors}
    actors = scene.state_at(1.5).actors
    assert len(actors) > 5
    for actor in actors:
        true = truth[actor.id]
        assert np.abs(actor.world_from_actor - scene.world_from_log @ true.world_from_actor)[:2, 3].max() < 0.05
        assert scene.actors[actor.id].parked == (true.speed == 0 and not actor.kind.is_deformable)


def test_vehicles_gather_all_frames_and_people_five(scene):
    lead = scene.actors["lane1_0"]
    assert len(lead.points_at(1.0)) == len(lead.points) > 500
    assert (np.abs(lead.points["xyz"][:, :2]) < np.array(lead.size[:2]) / 2 + 0.3).all()
    cyclist = scene.actors["cyclist"]
    assert cyclist.kind is Kind.CYCLIST
    assert set(cyclist.points_at(scene.times[6])["frame"]) == {4, 5, 6, 7, 8}


def test_points_take_colour_only_from_what_they_are(scene):
    """The lead car is red, and hides the road beyond it in every image."""
    points = scene.cloud.points[scene.cloud.points["coloured"]]
    red, green, blue = points["rgb"].astype(int).T
    in_its_lane = (np.abs(points["xyz"][:, 1] - 3.5) < 1.7) & (points["xyz"][:, 2] < 0.2)
    assert in_its_lane.sum() > 5000
    assert ((red > 2 * green) & (red > 2 * blue) & (red > 80))[in_its_lane].mean() < 0.002
    behind_every_camera = scene.cloud.points["xyz"][:, 0] < -1
    assert behind_every_camera.any() and not scene.cloud.points["coloured"][behind_every_camera].any()


def test_moving_cars_without_boxes_stay_out_of_the_street(troubled):
    x, y, _ = standing_points(troubled).T
    assert points_in_corridor(troubled) == 0
    assert np.count_nonzero((np.abs(y - 7) < 1.1) & (x > 20) & (x < 48)) < 30


def test_drift_is_taken_out_of_the_poses(troubled, troubled_street):
    truth = troubled_street.state_at(troubled.duration).world_from_ego[:3, 3]
    logged = list(troubled_street.frames(range(13, 14), []))[-1].world_from_ego[:3, 3]
    assert np.linalg.norm(logged - truth) > 0.4
    assert np.linalg.norm((invert(troubled.world_from_log) @ troubled.world_from_ego[-1])[:3, 3] - truth) < 0.15


def test_the_bonnet_is_not_painted_on_the_road_but_stays_on_its_own_camera(troubled):
    def magenta(rgb):
        red, green, blue = np.moveaxis(rgb.astype(int), -1, 0)
        return np.mean((red > green + 50) & (blue > green + 50))

    camera, state = troubled.cameras[0], troubled.state_at(1.1)
    higher = replace(camera, ego_from_camera=pose(-1, 0, 0.8) @ camera.ego_from_camera)
    assert magenta(frame_of(troubled, camera, state).rgb) > 0.02
    assert magenta(frame_of(troubled, higher, state).rgb) == 0
    assert magenta(troubled.cloud.points["rgb"]) == 0


def test_lane_lines_are_not_taken_for_a_bonnet(scene):
    assert not (scene.views[0].owners == EGO).any()


def test_five_imperfect_cameras_on_a_remote_hill_match_the_truth(built):
    street = awkward_street(image_size=(240, 160))
    scene = built("awkward", street)
    state = scene.state_at(0.5)
    assert np.abs(scene.cloud.points["xyz"]).max() < 200
    for camera in scene.cameras:
        truth = street.truth(camera, true_state(scene, state))
        assert cv2.PSNR(frame_of(scene, camera, state).rgb, truth.rgb) > 21, camera.name


def test_frames_without_an_image_or_a_scan_keep_their_poses(tmp_path):
    def thinned(frame):
        return replace(
            frame, scans=frame.scans * (frame.number not in (0, 3)), images={} if frame.number > 3 else frame.images
        )

    scene = build_scene(changed_frames(tiny_street(traffic=False), thinned), tmp_path / "scene")
    assert len(scene.views) == 4
    assert scene.world_from_ego[:, 0, 3] == pytest.approx([0, 2, 4, 6, 8, 10], abs=0.1)


@pytest.mark.parametrize("options", [{"frames": 1}, {"speed": 0.0, "frames": 3}], ids=["one frame", "standing"])
def test_a_drive_that_goes_nowhere_still_renders(options, tmp_path):
    street = tiny_street(**options, traffic=False)
    scene = build_scene(street, tmp_path / "scene")
    rendered = frame_of(scene, scene.cameras[0], scene.state_at(0)).rgb
    assert cv2.PSNR(rendered, scene.views[0].image()) > 40


def test_a_world_whose_z_is_not_up_is_turned_upright(tmp_path):
    def tipped(frame):
        images = {name: replace(image, world_from_camera=None) for name, image in frame.images.items()}
        return replace(frame, world_from_ego=pose(roll=np.pi / 2) @ frame.world_from_ego, images=images)

    scene = build_scene(changed_frames(tiny_street(traffic=False), tipped), tmp_path / "scene")
    assert scene.world_from_ego[:, 2, 2] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: replace(frame, scans=()), "no LiDAR scan"),
        (lambda frame: replace(frame, images={}), "no image"),
        (
            lambda frame: replace(
                frame,
                world_from_ego=pose(0, 2 * frame.number),
                images={"front": replace(frame.images["front"], world_from_camera=None)},
            ),
            "x forward",
        ),
    ],
)
def test_a_log_that_cannot_make_a_scene_says_why_and_leaves_nothing(change, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        build_scene(changed_frames(tiny_street(traffic=False), change), tmp_path / "scene")
    assert not list(tmp_path.iterdir())


def test_an_interrupted_rebuild_keeps_the_old_scene_and_a_finished_one_repeats_it(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def interrupt(step):
        if step.startswith("Colouring"):
            raise KeyboardInterrupt

    street = tiny_street(frames=3)
    build_scene(street, tmp_path / "scene")
    before = contents()
    with pytest.raises(InputError, match="--overwrite"):
        build_scene(street, tmp_path / "scene")
    with pytest.raises(KeyboardInterrupt):
        build_scene(street, tmp_path / "scene", overwrite=True, progress=interrupt)
    assert contents() == before
    build_scene(street, tmp_path / "scene", overwrite=True)
    assert contents() == before


def test_a_folder_of_other_files_is_never_replaced(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        build_scene(tiny_street(), tmp_path, overwrite=True)
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_a_copied_scene_is_whole_and_a_damaged_one_names_the_file(scene, tmp_path):
    copy = shutil.copytree(scene.folder, tmp_path / "a copy")
    pictures = (
        Renderer(each).conditions(scene.cameras[0], scene.state_at(1), [Channel.REPROJECTED])
        for each in (scene, Scene.open(copy))
    )
    assert np.array_equal(*(each.reprojected for each in pictures))
    for path in [path for path in copy.glob("[!.]*") if path.is_file()]:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(InputError, match=path.name):
            Scene.open(copy)
        path.write_bytes(whole)
    (copy / "scene.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format 99"):
        Scene.open(copy)


@pytest.mark.parametrize("name", ["kitti_scene", "lyft_scene"])
def test_the_corridor_of_a_real_drive_is_clear(name, request):
    scene = request.getfixturevalue(name)
    assert len(standing_points(scene)) > 50_000
    assert points_in_corridor(scene) == 0

from dataclasses import replace

import cv2
import numpy as np
import pytest

from reindrive import (
    ActorState,
    Camera,
    Channel,
    InputError,
    Kind,
    Lidar,
    LiveCamera,
    PixelClass,
    Renderer,
    open_generator,
    pose,
)
from reindrive_scene.render.holes import fill_unknown
from support.truth import frame_of, true_state

LEAD = "lane1_0"


def shifted(state, left):
    return replace(state, world_from_ego=state.world_from_ego @ pose(0, left))


def mask_of(state, instances, name):
    return instances == 1 + [actor.id for actor in state.actors].index(name)


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


def with_car_ahead(scene, state, metres):
    x, y, _ = (state.world_from_ego @ pose(metres))[:3, 3]
    size = (4.4, 1.8, 1.5)
    car = ActorState(id="new", kind=Kind.CAR, size=size, world_from_actor=scene.ground.pose_on(x, y, 0, size))
    return replace(state, actors=(*state.actors, car))


def test_a_recorded_pose_gives_back_the_recorded_image(scene):
    frame = frame_of(scene, scene.cameras[0], scene.state_at(scene.times[7]), Channel.REFERENCE)
    assert cv2.PSNR(frame.rgb, scene.views[7].image()) > 45
    assert np.array_equal(frame.conditions.reference, scene.views[7].image())
    assert frame.observed > 0.999


@pytest.mark.parametrize(("left", "least"), [(0, 26), (1, 23), (2, 21.5), (-1, 22)])
def test_new_viewpoints_match_the_truth(scene, street, left, least):
    state = shifted(scene.state_at(1.5), left)
    frame = frame_of(scene, scene.cameras[0], state, Channel.DEPTH, Channel.INSTANCES, Channel.CLASSES)
    truth, found = street.truth(scene.cameras[0], true_state(scene, state)), frame.conditions
    assert cv2.PSNR(frame.rgb, truth.rgb) > least
    near = truth.depth < 60
    assert np.median(np.abs(found.depth[near] / truth.depth[near] - 1)) < 0.015
    assert np.mean(found.classes == truth.classes) > 0.88
    assert overlap(mask_of(state, found.instances, LEAD), mask_of(state, truth.instances, LEAD)) > 0.75


def test_another_rig_matches_the_truth_and_owns_up_to_what_was_never_seen(scene, street):
    state = scene.state_at(2.3)
    high = Camera.pinhole("high", 300, 130, fov=0.8, mount=pose(0, 0.3, 2.6, pitch=0.1, roll=0.05))
    assert cv2.PSNR(frame_of(scene, high, state).rgb, street.truth(high, true_state(scene, state)).rgb) > 22
    sideways = Camera.pinhole("down", 64, 64, fov=1.0, mount=pose(-30, 0, 1.6, yaw=np.pi))
    assert frame_of(scene, sideways, state).observed < 0.05 < 0.9 < Renderer(scene).observed_share(high, state)


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (1500, 700)])
def test_any_size_renders(scene, size):
    found = Renderer(scene).conditions(scene.cameras[0].resized(*size), with_car_ahead(scene, scene.state_at(1), 9))
    assert {getattr(found, channel).shape[:2] for channel in Channel} == {size[::-1]}


def test_a_removed_car_leaves_neither_itself_nor_its_shadow(scene, street):
    camera, state = scene.cameras[0], scene.state_at(1.1)
    without = replace(state, actors=tuple(actor for actor in state.actors if actor.id != LEAD))
    before, after = (street.truth(camera, true_state(scene, each)) for each in (state, without))
    changed = np.abs(before.rgb.astype(int) - after.rgb).max(axis=2) > 15
    shadow = changed & (before.classes == PixelClass.GROUND)
    error = np.abs(frame_of(scene, camera, without).rgb.astype(int) - after.rgb).mean(axis=2)
    left_in_place = np.abs(before.rgb.astype(int) - after.rgb).mean(axis=2)
    assert shadow.sum() > 100
    assert error[changed].mean() < 0.35 * left_in_place[changed].mean()
    assert error[shadow].mean() < 0.35 * left_in_place[shadow].mean()


def test_an_inserted_car_is_in_every_channel(scene):
    camera, state = scene.cameras[0], with_car_ahead(scene, scene.state_at(1.1), 12)
    found, empty = (Renderer(scene).conditions(camera, each) for each in (state, scene.state_at(1.1)))
    car = mask_of(state, found.instances, "new")
    assert car.sum() > 500 and found.edited[car].all() and not found.unknown[car].any()
    assert (found.classes[car] == PixelClass.CAR).all()
    assert found.depth[car].min() == pytest.approx(12 - 2.2 - camera.ego_from_camera[0, 3], abs=0.1)
    assert (found.pseudo != empty.pseudo).any(axis=2)[car].mean() > 0.5


def test_the_pseudo_image_shows_coloured_points_and_black_sky(scene, street):
    camera, on_sky = scene.cameras[0], []
    # In one frame, a hundredth of a degree can move a whole row of the skyline.
    for state in map(scene.state_at, (0.7, 1.1, 1.5, 2.3)):
        found = Renderer(scene).conditions(camera, state, [Channel.PSEUDO])
        truth, drawn = street.truth(camera, true_state(scene, state)), found.pseudo.any(axis=2)
        on_sky.append(drawn[truth.classes == PixelClass.SKY].mean())
        assert found.depth is None and found.reprojected is None
        assert drawn[truth.depth < 30].mean() > 0.6
        assert np.median(np.abs(found.pseudo.astype(int) - truth.rgb)[drawn]) < 8
    assert np.mean(on_sky) < 0.03


def test_a_frame_does_not_depend_on_earlier_ones_or_on_the_channels_asked_for(scene):
    camera, state, used = scene.cameras[0], shifted(with_car_ahead(scene, scene.state_at(1.3), 10), 1), Renderer(scene)
    for time in (3.0, 0.2, 1.2):
        used.conditions(camera.resized(100, 60), scene.state_at(time))
    everything = used.conditions(camera, state)
    for channel in Channel:
        assert np.array_equal(
            getattr(Renderer(scene).conditions(camera, state, [channel]), channel), getattr(everything, channel)
        )


def test_a_small_step_changes_the_picture_a_little_wherever_it_is_taken(scene):
    live, state = LiveCamera(Renderer(scene), open_generator(), scene.cameras[0]), replace(scene.state_at(1), actors=())
    places = (replace(state, world_from_ego=state.world_from_ego @ pose(x, 0.7)) for x in np.arange(0, 4.2, 0.1))
    pictures = np.array([live.step(place).rgb for place in places], int)
    changes = np.abs(np.diff(pictures, axis=0)).mean(axis=(1, 2, 3))
    assert changes.max() < 1.5 * np.median(changes)


def test_no_sky_shows_through_the_road(scene):
    renderer, camera = Renderer(scene), scene.cameras[0]
    for time in (0.4, 1.2, 1.6, 2.0, 3.0):
        for left in (-1.5, 1.5):
            depth = renderer.conditions(camera, shifted(scene.state_at(time), left), [Channel.DEPTH]).depth
            assert depth[round(0.62 * camera.height) :].max() < 60


def test_lidar_matches_the_truth_and_is_stopped_by_an_inserted_car(scene, street):
    lidar, state = (
        Lidar(elevations=tuple(np.radians(np.linspace(5, -20, 24))), columns=360, max_range=50),
        scene.state_at(1.9),
    )
    scan = Renderer(scene).lidar(lidar, state)
    ranges = np.linalg.norm(scan.points, axis=1)
    truth = street.ranges(scan.points / ranges[:, None], lidar.ego_from_lidar, true_state(scene, state))
    assert len(ranges) > 0.8 * 24 * 360 and ranges.max() <= 50.001
    assert np.median(np.abs(ranges - truth)) < 0.1
    blocked = Renderer(scene).lidar(lidar, with_car_ahead(scene, state, 10))
    on_car = blocked.instances == len(state.actors) + 1
    assert on_car.sum() > 30 and (blocked.classes[on_car] == PixelClass.CAR).all()

    def behind_it(points):
        return ((points[:, 0] > 13) & (points[:, 0] < 30) & (np.abs(points[:, 1]) < 0.5)).sum()

    assert behind_it(scan.points) > 0 == behind_it(blocked.points)


def test_lidar_meets_an_unedited_vehicle_where_it_was_fitted_not_at_its_label(scene):
    state, renderer = scene.state_at(1.1), Renderer(scene)
    (lead,) = (actor for actor in state.actors if actor.id == LEAD)
    loose = replace(scene.actors[LEAD], size=(lead.size[0] + 1, *lead.size[1:]))
    relabelled = Renderer(replace(scene, actors={**scene.actors, LEAD: loose}))
    scans = (
        each.lidar(Lidar(columns=600), replace(state, actors=(actor,)))
        for each, actor in ((renderer, lead), (relabelled, replace(lead, size=loose.size)))
    )
    tight, roomy = (scan.points[scan.instances == 1, 0].min() for scan in scans)
    assert roomy == pytest.approx(tight, abs=0.02)


def test_holes_are_filled_from_their_own_class():
    classes = np.full((60, 90), PixelClass.STRUCTURE, np.uint8)
    classes[30:] = PixelClass.GROUND
    whole = np.where((classes == PixelClass.GROUND)[..., None], np.uint8([200, 200, 200]), np.uint8([90, 20, 20]))
    unknown = np.zeros(classes.shape, bool)
    unknown[15:45, 20:60] = True
    filled = fill_unknown(whole * ~unknown[..., None], unknown, classes, Camera.pinhole("ahead", 90, 60, fov=1.2))
    assert np.abs(np.delete(filled.astype(int) - whole, [29, 30], axis=0)).max() <= 6


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: replace(state, world_from_ego=state.world_from_ego * np.nan), "not finite"),
        (lambda state: replace(state, actors=state.actors[:1] * 2), "2 actors with the id"),
        (lambda state: replace(state, actors=(replace(state.actors[0], size=(0, 1, 1)),)), "size positive"),
    ],
)
def test_an_impossible_state_is_refused(scene, change, cause):
    with pytest.raises(InputError, match=cause):
        Renderer(scene).conditions(scene.cameras[0], change(scene.state_at(0)))


def test_a_camera_far_outside_the_scene_sees_nothing_known(scene):
    state = replace(scene.state_at(0), world_from_ego=pose(5e3, -2e3, 0, yaw=2.0), time=500.0)
    assert frame_of(scene, scene.cameras[0], state).observed < 0.5


def test_an_actor_that_has_moved_on_leaves_no_double_before_a_waiting_ego(scene, street):
    camera, then = scene.cameras[0], scene.state_at(scene.times[5])
    now = replace(scene.state_at(then.time + 0.3), world_from_ego=then.world_from_ego)
    before, after = (street.truth(camera, true_state(scene, each)) for each in (then, now))
    vacated = mask_of(then, before.instances, LEAD) & ~mask_of(now, after.instances, LEAD)
    error, double = (
        np.abs(each.astype(int) - after.rgb)[vacated].mean() for each in (frame_of(scene, camera, now).rgb, before.rgb)
    )
    assert vacated.sum() > 100 and error < 0.5 * double


def test_what_parked_cars_always_hid_is_unknown_and_has_the_depth_of_the_street(scene, street):
    camera, state = scene.cameras[0], scene.state_at(2.6)
    empty = replace(state, actors=())
    found = Renderer(scene).conditions(camera, empty)
    before, after = (street.truth(camera, true_state(scene, each)) for each in (state, empty))
    parked = [index for index, actor in enumerate(state.actors, 1) if scene.actors[actor.id].parked]
    hidden = np.isin(before.instances, parked) & (after.depth < 40)
    assert hidden.sum() > 2000 and np.mean(found.classes[hidden] == PixelClass.SKY) < 0.01
    assert (found.unknown | found.edited)[hidden].mean() > 0.3
    assert np.median(np.abs(found.depth[hidden] / after.depth[hidden] - 1)) < 0.1

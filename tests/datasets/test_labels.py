import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from reindrive.datasets.detection import disagreement, survey, views_to_survey
from reindrive.datasets.ignore import IgnoreRegion, Unlabelled, covered_share
from reindrive.datasets.labels import Labeller, run_lengths
from reindrive_scene.build import build_scene
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import PixelClass
from reindrive_scene.geometry import invert, pose
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import USUAL_SIZE, ActorState, Kind
from reindrive_scene.synthetic import StreetActor
from reindrive_training.detector import Detection
from support.streets import small_street
from support.truth import frame_of, true_state

CHANNELS = ("depth", "instances", "classes", "edited", "unknown")
CAMERA = Camera.pinhole("test", 480, 240, fov=math.radians(60))


def with_actors(scene, **places):
    state = scene.state_at(0.4)
    actors = (
        ActorState(id=name, kind=kind, size=USUAL_SIZE[kind], world_from_actor=state.world_from_ego @ pose(x, y))
        for name, (kind, x, y) in places.items()
    )
    return replace(state, actors=tuple(actors))


@pytest.fixture(scope="module")
def look(scene):
    renderer, labeller = Renderer(scene), Labeller(ActorRenderer(scene), CAMERA)
    return lambda state: labeller.sightings(state, renderer.conditions(CAMERA, state, CHANNELS))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=5)), st.tuples(*[st.integers(0, 2)] * 4))
def test_run_lengths_decode_to_the_mask(mask, margins):
    top, bottom, left, right = margins
    image = np.pad(mask, ((top, bottom), (left, right)))
    counts = run_lengths(mask, left, top, image.shape[1], image.shape[0])
    assert np.array_equal(np.repeat(np.arange(len(counts)) % 2, counts), image.T.ravel())


@pytest.mark.parametrize("left", [1.7, 2.1, 2.5])
def test_visibility_is_the_share_of_what_would_show_alone(scene, look, left):
    (alone,) = look(with_actors(scene, car=(Kind.CAR, 22, left)))
    behind, _ = look(with_actors(scene, car=(Kind.CAR, 22, left), van=(Kind.VAN, 12, 0)))
    assert alone.visibility == 1 and 0.05 < behind.pixels / alone.pixels < 0.95
    assert behind.visibility == pytest.approx(behind.pixels / alone.pixels, abs=0.06)
    assert behind.full_box == pytest.approx(alone.box, abs=3)


def test_truncation_is_the_share_of_the_box_outside_the_image(scene, look):
    (cut,) = look(with_actors(scene, car=(Kind.CAR, 9, 4)))
    length, width, _ = USUAL_SIZE[Kind.CAR]
    outer, inner = (4 + width / 2) / (8 - length / 2), (4 - width / 2) / (8 + length / 2)
    assert cut.truncation == pytest.approx((outer - math.tan(math.radians(30))) / (outer - inner), abs=0.002)
    (alongside,) = look(with_actors(scene, bus=(Kind.BUS, 3, 3)))
    assert 0.9 < alongside.truncation <= 1 and alongside.box[0] == 0
    assert look(with_actors(scene, car=(Kind.CAR, -9, 0))) == []


@pytest.fixture
def as_if_recorded(scene):
    """A car whose exact mask passes for one that came from a recording."""
    state = with_actors(scene, car=(Kind.CAR, 10, 0))
    conditions = Renderer(scene).conditions(CAMERA, state, CHANNELS)
    conditions.edited[:] = False
    return state, conditions, *Labeller(ActorRenderer(scene), CAMERA).sightings(state, conditions)


@pytest.fixture
def lead(scene):
    """The recorded car ahead, alone: its renderer, state and conditions."""
    renderer, state = Renderer(scene), scene.state_at(0.4)
    (car,) = (actor for actor in state.actors if actor.id == "lane1_0")
    state = replace(state, actors=(car,))
    return renderer, state, renderer.conditions(CAMERA, state, CHANNELS)


def test_stray_pixels_leave_the_masks_and_the_actor_stays(lead):
    renderer, state, conditions = lead
    true = renderer.tightened(conditions, state).instances == 1
    left, top, width, height = cv2.boundingRect(true.view(np.uint8))
    right, middle, near = left + width, top + height // 2, conditions.depth[true].min()
    speck, whisker = np.s_[top - 14 : top - 9, left + 10 : left + 15], np.s_[middle, right - 8 : right + 12]
    wall, bleed = np.s_[top:middle, left - 30 : left], np.s_[middle : middle + 6, left - 14 : left + 6]
    for part, depth in ((speck, near), (whisker, near), (bleed, near), (wall, near + 15)):
        conditions.instances[part], conditions.classes[part], conditions.depth[part] = 1, PixelClass.CAR, depth
    tight = renderer.tightened(conditions, state)
    assert cv2.boundingRect(tight.instances.astype(np.uint8)) == pytest.approx((left, top, width, height), abs=4)
    assert tight.instances[true].mean() > 0.95
    assert np.array_equal(tight.classes == PixelClass.CAR, tight.instances == 1)


def test_a_vehicles_mask_follows_the_picture_where_its_model_is_off(lead):
    renderer, state, conditions = lead
    by_model = renderer.tightened(conditions, state).instances == 1
    left, top, width, height = cv2.boundingRect(by_model.view(np.uint8))
    narrower = by_model & (np.arange(CAMERA.width) >= left + 4)
    picture = np.where(narrower[..., None], np.uint8([200, 30, 30]), np.uint8(110))
    ours = renderer.tightened(replace(conditions, reprojected=picture), state).instances == 1
    assert height > 35 and cv2.boundingRect(ours.view(np.uint8)) == pytest.approx(
        (left + 4, top, width - 4, height), abs=2
    )


def test_a_mask_on_bare_road_or_on_a_wall_gives_no_box(lead):
    renderer, state, conditions = lead
    road = renderer.conditions(CAMERA, replace(state, actors=()), CHANNELS).depth
    for depth in (road, np.full_like(road, 3)):
        assert conditions.instances.any()
        assert not renderer.tightened(replace(conditions, depth=depth), state).instances.any()


def test_a_frames_masks_fit_recorded_vehicles_and_leave_its_picture_alone(scene, street):
    camera, state = scene.cameras[0], scene.state_at(1.1)
    frame, true = frame_of(scene, camera, state, "instances"), street.truth(camera, true_state(scene, state)).instances
    vehicles = [i for i, each in enumerate(state.actors, 1) if each.kind.is_vehicle and np.sum(true == i) > 150]
    tight, loose = (
        np.mean([np.sum((ours == i) & (true == i)) / np.sum((ours == i) | (true == i)) for i in vehicles])
        for ours in (frame.conditions.instances, Renderer(scene).conditions(camera, state, CHANNELS).instances)
    )
    assert len(vehicles) >= 3 and tight > max(0.85, loose)
    assert np.array_equal(frame.rgb, frame_of(scene, camera, state).rgb)


def test_an_actor_whose_pixels_were_never_recorded_is_torn(as_if_recorded, scene, look):
    state, conditions, car = as_if_recorded
    conditions.unknown[:, : (car.box[0] + 3 * car.box[2]) // 4] = True
    (torn,) = Labeller(ActorRenderer(scene), CAMERA).sightings(state, conditions)
    (modelled,) = look(state)
    assert (car.observed, car.edited, car.is_torn) == (1, False, False)
    assert torn.observed == pytest.approx(0.25, abs=0.06) and torn.is_torn
    assert (modelled.observed, modelled.edited, modelled.is_torn) == (0, True, False)


def test_the_check_finds_missing_and_phantom_objects(scene, look):
    state = with_actors(scene, car=(Kind.CAR, 12, 0))
    (car,) = look(state)
    right, phantom = Detection(car.box, "truck", 0.6), Detection((10, 100, 60, 150), "car", 0.99)

    def verdict(*detections, regions=()):
        return disagreement(detections, state, [car], regions, CAMERA.height)

    assert (
        verdict(right) is None and verdict(right, replace(phantom, label="bench"), replace(phantom, score=0.6)) is None
    )
    assert "no car was detected" in verdict() and "no car was detected" in verdict(replace(right, label="person"))
    assert "nothing is labelled" in verdict(right, phantom)
    assert verdict(right, phantom, regions=[IgnoreRegion(box=(0, 90, 70, 160), kinds=(), found_by="motion")]) is None


UNLABELLED = {
    "parked": StreetActor(id="parked", station=24, offset=-4.1, labelled=False),
    "standing": StreetActor(id="standing", kind=Kind.PEDESTRIAN, station=21, offset=2.0, labelled=False),
    "oncoming": StreetActor(id="oncoming", station=38, offset=7.0, speed=8, oncoming=True, labelled=False),
    "too tall": StreetActor(id="too tall", kind=Kind.BUS, station=45, offset=0, labelled=False),
}


@pytest.fixture(scope="module")
def careless(tmp_path_factory):
    """A street in which nobody was labelled or found, and the true boxes in any view of it."""
    street = small_street(frames=8, traffic=False, actors=UNLABELLED.values())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reindrive_scene.build.builder.find_road_users", lambda recording: None)
        scene = build_scene(street, tmp_path_factory.mktemp("careless") / "scene")

    def true_boxes(state):
        true_state = replace(
            street.state_at(state.time), world_from_ego=invert(scene.world_from_log) @ state.world_from_ego
        )
        instances = street.truth(scene.cameras[0], true_state).instances
        found = {actor.id: np.nonzero(instances == number) for number, actor in enumerate(true_state.actors, 1)}
        return {name: (x.min(), y.min(), x.max() + 1, y.max() + 1) for name, (y, x) in found.items() if len(x)}

    return scene, true_boxes


def regions_in(scene, state, detections=None):
    conditions = Renderer(scene).conditions(scene.cameras[0], state, CHANNELS)
    return Unlabelled(scene, detections or {}).regions(state, conditions, [])


def covering(regions, box, kind):
    return [each.found_by for each in regions if covered_share(box, each.box) > 0.7 and kind in each.kinds]


@pytest.mark.parametrize("shift", [0, 1])
def test_unlabelled_road_users_become_ignore_regions(careless, shift):
    scene, true_boxes = careless
    state = scene.state_at(0.6)
    state = replace(state, world_from_ego=state.world_from_ego @ pose(y=shift))
    regions, boxes = regions_in(scene, state), true_boxes(state)
    assert covering(regions, boxes["oncoming"], Kind.CAR) == ["motion"]
    assert all(any(covered_share(each.box, box) > 0.3 for box in boxes.values()) for each in regions)


def test_what_is_not_drawn_is_not_ignored(careless):
    scene, true_boxes = careless
    detections = {0: [Detection(true_boxes(scene.state_at(0))["parked"], "car", 1.0)]}
    state = with_actors(scene, truck=(Kind.TRUCK, 9, -1.2))
    regions, boxes = regions_in(scene, state, detections), true_boxes(state)
    assert not covering(regions, boxes["parked"], Kind.CAR)
    assert covering(regions_in(scene, replace(state, actors=()), detections), boxes["parked"], Kind.CAR)


def test_the_detector_adds_what_stands_still(careless, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    scene, true_boxes = careless
    views = views_to_survey(scene, scene.cameras)
    assert views == [0, 7] and not views_to_survey(scene, [Camera.pinhole("rear", 9, 9, fov=1, mount=pose(yaw=3))])
    buses = {scene.views[i].image().tobytes(): true_boxes(scene.state_at(scene.times[i]))["too tall"] for i in views}

    def detect(image):
        return [Detection(buses.pop(image.tobytes()), "bus", 0.9), Detection((0, 0, 50, 50), "kite", 0.9)]

    found = survey(scene, views, detect, "key")
    assert survey(scene, views, detect, "key") == found and not buses
    state = scene.state_at(0.6)
    regions, boxes = regions_in(scene, state, found), true_boxes(state)
    assert covering(regions, boxes["too tall"], Kind.BUS) == ["detector"]

"""The masks and depth of recorded people, riders and far buildings, against the synthetic street's truth."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from reindrive import PixelClass
from reindrive_scene.state import Kind
from reindrive_scene.synthetic import StreetActor
from support.streets import small_street
from support.truth import frame_of, true_state


def drawn_and_true(scene, street, time):
    camera, state = scene.cameras[0], scene.state_at(time)
    true = replace(true_state(scene, state), actors=street.state_at(time).actors)
    drawn, truth = frame_of(scene, camera, state, "instances", "depth").conditions, street.truth(camera, true)
    ids = tuple(actor.id for actor in true.actors)
    return drawn, replace(drawn, actor_ids=ids, instances=truth.instances, depth=truth.depth)


def mask_of(conditions, actor):
    return conditions.instances == conditions.actor_ids.index(actor) + 1


def box_of(mask):
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([left, top, left + width, top + height])


@pytest.fixture(scope="module")
def seldom_seen(built):
    """Frames of a drive with two images a second and few beams, as nuScenes' keyframes have."""
    walker = StreetActor(id="walker", kind=Kind.PEDESTRIAN, station=17.0, offset=-3.0, speed=1.5, oncoming=True)
    street = small_street(frames=4, rate=2.0, speed=4.0, lidar=(16, 540), traffic=False, actors=[walker])
    scene = built("seldom seen walker", street)
    return [drawn_and_true(scene, street, time) for time in scene.times]


def test_a_walker_between_the_beams_has_a_whole_mask_and_depth(seldom_seen):
    for drawn, true in seldom_seen:
        ours, walker = mask_of(drawn, "walker"), mask_of(true, "walker")
        assert np.mean(ours[walker] & (np.abs(drawn.depth[walker] - true.depth[walker]) < 0.7)) > 0.75
        assert box_of(ours) == pytest.approx(box_of(walker), abs=4)


def test_far_buildings_are_not_sky_and_clouds_are(seldom_seen):
    for drawn, true in seldom_seen:
        sky, far = (
            cv2.erode(mask.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
            for mask in (np.isinf(true.depth), np.isfinite(true.depth) & (true.depth > 80))
        )
        assert far.sum() > 1000 and np.isinf(drawn.depth[far]).mean() < 0.1
        assert np.mean(drawn.classes[sky] == PixelClass.SKY) > 0.95


def test_a_cyclists_mask_leaves_out_his_shadow(scene, street):
    ours, true = (box_of(mask_of(each, "cyclist")) for each in drawn_and_true(scene, street, 1.6))
    assert ours == pytest.approx(true, abs=0.18 * (true[3] - true[1]))


def test_far_people_keep_their_heads_and_feet(scene, street):
    errors = []
    for time, person in ((0.4, "pedestrian"), (1.6, "pedestrian_0"), (2.0, "pedestrian_0")):
        ours, true = (box_of(mask_of(each, person)) for each in drawn_and_true(scene, street, time))
        assert true[3] - true[1] < 30
        errors.append(np.abs(ours - true))
    assert np.mean(errors, axis=0).max() < 2

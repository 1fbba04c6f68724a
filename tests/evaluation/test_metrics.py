import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import pose
from reindrive_scene.logs import MapFeature
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.state import ActorState, Kind, WorldState
from reindrive_scene.support.errors import InputError
from reindrive_training.detector import Detection, Detector
from reindrive_training.evaluation import layout, realism
from reindrive_training.evaluation.held_out import image_scores

CAMERA = Camera.pinhole("front", 1920, 1280, fov=math.pi / 2, mount=pose(z=2))


def test_true_boxes_are_of_vehicles_wholly_in_view():
    places = [(Kind.CAR, 12, 0), (Kind.CAR, -12, 0), (Kind.CAR, 12, 10), (Kind.PEDESTRIAN, 12, 0)]
    actors = [ActorState(id="a", kind=kind, world_from_actor=pose(x, y), size=(4, 2, 2)) for kind, x, y in places]
    boxes = layout.vehicle_boxes(CAMERA, WorldState(time=0, world_from_ego=pose(), actors=tuple(actors)))
    # Its rear is 10 m away, and the focal length is 240 pixels at the benchmark's size.
    assert boxes.tolist() == [[215, 159, 263, 207]]


def test_a_vehicle_that_the_recorded_lidar_could_not_see_does_not_count(scene):
    state = scene.state_at(0)
    places = {"truck": (Kind.TRUCK, 9, (8, 2.5, 3.3)), "behind it": (Kind.CAR, 17, (4, 1.7, 1.4))}
    truck, car = (
        ActorState(id=name, kind=kind, world_from_actor=state.world_from_ego @ pose(x), size=size)
        for name, (kind, x, size) in places.items()
    )
    aside, renderer = replace(state, world_from_ego=state.world_from_ego @ pose(y=4)), Renderer(scene)
    assert layout.without_hidden_actors(renderer, replace(aside, actors=(car, truck))).actors == (truck,)
    assert layout.without_hidden_actors(renderer, replace(aside, actors=(car,))).actors == (car,)


def test_a_box_takes_the_nearest_detection_within_ten_pixels():
    truths = np.array([[0, 0, 20, 20], [100, 0, 140, 40]])
    found = [Detection(box, "boat", 0.9) for box in [(3, 0, 23, 20), (5.9, 5, 15, 15.9), (110, 0, 150, 40)]]
    assert list(layout.matched_ious(truths, found)) == [0.25, 0]
    assert list(layout.matched_ious(truths, [])) == [0, 0]


def lane_truth(kind, left, up=0):
    points = np.linspace([-50, left, up], [200, left, up], 501)
    lines = layout.painted_lines([MapFeature(id="a", kind=kind, points=points)])
    return layout.lane_mask(lines, CAMERA, WorldState(time=0, world_from_ego=pose()))


def test_lane_truth_has_near_road_lines_and_no_lane_centres():
    mask = lane_truth("road_line", 2)
    # 10 m ahead, the line is 192 pixels left of the centre and 192 below it.
    assert np.flatnonzero(mask[round(832 * 360 / 1280)]).mean() == pytest.approx(768 / 3, abs=2)
    assert not mask[:180].any() and not mask[:, 325:].any() and not lane_truth("lane", 0).any()


def test_lane_truth_reaches_far_to_the_side_but_not_to_a_bridge():
    assert lane_truth("road_edge", -11).any() and not lane_truth("road_edge", 0, up=13).any()


def test_lane_iou_averages_lines_and_background():
    truth, found = np.arange(10) < 2, np.isin(np.arange(10), [1, 2])
    assert layout.two_class_iou(truth, found) == pytest.approx((1 / 3 + 7 / 9) / 2)
    assert layout.two_class_iou(truth, np.zeros(10, bool)) == pytest.approx(0.4)
    assert layout.two_class_iou(*np.zeros((2, 10), bool)) == 0.5


@pytest.mark.parametrize("width", [4, 60])
def test_frechet_distance_with_more_and_fewer_images_than_features(width):
    first, second = np.random.default_rng(0).normal(size=(2, 12, width)) * [[[1]], [[2]]]
    a, b = ((each - each.mean(0)) / math.sqrt(11) for each in (first, second))
    spread = np.sum(a**2) + np.sum(b**2) - 2 * scipy.linalg.svdvals(a @ b.T).sum()
    expected = np.sum((first.mean(0) - second.mean(0)) ** 2) + spread
    assert realism.frechet_distance(torch.tensor(first), torch.tensor(second)) == pytest.approx(expected, rel=1e-5)


def test_background_consistency_compares_with_the_previous_and_the_first():
    features = torch.tensor([[2.0, 0], [3, 4], [-3, 4]])
    assert realism.background_consistency(features) == pytest.approx((0.6 + 0.6 + 0.28 + 0) / 4)


def test_motion_smoothness_predicts_odd_frames_from_even_ones():
    images = [np.full((2, 2, 3), level, np.uint8) for level in (0, 20, 20, 10, 40, 255)]
    assert realism.motion_smoothness(lambda a, b: a // 2 + b // 2, images) == pytest.approx(1 - 15 / 255)


def test_psnr_and_ssim_of_flat_images():
    dark, light = (np.full((16, 16, 3), level, np.uint8) for level in (100, 110))
    ssim = (2 * 100 * 110 + 2.55**2) / (100**2 + 110**2 + 2.55**2)
    assert image_scores(dark, light) == pytest.approx({"psnr": 20 * math.log10(25.5), "ssim": ssim}, rel=1e-4)
    assert image_scores(dark, dark)["psnr"] == 100


def test_clip_features_are_its_projected_embedding_of_the_centre(tmp_path):
    from transformers import CLIPConfig, CLIPModel

    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = CLIPConfig(text_config=tower, vision_config=tower | {"image_size": 64}, projection_dim=5)
    CLIPModel(config).save_pretrained(tmp_path)
    images = np.repeat(np.random.default_rng(0).integers(256, size=(1, 64, 200, 3), dtype=np.uint8), 3, axis=0)
    images[1, :, :60], images[2, :, 90:110] = 0, 0
    whole, edge_dark, centre_dark = realism.open_background_features(str(tmp_path))(list(images))
    assert whole.shape == (5,) and torch.equal(whole, edge_dark) and not torch.equal(whole, centre_dark)


def test_a_detector_runs_from_half_precision_and_is_refused_without_its_heads(tmp_path):
    from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    network = YolosForObjectDetection(YolosConfig(image_size=[32, 32], num_detection_tokens=3, **sizes))
    YolosImageProcessor().save_pretrained(tmp_path)
    network.half().save_pretrained(tmp_path)
    assert len(Detector(str(tmp_path), threshold=0, resize=False).detect(np.zeros((32, 32, 3), np.uint8))) == 3
    network.vit.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="lacks bbox_predictor"):
        Detector(str(tmp_path))

import numpy as np
import pytest

from reindrive_scene.geometry import pose
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError
from reindrive_training.detector import VEHICLE_LABELS, Detector, box_iou
from support.actors import CAMERA, actor, bounds, road


@pytest.fixture(scope="module")
def detector():
    pytest.importorskip("transformers")
    try:
        return Detector(resize=False)
    except InputError as error:
        pytest.skip(f"the default detector cannot be downloaded: {error}")


def test_it_finds_built_in_actors_where_they_are(detector, scene):
    wanted = [
        (actor(Kind.CAR, pose(11, 2.6, yaw=0.7), looks_like="built-in"), VEHICLE_LABELS),
        (actor(Kind.PEDESTRIAN, pose(7, -0.3, yaw=1.5), speed=1.4), {"person"}),
        (actor(Kind.CYCLIST, pose(8, -2.3, yaw=1.5)), {"person", "bicycle"}),
    ]
    canvas, actor_renderer = road(CAMERA), ActorRenderer(scene)
    actor_renderer.draw_shadows(canvas, [state for state, _ in wanted])
    actor_renderer.draw(canvas, [(number, state) for number, (state, _) in enumerate(wanted, 1)])
    (found,) = detector([canvas.rgb])
    for number, (_, labels) in enumerate(wanted, 1):
        left, top, width, height = bounds(canvas.instances == number)
        assert (
            max(box_iou(each.box, (left, top, left + width, top + height)) for each in found if each.label in labels)
            > 0.5
        )
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)


def test_it_refuses_an_image_that_is_not_rgb_bytes(detector):
    with pytest.raises(InputError, match="uint8"):
        detector.detect(np.zeros((64, 64, 3), np.float32))


def test_a_folder_that_holds_no_model_is_named(tmp_path):
    pytest.importorskip("transformers")
    with pytest.raises(InputError, match=tmp_path.name):
        Detector(str(tmp_path))


def test_iou():
    assert box_iou((0, 0, 2, 2), (1, 0, 3, 2)) == pytest.approx(1 / 3)
    assert box_iou((0, 0, 1, 1), (2, 2, 3, 3)) == box_iou((1, 1, 1, 1), (1, 1, 1, 1)) == 0

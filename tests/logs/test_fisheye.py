import cv2
import numpy as np
import pytest

from reindrive_scene.logs.fisheye import Rectifier, equidistant_lens, opencv_lens
from reindrive_scene.logs.image_files import decoded
from reindrive_scene.support.errors import InputError

MATRIX, STILL = np.array([[150.0, 0, 250], [0, 152, 150], [0, 0, 1]]), np.zeros(3)


@pytest.mark.parametrize(
    ("lens", "terms", "project"),
    [
        (equidistant_lens, (0.05, -0.02, 0.004, 0.0), cv2.fisheye.projectPoints),
        (opencv_lens, (0.3, 0.01, 0.001, -0.002, 0.0, 0.6, 0.05, 0.0), cv2.projectPoints),
    ],
)
def test_a_light_lands_where_the_pinhole_camera_expects_it(lens, terms, project):
    rectifier = Rectifier("side", 480, 320, lens(150, 152, 250, 150, terms), np.eye(4))
    assert rectifier.camera.spread > 1.2
    rows, columns = np.indices((320, 480))
    for light in np.random.default_rng(0).uniform((-1.1, -0.5, 1), (1.1, 0.5, 1), (4, 3)):
        u, v = project(light[None, None], STILL, STILL, MATRIX, np.array(terms))[0].ravel()
        glow = np.uint8(255 * np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / 4))
        moments = cv2.moments(decoded(rectifier.rectified(cv2.merge([glow] * 3), "here"), "here")[..., 1])
        seen = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        assert seen == pytest.approx(rectifier.camera.project(light), abs=0.3)
    with pytest.raises(InputError, match="here: the image is 48x32"):
        rectifier.rectified(np.zeros((32, 48, 3), np.uint8), "here")

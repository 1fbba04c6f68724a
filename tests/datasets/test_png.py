import cv2
import numpy as np
import pytest

from reindrive.outputs.images import encode_png


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (90, 131)])
@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, ()), (np.uint16, ()), (np.uint8, (3,))])
def test_opencv_reads_back_the_same_pixels(shape, dtype, channels):
    image = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (*shape, *channels), dtype, endpoint=True)[
        :, ::-1
    ]
    read = cv2.imdecode(np.frombuffer(encode_png(image), np.uint8), cv2.IMREAD_UNCHANGED)
    assert read.dtype == dtype and np.array_equal(read[..., ::-1] if channels else read, image)

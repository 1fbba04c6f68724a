"""H.264 video that browsers play."""

from fractions import Fraction
from pathlib import Path
from types import TracebackType

import av
import cv2

from reindrive_scene.geometry import Array


class VideoWriter:
    """Takes RGB images of one size. The same images give the same bytes."""

    def __init__(self, path: Path, fps: float) -> None:
        # An open file, because FFmpeg would read a path with a colon in it as an address.
        self._file = path.open("wb")
        self._container = av.open(self._file, "w", format="mp4")
        self._stream = self._container.add_stream("libx264", rate=Fraction(fps).limit_denominator(1001))
        self._codec = self._stream.codec_context
        self._codec.options = {"preset": "superfast", "crf": "20", "threads": "1"}
        self._count = 0

    def write(self, rgb: Array) -> None:
        even = cv2.copyMakeBorder(rgb, 0, rgb.shape[0] % 2, 0, rgb.shape[1] % 2, cv2.BORDER_REPLICATE)
        if not self._count:
            self._codec.height, self._codec.width = even.shape[:2]
        frame = av.VideoFrame.from_ndarray(cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420), format="yuv420p")
        frame.pts = self._count
        self._count += 1
        self._container.mux(self._stream.encode(frame))

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._file, self._container:
            if self._count and error is None:
                self._container.mux(self._stream.encode())

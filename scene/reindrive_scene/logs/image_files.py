"""Image files. Their size is checked without decoding them, and OpenCV has no call that reads a header alone."""

import struct
from pathlib import Path

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array
from reindrive_scene.logs.files import read_bytes
from reindrive_scene.support.errors import InputError

_JPEG_FRAME_HEADERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def read_image(path: Path, camera: Camera) -> bytes:
    data = read_bytes(path)
    check_image(data, camera, str(path))
    return data


def check_image(data: bytes, camera: Camera, where: str) -> None:
    """Refuse anything but a whole JPEG or PNG of the camera's size."""
    if (size := image_size(data, where)) != (camera.width, camera.height):
        raise InputError(
            f"{where}: the image is {size[0]}x{size[1]}, "
            f"but camera {camera.name!r} is calibrated for {camera.width}x{camera.height}"
        )


def image_size(data: bytes, where: str) -> tuple[int, int]:
    if data.startswith(b"\x89PNG"):
        size = struct.unpack_from(">II", data, 16) if data.rfind(b"IEND\xaeB`\x82") > 24 else None
    elif data.startswith(b"\xff\xd8"):
        size = _jpeg_size(data)
    else:
        raise InputError(f"{where}: is not a JPEG or PNG image")
    if size is None:
        raise InputError(f"{where}: the image is truncated or corrupt")
    return size[0], size[1]


def decoded(data: bytes, where: str) -> Array:
    """In BGR."""
    import cv2

    image_size(data, where)
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise InputError(f"{where}: the image is truncated or corrupt")
    return pixels


def encoded(bgr: Array) -> bytes:
    """A JPEG that loses less than a camera's noise, at a third of a PNG's size."""
    import cv2

    options = [cv2.IMWRITE_JPEG_QUALITY, 98, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", bgr, options)[1].tobytes()


def _jpeg_size(data: bytes) -> tuple[int, int] | None:
    at, end = 2, data.rfind(b"\xff\xd9")
    while at + 9 < end and data[at] == 0xFF:
        marker, length, height, width = struct.unpack_from(">xBHxHH", data, at)
        if marker in _JPEG_FRAME_HEADERS:
            return width, height
        at += 1 if marker == 0xFF else 2 + length
    return None

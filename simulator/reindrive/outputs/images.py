"""PNG files, written with ISA-L's deflate.

OpenCV's quickest setting takes four times the CPU, and a render writes one for each frame and channel.
"""

import struct
from pathlib import Path

import numpy as np
from isal import isal_zlib

from reindrive_scene.geometry import Array

_GREY, _RGB = 0, 2
_MINUS_ROW_ABOVE = 2


def write_png(path: Path, image: Array) -> None:
    """An RGB image, or one channel of uint8, uint16 or bool (white for true)."""
    path.write_bytes(encode_png(image.view(np.uint8) * np.uint8(255) if image.dtype == bool else image))


def encode_png(image: Array) -> bytes:
    """A uint8 RGB image, or one channel of uint8 or uint16."""
    height, width = image.shape[:2]
    samples = np.ascontiguousarray(image, image.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    rows = np.empty((height, samples.shape[1] + 1), np.uint8)
    rows[:, 0], rows[0, 1:] = _MINUS_ROW_ABOVE, samples[0]
    np.subtract(samples[1:], samples[:-1], out=rows[1:, 1:])
    header = struct.pack(">IIBBxxx", width, height, 8 * image.itemsize, _RGB if image.ndim == 3 else _GREY)
    parts = [b"\x89PNG\r\n\x1a\n"]
    for kind, data in ((b"IHDR", header), (b"IDAT", isal_zlib.compress(rows.data, 1)), (b"IEND", b"")):
        parts += [len(data).to_bytes(4), kind, data, isal_zlib.crc32(data, isal_zlib.crc32(kind)).to_bytes(4)]
    return b"".join(parts)

"""A message is a fixed header, a msgpack body, and one raw buffer for each array. docs/protocol.md has the rest."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any, Dict

import msgpack
import numpy as np

from reindrive_bridge.errors import Refused, WrongVersion

Array = np.ndarray
Fields = Dict[str, Any]

VERSION = 1
MAGIC = b"RDGN"
HEADER = struct.Struct("<4sIQ")
"""Magic, version and request number. It is the same in every version, so that a mismatch can be reported."""
MAX_MESSAGE = 256 << 20
MAX_BODY = 8 << 20
_ARRAY = 1
_DTYPES = frozenset({"|b1", "|u1", "|i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f2", "<f4", "<f8"})


def encode(number: int, body: Fields) -> list[Any]:
    """The parts of a message. They share the arrays' memory."""
    buffers: list[Array] = []

    def plain(value: object) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise Refused(f"a {type(value).__name__} cannot be sent over the bridge")
        dtype = value.dtype.newbyteorder("<")
        if dtype.str not in _DTYPES:
            raise Refused(f"an array of {value.dtype} cannot be sent over the bridge")
        buffers.append(np.ascontiguousarray(value, dtype).reshape(-1).view(np.uint8))
        return _description(dtype.str, value.shape)

    packed = msgpack.packb(body, default=plain)
    _check_size([packed, *buffers])
    return [HEADER.pack(MAGIC, VERSION, number), packed, *buffers]


@functools.lru_cache(maxsize=128)
def _description(dtype: str, shape: tuple[int, ...]) -> msgpack.ExtType:
    return msgpack.ExtType(_ARRAY, msgpack.packb([dtype, shape]))


def request_number(parts: Sequence[Any]) -> int | None:
    """The number that pairs a reply with its request, or None if the message is not of this protocol."""
    if not parts or len(parts[0]) != HEADER.size:
        return None
    magic, _, number = HEADER.unpack(parts[0])
    return number if magic == MAGIC else None


def decode(parts: Sequence[Any]) -> Fields:
    """The body of a message that has a `request_number`. Its arrays are writable."""
    version = HEADER.unpack(parts[0])[1]
    if version != VERSION:
        raise WrongVersion(
            f"one side speaks version {version} of the bridge protocol and the other version {VERSION}. "
            "Install both from the same release"
        )
    if len(parts) < 2:
        raise Refused("malformed message: it has no body")
    _check_size(parts[1:])
    buffers = iter(parts[2:])

    def array(code: int, description: bytes) -> Array:
        dtype, shape = msgpack.unpackb(description)
        buffer = next(buffers, None)
        if code != _ARRAY or dtype not in _DTYPES or buffer is None or min(shape, default=0) < 0:
            raise ValueError("an array has an unknown type, a negative size or no buffer")
        view = np.frombuffer(buffer, dtype).reshape(shape)
        return view if view.flags.behaved else view.copy()  # Aligned and writable.

    try:
        body = msgpack.unpackb(memoryview(parts[1]), ext_hook=array)
    except (ValueError, TypeError, OverflowError) as error:
        raise Refused(f"malformed message: {error or type(error).__name__}") from None
    if not isinstance(body, dict) or next(buffers, None) is not None:
        raise Refused("malformed message: its body is not a map, or it has more buffers than arrays")
    return body


def _check_size(parts: Sequence[Any]) -> None:
    for what, size, limit in (("body", len(parts[0]), MAX_BODY), ("message", sum(map(len, parts)), MAX_MESSAGE)):
        if size > limit:
            raise Refused(f"a {what} of {size / 2**20:.1f} MiB is over the bridge's limit of {limit >> 20} MiB")

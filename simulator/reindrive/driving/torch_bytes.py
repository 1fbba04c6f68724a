"""An image as `torch.save` would write it, without PyTorch. The format is its oldest, which all releases load."""

import pickle

import numpy as np

from reindrive_scene.geometry import Array

_MAGIC, _VERSION = 0x1950A86A20F9469CFC6C, 1001
_MACHINE = {"protocol_version": _VERSION, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
_KEY = "0"


def tensor_bytes(image: Array) -> bytes:
    """Of a (height, width, channels) uint8 tensor."""
    _, width, channels = image.shape
    storage = _tuple(_value("storage"), _name("torch", "ByteStorage"), *map(_value, (_KEY, "cpu", image.size, None)))
    layout = map(_value, (0, image.shape, (width * channels, channels, 1), False))
    hooks = _name("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    tensor = _name("torch._utils", "_rebuild_tensor_v2") + _tuple(storage + pickle.BINPERSID, *layout, hooks)
    pickles = [*map(_value, (_MAGIC, _VERSION, _MACHINE)), tensor + pickle.REDUCE, _value([_KEY])]
    head = b"".join(pickle.PROTO + b"\x02" + each + pickle.STOP for each in pickles)
    return b"".join([head, image.size.to_bytes(8, "little"), np.ascontiguousarray(image).data])


def _value(value: object) -> bytes:
    """The opcodes that push it, without those that begin and end a pickle."""
    return pickle.dumps(value, protocol=2)[2:-1]


def _name(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE

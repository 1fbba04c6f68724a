import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from reindrive_bridge import wire
from reindrive_bridge.errors import BridgeError, Refused

quick = settings(max_examples=60, derandomize=True, deadline=None)
DTYPES = st.sampled_from(["?", "u1", "<u2", ">u2", "i8", "f4", ">f8"])


def over_the_wire(body):
    return wire.decode([bytes(part) for part in wire.encode(1, body)])


@quick
@given(st.lists(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=4)), max_size=3))
def test_arrays_of_any_layout_come_back_equal_and_writable(sent):
    sent = [array.T for array in sent]
    for before, after in zip(sent, over_the_wire({"nested": {"arrays": sent}})["nested"]["arrays"], strict=True):
        np.testing.assert_array_equal(after, before.astype(before.dtype.newbyteorder("<")), strict=True)
        assert after.flags.writeable


def test_the_bytes_are_those_that_the_docs_describe():
    header, body, buffer = wire.encode(258, {"a": np.array([[1, 2]], np.uint16), "b": np.float32(0.5)})
    assert header == b"RDGN\1\0\0\0\2\1\0\0\0\0\0\0"
    assert msgpack.unpackb(body) == {"a": msgpack.ExtType(1, msgpack.packb(["<u2", [1, 2]])), "b": 0.5}
    assert bytes(buffer) == b"\1\0\2\0"


@pytest.mark.parametrize("value", [np.array([None]), {1, 2}, np.zeros(wire.MAX_MESSAGE + 1, np.uint8)])
def test_what_cannot_be_sent_is_refused_before_sending(value):
    with pytest.raises(Refused):
        wire.encode(1, {"value": value})


@pytest.mark.parametrize(
    "description", [["|O", [1]], ["<f4", [3]], ["<f4", [-1]], ["<f4", [2**62, 2**62]], ["<f4", "ab"], [[], []], 7]
)
def test_an_array_that_does_not_match_its_buffer_is_refused(description):
    body = msgpack.packb({"a": msgpack.ExtType(1, msgpack.packb(description))})
    with pytest.raises(Refused, match="malformed"):
        wire.decode([wire.encode(1, {})[0], body, bytes(8)])


def test_damaged_bodies_decode_or_are_refused():
    header, body, buffer = wire.encode(1, {"method": "m", "arguments": {"a": np.zeros((2, 2)), "b": [1.5, "text"]}})
    random, refused = np.random.default_rng(0), 0
    for _ in range(3000):
        damaged = np.frombuffer(body, np.uint8).copy()
        damaged[random.integers(len(body), size=2)] = random.integers(256, size=2)
        try:
            assert isinstance(wire.decode([header, damaged.tobytes(), buffer]), dict)
        except BridgeError:
            refused += 1
    assert 1000 < refused < 3000

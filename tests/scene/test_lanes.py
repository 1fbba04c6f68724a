import numpy as np
import pytest
from numba import njit

from reindrive_scene.support.lanes import (
    byte,
    gather,
    gather_pair,
    load,
    load_block,
    store,
    store_block,
    total,
    totals,
    transpose,
    where,
)


@njit
def every_operation(square, words, rows, columns, out):
    a, b, row, column = load(square, 0), load(square, 1), load(rows, 0), load(columns, 0)
    store(out, 0, where((a > b) & (a > 0.3), 2 * a - b / 4, -abs(b - 1)))
    store(out, 1, totals((a, b, a * b)) + total(a))
    store(out, 2, gather(square, row, column))
    store(out, 3, byte(gather_pair(words, row, column)[1], 2))
    store(out, 4, load_block(square, (3, 5)))
    store_block(out, (8, 4), a)
    transpose(square, 0)


def test_lanes_do_what_numpy_does():
    random = np.random.default_rng(0)
    square, words = random.random((16, 16), np.float32), random.integers(1 << 32, size=(16, 16), dtype=np.uint32)
    rows, columns = random.integers(15, size=(2, 16))
    out, turned, (a, b) = np.zeros((12, 16), np.float32), square.copy(), square[:2]
    every_operation(turned, words, rows.astype(np.float32), columns.astype(np.float32), out)
    assert out[0] == pytest.approx(np.where((a > b) & (a > 0.3), 2 * a - b / 4, -abs(b - 1)), abs=1e-6)
    assert out[1] == pytest.approx(np.pad([a.sum(), b.sum(), a @ b], (0, 13)) + a.sum(), rel=1e-5)
    assert np.array_equal(out[2], square[rows, columns])
    assert np.array_equal(out[3], words[rows, columns + 1] >> 16 & 255)
    assert np.array_equal(out[4], square[3:7, 5:9].ravel()) and np.array_equal(out[8:, 4:8].ravel(), a)
    assert np.array_equal(turned, square.T)


def test_bounds_checks_cover_the_last_lane():
    @njit(boundscheck=True)
    def read(table, first, column):
        return total(load(table, (0, first)) + gather_pair(table, 1, column)[1])

    table = np.ones((2, 20), np.float32)
    assert read(table, 4, 18) == 32
    for first, column in ((5, 18), (4, 19), (-1, 0)):
        with pytest.raises(IndexError):
            read(table, first, column)

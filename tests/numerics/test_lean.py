"""Indexing and reference counts under the lean compiler. Stock njit must pass as well."""

import sys
import tracemalloc

import numpy as np
import pytest
from numba import config

from bayesfa.numerics.compiling import IS_LEAN, lane_kernel
from bayesfa.numerics.lanes import load, store


@lane_kernel
def exchange(pair, fresh):
    first, second = pair
    held = first
    if fresh:
        held = np.zeros(100_000)
        held[0] = first[-1]
    return (second, held), first


def test_borrowed_and_new_arrays_live_as_long_as_they_should():
    pair = np.arange(3.0), np.arange(4.0)
    exchange(pair, True)
    before = [sys.getrefcount(array) for array in pair]
    tracemalloc.start()
    for fresh in [True, False] * 20:
        (second, held), first = exchange(pair, fresh)
        assert first is pair[0] and second is pair[1] and held[0] == 2.0 * fresh
    del first, second, held
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert left < 100_000
    assert [sys.getrefcount(array) for array in pair] == before


def test_checked_bounds_cover_negative_indices_and_every_lane(monkeypatch):
    monkeypatch.setattr(config, "BOUNDSCHECK", 1)

    @lane_kernel
    def checked(matrix, i, j):
        store(matrix, (0, 0), load(matrix, (1, j)))
        return matrix[0, i]

    matrix = np.arange(20.0).reshape(2, 10)
    assert checked(matrix, 7, 2) == 19
    outside = [(10, 0), (0, 3), (0, -1)]
    if IS_LEAN:  # Stock njit counts a negative index from the end.
        outside.append((-1, 0))
    for i, j in outside:
        with pytest.raises(IndexError):
            checked(matrix, i, j)

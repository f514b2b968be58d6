"""Indexing and reference counts under the package's lowering."""

import sys
import tracemalloc

import numpy as np
import pytest
from numba import njit

from bayesfa.numerics.compiling import Pipeline, lane_kernel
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


@njit(pipeline_class=Pipeline, boundscheck=True)
def checked(matrix, i, j):
    store(matrix, (0, 0), load(matrix, (1, j)))
    return matrix[0, i]


def test_checked_bounds_cover_negative_indices_and_every_lane():
    matrix = np.arange(20.0).reshape(2, 10)
    assert checked(matrix, 7, 2) == 19
    for i, j in [(-1, 0), (10, 0), (0, 3), (0, -1)]:
        with pytest.raises(IndexError):
            checked(matrix, i, j)

import numpy as np
import pytest

from compiler_core.verify.compare import compare
from tests.helpers.compiling import normal


def test_rounding_passes_and_one_wrong_element_does_not():
    expected = normal(40, 40)
    actual = expected * np.float32(1 + 1e-5)
    assert compare(expected, actual).fault is None
    actual[3, 7] += 0.01
    assert "1 of 1600 elements differ; at [3, 7]" in compare(expected, actual).fault


@pytest.mark.parametrize("axis", [0, 1])
def test_scores_do_not_hide_beside_boxes(axis):
    expected = np.abs(normal(100, 5)) * np.float32([600, 600, 600, 600, 0.01])
    actual = expected * np.float32([1, 1, 1, 1, 1.5])
    assert compare(*(np.moveaxis(a, 0, axis) for a in (expected, actual))).fault


def test_masked_positions_do_not_widen_the_tolerance():
    expected = np.float32([np.finfo(np.float32).min, -np.inf, 1, 2])
    assert compare(expected, expected + np.float32([0, 0, 0.5, 0])).fault


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (np.float32([1, 2]), np.float32([1, np.nan])),
        (np.float32([1, np.inf]), np.float32([1, -np.inf])),
        (np.float32([1, 2]), np.float32([[1, 2]])),
        (np.float32([0, 0]), np.float32([0, 1e-20])),
        (np.int32([100_000]), np.int32([100_001])),
        (np.int32([1]), np.int64([1])),
    ],
)
def test_differences(expected, actual):
    assert compare(expected, actual).fault


@pytest.mark.parametrize("fill", [-1e4, -1e9, 1e9])
def test_a_mask_is_held_to_its_own_size(fill):
    expected = np.float32([[fill, 1], [2, fill]])
    assert compare(expected, expected * np.float32(1 + 1e-5)).fault is None
    assert compare(expected, expected * np.float32([[1, -1], [1, 1]])).fault
    assert compare(expected, expected * np.float32([[1.1, 1], [1, 1]])).fault

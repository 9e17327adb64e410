import pytest
from random_linalg import check


@pytest.mark.parametrize("first", range(0, 24, 6))
def test_random_programs_give_what_numpy_does(first, path):
    for seed in range(first, first + 6):
        check(seed + 100 * len(path))

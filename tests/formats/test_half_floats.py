"""What is worked out from the bits of half floats, against NumPy's own conversion."""

import ml_dtypes
import numpy as np
import pytest

from nanlint_server.facts.constants import bounds_of_values
from nanlint_server.ir import dtypes
from nanlint_server.ir.halves import as_float32

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered")
EVERY = np.arange(2**16, dtype=np.uint16).view(np.float16)
FINITE = EVERY[np.isfinite(EVERY)]


@pytest.mark.parametrize(
    "values",
    [
        EVERY,
        EVERY[: 2**15],
        np.append(FINITE, np.float16("-inf")),
        FINITE,
        FINITE.reshape(62, -1).T[::3],
        EVERY.view(ml_dtypes.bfloat16),
    ],
)
def test_every_half_float_widens_to_the_same_bits_in_the_same_layout(values):
    found, expected = as_float32(values), values.astype(np.float32)
    assert (found.dtype, found.strides) == (expected.dtype, expected.strides)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("kind", [np.float16, ml_dtypes.bfloat16])
def test_the_bounds_are_those_of_the_values(kind):
    ends = np.array([0, 1e-7, 1, 3, np.inf, np.nan], np.float32)
    choices, generator = np.concatenate([ends, -ends]).astype(kind), np.random.default_rng(0)
    for size in generator.integers(2, 5, 500):
        values = generator.choice(choices, size)
        numbers = [float(x) for x in values if x == x]
        expected = min(numbers, default=np.inf), max(numbers, default=-np.inf), len(numbers) < size
        assert bounds_of_values(values, dtypes.from_numpy(values.dtype)) == expected

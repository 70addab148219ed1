"""The comparison, against values worked out by hand and against plain NumPy."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from support.running import model_of

from nanlint_server.errors import NanlintError
from nanlint_server.jobs.parity.compare import assert_parity, compare, judge
from nanlint_server.jobs.parity.metrics import gap_between
from nanlint_server.jobs.parity.precisions import narrowest, precisions_of
from nanlint_server.jobs.parity.tolerances import Tolerance, for_fusing

PRESETS = ["exact", "strict", "quantized", "loose"]
NAN, INF = np.nan, np.inf


def f32(*values):
    return np.array(values, np.float32)


def test_metrics_by_hand():
    found = compare(f32([3, 4], [0, 0]), f32([3, 0], [0, 0.5]))
    assert found.cosine == pytest.approx(9 / (5 * 9.25**0.5))
    assert (found.max_abs, found.max_abs_index, found.bits_different, found.total) == (4, 1, 2, 4)
    assert found.max_rel == pytest.approx(0.5 / 1e-6)
    assert found.worst_element == "at [0,1]: 4.0 against 0.0"
    assert not found


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int32, np.uint8]
)
def test_metrics_equal_numpys_on_a_tensor_of_several_pieces(dtype):
    generator = np.random.default_rng(0)
    a, b = (generator.uniform(0, 200, (300, 700)).astype(dtype).T for _ in range(2))
    x, y = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    found = compare(a, b)
    assert found.cosine == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y), abs=1e-12)
    assert (found.max_abs, found.max_abs_index) == (abs(x - y).max(), abs(x - y).argmax())
    assert found.max_rel == (abs(x - y) / np.maximum(abs(x), 1e-6)).max()
    assert found.bits_different == (x != y).sum()


@pytest.mark.parametrize(
    ("actual", "passing"),
    [
        ([1, 0], PRESETS),
        ([1, -0.0], PRESETS[1:]),
        ([1, 0.9e-4], PRESETS[1:]),
        ([1, 1.1e-4], ["quantized", "loose"]),
        ([1, 1.1e-3], ["quantized"]),
        ([7, 0.13], ["quantized"]),
        ([1, 0.021], []),
    ],
)
def test_presets(actual, passing):
    assert [name for name in PRESETS if compare(f32(1, 0), f32(*actual), name)] == passing


@pytest.mark.parametrize(("angle", "passing"), [(0.014, 3), (0.015, 2), (0.021, 1), (0.044, 1), (0.046, 0)])
def test_cosine_thresholds(angle, passing):
    a, b = f32(1e-3, 0), f32(1e-3, 1e-3 * angle)
    assert [name for name in PRESETS if compare(a, b, name)] == PRESETS[4 - passing :]


def test_an_error_at_the_limit_of_the_type_is_called_one():
    a, b = np.array([3.121, 1], np.float16), np.array([3.12, 1], np.float16)
    assert compare(a, b, "loose").reason.endswith("only the last bits of a float16 that large")
    assert compare(f32(*a), f32(*b), "loose").reason == "max abs 0.00195 is above 0.001"


def test_thresholds_override_the_preset():
    a, b = f32(100, 1), f32(100.5, 1)
    assert not compare(a, b)
    assert compare(a, b, max_abs=0.5)
    assert compare(a, b, "exact", max_abs=0.5)
    assert not compare(a, b, max_abs=0.5, max_rel=0.004)
    assert not compare(a, b, "quantized", cos_min=1)
    assert not compare(a, -a, max_abs=1000)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("a", "b"), [(NAN, 1), (1, NAN), (INF, 3e38), (INF, -INF), (NAN, INF), (0, -INF)])
def test_a_non_finite_element_on_one_side_fails(a, b, preset):
    found = compare(f32(1, 2, a), f32(1, 2, b), preset, max_abs=INF)
    assert not found
    assert (found.max_abs_index, found.cosine, found.bits_different) == (2, None, 1)
    assert "one side only" in found.reason


def test_the_same_non_finite_elements_agree_and_hide_nothing():
    other_nan = np.array([0xFFC00123], np.uint32).view(np.float32)[0]
    found = compare(f32(NAN, INF, -INF, 1), f32(other_nan, INF, -INF, 1), "exact")
    assert found and found.bits_different == 0
    assert found.note == "the same NaN or Inf on both sides in 3 elements"
    assert compare(f32(NAN, INF, 1), f32(NAN, INF, 2)).max_abs == 1


@pytest.mark.parametrize("values", [f32(0, 0), f32(NAN, NAN), f32()])
def test_blank_tensors_pass_and_tell_nothing(values):
    found = compare(values, values.copy())
    assert found and found.tells_nothing
    assert "tells nothing" in str(found)


@pytest.mark.parametrize("actual", [f32(0, 1e-9), f32(0, -0.0)])
def test_a_zero_norm_fails_unless_the_bits_are_equal(actual):
    found = compare(f32(0, 0), actual)
    assert not found and found.cosine is None
    assert "undefined" in found.reason


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (np.ones((2, 3)), np.ones((3, 2)), "shapes differ: [2,3] against [3,2]"),
        (np.ones(1), np.ones(()), "shapes differ"),
        (np.ones(2, np.int32), np.ones(2, np.int64), "int32 against int64"),
        (np.ones(2, np.float32), np.ones(2, np.int32), "float against int32"),
        (np.ones(2), None, "second side has no value"),
        ([np.ones(2), np.ones(3)], [np.ones(2)], "item 1 is missing from the second"),
        ({"y": np.ones(2)}, {"y": np.ones(2), "z": np.ones(2)}, "item 'z' is missing from the first"),
        ({"y": np.ones(2), "z": f32(1)}, {"z": f32(2), "y": np.ones(2)}, "in item 'z', max abs 1 "),
        ([np.ones(2)], np.ones((1, 2)), "collection"),
        (np.array(["a", "b"]), np.array(["a", "c"], object), "strings differ"),
        (np.array([1 + 1j]), np.array([1 - 1j]), "cosine 0 is below"),
        (np.array([2**62]), np.array([2**62 + 1]), "max abs 1 "),
        (np.array([-(2**63)]), np.array([2**63 - 1]), "max abs 1.84e+19"),
        (np.array([True, False]), np.array([True, True]), "max abs 1 "),
    ],
)
def test_mismatches(a, b, reason):
    assert reason in compare(a, b).reason
    assert compare(a, a, "exact")


def test_floats_of_two_widths_are_compared_by_value():
    assert compare(f32(0.5, -2, NAN), np.array([0.5, -2, NAN], ml_dtypes.bfloat16), "exact")
    assert compare(f32(0.5).astype(">f4"), [0.5], "exact")
    assert compare(f32(0.1, 1), np.array([0.1, 1], np.float16)).bits_different == 1


@pytest.mark.parametrize("scale", [f32(3e38)[0], f32(1e-42)[0], np.float64(1e308), np.float64(1e-320)])
def test_the_cosine_survives_the_ends_of_a_type(scale):
    assert compare(f32(1, 1) * scale, f32(1, 0) * scale).cosine == pytest.approx(0.5**0.5)


def test_a_failure_prints_the_label_the_metrics_and_the_thresholds():
    with pytest.raises(AssertionError) as caught:
        assert_parity(f32(1, 2), f32(1, 2.5), label="encoder")
    assert str(caught.value).splitlines() == [
        "encoder: parity fails: cosine 0.996546 is below 0.9999, and max abs 0.5 is above 0.0001",
        "  metrics: cosine 0.996546, max abs 0.5, max rel 0.25, bits differ in 1 of 2",
        "  largest error: at [1]: 2.0 against 2.5",
        "  tolerance: strict (cosine >= 0.9999, max abs <= 0.0001)",
    ]
    assert assert_parity(f32(1, 2), f32(1, 2)).total == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tolerance": "strikt"}, "did you mean `strict`"),
        ({"max_abs": NAN}, "`max_abs` must be"),
        ({"actual": object()}, "cannot compare"),
        ({"actual": [[1], [1, 2]]}, "cannot compare"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(NanlintError, match=message):
        compare(**{"expected": f32(1), "actual": f32(1)} | arguments)


def test_comparing_makes_no_copy_of_a_large_tensor():
    a, b = np.ones(2**23, np.float32), np.full(2**23, 2, np.float32)
    tracemalloc.start()
    found = compare(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.bits_different == a.size
    assert peak < a.nbytes / 4


@pytest.mark.parametrize(("error", "passes"), [(2**-9, True), (0.03, False)])
def test_fusing_in_half_precision_may_move_a_few_steps_and_no_more(error, passes):
    def fusing(dtype):
        model = model_of(
            f"g (float[2] x) => (float[2] y) {{ h = Cast<to = {dtype}>(x) y = Cast<to = 1>(h) }}"
        )
        return for_fusing(Tolerance("loose", 0.999, 1e-3), narrowest(precisions_of(model)))

    expected = np.float16([3, -1, 0.01, np.inf])
    actual = expected + np.float16([error, 0, 0, 0])
    assert judge(expected, actual, fusing(10)).passed == passes
    assert not judge(expected, actual, fusing(11))
    assert not compare(expected, actual, "loose")


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, bool])
def test_no_cosine_excuses_a_wrong_integer(dtype):
    expected = np.full(100_000, 100).astype(dtype)
    actual = expected.copy()
    actual[7] = 0 if dtype is bool else 101
    found = compare(expected, actual, "quantized")
    assert found.cosine > 0.9999
    assert found.reason == f"1 of 100,000 {'booleans' if dtype is bool else 'integers'} differ"
    assert compare(expected, actual, "quantized", max_abs=1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_the_gap_is_the_relative_distance(dtype):
    generator = np.random.default_rng(0)
    a, b = (generator.uniform(-50, 200, 40_000).astype(dtype) for _ in range(2))
    x, y = a.astype(np.float64), b.astype(np.float64)
    expected = np.linalg.norm(x - y) / max(np.linalg.norm(x), np.linalg.norm(y))
    assert gap_between(a, b).size == compare(a, b).gap.size == pytest.approx(expected)


@pytest.mark.parametrize(("mask", "is_broken"), [(-3e38, False), (-65504, True), (-INF, True)])
def test_masked_scores_do_not_drown_the_gap(mask, is_broken):
    found = gap_between(f32(3, 4, -3e38), f32(3, 3, mask))
    assert (found.size, found.is_broken) == (pytest.approx(0.2), is_broken)

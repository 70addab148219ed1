"""Casts that lose digits. In onnxruntime each flagged cast changes a value, and each exact one does not."""

import re

import numpy as np
import pytest
from support.files import HEALTHY_MODELS, model_path
from support.linting import check, complete, fixed, lint
from support.running import by_onnxruntime, by_reference

from nanlint_server.ir.source import apply_edits

RULE = "precision-loss"


def graph(inputs, body, constants=""):
    statements = "\n".join(statement.strip() for statement in body.split(";"))
    return complete(f"g ({inputs}) => (double[] y) <{constants}> {{\n{statements}\n}}")


def found(text, **settings):
    findings = lint(text, **settings).findings
    assert not [f.message for f in findings if f.severity == "error" and "non-finite" not in f.rule]
    return [finding for finding in findings if finding.rule == RULE]


def messages(text, **settings):
    return [finding.message for finding in found(text, **settings)]


def cast_to(dtype, name="n"):
    return f"y0 = Cast<to = {dtype}>({name}); y = Cast<to = 11>(y0)"


@pytest.mark.parametrize(
    ("dtype", "name", "exact"),
    [
        (10, "float16", 2048),
        (16, "bfloat16", 256),
        (1, "float", 2**24),
        (17, "float8e4m3fn", 16),
        (19, "float8e5m2", 8),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_limit_of_each_type_is_where_integers_start_to_change(dtype, name, exact, sign):
    text = graph("int64[N] n", cast_to(dtype))
    n = sign * np.arange(exact - 8, exact + 2)
    (y,) = by_onnxruntime(text, {"n": n})
    assert (y == n).tolist() == [True] * 9 + [False]
    assert not found(text, ranges={"n": sorted((0, sign * exact))})
    low, high = sorted((0, int(n[-1])))
    assert messages(text, ranges={"n": (low, high)}) == [
        f"{name} holds every integer only up to {exact}, so {n[-1]} becomes {int(y[-1])}: "
        f"`n` runs from {low} to {high}"
    ]


CONSTANTS = (
    "int64 zero = {0}, int64 one = {1}, int64 many = {8192}, int64 few = {2048}, int64[1] first = {0}, "
    "float start = {0}, float stop = {8192}, float step = {1}, float part = {0.3}"
)
POSITIONS = "p = Range(zero, many, one); "
COMPUTED = {
    "a fixed range": "n = Range(zero, many, one)",
    "through float32": POSITIONS + "n = Cast<to = 1>(p)",
    "through double and a move": POSITIONS
    + "d = Cast<to = 11>(p); f = Cast<to = 1>(d); n = Unsqueeze(f, first)",
    "with an offset in floats": POSITIONS + "f = Cast<to = 1>(p); n = Add(f, step)",
    "a range of floats": "n = Range(start, stop, step)",
    "a fixed size": "s = Shape(x); k = Gather(s, one); n = Range(zero, k, one)",
    "a running count": "b = Greater(x, start); i = Cast<to = 7>(b); n = CumSum(i, one)",
    "a class": "n = ArgMax<axis = 1>(x)",
    "the best classes": "k = Unsqueeze(few, first); v, n = TopK(x, k)",
    "the places that are set": "r = ReduceMax<keepdims = 0>(x, first); n = NonZero(r)",
    "a clamp": "n = Clip(ids, zero, many)",
    "a remainder": "n = Mod(ids, many)",
    "a size with a ceiling": "s = Size(ids); k = Min(s, many); n = Range(zero, k, one)",
    "a share of a constant": "s = Sigmoid(x); m = Mul(s, stop); n = Cast<to = 7>(m)",
    "a branch": "n = If(c) <then_branch = t () => (int64[] a) { a = Range(zero, many, one) }, "
    "else_branch = e () => (int64[] b) { b = Range(zero, few, one) }>",
}
INPUTS = "float[batch,4100] x, int64[seq] ids, bool c"
FEEDS = {"x": np.linspace(0.1, 1, 4100, dtype=np.float32)[None], "ids": np.arange(5000), "c": np.array(True)}


@pytest.mark.parametrize("name", COMPUTED)
def test_a_computed_range_counts(name):
    half, exact = (graph(INPUTS, f"{COMPUTED[name]}; {cast_to(dtype)}", CONSTANTS) for dtype in (10, 11))
    assert not np.array_equal(*(by_onnxruntime(text, FEEDS)[0] for text in (half, exact)))
    (finding,) = found(half)
    assert finding.value == "y0" and "every integer only up to 2048" in finding.message
    assert not found(exact)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        *((f"{dtype}[N] n", "k = Identity(n)") for dtype in ("int64", "int32", "uint32", "int16", "uint16")),
        ("uint16[N] x", "n = Cast<to = 7>(x)"),
        ("int16[N] x", "i = Cast<to = 7>(x); a = Abs(i); n = Add(a, one)"),
        ("uint8[N] x", "i = Cast<to = 7>(x); n = Mul(i, few)"),
        ("uint8[N,100] x", "i = Cast<to = 7>(x); n = ReduceSum(i)"),
        ("int32[N] x", "i = Cast<to = 7>(x); n = Div(i, many)"),
        ("float16[N] x", "n = Cast<to = 7>(x)"),
        ("uint8[2,64] x", "t = Transpose(x); n = MatMulInteger(x, t)"),
        ("float[N] x", "n = Size(x)"),
        ("float[N] x", "s = Size(x); n = Range(zero, s, one)"),
        ("float[N] x", "s = Size(x); h = Div(s, many); k = Div(h, many); n = Range(zero, k, one)"),
        ("float[N] x", "s = Size(x); i = Cast<to = 6>(s); k = Cast<to = 7>(i); n = Range(zero, k, one)"),
        ("float[N] x", "n = ArgMax(x)"),
        ("float[N] x", "a = ArgMax(x); h = Div(a, many); n = Div(h, many)"),
        ("float[N] x", "n = NonZero(x)"),
        ("float[N] x", "p = NonZero(x); h = Div(p, many); n = Div(h, many)"),
        ("float[3,8400] x", "p = NonZero(x); n = Gather(p, zero)"),
        ("float[8400,N] x", "k = Unsqueeze(one, first); v, n = TopK(x, k)"),
        ("float[8400,200] x", "k = Unsqueeze(one, first); v, n = TopK(x, k)"),
        ("bool[N] x", "i = Cast<to = 7>(x); n = CumSum(i, zero)"),
        ("bool[N] x", "i = Cast<to = 6>(x); n = ReduceSum(i)"),
    ],
)
def test_the_range_of_a_type_or_of_a_size_does_not_count(inputs, body):
    for dtype in (10, 16):
        assert not found(graph(inputs, f"{body}; {cast_to(dtype)}", CONSTANTS))


def test_the_whole_range_of_a_small_type_counts_once_it_is_declared():
    assert found(graph("uint16[N] n", cast_to(10)), ranges={"n": (0, 65535)})


def test_an_end_that_is_not_declared_is_not_named():
    (message,) = messages(graph("int64[N] x", f"n = Min(x, many); {cast_to(10)}", CONSTANTS))
    assert message.endswith(": `n` goes up to 8192")


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([4096, -10000, 2048], 10), ([4096, 4097], 10), ([-10000], 16), ([10**9], 1), ([10**9 + 1], 1),
        ([2**53 + 1], 11), ([2**53 + 2], 11),
    ],
)  # fmt: skip
def test_a_constant_counts_only_if_an_element_changes(values, dtype):
    text = graph("", cast_to(dtype), f"int64[{len(values)}] n = {{{', '.join(map(str, values))}}}")
    assert bool(found(text)) == (list(map(int, by_onnxruntime(text, {})[0])) != values)


@pytest.mark.parametrize(("fill", "count"), [(-10000, 0), (-10001, 1)])
@pytest.mark.parametrize(
    "body", ["n = Where(c, zero, k)", "i = Cast<to = 7>(c); j = Sub(one, i); n = Mul(j, k)"]
)
def test_a_mask_of_integers_counts_only_if_its_fill_changes(body, fill, count):
    text = graph("bool[2] c", f"{body}; {cast_to(10)}", f"{CONSTANTS}, int64 k = {{{fill}}}")
    assert (by_onnxruntime(text, {"c": np.array([True, False])})[0][1] != fill) == count == len(found(text))


def test_an_integer_that_only_becomes_inf_is_left_to_the_rule_for_that():
    check("""g () => (float16 y) <int64 n = {70000}> {
      y = Cast<to = 10>(n)  # expect: non-finite-fold
    }""")


def test_fractions_are_not_integers():
    for body in ("n = Range(start, stop, part)", POSITIONS + "f = Cast<to = 1>(p); n = Mean(f, step)"):
        text = complete(
            f"g () => (float16[] y) <{CONSTANTS}> {{ {body.replace(';', '')} y = Cast<to = 10>(n) }}"
        )
        assert not found(text)


def test_positions_that_an_exporter_folded_into_floats():
    def text(values):
        return complete(f"g () => (float16[4] y) <float[4] n = {{{values}}}> {{ y = Cast<to = 10>(n) }}")

    assert found(text("2047, 2048, 2049, 2050")) and not found(text("0, 0, -10001, 50001"))


def test_only_the_first_cast_that_rounds_is_blamed():
    text = complete("g (int64[N] n) => (float16[N] y) { f = Cast<to = 1>(n) y = Cast<to = 10>(f) }")
    assert [finding.value for finding in found(text, ranges={"n": (0, 8191)})] == ["y"]
    assert [finding.value for finding in found(text, ranges={"n": (0, 2e9)})] == ["f"]
    assert [finding.value for finding in found(text, ranges={"n": (0, 8191)}, precision="f16")] == ["f"]


def test_float32_counts_as_the_declared_precision_unless_it_is_kept():
    text = complete("g (int64[N] n, float[1] like) => (float[N] y) {\n f = CastLike(n, like)\n y = Cos(f) }")
    ranges = {"n": (0, 1000)}
    assert not found(text, ranges=ranges) and not found(text, ranges=ranges, precision="f16")
    assert "bfloat16 holds" in messages(text, ranges=ranges, precision="bf16")[0]
    assert not found(text.replace("like)\n", "like)  # nanlint: keep\n"), ranges=ranges, precision="bf16")


def test_a_range_is_followed_into_a_function_and_a_loop():
    check("""# nanlint: range ids 0 8191
        <ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g (int64[N] ids, uint16[N] raw, bool c) => (float16[N] y, float16[N] z, float16[?,N] w) {
          y = local.first(ids)
          wide = Cast<to = 7>(raw)
          z = local.second(wide)
          rounds = Constant<value_int = 2>()
          w = Loop(rounds, c) <body = b (int64 i, bool on) => (bool next, float16[N] row) {
            next = Identity(on)
            row = Cast<to = 10>(ids)  # expect: precision-loss
          }>
        }
        <domain: "local", opset_import: ["" : 21]>
        first (n) => (h) {
          h = Cast<to = 10>(n)  # expect: precision-loss
        }
        <domain: "local", opset_import: ["" : 21]>
        second (n) => (h) { h = Cast<to = 10>(n) }""")


PAIR_CONSTANTS = "int64[1] first = {0}, int64[2] some = {1, 0}, float zero = {0}, float one = {1}"
PAIRS = {
    "float16": "h = Cast<to = 10>(x); w = Cast<to = 1>(h)",
    "bfloat16": "h = Cast<to = 16>(x); w = Cast<to = 1>(h)",
    "float8": "h = Cast<to = 17>(x); w = Cast<to = 1>(h)",
    "to double": "h = Cast<to = 10>(x); w = Cast<to = 11>(h)",
    "from double": "d = Cast<to = 11>(x); s = Sqrt(d); h = Cast<to = 1>(s); w = Cast<to = 11>(h)",
    "between halves": "a = Cast<to = 10>(x); s = Sqrt(a); h = Cast<to = 16>(s); w = Cast<to = 10>(h)",
    "like": "k = Cast<to = 10>(one); h = CastLike(x, k); w = CastLike(h, x)",
    "moved": "h = Cast<to = 10>(x); u = Unsqueeze(h, first); t = Transpose(u); w = Cast<to = 1>(t)",
    "picked": "h = Cast<to = 10>(x); g = Gather(h, some); w = Cast<to = 1>(g)",
    "split": "h = Cast<to = 10>(x); a, b = Split<num_outputs = 2>(h); c = Cast<to = 1>(a); "
    "d = Cast<to = 1>(b); w = Add(c, d)",
    "its size is read": "h = Cast<to = 10>(x); s = Shape(h); v = Cast<to = 1>(h); w = Reshape(v, s)",
    "in a branch": "h = Cast<to = 10>(x); c = Less(zero, one); w = If(c) <then_branch = t () => (float[] a) "
    "{ a = Cast<to = 1>(h) }, else_branch = e () => (float[] b) { b = Identity(x) }>",
}
X = {"x": np.array([0.1, 1.2345678, 300.001, 7.77], np.float32)}


@pytest.mark.parametrize("name", PAIRS)
def test_a_pair_of_casts_is_reported_on_the_first(name):
    (finding,) = found(graph("float[4] x", f"{PAIRS[name]}; y = Cast<to = 11>(w)", PAIR_CONSTANTS))
    assert finding.value == "h" and "significant bits" in finding.message


def after_fix(text, **settings):
    report = lint(text, **settings)
    (finding,) = [each for each in report.findings if each.rule == RULE]
    after = apply_edits(text, report.edits(finding.fixes[0]))
    assert not found(after, **settings)
    return after


@pytest.mark.parametrize("name", sorted(PAIRS.keys() - {"between halves"}))
def test_without_its_pair_a_graph_gives_what_it_would_have_with_no_narrow_type(name):
    text = graph("float[4] x", f"{PAIRS[name]}; y = Cast<to = 11>(w)", PAIR_CONSTANTS)
    wide = re.sub(r"\b([hk]) = Cast<to = \d+>", r"\1 = Cast<to = 11>", text)
    bad, mended, meant = (by_onnxruntime(each, X)[0] for each in (text, after_fix(text), wide))
    assert np.array_equal(mended, meant) and not np.array_equal(bad, meant)


@pytest.mark.parametrize("name", COMPUTED)
def test_fixed_positions_give_the_right_angles(name):
    half, exact = (
        graph(
            INPUTS,
            f"{COMPUTED[name]}; h = Cast<to = {dtype}>(n); co = Cos(h); y = Cast<to = 11>(co)",
            CONSTANTS,
        )
        for dtype in (10, 1)
    )
    # On the CPU, onnxruntime runs a half `Cos` in float32 and drops the casts before it.
    bad, mended, meant = (by_reference(each, FEEDS)[0] for each in (half, after_fix(half), exact))
    assert np.abs(mended - meant).max() < 1e-3 and np.abs(bad - meant).max() > 0.1


def test_at_a_declared_precision_the_fix_is_a_comment():
    text = complete("g (int64[N] n) => (float[N] y) {\n f = Cast<to = 1>(n)\n y = Cos(f)\n}")
    after = after_fix(text, ranges={"n": (0, 8191)}, precision="f16")
    assert re.sub(r"\s*# nanlint: keep", "", after) == text != after


def test_there_is_no_fix_for_a_half_output_or_for_float32():
    for dtype, name, most in ((10, "float16", 8191), (1, "float", 2e9)):
        report = lint(
            f"g (int64[N] n) => ({name}[N] y) {{ y = Cast<to = {dtype}>(n) }}", ranges={"n": (0, most)}
        )
        (finding,) = report.findings
        assert finding.hint and not any(map(report.edits, finding.fixes))


def test_rlx_casts_count_but_not_those_that_a_statement_is_lowered_with():
    report = check("""graph @g {
      %0 = {"Input":{"name":"x"}} : [4] f32
      // expect-next: precision-loss
      %1 = {"Cast":{"to":"F16"}}(%0) : [4] f16
      %2 = {"Cast":{"to":"F32"}}(%1) : [4] f32
      %3 = "Fma"(%2, %2, %2) : [4] f32
      %4 = "Fma"(%3, %2, %2) : [4] f32
      return %4
    }""")
    assert "F16" not in fixed(report, report.findings[0])


def test_a_pair_that_can_overflow_says_so():
    text = graph("float[4] x", "s = Mul(x, x); h = Cast<to = 10>(s); y = Cast<to = 11>(h)")
    assert np.isinf(by_onnxruntime(text, X)[0]).any()
    pair = "`s` is narrowed to float16 only to be widened again as `y`"
    assert messages(text, ranges={"x": (-301, 301)}) == [
        f"a cast and its reverse can overflow: {pair}; its size can reach 90601, and float16 ends at 65504"
    ]
    assert messages(text) == [
        f"a cast and its reverse can lose precision: {pair}, which keeps 11 of its 24 significant bits"
    ]


@pytest.mark.parametrize(
    ("body", "is_exact"),
    [
        ("v = Cast<to = 1>(a)", True),
        ("f = Cast<to = 1>(a); u = Unsqueeze(f, first); v = Where(m, u, zero)", True),
        ("f = Cast<to = 1>(a); v = Pad(f, some)", True),
        ("f = Cast<to = 1>(a); v = Where(m, f, x)", False),
        ("f = Cast<to = 1>(a); v = Mul(f, f)", False),
        ("f = Cast<to = 1>(a); t = Transpose(f); v = Neg(t)", True),
        ("f = Cast<to = 1>(a); v = Relu(f)", True),
        ("f = Cast<to = 1>(a); b = Abs(f); c = Ceil(b); v = Max(c, f)", True),
        ("f = Cast<to = 1>(a); c = Clip(f, zero); v = ReduceMin(c)", True),
        ("f = Cast<to = 1>(a); k = Constant<value_float = 0.3>(); v = Clip(f, k)", False),
        ("f = Cast<to = 1>(a); n = Neg(x); v = Min(f, n)", False),
        ("f = Cast<to = 1>(a); v = ReduceMean(f)", False),
        ("v = Cast<to = 1>(m)", True),
        ("f = Cast<to = 1>(m); i = Sub(one, f); k = Constant<value_float = -10000.0>(); v = Mul(i, k)", True),
        (
            "f = Cast<to = 1>(m); i = Sub(one, f); k = Constant<value_float = -10001.0>(); v = Mul(i, k)",
            False,
        ),
        ("k = Constant<value_float = -inf>(); v = Where(m, zero, k)", True),
        ("b = Cast<to = 2>(m); i = Add(b, b); v = Cast<to = 1>(i)", True),
        ("v = Constant<value_floats = [0.5, 2.0]>()", True),
        ("v = Constant<value_floats = [0.5, 0.1]>()", False),
    ],
)
def test_a_pair_is_silent_where_it_is_exact(body, is_exact):
    feeds = {**X, "a": X["x"].astype(np.float16), "m": np.array([True, False, True, False])}
    inputs = "float[4] x, float16[4] a, bool[4] m"
    pair, plain = (graph(inputs, f"{body}; {cast_to(dtype, 'v')}", PAIR_CONSTANTS) for dtype in (10, 11))
    assert np.array_equal(by_reference(pair, feeds)[0], by_reference(plain, feeds)[0]) == is_exact
    assert len(found(pair)) != is_exact


@pytest.mark.parametrize(
    "use",
    [
        "z = Relu(h)",
        "z = Identity(h)",
        "t = Transpose(h) z = Neg(t)",
        "z = Concat<axis = 0>(a, h)",
        "z = If(c) <then_branch = t () => (float16[] p) { p = Neg(h) }, "
        "else_branch = e () => (float16[] q) { q = Neg(a) }>",
    ],
)
def test_a_narrow_value_with_a_use_of_its_own_is_no_pair(use):
    check(f"""g (float[4] x, float16[4] a, bool c) => (float[4] y, float16[] z) {{
      h = Cast<to = 10>(x)
      y = Cast<to = 1>(h)
      {use}
    }}""")


def test_a_narrow_value_with_a_use_of_its_own_counts_where_it_can_overflow():
    text = complete("""g (float[4] x) => (float[4] y, float16[4] z) {
      s = Mul(x, x)
      h = Cast<to = 10>(s)
      y = Cast<to = 1>(h)
      z = Tanh(h)
    }""")
    ranges = {"x": (-301, 301)}
    assert not found(text) and not found(text, ranges={"x": (-200, 200)})
    assert messages(text, ranges=ranges) == [
        "a cast and its reverse can overflow: `s` is narrowed to float16 and widened again as `y`; "
        "its size can reach 90601, and float16 ends at 65504"
    ]
    (bad, own), (mended, kept) = (by_reference(each, X) for each in (text, after_fix(text, ranges=ranges)))
    assert np.isinf(bad).any() and np.array_equal(mended, X["x"] ** 2) and np.array_equal(own, kept)


@pytest.mark.parametrize("narrow", ["h = local.narrow(x)", "h = Cast<to = 10>(x)"])
@pytest.mark.parametrize("widen", ["y = local.widen(h)", "k = local.move(h) y = Cast<to = 1>(k)"])
def test_a_pair_is_followed_across_functions(narrow, widen):
    def text(more=""):
        return f"""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g (float[4] x) => (float[4] y) {{ {narrow} {widen} {more} }}
        <domain: "local", opset_import: ["" : 21]> narrow (x) => (h) {{ h = Cast<to = 10>(x) }}
        <domain: "local", opset_import: ["" : 21]> move (h) => (k) {{ k = Transpose(h) }}
        <domain: "local", opset_import: ["" : 21]> use (h) => (k) {{ k = Tanh(h) }}
        <domain: "local", opset_import: ["" : 21]> widen (h) => (y) {{ y = Cast<to = 1>(h) }}"""

    assert not np.array_equal(by_reference(text(), X)[0], X["x"])
    (finding,) = found(text())
    assert finding.value == "h" and not finding.fixes
    assert not found(text("z = local.use(h)"))


def test_a_pair_that_gives_inf_is_left_to_the_rule_for_that():
    check("""g () => (float y) <float lowest = {-3e38}> {
      h = Cast<to = 10>(lowest)  # expect: non-finite-fold
      y = Cast<to = 1>(h)
    }""")


@pytest.mark.parametrize("name", HEALTHY_MODELS)
def test_healthy_models_lose_nothing_at_half_precision_either(name):
    findings = lint(model_path(name).read_text(), precision="f16").findings
    assert not [f.message for f in findings if f.rule in (RULE, "degenerate-quantizer", "softmax-spans-axes")]

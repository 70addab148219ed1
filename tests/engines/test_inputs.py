"""Made-up inputs, given inputs and stand-in weights."""

import ml_dtypes
import numpy as np
import pytest
from support.files import HEALTHY_MODELS, model_path
from support.running import model_of

from nanlint_server.engines.inputs import input_sets
from nanlint_server.engines.npz import load_npz, save_npz
from nanlint_server.engines.options import InputOptions
from nanlint_server.engines.registry import get_engine
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import read_source

PAIR = "g (float[n,4] x, int64[n] k) => (y, z) { y = Relu(x) z = Neg(k) }"
X, K = np.zeros((2, 4), np.float32), np.zeros(2, np.int64)


def prepared(model, **options):
    stand_ins = StandIns(options.get("seed", 0))
    model = stand_ins.supply(model_of(model) if isinstance(model, str) else model)
    return model, input_sets([model], InputOptions(**options), stand_ins)[0]


def outputs(model, **options):
    model, inputs = prepared(model, **options)
    return get_engine("numpy").run(model, inputs.feeds)


def test_open_dims_get_distinct_sizes_above_one():
    _, inputs = prepared("g (float[a,b,2,c] x, float[d,5] w) => (y) { y = Relu(x) }", dims={"c": 7})
    assert inputs.dims["c"] == 7
    assert len({*inputs.dims.values(), 1, 2, 5}) == 7


@pytest.mark.parametrize(
    "body",
    [
        'g (float[n,3,h,w] x) => (y) <float[4,3,16,16] k = ["location": "absent"]> { y = Conv(x, k) }',
        "g (float[?,4] a, float[?,4] b) => (y) { y = Add(a, b) }",
        "g (float[n,4] a, float[m,4] b) => (y) { y = Add(a, b) }",
        "g (float[n,4] a) => (y) <int64[2] s = {2, 2}> { y = Reshape(a, s) }",
        """g (float[2,p] a, float[2,s] b, float[2,"p + s"] c) => (y)
           { j = Concat <axis = 1> (a, b) y = Add(j, c) }""",
    ],
)
def test_sizes_are_found_that_the_graph_runs_with(body):
    assert outputs(body)[0].size > 1


def test_the_seed_decides_the_values():
    first, again, other = (prepared(PAIR, seed=seed)[1].feeds["x"].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("dtype", ["float", "float16", "bfloat16", "double", "int32", "uint8"])
@pytest.mark.parametrize("ends", [(0.1, 2.3), (-np.inf, 1.7), (0.7, np.inf), (-1e300, 1e300)])
def test_values_stay_inside_declared_ranges(dtype, ends):
    _, inputs = prepared(f"g ({dtype}[500] x) => (y) {{ y = Identity(x) }}", ranges={"x": ends})
    (spec,) = inputs.specs
    values = np.array([*inputs.feeds["x"], spec.low, spec.high], np.float64)
    assert np.isfinite(values).all()
    assert ends[0] <= values.min() <= values.max() <= ends[1]


def test_indices_cover_their_table_and_stay_inside_it():
    body = """g (int64[400] ids, float[3,7] x) => (y) <int64 two = {2}> {
        table = Transpose(x)  shifted = Add(ids, two)  y = local.Look(table, shifted) }
        <domain: "local", opset_import: ["" : 20]> Look (t, i) => (r) { r = Gather(t, i) }"""
    assert set(prepared(body)[1].feeds["ids"].tolist()) == {0, 1, 2, 3, 4}


def test_a_mask_has_padding_and_no_empty_row():
    mask = prepared("g (int64[50,2] attention_mask) => (y) { y = Neg(attention_mask) }")[1].feeds[
        "attention_mask"
    ]
    assert set(mask.ravel().tolist()) == {0, 1}
    assert mask.any(1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"x": X}}, "lack `k`"),
        ({"inputs": {"x": X, "k": K, "xx": X}}, "unknown input `xx`"),
        ({"inputs": {"x": X[:, :3], "k": K}}, r"`x` has shape \[2,3\], but the graph declares \[n,4\]"),
        ({"inputs": {"x": X, "k": K[:1]}}, "the dim `n` is"),
        ({"inputs": {"x": X, "k": K}, "dims": {"n": 3}}, "3 in `--dim`"),
        ({"inputs": {"x": X, "k": K + 0.5}}, "`k` holds double values, but the graph declares int64"),
        ({"inputs": {"x": np.full((2, 4), 1e300), "k": K}}, "do not fit"),
        ({"inputs": {"x": X.astype(str), "k": K}}, "holds string values"),
        ({"dims": {"m": 3}}, "unknown dim `m`"),
        ({"dims": {"n": 10**12}}, "memory limit"),
        ({"ranges": {"q": (0, 1)}}, "unknown input `q`"),
        ({"ranges": {"k": (0.2, 0.8)}}, "holds no int64 value"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(options, message):
    with pytest.raises(NanlintError, match=message):
        prepared(PAIR, **options)


def test_given_values_take_their_declared_types():
    _, inputs = prepared(PAIR, inputs={"x": np.ones((2, 4), ">f8"), "k": np.array([1, 2], np.int32)})
    assert (inputs.feeds["x"].dtype, inputs.feeds["k"].dtype, inputs.dims) == (np.float32, np.int64, {"n": 2})


def test_npz_files_hold_any_name_and_numpy_reads_them(tmp_path):
    arrays = {"file": X, "a/b:0": K, "half": np.array([1.5], ml_dtypes.bfloat16)}
    save_npz(tmp_path / "witness", arrays)
    with np.load(tmp_path / "witness") as theirs:
        for loaded in (theirs, load_npz(tmp_path / "witness")):
            assert {name: loaded[name].tolist() for name in loaded} == {
                n: a.tolist() for n, a in arrays.items()
            }


def test_bad_npz_files_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    np.save(tmp_path / "one.npy", X)
    for name, message in [
        ("objects.npz", "pickled"),
        ("one.npy", "not a .npz file"),
        ("absent", "cannot read"),
    ]:
        with pytest.raises(NanlintError, match=message):
            load_npz(tmp_path / name)


def test_stand_ins_are_shared_by_name_across_widths():
    stand_ins = StandIns()
    body = 'g (T[1,64] x) => (y) <T[64,8] w = ["location": "absent"]> { y = MatMul(x, w) }'
    single, half = (
        stand_ins.supply(model_of(body.replace("T[", f"{dtype}["))).graph.initializers["w"].array()
        for dtype in ("float", "float16")
    )
    assert half.tolist() == single.astype(np.float16).tolist()
    assert stand_ins.names == ["w"]


def test_real_weights_are_used_where_present():
    stand_ins = StandIns()
    model = model_of('g () => (w) <float[2,4] w = ["location": "there"]> { }')
    assert stand_ins.supply(model, lambda _: X).graph.initializers["w"].array() is X
    assert stand_ins.names == []


def test_a_stand_in_variance_is_positive():
    stored = ", ".join(f'float[64] {name} = ["location": "absent"]' for name in ("s", "b", "m", "v", "w"))
    body = f"""g (float[2,64] x) => (y, z) <{stored}, float eps = {{1e-5}}> {{
        y = BatchNormalization(x, s, b, m, v)  guarded = Add(w, eps)
        root = Sqrt(guarded)  z = Div(x, root) }}"""
    assert all(np.isfinite(result).all() for result in outputs(body))


@pytest.mark.parametrize("name", HEALTHY_MODELS)
def test_stand_ins_keep_a_healthy_model_finite(name):
    for result in outputs(read_source(model_path(name)).parse().models[0]):
        assert np.isfinite(result).all()
        assert result.astype(np.float64).std() > 0

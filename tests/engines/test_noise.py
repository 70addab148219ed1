"""Random ops draw the same numbers on every engine, and in two graphs that `same_noise` has seeded."""

import numpy as np
import pytest
from support.running import by_reference, model_of, with_header

from nanlint_server.engines.base import finish
from nanlint_server.engines.noise import same_noise
from nanlint_server.engines.registry import ENGINES, get_engine
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir.graph import graphs_of
from nanlint_server.transforms import TRANSFORMS, apply

FEEDS = {"x": np.linspace(0.1, 0.9, 64, dtype="f").reshape(2, 32)}
DRAWS = [
    "RandomNormalLike(x)",
    "RandomUniformLike<seed = 3.0>(x)",
    "RandomNormal<shape = [2, 32]>()",
    "RandomUniform<shape = [2, 32]>()",
    "Bernoulli(x)",
    "Dropout(x, half, yes)",
    'Dropout<seed = 3>(x, "", yes)',
]
LOOP = """y = Loop<body = b (int64 i, bool go) => (bool on, float[2,32] row) {{
    on = Identity(go)
    row = If<then_branch = t () => (float[2,32] a) {{ {0} = {1} a = Add({0}, x) }},
             else_branch = e () => (float[2,32] b) {{ b = Neg(x) }}>(go) }}>(three, yes)"""
FUNCTION = '<domain: "local", opset_import: ["" : 20]> F (v) => (w) { w = RandomNormalLike(v) }'


def text_of(body, functions=""):
    stored = "<float half = {0.5}, bool yes = {1}, bool no = {0}, int64 three = {3}>"
    return f"g (float[2,32] x) => (y) {stored} {{ {body} }} {functions}"


def graph(body, functions=""):
    return model_of(text_of(body, functions))


def output(model, engine="numpy"):
    return get_engine(engine).run(model, FEEDS)[0]


def agree(first, second):
    return np.array_equal(*map(output, same_noise(first, second)))


@pytest.mark.parametrize("draw", [*DRAWS, "Multinomial<sample_size = 9>(x)"])
def test_every_engine_draws_the_same(draw):
    model = graph(f"n = Neg(x) r = {draw} f = Cast<to = 1>(r) top = ReduceMax(n) y = Add(f, top)")
    expected = output(model)
    assert expected.std() > 0
    for name in (*ENGINES, "onnxruntime:cpu"):
        np.testing.assert_array_equal(output(model, name), expected, strict=True)
    np.testing.assert_array_equal(finish(get_engine("onnxruntime").trace(model, FEEDS))[0], expected)


@pytest.mark.parametrize("draw", DRAWS)
def test_each_round_draws_anew_and_alike_on_both_sides(draw):
    first, second = same_noise(graph(LOOP.format("r", draw)), graph(LOOP.format("other", draw)))
    expected = output(first)
    assert len(np.unique(expected, axis=0)) == 3
    for name in ENGINES:
        np.testing.assert_array_equal(output(second, name), expected, strict=True)
    np.testing.assert_array_equal(finish(get_engine("onnxruntime").trace(second, FEEDS))[0], expected)


def test_dropout_in_training_is_onnxs():
    text = text_of("y = Dropout<seed = 7>(x, half, yes)")
    np.testing.assert_array_equal(output(model_of(text)), by_reference(with_header(text), FEEDS)[0])


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("draw", ["RandomNormalLike<dtype = 1>(x)", "Dropout(x, half, yes)"])
def test_the_noise_survives_a_transform(draw, transform):
    model = model_of(text_of(f"r = {draw} y = Add(x, r)").replace("(y)", "(float[2,32] y)"))
    first, second = same_noise(model, model)
    assert first is second
    np.testing.assert_allclose(output(apply(transform, second).model), output(first), atol=0.05)


def test_ops_pair_by_order_unless_names_show_a_move():
    def two(a, b, result):
        return graph(f"{a} = RandomNormalLike(x) {b} = RandomNormalLike(x) y = Sub({result})")

    assert output(same_noise(*[two("a", "b", "a, b")] * 2)[0]).all()
    assert agree(two("a", "b", "a, b"), two("b", "c", "b, c"))
    assert agree(two("a", "b", "a, b"), two("b", "a", "a, b"))
    assert agree(two("a", "b", "b, x"), graph("b = RandomNormalLike(x) y = Sub(b, x)"))


@pytest.mark.parametrize("switch", ["", ", half, no", ", half, off"])
def test_dropout_at_rest_is_no_random_op(switch):
    rest = f"off = Constant<value = bool {{0}}>() d = Dropout(x{switch})"
    assert agree(graph(f"{rest} y = RandomNormalLike(d)"), graph("r = RandomNormalLike(x) y = Identity(r)"))
    first, second = graph(f"{rest} y = Neg(d)"), graph("y = Neg(x)")
    assert same_noise(first, second) == (first, second)


def test_stated_seeds_stay():
    one, two, none = (
        graph(f"y = RandomNormalLike{seed}(x)") for seed in ("<seed = 1.0>", "<seed = 2.0>", "")
    )
    assert same_noise(one, two) == (one, two)
    assert not agree(one, two)
    for pair in ((one, none), (none, one)):
        for model in same_noise(*pair):
            np.testing.assert_array_equal(output(model), output(one))


def test_each_call_of_a_function_draws_its_own():
    calls = graph("a = local.F(x) b = local.F(x) y = Sub(a, b)", FUNCTION)
    first, second = same_noise(calls, graph("p = RandomNormalLike(x) q = RandomNormalLike(x) y = Sub(p, q)"))
    assert output(first).all()
    np.testing.assert_array_equal(output(first, "onnxruntime"), output(second))


def test_nodes_keep_their_places():
    def places(model):
        return [(placed.base, placed.graph.nodes.starts) for placed in graphs_of(model)]

    (model,) = ONNX_TEXT.parse(with_header(text_of(LOOP.format("r", DRAWS[0])))).models
    seeded, _ = same_noise(model, model)
    assert seeded is not model
    assert places(seeded) == places(model)
    assert all(starts for _, starts in places(seeded))

"""The proof can fail. Inputs driven towards a bound catch a slightly wrong one, and random ones do not."""

import numpy as np
import pytest
from proof.norms import SPELT, at_random, driven, norm_and_product
from support.holding import Proven, breach, graph, on_runtime

from nanlint_server.facts.envelopes import ZEROS
from nanlint_server.ops.common import attention_envelopes, product_envelopes, row_envelopes

MISTAKES = {
    "a radius 10% short": lambda ball: ball._replace(radius=ball.radius * 0.9),
    "the mean gain for each channel's": lambda ball: ball._replace(
        gain=np.full_like(ball.gain, ball.gain.mean())
    ),
    "no bias": lambda ball: ball._replace(shift=ZEROS.along(-1, ball.gain.size).reshaped(ball.gain.shape)),
    "no gain": lambda ball: ball._replace(gain=np.ones_like(ball.gain)),
}


@pytest.mark.parametrize("spelling", ["Pow and Div", "LayerNormalization"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_bound_on_a_product_is_caught_by_driven_inputs_alone(mistake, spelling, monkeypatch):
    # Gains near 1, as trained ones are, so that leaving them out is a slight mistake.
    model, stored = norm_and_product(SPELT[spelling], gains=(1, 1.4))
    run, right = on_runtime(model), product_envelopes.through_weights
    aimed, sampled = run(driven(stored))["y"], run(at_random(50))["y"]
    assert breach(Proven(model)["y"], aimed) is None
    monkeypatch.setattr(
        product_envelopes, "through_weights", lambda x, ball, *rest: right(x, MISTAKES[mistake](ball), *rest)
    )
    wrong = Proven(model)["y"]
    assert breach(wrong, sampled) is None
    assert "is outside" in breach(wrong, aimed)


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (
            "t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)",
            row_envelopes,
        ),
        ("y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v)", attention_envelopes),
    ],
    ids=["spelt", "fused"],
)
def test_a_wrong_bound_on_attention_is_caught_by_driven_inputs_alone(body, rule, monkeypatch):
    model = graph(body, "float[1,32,8] q, float[1,32,8] k, float[1,32,8] v")
    run, generator, ranges = on_runtime(model), np.random.default_rng(0), dict.fromkeys("qkv", (-1, 1))
    feeds = {name: generator.uniform(-1, 1, (1, 32, 8)).astype(np.float32) for name in "qkv"}
    aimed, sampled = run(feeds | {"v": np.ones_like(feeds["v"])})["y"], run(feeds)["y"]
    right = Proven(model, ranges=ranges)["y"]
    assert breach(right, aimed) is None
    assert right.peak < 1.01
    monkeypatch.setattr(rule, "shares_total", lambda step, terms: 0.95)
    wrong = Proven(model, ranges=ranges)["y"]
    assert breach(wrong, sampled) is None
    assert "is outside" in breach(wrong, aimed)

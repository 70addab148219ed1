"""Small random transformers, plain and fused. They are bounded at any length, and no run leaves a bound."""

import numpy as np
import pytest
from support.holding import Proven, Statements, graph, on_runtime, oracle_for

from nanlint_server.ir import dtypes

WORDS, WIDTH, HEADS, HIDDEN, LONGEST = 40, 32, 2, 48, 12
SIZE = WIDTH // HEADS
ATTENTIONS = ["Attention", "MultiHeadAttention", "GroupQueryAttention", "standard"]


class Transformer(Statements):
    """One seed gives the same weights in each form. `fused` names the attention op."""

    def __init__(self, seed, dtype=np.float32, fused="", rotary=False, rms=False):
        super().__init__(seed, dtype)
        self.fused, self.rotary, self.rms = fused, rotary, rms
        self.marks = []
        angles = self.generator.uniform(0, 7, (LONGEST, SIZE // 2))
        self.cos, self.sin = np.cos(angles), np.sin(angles)
        x = self.embedding()
        for _ in range(2):
            x = self.norm(x, self.op("MatMul", self.attention(x), self.matrix(WIDTH, WIDTH)))
            hidden, bias = self.op("MatMul", x, self.matrix(WIDTH, HIDDEN)), self.vector(HIDDEN)
            active = (
                self.op("com.microsoft.BiasGelu", hidden, bias)
                if fused
                else self.op("Gelu", self.op("Add", hidden, bias))
            )
            x = self.norm(x, self.op("MatMul", active, self.matrix(HIDDEN, WIDTH)))
        inputs = "int32[B,S] ids, int64[B,S] places, int32[B] lengths, int32 total"
        self.model = graph("\n".join(self.lines), inputs, x, opset=23, **self.stored)

    def drawn(self, *shape):
        return self.generator.standard_normal(shape) * 2.0 ** self.generator.integers(-4, 0, shape[-1])

    def matrix(self, *shape):
        return self.store(self.drawn(*shape))

    def vector(self, size, centre=0):
        return self.store(centre + self.drawn(size))

    def embedding(self):
        words, places = self.matrix(WORDS, WIDTH), self.matrix(LONGEST, WIDTH)
        gain, shift = self.vector(WIDTH, 1), self.vector(WIDTH)
        if self.fused:
            head = "com.microsoft.EmbedLayerNormalization<epsilon = 1e-5>"
            return self.op(head, "ids", "", words, places, "", gain, shift, results=2)
        rows = self.op("Add", self.op("Gather", words, "ids"), self.op("Gather", places, "places"))
        return self.op("LayerNormalization", rows, gain, shift)

    def norm(self, x, update):
        weights = [self.vector(WIDTH, 1), *([] if self.rms else [self.vector(WIDTH)])]
        bias = self.vector(WIDTH)
        self.marks.append(update)
        if self.fused:
            head = f"com.microsoft.Skip{'Simplified' * self.rms}LayerNormalization<epsilon = 1e-5>"
            return self.op(head, update, x, *weights, bias)
        rows = self.op("Add", self.op("Add", update, bias), x)
        return self.op("RMSNormalization" if self.rms else "LayerNormalization", rows, *weights)

    def by_head(self, x):
        return self.op("Transpose<perm = [0, 2, 1, 3]>", self.op("Reshape", x, self.ints(0, 0, HEADS, SIZE)))

    def turned(self, x):
        cos, sin = (
            self.op("Gather", self.store(np.tile(each, 2)), "places") for each in (self.cos, self.sin)
        )
        cos, sin = (self.op("Unsqueeze", each, self.ints(1)) for each in (cos, sin))
        first, second = (
            self.op("Slice", x, self.ints(at), self.ints(at + SIZE // 2), self.ints(3))
            for at in (0, SIZE // 2)
        )
        partners = self.op("Concat<axis = 3>", self.op("Neg", second), first)
        return self.op("Add", self.op("Mul", x, cos), self.op("Mul", partners, sin))

    def attention(self, x):
        weights, biases = self.drawn(WIDTH, 3 * WIDTH), self.drawn(3 * WIDTH)
        if self.fused == "Attention":
            self.scores = self.op(
                f"com.microsoft.Attention<num_heads = {HEADS}>", x, self.store(weights), self.store(biases)
            )
            return self.scores
        pairs = zip(np.split(weights, 3, 1), np.split(biases, 3), strict=True)
        parts = [self.op("Add", self.op("MatMul", x, self.store(w)), self.store(b)) for w, b in pairs]
        if self.fused:
            return self.fused_attention(*parts)
        query, key, value = map(self.by_head, parts)
        query, key = map(self.turned, (query, key)) if self.rotary else (query, key)
        products = self.op("MatMul", query, self.op("Transpose<perm = [0, 1, 3, 2]>", key))
        self.scores = self.op("Mul", products, self.store(SIZE**-0.5))
        mixed = self.op("MatMul", self.op("Softmax", self.scores), value)
        return self.op("Reshape", self.op("Transpose<perm = [0, 2, 1, 3]>", mixed), self.ints(0, 0, WIDTH))

    def fused_attention(self, query, key, value):
        caches = self.store(self.cos), self.store(self.sin)
        if self.fused == "GroupQueryAttention":
            attributes = f"num_heads = {HEADS}, kv_num_heads = {HEADS}, do_rotary = {self.rotary:d}"
            head = f"com.microsoft.GroupQueryAttention<{attributes}>"
            self.scores = self.op(head, query, key, value, "", "", "lengths", "total", *caches, results=3)
        elif self.fused == "standard":
            turn = f"RotaryEmbedding<num_heads = {HEADS}>"
            query, key = (
                self.op(turn, each, *caches, "places") if self.rotary else each for each in (query, key)
            )
            self.scores = self.op(
                f"Attention<q_num_heads = {HEADS}, kv_num_heads = {HEADS}>", query, key, value
            )
        else:
            turn = "com.microsoft.RotaryEmbedding"
            query, key = (
                self.op(turn, each, "places", *caches) if self.rotary else each for each in (query, key)
            )
            self.scores = self.op(f"com.microsoft.MultiHeadAttention<num_heads = {HEADS}>", query, key, value)
        return self.scores


def sentences():
    """Every word alone, and longer runs of any."""
    for ids in (np.arange(WORDS)[:, None], np.random.default_rng(0).integers(WORDS, size=(16, LONGEST))):
        batch, length = ids.shape
        yield {
            "ids": ids.astype(np.int32),
            "places": np.tile(np.arange(length), (batch, 1)),
            "lengths": np.full(batch, length - 1, np.int32),
            "total": np.array(length, np.int32),
        }


@pytest.mark.parametrize("dtype", [dtypes.FLOAT, dtypes.FLOAT16])
@pytest.mark.parametrize("seed", range(4))
def test_a_plain_one(seed, dtype):
    model = Transformer(seed, dtypes.to_numpy(dtype), rotary=seed % 2 == 1, rms=seed > 1).model
    proven, run = Proven(model), oracle_for(model, dtype)
    assert proven.unproven == []
    assert (proven.proof.half_ops > 40) == (dtype == dtypes.FLOAT16)
    for feeds in sentences():
        assert proven.breaches(run(feeds)) == {}


@pytest.mark.parametrize("attention", ATTENTIONS)
@pytest.mark.parametrize("seed", range(4))
def test_a_fused_one_is_bounded_as_the_plain_one_is(seed, attention):
    form = {"rotary": seed % 2 == 1 and attention != "Attention", "rms": seed > 1}
    plain, fused = Transformer(seed, **form), Transformer(seed, fused=attention, **form)
    expected, proven, run = Proven(plain.model), Proven(fused.model), on_runtime(fused.model)
    for feeds in sentences():
        assert proven.breaches(run(feeds)) == {}
    for ours, theirs in zip(fused.marks, plain.marks, strict=True):
        np.testing.assert_allclose(
            proven[ours].intervals.magnitude, expected[theirs].intervals.magnitude, rtol=0.25
        )
    assert proven[fused.scores].inner == pytest.approx(expected[plain.scores].peak, rel=0.05)
    assert Proven(fused.model, precision=dtypes.FLOAT16).unproven == []


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x)",
        "y = Attention<q_num_heads = 1, kv_num_heads = 1>(x, x, x)",
        "s = Mul(x, large) y = com.microsoft.SkipLayerNormalization(s, s, g)",
        "s = Mul(x, large) n = Neg(s) y = Sum(s, s, n)",
    ],
)
def test_what_a_kernel_holds_inside_counts(body):
    model = graph(body, "float16[1,S,16] x", opset=23, large=np.float16(200), g=np.ones(16, np.float16))
    assert Proven(model, ranges={"x": (100, 100)}).unproven == []
    proven = Proven(model, ranges={"x": (200, 200)})
    assert proven.unproven == ["y"]
    assert proven["y"].peak < 65504 < proven["y"].inner

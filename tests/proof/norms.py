"""Norms as exporters spell them. Each takes `x` [N, 16] to `n`, with the gain `g` and the bias `b`."""

import numpy as np
from support.holding import graph

WIDTH, COLUMNS = 16, 5
_CENTRED = "m = ReduceMean(x, last) c = Sub(x, m)"
_SPREAD = f"{_CENTRED} s = Mul(c, c) v = ReduceMean(s, last) e = Add(v, eps)"
_ROOT = "s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, eps) r = Sqrt(e)"
_WIDE_ROOT = "s = Mul(w, w) v = ReduceMean(s, last) h = CastLike(eps, w) e = Add(v, h) r = Sqrt(e)"

# These end in `u`, before the gain.
_UNIT = {
    "Pow and Div": _SPREAD.replace("Mul(c, c)", "Pow(c, two)") + " r = Sqrt(e) u = Div(c, r)",
    "Mul and Reciprocal": f"{_ROOT} i = Reciprocal(r) u = Mul(x, i)",
    "1 over the root": f"{_ROOT} i = Div(one, r) u = Mul(i, x)",
    "Pow -0.5": f"{_SPREAD} i = Pow(e, minus_half) u = Mul(c, i)",
    "a second Sub": f"{_SPREAD} r = Sqrt(e) d = Sub(x, m) u = Div(d, r)",
    "a second mean": f"{_SPREAD} r = Sqrt(e) l = ReduceMean(x, last) d = Sub(x, l) u = Div(d, r)",
    "casts": f"w = Cast<to = 1>(x) {_WIDE_ROOT} z = Cast<to = 1>(x) q = Div(z, r) u = CastLike(q, x)",
    "the statistic in double": f"w = Cast<to = 11>(x) {_WIDE_ROOT} q = CastLike(r, x) u = Div(x, q)",
    "the epsilon after the root": f"{_SPREAD} r = Sqrt(v) f = Add(r, wide_eps) u = Div(c, f)",
    "a sum": "s = ReduceSumSquare(x, last) v = Div(s, width) e = Max(v, eps) r = Sqrt(e) u = Div(x, r)",
    "F.normalize": """
        l = ReduceL2(x, last) f = Clip(l, wide_eps) z = Shape(x) r = Expand(f, z)
        q = Div(x, r) u = Mul(q, root_width)
    """,
    "keepdims = 0 and Unsqueeze": _ROOT.replace("Mean", "Mean<keepdims = 0>")
    + " q = Unsqueeze(r, last) u = Div(x, q)",
    "channels first": """
        t = Transpose(x) s = Mul(t, t) v = ReduceMean(s, first) e = Add(v, eps) r = Sqrt(e)
        q = Div(t, r) u = Transpose(q)
    """,
}
SPELT = {name: f"{text} k = Mul(u, g) n = Add(k, b)" for name, text in _UNIT.items()} | {
    "the gain in the inverse": f"{_SPREAD} i = Pow(e, minus_half) f = Mul(i, g) k = Mul(c, f) n = Add(k, b)",
    "the gain over the root": f"{_ROOT} f = Div(g, r) k = Mul(x, f) n = Add(k, b)",
    "the gain first": f"{_SPREAD} r = Sqrt(e) f = Mul(g, c) k = Div(f, r) n = Add(k, b)",
    "LayerNormalization": "n = LayerNormalization(x, g, b)",
}


def norm_and_product(norm, dtype=np.float32, rows="N", gains=(1, 3)):
    """The model, with `y = n @ W`, and its stored arrays. `o` is another input like `x`."""
    generator = np.random.default_rng(0)
    weights = generator.standard_normal((WIDTH, COLUMNS))
    gain = generator.uniform(*gains, WIDTH) * generator.choice([-1, 1], WIDTH)
    # A centred norm reaches only the directions whose elements add up to 0.
    weights -= gain[:, None] ** -1 * (gain @ weights) / WIDTH
    numbers = {
        "one": 1,
        "two": 2,
        "minus_half": -0.5,
        "eps": 1e-4,
        "wide_eps": 0.25,
        "width": WIDTH,
        "root_width": 4,
    }
    arrays = {"g": gain, "b": generator.standard_normal(WIDTH) / 2, "W": weights, **numbers}
    stored = {name: np.asarray(each, dtype) for name, each in arrays.items()}
    kind = {"float32": "float", "float64": "double"}.get(np.dtype(dtype).name, np.dtype(dtype).name)
    inputs = f"{kind}[{rows},{WIDTH}] x, {kind}[{rows},{WIDTH}] o"
    model = graph(f"{norm} y = MatMul(n, W)", inputs, first=np.array([0]), last=np.array([-1]), **stored)
    return model, {name: each.astype(np.float64) for name, each in stored.items()}


def driven(stored, dtype=np.float32):
    """For each column, the row that makes it largest and the one that makes it least."""
    directions = (stored["g"][:, None] * stored["W"]).T
    rows = np.concatenate([directions, -directions])
    rows = (rows * 50 / abs(rows).max(1, keepdims=True)).astype(dtype)
    return {"x": rows, "o": rows}


def at_random(count, dtype=np.float32):
    rows = np.random.default_rng(1).standard_normal((count, WIDTH)).astype(dtype)
    return {"x": rows, "o": rows}

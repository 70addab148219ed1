"""Runs `halve` on a small model, and judges what it writes with ONNX's checker and two runtimes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from support.command import nanlint
from support.examples import runtime_for
from support.holding import graph, on_half_device


def floats(*elements):
    return np.array(elements, np.float32)


def drawn(seed, *shape, spread=1.0):
    return (spread * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


def cosine(a, b):
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


class Halved(NamedTuple):
    report: dict
    source: onnx.ModelProto
    model: onnx.ModelProto

    @property
    def kept(self):
        return {each["value"]: each["reason"] for each in self.report["kept"]}

    @property
    def scaled(self):
        return {each["value"]: each["power"] for each in self.report["scaled"]}

    @property
    def unproven(self):
        return {each["value"]: each["peak"] for each in self.report["unproven"]}

    @property
    def stored_types(self):
        return {each.name: TensorProto.DataType.Name(each.data_type) for each in self.model.graph.initializer}

    @property
    def casts(self):
        return [node for node in self.model.graph.node if node.op_type == "Cast"]

    def on_device(self, feeds):
        """Every value, rounded after each op."""
        return on_half_device(self.model)(feeds)

    def assert_agrees(self, feeds, least=0.9999, expected=None):
        values = self.on_device(feeds)
        halves = {name: x for name, x in values.items() if x.dtype == np.float16}
        assert [name for name, x in halves.items() if not np.isfinite(x).all()] == []
        outputs = (values[each.name] for each in self.model.graph.output)
        for found, wanted in zip(outputs, expected or runtime_for(self.source)(feeds), strict=True):
            assert cosine(found, wanted) >= least


def run_halve(model, feeds, *flags, output="out.onnx"):
    onnx.save(model, "in.onnx")
    np.savez("in.npz", **feeds or {})
    return nanlint(
        "halve", "in.onnx", *[output] * bool(output), *["--inputs", "in.npz"] * bool(feeds), *flags
    )


def halved(model, feeds=None, *flags):
    ran = run_halve(model, feeds, *flags, "--format", "json")
    assert ran.status == 0, ran.err or ran.out
    result = Halved(ran.json, model, onnx.load(Path("out.onnx")))
    onnx.checker.check_model(result.model, full_check=True)
    assert "bf16" in flags or runtime_for(result.model)
    assert not {cast.output[0] for cast in result.casts} & {cast.input[0] for cast in result.casts}
    return result


WIDTH, HIDDEN, WORDS = 16, 32, 50
_MASKS = {
    "padding": "real = Cast<to = 1>(mask)  hidden = Sub(one, real)  flat = Mul(hidden, lowest)"
    "  bias = Unsqueeze(flat, second)",
    "causal": "real = Cast<to = 9>(mask)  keys = Unsqueeze(real, second)  seen = And(keys, earlier)"
    "  bias = Where(seen, zero, lowest)",
}


def _norm(x, name):
    return f"""
        {name}_square = Pow({x}, two)  {name}_mean = ReduceMean({name}_square, last)
        {name}_guarded = Add({name}_mean, eps)  {name}_root = Sqrt({name}_guarded)
        {name}_unit = Div({x}, {name}_root)  {name} = Mul({name}_unit, gain)"""


def transformer(layers=2, mask="padding", loudness=100.0, sharpness=0.3, tokens=6):
    """An encoder in T5's style. At this `loudness`, its feed-forward layers can pass 65504."""
    stored = {
        "table": drawn(0, WORDS, WIDTH, spread=30),
        "gain": 1 + drawn(1, WIDTH, spread=0.1),
        **{name: np.float32(x) for name, x in {"zero": 0, "one": 1, "two": 2, "eps": 1e-6}.items()},
        "lowest": np.finfo(np.float32).min,
        "last": np.array([-1]),
        "second": np.array([1]),
        "earlier": np.tri(tokens, dtype=bool),
    }
    body = [_MASKS[mask], "x0 = Gather(table, ids)"]
    for n in range(layers):
        shapes = {"q": (WIDTH, WIDTH, sharpness), "k": (WIDTH, WIDTH, sharpness), "v": (WIDTH, WIDTH, 1)}
        shapes |= {"up": (WIDTH, HIDDEN, loudness), "down": (HIDDEN, WIDTH, loudness / 10)}
        for seed, (name, (rows, columns, spread)) in enumerate(shapes.items(), 10 * n + 2):
            stored[f"w{name}{n}"] = drawn(seed, rows, columns, spread=spread)
        body.append(f"""{_norm(f"x{n}", f"a{n}")}
            q{n} = MatMul(a{n}, wq{n})  k{n} = MatMul(a{n}, wk{n})  v{n} = MatMul(a{n}, wv{n})
            turned{n} = Transpose<perm = [0, 2, 1]>(k{n})  scores{n} = MatMul(q{n}, turned{n})
            masked{n} = Add(scores{n}, bias)  shares{n} = Softmax(masked{n})
            mixed{n} = MatMul(shares{n}, v{n})  mid{n} = Add(x{n}, mixed{n}) {_norm(f"mid{n}", f"f{n}")}
            up{n} = MatMul(f{n}, wup{n})  active{n} = Relu(up{n})  down{n} = MatMul(active{n}, wdown{n})
            x{n + 1} = Add(mid{n}, down{n})""")
    text = "\n".join([*body, _norm(f"x{layers}", "y")])
    used = {name: x for name, x in stored.items() if name in text}
    inputs = f"int64[batch,{tokens}] ids, int64[batch,{tokens}] mask"
    return graph(text, inputs, f"float[batch,{tokens},{WIDTH}] y", **used)


def sentences(seed=0, padding="right"):
    mask = np.array([[1] * 6, [1, 1, 1, 1, 0, 0]])
    ids = np.random.default_rng(seed).integers(WORDS, size=(2, 6))
    return {"ids": ids, "mask": mask if padding == "right" else mask[:, ::-1].copy()}

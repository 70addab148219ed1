"""Holds envelopes against values that an oracle computed."""

from contextlib import suppress

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from nanlint_server.analysis.proof import prove
from nanlint_server.analysis.result import Assumptions
from nanlint_server.analysis.walk import analyze
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.ir import dtypes
from support.examples import runtime_for

HALVES = tuple(dtypes.PRECISIONS.values())


class Proven:
    """The proof of a model. It fails on an internal error, and on a node that nanlint refuses."""

    def __init__(self, model, memo=None, **assumed):
        model = from_proto(model) if isinstance(model, onnx.ModelProto) else model
        self.analysis = analyze(model, Assumptions(**assumed))
        self.root, self.proof = self.analysis.root, prove(self.analysis, memo)
        assert self.proof.errors == [], self.proof.errors

    def __getitem__(self, name):
        return self.proof.envelope(self.root, name)

    @property
    def unproven(self):
        return [each.name for each in self.proof.unproven()]

    def breaches(self, values, tolerance=0.0):
        """What the envelopes get wrong. Nothing is claimed behind a NaN, or behind an unproven overflow."""
        found = {}
        for name, array in values.items():
            if (
                not isinstance(array, np.ndarray)
                or dtypes.from_numpy(array.dtype) not in dtypes.ARITHMETIC_FLOATS
            ):
                continue
            wide = array.astype(np.float64)
            if name in self.unproven and np.isinf(wide).any():
                break
            if wrong := breach(self[name], wide, tolerance):
                found[name] = wrong
            if np.isnan(wide).any():
                break
        return found


def breach(envelope, array, tolerance=0.0):
    """What an envelope gets wrong about an array, or None."""
    x = np.where(envelope.masked & (array == -np.inf), np.nan, array)
    with np.errstate(all="ignore"):
        low, high = envelope.intervals.widened(tolerance, tolerance)
    if not x.size:
        return None
    if np.broadcast_shapes(low.shape, x.shape) != x.shape:
        return f"intervals {low.shape} for {x.shape}"
    if (outside := (x < low) | (x > high)).any():
        number, low, high = (np.broadcast_to(each, x.shape)[outside][0] for each in (x, low, high))
        return f"{number!r} is outside {low!r} to {high!r}"
    if ball := envelope.ball:
        with np.errstate(all="ignore"):
            rest = np.fmax(np.maximum(x - ball.shift.high, ball.shift.low - x), 0)
            unit = np.where(rest == 0, 0, rest / ball.gain)
            length = ((unit**ball.order).sum(ball.axes) ** (1 / ball.order)).max()
        if length > ball.radius:
            return f"a row of length {length!r}, past {ball.radius!r}"
    return None


def graph(body, inputs, outputs="y", opset=20, after="", **stored):
    """A model from its statements. Each keyword is an initializer."""
    imports = f'opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, {imports}> g ({inputs}) => ({outputs}) {{ {body} }} {after}"
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in stored.items()
    )
    return model


class Statements:
    """The `lines` and the `stored` arrays of a seeded graph that is being built."""

    def __init__(self, seed, dtype):
        self.generator, self.dtype = np.random.default_rng(seed), dtype
        self.lines, self.stored = [], {}

    def op(self, head, *operands, results=1):
        name = f"v{len(self.lines)}"
        names = [name, f"{name}_second", f"{name}_third"][:results]
        self.lines.append(f"{', '.join(names)} = {head}({', '.join(operands)})")
        return name

    def store(self, array, dtype=None):
        name = f"c{len(self.stored)}"
        self.stored[name] = np.asarray(array, dtype or self.dtype)
        return name

    def ints(self, *numbers):
        return self.store(numbers, np.int64)


def on_runtime(model):
    """A function from feeds to every value, in their order."""
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    names = [name for node in model.graph.node for name in node.output if name]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    run = runtime_for(exposed)
    return run and (lambda feeds: dict(zip(names, run(feeds), strict=True)))


def runs_of(model, input_sets):
    """Every value, for each set of inputs that onnxruntime takes."""
    run, found = on_runtime(model), []
    for feeds in input_sets if run else ():
        with suppress(Exception):  # these sizes do not fit the graph
            found.append(run({each.name: feeds[each.name] for each in model.graph.input}))
    return found


def _in_float(op):
    run = op.run

    def wide(*operands, **options):
        own = operands[0].dtype
        if not dtypes.is_half(np.asarray(operands[0])):
            return run(*operands, **options)
        results = run(
            *(x.astype(np.float32) if x is not None and x.dtype == own else x for x in operands), **options
        )
        return tuple(y.astype(own) if y.dtype == np.float32 else y for y in map(np.asarray, results))

    return wide


def on_half_device(model):
    """The same on ONNX's reference evaluator, which rounds after every op, unlike onnxruntime."""
    evaluator = ReferenceEvaluator(model)
    names = [name for node in model.graph.node for name in node.output if name]
    for op in evaluator.rt_nodes_:
        if op.onnx_node.input and not op.op_type.startswith("Cast"):
            op.run = _in_float(op)

    def run(feeds):
        with np.errstate(all="ignore"):
            return dict(zip(names, map(np.asarray, evaluator.run(names, feeds)), strict=True))

    return run


def oracle_for(model, dtype):
    return on_half_device(model) if dtype in HALVES else on_runtime(model)


def at_extremes(generator, shape, low, high):
    """Elements within a range: anywhere, at its ends, all alike, or with all of a row's length in a few."""
    nearest_zero = np.clip(0, low, high)
    ends = generator.choice([low, high], shape)
    manners = [
        generator.uniform(low, high, shape),
        ends,
        np.full(shape, generator.choice([low, high])),
        np.where(generator.random(shape) < 0.25, ends, nearest_zero),
    ]
    return np.asarray(manners[generator.integers(len(manners))])

"""The NumPy engines. They compute one op at a time, and round to its dtype after each."""

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import zip_longest
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nanlint_server import limits
from nanlint_server.analysis.keep import NOTHING_KEPT, Kept, KeptNames
from nanlint_server.engines.base import (
    Engine,
    Feeds,
    Frame,
    RunError,
    Step,
    Trace,
    Unsupported,
    bound_inputs,
    bytes_of,
    converted,
    is_float,
    output_names,
    site_of,
    stored_elements,
)
from nanlint_server.engines.mapped_weights import WeightsInUse
from nanlint_server.engines.noise import for_round
from nanlint_server.engines.schedule import Task, schedule
from nanlint_server.ir import dtypes
from nanlint_server.ir.calls import Arguments, Functions, arguments_of, bound, without
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes, Function, Graph, Model, Node, Operation, Site
from nanlint_server.ir.mapped import aligned, release
from nanlint_server.ir.types import Tensor, Type
from nanlint_server.ops.adders import WIDE_ADDER, Adder, HalfAdder
from nanlint_server.ops.entry import Control, Role
from nanlint_server.ops.kernels import (
    BAD_OPERANDS,
    KernelCall,
    KernelError,
    NoKernel,
    TooLarge,
    evaluate,
    reserve_joint,
    widen,
)
from nanlint_server.ops.resolved import entry_of, is_constant, resolve
from nanlint_server.ops.schemas import MICROSOFT, ML, opset_of
from nanlint_server.words import listed

_WIDENED_BYTES = 2**29
# An input of a function that its caller does not pass. None would be an optional that is empty.
_LEFT_OUT = object()


def computed(
    node: Node, opsets: Mapping[str, int], operands: list[Any], adder: Adder = WIDE_ADDER
) -> list[Any]:
    if adder is not WIDE_ADDER and (summing := entry_of(node, opsets).summing) and summing.by_definition:
        return _by_definition(node, opsets, operands, adder)
    if node.domain not in (MICROSOFT, ML) or entry_of(node, opsets).kernel or adder is not WIDE_ADDER:
        return evaluate(node, opsets, operands, adder)
    from nanlint_server.engines.contrib import by_runtime

    try:
        return by_runtime(node, opsets, [*map(aligned, operands)])
    except KernelError:
        if node.domain != ML:
            raise
        # ONNX defines forms that onnxruntime lacks, such as trees in half precision.
        return evaluate(node, opsets, operands)


def _by_definition(node: Node, opsets: Mapping[str, int], operands: list[Any], adder: Adder) -> list[Any]:
    types = tuple(None if x is None else Type(dtypes.from_numpy(x.dtype), (None,) * x.ndim) for x in operands)
    function = _definition(node.operation, opset_of(opsets), types)
    body = function.graph
    values = {value.name: _LEFT_OUT if x is None else x for value, x in zip_longest(body.inputs, operands)}
    # The body leaves out the results that the node does not name.
    wanted = [name for name, own in zip(output_names(body), node.outputs, strict=False) if own]
    run = _ModelRun(NumpyEngine(half_sums=True), Model(body), nested=True, whole=False)
    trace = run.graph(
        Frame(body, {**opsets, **function.opsets}), values, wanted, arguments_of(node, function)
    )
    try:
        while True:
            adder.peak = max(adder.peak, next(trace).sum_peak)
    except StopIteration as end:
        return fitted(end.value, node)
    except RunError as error:
        raise KernelError.of(error.__cause__ or error) from error


@lru_cache(maxsize=256)
def _definition(operation: Operation, version: int, types: tuple[Type | None, ...]) -> Function:
    from nanlint_server.ops.definitions import definition_of

    if (function := definition_of(operation.node(), version, types)) is None:
        raise KernelError("ONNX does not define it for these operands and attributes")
    return function


class NumpyEngine(Engine):
    """`retype` maps a float dtype to the one that takes its place in every value.

    The statements in `kept` are left as they are. What they give is retyped where another op reads it.

    With `half_sums`, the sums inside a float16 op are in float16 too.

    An engine that `repeats` one model keeps its half-precision matrices as float32, since widening them
    takes longer than the products do. Any other gives back the pages of a mapped weight once it is used.
    """

    name = "numpy"

    def __init__(
        self,
        retype: Mapping[int, int] | None = None,
        repeats: bool = False,
        kept: Kept | None = None,
        half_sums: bool = False,
    ) -> None:
        self.half_sums = half_sums
        self.summed_in_half = False  # in any run so far
        self.summed_wide: set[str] = set()  # the ops that should have, and have no kernel that can
        self.kept = kept or {}
        self.in_use = WeightsInUse() if repeats else None
        self._room = _WIDENED_BYTES if repeats else 0
        self._weights: dict[int, list[Array]] = {}  # by identity: a half weight, then its wide copy
        self.retype = retype or {}
        self._schedules: WeakKeyDictionary[Graph, dict[frozenset[str] | None, list[Task]]]
        self._schedules = WeakKeyDictionary()
        self._retyped: WeakKeyDictionary[Tensor, Any] = WeakKeyDictionary()

    def trace(
        self, model: Model, feeds: Feeds, nested: bool = False, only: Collection[str] | None = None
    ) -> Trace:
        values = {
            name: self.retyped(fed) for name, fed in bound_inputs(model.graph, feeds, self.retype).items()
        }
        if kept := self.kept.get((), NOTHING_KEPT).defined:
            values |= {name: fed for name, fed in bound_inputs(model.graph, feeds).items() if name in kept}
        run = _ModelRun(self, model, nested, whole=only is None)
        return run.graph(Frame(model.graph, model.opsets), values, only)

    def adder_for(self, node: Node, opsets: Mapping[str, int], operands: list[Any]) -> Adder:
        if not self.half_sums or not (op := resolve(node, opsets)).may_sum_in_half:
            return WIDE_ADDER
        if next((x.dtype for x in operands if is_float(x)), None) != np.float16:
            return WIDE_ADDER
        if not op.entry.runs_half_sums:
            self.summed_wide.add(node.spelling)
            return WIDE_ADDER
        self.summed_in_half = True
        return HalfAdder()

    def compute(
        self, node: Node, opsets: Mapping[str, int], operands: list[Any], adder: Adder | None = None
    ) -> list[Any]:
        """The results of an op that runs no subgraph."""
        adder = adder or self.adder_for(node, opsets, operands)
        if len(operands) > 1 and (forms := self._weights.get(id(operands[1]))) and _widens_weight(node):
            if len(forms) == 1 and 2 * forms[0].nbytes <= self._room:
                forms.append(widen(forms[0]))
                self._room -= forms[1].nbytes
            operands = [operands[0], forms[-1], *operands[2:]]
        if not self.retype:
            return computed(node, opsets, operands, adder)
        if entry_of(node).casts and (target := self.retype.get(node.attributes.values.get("to", 0))):
            node = _cast_to(node, target)
        return [self.retyped(result) for result in computed(node, opsets, operands, adder)]

    def notes(self) -> list[str]:
        if not self.summed_wide:
            return []
        ops = listed([f"`{name}`" for name in sorted(self.summed_wide)])
        return [f"the sums inside {ops} ran in float32: the NumPy engines cannot run those in float16"]

    def kept_in(self, frame: Frame) -> KeptNames:
        if not self.kept:
            return NOTHING_KEPT
        return self.kept.get(tuple(entry[:2] for entry in frame.path), NOTHING_KEPT)

    def as_read(self, node: Node, operands: list[Any], kept: KeptNames) -> list[Any]:
        """The operands in the type that a node works in, when some statements are kept."""
        if not kept.holds(node):
            return [self.retyped(operand) for operand in operands]
        pairs = zip(node.inputs, operands, strict=True)
        return [operand if name in kept.real_halves else _as_float(operand) for name, operand in pairs]

    def retyped(self, value: Any) -> Any:
        if not self.retype:
            return value
        if isinstance(value, list):
            return [self.retyped(item) for item in value]
        if isinstance(value, np.ndarray) and (target := self.retype.get(dtypes.from_numpy(value.dtype))):
            return converted(value, target)
        return value

    def elements(self, name: str, tensor: Tensor) -> Any:
        if tensor in self._retyped:
            return self._retyped[tensor]
        stored = stored_elements(name, tensor)
        array = self.retyped(stored)
        if array is not stored:
            release(stored)
        # A widened copy of every weight could take four times the model's memory.
        if array is not stored and (array.nbytes <= stored.nbytes or array.size <= limits.SMALL_ELEMENTS):
            self._retyped[tensor] = array
        if self._room and dtypes.is_half(array):
            self._weights.setdefault(id(array), [array])
        return array

    def tasks(self, graph: Graph, only: Collection[str] | None) -> list[Task]:
        known = self._schedules.setdefault(graph, {})
        wanted = None if only is None else frozenset(only)
        if wanted not in known:
            known[wanted] = schedule(graph, wanted)
        return known[wanted]


class ModuloEngine(NumpyEngine):
    """Runs each elementwise op as small backends do: `out[i] = a[i % len(a)] op b[i % len(b)]`."""

    name = "modulo"

    def compute(
        self, node: Node, opsets: Mapping[str, int], operands: list[Any], adder: Adder | None = None
    ) -> list[Any]:
        # Before opset 7 an attribute aligns the operands, and there is no broadcast to misread.
        has_axis = "axis" in node.attributes.values
        if entry_of(node).broadcast and not (node.has_own_kernel or has_axis):
            shape = reserve_joint(*operands)
            operands = [_read_by_modulo(x, shape) for x in operands]
        return super().compute(node, opsets, operands, adder)


def _as_float(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_float(item) for item in value]
    return converted(value, dtypes.FLOAT) if dtypes.is_half(value) else value


def _widens_weight(node: Node) -> bool:
    entry = entry_of(node)
    return entry.wide and Role.WEIGHT in entry.role(1)


def _read_by_modulo(x: Array, shape: tuple[int, ...]) -> Array:
    """The flat elements over and over, so that element `i` is the operand's `i % len`."""
    if x.size <= 1 or x.shape == shape:
        return x
    return np.broadcast_to(x.reshape(-1), (math.prod(shape) // x.size, x.size)).reshape(shape)


@lru_cache(maxsize=4096)
def _cast_to(node: Node, dtype: int) -> Node:
    items = (item._replace(value=dtype) if item.name == "to" else item for item in node.attributes.items)
    return node.replace(attributes=Attributes(items))


class _ModelRun:
    """One run of a model. With `whole`, nodes that no output needs are run too."""

    def __init__(self, engine: NumpyEngine, model: Model, nested: bool, whole: bool) -> None:
        self.engine = engine
        self.functions = Functions(model.functions)
        self.nested = nested
        self.whole = whole
        self.live_bytes = 0
        self.in_use = engine.in_use or WeightsInUse()

    def graph(
        self,
        frame: Frame,
        values: dict[str, Any],
        only: Collection[str] | None,
        arguments: Arguments | None = None,
    ) -> Trace:
        held: dict[str, int] = {}
        shown = self.nested or not frame.path
        kept = self.engine.kept_in(frame)
        repeats = bool(self.engine.in_use) or any(round_ for _, _, round_ in frame.path)
        for name in kept.defined and kept.defined & frame.graph.initializers.keys():
            values.setdefault(name, stored_elements(name, frame.graph.initializers[name]))
        for index, node, frees in self.engine.tasks(frame.graph, only):
            if arguments is not None:
                node = without(
                    bound(node, arguments), (values.get(name) is _LEFT_OUT for name in node.inputs)
                )
            operands = [self.read(frame, values, name) if name else None for name in node.inputs]
            if repeats and entry_of(node).wide:
                operands = [*map(self.in_use.for_sums, operands)]
            try:
                function = self.functions.called_by(node)
                seeded = for_round(node, frame) if frame.path else node
                read = self.engine.as_read(node, operands, kept) if self.engine.kept else operands
                adder = WIDE_ADDER if function else self.engine.adder_for(node, frame.opsets, read)
                if function:
                    results = yield from self.call(frame, index, node, function, operands)
                elif node.attributes.graphs and (control := entry_of(node, frame.opsets).control):
                    results = yield from self.control(frame, index, node, control, read, values, arguments)
                elif kept.defined and kept.holds(node):
                    results = computed(seeded, frame.opsets, read, adder)
                else:
                    results = self.engine.compute(seeded, frame.opsets, read, adder)
                self.hold(node, results, held)
            except KernelError as error:
                raise cannot_run(self.engine.name, node, site_of(frame, index), error) from error
            if shown:
                yield Step(frame, index, node, operands, results, adder.peak)
            values.update(zip(node.outputs, results, strict=True))
            if not self.engine.in_use:
                self.in_use.add(operands)
                if not repeats:
                    self.in_use.release()
            del operands, read, results
            for name in frees:
                values.pop(name, None)
                self.live_bytes -= held.pop(name, 0)
        self.live_bytes -= sum(held.values())
        return [
            self.read(frame, values, name) if only is None or name in only or name in values else None
            for name in output_names(frame.graph)
        ]

    def read(self, frame: Frame, values: dict[str, Any], name: str) -> Any:
        if name in values:
            value = values[name]
        elif name in frame.graph.initializers:
            value = frame.graph.initializers[name]
        else:
            raise RunError(f"`{name}` is read before it is defined")
        if value is _LEFT_OUT:
            return None
        return self.engine.elements(name, value) if isinstance(value, Tensor) else value

    def hold(self, node: Node, results: list[Any], held: dict[str, int]) -> None:
        if is_constant(node):
            return
        for name, result in zip(node.outputs, results, strict=True):
            if name:
                held[name] = bytes_of(result)
                self.live_bytes += held[name]
        if self.live_bytes > limits.LIVE_BYTES:
            raise TooLarge(
                f"the values alive at once need {self.live_bytes / 2**30:,.1f} GiB, "
                f"past the memory limit of {limits.LIVE_BYTES / 2**30:g} GiB"
            )

    def inner(self, frame: Frame, values: dict[str, Any], arguments: Arguments | None) -> Trace:
        return self.graph(frame, values, None if self.whole else output_names(frame.graph), arguments)

    def call(self, frame: Frame, index: int, node: Node, function: Function, operands: list[Any]) -> Trace:
        if sum(not label for _, label, _ in frame.path) >= limits.CALL_DEPTH:
            raise KernelError(f"calls nest more than {limits.CALL_DEPTH} deep, which is the limit")
        body = function.graph
        inner = Frame(body, {**frame.opsets, **function.opsets}, 0, (*frame.path, (index, "", 0)), frame)
        values = {
            value.name: operands[slot] if slot < len(operands) and node.inputs[slot] else _LEFT_OUT
            for slot, value in enumerate(body.inputs)
        }
        return fitted((yield from self.inner(inner, values, arguments_of(node, function))), node)

    def control(
        self,
        frame: Frame,
        index: int,
        node: Node,
        control: Control,
        operands: list[Any],
        outer: dict[str, Any],
        arguments: Arguments | None,
    ) -> Trace:
        def enter(attribute: str, given: list[Any], round_: int) -> Trace:
            graph: Graph = node.attributes.values[attribute]
            stored = frame.graph.initializers
            values = {name: outer[name] if name in outer else stored[name] for name in graph.free_names}
            values.update(zip((value.name for value in graph.inputs), given, strict=False))
            inner = frame.entering(graph, index, attribute, round_)
            return returned((yield from self.inner(inner, values, arguments)))

        def returned(results: list[Any]) -> list[Any]:
            is_kept = self.engine.kept_in(frame).holds(node)
            return results if is_kept else [self.engine.retyped(result) for result in results]

        try:
            results = yield from control.run(KernelCall(node.operation, frame.opsets), enter, operands)
        except BAD_OPERANDS as error:
            raise KernelError.of(error) from error
        return fitted(returned(results), node)


def cannot_run(engine: str, node: Node, site: Site, error: KernelError) -> RunError:
    kind = Unsupported if isinstance(error, NoKernel) else RunError
    return kind(f"`{engine}` cannot run `{node.spelling}` (`{node.value}`): {error}", site)


def fitted(results: list[Any], node: Node) -> list[Any]:
    if len(results) < len(node.outputs):
        raise KernelError(f"it gives {len(results)} results, not {len(node.outputs)}")
    return results[: len(node.outputs)]

"""The onnxruntime engines, on the CPU provider."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from onnx.helper import make_attribute

from nanlint_server.engines import sessions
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
    output_names,
    site_of,
    stored_elements,
)
from nanlint_server.engines.schedule import Task, schedule
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value
from nanlint_server.ir.types import Tensor, Type
from nanlint_server.ops.kernels import seed_of
from nanlint_server.ops.resolved import entry_of, is_constant

# A trace exposes this many nodes in one session, and fewer once their results prove large.
_SLICE_NODES = 64
_SLICE_BYTES = 2**27
# A larger weight is handed over from memory, so that no protobuf holds a copy or meets its 2 GiB limit.
_INLINE_BYTES = 2**12
_NODE_NAME = "nanlint#{}#"
_FAILED_NODE = re.compile(_NODE_NAME.format(r"(\d+)"))


class RuntimeEngine(Engine):
    def __init__(self, fuses: bool) -> None:
        self.fuses = fuses
        self.name = "onnxruntime-fused" if fuses else "onnxruntime"

    def run(self, model: Model, feeds: Feeds) -> list[Any]:
        graph = model.graph
        names = output_names(graph)
        values = bound_inputs(graph, feeds)
        values |= self._compute(model, schedule(graph, frozenset(names)), values, names, whole=True)
        return [_read(graph, values, name) for name in names]

    def trace(
        self, model: Model, feeds: Feeds, nested: bool = False, only: Collection[str] | None = None
    ) -> Trace:
        if self.fuses:
            raise RunError(f"`{self.name}` cannot show each op: exposing them would turn its fusions off")
        graph = model.graph
        frame = Frame(graph, model.opsets)
        values = bound_inputs(graph, feeds)
        tasks = schedule(graph, None if only is None else frozenset(only))
        done, count = 0, _SLICE_NODES // 4
        while done < len(tasks):
            part = tasks[done : done + count]
            names = [name for task in part for name in task.node.outputs if name]
            values |= self._compute(model, part, values, names)
            made = sum(bytes_of(values[name]) for name in names)
            done += len(part)
            count = max(1, min(_SLICE_NODES, 2 * count, _SLICE_BYTES * len(part) // max(made, 1)))
            for index, node, frees in part:
                operands, results = (
                    [_read(graph, values, name) if name else None for name in side]
                    for side in (node.inputs, node.outputs)
                )
                yield Step(frame, index, node, operands, results)
                for name in frees:
                    values.pop(name, None)
        known = values.keys() | graph.initializers.keys()
        return [_read(graph, values, name) if name in known else None for name in output_names(graph)]

    def _compute(
        self, model: Model, tasks: list[Task], values: Feeds, names: Collection[str], whole: bool = False
    ) -> dict[str, Any]:
        """Runs some nodes in a session of their own, and gives those of `names` that they define."""
        defined = {name for task in tasks for name in task.node.outputs}
        wanted = [name for name in dict.fromkeys(names) if name in defined]
        if not wanted:
            return {}
        graph, large = _part_of(model.graph, tasks, values, wanted, whole)
        # Below version 4 every initializer must be an input too.
        proto = to_proto(replace(model, graph=graph, ir_version=max(model.ir_version, 4)))
        for nodes in (proto.graph.node, *(function.node for function in proto.functions)):
            _seed_random_ops(nodes)
        data = proto.SerializeToString()
        fed = {value.name: values[value.name] for value in graph.inputs}
        try:
            weights = {name: sessions.to_runtime(array) for name, array in large.items()}
            session = sessions.start(data, self.fuses, weights)
            return dict(zip(wanted, sessions.run(session, fed), strict=True))
        except sessions.ERRORS as error:
            raise self._failure(error, model, tasks) from error

    def _failure(self, error: Exception, model: Model, tasks: list[Task]) -> RunError:
        kind = Unsupported if sessions.lacks_op(error) else RunError
        text, cause = str(error), sessions.cause_of(error)
        named = (int(found[1]) for found in _FAILED_NODE.finditer(text))
        mentioned = (task.index for task in tasks if f":{task.node.op}(" in text)
        index = next(named, next(mentioned, None))
        if index is None:
            return kind(f"`{self.name}` cannot run the graph: {cause}")
        node = model.graph.nodes[index]
        cause = _FAILED_NODE.sub(lambda _: node.value, cause)
        site = site_of(Frame(model.graph, model.opsets), index)
        return kind(f"`{self.name}` cannot run `{node.spelling}` (`{node.value}`): {cause}", site)


def _read(graph: Graph, values: Feeds, name: str) -> Any:
    return values[name] if name in values else stored_elements(name, graph.initializers[name])


def _part_of(
    graph: Graph, tasks: list[Task], values: Feeds, wanted: list[str], whole: bool
) -> tuple[Graph, dict[str, Array]]:
    """The nodes as a graph, and the weights that it only refers to.

    The whole graph keeps its declared types, which decide some fusions.
    """
    nodes = Block(task.node.replace(name=_NODE_NAME.format(task.index)) for task in tasks)
    declared = {value.name: value.type for value in (*graph.values, *graph.outputs, *graph.inputs)}
    # onnxruntime packs a constant operand of a product, and may then round differently.
    constants = {node.outputs[0] for node in graph.nodes if is_constant(node)}
    part = Graph(graph.name, nodes=nodes)
    part.outputs.extend(Value(name, declared.get(name) if whole else None) for name in wanted)
    large = {}
    for name in Graph(nodes=nodes).free_names:
        if name in values and name not in constants:
            part.inputs.append(Value(name, _type_of(values[name], declared.get(name), whole)))
            continue
        if name not in values and name not in graph.initializers:
            raise RunError(f"`{name}` is read before it is defined")
        array = _read(graph, values, name)
        tensor = Tensor.of(array)
        if array.nbytes > _INLINE_BYTES and dtypes.BITS.get(tensor.dtype, 0) >= 8:
            large[name] = array
            tensor = Tensor(tensor.dtype, tensor.shape, external={"location": "memory"})
        part.values.append(Value(name, tensor=tensor))
    if whole:
        inner = {name for node in nodes for name in node.outputs}.difference(wanted)
        part.values.extend(value for value in graph.values if value.name in inner and not value.tensor)
    return part, large


def _seed_random_ops(nodes: Any) -> None:
    """Without a seed, two sessions of one graph would draw different values."""
    for node in nodes:
        for attribute in node.attribute:
            _seed_random_ops(attribute.g.node)
        named = Node(node.op_type, (), tuple(node.output), domain=node.domain)
        if entry_of(named).random and all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(make_attribute("seed", float(seed_of(named.value))))


def _type_of(value: Any, declared: Type | None, whole: bool) -> Type:
    if declared and (declared.kind != "tensor" or (whole and declared.dtype)):
        return declared
    if isinstance(value, list):
        return Type(kind="seq", element=Type(dtypes.from_numpy(value[0].dtype) if value else dtypes.FLOAT))
    if value is None:
        return Type(kind="optional", element=Type(dtypes.FLOAT))
    return Type(dtypes.from_numpy(value.dtype), value.shape)

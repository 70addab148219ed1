"""The onnxruntime engines."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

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
    converted,
    finish,
    output_names,
    site_of,
    stored_elements,
)
from nanlint_server.engines.detached_weights import detach_weights
from nanlint_server.engines.interpreter import cannot_run, fitted
from nanlint_server.engines.noise import for_round, holds_noise
from nanlint_server.engines.providers import find_provider, short_name
from nanlint_server.engines.schedule import Task, schedule
from nanlint_server.engines.worker_main import in_onnxruntime
from nanlint_server.formats.onnx_binary.messages import AttributeProto
from nanlint_server.formats.onnx_binary.writer import to_proto
from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value
from nanlint_server.ir.mapped import aligned, release
from nanlint_server.ir.types import Tensor, Type
from nanlint_server.ops.kernels import BAD_OPERANDS, KernelCall, KernelError, evaluate, seed_of
from nanlint_server.ops.resolved import entry_of, is_constant
from nanlint_server.ops.writer import NodeWriter
from nanlint_server.words import counted

# A trace exposes this many nodes in one session, and fewer once their results prove large.
_SLICE_NODES = 64
_SLICE_BYTES = 2**27
# Below 4 every initializer must be an input too. A provider's build of onnxruntime is often older than
# ONNX, and refuses a version that it does not know. Those above 10 add types, which it judges one by one.
_OLDEST_IR, _NEWEST_IR = 4, 10
_NODE_NAME = "nanlint#{}#"
_FAILED_NODE = re.compile(_NODE_NAME.format(r"(\d+)"))


class RuntimeEngine(Engine):
    """Random ops are drawn by their NumPy kernels, between sessions, so that every engine has one noise."""

    provider = sessions.CPU

    def __init__(self, fuses: bool) -> None:
        self.fuses = fuses
        self.name = "onnxruntime-fused" if fuses else "onnxruntime"

    def run(self, model: Model, feeds: Feeds) -> list[Any]:
        frame = Frame(model.graph, model.opsets)
        return self._run_graph(model, frame, bound_inputs(model.graph, feeds), whole=True)

    def trace(
        self, model: Model, feeds: Feeds, nested: bool = False, only: Collection[str] | None = None
    ) -> Trace:
        if self.fuses:
            raise RunError(f"`{self.name}` cannot show each op: exposing them would turn its fusions off")
        graph = model.graph
        frame = Frame(graph, model.opsets)
        values = bound_inputs(graph, feeds)
        count = _SLICE_NODES // 4
        for tasks in _between_noise(schedule(graph, None if only is None else frozenset(only)), frame):
            while tasks:
                part, tasks = tasks[:count], tasks[count:]
                names = [name for task in part for name in task.node.outputs if name]
                values |= self._compute(model, frame, part, values, names, whole=False)
                made = sum(bytes_of(values[name]) for name in names)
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

    def _run_graph(self, model: Model, frame: Frame, values: dict[str, Any], whole: bool) -> list[Any]:
        """The outputs of a graph, from one session unless it draws noise. `whole` is false in a trace."""
        outputs = output_names(frame.graph)
        for part in _between_noise(schedule(frame.graph, frozenset(outputs)), frame):
            freed = {name for task in part for name in task.frees}
            names = [name for task in part for name in task.node.outputs if name and name not in freed]
            values |= self._compute(model, frame, part, values, names, whole)
            for name in freed:
                values.pop(name, None)
        return [_read(frame.graph, values, name) for name in outputs]

    def _compute(
        self, model: Model, frame: Frame, tasks: list[Task], values: Feeds, wanted: list[str], whole: bool
    ) -> dict[str, Any]:
        """Runs some nodes by themselves, and gives at least the `wanted` ones of their results."""
        if holds_noise(tasks[0].node, frame):
            return self._draw(model, frame, tasks[0], values, whole)
        found = _literals(frame, tasks, wanted)
        wanted = [name for name in wanted if name not in found]
        # A subgraph's declared shapes need not hold in every round.
        graph = _part_of(frame.graph, tasks, values, wanted, as_declared=whole and not frame.path)
        version = min(max(model.ir_version, _OLDEST_IR), _NEWEST_IR)
        part, weights = detach_weights(replace(model, graph=graph, ir_version=version))
        found |= {name: stored_elements(name, weights[name]) for name in wanted if name in weights}
        if not part.graph.outputs:
            return found
        fed = {value.name: aligned(values[value.name]) for value in graph.inputs}
        try:
            return found | self._in_session(part, weights, fed, whole, self._activity(tasks))
        except sessions.ERRORS as error:
            raise self._failure(error, frame, tasks) from error

    def _in_session(
        self, part: Model, weights: Mapping[str, Tensor], fed: Feeds, whole: bool, activity: str
    ) -> dict[str, Any]:
        proto = to_proto(part)
        for function in proto.functions:
            _seed_random_ops(function.node)
        data = proto.SerializeToString()
        stored = {
            name: stored_elements(name, weights[name]) for name in part.graph.initializers if name in weights
        }
        given = {name: sessions.to_runtime(aligned(array)) for name, array in stored.items()}
        optimises = whole and (self.fuses or self.compiles)
        with in_onnxruntime(activity):
            session = sessions.start(data, optimises, given, provider=self.provider)
            narrow = sessions.unreadable_outputs(session)
            results = [] if narrow else sessions.run(session, fed)
            if whole and not narrow:
                self._note_placement(session, activity)
            del session  # freeing it is onnxruntime's work too
        for array in stored.values():
            release(array)
        names = output_names(part.graph)
        if not narrow:
            return dict(zip(names, results, strict=True))
        wide = self._in_session(_with_float_outputs(part, narrow), weights, fed, whole, activity)
        pairs = zip(names, wide.values(), strict=True)
        return {name: converted(x, narrow[name]) if name in narrow else x for name, x in pairs}

    def _note_placement(self, session: Any, part: str) -> None:
        """Called for each session of a `run`. In a loop, one `part` comes again in every round."""

    def _draw(self, model: Model, frame: Frame, task: Task, values: Feeds, whole: bool) -> dict[str, Any]:
        """The results of a random op, or of an op whose subgraphs hold one. Their other ops get sessions."""
        index, node, _ = task

        def enter(attribute: str, given: list[Any], round_: int) -> Trace:
            graph: Graph = node.attributes.values[attribute]
            known = {name: _read(frame.graph, values, name) for name in graph.free_names}
            known.update(zip((value.name for value in graph.inputs), given, strict=False))
            inner = frame.entering(graph, index, attribute, round_)
            yield from ()  # a body's run is a generator, but its ops are not shown
            return self._run_graph(model, inner, known, whole)

        operands = [_read(frame.graph, values, name) if name else None for name in node.inputs]
        try:
            try:
                if control := entry_of(node, frame.opsets).control:
                    results = finish(control.run(KernelCall(node.operation, frame.opsets), enter, operands))
                else:
                    results = evaluate(for_round(node, frame), frame.opsets, operands)
            except BAD_OPERANDS as error:
                raise KernelError.of(error) from error
            return {name: x for name, x in zip(node.outputs, fitted(results, node), strict=True) if name}
        except KernelError as error:
            raise cannot_run(self.name, node, site_of(frame, index), error) from error

    def _activity(self, tasks: list[Task]) -> str:
        first, last = tasks[0].node, tasks[-1].node
        ops = f"one of the {len(tasks):,} ops from `{first.value}` to `{last.value}`"
        lone = f"`{first.spelling}` (`{first.value}`)"
        return f"in {lone if len(tasks) == 1 else ops}, on the engine `{self.name}`"

    def _failure(self, error: Exception, frame: Frame, tasks: list[Task]) -> RunError:
        kind = Unsupported if sessions.lacks_op(error) else RunError
        text, cause = str(error), sessions.cause_of(error)
        named = (int(found[1]) for found in _FAILED_NODE.finditer(text))
        mentioned = (task.index for task in tasks if f":{task.node.op}(" in text)
        index = next(named, next(mentioned, None))
        if index is None:
            return kind(f"`{self.name}` cannot run the graph: {cause}")
        node = frame.graph.nodes[index]
        cause = _FAILED_NODE.sub(lambda _: node.value, cause)
        return kind(
            f"`{self.name}` cannot run `{node.spelling}` (`{node.value}`): {cause}", site_of(frame, index)
        )


class ProviderEngine(RuntimeEngine):
    """One execution provider. `run` optimises as a deployment does, and `trace` does not."""

    compiles = True

    def __init__(self, provider: str) -> None:
        self.provider = find_provider(provider)
        self.name = f"onnxruntime:{short_name(self.provider)}"
        self._placed: dict[str, Counter[str]] = {}

    def run(self, model: Model, feeds: Feeds) -> list[Any]:
        self._placed.clear()
        return super().run(model, feeds)

    def notes(self) -> list[str]:
        if self.provider != sessions.CPU and not sessions.TELLS_PLACEMENT:
            return [
                f"`{self.name}` may have left any node to the CPU: {sessions.RELEASE} does not tell, "
                "and 1.24 does"
            ]
        placed = sum(self._placed.values(), Counter[str]())
        left, total = placed[sessions.CPU], counted(placed.total(), "node")
        if not left:
            return []
        if not placed[self.provider]:
            return [f"`{self.name}` left every node to the CPU ({left:,} of {left:,}), so it was not tested"]
        return [f"`{self.name}` left {left:,} of {total} to the CPU"]

    def _compute(
        self, model: Model, frame: Frame, tasks: list[Task], values: Feeds, wanted: list[str], whole: bool
    ) -> dict[str, Any]:
        """In a trace the CPU runs the ops on weights alone, which a deployment folds before it compiles.

        Asked for a copy of a weight, OpenVINO returns memory that it never wrote.
        """
        stored = {"", *frame.graph.initializers}.difference(values)
        folded = [task for task in tasks if task.node.inputs and stored.issuperset(task.node.reads())]
        if whole or not folded or holds_noise(tasks[0].node, frame):
            return super()._compute(model, frame, tasks, values, wanted, whole)
        names = [name for task in folded for name in task.node.outputs if name]
        found = RuntimeEngine(fuses=False)._compute(model, frame, folded, values, names, whole)
        if rest := [task for task in tasks if task not in folded]:
            wanted = [name for name in wanted if name not in found]
            found |= super()._compute(model, frame, rest, {**values, **found}, wanted, whole)
        return found

    def _note_placement(self, session: Any, part: str) -> None:
        if self.provider != sessions.CPU and sessions.TELLS_PLACEMENT:
            self._placed[part] = sessions.nodes_by_provider(session)


def _between_noise(tasks: list[Task], frame: Frame) -> Iterator[list[Task]]:
    """The tasks in order, cut so that each which holds noise stands alone."""
    start = 0
    for end, task in enumerate(tasks):
        if holds_noise(task.node, frame):
            yield from filter(None, (tasks[start:end], [task]))
            start = end + 1
    if start < len(tasks):
        yield tasks[start:]


def _read(graph: Graph, values: Feeds, name: str) -> Any:
    if name not in values and name not in graph.initializers:
        raise RunError(f"`{name}` is read before it is defined")
    return values[name] if name in values else stored_elements(name, graph.initializers[name])


def _literals(frame: Frame, tasks: list[Task], wanted: list[str]) -> dict[str, Any]:
    """The wanted values that are written in their nodes. OpenVINO refuses a graph that returns one."""
    found, names = {}, set(wanted)
    for _, node, _ in tasks:
        if is_constant(node) and node.outputs[0] in names:
            with suppress(KernelError):  # onnxruntime then says what is wrong with it
                (found[node.outputs[0]],) = evaluate(node, frame.opsets, [])
    return found


def _part_of(graph: Graph, tasks: list[Task], values: Feeds, wanted: list[str], as_declared: bool) -> Graph:
    """The nodes as a graph. With `as_declared` it keeps the declared types, which decide some fusions."""
    nodes = Block(task.node.replace(name=_NODE_NAME.format(task.index)) for task in tasks)
    declared = {value.name: value.type for value in (*graph.values, *graph.outputs, *graph.inputs)}
    # onnxruntime packs a constant operand of a product, and may then round differently.
    constants = {node.outputs[0] for node in graph.nodes if is_constant(node)}
    part = Graph(graph.name, nodes=nodes)
    part.outputs.extend(Value(name, declared.get(name) if as_declared else None) for name in wanted)
    for name in Graph(nodes=nodes).free_names:
        if name in values and name not in constants:
            part.inputs.append(Value(name, _type_of(values[name], declared.get(name), as_declared)))
        else:
            part.values.append(Value(name, tensor=Tensor.of(_read(graph, values, name))))
    if as_declared:
        inner = {name for node in nodes for name in node.outputs}.difference(wanted)
        part.values.extend(value for value in graph.values if value.name in inner and not value.tensor)
    return part


def _with_float_outputs(model: Model, names: Collection[str]) -> Model:
    """The model with these outputs cast to float32, which holds every narrower type exactly."""
    graph, writer = model.graph, NodeWriter(Names([model]), model.opsets, "wide")
    outputs = Block(
        Value(writer.cast(value.name, dtypes.FLOAT)) if value.name in names else value
        for value in graph.outputs
    )
    return replace(model, graph=replace(graph, outputs=outputs, nodes=Block([*graph.nodes, *writer.nodes])))


def _seed_random_ops(nodes: Any) -> None:
    """Inside a function onnxruntime draws. Without a seed, two sessions would draw different values."""
    for node in nodes:
        for attribute in node.attribute:
            _seed_random_ops(attribute.g.node)
        named = Node(node.op_type, (), tuple(node.output), domain=node.domain)
        if entry_of(named).random and all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.add(name="seed", type=AttributeProto.FLOAT, f=seed_of(named.value))


def _type_of(value: Any, declared: Type | None, as_declared: bool) -> Type:
    if declared and (declared.kind != "tensor" or (as_declared and declared.dtype)):
        return declared
    if isinstance(value, list):
        return Type(kind="seq", element=Type(dtypes.from_numpy(value[0].dtype) if value else dtypes.FLOAT))
    if value is None:
        return Type(kind="optional", element=Type(dtypes.FLOAT))
    return Type(dtypes.from_numpy(value.dtype), value.shape)

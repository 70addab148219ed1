"""A float32 model as one list of ops, whatever subgraphs they are in. Its names must be unique."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.errors import NanlintError
from nanlint_server.facts.fact import Fact
from nanlint_server.ir.graph import Node
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.entry import Entry, Role
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.resolved import is_constant
from nanlint_server.transforms.half_forms import is_float32, written_floats


@dataclass(eq=False)
class FloatOp:
    """A node that reads or gives float32 tensors. A constant is none."""

    scope: Scope
    node: Node
    context: OpContext
    operands: dict[int, str]  # by slot: those in float32 whose elements it reads
    results: list[str]  # those in float32

    @cached_property
    def name(self) -> str:
        return self.node.value

    @property
    def entry(self) -> Entry:
        return self.context.entry

    @property
    def label(self) -> str:
        """The name that shows which layer it is in."""
        return self.node.name or self.name


class Dataflow:
    def __init__(self, analysis: Analysis) -> None:
        self.model = analysis.model
        self.ops: list[FloatOp] = []  # each after those that it reads
        self.makers: dict[str, FloatOp] = {}
        self.readers: dict[str, list[FloatOp]] = defaultdict(list)
        self.scopes: dict[str, Scope] = {}  # where each float32 value is defined
        self.constants: dict[str, Tensor] = {}
        self.returned: set[str] = set()  # by the main graph or a subgraph
        self._add(analysis.root)

    def fact(self, name: str) -> Fact:
        return self.scopes[name].fact(name)

    def _add(self, scope: Scope) -> None:
        graph = scope.graph
        for name in (*(value.name for value in graph.inputs), *graph.initializers):
            if is_float32(scope.fact(name)):
                self.scopes[name] = scope
        given = {value.name for value in graph.inputs}
        stored = graph.initializers.items()
        self.constants |= {name: each for name, each in stored if name in self.scopes and name not in given}
        for index, node in enumerate(graph.nodes):
            held = (
                [child for child in scope.children if child.holder == index] if node.attributes.graphs else []
            )
            if len(held) < len(node.attributes.graphs):
                raise NanlintError(f"the types inside `{node.value}` are unknown, so it cannot be converted")
            for child in held:
                self._add(child)
            self._add_node(scope, index, node)
        self.returned |= {value.name for value in graph.outputs if value.name in self.scopes}

    def _add_node(self, scope: Scope, index: int, node: Node) -> None:
        results = [name for name in node.outputs if name and is_float32(scope.fact(name))]
        self.scopes |= dict.fromkeys(results, scope)
        if results and is_constant(node) and (tensor := written_floats(node)):
            self.constants[results[0]] = tensor
            return
        context = scope.op(index)
        read = () if context.entry.reads_sizes else node.inputs
        operands = {slot: name for slot, name in enumerate(read) if name in self.scopes}
        if operands or results:
            self.ops.append(op := FloatOp(scope, node, context, operands, results))
            self.makers |= dict.fromkeys(results, op)
            for name in dict.fromkeys(operands.values()):
                self.readers[name].append(op)

    def is_heavy(self, op: FloatOp) -> bool:
        """Whether it is a sum of products or a table lookup, for whose sake a model is halved."""
        tables = (name for slot, name in op.operands.items() if Role.TABLE in op.entry.role(slot))
        return bool(op.results) and (
            op.entry.fan_in is not None or any(name in self.fixed for name in tables)
        )

    @cached_property
    def fixed(self) -> set[str]:
        """The constants, and their copies in another layout."""
        found = set(self.constants)
        for op in self.ops:
            if op.entry.keeps_values and op.operands.get(0) in found:
                found.update(op.results)
        return found

    def sources(self, op: FloatOp) -> Iterator[FloatOp]:
        return (self.makers[name] for name in op.operands.values() if name in self.makers)

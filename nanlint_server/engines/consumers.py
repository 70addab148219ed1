"""What a graph does with a value. That says which inputs are valid and which weights are plausible."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nanlint_server.ir.calls import Functions
from nanlint_server.ir.graph import Graph, Model, Node, graphs_of
from nanlint_server.ops.entry import Entry, Role
from nanlint_server.ops.hazards import needs_positive
from nanlint_server.ops.resolved import entry_of


class Consumer(NamedTuple):
    """One operand slot of a node."""

    node: Node
    slot: int
    through: "tuple[Consumer, ...]" = ()  # the ops that passed the value on to it

    @property
    def entry(self) -> Entry:
        return entry_of(self.node)

    @property
    def role(self) -> Role:
        return self.entry.role(self.slot)

    @property
    def needs_positive(self) -> bool:
        return needs_positive(self.entry, self.slot)


class Consumers:
    def __init__(self, model: Model) -> None:
        self._functions = Functions(model.functions)
        self._readers: dict[tuple[Graph, str], list[tuple[Node, int, Graph]]] = defaultdict(list)
        for placed in graphs_of(model):
            for node in placed.graph.nodes:
                for slot, name in enumerate(node.inputs):
                    owner = placed
                    while owner.parent and name in owner.graph.free_names:
                        owner = owner.parent
                    self._readers[owner.graph, name].append((node, slot, placed.graph))

    def of(self, graph: Graph, name: str, also: Role = Role.NONE) -> Iterator[Consumer]:
        """The ops that compute with the value, past those that only copy it or give it a role in `also`."""
        pending: list[tuple[Graph, str, tuple[Consumer, ...]]] = [(graph, name, ())]
        seen = {(graph, name)}
        for owner, current, through in pending:
            for node, slot, holder in self._readers.get((owner, current), ()):
                consumer = Consumer(node, slot, through)
                onward = self._onward(consumer, holder, also)
                if not onward and not consumer.entry.reads_sizes:
                    yield consumer
                for found in onward:
                    if found not in seen:
                        seen.add(found)
                        pending.append((*found, (*through, Consumer(node, slot))))

    def _onward(self, consumer: Consumer, graph: Graph, also: Role) -> list[tuple[Graph, str]]:
        node, slot, _ = consumer
        function, control = self._functions.called_by(node), consumer.entry.control
        body = function.graph if function else None
        if control and control.first_passed is not None and slot >= control.first_passed:
            body = node.attributes.values.get("body")
        if body:
            return [(body, value.name) for value in body.inputs[slot : slot + 1]]
        return (
            [(graph, name) for name in node.outputs if name] if consumer.role & (Role.COPIED | also) else []
        )

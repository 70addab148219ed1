"""The one place where a node's domain, opset and attribute defaults are worked out."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from nanlint_server.ir.graph import Node, Operation
from nanlint_server.ops.entry import Entry
from nanlint_server.ops.registry import NOTHING_KNOWN, find_entry
from nanlint_server.ops.schemas import Schema, later_defaults, opset_of, schema_of

Opsets = Mapping[str, int]


@lru_cache(maxsize=4096)
def _definition(domain: str, name: str, version: int) -> tuple[Schema | None, Entry, Mapping[str, Any]]:
    schema = schema_of(name, version, domain)
    if schema is None:
        return None, NOTHING_KNOWN, {}
    stated = {
        attribute: spec.default for attribute, spec in schema.attributes.items() if spec.default is not None
    }
    return schema, find_entry(domain, name, version), later_defaults(name, version, domain) | stated


class ResolvedOp:
    """What a node does under some opsets. It holds none of the node's names."""

    def __init__(self, operation: Operation, opsets: Opsets) -> None:
        self.operation = operation
        self.opsets = opsets
        self.name = operation.op
        self.attributes = operation.attributes
        self.results = operation.results
        self.version = opset_of(opsets, operation.domain)
        self.schema, self.entry, self._defaults = _definition(operation.domain, self.name, self.version)

    @property
    def spelling(self) -> str:
        return self.operation.lowered_from or self.name

    def get(self, attribute: str, fallback: Any = None) -> Any:
        """An attribute, or its default. `fallback` is for one that the schema gives no default."""
        found = self.attributes.values.get(attribute)
        return self._defaults.get(attribute, fallback) if found is None else found

    @property
    def may_sum_in_half(self) -> bool:
        """Whether it has sums whose type is left to the device."""
        summing = self.entry.summing
        return summing is not None and not (summing.stays_wide and summing.stays_wide(self))

    def has_operand(self, slot: int) -> bool:
        return slot < self.operation.operands and slot not in self.operation.omitted


def resolve(node: Node, opsets: Mapping[str, int] = {}) -> ResolvedOp:
    return ResolvedOp(node.operation, opsets)


def entry_of(node: Node, opsets: Mapping[str, int] = {}) -> Entry:
    """Without `opsets` it is the newest entry, which is enough to tell what kind of op this is."""
    domain = node.operation.domain
    return _definition(domain, node.op, opset_of(opsets, domain))[1]


def is_constant(node: Node) -> bool:
    """Whether a node has no operand, and holds its result's elements in an attribute."""
    return not node.inputs and entry_of(node).literal is not None

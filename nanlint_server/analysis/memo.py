"""What one document's analyses remember between edits."""

from collections.abc import Iterable
from typing import Any

from nanlint_server.analysis.patching import LastWalk
from nanlint_server.analysis.runs import NodeRun, cut
from nanlint_server.ir.graph import Node
from nanlint_server.ops.events import Inferred

_SPARE_ELEMENTS = 2**20


class Table(dict[Any, Inferred]):
    """Results by what they depend on. Hashed by identity, so it can be the memo key for its context."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self) -> None:
        self.accepted: dict[object, list[int]] = {}  # for `Environment`


class Memo:
    def __init__(self) -> None:
        self._tables: dict[object, Table] = {}
        self._runs: dict[Node, NodeRun] = {}
        self._used_tables: dict[object, Table] = {}
        self._used_runs: dict[Node, NodeRun] = {}
        self._room = 0
        self._elements = 0  # in the arrays of steps that were added since old ones were last dropped
        # The main graph's declarations as `Declarations` last found them, without and with kept statements.
        self.declared: dict[bool, Any] = {}
        self.listed: Any = None  # and what it last found in that graph's lists of values
        self.last_walk: LastWalk | None = None
        self.traits: dict[object, Any] = {}  # what `kept_statements` last found in each run

    def table(self, context: object) -> Table:
        if context not in self._tables:
            self._tables[context] = Table()
        table = self._used_tables[context] = self._tables[context]
        return table

    def add(self, table: Table, key: object, step: Inferred) -> None:
        table[key] = step
        for result in step.results:
            if result.value is not None:
                self._elements += result.value.size
            for taint in result.taints:
                self._elements += 0 if taint.cells is None else taint.cells.size

    def runs(self, nodes: list[Node]) -> list[NodeRun]:
        runs = list(cut(nodes, self._runs))
        by_first = {run.nodes[0]: run for run in runs}
        self._runs |= by_first
        self._used_runs |= by_first
        return runs

    def trim(self, walked: Iterable[Iterable[Inferred]]) -> None:
        """Drops what the last analysis did not use. Old steps stay until they outnumber those in use."""
        self._tables, self._used_tables = self._used_tables, {}
        self._runs, self._used_runs = self._used_runs, {}
        size = sum(map(len, self._tables.values()))
        if size <= self._room and self._elements <= _SPARE_ELEMENTS:
            return
        if self._room:
            for run in self._runs.values():
                run.forget_older()
            live = {step for steps in walked for step in steps}
            for table in self._tables.values():
                kept = {key: step for key, step in table.items() if step in live}
                table.clear()
                table.accepted.clear()
                table.update(kept)
            size = sum(map(len, self._tables.values()))
        self._room, self._elements = 2 * size + 1024, 0

"""Carries the statements that an edit did not touch over from the last parse."""

from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

from nanlint_server.formats.onnx_text.nodes import SharedAttributes
from nanlint_server.ir.graph import Block, Graph, Model, Value


class OnnxParseCache(NamedTuple):
    text: str
    model: Model
    # Starts of the statements with a problem. They are read again, since recovery looks far ahead.
    faulty: list[int]
    attributes: SharedAttributes


def _common_length(old: str, new: str, limit: int, from_end: bool) -> int:
    """Compares ever smaller slices, which costs far less than a character at a time."""
    same, step = 0, 1 << 16
    while step:
        if same + step > limit:
            equal = False
        elif from_end:
            equal = new.endswith(old[len(old) - same - step : len(old) - same], 0, len(new) - same)
        else:
            equal = new.startswith(old[same : same + step], same)
        if equal:
            same += step
        else:
            step >>= 1
    return same


class Reuse:
    def __init__(self, previous: OnnxParseCache, text: str) -> None:
        self.previous = previous
        shorter = min(len(previous.text), len(text))
        self.change_start = _common_length(previous.text, text, shorter, from_end=False)
        self.change_end = len(text) - _common_length(previous.text, text, shorter - self.change_start, True)
        self.growth = len(text) - len(previous.text)

    def extend(self, block: Block[Any], role: str, pos: int, base: int) -> int:
        """Adds the run of old statements that starts at `pos`, and returns where the next one starts."""
        if self.change_start <= pos < self.change_end:
            return pos
        shift = self.growth if pos >= self.change_end else 0
        found = self._find(role, pos - shift)
        if found is None:
            return pos
        old, first, old_base = found
        # A statement's end is only certain once the next one's start is seen.
        limit = len(self.previous.text) if pos >= self.change_end else self.change_start - 1
        faulty = self.previous.faulty
        if (at := bisect_left(faulty, pos - shift)) < len(faulty):
            limit = min(limit, faulty[at])
        last = bisect_right(old.starts, limit - old_base) - 1
        if last <= first:
            return pos
        moved = old_base + shift - base
        block += old[first:last]
        block.starts += (
            [start + moved for start in old.starts[first:last]] if moved else old.starts[first:last]
        )
        return old.starts[last] + old_base + shift

    def unchanged(self, value: Value, role: str, start: int) -> Value:
        """The old object for an entry that was read again, as the last of each list is, and is the same."""
        length = value.layout.length if value.layout else 0
        if self.change_start < start + length and start < self.change_end:
            return value
        found = self._find(role, start - self.growth * (start >= self.change_end))
        old: Value = found[0][found[1]] if found else value
        return old if old.layout == value.layout and old.broken is None else value

    def _find(self, role: str, pos: int) -> tuple[Block[Any], int, int] | None:
        model = self.previous.model
        functions = (function.graph for function in model.functions)
        graph = next((g for g in (model.graph, *functions) if _holds(g, pos)), None)
        base = 0
        while graph:
            block = getattr(graph, role)
            index = bisect_left(block.starts, pos - base)
            if index < len(block) and block.starts[index] == pos - base:
                return block, index, base
            holder = bisect_right(graph.nodes.starts, pos - base) - 1
            if holder < 0:
                return None
            base += graph.nodes.starts[holder]
            graph = next((g for _, g in graph.nodes[holder].attributes.graphs if _holds(g, pos - base)), None)
        return None


def _holds(graph: Graph, offset: int) -> bool:
    return graph.span is not None and graph.span.start <= offset < graph.span.end

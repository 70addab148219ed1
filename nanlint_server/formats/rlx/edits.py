"""Writes repairs as RLX, in either of its spellings."""

import math
from bisect import bisect_left
from collections.abc import Mapping

from nanlint_server.formats.rlx.builder import Unmodelled
from nanlint_server.formats.rlx.dialect import Call, Dialect, number_text
from nanlint_server.formats.rlx.dtypes import VARIANTS, Typed, element_count
from nanlint_server.formats.rlx.lowering import build
from nanlint_server.formats.rlx.merging import AxisMerger
from nanlint_server.formats.rlx.parse_cache import RlxParseCache
from nanlint_server.formats.rlx.placing import Place
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlx.writer import LineWriter, clamp_call, payload
from nanlint_server.formats.syntax import Names, Parsed
from nanlint_server.ir import dtypes, repairs
from nanlint_server.ir.graph import Node, Site, Value
from nanlint_server.ir.source import Span, TextEdit


def write_repair(
    dialect: Dialect,
    parsed: Parsed,
    site: Site,
    repair: repairs.Repair,
    names: Names,
    added: dict[str, Typed] | None = None,
) -> list[TextEdit] | None:
    """`added` holds the values that earlier steps of the same fix made."""
    item, start = site
    if start is None or item.broken is not None or not isinstance(parsed.cache, RlxParseCache):
        return None
    if isinstance(repair, repairs.Several):
        first_id, added = parsed.cache.first_free_id, {}
        steps = repair.steps(lambda wish: dialect.fresh_name(wish, names, first_id))
        parts = [write_repair(dialect, parsed, *step, names, added) for step in steps]
        return None if None in parts else [edit for part in parts for edit in part or ()] or None
    if isinstance(repair, repairs.MarkKept):
        return Place(parsed.text, start, parsed.layout(item, start).length).keeping()
    if isinstance(repair, repairs.ReplaceText):
        return [TextEdit(repair.span.shifted(start), repair.text)]
    if isinstance(item, Value):
        if isinstance(repair, repairs.RenameOperand):
            return [TextEdit(parsed.layout(item, start).outputs[0].shifted(start), repair.new)]
        # A statement declares its own type, so the notes that are made from it need no edit.
        return [] if isinstance(repair, repairs.Retype | repairs.Remove) else None
    try:
        return _Editor(parsed, parsed.cache, item, start, names).write(repair, {} if added is None else added)
    except (StatementError, Unmodelled):
        return None


class _Editor:
    """Edits the statement that a node was lowered from."""

    def __init__(self, parsed: Parsed, state: RlxParseCache, node: Node, start: int, names: Names) -> None:
        self.parsed, self.node, self.start = parsed, node, start
        which = max(
            i for i, body in enumerate(state.bodies) if body.entries and body.entries[0].start <= start
        )
        self.body = state.bodies[which]
        self.index = bisect_left(self.body.entries, start, key=lambda entry: entry.start)
        _, self.line, self.statement = self.body.entries[self.index]
        self.dialect, self.place = self.statement.dialect, Place(parsed.text, start, len(self.line))
        self.writer = LineWriter(self.dialect, self.body.types, names, state.first_free_id)

    def write(self, repair: repairs.Repair, added: dict[str, Typed]) -> list[TextEdit]:
        match repair:
            case repairs.Rewire():
                edits = self._rewire(repair, added)
            case repairs.Convert():
                *self.writer.lines, last = (self._converted(step, added) for step in repair.steps)
                edits = [TextEdit(Span(0, self.statement.layout.length).shifted(self.start), last)]
            case repairs.ExpandOperands():
                self.place.is_kept |= repair.kept
                stretched = dict.fromkeys(self._written(operand.name) for operand in repair.stretched)
                expanded = {x.name: self.writer.expanded(x, self.statement.result).name for x in stretched}
                edits = self._reading(expanded)
            case repairs.MergeAxes():
                edits = self._merge(repair)
            case repairs.SqueezeOperand():
                edits = self._squeeze(self._written(repair.operand.name), repair.axes)
            case repairs.ClampOperand():
                edits = self._clamp(repair)
            case repairs.SetLiteral():
                edits = [self._literal(repair)]
            case repairs.Rewrite():
                edits = [self._rewrite(repair)]
            case repairs.RenameOperand():
                edits = self._reading({repair.old: repair.new})
            case repairs.Remove():
                edits = [self.place.removal()]
            case _:
                raise Unmodelled
        return [self.place.above(self.writer.lines), *edits] if self.writer.lines else edits

    def _converted(self, step: repairs.Converted, added: dict[str, Typed]) -> str:
        if isinstance(step.source, str):
            source = added.get(step.source) or self.body.types.get(step.source)
            if source is None:
                raise Unmodelled
            result = source._replace(name=step.name, dtype=step.dtype or source.dtype)
            variant = next(word for word, dtype in VARIANTS.items() if dtype == result.dtype)
            call: Call = payload("Cast", to=variant), [source]
        else:
            result = Typed(step.name, step.dtype, step.source.shape)
            call = payload("Constant", data=step.source), []
        added[step.name] = result
        return self.dialect.statement_text(result, call)

    def _rewire(self, repair: repairs.Rewire, added: dict[str, Typed]) -> list[TextEdit]:
        self.writer.lines += [self._converted(step, added) for step in repair.before]
        old, layout, edits = self.statement.result, self.statement.layout, self._reading(repair.names)
        new = old._replace(name=repair.names.get(old.name, old.name), dtype=repair.dtype or old.dtype)
        added[new.name] = new
        if new.name != old.name:
            edits.append(TextEdit(layout.outputs[0].shifted(self.start), new.name))
        if new.dtype != old.dtype and layout.type:
            edits.append(TextEdit(layout.type.shifted(self.start), self.dialect.type_of(new)))
        return [*edits, *self.place.below([self._converted(step, added) for step in repair.after])]

    def _merge(self, repair: repairs.MergeAxes) -> list[TextEdit]:
        operands = [self._written(name) for name in self.node.inputs]
        declared, layout = self.statement.result, self.statement.layout
        # A statement such as `Fma` reads more than the one node does.
        if not layout.type or {x.name for x in operands} != {*self.statement.operands}:
            raise Unmodelled
        merger, steps = AxisMerger(self.writer, operands), dict(zip(operands, repair.operands, strict=True))
        renamed = {x.name: merger.after(x, own).name for x, own in steps.items()}
        name = self.dialect.fresh_name(f"{declared.name}_merged", self.writer.names, self.writer.first_id)
        merged = Typed(name, declared.dtype, merger.dims(repair.result.old))
        # The op gets another name, so a pattern that kept it gives way to a comment.
        marks = self.place.keeping() if repair.kept and not self.place.is_kept else []
        if marks and not (self.place.begins_line and self.place.ends_line):
            raise Unmodelled
        self.place.is_kept |= repair.kept
        back = self.dialect.statement_text(declared, merger.reshape(merged, declared))
        return [
            *marks,
            TextEdit(layout.outputs[0].shifted(self.start), name),
            *self._reading(renamed),
            TextEdit(layout.type.shifted(self.start), self.dialect.type_of(merged)),
            *self.place.below([back], stand_for_it=True),
        ]

    def _written(self, name: str) -> Typed:
        """The operand in the file that a node's operand is, but for its dtype."""
        while (step := self.body.steps.get(name)) and step.op == "Cast":
            name = step.inputs[0]
        if name not in self.statement.operands or name not in self.body.types:
            raise Unmodelled
        return self.body.types[name]

    def _reading(self, renamed: Mapping[str, str]) -> list[TextEdit]:
        return [
            TextEdit(span.shifted(self.start), renamed[name])
            for name, span in zip(self.statement.operands, self.statement.layout.inputs, strict=True)
            if name in renamed
        ]

    def _clamp(self, repair: repairs.ClampOperand) -> list[TextEdit]:
        name, low, high = repair.operand.name, repair.low, repair.high
        if (step := self.body.steps.get(name)) and step.op == "Sqrt":  # inside Rsqrt
            name = step.inputs[0]
            low, high = (bound and bound * bound for bound in (low, high))
        x = self._written(name)
        # The bounds of a Clamp are f32, whatever it clamps.
        f32 = dtypes.FLOATS[dtypes.FLOAT]
        low, high = (
            bound and math.copysign(min(max(abs(bound), f32.smallest_normal), f32.largest), bound)
            for bound in (low, high)
        )
        return self._reading({x.name: self.writer.add(clamp_call(x, low, high), x).name})

    def _literal(self, repair: repairs.SetLiteral) -> TextEdit:
        span, values = self.parsed.layout(self.node, self.start).data, repair.values()
        if span is None:
            raise Unmodelled
        if self.statement.payload.op == "Constant":
            text = self.dialect.data_text(values, self.line[slice(*self.statement.payload.span)])
        else:
            text = number_text(values.item())
        return TextEdit(span.shifted(self.start), text)

    def _rewrite(self, rewrite: repairs.Rewrite) -> TextEdit:
        if self.node.is_inner:
            raise Unmodelled
        call, declared = self.writer.rewritten(rewrite), self.statement.result
        result = self.writer.type_of(call)
        if (
            result.dims != declared.dims
            and not element_count(result.dims) == element_count(declared.dims) == 1
        ):
            raise Unmodelled
        span = self.statement.payload.span
        return TextEdit(
            Span(span.start, (self.statement.layout.operands or span).end).shifted(self.start),
            self.dialect.call_text(call),
        )

    def _squeeze(self, x: Typed, axes: tuple[int, ...]) -> list[TextEdit]:
        """The result gets another shape, so each statement that it reaches is declared anew."""
        dropped = {axis % len(x.dims) for axis in axes}
        dims = tuple(size for axis, size in enumerate(x.dims) if axis not in dropped)
        sizes = [size if isinstance(size, int) else -1 for size in dims]
        if sizes.count(-1) > 1:
            raise Unmodelled
        squeezed = self.writer.add((payload("Reshape", new_shape=sizes), [x]), x._replace(dims=dims))
        edits = self._reading({x.name: squeezed.name})
        changed: dict[str, Typed] = {}
        for start, line, statement in self.body.entries[self.index :]:
            new = {x.name: squeezed} if start == self.start else changed
            if any(name in new for name in statement.operands):
                operands = [new.get(name) or self.body.types.get(name) for name in statement.operands]
                result = build(line, statement, operands, {})[1]._replace(name=statement.result.name)
                if None in result.dims:
                    raise Unmodelled
                if result != statement.result and statement.layout.type:
                    changed[result.name] = result
                    edits.append(TextEdit(statement.layout.type.shifted(start), self.dialect.type_of(result)))
        return edits

"""Seeded random graphs in ONNX text, over every modelled op, with planted NaN and Inf.

Nothing here asks nanlint what a node computes: shapes come from ONNX's inference and from the oracles.
"""

from functools import partial
from typing import NamedTuple

from support.generator import arithmetic, catalogue, control, crops, faults, sequences, sizes
from support.generator.builder import FLOATS, Builder, words_in
from support.generator.inputs import input_sets, new_input
from support.generator.operands import any_shape, cast

_STEPS = {
    step: weight
    for module in (arithmetic, catalogue, control, crops, faults, sequences, sizes)
    for step, weight in module.STEPS.items()
}
_TRIES = 8


class Drawn(NamedTuple):
    seed: int
    opset: int
    text: str
    inputs: list
    types: dict  # of every value, by name

    def input_sets(self, empty=False):
        return input_sets(self.inputs, self.seed, empty)


class _Grower(Builder):
    def one_of(self, steps):
        choices = self.random.choices(list(steps), list(steps.values()), k=_TRIES)
        if any(map(self.attempt, choices)) and self.visible[-1].type not in (*FLOATS, "string"):
            self.attempt(lambda b: cast(b, b.visible[-1], b.type))

    def grow(self, count, planted=0):
        plan = [faults.FAULTS] * planted + [_STEPS] * count
        if self.chance(0.4):
            self.random.shuffle(plan)
        for steps in plan:
            self.one_of(steps)


def draw(seed):
    """Every other seed takes the next entry of the catalogue, so that a short run meets them all."""
    b, entries = _Grower(seed), catalogue.entries()
    entry = None if seed % 2 else entries[seed // 2 % len(entries)]
    opsets = catalogue.opsets_for(entry) if entry else range(7, catalogue.LAST_OPSET + 1)
    b.opset = max(b.pick(*opsets), b.pick(*opsets)) if b.chance(0.5) else b.pick(*opsets)
    b.type = b.pick(*["float"] * 16, "float16", "float16", "float16", "double")
    b.visible.append(new_input(b, b.type, any_shape(b)))
    b.grow(b.pick(0, 0, 1, 2), planted=b.pick(0, 1, 1, 1, 1, 1, 1, 2))
    if entry:
        any(b.attempt(partial(catalogue.use, entry=entry)) for _ in range(_TRIES))
    b.grow(b.pick(0, 1, 1, 2) if entry else b.pick(1, 2, 2, 3, 4, 6))
    if not b.visible[-1].name.startswith("v"):
        b.op("Identity", b.visible[-1])
    return _finished(b, seed)


def _outputs(b):
    """The last value and a few others, so that a fault has places to go and places to be dropped."""
    read = words_in(" ".join(line.partition(" = ")[2] for line in b.lines))
    computed = [value for value in dict.fromkeys(b.visible) if value.name.startswith("v")]
    chosen = [value for value in computed if b.chance(0.03 if value.name in read else 0.3)]
    return list(dict.fromkeys([b.visible[-1], *chosen]))


def _finished(b, seed):
    outputs = [
        value.declared([size if isinstance(size, int) else "?" for size in value.shape])
        if b.chance(0.2)
        else value.loosely_declared()
        for value in _outputs(b)
    ]
    imports = ", ".join(f'"{domain}" : {opset}' for domain, opset in {"": b.opset, **b.imports}.items())
    used, functions = words_in(" ".join(b.lines)), []
    for name, lines in reversed(b.functions):
        if name in used:
            used |= words_in(" ".join(lines))
            functions[:0] = [f'<domain: "local", opset_import: [{imports}]>', *lines]
    inputs = [each for each in b.inputs if each.value.name in used]
    stored = [text for name, text in b.initializers.items() if name in used]
    lines = [
        *(each.comment() for each in inputs if each.is_stated),
        f"<ir_version: {10 if b.opset < 23 else 11}, opset_import: [{imports}]>",
        f"main ({', '.join(each.value.declared() for each in inputs)}) => ({', '.join(outputs)})",
        f"<{', '.join(stored)}>",
        "{",
        *control.indented(b.lines),
        "}",
        *functions,
    ]
    return Drawn(seed, b.opset, "\n".join(lines) + "\n", inputs, b.types)

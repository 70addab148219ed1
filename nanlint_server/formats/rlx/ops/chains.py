"""Reads the steps of an `ElementwiseRegion`."""

from collections.abc import Collection
from typing import Any, NamedTuple

from nanlint_server.formats.rlx.dtypes import VARIANTS
from nanlint_server.formats.rlx.fields import Fields, is_integer, tagged
from nanlint_server.formats.rlx.ops.elementwise import FAMILIES

_OPERAND_COUNTS = {"Activation": 1, "Binary": 2, "Compare": 2, "Where": 3, "Cast": 1}
_SOURCES = ("Input", "Step")
_VARIANTS: dict[str, Collection[str]] = {**FAMILIES, "Cast": VARIANTS}


class ChainStep(NamedTuple):
    kind: str
    variant: str  # empty for `Where`
    reads: tuple[int, ...]  # places in the list of the region's operands, and then of its steps


def read_chain(fields: Fields, inputs: int) -> list[ChainStep]:
    chain = fields.get("chain", lambda value: isinstance(value, list) and bool(value), "a list of steps")
    return [_step(fields, written, number, inputs) for number, written in enumerate(chain)]


def _step(fields: Fields, written: Any, number: int, inputs: int) -> ChainStep:
    kind, parts = tagged(written)
    kind = kind and fields.word_in("chain", kind, _OPERAND_COUNTS, "a kind of step")
    named = kind in _VARIANTS
    if not (
        kind
        and isinstance(parts, list)
        and len(parts) == named + _OPERAND_COUNTS[kind]
        and isinstance(parts[0], str) == named
    ):
        shown = kind or "Binary"
        variant = [next(iter(_VARIANTS[shown]))] if shown in _VARIANTS else []
        example = fields.dialect.op_text({shown: variant + [{"Input": 0}] * _OPERAND_COUNTS[shown]})
        raise fields.fault("chain", f"has a step {number} that is not written like `{example}`")
    what = f"a variant of `{kind}`"
    word = fields.word_in("chain", parts[0], _VARIANTS[kind], what, kind in FAMILIES) if named else ""
    return ChainStep(kind, word, tuple(_place(fields, part, number, inputs) for part in parts[named:]))


def _place(fields: Fields, operand: Any, number: int, inputs: int) -> int:
    source, index = tagged(operand)
    source = fields.meant(source, _SOURCES)
    if source not in _SOURCES or not is_integer(index):
        forms = " or ".join(f"`{fields.dialect.op_text({name: 0})}`" for name in _SOURCES)
        raise fields.fault("chain", f"has an operand in step {number} that is not written like {forms}")
    if source == "Input" and index >= inputs:
        raise fields.fault("chain", f"reads input {index} in step {number}, but the last is {inputs - 1}")
    if source == "Step" and index >= number:
        raise fields.fault("chain", f"reads step {index} in step {number}, before it is computed")
    return int(index + inputs * (source == "Step"))

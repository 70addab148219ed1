"""What a halve report says beside its figures: what was assumed, and what the user can do next."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from nanlint_server import limits
from nanlint_server.advice import advice, flag
from nanlint_server.analysis.result import Analysis
from nanlint_server.facts.bounds import has_inf
from nanlint_server.formats.files import syntax_for
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model
from nanlint_server.jobs.halve.dataflow import Dataflow, FloatOp
from nanlint_server.jobs.halve.ends import InputRanges
from nanlint_server.jobs.halve.ranges import MARGIN
from nanlint_server.jobs.halve.result import MeasuredValue
from nanlint_server.ops.entry import Role
from nanlint_server.ops.resolved import entry_of
from nanlint_server.settings.model import Settings
from nanlint_server.transforms import apply
from nanlint_server.words import counted, listed

# A number with as few binary digits as 5/16 was most likely written so, and not rounded.
_PLAIN_FRACTION = 16


def assumptions(
    analysis: Analysis, ranges: InputRanges, ends: Mapping[str, int], half_sums: str
) -> Iterator[str]:
    inputs = analysis.model.graph.inputs
    for name in (value.public_name for value in inputs if value.public_name in ranges):
        yield f"`{name}` within {ranges[name][0]:g} to {ranges[name][1]:g}"
    if halves := {
        ends[value.name] for value in inputs if value.name in ends and value.public_name not in ranges
    }:
        yield f"inputs that fit {dtypes.NAMES[min(halves)]}"
    shapes = (analysis.root.fact(value.name).shape for value in inputs)
    if any(shape is None or not all(isinstance(size, int) for size in shape) for shape in shapes):
        yield f"open sizes up to {limits.OPEN_AXIS:,}"
    yield "sums inside an op in " + (f"float16 in any order, since {half_sums}" if half_sums else "float32")


def proving_again(target: Path, ranges: InputRanges) -> Iterator[str]:
    """For a result with float16 sums. A text says so in a comment, and a binary cannot."""
    if syntax_for(target) is not ONNX_TEXT:
        spans = flag("range", *(f"{name}={low!r}:{high!r}" for name, (low, high) in ranges.items()))
        command = shlex.join(["nanlint", "check", str(target), *flag("accumulate", "f16"), *spans])
        how = advice(f"run `{command}`", 'set `accumulate = "f16"` in its settings')
        yield f"the file does not say that its sums are in float16. To prove it again, {how}"


def broadcasts_to_mend(model: Model, stated: Settings, output: Path | None) -> Iterator[str]:
    """Scaling a product adds broadcasts, so a model that suited its target may no longer."""
    if stated.target and (count := apply("legalize", model, targets=stated.chosen_targets).changed):
        flags = shlex.join(flag("target", *stated.target))
        how = advice(f"`nanlint check {shlex.quote(str(output))} {flags}`", "linting it")
        how = how if output else "`check` with that `target`"
        yield f"{counted(count, 'op')} of the result may need a rewrite for the target; {how} shows which"


def open_inputs(flow: Dataflow, ranges: InputRanges) -> Iterator[str]:
    """Names the inputs without a range that floats are computed from."""
    graph = flow.model.graph
    sources = {value.name: {value.public_name} for value in graph.inputs if value.public_name not in ranges}
    for node in graph.nodes:
        if node.inputs and node.inputs[0] in sources and node.value not in flow.scopes:
            sources |= dict.fromkeys(
                node.outputs if entry_of(node).keeps_values else (), sources[node.inputs[0]]
            )
    used = {
        source
        for op in flow.ops
        for name in (*op.operands.values(), *op.node.inputs[: op.entry.casts])
        for source in sources.get(name, ())
        if op.context[0].dtype != dtypes.BOOL
    }
    if names := [f"`{value.public_name}`" for value in graph.inputs if value.public_name in used]:
        ranged = advice("`--range NAME=LO:HI`", "a comment `nanlint: range NAME LO HI`")
        yield f"with {ranged} for {listed(names)}, more may be proven"


def tight_outputs(unproven: Iterable[MeasuredValue], ends: Mapping[str, int]) -> Iterator[str]:
    """An output that has to be half cannot be scaled to get its margin."""
    for name, peak in unproven:
        if name in ends and peak and MARGIN * peak > (largest := dtypes.FLOATS[ends[name]].largest):
            fate = "overflows there" if peak > largest else f"lacks room for {MARGIN} times as much"
            yield f"the {dtypes.NAMES[ends[name]]} output `{name}` reached {peak:.3g} in float32, and {fate}"


def stored_faults(flow: Dataflow) -> Iterator[str]:
    """A half weight that is Inf was most likely a number once."""
    harmless = Role.COPIED | Role.FLOOR | Role.CEILING | Role.TERM
    for name in flow.constants:
        roles = (
            op.entry.role(slot) for op in flow.readers[name] for slot, x in op.operands.items() if x == name
        )
        if has_inf(flow.fact(name).bounds) and not all(role & harmless for role in roles):
            yield f"the weight `{name}` holds Inf. If it overflowed, only the float32 model can give it back"


def rounded_positions(flow: Dataflow, ops: Iterable[FloatOp]) -> Iterator[str]:
    """`ops` work out positions in a model that was half. A constant of theirs may have lost its digits."""
    for op in ops:
        for name in (name for name in op.operands.values() if name in flow.constants):
            elements = flow.constants[name].array()
            assert elements is not None
            with np.errstate(all="ignore"):
                is_plain = (elements % 1 == 0) | (np.frexp(elements)[0] * _PLAIN_FRACTION % 1 == 0)
            if not is_plain.all() and any(
                (dtypes.round_to(elements, half) == elements).all() for half in dtypes.HALVES
            ):
                yield (
                    f"`{op.name}` works out positions from `{name}`, which was rounded to half. Long inputs "
                    "may come out otherwise; only the float32 model can give the digits back"
                )
                return

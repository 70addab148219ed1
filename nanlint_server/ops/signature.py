"""Checks a node against its op's schema, as ONNX's checker does, and finds its result types."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from nanlint_server.facts.fact import ABSENT, Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Attribute
from nanlint_server.ir.types import wrapped
from nanlint_server.ops.common.checks import not_a_choice
from nanlint_server.ops.events import Refusal, Refused, SpellDtype
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.schemas import Parameter, Schema, versions_of

_TYPE = attrgetter("dtype", "container")


def signature_of(op: OpContext) -> object:
    """All that `check_signature` looks at. Constants differ only in their elements, which it does not."""
    operation, items = op.operation, op.attributes.items
    is_literal = len(items) == 1 and items[0].kind == "tensor" and not items[0].ref
    form = (*operation[:3], items[0].name, *operation[4:]) if is_literal else operation
    return form, *map(_TYPE, op.operands)


def check_signature(op: OpContext, schema: Schema) -> None:
    """Raises Refused with every fault found. Sets the result types that the schema decides."""
    given = [op.has_operand(slot) for slot in range(len(op.operands))]
    refusals = [
        *_slots(op, given, schema.inputs, "operand"),
        *_slots(op, op.results, schema.outputs, "result"),
    ]
    bound: dict[str, int] = {}
    if not refusals:
        refusals += _types(op, schema, bound)
    refusals += _attributes(op, schema)
    if refusals:
        raise Refused(*refusals)
    for index in range(len(op.results)):
        name = _parameter(schema.outputs, index).type
        allowed = schema.types[name]
        if name in bound:
            op.dtypes[index] = op[bound[name]].dtype
        elif len(allowed) == 1:
            op.dtypes[index] = dtypes.BY_NAME.get(allowed[0][len("tensor(") : -1], dtypes.UNDEFINED)


def _parameter(parameters: Sequence[Parameter], index: int) -> Parameter:
    return parameters[min(index, len(parameters) - 1)]


def _slots(
    op: OpContext, given: Sequence[bool], parameters: Sequence[Parameter], noun: str
) -> Iterator[Refusal]:
    if (
        len(given) == len(parameters)
        and all(given)
        and not (parameters and parameters[-1].option == "variadic")
    ):
        return
    variadic = bool(parameters) and parameters[-1].option == "variadic"
    least = max((i + 1 for i, parameter in enumerate(parameters) if parameter.option == "single"), default=0)
    if variadic:
        least = len(parameters) - 1 + parameters[-1].least
    most = len(given) if variadic else len(parameters)
    verb = "takes" if noun == "operand" else "gives"
    if not least <= len(given) <= most:
        count = f"at least {least}" if variadic else str(least) if least == most else f"{least} to {most}"
        plural = "s" * ((least if variadic else most) != 1)
        listed = ", ".join(
            parameter.name + "?" * (parameter.option == "optional") for parameter in parameters
        )
        message = f"`{op.spelling}` {verb} {count} {noun}{plural}, not {len(given)}"
        yield Refusal("bad-operands", message, hint=listed and f"its {noun}s are `{listed}`")
        return
    for index, is_given in enumerate(given):
        parameter = _parameter(parameters, index)
        if not is_given and (
            parameter.option == "single" or (parameter.option == "variadic" and parameter.homogeneous)
        ):
            message = f"the {noun} `{parameter.name}` of `{op.spelling}` cannot be left out"
            yield Refusal("bad-operands", message)


def _type_text(known: Fact) -> str:
    """The type as schemas spell it, or nothing if it is not known."""
    if not known.dtype or not {"seq", "optional"}.issuperset(known.container):
        return ""
    return wrapped(f"tensor({dtypes.NAMES[known.dtype]})", known.container)


def _spelled(known: Fact, spell: SpellDtype) -> str:
    return wrapped(spell(known.dtype), known.container)


def _types(op: OpContext, schema: Schema, bound: dict[str, int]) -> Iterator[Refusal]:
    for index, operand in enumerate(op.operands):
        parameter = _parameter(schema.inputs, index)
        if operand is ABSENT or not (text := _type_text(operand)):
            continue
        if text not in schema.types[parameter.type]:
            yield _not_allowed(op, index, parameter, schema.types[parameter.type])
            return
        if parameter.homogeneous and text != _type_text(op[bound.setdefault(parameter.type, index)]):
            yield _differing(op, bound[parameter.type], index)
            return


def _not_allowed(op: OpContext, index: int, parameter: Parameter, allowed: Sequence[str]) -> Refusal:
    name, operand, spelling = op.quoted(index), op[index], op.spelling
    codes = [dtypes.BY_NAME[text[len("tensor(") : -1]] for text in allowed if text.startswith("tensor(")]

    def message(spell: SpellDtype) -> str:
        found = f"{name} is {_spelled(operand, spell)}"
        if not 0 < len(codes) <= 4:
            return f"{found}, which `{spelling}` does not take as `{parameter.name}`"
        return f"{found}, but `{spelling}` needs {' or '.join(map(spell, codes))} as `{parameter.name}`"

    text = _type_text(operand)
    later = (
        s.since
        for s in versions_of(op.name, op.operation.domain)
        if s.since > op.version and _allows(s, index, text)
    )
    since = next(later, None)
    hint = f"opset {since} allows it, and this file has {op.version}" if since else "convert it with `Cast`"
    return Refusal("type-mismatch", message, index, hint="" if operand.container else hint)


def _allows(schema: Schema, index: int, text: str) -> bool:
    return bool(schema.inputs) and text in schema.types[_parameter(schema.inputs, index).type]


def _differing(op: OpContext, first: int, second: int) -> Refusal:
    sides, spelling = [(op.quoted(index), op[index]) for index in (first, second)], op.spelling

    def message(spell: SpellDtype) -> str:
        return f"`{spelling}` needs one type, but " + " and ".join(
            f"{n} is {_spelled(f, spell)}" for n, f in sides
        )

    return Refusal("type-mismatch", message, second, hint="convert one of them with `Cast`")


def _attributes(op: OpContext, schema: Schema) -> Iterator[Refusal]:
    seen: set[str] = set()
    misnamed = False
    for item in op.attributes.items:
        if item.name in seen:
            yield Refusal("bad-attribute", f"the attribute `{item.name}` is given twice", attribute=item.name)
        elif item.name in schema.attributes:
            yield from _attribute_value(op, item, schema.attributes[item.name].kind)
        elif not item.name.startswith("__") and not schema.any_attributes:
            misnamed = True
            moved = any(parameter.name == item.name for parameter in schema.inputs)
            hint = f"in opset {op.version}, `{item.name}` is an operand" if moved else ""
            message = f"`{op.spelling}` has no attribute `{item.name}`"
            yield Refusal("bad-attribute", message, attribute=item.name, hint=hint)
        seen.add(item.name)
    for name, spec in schema.attributes.items():
        if spec.required and name not in seen and not misnamed:
            yield Refusal("bad-attribute", f"`{op.spelling}` needs the attribute `{name}` ({spec.kind})")


def _attribute_value(op: OpContext, item: Attribute, kind: str) -> Iterator[Refusal]:
    choices = op.entry.choices.get(item.name)
    if item.kind != kind and (item.kind or not item.ref):
        message = f"`{item.name}` of `{op.spelling}` has type {kind}, but this is {item.kind or 'untyped'}"
        yield Refusal("bad-attribute", message, attribute=item.name)
    elif choices and not item.ref and item.value not in choices:
        yield not_a_choice(op, item.name, item.value, choices)

"""Checks a node against its op's schema, as ONNX's checker does, and finds its result types."""

from collections.abc import Iterator, Sequence

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Attribute, Node
from nanlint_server.ir.types import wrapped
from nanlint_server.ops.facts import ABSENT, Fact
from nanlint_server.ops.schemas import Parameter, Schema, versions_of
from nanlint_server.ops.step import Refusal, Refused, SpellDtype
from nanlint_server.ops.use import Use

_CHOICES = {
    "auto_pad": ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""),
    "Pad.mode": ("constant", "reflect", "edge", "wrap"),
    "Gelu.approximate": ("none", "tanh"),
    "BitShift.direction": ("LEFT", "RIGHT"),
    "DepthToSpace.mode": ("DCR", "CRD"),
    "Resize.mode": ("nearest", "linear", "cubic"),
    "ScatterND.reduction": ("none", "add", "mul", "max", "min", "mean"),
    "ScatterElements.reduction": ("none", "add", "mul", "max", "min", "mean"),
}
# ONNX's checker lets this op carry any attribute.
_ANY_ATTRIBUTES = ("LayerNormalization",)


def check_signature(use: Use, schema: Schema) -> None:
    """Raises Refused with every fault found. Sets the result types that the schema decides."""
    node, accepted = use.node, use.setting.accepted
    key = (
        node.key,
        "" in node.inputs and node.inputs,
        *[(known.dtype, known.container) for known in use.operands],
    )
    if accepted and key in accepted:
        use.dtypes = accepted[key].copy()
        return
    refusals = [
        *_slots(node, node.inputs, schema.inputs, "operand"),
        *_slots(node, node.outputs, schema.outputs, "result"),
    ]
    bound: dict[str, int] = {}
    if not refusals:
        refusals += _types(use, schema, bound)
    refusals += _attributes(node, schema, use.version)
    if refusals:
        raise Refused(*refusals)
    for index in range(len(node.outputs)):
        name = _parameter(schema.outputs, index).type
        allowed = schema.types[name]
        if name in bound:
            use.dtypes[index] = use[bound[name]].dtype
        elif len(allowed) == 1:
            use.dtypes[index] = dtypes.BY_NAME.get(allowed[0][len("tensor(") : -1], dtypes.UNDEFINED)
    if accepted is not None:
        accepted[key] = use.dtypes.copy()


def _parameter(parameters: Sequence[Parameter], index: int) -> Parameter:
    return parameters[min(index, len(parameters) - 1)]


def _slots(node: Node, names: Sequence[str], parameters: Sequence[Parameter], noun: str) -> Iterator[Refusal]:
    variadic = bool(parameters) and parameters[-1].option == "variadic"
    least = max((i + 1 for i, parameter in enumerate(parameters) if parameter.option == "single"), default=0)
    if variadic:
        least = len(parameters) - 1 + parameters[-1].least
    most = len(names) if variadic else len(parameters)
    verb = "takes" if noun == "operand" else "gives"
    if not least <= len(names) <= most:
        count = f"at least {least}" if variadic else str(least) if least == most else f"{least} to {most}"
        plural = "s" * ((least if variadic else most) != 1)
        listed = ", ".join(
            parameter.name + "?" * (parameter.option == "optional") for parameter in parameters
        )
        message = f"`{node.spelling}` {verb} {count} {noun}{plural}, not {len(names)}"
        yield Refusal("bad-operands", message, hint=listed and f"its {noun}s are `{listed}`")
        return
    for index, name in enumerate(names):
        parameter = _parameter(parameters, index)
        if not name and (
            parameter.option == "single" or (parameter.option == "variadic" and parameter.homogeneous)
        ):
            message = f"the {noun} `{parameter.name}` of `{node.spelling}` cannot be left out"
            yield Refusal("bad-operands", message)


def _type_text(known: Fact) -> str:
    """The type as schemas spell it, or nothing if it is not known."""
    if not known.dtype or not {"seq", "optional"}.issuperset(known.container):
        return ""
    return wrapped(f"tensor({dtypes.NAMES[known.dtype]})", known.container)


def _spelled(known: Fact, spell: SpellDtype) -> str:
    return wrapped(spell(known.dtype), known.container)


def _types(use: Use, schema: Schema, bound: dict[str, int]) -> Iterator[Refusal]:
    for index, operand in enumerate(use.operands):
        parameter = _parameter(schema.inputs, index)
        if operand is ABSENT or not (text := _type_text(operand)):
            continue
        if text not in schema.types[parameter.type]:
            yield _not_allowed(use, index, parameter, schema.types[parameter.type])
            return
        if parameter.homogeneous and text != _type_text(use[bound.setdefault(parameter.type, index)]):
            yield _differing(use, bound[parameter.type], index)
            return


def _not_allowed(use: Use, index: int, parameter: Parameter, allowed: Sequence[str]) -> Refusal:
    name, operand, op = use.name(index), use[index], use.node.spelling
    codes = [dtypes.BY_NAME[text[len("tensor(") : -1]] for text in allowed if text.startswith("tensor(")]

    def message(spell: SpellDtype) -> str:
        found = f"{name} is {_spelled(operand, spell)}"
        if not 0 < len(codes) <= 4:
            return f"{found}, which `{op}` does not take as `{parameter.name}`"
        return f"{found}, but `{op}` needs {' or '.join(map(spell, codes))} as `{parameter.name}`"

    text = _type_text(operand)
    later = (s.since for s in versions_of(use.op) if s.since > use.version and _allows(s, index, text))
    since = next(later, None)
    hint = f"opset {since} allows it, and this file has {use.version}" if since else "convert it with `Cast`"
    return Refusal("type-mismatch", message, index, hint="" if operand.container else hint)


def _allows(schema: Schema, index: int, text: str) -> bool:
    return bool(schema.inputs) and text in schema.types[_parameter(schema.inputs, index).type]


def _differing(use: Use, first: int, second: int) -> Refusal:
    sides, op = [(use.name(index), use[index]) for index in (first, second)], use.node.spelling

    def message(spell: SpellDtype) -> str:
        return f"`{op}` needs one type, but " + " and ".join(f"{n} is {_spelled(f, spell)}" for n, f in sides)

    return Refusal("type-mismatch", message, second, hint="convert one of them with `Cast`")


def _attributes(node: Node, schema: Schema, opset: int) -> Iterator[Refusal]:
    seen: set[str] = set()
    misnamed = False
    for item in node.attributes.items:
        if item.name in seen:
            yield Refusal("bad-attribute", f"the attribute `{item.name}` is given twice", attribute=item.name)
        elif item.name in schema.attributes:
            yield from _attribute_value(node, item, schema.attributes[item.name].kind)
        elif not item.name.startswith("__") and node.op not in _ANY_ATTRIBUTES:
            misnamed = True
            moved = any(parameter.name == item.name for parameter in schema.inputs)
            hint = f"in opset {opset}, `{item.name}` is an operand" if moved else ""
            message = f"`{node.spelling}` has no attribute `{item.name}`"
            yield Refusal("bad-attribute", message, attribute=item.name, hint=hint)
        seen.add(item.name)
    for name, spec in schema.attributes.items():
        if spec.required and name not in seen and not misnamed:
            yield Refusal("bad-attribute", f"`{node.spelling}` needs the attribute `{name}` ({spec.kind})")


def _attribute_value(node: Node, item: Attribute, kind: str) -> Iterator[Refusal]:
    choices = _CHOICES.get(item.name) or _CHOICES.get(f"{node.op}.{item.name}")
    if item.kind != kind and (item.kind or not item.ref):
        message = f"`{item.name}` of `{node.spelling}` has type {kind}, but this is {item.kind or 'untyped'}"
        yield Refusal("bad-attribute", message, attribute=item.name)
    elif choices and not item.ref and item.value not in choices:
        hint = "it is one of " + ", ".join(f"`{choice}`" for choice in choices if choice)
        message = f"`{item.name}` of `{node.spelling}` cannot be `{item.value[:60]}`"
        yield Refusal("bad-attribute", message, attribute=item.name, hint=hint)

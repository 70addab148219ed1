"""Cuts a generated graph down while it still fails. It relies on the generator's layout and unique names."""

import re

import onnx

from support.generator.builder import words_in

_STATEMENT = re.compile(r" +([\w, ]+) = ")
_SIGNATURE = re.compile(r"^main \((.*)\) => \((.*)\)\n<(.*)>$", re.MULTILINE)
_COMMA = re.compile(r", (?![^{]*\})")
_FUNCTION = re.compile(r'^<domain: "local".*\n(\w+) (?:.*\n)+?\}\n', re.MULTILINE)
_TRIALS = 150


def _statements(lines):
    """The results, first line and end of each statement, the last first."""
    for first in reversed(range(len(lines))):
        if found := _STATEMENT.match(lines[first]):
            end = first + 1
            while (text := "".join(lines[first:end])).count("{") > text.count("}"):
                end += 1
            yield found[1].split(", "), first, end


def _is_read(text, name):
    return len(re.findall(rf"\b{name}\b", text)) > 1


def _tidied(text):
    """Without the statements, functions, inputs and initializers that nothing reads."""
    while True:
        lines = text.split("\n")
        dead = ((a, b) for names, a, b in _statements(lines) if not any(_is_read(text, n) for n in names))
        if span := next(dead, None):
            text = "\n".join(lines[: span[0]] + lines[span[1] :])
        elif unused := next((f for f in _FUNCTION.finditer(text) if not _is_read(text, f[1])), None):
            text = text.replace(unused[0], "")
        else:
            break
    found = _SIGNATURE.search(text)
    used = words_in(text[found.end() :])
    inputs, stored = (
        ", ".join(each for each in _COMMA.split(listed) if each and each.split()[1] in used)
        for listed in (found[1], found[3])
    )
    head = [line for line in text[: found.start()].splitlines() if line[0] != "#" or line.split()[3] in used]
    return "\n".join([*head, f"main ({inputs}) => ({found[2]})", f"<{stored}>"]) + text[found.end() :]


def _with_outputs(text, outputs):
    found = _SIGNATURE.search(text)
    return text[: found.start(2)] + ", ".join(outputs) + text[found.end(2) :]


def _declared(text, name):
    """A value as an output, with the type and rank that ONNX infers, if it does."""
    inferred = onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text)).graph.value_info
    type = next((each.type.tensor_type for each in inferred if each.name == name), None)
    if not type or not type.HasField("shape"):
        return name
    sizes = ",".join("?" * len(type.shape.dim))
    return f"{onnx.TensorProto.DataType.Name(type.elem_type).lower()}{sizes and f'[{sizes}]'} {name}"


def _candidates(drawn):
    text, lines = drawn.text, drawn.text.split("\n")
    outputs = _SIGNATURE.search(text)[2].split(", ")
    yield text
    for output in outputs if len(outputs) > 1 else ():
        yield _with_outputs(text, [output])
    statements = list(_statements(lines))
    for names, first, _ in reversed(statements):
        if (
            first < lines.index("}")
            and lines[first].startswith("  v")
            and drawn.types[names[0]] != "container"
            and names[0] not in words_in(" ".join(outputs))
        ):
            yield _with_outputs(text, [_declared(text, names[0])])
    for names, _, end in statements:
        operands = re.findall(r"\w+", lines[end - 1].rpartition("(")[2])
        for name, operand in ((name, operand) for name in names for operand in operands):
            if drawn.types.get(operand) == drawn.types[name] and not re.search(rf"=> \(.*\b{name}\b", text):
                after = re.sub(rf"\b{name}\b", operand, "\n".join(lines[end:]))
                yield "\n".join([*lines[:end], after])


def _is_consistent(text):
    try:
        onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text), check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, ValueError):
        return False
    return True


def shrunk(drawn, fails):
    """A cut must not make the graph wrong in a way that onnxruntime overlooks."""
    seen, was_consistent = set(), _is_consistent(drawn.text)
    while len(seen) < _TRIALS:
        for text in map(_tidied, _candidates(drawn)):
            if len(text) < len(drawn.text) and text not in seen:
                seen.add(text)
                inputs = [each for each in drawn.inputs if each.value.name in words_in(text)]
                smaller = drawn._replace(text=text, inputs=inputs)
                if (_is_consistent(text) or not was_consistent) and fails(smaller):
                    drawn = smaller
                    break
        else:
            break
    return drawn

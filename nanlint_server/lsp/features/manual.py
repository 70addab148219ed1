"""ONNX's own description of an op, as Markdown. The first use imports `onnx`."""

import inspect
import re
from collections.abc import Iterator

from nanlint_server.lsp.markup import code


def op_manual(op: str, opset: int, attribute: str = "") -> str:
    """`op` includes its domain. With `attribute`, only the text on that."""
    from onnx import defs

    domain, _, name = op.rpartition(".")
    try:
        schema = defs.get_schema(name, opset, domain)
    except (defs.SchemaError, TypeError):
        return ""
    attributes = {name: spec.description for name, spec in schema.attributes.items()}
    if attribute:
        return attributes.get(attribute, "")
    types = {
        each.type_param_str: re.sub(r"\btensor\((\w+)\)", r"\1", ", ".join(each.allowed_type_strs))
        for each in schema.type_constraints
    }
    sections = {
        "Inputs": {each.name: each.description for each in schema.inputs},
        "Attributes": attributes,
        "Outputs": {each.name: each.description for each in schema.outputs},
        "Types": types,
    }
    version = f"Version {schema.since_version} of the op, in opset {opset}."
    return "\n\n".join([inspect.cleandoc(schema.doc or ""), *_lists(sections), version])


def _lists(sections: dict[str, dict[str, str]]) -> Iterator[str]:
    for title, entries in sections.items():
        if entries:
            yield f"**{title}**"
            yield "\n".join(f"- {code(name)}: {' '.join(text.split())}" for name, text in entries.items())

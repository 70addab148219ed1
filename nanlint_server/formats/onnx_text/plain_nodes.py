"""The form that nearly every node has, read in one match: `[name] y = Op <attributes> (a, b)`.

It takes a tenth of the time of `nodes.py`, which reads all the rest and words every error.
"""

import re
from contextlib import suppress

from nanlint_server.formats.onnx_text.attributes import AttributeReader
from nanlint_server.formats.onnx_text.cursor import WORD, Cursor, ParseError
from nanlint_server.formats.onnx_text.literals import read_tensor
from nanlint_server.formats.onnx_text.nodes import LONGEST_SHARED, SharedAttributes, read_attributes
from nanlint_server.formats.onnx_text.values import PLAIN_TYPE, plain_type, tensor_shape
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attribute, Attributes, Block, Graph, Node
from nanlint_server.ir.source import Layout, Span

# A class of one character is matched five times faster than any other, so backslashes are looked for apart.
_NAME = rf'(?:"([^"]++)"|({WORD}))'
_ANY_NAME = rf'(?:"[^"]++"|{WORD})'
_NAMES = re.compile(_NAME)
# The empty choice at the end keeps a search from passing over a node of another form.
_NODE = re.compile(
    rf"(?:\[{_NAME}\] *+)?{_NAME} *+= *+({WORD}) *+(<[^>]*+>)? *+"
    rf"\((?:{_NAME}(?:, *+{_NAME}((?:, *+{_ANY_NAME})*+))?)?\)()"
    r"[ \t\r\n]*+(?:#[^\n]*+\n[ \t\r\n]*+)*+(?![<#\f\v])|"
)
_OUTPUT, _OP, _ATTRIBUTES, _END = 3, 5, 6, 12  # groups
_LITERAL = re.compile(rf"<({WORD})(?:: tensor)? = {PLAIN_TYPE} *+(?=\{{)")
_NOWHERE = Span(0, 0)  # for errors that `nodes.py` will find again


class PlainNodes:
    def __init__(self, cursor: Cursor, attributes: SharedAttributes) -> None:
        self._cursor = cursor
        self._attributes = attributes
        self._examples: dict[tuple[str, str | None, int], Node] = {}
        self._backslash = -1  # the next one, or the end of the text

    def read(self, nodes: Block[Node], base: int, until: int) -> bool:
        """Adds the plain nodes ahead, if there are any. Only the first may start past `until`."""
        cursor, examples, count = self._cursor, self._examples, len(nodes)
        text, start = cursor.text, cursor.pos
        if self._backslash < start:
            self._backslash = text.find("\\", start) % (len(text) + 1)
        for found in _NODE.finditer(text, start, self._backslash):
            quoted_name, name, quoted_output, output, op, listed, quoted_a, a, quoted_b, b, rest, _ = (
                found.groups()
            )
            if not op:
                break
            a, b = quoted_a or a, quoted_b or b
            if rest:
                inputs = (a, b, *[quoted or word for quoted, word in _NAMES.findall(rest)])
            else:
                inputs = (a, b) if b else (a,) if a else ()
            form = op, listed, -2 if a == b and b and not rest else len(inputs)
            if example := examples.get(form):
                nodes.append(example.twin(inputs, (quoted_output or output,), quoted_name or name or ""))
            elif attributes := self._attributes_of(found):
                examples[form] = Node(
                    op, inputs, (quoted_output or output,), attributes, quoted_name or name or ""
                )
                nodes.append(examples[form])
            else:
                break
            nodes.starts.append(start - base)
            cursor.end, start = found.end(_END), found.end()
            if start >= until:
                break
        cursor.pos = start
        return len(nodes) > count

    def _attributes_of(self, node: re.Match[str]) -> Attributes | None:
        """None unless they are sound, and short enough to be shared."""
        if not (listed := node[_ATTRIBUTES]):
            return NO_ATTRIBUTES
        if listed not in self._attributes and len(listed) <= LONGEST_SHARED:
            with suppress(ParseError):
                self._learn(listed)
        return self._attributes.get(listed)

    def _learn(self, listed: str) -> None:
        if found := _LITERAL.match(listed):
            cursor = Cursor(listed, found.end())
            tensor = read_tensor(cursor, *tensor_shape(plain_type(found[2], found[3]), _NOWHERE), "")
            if cursor.pos == len(listed) - 1 and not cursor.problems:
                self._attributes[listed] = Attributes((Attribute(found[1], "tensor", tensor),))
        else:
            read_attributes(
                AttributeReader(Cursor(listed, held=self._cursor.held), 0, _no_graph), self._attributes
            )


def _no_graph() -> Graph:
    raise ParseError(_NOWHERE, "a plain node holds no graph")


def plain_layout(text: str, start: int) -> Layout | None:
    """The layout of a plain node that has no attributes."""
    found = _NODE.match(text, start)
    if not found or not found[_OP] or found[_ATTRIBUTES]:
        return None
    opening, end = text.index("(", found.end(_OP)), found.end(_END)
    inputs = [Span(name.start() - start, name.end() - start) for name in _NAMES.finditer(text, opening, end)]
    first, last = (
        found.span(_OUTPUT + 1) if found[_OUTPUT + 1] else (found.start(_OUTPUT) - 1, found.end(_OUTPUT) + 1)
    )
    op = Span(found.start(_OP) - start, found.end(_OP) - start)
    return Layout(
        end - start,
        (Span(first - start, last - start),),
        op,
        tuple(inputs),
        Span(opening - start, end - start),
    )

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

# `[^"]` is matched five times faster than `[^"\\]`, so a match is instead cut off at the next backslash.
_NAME = rf'(?:"([^"]++)"|({WORD}))'
_ANY_NAME = rf'(?:"[^"]*+"|{WORD})'  # a later operand may be left out
_NAMES = re.compile(_ANY_NAME)
# `(?:...|)` is matched twice as fast as `(?:...)?`. The empty choice at the end keeps a search from
# passing over a node of another form.
_NODE = re.compile(
    rf"(?:\[{_NAME}\] *+|){_NAME} *+= *+({WORD}) *+(<[^>]*+>|) *+"
    rf"\((?:{_NAME}(?:, *+{_NAME}(?:(?=\))|((?:, *+{_ANY_NAME})++))|)|)\)()"
    r"[ \t\r\n]*+(?:(?![<#\f\v])|(?:#[^\n]*+\n[ \t\r\n]*+)++(?![<#\f\v]))|"
)
_QUOTED_OUTPUT, _OUTPUT, _OP, _ATTRIBUTES, _END = 3, 4, 5, 6, 12  # groups
_LITERAL = re.compile(rf"<({WORD})(?:: tensor)? = {PLAIN_TYPE} *+(?=\{{)")
_SAME_TWO = -1  # in place of a count of operands, as in `Mul(x, x)`
_AHEAD = 4096
_NOWHERE = Span(0, 0)  # for errors that `nodes.py` will find again


class PlainNodes:
    def __init__(self, cursor: Cursor, attributes: SharedAttributes) -> None:
        self._cursor = cursor
        self._attributes = attributes
        self._examples: dict[object, Node] = {}  # the first node of each `operation`
        self._unescaped = range(0)  # offsets that were searched, and hold no backslash

    def read(self, nodes: Block[Node], base: int, until: int) -> bool:
        """Adds the plain nodes ahead, if there are any. Only the first may start past `until`."""
        cursor, examples, starts = self._cursor, self._examples, nodes.starts
        text, start, last = cursor.text, cursor.pos, None
        if start not in self._unescaped:  # after an error, reading may also go back
            # After an edit little is read, so the search stops at a sign that no node ends on.
            end = sign if (sign := text.find("=", max(start, until) + _AHEAD)) >= 0 else len(text)
            backslash = text.find("\\", start, end)
            self._unescaped = range(start, backslash if backslash >= 0 else end)
        for found in _NODE.finditer(text, start, self._unescaped.stop):
            quoted_name, name, quoted_y, y, op, listed, quoted_a, a, quoted_b, b, rest, _ = found.groups()
            a, b, outputs, name = quoted_a or a, quoted_b or b, (quoted_y or y,), quoted_name or name or ""
            if rest:
                inputs = (a, b, *[each.strip('"') for each in _NAMES.findall(rest)])
                form: object = op, listed, tuple(map(bool, inputs))
            elif b:
                inputs, form = (a, b), (op, listed, _SAME_TWO if a == b else 2)
            else:
                inputs, form = ((a,), (op, listed, 1)) if a else ((), (op, listed, 0))
            if example := examples.get(form):
                nodes.append(example.twin(inputs, outputs, name))
            elif op and (attributes := self._attributes_of(listed)):
                nodes.append(examples.setdefault(form, Node(op, inputs, outputs, attributes, name)))
            else:
                break
            starts.append(start - base)
            start, last = found.end(), found
            if start >= until:
                break
        if last:
            cursor.end, cursor.pos = last.end(_END), start
        return last is not None

    def _attributes_of(self, listed: str) -> Attributes | None:
        """None unless they are sound, on one line, and short enough to be shared."""
        if not listed:
            return NO_ATTRIBUTES
        if "\n" in listed:
            return None
        if listed not in self._attributes and len(listed) <= LONGEST_SHARED:
            with suppress(ParseError):
                self._share(listed)
        return self._attributes.get(listed)

    def _share(self, listed: str) -> None:
        """Reads a new list into the shared ones. Most are a `Constant`'s one tensor."""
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
    first, last = found.span(_QUOTED_OUTPUT)
    named = [(first - 1, last + 1) if first >= 0 else found.span(_OUTPUT), found.span(_OP), (opening, end)]
    named += [name.span() for name in _NAMES.finditer(text, opening, end)]
    # Half the time of `Span(...)`.
    output, op, operands, *inputs = [tuple.__new__(Span, (a - start, b - start)) for a, b in named]
    return Layout(end - start, (output,), op, tuple(inputs), operands)

"""The text does not parse.

A broken statement costs that statement alone: the rest of the file is still checked, and the values
that it was to define raise no further errors.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    scaled (float[4] x) => (float[4] y)
    <float scale = {0.5}>
    {
      y = Mul(x scale)  # <- a comma is missing
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    scaled (float[4] x) => (float[4] y)
    <float scale = {0.5}>
    {
      y = Mul(x, scale)
    }

Half floats are written as integer bit patterns, so `float16 {1.0}` is an error. The fix writes
`float16 {15360}`.
"""

from collections.abc import Iterator

from nanlint_server.formats.syntax import Parsed
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.rule import Rule


def from_reader(parsed: Parsed) -> Iterator[Finding]:
    """Every fault that reading found. A few belong to the other structural rules."""
    for rule, span, message, hint, value, fix, is_respelling in parsed.problems:
        fixes = (Fix(fix[0], "safe" if is_respelling else "guess", None, fix[1]),) if fix else ()
        yield Finding(rule, "error", span, value, message, hint, fixes=fixes)


RULE = Rule("syntax", "error", __doc__, structural=True)

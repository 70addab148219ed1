"""The ops that nanlint models, as completion and hover show them."""

from typing import NamedTuple

from nanlint_server.formats.rlx.ops import OPS
from nanlint_server.formats.rlx.ops.elementwise import FAMILIES


class RlxSignature(NamedTuple):
    name: str
    payload: str  # a valid one, to insert
    operands: tuple[str, ...]  # an optional one is in brackets, and "..." stands for any number more
    summary: str


# By spelling: an element-wise op goes under its variant.
SIGNATURES = {
    variant: RlxSignature(variant, f'{{"{name}":"{variant}"}}', OPS[name].operands, summary)
    for name, variants in FAMILIES.items()
    for variant, summary in variants.items()
} | {
    name: RlxSignature(name, f'{{"{name}":{op.example}}}' if op.example else name, op.operands, op.summary)
    for name, op in OPS.items()
    if name not in FAMILIES
}

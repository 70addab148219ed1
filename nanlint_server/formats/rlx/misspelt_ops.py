"""The error for an op that RLX lacks, where it is plain which one was meant."""

from functools import lru_cache

from nanlint_server.formats.rlx.fields import Fields
from nanlint_server.formats.rlx.op_names import OP_NAMES, folded, near_miss
from nanlint_server.formats.rlx.ops.elementwise import FAMILIES
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.ir.source import TextEdit

_VARIANTS = {folded(variant): {op: variant} for op, variants in FAMILIES.items() for variant in variants}


@lru_cache(maxsize=256)
def _nearest_op(word: str) -> str | None:
    return near_miss(word, OP_NAMES)


def refuse_near_miss(fields: Fields) -> None:
    """A real op passes, and so does a name far from all, which a newer RLX may have."""
    word, payload = fields.payload.op, fields.payload
    if word in OP_NAMES:
        return
    if variant := _VARIANTS.get(folded(word)):
        # It takes the place of the whole payload, and has no room for fields.
        meant, replaced = fields.dialect.op_text(variant), payload.span if payload.body is None else None
    elif nearest := _nearest_op(word):
        is_keyword = payload.body is None and nearest.lower() in fields.dialect.keywords
        meant, replaced = nearest.lower() if is_keyword else nearest, fields.op_span
    else:
        return
    fix = replaced and (f"Change to `{meant}`", TextEdit(replaced, meant))
    message = f"RLX has no op `{word[:60]}`"
    raise StatementError("unknown-op", fields.op_span, message, f"did you mean `{meant}`?", fix)

"""What the installed `onnx` lacks or gets wrong. It may be older than the one whose schemas are stored."""

import re
from functools import lru_cache

import onnx

from nanlint_server.ops.kernels import NoKernel
from nanlint_server.ops.resolved import ResolvedOp
from nanlint_server.ops.schemas import MICROSOFT, lookup, stored_release


def _is_older_than(release: str) -> bool:
    installed, wanted = (list(map(int, re.findall(r"\d+", each))) for each in (onnx.__version__, release))
    return installed < wanted


def upgrade_hint() -> str:
    """To follow a failure of ONNX's reference evaluator, which takes more forms with each release."""
    is_old = _is_older_than(stored_release("onnx"))
    return f" (in onnx {onnx.__version__}; a newer one may run it)" if is_old else ""


def onnx_shortfall(op: ResolvedOp) -> str:
    """Why the installed `onnx` cannot be asked about an op, as a clause. Empty if it can."""
    if _lacks(op.name, op.version, op.operation.domain):
        return f"onnx {onnx.__version__} lacks `{op.name}` as opset {op.version} defines it; upgrade `onnx`"
    mended = op.entry.onnx_mended_in(op) if op.entry.onnx_mended_in else None
    if mended and _is_older_than(mended):
        return f"onnx {onnx.__version__} can get this op wrong; upgrade `onnx` to {mended} or later"
    return ""


def require_in_onnx(op: ResolvedOp) -> None:
    if shortfall := onnx_shortfall(op):
        raise NoKernel(shortfall)


@lru_cache(maxsize=1024)
def _lacks(op: str, opset: int, domain: str) -> bool:
    """Asked about an opset that it does not know, `onnx` answers for an older version of the op."""
    wanted = None if domain == MICROSOFT else lookup(op, opset, domain)
    if wanted is None:
        return False
    try:
        return onnx.defs.get_schema(op, opset, domain).since_version < wanted.since
    except onnx.defs.SchemaError:
        return True

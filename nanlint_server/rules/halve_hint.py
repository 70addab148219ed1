"""Points from one fault of half precision to the command that mends them together."""

from nanlint_server.advice import advice
from nanlint_server.ir import dtypes


def or_halve(hint: str, dtype: int) -> str:
    """A finding is only what could be proven to fail. Mending it alone may leave a model that overflows."""
    command = {
        dtypes.FLOAT16: advice("`nanlint halve`", "saving in half precision"),
        dtypes.BFLOAT16: advice("`nanlint halve --precision bf16`", "saving in half precision, as bf16,"),
    }.get(dtype)
    return f"{hint}; {command} plans the precision of the whole model" if command else hint

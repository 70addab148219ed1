"""Points from one fault of half precision to the command that mends them together."""

from nanlint_server.ir import dtypes

_COMMANDS = {dtypes.FLOAT16: "nanlint halve", dtypes.BFLOAT16: "nanlint halve --precision bf16"}


def or_halve(hint: str, dtype: int) -> str:
    """A finding is only what could be proven to fail. Mending it alone may leave a model that overflows."""
    command = _COMMANDS.get(dtype)
    return f"{hint}; `{command}` plans the precision of the whole model" if command else hint

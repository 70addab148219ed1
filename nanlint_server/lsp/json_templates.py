"""JSON text with `%d` for each line and column. Filling one in is far quicker than writing JSON anew."""

import json

RANGE = '{"start":{"line":%d,"character":%d},"end":{"line":%d,"character":%d}}'
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class JsonText(str):
    """A result that is written out already."""


def literal(value: object) -> str:
    return _encode(value).replace("%", "%%")

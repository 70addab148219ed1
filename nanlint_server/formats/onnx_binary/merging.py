"""Makes the changes between two versions of a model in a third: the file's own message.

Writing the IR gives every field one usual form, and knows nothing of the rest. This way, whatever a change
does not touch stays exactly as its exporter wrote it.
"""

from collections import defaultdict, deque
from typing import Any

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_binary.messages import TensorProto

_TENSOR_DETAILS = ("doc_string", "metadata_props")


def merge(original: Any, before: Any, after: Any) -> None:
    """Changes `original`, which `before` is a plain copy of, as `before` was changed into `after`."""
    if before == after:
        return
    if isinstance(original, TensorProto):
        # Its elements may be in any of several fields, or in another file.
        for field, _ in original.ListFields():
            if field.name not in _TENSOR_DETAILS:
                original.ClearField(field.name)
        original.MergeFrom(after)
        return
    old, new = (dict(message.ListFields()) for message in (before, after))
    for field in (field for field in old | new if old.get(field) != new.get(field)):
        own = getattr(original, field.name)
        if field not in new:
            original.ClearField(field.name)
        elif field.message_type and field.has_presence:
            own.SetInParent()
            merge(own, getattr(before, field.name), new[field])
        elif field.message_type:
            _merge_lists(own, getattr(before, field.name), new[field], field.name)
        elif field.has_presence:
            setattr(original, field.name, new[field])
        else:
            own[:] = new[field]


def _merge_lists(original: Any, before: Any, after: Any, name: str) -> None:
    if len(original) != len(before):
        raise NanlintError(f"text does not hold each entry of its field `{name}`")
    pairs: dict[object, deque[tuple[Any, Any]]] = defaultdict(deque)
    for own, copy in zip(original, before, strict=True):
        pairs[_identity(copy)].append((own, copy))
    merged = []
    for item in after:
        if waiting := pairs.get(_identity(item)):
            own, copy = waiting.popleft()
            merge(own, copy, item)
            merged.append(own)
        else:
            merged.append(item)
    del original[:]
    original.extend(merged)


def _identity(message: Any) -> object:
    return (
        getattr(message, "name", "") or tuple(getattr(message, "output", ())) or message.SerializeToString()
    )

"""What a file holds beside the model that was read from it, and so what a copy of that model lacks."""

from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.model_text import check_printable
from nanlint_server.formats.saving import Notes, sentences
from nanlint_server.formats.syntax import Parsed

_COMMENTS = "comments are left out, and with them these settings"


def unprintable(source: SourceFile) -> str:
    """What the text of a binary would lose, in words. Empty if that is nothing."""
    parsed = source.parse()
    return "; ".join(sentences(left_behind(source, parsed, ()) | check_printable(parsed.models[0])))


def left_behind(source: SourceFile, parsed: Parsed, used: tuple[str, ...]) -> Notes:
    """`used` names the kinds of comment that have had their effect. No weight is read."""
    if source.binary:
        from nanlint_server.formats.onnx_binary.dropped_fields import dropped_fields
        from nanlint_server.formats.onnx_binary.wire import decode_model

        # Decoded again, so that `check` need not keep the messages.
        dropped = dropped_fields(decode_model(source.content)[0])
        return dropped | ({_COMMENTS: parsed.unread_settings} if parsed.unread_settings else {})
    unused = [each.text for each in parsed.directives if not each.text.startswith(used)]
    notes = {
        _COMMENTS: unused,
        f"{parsed.later_graphs} is left out": [model.graph.name for model in parsed.models[1:]],
    }
    return {note: owners for note, owners in notes.items() if owners}

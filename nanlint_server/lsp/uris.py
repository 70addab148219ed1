"""The files that an editor's URIs name. pygls knows only `file:`, and takes `localhost` for a share."""

from pathlib import Path
from urllib.parse import urlsplit

from pygls.uris import to_fs_path

# VS Code shows a binary as text under this scheme, with the binary's own path.
BINARY_SCHEME = "nanlint-onnx"


def path_of(uri: str) -> Path | None:
    """None for a document that is on no disk."""
    scheme, colon, _ = uri.partition(":")
    if not colon or scheme.lower() not in ("file", BINARY_SCHEME):
        return None
    parts = urlsplit(uri)
    host = "" if parts.netloc.lower() == "localhost" else parts.netloc
    found = to_fs_path(f"file://{host}{parts.path}")
    return Path(found) if found else None

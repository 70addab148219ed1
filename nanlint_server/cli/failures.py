"""How a run that went wrong ends: its status, and any exception as one line."""

import os

from nanlint_server.errors import NanlintError

# What a shell reports for a program that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
BROKEN_PIPE = 141


def describe(error: Exception) -> str:
    """One line for any exception. With NANLINT_DEBUG set, an internal error is raised again instead."""
    if isinstance(error, NanlintError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError):
        return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    if os.environ.get("NANLINT_DEBUG"):
        raise error
    return f"internal error, {type(error).__name__}: {error} (NANLINT_DEBUG=1 shows where)"

"""Reports nanlint's own bugs. The caller skips the node or rule that failed, and goes on with the file."""

_logged: set[tuple[str, type]] = set()


def internal_error(what: str, error: Exception) -> str:
    """Logs the first error of its kind, and returns the message for the report."""
    import logging

    if (what, type(error)) not in _logged:
        _logged.add((what, type(error)))
        log = logging.getLogger("nanlint")
        # The command line sets up no handler, and shows the message alone.
        if log.hasHandlers():
            log.error("%s failed", what, exc_info=error)
    return f"{what} failed, through a bug in nanlint: {type(error).__name__}: {str(error)[:200]}"

"""Reports nanlint's own bugs. One costs a node or a rule, never the whole file."""

_logged: set[tuple[str, type]] = set()


def own_fault(what: str, error: Exception) -> str:
    """Logs the first fault of its kind, and returns the message for the report."""
    import logging

    if (what, type(error)) not in _logged:
        _logged.add((what, type(error)))
        log = logging.getLogger("nanlint")
        # The command line sets up no handler, and shows the message alone.
        if log.hasHandlers():
            log.error("%s failed", what, exc_info=error)
    return f"{what} failed, through a bug in nanlint: {type(error).__name__}: {str(error)[:200]}"

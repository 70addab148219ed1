"""The command line: the only code that knows the terminal."""

from nanlint_server.cli.dispatch import main

__all__ = ["main"]

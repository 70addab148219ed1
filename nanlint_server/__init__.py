"""Find NaN, Inf and broadcast faults in tensor graphs, and compare graphs op by op."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nanlint_server.api import check, halve, parity, probe
    from nanlint_server.jobs.parity.compare import assert_parity, compare

__version__ = "0.1.0"
__all__ = ["assert_parity", "check", "compare", "halve", "parity", "probe"]


def __getattr__(name: str) -> object:
    """Imports a public function on first use, since every start of the command passes through here."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "jobs.parity.compare" if name in ("assert_parity", "compare") else "api"
    return getattr(import_module(f"{__name__}.{home}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

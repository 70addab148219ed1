"""Find NaN, Inf and broadcast faults in tensor graphs, and compare graphs op by op."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nanlint_server.api import check, parity, probe
    from nanlint_server.parity.compare import assert_parity, compare

__version__ = "0.1.0"
__all__ = ["assert_parity", "check", "compare", "parity", "probe"]


class _Package(ModuleType):
    """Imports the public functions on first use, since every start of the command passes through here."""

    def __getattr__(self, name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "parity.compare" if name in ("assert_parity", "compare") else "api"
        return getattr(import_module(f"{__name__}.{home}"), name)

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the subpackage `parity` or `probe` would put it in the place of that function.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Package

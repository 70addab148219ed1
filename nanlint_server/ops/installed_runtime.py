"""Imports onnxruntime, which may be any of its builds: the user can put another in the place of ours."""

from typing import Any

from nanlint_server.errors import NanlintError

OLDEST_RUNTIME = (1, 23)
_OLDEST = ".".join(map(str, OLDEST_RUNTIME))


def import_runtime() -> Any:
    """The module. Raises NanlintError if it is missing, damaged or too old."""
    try:
        # Uninstalling one of two builds leaves a folder that imports, and has neither of these in it.
        import onnxruntime.capi.onnxruntime_pybind11_state
        from onnxruntime import __version__ as version
    except ImportError as error:
        cause = " ".join(str(error).split())
        raise NanlintError(f"onnxruntime cannot be imported ({cause}); {_remedy()}") from None
    if tuple(map(int, version.split(".")[:2])) < OLDEST_RUNTIME:
        raise NanlintError(f"onnxruntime {version} is too old; {_remedy()}")
    return onnxruntime


def overlaid_builds() -> str:
    """A clause, if several packages have written the `onnxruntime` folder. The last one's providers stay."""
    builds = _builds()
    if len(builds) < 2:
        return ""
    names = " and ".join(f"`{name}`" for name in builds)
    return f"{names} are installed over each other: uninstall them, then install only the one that you want"


def _remedy() -> str:
    builds = _builds()
    if len(builds) == 1:
        return f"reinstall `{builds[0]}`, at {_OLDEST} or later"
    return overlaid_builds() or f"install `onnxruntime` or another build of it, at {_OLDEST} or later"


def _builds() -> list[str]:
    from importlib.metadata import packages_distributions

    return sorted(set(packages_distributions().get("onnxruntime", ())))

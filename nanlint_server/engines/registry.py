"""The engines, by the names that users give."""

from nanlint_server.engines.base import Engine
from nanlint_server.engines.interpreter import ModuloEngine, NumpyEngine
from nanlint_server.settings.values import one_of

ENGINES = ("numpy", "modulo", "onnxruntime", "onnxruntime-fused")
# With the form that names an execution provider, for help texts and messages.
ENGINE_FORMS = (*ENGINES, "onnxruntime:PROVIDER")


def get_engine(name: str, half_sums: bool = False) -> Engine:
    """Raises NanlintError for an unknown name, and for a provider that is missing or does not load.

    `half_sums` is for the NumPy engines. onnxruntime's kernels choose the type of their own sums.
    """
    family, colon, provider = name.partition(":")
    if colon and family == "onnxruntime":
        from nanlint_server.engines.runtime import ProviderEngine

        return ProviderEngine(provider)
    if one_of(name, ENGINE_FORMS, "engine") == "numpy":
        return NumpyEngine(half_sums=half_sums)
    if name == "modulo":
        return ModuloEngine(half_sums=half_sums)
    from nanlint_server.engines.runtime import RuntimeEngine

    return RuntimeEngine(fuses=name == "onnxruntime-fused")

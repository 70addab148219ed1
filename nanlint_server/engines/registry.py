"""The engines, by the names that users give."""

from nanlint_server.engines.base import Engine
from nanlint_server.engines.interpreter import ModuloEngine, NumpyEngine
from nanlint_server.settings.values import one_of

ENGINES = ("numpy", "modulo", "onnxruntime", "onnxruntime-fused")


def get_engine(name: str) -> Engine:
    if one_of(name, ENGINES, "engine") == "numpy":
        return NumpyEngine()
    if name == "modulo":
        return ModuloEngine()
    from nanlint_server.engines.runtime import RuntimeEngine

    return RuntimeEngine(fuses=name == "onnxruntime-fused")

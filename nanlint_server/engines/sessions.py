"""onnxruntime's sessions: their options, the arrays that go in and out, and their errors in plain words."""

import ctypes
import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.engines.base import LabelledValues
from nanlint_server.formats.raw import byte_count, from_raw, to_raw
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.installed_runtime import import_runtime

onnxruntime = import_runtime()
_NATIVE = vars(onnxruntime.capi.onnxruntime_pybind11_state)

RELEASE = f"onnxruntime {onnxruntime.__version__}"
# It came with 1.24.
TELLS_PLACEMENT = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
CPU = "CPUExecutionProvider"
# What onnxruntime raises. Its own classes share no base.
ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    ValueError,
    MemoryError,
    *(kind for kind in _NATIVE.values() if isinstance(kind, type) and issubclass(kind, Exception)),
)
_LACKING = re.compile(
    "NOT_IMPLEMENTED|not a registered function|No Op registered|official support for domain"
    "|Unrecognized attribute"
)
_PREAMBLE = re.compile(r"^.*Status Message: |^\[ONNXRuntimeError\] : \d+ : \w+ : ", re.DOTALL)
_SOURCE_PLACE = re.compile(r"\S+\.(?:cc|h):\d+ (?:[^(]*::.*?\)(?: const)?(?: \[with .*?\])? (?=\w)|\w+ )")


def start(
    model: bytes, fuses: bool = False, weights: Mapping[str, Any] = {}, threads: int = 0, provider: str = CPU
) -> Any:
    """`weights` come from `to_runtime`, and must outlive the session. The CPU runs what `provider` leaves."""
    options = _options(fuses)
    options.intra_op_num_threads = threads
    if weights:
        options.add_external_initializers(list(weights), list(weights.values()))
    if provider == CPU:
        return onnxruntime.InferenceSession(model, options, [CPU], enable_fallback=0)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(model, options, [provider, CPU], enable_fallback=0)
    if provider not in session.get_providers():
        raise RuntimeError("onnxruntime fell back to the CPU")
    return session


def nodes_by_provider(session: Any) -> Counter[str]:
    """How many nodes each provider was given, in a session that was started for another than the CPU."""
    parts = session.get_provider_graph_assignment_info()
    return Counter(part.ep_name for part in parts for _ in part.get_nodes())


def lacks_op(error: Exception) -> bool:
    return bool(_LACKING.search(str(error)))


def cause_of(error: Exception) -> str:
    text = str(error)
    if limit := re.search(r"support for domain (\S+) is till opset (\d+)", text):
        return f"{RELEASE} supports `{limit[1]}` only up to opset {limit[2]}"
    if re.search("Available memory of|Failed to allocate|bad_alloc|[Ii]nteger overflow", text):
        return f"its tensors are past the memory limit of {limits.LIVE_BYTES / 2**30:g} GiB"
    cause = " ".join(_SOURCE_PLACE.sub("", _PREAMBLE.sub("", text)).split())[:400]
    if not lacks_op(error):
        return cause
    # For a type that it lacks, it may give no words at all.
    return f"{cause} ({RELEASE})" if cause else f"{RELEASE} lacks one of its types or ops"


@cache
def _limit_memory() -> None:
    """Gives the sessions that ask for it an arena with a ceiling, or a huge shape would take all memory."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({"max_mem": limits.LIVE_BYTES}))


def _options(fuses: bool) -> Any:
    _limit_memory()
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if fuses else levels.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # The file's order. In its own, it dequantises every weight before it uses the first.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _is_extended(dtype: int) -> bool:
    """Whether NumPy itself lacks the type. onnxruntime then takes and gives only bytes."""
    return dtype >= dtypes.BFLOAT16


def to_runtime(array: Array) -> Any:
    """A value over NumPy's memory. onnxruntime refuses a weight in memory of its own."""
    dtype = dtypes.from_numpy(array.dtype)
    if not _is_extended(dtype):
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    if dtypes.BITS[dtype] >= 8:
        codes = np.asarray(array, order="C").view(f"u{array.itemsize}")
    else:
        # It takes the shape from the array, and reads packed elements from its start. The rest of the
        # array is never touched, and so takes no memory.
        codes, raw = np.empty(array.shape, np.uint8), to_raw(array)
        codes.reshape(-1)[: raw.size] = raw
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(codes, dtype)


def _from_runtime(value: Any) -> Array:
    dtype, shape = value.element_type(), tuple(value.shape())
    if _is_extended(dtype):
        return from_raw(ctypes.string_at(value.data_ptr(), byte_count(dtype, shape)), dtype, shape)
    # A copy, so that the arena's ceiling counts only the session that is running.
    return np.array(value.numpy())


def _has_only_numbers(session: Any) -> bool:
    """Whether onnxruntime can take and give every value as bytes."""
    types = [value.type for value in (*session.get_inputs(), *session.get_outputs())]
    return all(name.startswith("tensor(") and name != "tensor(string)" for name in types)


def unreadable_outputs(session: Any) -> dict[str, int]:
    """The outputs that `run` cannot give, with their types: those that NumPy lacks, beside a sequence."""
    if _has_only_numbers(session):
        return {}
    names = {value.name: value.type.removeprefix("tensor(")[:-1] for value in session.get_outputs()}
    found = {name: dtypes.BY_NAME.get(type, dtypes.UNDEFINED) for name, type in names.items()}
    return {name: dtype for name, dtype in found.items() if _is_extended(dtype)}


def run(session: Any, fed: Mapping[str, Any]) -> list[Any]:
    if _has_only_numbers(session):
        found = session.run_with_ort_values(None, {name: to_runtime(x) for name, x in fed.items()})
        return [_from_runtime(value) for value in found]
    given = {
        name: to_runtime(x) if isinstance(x, np.ndarray) and _is_extended(dtypes.from_numpy(x.dtype)) else x
        for name, x in fed.items()
    }
    return [_with_maps_as_tensors(result) for result in session.run(None, given)]


def _with_maps_as_tensors(result: Any) -> Any:
    if not isinstance(result, list):
        return result
    return [LabelledValues.of(item) if isinstance(item, dict) else item for item in result]

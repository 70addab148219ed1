"""onnxruntime's execution providers: their names, and whether they load."""

from functools import cache

from nanlint_server.engines import sessions
from nanlint_server.engines.worker_main import in_onnxruntime
from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Block, Graph, Model, Value
from nanlint_server.ir.types import Type
from nanlint_server.ops.installed_runtime import overlaid_builds
from nanlint_server.ops.writer import copy_node


def short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def find_provider(written: str) -> str:
    """onnxruntime's own name for a provider that is installed and loads."""
    listed: dict[str, str] = {
        short_name(name): name for name in sessions.onnxruntime.get_available_providers()
    }
    provider = listed.pop(short_name(written), None)
    if provider is None:
        problem = (
            f"onnxruntime has no provider `{written}`" if written else "a provider must follow the colon"
        )
    elif cause := _load_failure(provider):
        problem = f"onnxruntime lists `{provider}`, but it does not load: {cause}"
    else:
        return provider
    others = ", ".join(f"`{name}`" for name in listed)
    here = f"the {'other ' * bool(provider)}providers here are {others or 'none'}"
    raise NanlintError("; ".join(filter(None, (problem, here, overlaid_builds()))))


@cache
def _load_failure(provider: str) -> str:
    """A provider whose libraries or device are missing is still listed. Only a session shows it."""
    x, y = (Value(name, Type(dtypes.FLOAT, (1,))) for name in "xy")
    graph = Graph("trial", Block([x]), Block([y]), nodes=Block([copy_node(x.name, y.name)]))
    data = to_proto(Model(graph, opsets={"": 13}, ir_version=8)).SerializeToString()
    try:
        with in_onnxruntime(f"as it loaded `{provider}`"):
            sessions.start(data, provider=provider)
    except sessions.ERRORS as error:
        return sessions.cause_of(error)
    return ""

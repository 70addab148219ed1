"""How time and memory grow on graphs that are ten times as large: python benchmarks/growth.py"""

import io
import time
import tracemalloc

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import applicable_fixes
from nanlint_server.lint.linter import Linter
from nanlint_server.reports.check_text import render_file
from nanlint_server.settings.model import Settings

HEADER = '<ir_version: 10, opset_import: ["" : 18]>\n'


def broadcast_sum(count):
    inputs = ", ".join(f"float[N,{'M' if i % 2 else 1}] x{i}" for i in range(count))
    return f"g ({inputs}) => (y) {{ y = Sum({', '.join(f'x{i}' for i in range(count))}) }}"


def sum_of_named_sizes(count):
    inputs = ", ".join(f"float[N{i},{'M' if i % 2 else 1}] x{i}" for i in range(count))
    return f"g ({inputs}) => (y) {{ y = Sum({', '.join(f'x{i}' for i in range(count))}) }}"


def nan_origins(count):
    nodes = (f"w{i} = Constant<value = float[2] {{nan, 1}}>() a{i} = Add(x, w{i})\n" for i in range(count))
    joined = ", ".join(f"a{i}" for i in range(count))
    return f"g (float[2] x) => (y) {{ {''.join(nodes)} y = Concat<axis = 0>({joined}) }}"


def nested_loops(depth):
    body = f"l = Log(zero) a = Add(v{depth}, l) w{depth} = Concat<axis = 0>(a, v{depth})"
    for i in reversed(range(depth)):
        signature = f"b (int64 i{i}, bool go{i}, float[?] v{i + 1}) => (bool more{i}, float[?] w{i + 1})"
        body = f"w{i} = Loop(n, , v{i}) <body = {signature} {{ more{i} = Identity(go{i}) {body} }}>"
    return f"g (float[1] v0, int64 n) => (float[?] w0) <float zero = {{0}}> {{ {body} }}"


def check(text):
    """Lints, words the report, and writes out each fix."""
    report = Linter().lint(HEADER + text, ONNX_TEXT, Settings())
    assert not any(finding.rule == "not-analysed" for finding in report.findings)
    render_file("graph", report, io.StringIO())
    applicable_fixes(report, unsafe=False)


def cost(text):
    seconds = []
    for _ in range(3):
        start = time.process_time()
        check(text)
        seconds.append(time.process_time() - start)
    tracemalloc.start()
    check(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


if __name__ == "__main__":
    for graph, size in (
        (broadcast_sum, 300),
        (sum_of_named_sizes, 300),
        (nan_origins, 300),
        (nested_loops, 6),
    ):
        (seconds, peak), (more_seconds, higher_peak) = cost(graph(size)), cost(graph(10 * size))
        print(
            f"{graph.__name__} from {size} to {10 * size}: "
            f"time x{more_seconds / seconds:.1f} ({more_seconds:.2f} s), memory x{higher_peak / peak:.1f}",
            flush=True,
        )

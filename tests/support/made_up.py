"""The sets of inputs that a job would run some graphs on."""

import onnx

from nanlint_server.engines.inputs import input_sets
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.jobs.options import JobOptions


def text_of(body):
    return f'<ir_version: 10, opset_import: ["" : 23, "local" : 1, "com.microsoft" : 1]>\n{body}'


def sets_of(*graphs, on_step=lambda: None, **options):
    """Each graph is a model, or its text without a header."""
    stand_ins = StandIns(options.get("seed", 0))
    models = [
        stand_ins.supply(
            from_proto(onnx.parser.parse_model(text_of(each))) if isinstance(each, str) else each
        )
        for each in graphs
    ]
    return input_sets(models, JobOptions(**options), stand_ins, on_step=on_step)

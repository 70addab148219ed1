"""The model to halve, in one plain form: sorted, inlined, all float32, and with its weights at hand."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from nanlint_server.advice import option
from nanlint_server.analysis.keep import Keep
from nanlint_server.analysis.kept_statements import kept_statements
from nanlint_server.analysis.result import Analysis
from nanlint_server.analysis.walk import analyze
from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.left_behind import left_behind
from nanlint_server.formats.onnx_binary.syntax import ONNX_BINARY
from nanlint_server.formats.saving import as_onnx
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model, Value
from nanlint_server.ir.rebuilding import with_tensors
from nanlint_server.ir.types import Tensor
from nanlint_server.jobs.halve.reasons import Reason
from nanlint_server.jobs.halve.repairs import cast_pairs
from nanlint_server.jobs.halve.tidying import (
    replaceable_weights,
    with_unique_names,
    without_idle_ops,
    without_inputs,
)
from nanlint_server.jobs.halve.widening import half_types_of, widened
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.sides import read_checked
from nanlint_server.jobs.stated import Stated
from nanlint_server.ops.events import Refusal
from nanlint_server.settings.model import Settings
from nanlint_server.transforms.half_forms import FIRST_OPSETS
from nanlint_server.transforms.inline import inline_all
from nanlint_server.transforms.keep_marks import marked
from nanlint_server.transforms.opsets import raised
from nanlint_server.transforms.redeclare import redeclared
from nanlint_server.words import counted, listed


class HalveSubject:
    """Raises NanlintError for a model that is not well formed or lacks its weights."""

    def __init__(self, source: SourceFile, options: JobOptions, settings: Settings) -> None:
        self.source = source
        was_half = half_types_of(source.parse().models[0]) if source.parse().models else set()
        # A converter leaves wrong types behind. They are judged once the model is float32 again.
        report, self.warnings = read_checked(source, settings, "type-mismatch" if was_half else "")
        self.parsed, self.sources, self.was_half = report.parsed, report.sources, bool(was_half)
        stated = Stated(self.parsed, settings, options)
        self.stated, keep = stated.settings, stated.keep
        self.ranges, self.half_sums = self.stated.ranges, self.stated.half_sums
        named = dtypes.PRECISIONS.get(self.stated.precision)
        self.dtype = named or min(was_half, default=dtypes.FLOAT16)
        self.warnings += stated.unmatched
        self.repairs: list[str] = []
        model, changes = redeclared(report.analyses[0])
        self.refuse_weights_without_values(model)
        model, unwritten = as_onnx(marked(model, keep), source, self.parsed)
        self.lost = (
            left_behind(source, self.parsed, ("keep", "precision", "range", "target", "accumulate"))
            | unwritten
        )
        self.repairs += changes
        model = with_unique_names(inline_all(self.with_weights(model)))
        if not model.graph.outputs:
            raise NanlintError(f"{source.name}: the graph has no outputs, so there is nothing to halve")
        declared = [value for value in (*model.graph.inputs, *model.graph.outputs) if value.type]
        self.ends = {
            v.name: v.type.dtype
            for v in declared
            if v.type and v.type.kind == "tensor" and v.type.dtype in dtypes.HALVES
        }
        self.kept: dict[str, Reason] = {}
        if was_half:
            model = self.as_float32(model)
        if keep:
            self.kept |= dict.fromkeys(_kept_names(analyze(model)), Reason.ASKED)
        newer = raised(model, FIRST_OPSETS[self.dtype])
        self.notes = list(newer.notes)
        self.model = newer.model

    def refuse_weights_without_values(self, model: Model) -> None:
        """As in the other jobs, a range makes one an input like any other."""
        absent = [v for v in model.graph.inputs if v.is_weight and v.public_name not in self.ranges]
        if absent:
            remedy = (
                "; write them into the file as constants, or give each a range, with "
                f"{option('--range')}, to leave it an input"
            )
            raise self.lacking(model, len(absent), absent[0], remedy)

    def lacking(self, model: Model, count: int, first: Value, remedy: str) -> NanlintError:
        reader = next((node for node in model.graph.nodes if first.name in node.reads()), None)
        read = f", which `{reader.value}` ({reader.spelling}) reads" if reader else ""
        return NanlintError(
            f"{self.source.name}: {counted(count, 'weight is', 'weights are')} absent, starting with "
            f"`{first.public_name}`{read}. The proof needs the real weights{remedy}"
        )

    def with_weights(self, model: Model) -> Model:
        source, absent = self.source, list[str]()
        places: dict[str, None] = {}

        def loaded(tensor: Tensor, owner: str, _: object) -> Tensor:
            with prefixed(f"{source.name}: cannot read the weight `{owner}`:"):
                array = source.weights(tensor) if source.weights else tensor.array()
            if array is None:
                absent.append(owner)
                places.update(
                    dict.fromkeys([f"`{tensor.external.get('location')}`"] if tensor.external else [])
                )
            return Tensor(tensor.dtype, tensor.shape, array, name=tensor.name)

        found = with_tensors(model, loaded)
        if absent:
            remedy = f"; put {listed(list(places))} beside the model" if places else ""
            if places and source.is_in_memory:
                remedy = "; `onnx.load_external_data_for_model` loads them"
            raise self.lacking(model, len(absent), Value(absent[0]), remedy)
        return found

    def as_float32(self, model: Model) -> Model:
        analysis = analyze(model)
        if any(_mismatches(analysis)):
            self.repairs.append("casts and declarations that gave ops the wrong type were replaced")
        else:
            self.kept |= dict.fromkeys(_kept_names(analysis), Reason.UPCAST)
        if pairs := cast_pairs(model):
            self.repairs.append(f"{counted(pairs, 'pair')} of casts narrowed a value only to widen it again")
        wide = Parsed(ONNX_BINARY, "", (widened(model),))
        report, _ = read_checked(SourceFile(self.source.name, None, ONNX_BINARY, binary=wide), Settings())
        return redeclared(report.analyses[0])[0]

    def tidied(self, fed: Collection[str]) -> Model:
        """`fed` names the inputs that the samples give."""
        model = self.model
        if weights := replaceable_weights(model, fed):
            if model.defaults():
                self.notes.append(
                    f"{counted(len(weights), 'weight is', 'weights are')} no longer listed as inputs, from "
                    f"`{weights[0]}` on: the proof rests on their values"
                )
            model = without_inputs(model, weights)
        model = replace(model, ir_version=model.ir_version and max(model.ir_version, 4))
        return without_idle_ops(analyze(model))


def _kept_names(analysis: Analysis) -> Iterator[str]:
    """What is asked for is marked on the statements."""
    return (name for each in kept_statements(analysis, Keep()).values() for name in each.defined)


def _mismatches(analysis: Analysis) -> Iterator[Refusal]:
    events = (noticed.event for scope in analysis.scopes for noticed in scope.events)
    return (event for event in events if isinstance(event, Refusal) and event.rule == "type-mismatch")

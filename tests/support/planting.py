"""Adds `Log(0)` to the result of one product in a model's text."""

from nanlint_server.formats.onnx_text.printer import print_name
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes
from nanlint_server.ir.source import Span, TextEdit, apply_edits
from nanlint_server.lint.linter import Linter
from nanlint_server.settings.model import Settings

PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "MatMulNBits")


class Planter:
    def __init__(self, text):
        self.text, self.linter = text, Linter()
        self.report = self.lint(text)
        unused = {finding.value for finding in self.report.findings if finding.rule == "unused-value"}
        self.healthy = {(finding.rule, finding.value) for finding in self.report.findings}
        self.products = {
            node: (scope.site(index), scope.fact(node.outputs[0]).dtype)
            for scope in self.report.analyses[0].scopes
            for index, node in enumerate(scope.graph.nodes)
            if node.op in PRODUCTS and scope.taken and node.value not in unused
        }

    def lint(self, text):
        return self.linter.lint(text, ONNX_TEXT, Settings(ignore=frozenset({"broadcast-needs-expand"})))

    def faults(self, node):
        """The new errors and warnings, once the fault stands after this node."""
        site, dtype = self.products[node]
        layout = self.report.parsed.layout(node, site.start)
        lines = (
            f"planted_zero = Constant<value = {dtypes.NAMES[dtype]} {{0}}>()",
            "planted = Log(planted_zero)",
            f"{print_name(node.outputs[0])} = Add(planted_product, planted)",
        )
        end = site.start + layout.length
        edits = [
            TextEdit(layout.outputs[0].shifted(site.start), "planted_product"),
            TextEdit(Span(end, end), "".join(f"\n{line}" for line in lines)),
        ]
        findings = self.lint(apply_edits(self.text, edits)).findings
        return [f for f in findings if f.severity != "hint" and (f.rule, f.value) not in self.healthy]

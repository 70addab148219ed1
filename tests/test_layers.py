"""Imports point one way, as docs/architecture.md says."""

import ast

from support.files import ROOT

PACKAGE = ROOT / "nanlint_server"
LAYERS = [
    *["errors", "limits", "words", "internal_errors"],
    *["ir", "formats", "facts", "ops", "analysis", "rules", "settings", "lint"],
    *["transforms", "engines", "jobs", "reports", "api", "lsp", "cli", "__init__", "__main__"],
]
# What a library may be imported by, and what the analysis and the rules may not touch.
ONLY_IN = {"pygls": {"lsp"}, "lsprotocol": {"lsp"}, "argparse": {"cli"}, "onnxruntime": {"ops", "engines"}}
NO_IO = {"os", "io", "pathlib", "subprocess", "sys"}


def imports():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path, layer, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path, layer, alias.name) for alias in node.names)


def is_allowed(layer, module):
    top, _, rest = module.partition(".")
    target = rest.partition(".")[0]
    if top == "nanlint_server":
        return target == "__version__" or LAYERS.index(target) <= LAYERS.index(layer)
    return layer in ONLY_IN.get(top, {layer}) and not (
        layer in ("ir", "facts", "analysis", "rules") and top in NO_IO
    )


def test_no_layer_imports_one_above_it():
    found = list(imports())
    assert len(found) > 1000
    assert [(path.name, module) for path, layer, module in found if not is_allowed(layer, module)] == []

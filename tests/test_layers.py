"""Imports point one way and op names stay in the catalogue, as docs/architecture.md says."""

import ast
import json
import statistics
from collections import Counter, defaultdict

from support.files import ROOT

from nanlint_server.ops.schemas import TABLES

PACKAGE = ROOT / "nanlint_server"
LAYERS = [
    *["errors", "limits", "words", "advice", "name_patterns", "internal_errors"],
    *["ir", "formats", "facts", "ops", "analysis", "targets", "rules", "settings", "lint"],
    *["transforms", "engines", "jobs", "reports", "api", "lsp", "cli", "__init__", "__main__"],
]
# What a library may be imported by, and what the analysis and the rules may not touch.
ONLY_IN = {
    "pygls": {"lsp"},
    "lsprotocol": {"lsp"},
    "argparse": {"cli"},
    "onnxruntime": {"ops", "engines", "lsp"},
}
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


def names_of_ops():
    tables = (json.loads(path.read_text()) for path in TABLES.values())
    return {op for table in tables for ops in table["domains"].values() for op in ops}


def ops_named_in(path, ops):
    """A message may speak of an op. A string that is nothing but op names decides something by them."""
    tree = ast.parse(path.read_text())
    prose = {part for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in prose)
    lists = (node.value.replace(",", " ").split() for node in strings if isinstance(node.value, str))
    return {word for words in lists if ops.issuperset(words) for word in words}


def files_by_op():
    ops, found = names_of_ops(), defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for op in ops_named_in(path, ops):
            found[op].append(path.relative_to(PACKAGE))
    return found


def test_only_the_catalogue_and_the_formats_name_ops():
    found = files_by_op()
    assert len(found) > 200
    strays = {
        op: path for op, paths in found.items() for path in paths if path.parts[0] not in ("ops", "formats")
    }
    assert strays == {}


def test_an_op_is_named_in_at_most_four_files_outside_the_formats():
    counts = [sum(path.parts[0] != "formats" for path in paths) for paths in files_by_op().values()]
    assert statistics.median(counts) == 1
    assert max(counts) <= 4


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []

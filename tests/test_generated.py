"""Files that `python tools/generate.py` writes must not be stale."""

import json
import runpy

from support.files import ROOT

from nanlint_server.ops.schema_table import build_table
from nanlint_server.ops.schemas import TABLE


def test_the_page_of_rules():
    tool = runpy.run_path(str(ROOT / "tools" / "generate.py"))
    assert tool["RULES_PAGE"].read_text() == tool["rules_page"]()


def standard_schemas(table, opset):
    return {
        (op, row[0]): (row[2:5], {name: table["types"][index] for name, index in row[5].items()})
        for op, rows in table["domains"][""].items()
        for row in rows
        if row[0] <= opset
    }


def test_the_stored_schemas_are_those_of_the_installed_onnx():
    stored = json.loads(TABLE.read_text())
    assert standard_schemas(stored, stored["opset"]) == standard_schemas(build_table(), stored["opset"])

"""Files that `python tools/generate.py` writes must not be stale."""

import json
import runpy

import pytest
from support.files import ROOT

from nanlint_server.ops.schema_table import BUILDERS
from nanlint_server.ops.schemas import TABLES


def test_the_page_of_rules():
    tool = runpy.run_path(str(ROOT / "tools" / "generate.py"))
    assert tool["RULES_PAGE"].read_text() == tool["rules_page"]()
    assert {path: path.read_text() for path in tool["RULE_PAGES"].iterdir()} == tool["rule_pages"]()


def schemas_up_to(table, opsets):
    return {
        (domain, op, row[0]): (row[2:5], {name: table["types"][i] for name, i in row[5].items()}, row[6])
        for domain, ops in table["domains"].items()
        for op, rows in ops.items()
        for row in rows
        if row[0] <= opsets.get(domain, 0)
    }


@pytest.mark.parametrize("package", TABLES)
def test_the_stored_schemas_are_those_of_the_installed_package(package):
    stored = json.loads(TABLES[package].read_text())
    assert schemas_up_to(stored, stored["opsets"]) == schemas_up_to(BUILDERS[package](), stored["opsets"])

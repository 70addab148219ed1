"""Rewrites the files that are made from the source: `python tools/generate.py`.

`tests/test_generated.py` fails while one is stale.
"""

import json
import shutil
from pathlib import Path

from nanlint_server.lsp.diagnostics import RULE_PAGES
from nanlint_server.ops.schema_table import BUILDERS
from nanlint_server.ops.schemas import TABLES
from nanlint_server.rules.registry import CODES, RULES

RULES_PAGE = Path(__file__).resolve().parents[1] / "docs" / "rules.md"
INTRODUCTION = """\
# Rules

<!-- Made by tools/generate.py from the docstrings in nanlint_server/rules. -->

`nanlint explain RULE` prints a rule's section. [Settings](settings.md) says how to turn a rule off or
change its severity. Each example is a whole file of [ONNX text](formats.md), and `# <-` marks the line
that is reported.

## Severity of a NaN or Inf

There is one finding for each fault, on the culprit: the op whose operands were finite, or which turned
an intended Inf into NaN. The ops that pass it on are its path. The severity depends on where it goes.

| It starts as | Proven to reach an output | May reach an output | Swallowed | Dropped |
|---|---|---|---|---|
| An Inf literal, such as a mask or a bound | error | hint | hint | hint |
| A NaN literal, or a computed NaN or Inf | error | warning | warning | hint |

*Swallowed* means that it spoils runtime data, which a later op makes finite but wrong. *Dropped* means
that it is selected away, only masks, or feeds no output. [Limits](limits.md#the-severity-of-a-nan-or-inf)
defines both in full, and lists what the proofs assume.

## Fixes

A safe fix changes no result, and `--fix` and fix-on-save apply it. An unsafe one says "changes the
result" in its title; `--unsafe-fixes` applies it to errors and warnings. A guess, such as the nearest
name, is only offered in an editor.

## All rules

| Rule | Severity, at most | Fires when |
|---|---|---|
"""
ONE_RULE = """\
# {rule.name}

{rule.doc}

Severity, at most: {rule.severity}.
"""
TURNING_OFF = """
## Turning it off

| For | Write |
|---|---|
| One statement | `# nanlint: ignore {name}` on its line or above it |
| One file | `# nanlint: ignore-file {name}` |
| A project | `ignore = ["{name}"]` in `nanlint.toml` |

In RLX a comment starts with `//`.
"""


def rules_page():
    rows = [
        f"| [`{rule.name}`](#{rule.name}) | {rule.severity} | {rule.summary} |\n" for rule in CODES.values()
    ]
    sections = [f"\n### {rule.name}\n\n{rule.doc}\n" for rule in CODES.values()]
    return "".join([INTRODUCTION, *rows, *sections])


def rule_pages():
    """The pages that an editor's diagnostics link to, by their file. They ship in the package."""
    return {
        RULE_PAGES / f"{name}.md": ONE_RULE.format(rule=rule)
        + TURNING_OFF.format(name=name) * (name in RULES)
        for name, rule in CODES.items()
    }


if __name__ == "__main__":
    RULES_PAGE.write_text(rules_page())
    shutil.rmtree(RULE_PAGES, ignore_errors=True)
    RULE_PAGES.mkdir()
    for path, page in rule_pages().items():
        path.write_text(page)
    for package, build in BUILDERS.items():
        TABLES[package].write_text(json.dumps(build(), separators=(",", ":")))

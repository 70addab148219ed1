"""`nanlint explain`: a rule's page, or the list of rules."""

import sys
import textwrap
from argparse import ArgumentParser, Namespace

from nanlint_server.reports.terminal import Paint, columns
from nanlint_server.rules.registry import CODES, RULES
from nanlint_server.settings.rule_names import rule_name


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "rule", nargs="?", metavar="RULE", help="the rule to describe (default: list them all)"
    )


def run(args: Namespace) -> int:
    paint = Paint(sys.stdout)
    if args.rule is None:
        print(_listing(paint))
    else:
        print(_page(args.rule if args.rule in CODES else rule_name(args.rule), paint))
    return 0


def _listing(paint: Paint) -> str:
    column = max(map(len, RULES)) + 2
    indent = column + len("warning") + 2
    rows = []
    for name, rule in RULES.items():
        summary = f"\n{' ' * indent}".join(textwrap.wrap(rule.summary, columns(sys.stdout) - indent))
        rows.append(
            f"{paint(f'{name:<{column}}', 'bold')}{paint(f'{rule.severity:<9}', rule.severity)}{summary}"
        )
    return "\n".join([*rows, "", "`nanlint explain RULE` says more about one."])


def _page(name: str, paint: Paint) -> str:
    rule = CODES[name]
    turning_off = (
        f"\n\nTo turn it off: `# nanlint: ignore {name}` for one statement,\n"
        f"`# nanlint: ignore-file {name}` for a file, or `--ignore {name}`."
    )
    heading = f"{paint(name, 'bold')} ({paint(rule.severity, rule.severity)})"
    return f"{heading}\n\n{rule.doc}{turning_off * (name in RULES)}"

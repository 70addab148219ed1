"""Every rule, in the order of the manual. `my-rule` is the `RULE` of `rules/my_rule.py`."""

from importlib import import_module

from nanlint_server.rules import parity
from nanlint_server.rules.rule import Rule

_NAMES = (
    "syntax",
    "undefined-value",
    "unsorted-nodes",
    "redefined-value",
    "unknown-op",
    "bad-operands",
    "bad-attribute",
    "type-mismatch",
    "shape-mismatch",
    "unused-value",
    "non-finite-literal",
    "non-finite-fold",
    "always-non-finite",
    "vanishing-epsilon",
    "precision-overflow",
    "precision-loss",
    "degenerate-quantizer",
    "softmax-spans-axes",
    "reachable-non-finite",
    "broadcast-needs-expand",
    "broadcast-rank",
    "broadcast-outer",
    "bad-setting",
    "bad-weights",
    "not-analysed",
)
RULES: dict[str, Rule] = {
    name: import_module(f"nanlint_server.rules.{name.replace('-', '_')}").RULE for name in _NAMES
}
# Every code that has a page: the rules, and what only a command reports and no setting names.
CODES: dict[str, Rule] = {**RULES, parity.RULE.name: parity.RULE}

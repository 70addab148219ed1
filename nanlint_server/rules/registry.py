"""Every rule, in the order of the manual."""

from nanlint_server.rules import (
    always_non_finite,
    bad_attribute,
    bad_operands,
    bad_setting,
    bad_weights,
    broadcast_needs_expand,
    broadcast_outer,
    non_finite_fold,
    non_finite_literal,
    not_analysed,
    precision_overflow,
    reachable_non_finite,
    redefined_value,
    shape_mismatch,
    syntax,
    type_mismatch,
    undefined_value,
    unknown_op,
    unused_value,
    vanishing_epsilon,
)
from nanlint_server.rules.rule import Rule

_MODULES = (
    syntax,
    undefined_value,
    redefined_value,
    unknown_op,
    bad_operands,
    bad_attribute,
    type_mismatch,
    shape_mismatch,
    unused_value,
    non_finite_literal,
    non_finite_fold,
    always_non_finite,
    vanishing_epsilon,
    precision_overflow,
    reachable_non_finite,
    broadcast_needs_expand,
    broadcast_outer,
    bad_setting,
    bad_weights,
    not_analysed,
)
RULES: dict[str, Rule] = {module.RULE.name: module.RULE for module in _MODULES}

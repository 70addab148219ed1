"""Checks on the names of rules. Each raises NanlintError."""

from nanlint_server.advice import advice
from nanlint_server.errors import NanlintError
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.values import quoted, suggestion


def rule_name(value: object) -> str:
    if isinstance(value, str) and value in RULES:
        return value
    ending = suggestion(str(value), RULES) or advice("; `nanlint explain` lists the rules")
    raise NanlintError(f"unknown rule {quoted(value)}{ending}")

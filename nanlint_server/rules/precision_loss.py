"""A cast loses digits that the value has."""

from nanlint_server.rules.rule import Rule

RULE = Rule("precision-loss", "warning", __doc__)

"""A quantiser erases what it is given."""

from nanlint_server.rules.rule import Rule

RULE = Rule("degenerate-quantizer", "warning", __doc__)

"""Nodes are out of order."""

from nanlint_server.rules.rule import Rule

RULE = Rule("unsorted-nodes", "warning", __doc__)

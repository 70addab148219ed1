"""A softmax before opset 13 spans more axes than it names."""

from nanlint_server.rules.rule import Rule

RULE = Rule("softmax-spans-axes", "warning", __doc__)

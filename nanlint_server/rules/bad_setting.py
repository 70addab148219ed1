"""A `nanlint:` comment is not valid.

The message names the unknown word and the nearest valid one, or says what is wrong with a range. The
comment has no effect, and linting goes on.
"""

from nanlint_server.rules.rule import Rule

RULE = Rule("bad-setting", "warning", __doc__)

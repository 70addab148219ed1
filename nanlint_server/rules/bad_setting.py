"""A `nanlint:` comment is not valid.

The message names the unknown word and the nearest valid one, or says what is wrong with a range. The
comment has no effect, and linting goes on.

Faulty:

    # nanlint: precision fp61  # <- no such precision
    <ir_version: 10, opset_import: ["" : 21]>
    activation (float[4] x) => (float[4] y)
    {
      y = Relu(x)
    }

Mended:

    # nanlint: precision f16
    <ir_version: 10, opset_import: ["" : 21]>
    activation (float[4] x) => (float[4] y)
    {
      y = Relu(x)
    }
"""

from nanlint_server.rules.rule import Rule

RULE = Rule("bad-setting", "warning", __doc__)

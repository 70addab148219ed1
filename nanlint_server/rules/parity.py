"""Two runs of a graph, or two graphs, give different results, and this op is to blame.

Only the parity command reports it, in an editor, after it has run both sides on the same inputs. It marks the
op whose own error does the most harm to the outputs. An op that only passes on or magnifies the error of its
operands is not marked. The command's report has the error of each op, and the tolerance that it was held to.

Faulty, under `nanlint parity FILE --transform f16`:

    # nanlint: range x 300 400
    <ir_version: 10, opset_import: ["" : 21]>
    root_mean_square (float[1,8] x) => (float[1,1] y)
    {
      squares = Mul(x, x)  # <- past 65504 in float16
      mean = ReduceMean(squares)
      y = Sqrt(mean)
    }

Mended:

    # nanlint: range x 300 400
    <ir_version: 10, opset_import: ["" : 21]>
    root_mean_square (float[1,8] x) => (float[1,1] y)
    {
      squares = Mul(x, x)  # nanlint: keep
      mean = ReduceMean(squares)  # nanlint: keep
      y = Sqrt(mean)  # nanlint: keep
    }

It is not a rule of `check`, so no setting or comment turns it off. It goes when the text, the settings or a
file that was compared changes. If the difference is acceptable, run parity with a wider `tolerance`, or with
`judge` set to `outputs`.
"""

from nanlint_server.rules.rule import Rule

RULE = Rule("parity", "warning", __doc__)

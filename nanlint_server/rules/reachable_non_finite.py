"""Some input makes an op give a NaN or Inf that spoils an output.

Only `nanlint probe` reports it, with the input that shows it, after running the graph on that input.
An overflow that vanishes counts where the output then differs from a float64 run: `x / Inf` in a norm
does, `Tanh(Inf)` does not.

The fix writes a stable form where one exists (`LogSoftmax` for `Log(Softmax)`, `Softplus` for
`Log(1 + Exp)`, a finite mask value), and otherwise guards the operand.
"""

from nanlint_server.rules.rule import Rule

RULE = Rule("reachable-non-finite", "warning", __doc__)

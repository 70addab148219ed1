"""Some input makes an op give a NaN or Inf that spoils an output.

Only `nanlint probe` reports it, with the input that shows it, after running the graph on that input.
An overflow that vanishes counts where the output then differs from a float64 run: `x / Inf` in a norm
does, `Tanh(Inf)` does not.

Its fixes are, the best first: a stable form (`Softmax` for a softmax written out, `LogSoftmax` for
`Log(Softmax)`, `Softplus` for `Log(1 + Exp)`), keeping the region in float32, a finite mask value, and a
guard on the operand. Each is run before it is offered, and `probe --fix` applies them.
"""

from nanlint_server.rules.rule import Rule

RULE = Rule("reachable-non-finite", "warning", __doc__)

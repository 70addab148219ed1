"""Some input makes an op give a NaN or Inf that spoils an output.

Only `nanlint probe` reports it, with the input that shows it, after running the graph on that input.

Faulty, under `nanlint probe FILE`:

    # nanlint: range logits -100 100
    <ir_version: 10, opset_import: ["" : 21]>
    log_probabilities (float[1,10] logits) => (float[1,10] y)
    {
      probabilities = Softmax(logits)
      y = Log(probabilities)  # <- -Inf once a probability rounds to 0
    }

Mended:

    # nanlint: range logits -100 100
    <ir_version: 10, opset_import: ["" : 21]>
    log_probabilities (float[1,10] logits) => (float[1,10] y)
    {
      y = LogSoftmax(logits)
    }

An overflow that vanishes counts where the output then differs from a float64 run: `x / Inf` in a norm
does, `Tanh(Inf)` does not.

Its fixes are, the best first: a stable form (`Softmax` for a softmax written out, `LogSoftmax` for
`Log(Softmax)`, `Softplus` for `Log(1 + Exp)`), keeping the region in float32, a finite mask value, and a
guard on the operand. Each is run before it is offered, and `probe --fix` applies them.
"""

from nanlint_server.rules.rule import Rule

RULE = Rule("reachable-non-finite", "warning", __doc__)

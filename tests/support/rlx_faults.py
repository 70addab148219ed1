"""Small RLX graphs with one fault each, by name: the rule and the lines."""

from support.rlx import constant

X = '%0 = {"Input":{"name":"x"}} : [2] f32'
ADD = "%9 = Binary(Add)(%0, %1) : [2] f32"
FAULTY = {
    "base64": ("non-finite-literal", [X, '%1 = Constant{data: b64"AAAAAAAAgP8="} : [2] f32', ADD]),
    "padding": ("non-finite-literal", [X, "%9 = Pad{pads: [[1, 0]], mode: Constant(-inf)}(%0) : [3] f32"]),
    "log": ("non-finite-fold", [constant(0, 0), "%9 = Activation(Log)(%0) : [1] f32"]),
    "rsqrt of zero": ("non-finite-fold", [constant(0, 0), "%9 = Activation(Rsqrt)(%0) : [1] f32"]),
    "rsqrt below zero": ("non-finite-fold", [constant(0, -1), "%9 = Activation(Rsqrt)(%0) : [1] f32"]),
    "half rsqrt": ("non-finite-fold", [constant(0, 0, dtype="f2"), "%9 = Activation(Rsqrt)(%0) : [1] f16"]),
    "cast": (
        "non-finite-fold",
        [X, constant(2, -1e9), "%3 = Cast{to: F16}(%2) : [1] f16", "%1 = Cast{to: F32}(%3) : [1] f32", ADD],
    ),
    "division": ("always-non-finite", [X, constant(1, 0), "%9 = Binary(Div)(%0, %1) : [2] f32"]),
    "epsilon": (
        "vanishing-epsilon",
        [
            '%0 = {"Input":{"name":"x"}} : [2] f16',
            constant(1, 1e-12),
            "%2 = Cast{to: F16}(%1) : [1] f16",
            "%3 = Binary(Max)(%0, %2) : [2] f16",
            "%9 = Activation(Log)(%3) : [2] f16",
        ],
    ),
    "precision": (
        "precision-overflow",
        ["// nanlint: precision f16", X, constant(1, -1e9), "%9 = Binary(Add)(%0, %1) : [2] f32"],
    ),
    "outer": (
        "broadcast-outer",
        [
            X,
            '%1 = {"Input":{"name":"y"}} : [2, 1] f32',
            "%2 = Binary(Sub)(%1, %0) : [2, 2] f32",
            "%9 = Activation(Abs)(%2) : [2, 2] f32",
        ],
    ),
    "unused": ("unused-value", [X, "%1 = Activation(Silu)(%0) : [2] f32", "%9 = StopGradient(%0) : [2] f32"]),
}

"""NaN and Inf on their way through `ai.onnx.ml`, and in the attributes of any op."""

import numpy as np
import onnx
import pytest
from support.examples import runtime_for
from support.linting import lint

import nanlint_server

LINEAR = "coefficients = [1.0, 2.0, 3.0, 4.0], intercepts = [0.0, 0.0], classlabels_ints = [0, 1]"
MIXED = LINEAR.replace("2.0", "-2.0")
SVM = "kernel_params = [1.0, 0.0, 3.0], rho = [0.0], coefficients = [1.0], support_vectors = [1.0, 2.0]"
IMPUTER = "ml.Imputer<imputed_value_floats = [1.0], replaced_value_float: float = nan>"
NAMED = "ml.ZipMap<classlabels_int64s = [0, 1]>"


def tree(threshold="0.5", leaf="1.0", base="0.0", unread="0.0"):
    return f"""ml.TreeEnsembleRegressor<nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], n_targets = 1,
        nodes_featureids = [1, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values: floats = [{threshold}, {unread}, 0.0], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0],
        target_weights: floats = [{leaf}, 2.0], base_values: floats = [{base}]>"""


def graph(body, opset=18):
    return f"""<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 4, "com.microsoft": 1]>
        g (float[N,2] x, float[2,2] w, float[2] b) => (y) {{
          {body.replace("ml.", "ai.onnx.ml.")}
        }}"""


def faults(text):
    findings = lint(text).findings
    return [f for f in findings if f.rule != "unused-value" and not f.rule.startswith("broadcast")]


def is_spoiled_in_onnxruntime(text):
    feeds = {"x": np.array([[1, -2], [3, 4]]), "w": np.ones((2, 2)), "b": np.ones(2)}
    (y,) = runtime_for(onnx.parser.parse_model(text))({k: v.astype(np.float32) for k, v in feeds.items()})
    return not np.isfinite([list(row.values()) for row in y] if isinstance(y, list) else y).all()


def classified(attributes, transform):
    return f'label, y = ml.LinearClassifier<{attributes}, post_transform = "{transform}">(bad)'


@pytest.mark.parametrize(
    ("source", "body", "severity"),
    [
        ("Sqrt(minus)", f"y = {IMPUTER}(bad)", "warning"),
        ("Log(zero)", f"y = {IMPUTER}(bad)", "error"),
        ("Sqrt(minus)", f"y = {tree()}(bad)", "warning"),
        ("Log(zero)", "y = ml.Scaler<offset = [0.0], scale = [2.0]>(bad)", "error"),
        ("Log(zero)", 'y = ml.Normalizer<norm = "L2">(bad)', "error"),
        ("Log(zero)", "y = ml.Binarizer(bad)", "warning"),
        ("Log(zero)", f"y = {NAMED}(bad)", "error"),
        ("Sqrt(minus)", classified(LINEAR, "LOGISTIC"), "error"),
        ("Log(zero)", classified(LINEAR, "NONE"), "error"),
        ("Log(zero)", classified(LINEAR, "SOFTMAX"), "error"),
        ("Log(zero)", classified(LINEAR, "PROBIT"), "error"),
        # The logistic function of -Inf is 0, but Infs of both signs add up to NaN.
        ("Log(zero)", classified(LINEAR, "LOGISTIC"), "warning"),
        ("Log(zero)", classified(MIXED, "LOGISTIC"), "error"),
        ("Sqrt(minus)", f"y, scores = ml.LinearClassifier<{LINEAR}>(bad)", "warning"),
        ("Sqrt(minus)", f'y = ml.SVMRegressor<{SVM}, n_supports = 1, kernel_type = "RBF">(bad)', "error"),
        ("Log(zero)", f'y = ml.SVMRegressor<{SVM}, n_supports = 1, kernel_type = "RBF">(bad)', "warning"),
        ("Sqrt(minus)", f"y = ml.SVMRegressor<{SVM}, n_supports = 1, one_class = 1>(bad)", "warning"),
        (
            "Sqrt(minus)",
            "y = ml.LabelEncoder<keys_floats: floats = [nan], values_floats = [1.0]>(bad)",
            "warning",
        ),
        ("Sqrt(minus)", "y = ml.LabelEncoder<keys_floats = [0.0], values_floats = [1.0]>(bad)", "warning"),
        ("Sqrt(minus)", "y = ml.OneHotEncoder<cats_int64s = [1]>(bad)", "warning"),
    ],
)
def test_a_fault_in_the_features_is_an_error_just_where_it_comes_out(source, body, severity):
    text = graph(f"""zero = Constant<value_float = 0.0>() minus = Constant<value_float = -1.0>()
        fault = {source} bad = Add(x, fault) {body}""")
    assert [(f.value, f.severity) for f in faults(text)] == [("fault", severity)]
    assert is_spoiled_in_onnxruntime(text) == (severity == "error")


def test_the_model_that_turns_a_written_inf_into_nan_takes_the_blame():
    text = graph(f"mask = Constant<value = float {{-inf}}>() bad = Add(x, mask) {classified(MIXED, 'NONE')}")
    assert [(f.value, f.rule) for f in faults(text)] == [("label", "always-non-finite")]


@pytest.mark.parametrize(
    ("body", "severity", "words"),
    [
        (
            "y = ml.Scaler<offset = [0.0, 0.0], scale = [1.0, nan]>(x)",
            "error",
            "`scale` of `Scaler` holds NaN at [1]",
        ),
        (
            "y = ml.Scaler<offset = [0.0, inf], scale = [1.0, 1.0]>(x)",
            "error",
            "`offset` of `Scaler` holds +Inf",
        ),
        (
            f"s = ml.Scaler<offset = [0.0, nan], scale = [1.0, 1.0]>(x) y = {IMPUTER}(s)",
            "warning",
            "the `Imputer` that gives `y` hides that",
        ),
        (f"l, s = ml.LinearClassifier<{LINEAR.replace('4.0', 'nan')}>(x) y = {NAMED}(s)", "error", "at [3]"),
        (
            "y = ml.LinearRegressor<coefficients = [1.0, 1.0], intercepts: floats = [nan]>(x)",
            "error",
            "`intercepts`",
        ),
        (
            f"y = ml.SVMRegressor<{SVM.replace('2.0', 'nan')}, n_supports = 1>(x)",
            "error",
            "`support_vectors`",
        ),
        (f"y = {tree(base='nan')}(x)", "error", "`base_values`"),
        (f"y = {tree(leaf='nan')}(x)", "warning", "`target_weights`"),
        (f"y = {tree(leaf='nan').replace('2.0]', 'nan]')}(x)", "error", "`target_weights`"),
        (f"y = {tree(leaf='inf')}(x)", "hint", "`target_weights`"),
        (f"y = {tree(threshold='nan')}(x)", "warning", "`nodes_values`"),
        (f"y = {IMPUTER.replace('[1.0]', '[1.0, nan]')}(x)", "warning", "`imputed_value_floats`"),
        ("y = Gemm<alpha: float = nan>(x, w)", "error", "`alpha` of `Gemm` holds NaN;"),
        ("y = Gemm<beta: float = nan>(x, w, b)", "error", "`beta`"),
        ("y = Gemm<beta: float = nan>(x, w)", "warning", "`beta`"),
        ("y = Gemm<alpha: float = inf>(x, w)", "error", "`alpha` of `Gemm` holds +Inf"),
        ("y = Gemm<alpha: float = nan, beta = 0.0>(x, w, b)", "error", "`alpha`"),
        ('y = com.microsoft.FusedGemm<alpha: float = nan, activation = "Relu">(x, w)', "error", "`alpha`"),
        ('y = com.microsoft.FusedGemm<alpha: float = inf, activation = "Tanh">(x, w)', "hint", "`alpha`"),
        ("y = HardSigmoid<beta: float = nan>(x)", "error", "`beta`"),
        ("y = LayerNormalization<epsilon: float = nan>(x, b)", "error", "`epsilon`"),
        ("y = BatchNormalization<epsilon: float = nan>(x, b, b, b, b)", "error", "`epsilon`"),
        ("y = LeakyRelu<alpha: float = nan>(x)", "warning", "`alpha`"),
        ("c = Constant<value_float = -1.0>() y = LeakyRelu<alpha: float = nan>(c)", "error", "`alpha`"),
        ("c = Constant<value_float = 1.0>() y = LeakyRelu<alpha: float = nan>(c)", "hint", "`alpha`"),
        ("y = com.microsoft.QuickGelu<alpha: float = nan>(x)", "error", "`alpha` of `QuickGelu`"),
    ],
)
def test_a_fault_in_an_attribute_is_rated_by_where_it_goes(body, severity, words):
    text = graph(body)
    (finding,) = faults(text)
    assert (finding.rule, finding.severity, finding.fixes) == ("non-finite-literal", severity, ())
    assert words in finding.message
    assert severity != "error" or is_spoiled_in_onnxruntime(text)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        (f"y = {IMPUTER}(x)", 18),
        (f"y = {tree(threshold='inf', unread='nan')}(x)", 18),
        ("y = ml.LabelEncoder<keys_floats: floats = [nan], values_int64s = [1]>(x)", 18),
        ("y = ml.Binarizer<threshold: float = inf>(x)", 18),
        ("y = Clip<min: float = -inf, max: float = inf>(x)", 10),
        ("y = Pad<pads = [0, 1, 0, 1], value: float = -inf>(x)", 10),
    ],
)
def test_a_marker_or_a_bound_is_no_fault(body, opset):
    assert faults(graph(body, opset)) == []


def test_each_attribute_is_judged_alone_and_underlined():
    text = graph(f"y = {tree(leaf='nan', base='nan')}(x)")
    assert {text[f.span.start : f.span.end]: f.severity for f in faults(text)} == {
        "target_weights: floats = [nan, 2.0]": "warning",
        "base_values: floats = [nan]": "error",
    }


def test_the_path_leads_from_the_attribute_to_the_output():
    (finding,) = faults(
        graph("s = ml.Scaler<offset = [0.0, nan], scale = [1.0, 1.0]>(x) t = Neg(s) y = Abs(t)")
    )
    assert [(step.value, step.role) for step in finding.path] == [
        ("s", "culprit"),
        ("t", "carrier"),
        ("y", "output"),
    ]


def test_a_tensor_attribute_is_read_in_a_binary(tmp_path):
    as_tensor = tree().replace("base_values: floats = [0.0]", "base_values_as_tensor = float[1] {nan}")
    onnx.save(onnx.parser.parse_model(graph(f"y = {as_tensor}(x)")), tmp_path / "model.onnx")
    (finding,) = nanlint_server.check(tmp_path / "model.onnx", select=["non-finite-literal"])["findings"]
    assert finding["severity"] == "error"
    assert "`base_values_as_tensor` of `TreeEnsembleRegressor` holds NaN" in finding["message"]


def test_a_forest_is_bounded_by_the_sum_of_its_highest_leaves():
    low, high, nan = (
        lint(graph(f"y = {tree(leaf='-1.0', base='10.0')}(x)")).analyses[0].root.facts["y"].bounds
    )
    assert (low, high, nan) == (pytest.approx(9, abs=1e-4), pytest.approx(12, abs=1e-4), False)

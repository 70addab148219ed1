"""What onnxruntime refuses in `ai.onnx.ml`, each beside a twin that it runs."""

import re

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from support.examples import Example, runtime_for
from support.linting import lint
from support.refusals import errors_in, runs

from nanlint_server.ops.entry import Entry
from nanlint_server.ops.schemas import ML

NODES = {
    "Scaler": "offset = [0.0, 1.0], scale = [1.0, 2.0]",
    "Imputer": "imputed_value_floats = [1.0]",
    "Normalizer": 'norm = "L1"',
    "LinearRegressor": "coefficients = [1.0, 2.0]",
    "LinearClassifier": """coefficients = [1.0, 2.0, 3.0, 4.0], intercepts = [0.0, 1.0],
        classlabels_ints = [0, 1]""",
    "SVMRegressor": """kernel_params = [1.0, 0.0, 3.0], rho = [0.0], n_supports = 2,
        coefficients = [1.0, 2.0], support_vectors = [1.0, 2.0, 3.0, 4.0]""",
    "SVMClassifier": """kernel_params = [1.0, 0.0, 3.0], rho = [0.0, 0.0, 0.0], vectors_per_class = [1, 1, 1],
        coefficients = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], support_vectors = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
        classlabels_ints = [0, 1, 2]""",
    "TreeEnsembleRegressor": """nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
        nodes_featureids = [1, 9, 9],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.5, 0.0, 0.0], n_targets = 1,
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
        target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [1.0, 2.0]""",
    "TreeEnsemble": """n_targets = 1, tree_roots = [0], nodes_featureids = [1], nodes_modes = uint8[1] {0},
        nodes_splits = float[1] {0.5}, nodes_truenodeids = [0], nodes_falsenodeids = [1],
        nodes_trueleafs = [1], nodes_falseleafs = [1], leaf_targetids = [0, 0],
        leaf_weights = float[2] {1, 2}""",
    "ZipMap": "classlabels_int64s = [0, 1]",
    "LabelEncoder": "keys_floats = [1.0], values_int64s = [1]",
    "OneHotEncoder": "cats_int64s = [0, 1]",
    "FeatureVectorizer": "inputdimensions = [2]",
}
NODES["TreeEnsembleClassifier"] = (
    NODES["TreeEnsembleRegressor"]
    .replace("n_targets = 1", "classlabels_int64s = [0, 1]")
    .replace("target_", "class_")
)


def graph(op, changes="", operands="x", sizes="[N,2]", dtype="float"):
    """The node in `NODES`, with some attributes replaced. `-name` removes one."""
    parts = f"{NODES.get(op, '')}, {changes}".replace("\n", " ")
    named = {
        part.strip().split(" ")[0].lstrip("-"): part.strip() for part in re.split(r",(?![^\[{]*[\]}])", parts)
    }
    listed = ", ".join(part for part in named.values() if part and part[0] != "-")
    results = "label, y" if op.endswith("Classifier") else "y"
    return f"""<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": {5 if op == "TreeEnsemble" else 4}]>
        g ({dtype}{sizes} x) => ({results})
        <int64[1] last = {{1}}, int64[1] past = {{2}}, int64[1] negative = {{-1}}, int64[0] none = {{}}> {{
          {results} = ai.onnx.ml.{op}{listed and f"<{listed}>"}({operands})
        }}"""


def runs_on_ones(text):
    model = onnx.parser.parse_model(text)
    declared = model.graph.input[0].type.tensor_type
    sizes = [dim.dim_value or 3 for dim in declared.shape.dim]
    return runs(text, {"x": np.ones(sizes, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))})


def assert_only_the_second_is_refused(healthy, faulty, words):
    assert runs_on_ones(healthy)
    assert not runs_on_ones(faulty)
    assert errors_in(healthy) == []
    (message,) = errors_in(faulty)
    assert words in message


@pytest.mark.parametrize(
    ("op", "changes", "words"),
    [
        ("Scaler", "-offset", "`offset` is left out, but `Scaler` needs 2, as in `scale`"),
        ("Scaler", "-offset, -scale", "`scale` is left out"),
        (
            "Scaler",
            "offset = [0.0, 0.0, 0.0], scale = [1.0, 1.0, 1.0]",
            "1 or 2, one for each feature of `x`",
        ),
        ("Imputer", "-imputed_value_floats", "needs `imputed_value_floats` or `imputed_value_int64s`"),
        ("Imputer", "imputed_value_int64s = [1]", "but not both"),
        ("Imputer", "-imputed_value_floats, imputed_value_int64s = [1]", "for the type of `x`"),
        ("Normalizer", 'norm = "l2"', "cannot be `l2`"),
        ("LinearRegressor", "coefficients = [1.0]", "`coefficients` has 1 element, but"),
        ("LinearRegressor", "-coefficients", "`coefficients` is left out"),
        ("LinearRegressor", "targets = 2", "at least 4, 2 for each of 2 scores"),
        ("LinearRegressor", "targets = 0", "at least 1"),
        ("LinearRegressor", 'post_transform = "softmax"', "cannot be `softmax`"),
        ("LinearClassifier", "-intercepts", "one for each class"),
        ("LinearClassifier", "classlabels_ints = [0]", "2, as in `intercepts`"),
        ("SVMRegressor", 'kernel_type = "rbf"', "cannot be `rbf`"),
        ("SVMRegressor", "-kernel_params", "gamma, coef0 and the degree"),
        ("SVMRegressor", "kernel_params = [1.0]", "gamma, coef0 and the degree"),
        ("SVMRegressor", "-rho", "`rho` is left out"),
        ("SVMRegressor", "coefficients = [1.0]", "at least 2"),
        ("SVMRegressor", "support_vectors = [1.0, 2.0, 3.0]", "for each of 2 vectors"),
        ("SVMRegressor", "support_vectors = [1.0, 2.0]", "has 2 features, but `support_vectors` is for 1"),
        ("SVMRegressor", "n_supports = 0, coefficients = [1.0]", "but `coefficients` is for 1"),
        ("SVMClassifier", "-classlabels_ints", "needs `classlabels_strings` or `classlabels_ints`"),
        ("SVMClassifier", "vectors_per_class = [1, 2]", "3, as in `classlabels_ints`"),
        ("SVMClassifier", "rho = [0.0]", "at least 3"),
        ("SVMClassifier", "prob_a = [1.0, 1.0, 1.0]", "`prob_b` is left out"),
        ("SVMClassifier", "prob_a = [1.0], prob_b = [1.0]", "one for each pair of classes"),
        ("TreeEnsembleRegressor", 'aggregate_function = "MEAN"', "cannot be `MEAN`"),
        ("TreeEnsembleRegressor", 'nodes_modes = ["LEQ", "LEAF", "LEAF"]', "the mode `LEQ`"),
        ("TreeEnsembleRegressor", "nodes_featureids = [2, 0, 0]", "the features of `x` [N,2] go from 0 to 1"),
        ("TreeEnsembleRegressor", "nodes_featureids = [-1, 0, 0]", "holds -1"),
        ("TreeEnsembleRegressor", "nodes_treeids = [0, 0]", "3, as in `nodes_nodeids`"),
        ("TreeEnsembleRegressor", "nodes_values = [0.5]", "3, as in `nodes_nodeids`"),
        ("TreeEnsembleRegressor", "nodes_truenodeids = [7, 0, 0]", "tree 0 has no such node"),
        ("TreeEnsembleRegressor", "target_nodeids = [1, 7]", "tree 0 has no such node"),
        ("TreeEnsembleRegressor", "target_treeids = [0]", "2, as in `target_ids`"),
        ("TreeEnsembleRegressor", "-target_weights", "needs `target_weights`"),
        ("TreeEnsembleRegressor", "target_ids = [0, 1]", "the scores go from 0 to 0"),
        ("TreeEnsembleRegressor", "-n_targets", "`n_targets` of at least 1"),
        ("TreeEnsembleRegressor", "base_values = [1.0, 2.0]", "one for each score"),
        ("TreeEnsembleClassifier", "-classlabels_int64s", "needs `classlabels_strings` or"),
        ("TreeEnsembleClassifier", "class_ids = [0, 2]", "the scores go from 0 to 1"),
        ("TreeEnsembleClassifier", "base_values = [1.0, 2.0, 3.0]", "one for each score"),
        ("TreeEnsemble", "post_transform = 5", "go from 0 to 4"),
        ("TreeEnsemble", "aggregate_function = 4", "go from 0 to 3"),
        ("TreeEnsemble", "nodes_modes = uint8[1] {8}", "the modes go from 0 to 6"),
        ("TreeEnsemble", "nodes_featureids = [2]", "go from 0 to 1"),
        ("TreeEnsemble", "nodes_trueleafs = [1, 1]", "1, as in `nodes_featureids`"),
        ("TreeEnsemble", "leaf_targetids = [0, 1]", "the scores go from 0 to 0"),
        ("TreeEnsemble", "leaf_weights = float[1] {1}", "2, as in `leaf_targetids`"),
        ("LinearClassifier", "coefficients = [1.0, 2.0, 3.0, 4.0, 5.0]", "each of 2 classes"),
        ("ZipMap", "classlabels_int64s = [0]", "one for each column of `x`"),
        ("ZipMap", 'classlabels_strings = ["a", "b"]', "but not both"),
        ("LabelEncoder", "values_int64s = [1, 2]", "1, as in `keys_floats`"),
        ("LabelEncoder", "-values_int64s", "needs `values_strings` or"),
        ("LabelEncoder", "-keys_floats, keys_int64s = [1]", "must have the type of `x`"),
        ("OneHotEncoder", "-cats_int64s", "needs `cats_int64s` or `cats_strings`"),
        ("FeatureVectorizer", "inputdimensions = [1, 1]", "one for each operand"),
    ],
)
def test_a_wrong_attribute_is_refused(op, changes, words):
    assert_only_the_second_is_refused(graph(op), graph(op, changes), words)


@pytest.mark.parametrize(
    ("op", "sizes"),
    [
        *(
            (op, "")
            for op in ("Scaler", "Imputer", "Normalizer", "LinearRegressor", "SVMRegressor", "ZipMap")
        ),
        *((op, "[N,2,2]") for op in ("Normalizer", "LinearClassifier", "SVMClassifier", "ZipMap")),
        *((op, "[2]") for op in ("TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble")),
    ],
)
def test_a_wrong_rank_is_refused(op, sizes):
    assert_only_the_second_is_refused(graph(op), graph(op, sizes=sizes), "needs rank")


@pytest.mark.parametrize(
    ("indices", "words"),
    [("past", "outside the last axis"), ("negative", "is negative"), ("none", "is empty")],
)
def test_a_column_that_is_not_there_cannot_be_picked(indices, words):
    healthy, faulty = (graph("ArrayFeatureExtractor", operands=f"x, {name}") for name in ("last", indices))
    assert_only_the_second_is_refused(healthy, faulty, words)


@pytest.mark.parametrize(
    ("other", "words"), [("[2,2]", "as many rows"), ("[2]", "as many rows"), ("[]", "rank")]
)
def test_features_side_by_side_need_equal_rows(other, words):
    healthy, faulty = (
        Example(Entry(domain=ML), f"FeatureVectorizer<inputdimensions = [2, 2]>([3,2], {shape})", 1)
        for shape in ("[3,2]", other)
    )
    generator = np.random.default_rng(0)
    runtime_for(onnx.parser.parse_model(healthy.text()))(healthy.feeds(generator))
    assert lint(healthy.text()).findings == []
    with pytest.raises((Fail, InvalidArgument, RuntimeException)):
        runtime_for(onnx.parser.parse_model(faulty.text()))(faulty.feeds(generator))
    (finding,) = lint(faulty.text()).findings
    assert (finding.severity, words in finding.message) == ("error", True)


def test_each_category_needs_its_number():
    healthy, faulty = (
        graph("CategoryMapper", f'cats_strings = ["a"], cats_int64s = {numbers}', dtype="int64")
        for numbers in ([1], [1, 2])
    )
    assert_only_the_second_is_refused(healthy, faulty, "1, as in `cats_strings`")


@pytest.mark.parametrize(
    ("op", "changes"),
    [
        ("Imputer", "imputed_value_floats = [1.0, 2.0, 3.0]"),
        ("LinearRegressor", "coefficients = [1.0, 2.0, 3.0], intercepts = [1.0, 2.0]"),
        ("LinearClassifier", "classlabels_ints = [0, 1, 2]"),
    ],
)
def test_a_list_that_is_too_long_is_let_through_where_onnxruntime_runs_it(op, changes):
    text = graph(op, changes)
    assert runs_on_ones(text)
    assert errors_in(text) == []


@pytest.mark.parametrize(
    ("source", "dtype"),
    [("ai.onnx.ml.CastMap(m)", onnx.TensorProto.FLOAT), ("acme.Make(m)", onnx.TensorProto.UNDEFINED)],
)
def test_a_tensor_that_is_made_from_a_map_can_go_into_a_sequence(source, dtype):
    report = lint(f"""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1, "acme" : 1]>
        g (map(int64,float) m, int64 at) => (y) {{
          t = {source} e = SequenceEmpty<dtype = 1>() s = SequenceInsert(e, t) y = SequenceAt(s, at)
        }}""")
    assert [finding.message for finding in report.findings if finding.severity == "error"] == []
    assert report.analyses[0].root.fact("y").dtype == dtype

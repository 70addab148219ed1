"""A .npz of another program's tensors as the second side."""

import ml_dtypes
import numpy as np
import pytest
from support.command import nanlint, write_graph
from support.comparing import compared, pairs_in, row
from support.networks import FEEDS, LAYERS, dump, network, saved

import nanlint_server

GIVEN = ("--inputs", "in.npz")


def files(tensors, name="dump.npz", **style):
    with open(name, "wb") as file:
        np.savez(file, **tensors)
    return saved("a.onnx", network(**style)), name


@pytest.mark.parametrize("engine", ["numpy", "onnxruntime"])
@pytest.mark.parametrize("scopes", ["names", "metadata", ""])
def test_modules_pair_through_the_scopes_or_else_by_their_values(scopes, engine):
    found = compared(*files(dump(), scopes=scopes), *GIVEN, "--engine", engine, status=0)
    assert set(pairs_in(found).values()) == set(dump()) - {str(LAYERS - 1)}
    assert (found["judge"], found["only_in_second"]) == ("outputs", [])


def test_the_inputs_may_be_saved_in_the_dump_and_the_api_takes_it():
    graph, name = files(dump() | FEEDS, "DUMP.NPZ", scopes="metadata")
    assert nanlint_server.parity(graph, name)["passed"]


def test_the_last_module_stands_for_the_output():
    tensors = {f"model.{key}": value for key, value in dump().items() if key != "y"}
    found = compared(*files(tensors, scopes="metadata"), *GIVEN, status=0)
    assert (row(found, "y")["against"], row(found, "y")["is_output"]) == (f"model.{LAYERS - 1}", True)


def test_without_an_output_every_tensor_is_judged_and_the_pass_says_so():
    tensors = {key: value for key, value in dump().items() if key[0] in "01"}
    both = files(tensors, scopes="metadata")
    assert "but 1 output was not compared" in nanlint("parity", *both, *GIVEN).out.splitlines()[0]
    assert nanlint("parity", *both, *GIVEN, "--judge", "outputs").status == 2
    found = compared(*files(tensors | {"1.up": -tensors["1.up"]}, scopes="metadata"), *GIVEN, status=1)
    assert pairs_in(found)[found["culprit"]] == "1.up"


def test_a_dump_that_lacks_one_output_is_judged_by_every_tensor():
    graph = write_graph(
        "a.onnxtxt", "a = Neg(x)", "y = Exp(a)", "z = Abs(x)", output="float[2,3] y, float[2,3] z"
    )
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.savez("dump.npz", x=x, a=x, z=x)
    assert compared(graph, "dump.npz", status=1)["first_divergence"] == "a"


def test_a_wrong_module_is_a_note_and_fails_among_the_ops():
    both = files(dump() | {"1.up": np.full((2, 6, 24), 7, np.float32)}, scopes="metadata")
    assert "1 op is outside the tolerance" in compared(*both, *GIVEN, status=0)["notes"][0]
    found = compared(*both, *GIVEN, "--judge", "ops", status=1)
    assert pairs_in(found)[found["first_divergence"]] == "1.up"


def test_a_module_whose_last_transpose_is_gone_is_left_out():
    graph = write_graph("a.onnxtxt", '"/rnn/t" = Transpose(x)', 'y = Neg("/rnn/t")', output="float[3,2] y")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.savez("dump.npz", x=x, rnn=x, y=-x.T)
    assert compared(graph, "dump.npz", status=0)["only_in_second"] == ["rnn"]


def test_an_output_alone_gives_a_verdict_and_no_culprit():
    assert compared(*files({"y": dump()["y"] * 1.01}), *GIVEN, status=1)["culprit"] is None


@pytest.mark.parametrize(
    ("rounded", "stored", "kind"),
    [
        (np.float16, np.float16, "float16"),
        (np.float16, ">f4", "float16"),
        (ml_dtypes.bfloat16, np.float32, "bfloat16"),
    ],
)
def test_half_tensors_choose_the_tolerance_however_they_are_stored(rounded, stored, kind):
    tensors = {key: value.astype(rounded).astype(stored) for key, value in dump().items()}
    assert compared(*files(tensors | FEEDS), status=0)["tolerance"]["chosen_by"] == kind


def test_narrower_integers_compare_by_value():
    graph = write_graph("a.onnxtxt", "y = ArgMax<keepdims = 0>(x)", output="int64[3] y")
    x = np.float32([[1, 5, 1], [2, 2, 2]])
    for labels, status in (([1, 0, 1], 0), ([1, 1, 1], 1)):
        np.savez("dump.npz", x=x, y=np.int32(labels))
        compared(graph, "dump.npz", status=status)


def test_a_module_that_was_folded_into_the_one_before_takes_its_place():
    tensors = {}
    for key, value in dump().items():
        tensors |= {key: value / 2 + 1, f"{key}_norm": value} if key.endswith("up") else {key: value}
    found = compared(*files(tensors, scopes="metadata"), *GIVEN, "--judge", "ops", status=0)
    assert "2.up_norm" in pairs_in(found).values()


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (
            lambda t: {f"out_{i}": x for i, x in enumerate(t.values())},
            GIVEN,
            "has no name in common with the graph",
        ),
        (lambda t: {}, GIVEN, "it holds nothing"),
        (lambda t: FEEDS, (), "has no name in common"),
        (
            lambda t: t | {"y": t["y"][:1]},
            GIVEN,
            "`y` in dump.npz has shape [1,6,16], but the graph gives [2,6,16]",
        ),
        (lambda t: t | {"1.up": t["1.up"].swapaxes(1, 2)}, GIVEN, "`1.up` in dump.npz has shape [2,24,6]"),
        (lambda t: {"1.up": t["y"]}, GIVEN, "has the shape of the module"),
        (lambda t: t | {"y": np.array([{}, None])}, GIVEN, "pickled objects"),
        (lambda t: t | {"y": np.zeros(3, "V2")}, GIVEN, "has the dtype |V2"),
        (lambda t: t, (), "give them with `--inputs`, or save `x` in it"),
        (lambda t: t, (*GIVEN, *GIVEN), "one set of inputs"),
        (lambda t: t, (*GIVEN, "--transform", "f16"), "act on a second graph"),
    ],
)
def test_a_dump_that_does_not_fit_is_refused(change, flags, message):
    ran = nanlint("parity", *files(change(dump()), scopes="metadata"), *flags)
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err


def test_dynamos_placeholder_is_not_offered_as_a_module():
    model = network(scopes="metadata")
    model.graph.node[0].metadata_props[0].value = "['_empty_nn_module_stack_from_metadata_hook', 'sym_size']"
    np.savez("other.npz", other=np.ones(3))
    ran = nanlint("parity", saved("a.onnx", model), "other.npz", *GIVEN)
    assert "such as `y`, `0.norm`, `0.up`" in ran.err

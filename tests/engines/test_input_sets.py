"""Several sets of inputs: one for each way to branch, or for each file."""

import gc
import shlex
import weakref
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pytest
from support.made_up import sets_of, text_of
from support.running import by_onnxruntime

from nanlint_server.cli import flags, parity
from nanlint_server.errors import NanlintError
from nanlint_server.jobs.options import PARITY_OPTIONS, JobOptions, read_options
from nanlint_server.jobs.reproducing import reproducing_flags

PLAIN = "g (float[n] x) => (y) { y = Neg(x) }"


def branch(result, condition, then="Identity(x)", otherwise="Neg(x)"):
    def side(name, op):
        value = f"{result}_{name}"
        body = op.replace("@", value) if "@" in op else f"{value} = {op}"
        return f"{name}_branch = {value}_graph () => (float[?] {value}) {{ {body} }}"

    return f"{result} = If({condition})<{side('then', then)}, {side('else', otherwise)}>"


def graph(declared, body, functions=""):
    constants = "<int64 zero = {0}, int64 one = {1}, int64 two = {2}, float half = {0.5}>"
    return f"g (float[n] x, {declared}) => (float[?] y) {constants} {{ {body} }} {functions}"


def outcomes(body, *others, **options):
    """What onnxruntime gives for each set, as a multiple of `x`."""
    results = (
        (by_onnxruntime(text_of(body), s.feeds)[0], s.feeds["x"]) for s in sets_of(*others, body, **options)
    )
    return sorted(round(float(y[0] / x[0])) for y, x in results)


@pytest.mark.parametrize(
    ("declared", "test"),
    [
        ("bool f", "c = Identity(f)"),
        ("bool f", "c = Not(f)"),
        ("bool[1] f", "c = Squeeze(f)"),
        ("bool[?] f", "c = Not(f)"),
        ("bool[1] f", "c = Gather(f, zero)"),
        ("bool f", "i = Cast<to = 7>(f) c = Equal(i, zero)"),
        ("int64 f", "c = Cast<to = 9>(f)"),
        ("uint8[1] f", "c = Cast<to = 9>(f)"),
        ("int64[1] f", "c = Equal(f, one)"),
        ("int64 f", "c = Equal(two, f)"),
        ("int64 f", "c = Greater(f, two)"),
        ("float f", "c = Greater(f, half)"),
        ("float f", "c = Cast<to = 9>(f)"),
    ],
)
def test_both_branches_run(declared, test):
    assert outcomes(graph(declared, f"{test} {branch('y', 'c')}")) == [-1, 1]


def test_a_flag_of_the_second_graph_is_varied():
    assert outcomes(graph("bool c", branch("y", "c")), graph("bool c", "y = Identity(x)")) == [-1, 1]


def test_a_flag_is_followed_into_and_out_of_functions():
    header = '<domain: "local", opset_import: ["" : 23]>'
    functions = (
        f"{header} Pick (k, x) => (r) {{ {branch('r', 'k')} }} {header} Flip (a) => (b) {{ b = Not(a) }}"
    )
    assert outcomes(graph("bool c", "d = local.Flip(c) y = local.Pick(d, x)", functions)) == [-1, 1]


def test_a_flag_is_followed_into_a_loop():
    inner = f"more = Identity(go) {branch('z', 'c')}"
    signature = "b (int64 i, bool go, float[?] v) => (bool more, float[?] z)"
    body = f"y = Loop(one, , x)<body = {signature} {{ {inner} }}>"
    assert outcomes(graph("bool c", body)) == [-1, 1]


def test_a_flag_with_a_default_is_varied():
    assert outcomes(graph("bool c = {1}", branch("y", "c"))) == [-1, 1]


def test_nested_branches_get_all_combinations():
    body = graph(
        "bool a, bool b", branch("y", "a", branch("@", "b"), branch("@", "b", "Add(x, x)", "Sub(x, x)"))
    )
    assert outcomes(body) == [-1, 0, 1, 2]
    assert sets_of(body)[1].label == "`a` = true, `b` = false"


def test_a_mode_gets_a_value_for_each_branch():
    chain = branch("y", "first", "Add(x, x)", f"second = Equal(mode, two) {branch('@', 'second')}")
    assert outcomes(graph("int64 mode", f"first = Equal(mode, one) {chain}")) == [-1, 1, 2]


def test_many_flags_are_capped_and_each_still_takes_both_values():
    names = [f"c{index}" for index in range(12)]
    branches = " ".join(branch(f"r{name}", name) for name in names)
    sets = sets_of(graph(", ".join(f"bool {name}" for name in names), f"{branches} y = Identity(rc0)"))
    assert len({each.label for each in sets}) == len(sets) == 16
    assert all({bool(each.feeds[name]) for each in sets} == {False, True} for name in names)
    assert "16 of the 4,096 combinations" in sets[0].note


@pytest.mark.parametrize(
    ("declared", "body"),
    [
        ("bool c", "y = Where(c, x, x)"),
        ("float t", f"c = Greater(t, half) {branch('y', 'c', 'Div(x, t)')}"),
        ("bool[4] v", f"c = ReduceMax<keepdims = 0>(v) {branch('y', 'c')}"),
        ("int64 k", f"s = Size(x) c = Greater(s, k) {branch('y', 'c')}"),
        ("int64 k = {1}", f"c = Equal(k, one) {branch('y', 'c')}"),
        ("int64 k", f"s = Size(k) c = Equal(s, one) {branch('y', 'c')}"),
    ],
)
def test_data_is_no_flag(declared, body):
    (inputs,) = sets_of(graph(declared, body))
    assert (inputs.label, inputs.flags) == ("", {})


@pytest.mark.parametrize(("value", "outcome"), [(0, -1), (1, 1)])
def test_a_range_pins_a_flag(value, outcome):
    assert outcomes(graph("bool c", branch("y", "c")), ranges={"c": (value, value)}) == [outcome]


def test_a_range_without_a_boolean_is_refused():
    with pytest.raises(NanlintError, match="holds no bool value"):
        sets_of(graph("bool c", branch("y", "c")), ranges={"c": (2, 3)})[0]


CACHED = graph(
    "float[p] cache, float[t] mask, bool c",
    branch("y", "c", "kv = Concat<axis = 0>(cache, x) @ = Mul(kv, mask)", "Mul(x, mask)"),
)


def test_each_branch_gets_sizes_of_its_own():
    cached, prompt = sets_of(CACHED)
    assert cached.dims["t"] == cached.dims["p"] + cached.dims["n"] > cached.dims["n"]
    assert (prompt.dims["p"], prompt.dims["t"]) == (0, prompt.dims["n"])
    assert all(by_onnxruntime(text_of(CACHED), each.feeds)[0].size > 1 for each in (cached, prompt))


def again(body, options, sets):
    parser = ArgumentParser()
    parity.add_arguments(parser)
    args = parser.parse_args(["g", *shlex.split(reproducing_flags(JobOptions(**options), sets))])
    found = flags.options(args, PARITY_OPTIONS)
    return sets_of(body, inputs=found.inputs, dims=found.dims, ranges=found.ranges, seed=found.seed)


def values(sets):
    return [{name: fed.tolist() for name, fed in each.feeds.items()} for each in sets]


@pytest.mark.parametrize(
    "options", [{}, {"seed": 3, "dims": {"t": 9}}, {"ranges": {"c": (0, 1), "x": (1, 2)}}]
)
def test_the_flags_give_one_set_or_all_again(options):
    sets = sets_of(CACHED, **options)
    for chosen in (sets, sets[:1], sets[1:]):
        assert values(again(CACHED, options, chosen)) == values(chosen)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("all/inner.npz").mkdir(parents=True)
    Path("all/notes.txt").write_text("no arrays")
    for size, name in enumerate(["all/b.npz", "all/a.npz", "all/c.NPZ", "lone.npz"], 1):
        with open(name, "wb") as file:
            np.savez(file, x=np.ones(size, np.float32))


def given(value):
    return {"inputs": read_options({"inputs": value}, PARITY_OPTIONS).inputs}


def test_files_folders_and_mappings_each_give_sets(files):
    sets = sets_of(PLAIN, **given(["lone.npz", "all", {"x": [1.0] * 5}]))
    assert [(each.label, each.dims["n"]) for each in sets] == [
        ("lone.npz", 4),
        (str(Path("all/a.npz")), 2),
        (str(Path("all/b.npz")), 1),
        (str(Path("all/c.NPZ")), 3),
        ("inputs[4]", 5),
    ]
    assert sets_of(PLAIN, inputs={"x": [1.0]})[0].label == ""


def test_the_flags_name_one_file_or_all_again(files):
    options = given(["lone.npz", "all"])
    sets = sets_of(PLAIN, **options)
    assert reproducing_flags(JobOptions(**options), sets) == "--seed 0 --inputs lone.npz --inputs all"
    assert values(again(PLAIN, options, [sets[2]])) == values([sets[2]])


def test_the_arrays_of_several_files_are_not_kept(files):
    sets = sets_of(PLAIN, **given("all"))
    arrays = [weakref.ref(each.feeds["x"]) for each in sets]
    gc.collect()
    assert [each() for each in arrays] == [None] * 3


def test_a_bad_file_is_named_before_any_set_is_asked_for(files):
    np.savez("all/z.npz", x=np.ones((2, 2)))
    with pytest.raises(NanlintError, match=r"z\.npz: the input `x` has shape \[2,2\]"):
        sets_of(PLAIN, **given("all"))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("all/inner.npz", "holds no .npz file"),
        ([], "a list of at least one"),
        (["lone.npz", 3], "each of `inputs` must be a file's path"),
        (["lone.npz", "absent.npz"], "cannot read absent.npz"),
        ([{"x": [1.0]}, {}], r"inputs\[1\]: the given inputs lack `x`"),
    ],
)
def test_bad_lists_are_refused(files, value, message):
    with pytest.raises(NanlintError, match=message):
        sets_of(PLAIN, **given(value))

"""`halve` on graphs that nobody wrote for it, and its minimum cut against trying every split."""

import itertools
import random
from collections import Counter

import numpy as np
import onnx
from support import generator
from support.command import nanlint
from support.halving import Halved, drawn, run_halve
from support.holding import graph
from support.official import official_cases
from support.verdicts.oracles import Oracles

from nanlint_server.jobs.halve.fewest_casts import Junction, left_wide


def outcome(model, feeds, *flags):
    """What it writes must pass the checker and load wherever the source does."""
    ran, before = run_halve(model, feeds, *flags, "--format", "json"), Oracles(model)
    assert "internal error" not in ran.err
    assert "fault in nanlint" not in ran.err
    if ran.status:
        return ran.status
    after = Oracles(onnx.load("out.onnx"))
    assert before.refusal or not after.refusal, after.refusal
    assert after.session or not before.session, after.failure
    return "half" if ran.json["ops_in_half"] else "none"


def test_generated_graphs():
    ends = Counter()
    for seed in range(240):
        each = generator.draw(seed)
        feeds = next(iter(each.input_sets()))
        ends[outcome(onnx.parser.parse_model(each.text), feeds, *["--half-io"] * (seed % 3 == 0))] += 1
    assert ends["half"] > 40, ends


def test_the_node_tests_of_onnx():
    ends = Counter()
    for case in official_cases()[::9]:
        if all(isinstance(x, np.ndarray) and x.dtype.kind in "fib" for x in case.inputs):
            names = (each.name for each in case.model.graph.input)
            ends[outcome(case.model, dict(zip(names, case.inputs, strict=False)))] += 1
    assert ends["half"] > 80, ends


def loud_network(seed):
    """Products, sums and gates of every size, so that most need a scale or float32."""
    pick, lines, stored, values = random.Random(seed), [], {}, ["x"]
    for step in range(pick.randint(3, 9)):
        a, b, size = values[-1], pick.choice(values), 10 ** pick.uniform(-1.5, 2.7)
        stored |= {f"w{step}": drawn(seed + step, 4, 4, spread=size), f"c{step}": drawn(step, 4, spread=size)}
        forms = [f"MatMul({a}, w{step})", f"Gemm({a}, w{step}, c{step})", f"Mul({a}, {b})", f"Add({a}, {b})"]
        forms += [f"Mul(c{step}, {a})", f"Sub({a}, c{step})", f"Div({a}, c{step})", f"Pow({a}, three)"]
        forms += [f"Relu({a})", f"Identity({a})", f"Tanh({a})", forms[0]]
        values.append(f"v{step}")
        lines.append(f"v{step} = {pick.choice(forms)}")
    return graph("\n".join(lines), "float[N,4] x", f"float[N,4] {values[-1]}", three=np.float32(3), **stored)


def test_no_half_tensor_that_is_called_proven_overflows_at_the_corners_of_the_range():
    corners = {"x": np.array(list(itertools.product([-3, 3], repeat=4)), np.float32)}
    scaled = 0
    for seed in range(120):
        model = loud_network(seed)
        ran = run_halve(model, {"x": drawn(seed, 8, 4).clip(-3, 3)}, "--range", "x=-3:3", "--format", "json")
        if ran.status == 2 and "not finite in float32" in ran.err:
            continue
        done = Halved(ran.json, model, onnx.load("out.onnx"))
        if not done.unproven:
            halves = (x for x in done.on_device(corners).values() if x.dtype == np.float16)
            assert all(np.isfinite(x).all() for x in halves), seed
            checked = nanlint("check", "out.onnx", "--range", "x=-3:3", "--format", "json")
            assert checked.json["files"][0]["unproven_overflows"] == 0, seed
            scaled += bool(done.scaled)
    assert scaled > 15


def test_the_split_costs_no_more_than_any_other():
    def cost(wide, junctions, gains):
        sides = ({op in wide for op in free} | {*[True] * a, *[False] * b} for free, a, b in junctions)
        return 3 * sum(len(each) == 2 for each in sides) + len(set(gains) & set(wide))

    for seed in range(200):
        pick, ops = random.Random(seed), range(7)
        junctions = [
            Junction(pick.sample(ops, pick.randint(1, 3)), pick.random() < 0.4, pick.random() < 0.2)
            for _ in range(9)
        ]
        gains = pick.sample(ops, 5)
        every = (each for size in range(8) for each in itertools.combinations(ops, size))
        least = min(cost(each, junctions, gains) for each in every)
        assert cost(left_wide(junctions, gains), junctions, gains) == least, seed

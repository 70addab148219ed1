"""Steps made from the `examples` of the catalogue's entries, with the graph's own values as operands."""

from functools import cache

import numpy as np

from nanlint_server.formats.onnx_text.printer import print_elements
from nanlint_server.ir import dtypes
from nanlint_server.ops.registry import all_entries
from support.examples import FIRST_OPSET, Example, examples_of, opsets_of
from support.generator.builder import FLOATS, need, type_of
from support.generator.inputs import new_input
from support.generator.operands import cast, fitted, live, shaped_like, weights

LAST_OPSET = 23
# For entries that prove nothing, and so have no examples of their own.
_MORE_EXAMPLES = {
    "CausalConvWithState": "y, state = CausalConvWithState(x, [3,1,2], [3])",
    "LinearAttention": (
        'y, state = LinearAttention<q_num_heads = 2, kv_num_heads = 2, update_rule = "linear">(x, x, x)'
    ),
    "MelWeightMatrix": "MelWeightMatrix(2, 16, 8000, 0.0, 4000.0)",
    "Pack": "Pack<bits = 8>(uint8[2,4])",
    "Unpack": "Unpack<bits = 4>(uint8[2,2], 4)",
    "RegexFullMatch": 'RegexFullMatch<pattern = "a|b">(string[3])',
    "StringNormalizer": 'StringNormalizer<case_change_action = "UPPER", locale = "C">(string[3])',
    "TfIdfVectorizer": (
        'TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0, '
        "ngram_counts = [0], ngram_indexes = [0, 1], pool_int64s = [0, 1]>(int64[2,3])"
    ),
}


@cache
def _examples(entry):
    if entry.name not in _MORE_EXAMPLES:
        return examples_of(entry)
    every = (Example(entry, _MORE_EXAMPLES[entry.name], opset) for opset in opsets_of(entry))
    return [example for example in every if example.find_oracle()]


@cache
def entries():
    """Those with an example at an opset that onnxruntime takes."""
    found = (entry for entry in all_entries() if entry.examples or entry.name in _MORE_EXAMPLES)
    usable = (entry for entry in found if entry.domain or (entry.until or FIRST_OPSET) >= FIRST_OPSET)
    return sorted(usable, key=lambda entry: (entry.domain, entry.name, entry.since))


def opsets_for(entry):
    """An op that is newer than the last opset is drawn at its own."""
    first = FIRST_OPSET if entry.domain else opsets_of(entry)[0]
    last = LAST_OPSET if entry.domain else min(entry.until or LAST_OPSET, LAST_OPSET)
    return range(first, max(first, last) + 1)


@cache
def _results(example):
    """The type and shape of each result, by a run of the example's oracle. Some are not tensors."""
    sets = [example.feeds(np.random.default_rng(seed)) for seed in range(3)]
    # Random floats are never 0 or equal, which would hide that a size depends on them.
    sets.append({name: np.zeros_like(x) if x.dtype.kind == "f" else x for name, x in sets[0].items()})
    runs = list(map(example.run, sets))
    return [
        (
            type_of(arrays[0]),
            [s[0] if len(set(s)) == 1 else None for s in zip(*(a.shape for a in arrays), strict=True)],
        )
        if isinstance(arrays[0], np.ndarray)
        else ("container", ())
        for arrays in zip(*runs, strict=True)
    ]


def _operand(b, operand, x):
    if operand.elements:
        return b.stored(b.value(operand.type, operand.shape, "k"), operand.elements)
    if x and operand.type in FLOATS:
        return fitted(b, cast(b, x, operand.type), operand.shape)
    code = dtypes.BY_NAME[operand.type]
    if b.in_function or b.chance(0.5) or (code != dtypes.STRING and dtypes.BITS[code] < 8):
        if operand.type in FLOATS and b.chance(0.5):
            return weights(b, operand.shape, operand.type)
        array = operand.drawn(np.random.default_rng(b.random.getrandbits(32)))
        return b.stored(b.value(operand.type, operand.shape, "k"), print_elements(array))
    ends = dtypes.INTEGERS[code] if operand.type in ("int8", "uint8") else None
    return new_input(b, operand.type, operand.shape, ends)


def use(b, entry):
    examples = _examples(entry)
    if not entry.domain:
        need(entry.since <= b.opset <= (entry.until or b.opset))
        version = max((opset for opset in opsets_of(entry) if opset <= b.opset), default=0)
        examples = [example for example in examples if example.opset == version]
    need(examples)
    example = b.pick(*examples)
    need(not entry.domain or b.imports.setdefault(entry.domain, example.opset) == example.opset)
    x, floats = live(b), [operand for operand in example.random if operand.type in FLOATS]
    spoiled = floats and b.pick(floats[0], b.pick(*floats))
    operands = [each and _operand(b, each, x if each == spoiled else None) for each in example.slots]
    head = example.node.partition(" = ")[2].rpartition("(")[0]
    results = [b.value(*result) for result in _results(example)]
    if not entry.domain and entry.name != "Constant" and floats and operands[0] and b.chance(0.2):
        operands[0] = _batched(b, operands[0], operands[1:])
        results = b.inferred(head, operands, len(results))
    b.write(results, head, operands)
    tensors = [result for result in results if result.type not in ("container", "string")]
    if tensors:
        y = cast(b, b.pick(tensors[0], b.pick(*tensors)), x.type)
        b.visible.append(y if floats or b.chance(0.3) else b.op("Add", y, shaped_like(b, x, y)))


def _batched(b, x, others):
    """With a named size first, where no other operand has to match it."""
    if x.type not in FLOATS or x.rank < 3 or any(other and other.rank > 1 for other in others):
        return x
    return b.op(
        "Add", b.op("Slice", x, starts=[0], ends=[1], axes=[0]), new_input(b, x.type, ("N", *x.shape[1:]))
    )


def any_entry(b):
    entry = b.pick(*entries())
    need(entry.domain or b.opset in opsets_for(entry))
    use(b, entry)


STEPS = {any_entry: 6}

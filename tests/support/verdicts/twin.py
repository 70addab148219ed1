"""A copy of a graph in which each fault can be switched off, so that an output's NaN or Inf has an owner.

A switch is an input. At 0 it changes nothing; otherwise that number, with the element's sign, stands in
for each NaN and Inf.
"""

import numpy as np
import onnx
import onnx.inliner
from onnx.helper import make_node, make_tensor_value_info

from support.generator.builder import FLOATS, code_of
from support.verdicts.oracles import Oracles
from support.verdicts.protos import bodies_of, copied, graphs_in

# Where, and with it the twin, needs this opset.
_OPSET = 9
_READING_SIZES = ("Shape", "Size", "ConstantOfShape")
# A constant is no runtime data, even if one of these chooses its size or a part of it at run time.
_MOVING = ("Expand", "Tile", "Reshape", "Slice", "Gather", "Trilu")
# An operand of these meets every element of the other operands. One of Pad or Concat is only put beside them.
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Sum", "Mean", "MatMul", "Gemm", "Conv")


def _source_name(name):
    """Inlining puts a suffix on the names of a function's body."""
    return name.partition("__")[0]


def _non_finite_literals(graph):
    nodes = (node for each in graphs_in(graph) for node in each.node if node.op_type == "Constant")
    tensors = [(tensor.name, tensor) for tensor in graph.initializer]
    tensors += [(node.output[0], node.attribute[0].t) for node in nodes if node.attribute[0].HasField("t")]
    floats = ((name, tensor) for name, tensor in tensors if tensor.data_type in map(code_of, FLOATS))
    return {_source_name(name) for name, t in floats if not np.isfinite(onnx.numpy_helper.to_array(t)).all()}


class Twin:
    """`culprits` get a switch where they are born. `watched` get a second one, where they meet runtime data.

    That one leaves alone an Inf that covers only part of a value, and what constants have made of the fault.
    """

    def __init__(self, model, types, culprits, watched=()):
        copy = copied(model)
        copy.opset_import[0].version = max(copy.opset_import[0].version, _OPSET)
        copy = onnx.inliner.inline_local_functions(copy) if copy.functions else copy
        self.types, self.count, self.nodes = types, 0, []
        found = {*culprits, *_non_finite_literals(copy.graph)}
        self.culprits = {name for name in found if types.get(name) in FLOATS}
        self.watched = self.culprits & set(watched)
        self.switches = [f"born_{name}" for name in self.culprits] + [f"met_{name}" for name in self.watched]
        self.runtime, self.sources = {each.name for each in copy.graph.input}, {}
        self._rewrite(copy.graph)
        copy.graph.input.extend(make_tensor_value_info(name, code_of("float"), []) for name in self.switches)
        self.oracles = Oracles(copy)

    def run(self, feeds, born=None, met=None):
        return self.oracles.run(feeds | self.switched(born, met))

    def switched(self, born=None, met=None):
        """`born` and `met` give the number that stands in for each culprit that is switched off."""
        numbers = {f"born_{name}": number for name, number in (born or {}).items()}
        numbers |= {f"met_{name}": number for name, number in (met or {}).items()}
        return {name: np.array(numbers.get(name, 0), np.float32) for name in self.switches}

    def _rewrite(self, graph):
        outer, self.nodes = self.nodes, []
        for tensor in graph.initializer:
            name = tensor.name
            if name in self.culprits:
                tensor.name = self._fresh()
                self._born(tensor.name, name)
        for node in graph.node:
            if node.op_type not in _READING_SIZES:
                self._follow(node)
            renamed = {name: self._fresh() for name in node.output if _source_name(name) in self.culprits}
            node.output[:] = [renamed.get(name, name) for name in node.output]
            self.nodes.append(copied(node))
            for name, raw in renamed.items():
                self._born(raw, name)
        del graph.node[:]
        graph.node.extend(self.nodes)
        self.nodes = outer

    def _follow(self, node):
        """Notes which results are runtime data, and which constants come from a watched fault."""
        read = list(node.input[:1] if node.op_type in _MOVING else node.input)
        for body in bodies_of(node):
            for formal, given in zip(body.input[::-1], node.input[::-1], strict=False):
                self.runtime |= {formal.name} if given in self.runtime else set()
            self._rewrite(body)
            read += [output.name for output in body.output]
        sources = {culprit for name in read for culprit in self.sources.get(name, ())}
        if self.runtime.isdisjoint(read):
            self.sources |= dict.fromkeys(node.output, sources)
            return
        self.runtime |= set(node.output)
        # A Where may select the fault away, which is not to meet anything.
        if node.op_type == "Where" or bodies_of(node):
            return
        for slot, name in enumerate(node.input):
            type = self.types.get(_source_name(name))
            for culprit in sorted(self.sources.get(name, ())) if type in FLOATS else ():
                whole = node.op_type in _ARITHMETIC
                node.input[slot] = self._met(node.input[slot], type, culprit, whole, self._fresh())

    def _born(self, raw, name):
        culprit = _source_name(name)
        type, is_watched = self.types[culprit], culprit in self.watched
        if is_watched and name in self.runtime:
            raw = self._met(raw, type, culprit, True, self._fresh())
        elif is_watched:
            self.sources[name] = {*self.sources.get(name, ()), culprit}
        self._replace(raw, type, f"born_{culprit}", name)

    def _met(self, x, type, culprit, whole, into):
        def share(booleans):
            return self._op("ReduceMean", self._op("Cast", booleans, to=1), keepdims=0)

        wide = self._op("Cast", x, to=1)
        ruined = self._op("Greater", share(self._op("IsNaN", wide)), self._number(0))
        if whole:
            ruined = self._op("Or", ruined, self._op("Less", share(self._finite(x)), self._number(1e-6)))
        switch = self._op("Mul", f"met_{culprit}", self._op("Cast", ruined, to=1))
        return self._replace(x, type, switch, into)

    def _finite(self, x):
        return self._op("Less", self._op("Cast", self._op("Sub", x, x), to=1), self._number(1))

    def _replace(self, x, type, switch, into):
        kept = self._op("Or", self._finite(x), self._op("Less", switch, self._number(1e-6)))
        negative = self._op("Less", self._op("Cast", x, to=1), self._number(0))
        stand_in = self._op("Where", negative, self._op("Neg", switch), switch)
        self.nodes.append(make_node("Where", [kept, x, self._op("Cast", stand_in, to=code_of(type))], [into]))
        return into

    def _fresh(self):
        self.count += 1
        return f"twin{self.count}"

    def _op(self, op, *operands, **attributes):
        self.nodes.append(make_node(op, operands, [self._fresh()], **attributes))
        return self.nodes[-1].output[0]

    def _number(self, number):
        return self._op("Constant", value=onnx.helper.make_tensor("", 1, [], [number]))

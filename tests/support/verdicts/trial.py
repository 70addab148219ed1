"""One graph before the judges: its runs, what nanlint claims of it, and what they find."""

import re
from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx

from support.verdicts.claims import claims_in, linted
from support.verdicts.oracles import Oracles
from support.verdicts.twin import Twin

# In training mode onnxruntime updates a norm's statistics in place, so no two runs agree.
_RANDOM = re.compile(r"= (Random|Bernoulli|Multinomial|Dropout.*,.*,|BatchNorm.*training_mode = 1)")
_SIZED_BY_DATA = re.compile(r"= (Compress|NonZero|Unique|NonMaxSuppression|If)\b")
_HALF = re.compile(r"float16|to = 1[06]\b")


class Failure(NamedTuple):
    kind: str
    detail: str


def _shown(array):
    elements = np.ravel(array).tolist()
    return f"{list(np.shape(array))} {str(elements[:4])[1:-1]}{', ...' * (len(elements) > 4)}"


class Trial:
    def __init__(self, drawn):
        self.drawn, self.text = drawn, drawn.text
        self.counts, self.failures = Counter(), []
        self.report = linted(self.text)
        self.claims = claims_in(self.report)
        self.oracles = Oracles(onnx.parser.parse_model(self.text))
        self.runs = self.ran(drawn.input_sets()) if self.oracles.loads else []
        self.is_random, self.has_half = bool(_RANDOM.search(self.text)), bool(_HALF.search(self.text))
        # Other values then give other sizes, which the rest of a random graph need not take.
        self.is_sized_by_data = bool(_SIZED_BY_DATA.search(self.text))

    def ran(self, sets):
        """Each input set that the graph runs on, with its outputs."""
        return [(feeds, outputs) for feeds in sets if (outputs := self.oracles.run(feeds))]

    @cached_property
    def twin(self):
        faults = self.claims.faults
        watched = [fault.culprit for fault in faults if fault.is_dropped and not fault.is_inf_literal]
        return Twin(self.oracles.model, self.drawn.types, [fault.culprit for fault in faults], watched)

    def producer(self, name):
        """The node of the main graph that gives a value, if there is one."""
        return next((node for node in self.oracles.model.graph.node if name in node.output), None)

    def fail(self, kind, detail, feeds=None):
        if feeds:
            detail += "\non " + "; ".join(f"{name} = {_shown(array)}" for name, array in feeds.items())
        self.failures.append(Failure(kind, detail))

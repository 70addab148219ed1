"""Adds up the outcomes of a run."""

from collections import Counter, defaultdict

from nanlint_server.ops.registry import all_entries
from support.verdicts.fixes import UNMENDED

# No graph with one of these can be judged: neither oracle has QLinearReduceMean, and the other two take the
# bytes of a file. The catalogue proves nothing of their results.
_WITHOUT_ORACLE = {"QLinearReduceMean", "ImageDecoder", "DequantizePacked"}


def modelled_ops():
    return {(entry.domain, entry.name) for entry in all_entries() if entry.name not in _WITHOUT_ORACLE}


class Tally:
    def __init__(self):
        self.counts, self.ops, self.opsets = Counter(), set(), set()
        self.seeds = defaultdict(list)  # for each kind of failure
        self.first = {}  # the first failure of each kind, as a file

    @property
    def false(self):
        return {kind: seeds for kind, seeds in self.seeds.items() if kind != UNMENDED}

    def under(self, prefix):
        """The counts whose names start so."""
        return {name.removeprefix(prefix): n for name, n in self.counts.items() if name.startswith(prefix)}

    def add(self, outcome):
        self.counts += outcome.counts + Counter(["graphs drawn"])
        self.ops |= outcome.ops
        self.opsets |= {outcome.opset} - {0}
        for failure, text in outcome.failures:
            self.seeds[failure.kind].append(outcome.seed)
            self.first.setdefault(failure.kind, as_file(outcome.seed, failure, text))


def as_file(seed, failure, text):
    lines = f"Seed {seed}, {failure.kind}.\n{failure.detail}".splitlines()
    return "".join(f"# {line}\n" for line in lines) + text

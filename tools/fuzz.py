"""Coverage-guided fuzzing of the parsers and the analysis behind them. Needs `pip install atheris`.

    python tools/fuzz.py -max_total_time=900

Other arguments are libFuzzer's. An input that fails is written to a `crash-*` or `timeout-*` file.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
with atheris.instrument_imports(include=["nanlint_server"]):
    from support import rlxmodel
    from support.files import CASES
    from support.fuzzing import SEEDS, holds_for, mutated
    from support.wide_graphs import draw


def check(data):
    holds_for(data.decode(errors="replace"))


def mutate(data, largest, seed):
    """Changes whole tokens more often than bytes, so that most inputs get past the parser."""
    if seed % 4 == 0:
        return atheris.Mutate(data, largest)
    text = data.decode(errors="replace")
    change = rlxmodel.mutated if "rlxmodel" in text else mutated
    return change(random.Random(seed), text).encode()[:largest]


with tempfile.TemporaryDirectory() as corpus:
    texts = [*SEEDS, *(path.read_text() for path in CASES.glob("*.rlx")), *(draw(n).text for n in range(100))]
    texts += [rlxmodel.TOUR, rlxmodel.layers(5), *rlxmodel.SEEDS]
    for number, text in enumerate(texts):
        Path(corpus, str(number)).write_text(text)
    atheris.Setup([*sys.argv, "-timeout=20", corpus], check, custom_mutator=mutate)
    atheris.Fuzz()

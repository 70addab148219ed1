"""Coverage-guided fuzzing of every parser, and of the analysis behind them. Needs `pip install atheris`.

    python tools/fuzz.py --seconds 900
    python tools/fuzz.py --only binary,json --seconds 60
    python tools/fuzz.py crash-binary-0123abcd

Other arguments are libFuzzer's. The first input that fails in each place is written to a `crash-*` file, and
the run goes on; one that hangs is written to `timeout-*`, and ends it. An input's first byte is the number
of its kind in tests/support/fuzz_targets.py.
"""

import argparse
import contextlib
import gc
import os
import random
import sys
import tempfile
import time
import traceback
import zlib
from collections import Counter
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
parser.add_argument("--only", metavar="KIND,KIND")
parser.add_argument("--seconds", type=float, default=60)
options, for_libfuzzer = parser.parse_known_args()
home, tried, failures = Path.cwd(), Counter(), set()


def check(data):
    kind = KINDS[data[0] % len(KINDS)] if data else chosen[0]
    tried[kind] += 1
    # `check` expects its process to end, and leaves its garbage where only a full collection finds it.
    if tried.total() % 500 == 0:
        gc.collect()
    try:
        with contextlib.chdir(scratch):
            TARGETS[kind].check(data[1:])
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        if (place := (kind, frame.filename, frame.lineno)) not in failures:
            failures.add(place)
            name = f"crash-{kind}-{zlib.crc32(data):08x}"
            (home / name).write_bytes(data)
            print(f"FAILED {name}", *traceback.format_exception(error, limit=-4), sep="\n", file=sys.stderr)


def finish():
    """libFuzzer would end the process by itself, with status 0 and no tidying."""
    print(f"{len(failures)} failures in {tried.total():,} inputs: {dict(tried)}", flush=True)
    folders.close()
    os._exit(bool(failures))


def mutate(data, largest, seed):
    """Changes tokens and fields more often than bytes, so that most inputs get past the parser."""
    if time.monotonic() > deadline:
        finish()
    generator = random.Random(seed)
    # Left alone, the kinds with the most code behind them would fill the corpus.
    if not data or generator.randrange(3) == 0:
        data = generator.choice(samples[generator.choice(chosen)])
    for _ in range(generator.choice([1, 1, 2, 4])):
        if generator.randrange(6) == 0:
            data = data[:1] + atheris.Mutate(data[1:], largest)
        else:
            data = data[:1] + TARGETS[KINDS[data[0] % len(KINDS)]].mutate(generator, data[1:])
    return data[:largest]


# Much of nanlint is imported only when it is needed, so the whole run is in this block.
with atheris.instrument_imports(include=["nanlint_server"]), contextlib.ExitStack() as folders:
    from support.fuzz_targets import TARGETS

    scratch, corpus = (folders.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
    KINDS = list(TARGETS)
    chosen = options.only.split(",") if options.only else KINDS
    with contextlib.chdir(scratch):
        samples = {
            kind: [bytes([KINDS.index(kind)]) + each for each in TARGETS[kind].samples()] for kind in chosen
        }
    for number, sample in enumerate(each for listed in samples.values() for each in listed):
        Path(corpus, str(number)).write_bytes(sample)
    replayed = [word for word in for_libfuzzer if not word.startswith("-")]
    for name in replayed:
        check(Path(name).read_bytes())
    if replayed:
        finish()
    deadline = time.monotonic() + options.seconds
    arguments = [sys.argv[0], "-timeout=60", "-max_len=65536", *for_libfuzzer, corpus]
    atheris.Setup(arguments, check, custom_mutator=mutate)
    atheris.Fuzz()

"""Judges seeds in other processes, since onnxruntime may abort or hang on a random graph."""

import gc
import multiprocessing
import time
from collections import Counter
from multiprocessing.connection import wait

import onnxruntime

from support.generator import draw
from support.verdicts import oracles
from support.verdicts.judge import Outcome, judge
from support.verdicts.trial import Failure

_SECONDS_FOR_A_SEED = 60
# A worker is then replaced, so that no cache or leak can grow.
_SEEDS_FOR_A_WORKER = 2500


def _serve(connection, in_oracle):
    oracles.in_oracle = in_oracle
    onnxruntime.set_default_logger_severity(4)
    gc.set_threshold(50_000)
    while True:
        connection.send(judge(*connection.recv()))


class _Worker:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.in_oracle, self.served = context.RawValue("b", 0), 0
        self.process = context.Process(target=_serve, args=(theirs, self.in_oracle), daemon=True)
        self.process.start()
        theirs.close()

    def start(self, seed, shrink):
        self.seed, self.deadline = seed, time.monotonic() + _SECONDS_FOR_A_SEED
        self.served += 1
        self.connection.send((seed, shrink))

    def outcome(self):
        try:
            if self.connection.poll():
                return self.connection.recv()
        except (EOFError, OSError):
            pass
        self.stop()
        if self.in_oracle.value:
            return Outcome(self.seed, Counter(["graphs on which an oracle crashed or hung"]), [])
        failure = Failure("crash", "the process died or hung outside the oracles")
        return Outcome(self.seed, Counter(), [(failure, draw(self.seed).text)])

    def stop(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


def outcomes(seeds, jobs=1, shrink=False):
    """One for each seed, in the order in which they are done."""
    seeds, idle, busy = iter(seeds), [], []
    try:
        while True:
            while len(busy) < jobs and (seed := next(seeds, None)) is not None:
                busy.append(idle.pop() if idle else _Worker())
                busy[-1].start(seed, shrink)
            if not busy:
                return
            ready = wait([worker.connection for worker in busy], timeout=1)
            for worker in [w for w in busy if w.connection in ready or time.monotonic() > w.deadline]:
                yield worker.outcome()
                busy.remove(worker)
                if worker.process.is_alive() and worker.served < _SEEDS_FOR_A_WORKER:
                    idle.append(worker)
                else:
                    worker.stop()
    finally:
        for worker in idle + busy:
            worker.stop()

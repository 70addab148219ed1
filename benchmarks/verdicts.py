"""Holds nanlint's errors, "dropped" claims, fixes and transforms against two oracles, on random graphs.

The oracles are onnxruntime and ONNX's reference evaluator. The status is 1 if anything is false.
"""

import argparse
import re
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.verdicts.fixes import UNMENDED
from support.verdicts.tally import Tally, as_file, modelled_ops
from support.verdicts.workers import outcomes

SHOWN_SEEDS = 12
SAVED_OF_A_KIND = 40


def print_counts(title: str, counts: dict[str, int], shares: bool = False) -> None:
    print(f"\n{title}" + ": none" * (not counts))
    for name, count in sorted(counts.items()):
        print(f"{count:>9,}  {name}" + f" ({count / sum(counts.values()):.1%})" * shares)


def print_seeds(kind: str, seeds: list[int]) -> None:
    print(f"{len(seeds):>9,}  {kind}: seeds {', '.join(map(str, sorted(set(seeds))[:SHOWN_SEEDS]))}")


def print_tally(tally: Tally) -> None:
    print_counts("Graphs", tally.under("graphs "))
    missing = sorted(".".join(filter(None, op)) for op in modelled_ops() - tally.ops)
    print(f"\nOps run: {len(modelled_ops()) - len(missing)} of {len(modelled_ops())}")
    print(f"Not run: {', '.join(missing) or 'none'}")
    print(f"Opsets: {', '.join(map(str, sorted(tally.opsets)))}")
    print_counts("Claims judged", tally.under("judged: "))
    print_counts(
        "Claims on graphs with half floats that onnxruntime does not bear out", tally.under("half: ")
    )
    print_counts("Not judged", tally.under("not judged: "))
    print_counts(
        "Graphs with a reported fault, after --unsafe-fixes (three seeds in five)",
        tally.under("fixed: "),
        shares=True,
    )
    print(f"{tally.counts['no fix applied']:>9,}  more got no fix")
    if UNMENDED in tally.seeds:
        print_seeds(UNMENDED, tally.seeds[UNMENDED])
    print("\nFalse" if tally.false else "\nNothing is false")
    for kind, seeds in sorted(tally.false.items()):
        print_seeds(kind, seeds)


def save(tally: Tally, folder: Path, jobs: int) -> None:
    """A graph stays whole if an oracle crashes while it is cut down."""
    folder.mkdir(parents=True, exist_ok=True)
    seeds = sorted({seed for seeds in tally.seeds.values() for seed in seeds[:SAVED_OF_A_KIND]})
    for shrink in (False, True):
        for outcome in outcomes(seeds, jobs, shrink):
            for failure, text in outcome.failures:
                name = re.sub(r"\W+", "_", f"{failure.kind} {outcome.seed}")
                (folder / f"{name}.onnxtxt").write_text(as_file(outcome.seed, failure, text))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many graphs to draw")
    parser.add_argument("--start", type=int, default=0, metavar="SEED", help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="how many processes judge")
    parser.add_argument(
        "--save",
        type=Path,
        metavar="FOLDER",
        help=f"write the failing graphs there, cut down; up to {SAVED_OF_A_KIND} of each kind",
    )
    arguments = parser.parse_args()
    if min(arguments.count, arguments.jobs) < 1 or arguments.start < 0:
        parser.error("the count and --jobs must be at least 1, and --start at least 0")
    tally, began = Tally(), time.monotonic()
    for outcome in outcomes(range(arguments.start, arguments.start + arguments.count), arguments.jobs):
        tally.add(outcome)
    print_tally(tally)
    print(f"\n{time.monotonic() - began:.0f} s", flush=True)
    if arguments.save:
        save(tally, arguments.save, arguments.jobs)
    return int(bool(tally.false))


if __name__ == "__main__":
    sys.exit(main())

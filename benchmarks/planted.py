"""Adds `Log(0)` after each product of each model in turn: python benchmarks/planted.py FILE.onnxtxt...

Each must give one error or warning, on the `Log`.
"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.planting import Planter


def outcome(faults):
    if [finding.value for finding in faults] != ["planted"]:
        return "wrong"
    return "swallowed" if "hides that" in faults[0].message else faults[0].severity


if __name__ == "__main__":
    total = Counter()
    for path in map(Path, sys.argv[1:]):
        planter, counts = Planter(path.read_text()), Counter()
        for node in planter.products:
            faults = planter.faults(node)
            counts[outcome(faults)] += 1
            if outcome(faults) == "wrong":
                print(f"  after {node.value}: {[(finding.value, finding.message) for finding in faults]}")
        print(f"{path.stem}: {dict(counts)}", flush=True)
        total += counts
    print(f"{total.total()} products: {dict(total)}")
    sys.exit(bool(total["wrong"]))

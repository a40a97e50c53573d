"""Check seeded random programs: ``python benchmarks/random_programs.py [FIRST LAST]``.

The programs and the checks, which do not use the package, are in ``tests/sweep``. This prints the
tally in docs/algorithm.md, then every fit that is not certified or has a fault. It exits with 1 if
there is a fault.
"""

import os
import sys
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

TESTS = str(Path(__file__).parents[1] / "tests")


def main(first=0, last=2000):
    sys.path.insert(0, TESTS)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # for the workers
    from sweep.trial import trial

    seeds = range(int(first), int(last))
    rows = Parallel(-1, return_as="generator_unordered")(delayed(trial)(seed) for seed in seeds)
    table = pd.DataFrame(tqdm(rows, total=len(seeds), disable=None)).sort_values("seed")
    print(pd.crosstab(table["mode"], table["outcome"], margins=True).to_string(), end="\n\n")
    faulty = table["faults"].map(bool)
    for row in table[faulty | (table["outcome"] == "uncertified")].itertuples():
        print(
            row.seed, row.program, f"{row.n}x{row.p}", row.mode, row.detail, *row.faults, sep="; "
        )
    slowest = table.nlargest(5, "seconds").set_index("seed")["seconds"].round(1).to_dict()
    print(f"\nFaults: {faulty.sum()}. Median {table['seconds'].median():.2f} s; slowest {slowest}.")
    return int(faulty.any())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

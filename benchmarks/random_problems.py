"""Check seeded random CVXPY problems: ``python benchmarks/random_problems.py [FIRST LAST]``.

Each is written with random idioms, and is solved again in other units and under other names. The
problems and the checks, which do not use the package, are in ``tests/sweep``. This prints the tally
in docs/algorithm.md, then every problem that is amiss. It exits with 1 if there is a fault, or if
fewer than 99% are certified both times.
"""

import os
import sys
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

TESTS = str(Path(__file__).parents[1] / "tests")


def main(first=0, last=1000):
    sys.path.insert(0, TESTS)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # for the workers
    from sweep.twice import trial

    seeds = range(int(first), int(last))
    rows = Parallel(-1, return_as="generator_unordered")(delayed(trial)(seed) for seed in seeds)
    table = pd.DataFrame(tqdm(rows, total=len(seeds), disable=None)).sort_values("seed")
    print(pd.crosstab(table["scope"], table["scope in other units"]).to_string(), end="\n\n")
    faulty, same = table["faults"].map(bool), table["scope"] == table["scope in other units"]
    for _, row in table[faulty | ~(same & table["certified"] & table["same answer"])].iterrows():
        answer = "the same answer" if row["same answer"] else "another answer"
        scopes = f"{row['scope']}, {row['scope in other units']}"
        print(row["seed"], row["kinds"], scopes, answer, row["detail"], *row["faults"], sep="; ")
    print(
        f"\nCertified both times: {table['certified'].sum()} of {len(table)}. "
        f"The same answer: {table['same answer'].sum()}. Faults: {faulty.sum()}."
    )
    return int(faulty.any() or table["certified"].mean() < 0.99)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

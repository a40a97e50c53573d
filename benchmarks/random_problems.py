"""Check seeded random CVXPY problems: ``python benchmarks/random_problems.py [FIRST LAST]``.

Their terms are composed from smooth and piecewise atoms, with far origins, outliers and unbounded
directions. With ``--units``, other problems are each solved twice, in different units and under
different names. The problems and their judges are in ``tests/sweep``, and do not use the package.

This prints a tally in docs/algorithm.md, then every problem that is amiss. It exits with 1 if there
is a false verdict, or if fewer than 99% of the problems that have a solution are certified.
"""

import os
import sys
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

TESTS = str(Path(__file__).parents[1] / "tests")


def table_of(trial, first, last):
    seeds = range(int(first), int(last))
    rows = Parallel(-1, return_as="generator_unordered")(delayed(trial)(seed) for seed in seeds)
    return pd.DataFrame(tqdm(rows, total=len(seeds), disable=None)).sort_values("seed")


def composed(first=0, last=2000):
    from sweep.judge import trial

    table = table_of(trial, first, last)
    print(pd.crosstab(table["outcome"], table["solvable"]).to_string(), end="\n\n")
    faulty, solvable = table["faults"].map(bool), table[table["solvable"]]
    for _, row in table[faulty | (table["certified"] != table["solvable"])].iterrows():
        print(row["seed"], row["recipe"], row["detail"], *row["faults"], sep="; ")
    print(
        f"\nCertified: {solvable['certified'].sum()} of the {len(solvable)} that have a solution. "
        f"False verdicts: {faulty.sum()}. Checked only in part: {(~table['checked']).sum()}."
    )
    return int(faulty.any() or solvable["certified"].mean() < 0.99)


def in_other_units(first=0, last=1000):
    from sweep.twice import trial

    table = table_of(trial, first, last)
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
    sys.path.insert(0, TESTS)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # for the workers
    sweep = in_other_units if "--units" in sys.argv else composed
    sys.exit(sweep(*(word for word in sys.argv[1:] if word != "--units")))

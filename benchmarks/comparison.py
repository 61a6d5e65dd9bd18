"""What the benchmarks of docs/performance.md share: parts, and our rows saved apart from the peers'."""

import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import DOCS, Benchmark, command_line, format_cell, markdown_table

PAGE = DOCS / "performance.md"


class Comparison:
    """One part of a benchmark. The peers' rows do not depend on our code, so `--ours` keeps them."""

    def __init__(self, name, options):
        self.name, self.options, self.quick = name, options, options.quick
        anew = Namespace(**vars(options) | {"fresh": options.fresh or options.ours})
        self._ours = None if options.only else Benchmark(f"{name}.ours", anew)
        self._peers = Benchmark(f"{name}.peers", options)

    def chosen(self, names):
        """Those of the problems' names that this run is to measure."""
        names = [name for name in names if re.search(self.options.only or "", name)]
        return names[:1] if self.quick and not self.options.only else names

    def runs(self, usual):
        return 2 if self.quick else max(round(usual * self.options.effort), 2)

    def ours(self, key, job):
        row = self._ours.run(key, job) if self._ours else job()
        figures = (f"{name}={format_cell(value)}" for name, value in row.items() if name not in key)
        print(*key.values(), *figures, flush=True)
        return row

    def peer(self, key, job, limit=None):
        return self._peers.run(key, job, limit)

    def publish(self, rows, formats=None):
        text = markdown_table(pd.DataFrame(rows), formats)
        if self._ours and rows:
            self._ours.publish(PAGE, self.name, text)
        else:
            print(f"\n{text}\n")


def main(description, parts):
    """Run the `parts` that the command line names: functions of a `Comparison`, by name."""
    parser = command_line(description)
    parser.add_argument("--part", action="append", choices=parts, help="run only this part; may be repeated")
    parser.add_argument("--ours", action="store_true", help="discard our saved rows, and keep the peers'")
    parser.add_argument("--only", metavar="REGEX", help="print just these problems; save no row of ours")
    parser.add_argument("--effort", type=float, default=1, help="a factor on the number of our runs")
    parser.add_argument("--data", type=Path, help="a folder with the recorded data sets")
    options = parser.parse_args()
    for name in options.part or parts:
        parts[name](Comparison(name, options))


def summary(samples, wrong):
    """The row for some runs. `wrong` says of each whether its certificate was false."""
    error = np.std(samples, ddof=1) / len(samples) ** 0.5
    return {"samples": np.mean(samples), "error": error, "wrong": int(np.sum(wrong)), "runs": len(samples)}


def our_runs(problem, seeds, **settings):
    """The row for our runs of a problem, in which `cut` counts those without a certificate."""
    outcomes = np.array([_outcome(problem, problem.explore(seed, **settings)) for seed in seeds])
    samples, wrong, cut, rounds = outcomes.T
    return summary(samples, wrong) | {"cut": int(cut.sum()), "rounds": rounds.mean()}


def _outcome(problem, result):
    wrong = result.certified and problem.loss(result.best) > problem.tolerance + 1e-9
    return result.samples, wrong, not result.certified, result.rounds


def failures(*rows):
    """Wrong or missing certificates, out of all runs."""
    return f"{sum(row['wrong'] + row.get('cut', 0) for row in rows)}/{sum(row['runs'] for row in rows)}"


def typical(ratios):
    return np.exp(np.mean(np.log(ratios)))

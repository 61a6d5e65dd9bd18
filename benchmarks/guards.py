"""How often the guards halt a study on honest values, and how many samples their checks add."""

from functools import partial

import numpy as np

import cpe_opt as cpe
from benchmarks.harness import DOCS, Benchmark, command_line, markdown_table

MEANS = np.array([0.6, 0.35, 0.3, 0.1])
TABLE = np.random.default_rng(0).beta(2, 5, 60)


def gaussian(rng, mean, n):
    return rng.normal(mean, 0.5, n)


def coins(rng, mean, n):
    return 1.0 * (rng.random(n) < mean)


def recorded(rng, mean, n):
    return mean + rng.choice(TABLE, n)


def spiky(rng, mean, n):
    """Continuous, but for a cap that is reached now and then."""
    return np.where(rng.random(n) < 0.05, 2.0, mean + rng.exponential(0.1, n)).clip(0, 2)


# What draws the values, the noise, and how much history each arm has.
KINDS = {
    "SubGaussian, with the exact sigma": (gaussian, cpe.SubGaussian(0.5), None),
    "Normal": (gaussian, cpe.Normal(), None),
    "Bounded, drawn from 60 recorded values": (recorded, cpe.Bounded(0, 2), None),
    "Empirical, paired on those values": (None, cpe.Empirical(), None),
    "coins, an arm added to history": (coins, cpe.Bounded(0, 1), [800, 0, 800, 800]),
    "spikes, uneven history": (spiky, cpe.Bounded(0, 2), [20, 300, 5, 100]),
}


def measure(trial, draw, rng):
    if draw is None:  # the arms differ by a constant, so any chance repeat shows in all of them
        return MEANS[trial.arm] + TABLE[np.array(trial.seeds) % len(TABLE)]
    return draw(rng, MEANS[trial.arm], trial.n)


def trial_runs(kind, runs):
    draw, noise, sizes = KINDS[kind]
    alarms = samples = checks = 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        history = sizes and {arm: draw(rng, MEANS[arm], size) for arm, size in enumerate(sizes)}
        settings = {"noise": noise, "history": history, "seed": seed, "batched": True, "min_round": 40}
        settings["paired"] = draw is None
        study = cpe.Study(cpe.TopK(range(4), 1), goal="max", delta=0.05, tolerance=0.02, **settings)
        while not study.done:
            values = {trial.id: measure(trial, draw, rng) for trial in study.ask()}
            if study.progress.max_loss is not None and study.progress.max_loss <= 0.02:
                checks += sum(map(len, values.values()))
            study.tell_many(values)
        result = study.result()
        alarms += result.stop_reason == "halted"
        samples += result.samples
    return {"runs": runs, "false alarms": alarms, "samples": samples / runs, "of them checks": checks / runs}


def main():
    bench = Benchmark("guards", command_line(__doc__).parse_args())
    for kind in KINDS:
        bench.run({"honest values": kind}, partial(trial_runs, kind, 5 if bench.quick else 1000))
    table = bench.frame().drop(columns=["seconds", "timed_out"])
    bench.publish(DOCS / "certificates.md", "guards", markdown_table(table))


if __name__ == "__main__":
    main()

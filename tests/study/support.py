"""Small problems, and ways to drive a study."""

import numpy as np

import cpe_opt as cpe
from cpe_opt.algorithms import Race
from cpe_opt.algorithms.base import Task

MEANS = {"a": 0.9, "b": 0.7, "c": 0.4, "d": 0.1}
SETS = cpe.TopK(list(MEANS), 2)
PAIR = cpe.TopK(["a", "b"], 1)
COINS = {"goal": "max", "noise": cpe.Bounded(0, 1), "delta": 0.05, "tolerance": 0.02, "seed": 1}
# With `fair`, a study under these settings runs until its budget is spent.
TIED = COINS | {"delta": 1e-9, "tolerance": 0, "budget": 10**6}


def coin(trial):
    return 1.0 * (trial.rng.random(trial.n) < MEANS[trial.arm])


def fair(trial):
    return trial.rng.random(trial.n)


def study(sets=SETS, **settings):
    return cpe.Study(sets, **COINS | settings)


def explore(measure=coin, sets=SETS, **settings):
    return cpe.explore(sets, measure, **COINS | settings)


def race_class():
    """The form of the race that `study()` runs."""
    return type(Race.for_task(Task(SETS, COINS["noise"].for_arms(SETS.arms), 0.05, 0.02)))


def finish(study, measure=coin):
    while not study.done:
        for trial in study.ask(reissue=True):
            study.tell(trial.id, measure(trial))
    return study.result()


def step(study, steps, measure=coin):
    """Ask for and tell one trial at a time, and return the trials."""
    trials = []
    for _ in range(steps):
        [trial] = study.ask(1)
        study.tell(trial.id, measure(trial))
        trials.append(trial)
    return trials


def streams(study):
    return study.observations().groupby("arm")["value"].apply(list).to_dict()


def scripted(starts, rest):
    """A measure whose arms begin with the given values."""

    def measure(trial):
        start = starts.get(trial.arm, ())
        return start[trial.position] if trial.position < len(start) else rest(trial)

    return measure


def table(means, items, seed=0):
    rng = np.random.default_rng(seed)
    return {arm: 1.0 * (rng.random(items) < mean) for arm, mean in means.items()}


class HeldGenerator:
    """A measure that holds its own generator. The arms tie."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, trial):
        return self.rng.normal()


MODULE_GENERATOR = np.random.default_rng(0)


def from_module_generator(trial):
    return MODULE_GENERATOR.normal()


def make_worker_generator():
    global WORKER_GENERATOR
    WORKER_GENERATOR = np.random.default_rng(0)


def from_worker_generator(trial):
    return WORKER_GENERATOR.normal()


def from_global_generator(trial):
    return np.random.normal()  # noqa: NPY002


def work_on(path, trials):
    return [trial.id for trial in step(study(storage=path, **TIED), trials, fair)]

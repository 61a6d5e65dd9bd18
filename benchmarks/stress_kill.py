"""Kill four processes that share a study at random moments: nothing may be lost or counted twice."""

import argparse
import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import cpe_opt as cpe

PROCESSES = 4
# The arms tie, so the study goes on until it is given a tolerance.
SETTINGS = {"goal": "max", "noise": cpe.SubGaussian(1), "delta": 1e-6, "budget": 10**9, "seed": 0}
SETS = cpe.TopK(range(8), 3)


def measure(trial):
    return trial.rng.normal()


def ask_and_tell(path, receipts):
    """Write a receipt for each `tell` that has returned."""
    study = cpe.Study(SETS, storage=path, **SETTINGS)
    with receipts.open("ab", buffering=0) as file:
        while not (study.done and study.result().certified):
            # A trial that was killed twice stops the study until it is told, and `reissue` leaves it out.
            for trial in study.ask(4) or study.ask(4, reissue=True) or study.pending[:4]:
                study.tell(trial.id, value := measure(trial))
                file.write(f"{trial.id} {value!r}\n".encode())


def explore(path, _receipts):
    study = cpe.Study(SETS, storage=path, **SETTINGS)
    while not study.run(measure, n_jobs=2, progress=False).certified:
        time.sleep(0.05)


def stress(folder, kills, seed=0):
    path, receipts, rng = folder / "study.db", folder / "receipts.txt", random.Random(seed)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cpe_opt"])

    def start(slot):
        process = context.Process(target=ask_and_tell if slot else explore, args=(path, receipts))
        process.start()
        return process

    workers = [start(slot) for slot in range(PROCESSES)]
    try:
        for _ in range(kills):
            time.sleep(rng.uniform(0, 0.15))
            slot = rng.randrange(PROCESSES)
            assert workers[slot].is_alive(), "a worker stopped by itself"
            workers[slot].kill()
            workers[slot].join()
            workers[slot] = start(slot)
            cpe.Study(SETS, storage=path, **SETTINGS).close()  # it must open after every kill

        study = cpe.Study.open(path)
        while study.progress.samples < 100 and all(worker.is_alive() for worker in workers):
            time.sleep(0.05)
        before = study.result()
        study.update(tolerance=0.9 * before.trace[-1].max_loss)
        for worker in workers:
            worker.join(120)
            assert worker.exitcode == 0, "a worker did not finish"
    finally:
        for worker in workers:
            worker.kill()

    result, table = study.result(), study.observations()
    stored = dict(zip(table["id"], table["value"], strict=True))
    acknowledged = {int(id): float(value) for id, value in map(str.split, receipts.read_text().splitlines())}
    unbroken = cpe.explore(SETS, measure, callback=lambda now: now.rounds >= before.rounds, **SETTINGS)
    return {
        "kills": kills,
        "results acknowledged": len(acknowledged),
        "results stored": result.samples,
        "lost": sum(stored.get(id) != value for id, value in acknowledged.items()),
        "counted twice": result.samples - len({study.trial(id).seed for id in stored}),
        "same rounds as an unbroken run": unbroken.trace[: before.rounds] == before.trace,
        "certified": result.certified,
    }


def passed(report):
    exact = report["lost"] == report["counted twice"] == 0 < report["results acknowledged"]
    return exact and report["same rounds as an unbroken run"] and report["certified"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        outcome = stress(Path(scratch), options.kills, options.seed)
    print(*(f"{name}: {value}" for name, value in outcome.items()), sep="\n")
    raise SystemExit(not passed(outcome))

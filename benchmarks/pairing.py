"""Samples on shared replicates beside the peers, the cost of pairing a pool, and `Empirical`'s errors."""

from functools import partial

import numpy as np

import cpe_opt as cpe
from benchmarks import replicates
from benchmarks.comparison import failures, main, our_runs, summary, typical
from benchmarks.peers.paired import betting_race, kim_nelson
from benchmarks.problems import DELTA

FIRST_STAGES = (10, 20, 50)
BOLDNESS = (0.6, 0.8, 1.0)


def peer_runs(table, peer, setting, seeds):
    values, tolerance = table.for_peers()
    run = {
        "Kim and Nelson": partial(kim_nelson, values, tolerance, DELTA, setting),
        "Betting race": partial(
            betting_race, values, table.sets.k, tolerance, DELTA, setting, pool=table.pool
        ),
    }[peer]
    samples, chosen = zip(*(run(np.random.default_rng(seed)) for seed in seeds), strict=True)
    return summary(samples, [table.loss(best) > table.tolerance + 1e-9 for best in chosen])


def tuned(table, peer, settings, runs):
    """The setting that is best on this very problem, measured on new seeds."""
    trials = {setting: peer_runs(table, peer, setting, range(max(runs // 3, 2))) for setting in settings}
    best = min(trials, key=lambda setting: trials[setting]["samples"])
    return peer_runs(table, peer, best, range(runs, 2 * runs)) | {"setting": best}


def paired_peers(bench, name, table):
    """The rows of those peers that can take the problem."""
    peers, runs = {}, 2 if bench.quick else 60
    if isinstance(table.sets, cpe.TopK):
        peers["Betting race"] = BOLDNESS
        if table.sets.k == 1 and not table.pool:
            peers["Kim and Nelson"] = FIRST_STAGES
    return {
        peer: bench.peer({"problem": name, "peer": peer}, partial(tuned, table, peer, settings, runs))
        for peer, settings in peers.items()
    }


def paired(bench):
    builders = replicates.SIMULATED | (replicates.recorded(bench.options.data) if bench.options.data else {})
    rows = []
    for name in bench.chosen(builders):
        table = builders[name]()
        peers, runs = paired_peers(bench, name, table), bench.runs(30 if len(table.means) < 30 else 12)
        ours = bench.ours({"problem": name}, partial(our_runs, table, range(runs)))
        job = partial(our_runs, table, range(max(runs // 3, 2)), paired=False)
        apart = bench.ours({"problem": name, "paired": False}, job)
        race, normal = peers.get("Betting race"), peers.get("Kim and Nelson")
        rows.append(
            {"Problem": name, "Arms": len(table.means), "Tolerance": table.tolerance}
            | {"Ours": ours["samples"], "±": ours["error"], "Wrong": failures(ours)}
            | {"`paired=False`": apart["samples"], "Betting race": race["samples"] if race else np.nan}
            | {"Ratio": ours["samples"] / race["samples"] if race else np.nan}
            | {"Kim and Nelson": f"{normal['samples']:,.0f} ({failures(normal)})" if normal else "–"}
        )
    bench.publish(rows, {"±": ",.0f", "Ratio": ".2f"})


def pool_ratio(table, runs):
    """Our samples by default, as a multiple of those with `paired=False`."""
    default, apart = our_runs(table, range(runs)), our_runs(table, range(runs), paired=False)
    ratio = default["samples"] / apart["samples"]
    return default | {
        "ratio": ratio,
        "error": ratio * np.hypot(*(r["error"] / r["samples"] for r in (default, apart))),
    }


def pool(bench):
    rows = []
    for family in bench.chosen(replicates.POOL_FAMILIES):
        line, measured = {"Family": family}, []
        for sharing in replicates.SHARING:
            for graded in (False, True):
                table = replicates.pool(family, sharing, graded)
                # Most runs go where pairing has the least to offer.
                runs = np.clip(90 / len(table.means) ** 0.6, 6, 60) / (1 if sharing == "none" else 3)
                key = {"family": family, "sharing": sharing, "scores": "graded" if graded else "binary"}
                measured.append(bench.ours(key, partial(pool_ratio, table, bench.runs(runs))))
            line[f"Shared: {sharing}"] = " / ".join(f"{row['ratio']:.2f}" for row in measured[-2:])
        rows.append(line | {"Wrong": failures(*measured)})
    bench.publish(rows)


def empirical(bench):
    rows = []
    for tail in bench.chosen(replicates.TAILS):
        found = {"Paired": [], "Unpaired": [], "Kim and Nelson": []}
        for arms, tolerance in replicates.TRAPS[: 1 if bench.quick else None]:
            table = replicates.trap(tail, arms, tolerance)
            key = {"tail": tail, "arms": arms, "tolerance": tolerance}
            runs = bench.runs(100 if arms == 2 else 20)
            for label in ("Paired", "Unpaired"):
                job = partial(our_runs, table, range(runs), paired=label == "Paired")
                found[label].append(bench.ours(key | {"mode": label}, job))
            job = partial(peer_runs, table, "Kim and Nelson", 20, range(2 if bench.quick else 200))
            found["Kim and Nelson"].append(bench.peer(key, job))
        rows.append({"The others' values": tail} | {label: _worst(group) for label, group in found.items()})
    bench.publish(rows)


def _worst(rows):
    share = max(row["wrong"] / row["runs"] for row in rows)
    return f"{share:.0%} ({typical([row['samples'] for row in rows]):,.0f})"


if __name__ == "__main__":
    main(__doc__, {part.__name__: part for part in (paired, pool, empirical)})

"""Samples to a certificate on independent arms, under default settings and beside the peers."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks import problems
from benchmarks.comparison import failures, main, our_runs, summary, typical
from benchmarks.peers import independent

PROVEN = {"LUCB++": independent.lucb, "Race": independent.race}
# The mixture's scale for a peer that is not told the gaps: about the middle of the tuned ones.
USUAL_SCALE = {independent.Gaussian: 0.25, independent.Discrete: 0.7}
# CLUCB is stopped at this multiple of our samples.
PATIENCE = 10
RATIOS = dict.fromkeys(["Typical", "Untuned: typical", "Untuned: worst"], ".2f")


def peer_runs(peer, problem, scale, runs, seed, patience=np.inf):
    law, k = problem.law, problem.sets.k
    outcome = peer(law, k, problem.tolerance, problems.DELTA, scale, runs, seed, patience)
    if outcome is None:
        return {"samples": np.inf}
    losses = np.sort(law.means)[-k:].sum() - law.means[outcome[1]].sum(axis=1)
    return summary(outcome[0], losses > problem.tolerance + 1e-9) | {"scale": scale}


def tuned(peer, problem, runs):
    """Shrink or widen the mixture while that helps on this very problem, then measure on new seeds."""
    law, k = problem.law, problem.sets.k
    boundary = np.argsort(-law.means)[k - 1 : k + 1]
    gap = -np.diff(law.means[boundary])[0] + problem.tolerance / k
    scale = min(gap / law.variances[boundary].mean(), law.largest_stake)
    trial = partial(peer_runs, peer, problem, runs=max(runs // 2, 2), seed=0)
    least = trial(scale, patience=1e10)["samples"]
    for factor in (0.6, 1 / 0.6):
        while (samples := trial(scale * factor, patience=least)["samples"]) < least:
            scale, least = scale * factor, samples
    return peer_runs(peer, problem, scale, runs, seed=1)


def peer_run_count(bench, problem):
    return 2 if bench.quick else int(np.clip(4000 // len(problem.means), 4, 1000))


def proven_peers(bench, name, problem):
    runs = peer_run_count(bench, problem)
    return {
        peer: bench.peer({"problem": name, "peer": peer}, partial(tuned, method, problem, runs))
        for peer, method in PROVEN.items()
    }


def usual_runs(problem):
    """The fewer the arms, the more one run's samples vary."""
    return int(np.clip(90 / len(problem.means) ** 0.6, 2, 60))


def fixed(bench):
    table = []
    for name in bench.chosen(problems.RANKED):
        problem = problems.RANKED[name]()
        peers, runs = proven_peers(bench, name, problem), bench.runs(3 * usual_runs(problem))
        job = partial(peer_runs, independent.top_two, problem, 0.3, peer_run_count(bench, problem), seed=1)
        unproven = bench.peer({"problem": name, "peer": "Top two"}, job)
        ours = bench.ours({"problem": name}, partial(our_runs, problem, range(runs)))
        table.append(
            {"Problem": name, "Ours": ours["samples"], "±": ours["error"], "Wrong": failures(ours)}
            | {peer: row["samples"] for peer, row in peers.items()}
            | {"Ratio": ours["samples"] / min(row["samples"] for row in peers.values())}
            | {"Top two, unproven": unproven["samples"]}
        )
    bench.publish(table, {"±": ",.0f", "Ratio": ".2f"})


def untuned_samples(bench, name, problem):
    """The better proven peer's samples, with a mixture deep enough to serve any gap."""
    scale, runs, least = USUAL_SCALE[type(problem.law)], peer_run_count(bench, problem), 1e10
    for peer, method in reversed(PROVEN.items()):
        job = partial(peer_runs, partial(method, depth=10), problem, scale, runs, seed=1, patience=least)
        least = min(least, bench.peer({"problem": name, "peer": peer, "tuned": False}, job)["samples"])
    return least


def fresh_row(bench, name, again=False):
    problem = problems.fresh(name)
    peer, best = min(proven_peers(bench, name, problem).items(), key=lambda item: item[1]["samples"])
    runs = bench.runs(usual_runs(problem))
    seeds = range(runs, 4 * runs) if again else range(runs)
    ours = bench.ours({"problem": name, "again": again}, partial(our_runs, problem, seeds))
    ratio = ours["samples"] / best["samples"]
    return ours | {
        "name": name,
        "best": f"{problem.sets.k} of {len(problem.means):,}",
        "peer": peer,
        "ratio": ratio,
        "±": ratio * np.hypot(*(row["error"] / row["samples"] for row in (ours, best))),
        "to untuned": ours["samples"] / untuned_samples(bench, name, problem),
    }


def fresh_line(label, rows):
    worst = rows.loc[rows["ratio"].idxmax()]
    return {
        "Problems": label,
        "Wrong": failures(*rows.to_dict("records")),
        "Typical": typical(rows["first ratio"]),
        "Worst": f"{worst['ratio']:.2f} ± {worst['±']:.2f}",
        "Worst at": f"{worst['name']}: {worst['best']}",
        "Untuned: typical": typical(rows["first to untuned"]),
        "Untuned: worst": rows["to untuned"].max(),
    }


def fresh_rows(bench, names):
    rows = pd.DataFrame(fresh_row(bench, name) for name in bench.chosen(names))
    # The largest of many noisy ratios is partly luck, so the worst are measured anew. The typical ratio
    # keeps the first figures, since replacing only the bad ones would flatter us.
    rows["first ratio"], rows["first to untuned"] = rows["ratio"], rows["to untuned"]
    for index in rows["ratio"].nlargest(5).index:
        again = pd.Series(fresh_row(bench, rows.loc[index, "name"], again=True))
        for column in ("samples", "ratio", "±", "to untuned"):
            rows.loc[index, column] = again[column]
    shown = rows[["name", "best", "samples", "peer", "ratio", "±", "to untuned"]]
    print(shown.sort_values("ratio", ascending=False).round(2).to_string(index=False))
    return rows


def fresh(bench):
    rows = fresh_rows(bench, problems.FRESH)
    words = rows["name"].str.split("-").str
    groups = [*rows.groupby(words[0], sort=False), *rows.groupby(words[1], sort=False), ("**all**", rows)]
    bench.publish([fresh_line(*group) for group in groups], RATIOS)


def unseen(bench):
    """Other draws of the random problems, with up to 200 arms. Never tune on these."""
    names = [f"{name}-unseen" for name in problems.FRESH if int(name.split("-")[2]) <= 200]
    rows = fresh_rows(bench, names)
    groups = rows.groupby(np.where(rows["name"].str.contains("-2-|-6-"), "2 to 6 arms", "7 to 200 arms"))
    lines = [fresh_line(*group) | {"Over 1.15": (group[1]["ratio"] > 1.15).sum()} for group in groups]
    bench.publish(lines, RATIOS)


def structured(bench):
    builders = problems.STRUCTURED | (problems.recorded(bench.options.data) if bench.options.data else {})
    table = []
    for name in bench.chosen(builders):
        problem = builders[name]()
        runs = bench.runs(20 if name in problems.STRUCTURED else 8)
        ours = bench.ours({"problem": name}, partial(our_runs, problem, range(runs)))
        job = partial(our_runs, problem, range(2), algorithm="clucb", budget=int(PATIENCE * ours["samples"]))
        clucb = bench.peer({"problem": name, "peer": "CLUCB"}, job, limit=60)
        cell = "too slow" if clucb["timed_out"] else f"{'over ' * bool(clucb['cut'])}{clucb['samples']:,.0f}"
        table.append(
            {"Problem": name, "Arms": len(problem.means), "Tolerance": problem.tolerance}
            | {"Ours": ours["samples"], "±": ours["error"], "Wrong": failures(ours)}
            | {"CLUCB": cell}
        )
    bench.publish(table, {"±": ",.0f"})


def rounds(bench):
    table = []
    for name in bench.chosen(["matching-10", "biclique-8", "best-of-10", "top-10-of-100"]):
        job = partial(our_runs, problems.FIXED[name](), range(bench.runs(60 if name == "best-of-10" else 20)))
        free, few = (bench.ours({"problem": name, "aim": aim}, partial(job, rounds=aim)) for aim in (None, 8))
        table.append({"Problem": name, "Rounds": few["rounds"], "Samples": few["samples"] / free["samples"]})
    bench.publish(table, {"Rounds": ".1f", "Samples": ".1f"})


if __name__ == "__main__":
    main(__doc__, {part.__name__: part for part in (fixed, fresh, unseen, structured, rounds)})

"""The race's free choices: how many samples of each arm, which bets, and what stakes."""

from __future__ import annotations

from collections import Counter
from types import SimpleNamespace

import numpy as np

from cpe_opt.algorithms.base import Plan, Task
from cpe_opt.algorithms.race import bets
from cpe_opt.algorithms.race.bets import Book, Terms
from cpe_opt.algorithms.race.charges import cheapest_pair, least_charge
from cpe_opt.algorithms.race.referee import on_face

P = SimpleNamespace(
    growth=0.07,
    early=0.3,
    lead=10.0,
    flead=8.0,
    spacing=4.0,
    h=0.07,
    hf=0.2,
    hs=0.05,
    htol=0.5,
    blend=0.5,
    memory=0.7,
    kreach=1.0,
    cap=0.9,
    z=1.5,
    throttle=1.0,
    gens=4,
    draws=24,
    hsmall=0.0,
    pw=1.0,
    zr=1.0,
    floor=0.03,
    ftol=0.5,
    cguess=8.0,
    maxf=3,
    hmax=0.7,
)


class Planner:
    def __init__(self, task, oracle, tally, evidence, book):
        self.task, self.oracle, self.tally, self.evidence, self.book = task, oracle, tally, evidence, book
        self.load = np.ones(len(tally.counts))
        self.generation = np.array([0, np.inf, 0.0])

    def absorb(self, plan):
        self.load[plan.arms] = plan.notes["load"]
        self.generation = plan.notes["generation"]

    def plan(self, o, rng):
        task = self.task
        arms = o.arms
        seen = self.tally.counts[arms]
        left = np.inf if task.pool_sizes is None else task.pool_sizes[arms] - seen
        unseen = 1.0 if task.pool_sizes is None else left / task.pool_sizes[arms]
        active = np.broadcast_to(left > 0, len(arms))
        var = self.evidence.variance(arms)
        var = np.maximum(var, 1e-12 * var.max() or 1.0) * active
        reach = self.evidence.reach(arms, o.leading)
        n = np.maximum(seen, 1)
        price = 1.0 if task.price is None else task.price[arms]
        first = not seen.any()
        held = n * np.maximum(unseen, 1e-9)
        err = var / held
        wide = err + P.kreach * P.cguess / 2 * (reach / held) ** 2
        if first:
            load = np.ones(len(arms))
            counts = np.ones(len(arms), np.int64)
        else:
            se = np.sqrt(o.over_challengers(wide))
            res = task.tolerance + P.throttle * np.sqrt(2 * P.cguess) * se * 0.5
            clear = np.maximum(o.gaps - P.z * se, 0)
            imp = (
                np.maximum((res / (res + 2 * clear + 1e-300)) ** 2, P.floor)
                if P.throttle
                else np.ones(len(arms))
            )
            load = o.load(imp)
            for side in (o.leading, ~o.leading):
                if side.any():
                    load[side] += P.blend * ((load[side].sum() / imp[side].sum()) * imp[side] - load[side])
            load = P.memory * self.load[arms] + (1 - P.memory) * load
            rate = np.sqrt(load * wide * held / price)
            settled_any = (self.fixed_count(o)) > 0
            z = np.average(o.gaps / np.maximum(se, 1e-300), weights=rate)
            growth = P.growth if z > 2.0 else P.early
            total = max(
                growth * (seen * price).sum() / (rate * price).sum(),
                1 / np.median(rate[active]),
                task.min_round / rate.sum(),
            )
            counts = np.minimum(np.maximum(np.rint(rate * total), 1), left).astype(np.int64)
        weight = load * active / (load * active).sum()
        c1 = np.maximum(counts, 1)
        unit_round = weight @ (var / c1)
        unit = weight @ err
        rr = weight @ (reach / c1) ** 2
        cap = P.cap / np.sqrt(rr) if rr > 0 else np.inf
        index, last_aim, last_n = self.generation
        kept = np.array([t.favourite is None or on_face(t.favourite, o.fixed) for t in self.book.terms], bool)
        opened = []
        generation = self.generation
        aim = np.sqrt(unit)
        level = weight @ n
        k = np.sqrt(P.cguess / P.lead)
        if (
            first
            or min(k * aim / unit_round, cap) * np.sqrt(P.spacing) <= min(k * last_aim / unit_round, cap)
            or level > 1.5 * P.spacing * last_n
        ):
            index += 1
            generation = np.array([index, aim, level])
            opened = self.open(
                o, index, err, wide, unit, weight @ wide, weight @ (reach / held), first, rng()
            )
            kept &= np.array([t.generation > index - P.gens for t in self.book.terms], bool)
        aims = np.array([t.aim for t, k in zip(self.book.terms, kept) if k] + [t.aim for t in opened])
        stakes = np.minimum(aims / unit_round, cap)
        notes = {
            "stakes": stakes,
            "kept": kept,
            "load": load[active],
            "generation": generation,
            **bets.to_notes(opened),
        }
        return Plan(arms[active], counts[active], notes)

    def fixed_count(self, o):
        return len(o.leader) - len(o.arms)

    def open(self, o, index, err, wide, unit, unit_wide, unit_reach, first, rng):
        task = self.task
        left = task.delta * (1 - self.evidence.delta_share) * (1 - 1e-9) - self.book.spent
        se = np.sqrt(err)
        lead, flead = (P.lead, P.flead) if not first else (4.0, 4.0)
        lengths = o.over_challengers(np.ones(len(se)))
        zs = o.gaps / np.sqrt(o.over_challengers(err) + 1e-300)
        short = lengths[zs.argmin()]
        rival = self.oracle.search(o.widen(o.means + np.where(o.leading, -P.zr, P.zr) * se), o.fixed).chosen
        differ = (rival != o.leader)[o.arms]
        d = max(differ.sum(), short) if not first else short
        if task.tolerance == 0:
            d = short if first else np.average(lengths, weights=np.exp(-(np.minimum(zs, 8) ** 2) / 2))
        # how likely the tolerance ends the run in this generation
        resolution = np.sqrt(2 * P.cguess * d * unit / lead) + P.cguess * unit_reach / lead
        ending = min(1.0, (task.tolerance / resolution)) ** 2
        small = P.hsmall * min(1, 4 / len(se)) ** 0.5 * (not first)
        h = P.h + small
        nb = task.sets.log_neighbour_counts(o.fixed)
        allc = task.sets.log_set_counts(o.fixed)
        c = least_charge(nb, left * h)
        c2, c0 = cheapest_pair(allc, left * h, d)
        shares = {"n": h}
        if (c2 * d + c0) < 0.9 * c * d:
            shares["s"] = P.hs
        favs = []
        if not first and P.hf:
            tallies = Counter()
            sets = {}
            near = 0
            for _ in range(P.draws):
                w = o.widen(o.means + se * rng.standard_normal(len(se)))
                u = self.oracle.search(w, o.fixed).chosen
                key = u.tobytes()
                sets[key] = u
                tallies[key] += 1
                near += w[u].sum() - w[o.leader].sum() <= P.ftol * task.tolerance
            key = o.leader.tobytes()
            sets[key] = o.leader
            tallies[key] = max(tallies[key], near)
            norm = max(P.draws, sum(tallies.values()))
            for key, k in tallies.most_common(P.maxf):
                if k >= 3:
                    shares[key] = P.hf * (k / norm) ** P.pw
        tot = sum(shares.values())
        boost = (min(tot + P.htol * ending, P.hmax)) / tot
        if d > 1.5 * short and "s" in shares and ending > 0.1:
            shares["n"] /= boost
        out = []
        for key, share in shares.items():
            dl = left * share * boost
            fav = None
            if key == "n":
                c, c0, ld = least_charge(nb, dl), 0.0, lead
            elif key == "s":
                (c, c0), ld = cheapest_pair(allc, dl, d), lead
            else:
                c, c0, ld, fav = 0.0, -np.log(dl), flead, sets[key]
            aim = np.sqrt(2 * (c + c0 / d) * unit / ld)
            out.append(Terms(dl, index, aim, c, c0, fav))
        return out

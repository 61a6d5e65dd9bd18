"""Peers that measure all open arms on the same replicates: the rows of a table with a column for each arm.

Each makes one run, and returns its samples and its chosen arms.
"""

import numpy as np

GROWTH = 0.04
LARGEST_STAKE = 0.95


def kim_nelson(table, tolerance, delta, first_stage, rng):
    """The fully sequential procedure of Kim and Nelson (2001), whose proof is for Gaussian values.

    The tolerance is its indifference zone. Rows are drawn in blocks, but judged and counted one by one.
    """
    arms = np.arange(table.shape[1])
    block = table[rng.integers(len(table), size=first_stage)]
    h2 = (first_stage - 1) * ((2 * delta / (len(arms) - 1)) ** (-2 / (first_stage - 1)) - 1)
    heights = h2 * (block[:, :, None] - block[:, None]).var(axis=0, ddof=1) / (2 * tolerance)
    sums, seen, samples = block.sum(axis=0, keepdims=True), first_stage - 1, block.size - len(arms)
    while True:
        stages = seen + 1 + np.arange(len(sums))
        allowed = np.maximum(heights - tolerance / 2 * stages[:, None, None], 0)
        beaten = (sums[:, :, None] - sums[:, None] > allowed).any(axis=1)
        over = ~allowed.any(axis=(1, 2))
        events = np.flatnonzero(beaten.any(axis=1) | over)
        last = events[0] if len(events) else len(sums) - 1
        seen, samples, stay = stages[last], samples + (last + 1) * len(arms), ~beaten[last]
        if over[last] or stay.sum() == 1:
            return samples, arms[[sums[last].argmax()]]
        arms, heights, sums = arms[stay], heights[np.ix_(stay, stay)], sums[last:, stay]
        if len(sums) > 1:
            sums = sums[1:]
        else:
            rows = rng.integers(len(table), size=8 + seen // 8)
            sums = sums + table[np.ix_(rows, arms)].cumsum(axis=0)


def betting_race(table, k, tolerance, delta, boldness, rng, pool=False):
    """Successive accepts and rejects by a bet on each pair's differences, for values from 0 to 1.

    The stakes follow the mean and variance so far (Waudby-Smith and Ramdas 2024), with the mean scaled by
    `boldness`. Each pair has the level δ / k(K − k). The same stakes with the tolerance added to each
    difference end the run; only the wealth without it drops an arm. A `pool` is read without replacement,
    and has no tolerance.
    """
    rows, size = table.shape
    goal, bonus = np.log(k * (size - k) / delta), tolerance / min(k, size - k)
    order = rng.permutation(rows) if pool else None
    arms, accepted, seen, samples = np.arange(size), [], 0, 0
    # Each has the winner of a pair on its first axis.
    sums, squares, exact, within = np.zeros((4, size, size))
    while True:
        count = 2 + int(GROWTH * seen)
        picked = order[seen : seen + count] if pool else rng.integers(rows, size=count)
        block = table[np.ix_(picked, arms)]
        leads = block[:, :, None] - block[:, None]
        means = sums / max(seen, 1)
        variances = (squares - sums * means + 1 / 16) / (seen + 1)
        # In a pool, if i is no better than j, the items left must make up for its lead so far.
        left = rows - seen - np.arange(len(block))[:, None, None]
        debts = (sums + leads.cumsum(axis=0) - leads) / left if pool else np.zeros((1, 1, 1))
        edges = np.maximum(boldness * means + debts[0], 0) + bonus
        stakes = np.minimum(edges / (variances + edges**2), LARGEST_STAKE / np.maximum(1 - debts, 1e-9))
        gains = stakes * (leads + debts)
        for wealth, factors in ((exact, gains), (within, gains + stakes * bonus)):
            wealth += np.log1p(factors).sum(axis=0)
            wealth[wealth >= goal] = np.inf
        sums += leads.sum(axis=0)
        squares += (leads**2).sum(axis=0)
        seen, samples = seen + len(block), samples + block.size

        places, beats, covers = k - len(accepted), exact == np.inf, within == np.inf
        np.fill_diagonal(covers, True)
        if pool and seen == rows:
            return samples, [*accepted, *arms[np.argsort(-sums[:, 0])[:places]]]
        leaders, rivals = np.split(np.lexsort((-sums[:, 0], -covers.sum(axis=1))), [places])
        if covers[np.ix_(leaders, rivals)].all():
            return samples, [*accepted, *arms[leaders]]
        accept = np.isin(arms, arms[leaders]) & (beats.sum(axis=1) >= len(rivals))
        reject = np.isin(arms, arms[rivals]) & (beats.sum(axis=0) >= places)
        if not (stay := ~(accept | reject)).all():
            accepted, arms = [*accepted, *arms[accept]], arms[stay]
            sums, squares, exact, within = (x[np.ix_(stay, stay)] for x in (sums, squares, exact, within))
            if k - len(accepted) in (0, len(arms)):
                return samples, [*accepted, *arms][:k]
